/*
 * The shared-memory link: a shard's slots, and a ring from and to each slot that it talks with.
 *
 * A sender makes its ring on first use and passes it over a connection to the receiver's slot. The
 * connection then carries only wake-ups, in both directions, and its hang-up tells of a death.
 * Everything needs the engine's lock unless it says otherwise.
 */
#ifndef SV_LINK_SHM_H
#define SV_LINK_SHM_H

#include "device/shard.h"
#include "host/registry.h"
#include "link/ring.h"
#include "link/watch.h"

/* A poll looks at this many of the busiest rings, and at one of the others. */
#define SV_SHM_HOT 4

struct sv_shm;

/* It outlives its connection, since polls read it without the lock, and then serves another. */
struct sv_inbox {
	struct sv_ring_reader reader;
	uint16_t slot; /* The sender's. */
	uint16_t rank; /* Its place in `polled`. */
	pid_t pid;
	uint64_t last_use;
	uint64_t capture; /* From the sender's greeting. */
	struct sv_watch watch;
	struct sv_shm *shm;
};

struct sv_outbox {
	struct sv_ring_writer writer;
	uint16_t slot;
	uint8_t device;	 /* The index of the slot's device; 0 if it has the network on. */
	bool is_loop;	 /* To this shard itself: there is no connection. */
	bool is_at_home; /* To a shard of this process, which the sender runs and need not wake. */
	int ring_fd;	 /* Until the greeting has left with it; then -1. */
	struct sv_list node; /* Meanwhile, in `ungreeted`. */
	struct sv_watch watch;
	struct sv_shm *shm;
};

struct sv_listener {
	struct sv_watch watch;
	struct sv_shm *shm;
	int device_name;
};

struct sv_shm_events {
	/* Deliver all that is in the ring: its sender is gone. */
	void (*drain)(struct sv_shm *shm, struct sv_inbox *inbox);
	/* The receiver is gone, and its last packets were drained. Close the outbox. */
	void (*gone)(struct sv_shm *shm, struct sv_outbox *outbox);
	/* The command line has passed a question, for sv_shm_take_request(). */
	void (*request)(struct sv_shm *shm);
};

struct sv_shm {
	/* Read without the lock: the open inboxes, the busiest first. */
	_Atomic uint32_t polled_count;
	_Atomic uint32_t cold_turn;
	uint32_t inbox_count; /* With the closed ones, which follow the others. */
	_Atomic(struct sv_inbox *) polled[SV_SLOT_LIMIT];

	uint64_t uses;
	uint64_t capture; /* For our greetings. */
	uint32_t loop_count;
	struct sv_inbox *loops[SV_MAX_LEASES];
	struct sv_listener listeners[SV_MAX_LEASES + 1]; /* For each lease, and for requests. */
	struct sv_list callers;	  /* Connections that have not greeted yet. */
	struct sv_list requests;  /* Those that wait for an answer. */
	struct sv_list ungreeted; /* struct sv_outbox */
	struct sv_timer pause;	  /* While there is no descriptor to accept with. */
	struct sv_timer greeting_pause;
	struct sv_device *device;
	struct sv_shard *shard;
	const struct sv_registry *registry;
	struct sv_watcher *watcher;
	const struct sv_shm_events *events;
	struct sv_ring_budget *budget;
};

/* The caller has set the last six fields, and zeroed the rest. */
void sv_shm_init(struct sv_shm *shm);
/* For the command line. Returns 0 or an errno. */
int sv_shm_listen_for_requests(struct sv_shm *shm);
/* Leases a first or a further slot for the shard. Returns 0, or refuses the verb. */
int sv_shm_take_slot(struct sv_shm *shm);
/* Leases the slot of a process that has ended. False if it is not free. */
bool sv_shm_take_over_slot(struct sv_shm *shm, uint16_t slot);
/* The outboxes are the caller's to close. */
void sv_shm_close(struct sv_shm *shm);

/* Takes the rings that have been passed to us, without waiting for the thread to notice them. */
void sv_shm_accept(struct sv_shm *shm);
/* Some open inbox from a slot, or NULL. */
const struct sv_inbox *sv_shm_find_inbox(const struct sv_shm *shm, uint16_t slot);
/* The oldest question's file and connection, both the caller's to close. False if there is none. */
bool sv_shm_take_request(struct sv_shm *shm, int *file, int *connection);

/* Returns 0 or an errno: ECONNREFUSED if no process has the slot. */
int sv_outbox_open(struct sv_outbox *outbox, struct sv_shm *shm, uint16_t slot, bool is_at_home);
void sv_outbox_close(struct sv_outbox *outbox);
void sv_outbox_wake_reader(struct sv_outbox *outbox, bool one_sided, bool is_last);

/* Closes the ring of a sender that wrote nonsense. */
void sv_inbox_refuse(struct sv_inbox *inbox);
void sv_inbox_wake_writer(struct sv_inbox *inbox);
void sv_inbox_promote(struct sv_inbox *inbox);

/* The caller must then look at every ring again. */
void sv_shm_set_doorbells(struct sv_shm *shm, enum sv_doorbell state);
/* The next three need no lock. Whether any ring has a record; with `acks`, or holds an ACK. */
bool sv_shm_any_input(const struct sv_shm *shm, bool acks);

static inline uint32_t sv_shm_inbox_count(const struct sv_shm *shm)
{
	return atomic_load_explicit(&shm->polled_count, memory_order_acquire);
}

static inline struct sv_inbox *sv_shm_inbox(const struct sv_shm *shm, uint32_t rank)
{
	return atomic_load_explicit(&shm->polled[rank], memory_order_acquire);
}

/* The one of the less busy inboxes whose turn it is. There must be more than SV_SHM_HOT. */
static inline struct sv_inbox *sv_shm_cold_inbox(struct sv_shm *shm, uint32_t count)
{
	uint32_t turn = atomic_load_explicit(&shm->cold_turn, memory_order_relaxed);

	return sv_shm_inbox(shm, turn < count ? turn : SV_SHM_HOT);
}

static inline void sv_shm_next_cold_turn(struct sv_shm *shm, uint32_t count)
{
	uint32_t turn = atomic_load_explicit(&shm->cold_turn, memory_order_relaxed) + 1;

	atomic_store_explicit(&shm->cold_turn, turn < count ? turn : SV_SHM_HOT,
			      memory_order_relaxed);
}

/* A poll's look, whose cost does not grow with idle peers. Needs no lock. */
static SV_INLINE bool sv_shm_peek(struct sv_shm *shm)
{
	uint32_t count = sv_shm_inbox_count(shm);

#pragma GCC unroll 4
	for (uint32_t rank = 0; rank < SV_SHM_HOT; rank++) {
		if (rank == count)
			return false;
		if (sv_ring_has_record(&sv_shm_inbox(shm, rank)->reader))
			return true;
	}
	if (sv_likely(count <= SV_SHM_HOT))
		return false;
	if (sv_ring_has_record(&sv_shm_cold_inbox(shm, count)->reader))
		return true;
	sv_shm_next_cold_turn(shm, count);
	return false;
}

static inline enum sv_doorbell sv_outbox_doorbell(const struct sv_outbox *outbox)
{
	return atomic_load_explicit(&outbox->writer.ring->doorbell, memory_order_relaxed);
}

/*
 * Follows a record. No fence is spent on a reader that is polling: if it falls asleep just as the
 * record arrives, it finds it when it looks again a moment later, as it always does. Nor
 * is one spent before the last record of a message.
 */
static SV_INLINE void sv_outbox_announce(struct sv_outbox *outbox, bool one_sided, bool is_last)
{
	atomic_signal_fence(memory_order_seq_cst);
	if (one_sided || sv_unlikely(sv_outbox_doorbell(outbox) != SV_DOORBELL_POLLED))
		sv_outbox_wake_reader(outbox, one_sided, is_last);
}

/* Asks to be woken when the reader has emptied the ring, or withdraws that. */
static inline void sv_outbox_want_room(struct sv_outbox *outbox, bool wanted)
{
	atomic_store_explicit(&outbox->writer.ring->wants_room, wanted, memory_order_relaxed);
}

/* Follows a batch of records. */
static SV_INLINE void sv_inbox_finish(struct sv_inbox *inbox)
{
	sv_ring_publish_position(&inbox->reader);
	inbox->last_use = ++inbox->shm->uses;
	if (sv_unlikely(
		    atomic_load_explicit(&inbox->reader.ring->wants_room, memory_order_relaxed)) &&
	    !sv_ring_has_record(&inbox->reader))
		sv_inbox_wake_writer(inbox);
	if (sv_unlikely(inbox->rank >= SV_SHM_HOT))
		sv_inbox_promote(inbox);
}

#endif
