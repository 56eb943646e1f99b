/*
 * The process: its devices, the engines that run their shards, and what those share.
 *
 * The data path takes one engine's lock. Every other verb takes all the locks, so that what it
 * changes or revokes is in no shard's hands: first the process's, then each engine's own. The first
 * engine of each device has no lock but the process's. Before these come only a QP's batch lock and
 * a CQ's poll lock, and after them only an event queue's. None is held while blocking or running
 * the program's code.
 *
 * Some things cross shards on the data path: memory windows, debugging hooks, the network's ports,
 * a queue that ties two shards. The first of them makes every engine share the process's lock.
 */
#ifndef SV_ENGINE_PROCESS_H
#define SV_ENGINE_PROCESS_H

#include "base/lock.h"
#include "device/shard.h"
#include "engine/injection.h"
#include "engine/outage.h"
#include "engine/rules.h"
#include "link/ring.h"
#include "tap/capture.h"
#include "tap/timeline.h"

#define SV_MAX_ENGINES 64

struct sv_engine;

/* Under all the locks. */
struct sv_process {
	struct sv_lock lock;
	bool has_one_lock;
	bool stopping;
	_Atomic bool attends; /* It answers the command line. Also read without a lock. */
	unsigned int device_count;
	struct sv_device *devices[SV_MAX_DEVICES];
	_Atomic unsigned int engine_count;	   /* Also read without a lock. It never falls. */
	struct sv_engine *engines[SV_MAX_ENGINES]; /* The first answers the command line. */
	_Atomic unsigned int thread_count;
	uint32_t qps_created;
	uint64_t pinned_bytes; /* What a NIC would count against RLIMIT_MEMLOCK. */

	struct sv_ring_budget ring_budget;
	struct sv_faults faults;
	struct sv_capture capture;
	struct sv_timeline timeline;
	struct sv_following following;
	struct sv_outages outages;
	struct sv_tally calls;

	struct sv_ucma *ucma; /* The connection manager's, or NULL. */
	/* Sets engine->client. Any process may read the CM datagrams of its host, and must act. */
	int (*attach_client)(struct sv_engine *engine);
	/* Called only while there is a connection manager. */
	void (*tell_cm)(struct sv_device *device, enum sv_device_news news);
	/* Answers the question in a file from the command line. */
	void (*serve_request)(struct sv_process *process, int file);
	/* Whether `softverbs test` has this call fail. NULL unless it asks about calls. */
	bool (*fails_call)(struct sv_device *device, const char *name);
	/* Sees each packet before it is delivered, with SV_HOOK_PACKETS. May be NULL. */
	void (*watch_arrival)(struct sv_shard *shard, const struct sv_incoming *incoming);
};

/* Declares `item` for each engine whose bit is in `set`. */
#define sv_for_each_engine_in(item, process, set)                                               \
	for (uint64_t item##_rest = (set); item##_rest; item##_rest &= item##_rest - 1)         \
		for (struct sv_engine *item = (process)->engines[__builtin_ctzll(item##_rest)]; \
		     item; item = NULL)
#define sv_for_each_engine(item, process) \
	sv_for_each_engine_in(item, process, sv_all_engines(process))

static inline uint64_t sv_all_engines(const struct sv_process *process)
{
	unsigned int count = process->engine_count;

	return count ? UINT64_MAX >> (SV_MAX_ENGINES - count) : 0;
}

/* Nothing runs yet. NULL, with the reason, if a port cannot be made. */
struct sv_process *sv_process_create(const struct sv_config *config, struct sv_reason *reason);

/* Whether a signal handler has interrupted a verb of this thread, which holds some lock. */
bool sv_process_is_reentered(const struct sv_process *process);
/* Explains that, and returns EDEADLK. */
int sv_refuse_reentry(struct sv_device *device, const char *verb);

void sv_process_lock(struct sv_process *process);
/* Takes all the locks, unless that would take until the deadline, or for ever. */
bool sv_process_lock_until(struct sv_process *process, uint64_t deadline);
/* Takes the locks, and sends what must not be lost, for a bounded time. */
void sv_process_exit(struct sv_process *process);

/* The rest needs all the locks. */

/* Sends whatever has been set going, and releases them. */
void sv_process_unlock(struct sv_process *process);
/* Only releases them. */
void sv_process_release(struct sv_process *process);
/* Delivers all that has arrived through shared memory, as a NIC would have by now. */
void sv_process_catch_up(struct sv_process *process);
/* Around anything in a verb that blocks, takes long or runs the program's code. */
const char *sv_pause_verb(struct sv_device *device);
void sv_resume_verb(struct sv_device *device, const char *verb);
/* Makes every engine share the process's lock, for good. */
void sv_process_use_one_lock(struct sv_process *process);

/* Has status, inject and timed faults work, if it can. Pauses the verb while the engines stop. */
void sv_process_attend(struct sv_device *device);
/* Stops the engines if nothing needs any of them. Releases the locks meanwhile. */
void sv_process_stop_if_unused(struct sv_process *process);
/* In a forked child: lets go of all that is the parent's. */
void sv_process_forked(struct sv_process *process);

/* Sums those of a device's shards. */
void sv_process_count(const struct sv_device *device, uint64_t counters[SV_COUNTER_COUNT]);
/* Adds what is new to the host's totals. */
void sv_process_publish(struct sv_process *process);

#endif
