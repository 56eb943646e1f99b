/*
 * The engine: runs the transport against the links and the clock.
 *
 * The calling thread does the work: a post transmits, and a poll receives. The engine's thread
 * stands in for the NIC while the program is elsewhere.
 *
 * One lock guards all of a device. It is never held while blocking or running the program's code.
 * The only locks taken before it are a QP's batch lock and a CQ's poll lock.
 */
#ifndef SV_ENGINE_ENGINE_H
#define SV_ENGINE_ENGINE_H

#include <pthread.h>

#include "base/lock.h"
#include "device/shard.h"
#include "engine/client.h"
#include "engine/event_wait.h"
#include "engine/injection.h"
#include "engine/multicast.h"
#include "engine/path.h"
#include "engine/reply_wait.h"
#include "engine/thread.h"
#include "tap/tap.h"

/* Work that is left for whoever comes next. */
enum sv_duty {
	SV_DUTY_READY = 1 << 0,	  /* A transmit batch ended with QPs still ready. */
	SV_DUTY_STALLED = 1 << 1, /* A path waits for room. */
	SV_DUTY_HELD_ACK = 1 << 2,
	SV_DUTY_NETWORK = 1 << 3, /* The network is in use, so polls read its socket. */
};

/* Work that is done before the lock is released. */
enum sv_chore {
	SV_CHORE_LOOP = 1 << 0,	 /* The process has sent to itself. */
	SV_CHORE_FLUSH = 1 << 1, /* The network has buffered packets. */
};

struct sv_engine {
	struct sv_lock lock;
	_Atomic uint32_t duties; /* Written under the lock; polls read it without. */
	uint32_t chores;
	uint32_t one_sided;	 /* Counts the one-sided packets that were delivered. */
	uint32_t posts_in_a_row; /* Since a poll last took the lock to receive. */
	struct sv_path *holder;	 /* The path that holds an ACK back, or NULL. */
	struct sv_reply_wait reply_wait;
	struct sv_polling polling;
	struct sv_shm shm;
	struct sv_shard shard;
	struct sv_device *device;

	struct sv_path *paths[SV_SLOT_LIMIT];
	struct sv_path network_path;
	struct sv_list stalled; /* struct sv_path */
	struct sv_list windows;
	struct sv_list calls; /* Threads that wait for the owner of an XRC receive QP. */
	struct sv_event_wait event_wait;
	struct sv_multicast multicast;
	struct sv_thread thread;
	struct sv_registry registry;
	struct sv_watcher watcher;
	struct sv_network *network;

	/* While it is set, the engine runs on after the last context has closed. */
	struct sv_engine_client *client;
	/* Sets `client`. Any process may read the CM datagrams of its host, and must then act. */
	int (*attach_client)(struct sv_engine *engine);
	/* Answers the question in a file from the command line. May be NULL. */
	void (*serve_request)(struct sv_engine *engine, int file);
	/* Sees each packet before it is delivered, with SV_HOOK_PACKETS. May be NULL. */
	void (*watch_arrival)(struct sv_shard *shard, const struct sv_packet *packet);

	uint64_t published[SV_COUNTER_COUNT]; /* What the host's totals have of the counters. */
	struct sv_injection injection;
	struct sv_tap tap;
};

/* An engine that is not running yet. NULL, with the reason, if the port cannot be made. */
struct sv_engine *sv_engine_create(const struct sv_config *config, struct sv_reason *reason);

/* The rest needs the lock, unless it takes it. */

/* Starts the thread without a slot, so that status, inject and timed faults work. It may fail. */
void sv_engine_attend(struct sv_engine *engine);
/* Takes a slot and starts the links and the thread, unless they run. 0, or refuses the verb. */
int sv_engine_start(struct sv_engine *engine);
/* Gives all that back if nothing needs it any more. Releases the lock meanwhile. */
void sv_engine_stop_if_unused(struct sv_engine *engine);
/* In a forked child, which holds the lock: lets go of all that is the parent's. */
void sv_engine_forked(struct sv_engine *engine);
/* Takes the lock, and sends what must not be lost, for a bounded time. */
void sv_engine_exit(struct sv_engine *engine);

/* Links hand every packet here. */
void sv_engine_deliver(struct sv_engine *engine, const struct sv_incoming *incoming);
/* Receives a batch from every link and transmits. True if anything happened. */
bool sv_engine_progress(struct sv_engine *engine);
/* Sends the ACKs that are owed, and then a bounded batch from the QPs that are ready. */
void sv_engine_transmit(struct sv_engine *engine);
/* Does the chores, and gives new timers their deadlines. */
void sv_engine_settle(struct sv_engine *engine);

/*
 * Sends one packet from our own memory, behind any ACK that is owed; it waits if the link is full.
 * With a slot it goes through shared memory to that process, and a UD packet keeps its route; with
 * slot 0 it goes over the network. False if there is no such process, or no network. Nothing is
 * delivered during the call.
 */
bool sv_engine_send(struct sv_engine *engine, uint8_t slot, const struct sv_route *route,
		    const struct sv_packet *packet, const void *payload);
/* The same for a control message of up to SV_MAX_BURST bytes. */
bool sv_engine_send_control(struct sv_engine *engine, uint8_t slot, enum sv_control_opcode opcode,
			    const void *payload, uint32_t size);

static inline struct sv_engine *sv_engine_of(struct sv_shard *shard)
{
	return sv_container_of(shard, struct sv_engine, shard);
}

static inline struct sv_engine *sv_first_engine(const struct sv_device *device)
{
	return sv_engine_of(device->first_shard);
}

static inline uint32_t sv_engine_duties(const struct sv_engine *engine)
{
	return atomic_load_explicit(&engine->duties, memory_order_relaxed);
}

static inline void sv_engine_set_duty(struct sv_engine *engine, enum sv_duty duty, bool set)
{
	uint32_t duties = sv_engine_duties(engine);

	atomic_store_explicit(&engine->duties, set ? duties | duty : duties & ~(uint32_t)duty,
			      memory_order_relaxed);
}

static inline void sv_engine_set_holder(struct sv_engine *engine, struct sv_path *holder)
{
	engine->holder = holder;
	sv_engine_set_duty(engine, SV_DUTY_HELD_ACK, holder);
}

static inline void sv_engine_count_sent(struct sv_engine *engine, const struct sv_packet *packet)
{
	engine->shard.counters[SV_COUNTER_SENT_PACKETS] += sv_packet_count(packet);
	engine->shard.counters[SV_COUNTER_SENT_BYTES] += packet->length;
}

static inline bool sv_engine_can_transmit(const struct sv_engine *engine)
{
	return !sv_list_is_empty(&engine->shard.ready) || !sv_list_is_empty(&engine->shard.acking);
}

static SV_INLINE void sv_engine_lock(struct sv_engine *engine)
{
	sv_lock(&engine->lock);
}

static SV_INLINE void sv_engine_flush(struct sv_engine *engine)
{
	if (sv_engine_can_transmit(engine))
		sv_engine_transmit(engine);
	if (sv_unlikely(engine->chores || sv_timers_need_stamp(&engine->shard.timers)))
		sv_engine_settle(engine);
}

/* Whatever the caller has set going is on its way before anybody else can see its effects. */
static SV_INLINE void sv_engine_finish(struct sv_engine *engine)
{
	sv_engine_flush(engine);
	sv_unlock(&engine->lock);
}

#endif
