/*
 * One device's objects and port: passive data. Verbs change it under all the locks, so
 * any shard may read it under its own.
 */
#ifndef SV_DEVICE_DEVICE_H
#define SV_DEVICE_DEVICE_H

#include <infiniband/verbs.h>
#include <stdatomic.h>
#include <stdint.h>

#include "base/list.h"
#include "base/random.h"
#include "base/table.h"
#include "base/timer.h"
#include "config/config.h"
#include "device/arena.h"
#include "device/object.h"
#include "explain/counter.h"
#include "explain/log.h"
#include "host/port.h"

#define SV_PORT_NUMBER 1

struct sv_qp;
struct sv_shard;

enum sv_qp_news {
	SV_QP_CHANGES_STATE,
	SV_QP_RETRIES,
	SV_QP_RETRIES_EARLY,
	SV_QP_WAITS_FOR_RECEIVE,
};

/* The debugging features that are on. Each costs the data path one test of this word. */
enum sv_hook {
	SV_HOOK_PACKETS = 1 << 0,  /* Packets pass through the tap. */
	SV_HOOK_CALLS = 1 << 1,	   /* Verbs and completions are traced, checked or failed. */
	SV_HOOK_FAILURES = 1 << 2, /* Among those: a fault may fail a call. */
	SV_HOOK_OBSERVER = 1 << 3, /* The checker or the strict device is on, from the start. */
	SV_HOOK_ANY = -1,
};

struct sv_device {
	_Atomic uint32_t hooks; /* Written under the lock; verbs read it before they take that. */
	struct sv_shard *first_shard;
	const struct sv_port *host_port; /* That of the first device, with the host's addresses. */

	struct sv_table keys;	 /* struct sv_key, by the key's top 24 bits. */
	struct sv_table objects; /* struct sv_object, by handle. */
	uint32_t object_counts[SV_OBJECT_TYPE_COUNT];
	uint32_t last_handle;
	pid_t pid;

	struct sv_arena arena;
	struct sv_list files; /* struct sv_file */
	uint32_t group_count;
	uint32_t attachments; /* Of QPs to multicast groups. */
	uint64_t device_memory_used;

	/* What the program may still point to after ibv_close_device(). */
	struct sv_list defunct_objects;
	struct sv_list defunct_contexts; /* Those that were closed over objects. */
	struct sv_list closed_contexts;	 /* The latest of the others, oldest first. */
	uint32_t closed_context_count;
	/* What the program destroyed last, kept so that the checker can see it used. */
	void *quarantine[512];
	uint32_t quarantined;

	/* By faults. The sysfs view reads the first two without the lock. */
	_Atomic bool port_cut;
	_Atomic bool removed;
	bool failed;						  /* Also while it is removed. */
	void (*watch_qp)(struct sv_qp *qp, enum sv_qp_news news); /* NULL without a timeline. */
	/* Sees a completion before it is visible, and may change it. For SV_HOOK_CALLS. */
	void (*watch_completion)(struct sv_shard *shard, struct ibv_wc *wc);
	const struct sv_observer *observer;
	struct sv_strict *strict;			  /* NULL without a quirk. */
	struct sv_checker *checker;			  /* NULL without --check. */
	bool (*watch_creation)(struct sv_object *object); /* False if memory is short. */
	void (*watch_removal)(struct sv_object *object);

	struct sv_random random;
	struct sv_port port;
	struct sv_log log;
	struct sv_config config; /* Never changes, so it needs no lock. */
};

/* Makes the device of that index in the settings. Leaves the port empty. */
void sv_device_init(struct sv_device *device, const struct sv_config *config, unsigned int index);

/* Reports an event of the port or the whole device to every context. */
void sv_device_announce(struct sv_device *device, enum ibv_event_type type);

static inline bool sv_device_has_hook(const struct sv_device *device, enum sv_hook hook)
{
	return sv_unlikely(atomic_load_explicit(&device->hooks, memory_order_relaxed) & hook);
}

static inline bool sv_device_is_roce(const struct sv_device *device)
{
	return device->config.port.link_layer == IBV_LINK_LAYER_ETHERNET;
}

#endif
