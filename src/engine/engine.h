/*
 * An engine: runs one shard's transport against the links and the clock.
 *
 * The calling thread does the work: a post transmits, and a poll receives. The engine's thread
 * stands in for the NIC while the program is elsewhere. engine/process.h has the order of locks.
 */
#ifndef SV_ENGINE_ENGINE_H
#define SV_ENGINE_ENGINE_H

#include <pthread.h>

#include "base/lock.h"
#include "device/shard.h"
#include "engine/client.h"
#include "engine/event_wait.h"
#include "engine/multicast.h"
#include "engine/path.h"
#include "engine/process.h"
#include "engine/reply_wait.h"
#include "engine/standby.h"
#include "engine/thread.h"
#include "tap/tap.h"

/* Work that is left for whoever comes next. */
enum sv_backlog {
	SV_LEFT_READY = 1 << 0,	  /* A transmit batch ended with QPs still ready. */
	SV_LEFT_STALLED = 1 << 1, /* A path waits for room. */
	SV_LEFT_HELD_ACK = 1 << 2,
	SV_LEFT_NETWORK = 1 << 3, /* The network is in use, so polls read its socket. */
	SV_LEFT_TIES = 1 << 4,	  /* Polls receive for the tied engines too. */
};

/* Work that is done before the lock is released. */
enum sv_flush {
	SV_FLUSH_LOOP = 1 << 0,	   /* The shard has sent to itself. */
	SV_FLUSH_NETWORK = 1 << 1, /* The network has buffered packets. */
	SV_FLUSH_TIES = 1 << 2,	   /* A tied engine's timer may have been started. */
};

struct sv_engine {
	/* `own_lock`, or the process's. It changes only while both are held. */
	_Atomic(struct sv_lock *) lock;
	struct sv_lock own_lock;
	_Atomic uint32_t left; /* Written under the lock; polls read it without. */
	uint32_t to_flush;
	uint64_t siblings_due;	       /* The engines of this process that it has sent to. */
	uint32_t one_sided;	       /* Counts the one-sided packets that were delivered. */
	uint32_t posts_in_a_row;       /* Since a poll last took the lock to receive. */
	struct sv_path *held_ack_path; /* Or NULL. */
	struct sv_reply_wait reply_wait;
	struct sv_polling polling;
	struct sv_device *device;
	struct sv_process *process;
	struct sv_shard shard;

	/* Under all the locks. */
	uint64_t bit;	     /* Stands for it in a set of the process's engines. */
	uint64_t ties;	     /* Those with which it shares a CQ or an SRQ. */
	uint32_t placements; /* The settled ones that name it. */
	enum sv_tenants {
		SV_TENANTS_POLLED,
		SV_TENANTS_ARMED,
		SV_TENANTS_THREAD_DOMAIN,
	} tenants;
	bool starting;

	_Atomic bool has_new_sibling; /* One has passed it a ring. Needs no lock. */
	struct sv_path network_path;
	struct sv_list ring_paths;
	struct sv_list stalled; /* struct sv_path */
	struct sv_list windows;
	struct sv_list calls; /* Threads that wait for the owner of an XRC receive QP. */
	struct sv_standby standby;
	struct sv_timer sweep;
	uint64_t packets_at_sweep;
	struct sv_event_wait event_wait;
	struct sv_multicast multicast;
	struct sv_thread thread;
	struct sv_registry registry;
	int voucher;
	struct sv_watcher watcher;
	struct sv_network *network;
	/* While it is set, the engines run on after the last context has closed. */
	struct sv_engine_client *client;
	uint64_t published[SV_COUNTER_COUNT]; /* What the host's totals have of the counters. */

	/* Large, and mostly untouched. */
	struct sv_shm shm;
	struct sv_path *paths[SV_SLOT_LIMIT];
	struct sv_tap tap;
};

/* The next five need all the locks. */

/* Adds an engine that is not running yet to the process. NULL if there is no room. */
struct sv_engine *sv_engine_create(struct sv_process *process, struct sv_device *device);
/* Starts the thread without a slot. Returns 0 or an errno. */
int sv_engine_attend(struct sv_engine *engine);
/* Starts what does not run yet. It may pause the verb. Returns 0, or refuses the verb. */
int sv_engine_start(struct sv_engine *engine);
/* Once the thread has ended. Touches nothing that another process shares. */
void sv_engine_close(struct sv_engine *engine);
/* In a forked child: lets go of all that is the parent's. */
void sv_engine_forked(struct sv_engine *engine);

/* These three take the lock. */

/* False if this thread has it already, and a signal handler has interrupted that. */
bool sv_engine_wait_for_lock(struct sv_engine *engine);
void sv_engine_lock(struct sv_engine *engine);
bool sv_engine_try_lock(struct sv_engine *engine);

/* The rest needs the lock. */

/* Links hand every packet here. */
void sv_engine_deliver(struct sv_engine *engine, const struct sv_incoming *incoming);
void sv_engine_deliver_untapped(struct sv_engine *engine, const struct sv_incoming *incoming);
/* Receives a batch from every link and transmits. True if anything happened. */
bool sv_engine_progress(struct sv_engine *engine);
/* Sends the ACKs that are owed, and then a bounded batch from the QPs that are ready. */
void sv_engine_transmit(struct sv_engine *engine);
/* Does what `to_flush` says, and gives new timers their deadlines. */
void sv_engine_settle(struct sv_engine *engine);
/* Releases the lock, and then delivers what was sent to other engines of the process. */
void sv_engine_unlock_and_run_siblings(struct sv_engine *engine);

/*
 * Sends one packet from our own memory, behind any ACK that is owed; it waits if the link is full.
 * With a slot it goes through shared memory, and a UD packet keeps its route; with slot 0 it goes
 * over the network. False if nobody has the slot, or there is no network. Nothing is delivered
 * during the call.
 */
bool sv_engine_send(struct sv_engine *engine, uint16_t slot, const struct sv_route *route,
		    const struct sv_packet *packet, const void *payload);
/* The same for a control message of up to SV_MAX_BURST bytes. */
bool sv_engine_send_control(struct sv_engine *engine, uint16_t slot, enum sv_control_opcode opcode,
			    const void *payload, uint32_t size);

static inline struct sv_engine *sv_engine_of(struct sv_shard *shard)
{
	return sv_container_of(shard, struct sv_engine, shard);
}

static inline struct sv_engine *sv_first_engine(const struct sv_device *device)
{
	return sv_engine_of(device->first_shard);
}

static inline struct sv_process *sv_process_of(const struct sv_device *device)
{
	return sv_first_engine(device)->process;
}

static inline bool sv_engine_is_running(const struct sv_engine *engine)
{
	return engine->watcher.fd >= 0;
}

static inline uint32_t sv_engine_left(const struct sv_engine *engine)
{
	return atomic_load_explicit(&engine->left, memory_order_relaxed);
}

static inline void sv_engine_set_left(struct sv_engine *engine, enum sv_backlog work, bool set)
{
	uint32_t left = sv_engine_left(engine);

	atomic_store_explicit(&engine->left, set ? left | work : left & ~(uint32_t)work,
			      memory_order_relaxed);
}

static inline void sv_engine_set_held_ack(struct sv_engine *engine, struct sv_path *path)
{
	engine->held_ack_path = path;
	sv_engine_set_left(engine, SV_LEFT_HELD_ACK, path);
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

static inline struct sv_lock *sv_engine_guard(const struct sv_engine *engine)
{
	return atomic_load_explicit(&engine->lock, memory_order_relaxed);
}

/* Takes the lock for a verb of the data path. False as for sv_engine_wait_for_lock(). */
static SV_INLINE bool sv_engine_enter(struct sv_engine *engine)
{
	struct sv_lock *lock = sv_engine_guard(engine);

	if (sv_likely(sv_lock_try(lock))) {
		if (sv_likely(lock == sv_engine_guard(engine)))
			return true;
		sv_unlock(lock);
	}
	return sv_engine_wait_for_lock(engine);
}

/*
 * For a verb that only moves an entry into or out of a queue. This calls nothing, so that needs no
 * frame. Gives the lock to pass to sv_unlock_untold(), or false: then use sv_engine_enter().
 */
static SV_INLINE bool sv_engine_enter_briefly(struct sv_engine *engine, struct sv_lock **lock)
{
	*lock = sv_engine_guard(engine);
	if (sv_unlikely(__tsan_acquire || !sv_lock_try_untold(*lock)))
		return false;
	if (sv_likely(*lock == sv_engine_guard(engine)))
		return true;
	sv_lock_back_out(*lock);
	return false;
}

/* sv_engine_enter() for the engine of a CQ or an SRQ, which it returns; or NULL. */
static SV_INLINE struct sv_engine *sv_engine_enter_placed(const struct sv_placement *placement)
{
	for (;;) {
		struct sv_engine *engine = sv_engine_of(placement->shard);

		if (sv_unlikely(!sv_engine_enter(engine)))
			return NULL;
		if (sv_likely(placement->shard == &engine->shard))
			return engine;
		sv_unlock(sv_engine_guard(engine));
	}
}

static SV_INLINE void sv_engine_flush(struct sv_engine *engine)
{
	if (sv_engine_can_transmit(engine))
		sv_engine_transmit(engine);
	if (sv_unlikely(engine->to_flush || sv_timers_need_stamp(&engine->shard.timers)))
		sv_engine_settle(engine);
}

/* Whatever the caller has set going is on its way before anybody else can see its effects. */
static SV_INLINE void sv_engine_finish(struct sv_engine *engine)
{
	sv_engine_flush(engine);
	if (sv_unlikely(engine->siblings_due))
		sv_engine_unlock_and_run_siblings(engine);
	else
		sv_unlock(sv_engine_guard(engine));
}

#endif
