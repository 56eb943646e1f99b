/* Completion queues and completion channels. */
#ifndef SV_DEVICE_CQ_H
#define SV_DEVICE_CQ_H

#include <stdatomic.h>
#include <stdbool.h>

#include "base/lock.h"
#include "device/pd.h"
#include "device/shard.h"

struct sv_channel {
	struct ibv_comp_channel ibv;
	struct sv_object object;
	struct sv_event_queue events;
	struct sv_placement placement; /* That of its first CQ. */
};

struct sv_cqe {
	struct ibv_wc wc;
	/* Polling this entry frees `slots` of its work queue, as on a NIC. NULL for none. */
	uint32_t *in_use;
	uint32_t slots;
	uint32_t tag_context;
	uint64_t tag;
	uint64_t timestamp;
};

enum sv_arming {
	SV_UNARMED,
	SV_ARMED_SOLICITED,
	SV_ARMED
};

/* See engine/poll.h. */
enum sv_pace {
	SV_PACE_FREE,
	SV_PACE_GAP_DUE,
	SV_PACE_GAP_SHOWN
};

struct sv_cq {
	union {
		struct ibv_cq ibv;
		struct ibv_cq_ex ex;
		void *room_for_newer_calls[48];
	};
	struct sv_device *device;
	struct sv_placement placement;

	/* Under its shard's lock; `count` is also read without it. */
	struct sv_cqe *entries;
	uint32_t mask;
	uint32_t first;
	_Atomic uint32_t count;
	uint32_t capacity;
	enum sv_arming arming;
	bool timestamps;
	bool inspected; /* Each new entry gets a timestamp, or is shown to the hooks. */
	bool ignore_overrun;
	_Atomic bool overrun;
	_Atomic uint8_t pace; /* enum sv_pace. Racing polls may lose a change, to no harm. */

	/* From ibv_start_poll() to ibv_end_poll(). Taken before the engine's lock. */
	bool single_threaded;
	struct sv_lock poll_lock;
	struct sv_cqe current;
	uint64_t wallclock_offset; /* From a timestamp to the time of day. */

	struct sv_object object;
	struct sv_buffer buffer;
	struct sv_pd *parent_domain;
	struct sv_channel *channel;
	uint32_t completion_events_read;
	uint32_t async_events_read;
	struct ibv_moderate_cq moderation; /* A period of 0 turns it off. */
	uint32_t moderated;		   /* Completions whose event is being held back. */
	struct sv_timer moderation_timer;
	/* For the observer: the last poll has left it empty, and no event has been read since. */
	_Atomic bool emptied;
};

static inline uint32_t sv_cq_count(const struct sv_cq *cq)
{
	return atomic_load_explicit(&cq->count, memory_order_relaxed);
}

static inline bool sv_cq_is_overrun(const struct sv_cq *cq)
{
	return atomic_load_explicit(&cq->overrun, memory_order_relaxed);
}

static inline enum sv_pace sv_cq_pace(const struct sv_cq *cq)
{
	return atomic_load_explicit(&cq->pace, memory_order_relaxed);
}

static inline void sv_cq_set_pace(struct sv_cq *cq, enum sv_pace pace)
{
	atomic_store_explicit(&cq->pace, (uint8_t)pace, memory_order_relaxed);
}

/* Called when the CQ is full. Drops the oldest entry if that is allowed, or breaks the CQ. */
bool sv_cq_make_room(struct sv_cq *cq);
/* When a CQ is created, and when the device's hooks change. */
void sv_cq_follow_hooks(struct sv_cq *cq);
/* False if the entry is not to show yet. */
bool sv_cq_inspect(struct sv_cq *cq, struct sv_cqe *cqe, bool solicited);
/* For a completion that the CQ is armed for: raises the event, at once or as moderation allows. */
void sv_cq_notify(struct sv_cq *cq);
/* Raises an event that the former setting holds back. */
void sv_cq_moderate(struct sv_cq *cq, struct ibv_moderate_cq moderation);
void sv_cq_arm(struct sv_cq *cq, enum sv_arming arming);
/* Removes the entries of a QP that is reset or destroyed, as Mellanox NICs do. */
void sv_cq_purge_qp(struct sv_cq *cq, uint32_t qp_number);
/* Leaves them there instead, with nothing that leads back to the QP. */
void sv_cq_orphan_qp(struct sv_cq *cq, uint32_t qp_number);
/* Removes the entries that would free slots of a queue that is going away. */
void sv_cq_purge_queue(struct sv_cq *cq, const uint32_t *in_use);
/* Moves the entries to `entries`, an array of mask + 1. */
void sv_cq_move(struct sv_cq *cq, struct sv_cqe *entries, uint32_t mask);

/* The next entry, zeroed, to be filled in and committed. NULL if the CQ has overrun. */
static SV_INLINE struct sv_cqe *sv_cq_reserve(struct sv_cq *cq)
{
	uint32_t count = sv_cq_count(cq);

	if (sv_unlikely(count >= cq->capacity)) {
		if (!sv_cq_make_room(cq))
			return NULL;
		count = sv_cq_count(cq);
	}

	struct sv_cqe *cqe = &cq->entries[(cq->first + count) & cq->mask];

	*cqe = (struct sv_cqe){ 0 };
	return cqe;
}

/* Shows the reserved entry to the program. */
static SV_INLINE void sv_cq_publish(struct sv_cq *cq, const struct sv_cqe *cqe, bool solicited)
{
	atomic_store_explicit(&cq->count, sv_cq_count(cq) + 1, memory_order_relaxed);
	if (sv_unlikely(cq->arming != SV_UNARMED) &&
	    (cq->arming == SV_ARMED || solicited || cqe->wc.status != IBV_WC_SUCCESS))
		sv_cq_notify(cq);
}

static SV_INLINE void sv_cq_commit(struct sv_cq *cq, struct sv_cqe *cqe, bool solicited)
{
	if (sv_likely(!cq->inspected) || sv_cq_inspect(cq, cqe, solicited))
		sv_cq_publish(cq, cqe, solicited);
}

/* Takes the oldest entry of a CQ that is not empty. It stays readable until the lock is released.
 */
static SV_INLINE const struct sv_cqe *sv_cq_take(struct sv_cq *cq)
{
	const struct sv_cqe *cqe = &cq->entries[cq->first];
	uint32_t left = sv_cq_count(cq) - 1;

	if (cqe->in_use)
		*cqe->in_use -= cqe->slots;
	/* An emptied CQ starts over, so that it touches only as much memory as it ever holds. */
	cq->first = left ? (cq->first + 1) & cq->mask : 0;
	atomic_store_explicit(&cq->count, left, memory_order_relaxed);
	return cqe;
}

#endif
