/*
 * Where the misuse checker and the strict device stand in the data path: at a gate before a request
 * starts or is answered, at the door to memory, and before a completion shows. The transport calls
 * up through these only while SV_HOOK_OBSERVER is set.
 */
#ifndef SV_DEVICE_OBSERVER_H
#define SV_DEVICE_OBSERVER_H

#include "base/guard.h"
#include "device/qp.h"

enum sv_landing_kind {
	SV_LANDS_RECEIVE,
	SV_LANDS_RESPONSE, /* Of a READ or an atomic: the oldest request of the send queue. */
	SV_LANDS_WRITE,
};

/* Bytes on their way into registered memory, whose key has been checked. */
struct sv_landing {
	struct sv_device *device;
	struct sv_qp *qp; /* NULL for XRC, whose QP may be in another process. */
	enum sv_landing_kind kind;
	const struct iovec *iov;
	unsigned int count;
	const uint8_t *data;
	/* Of a WRITE, which has one piece: */
	uint32_t rkey;
	uint32_t ordered; /* As for sv_guard_write(). */
	bool is_last;
	bool has_immediate;
};

struct sv_observer {
	/* A QP that is held back is woken again. */
	bool (*may_start)(struct sv_qp *qp, const struct sv_send_wqe *wqe);
	bool (*may_answer)(struct sv_qp *qp);
	bool (*may_acknowledge)(struct sv_qp *qp);
	/* Stands in for the copy. False if the memory is gone. */
	bool (*land)(const struct sv_landing *landing);
	/* True if it has done this atomic operation itself. */
	bool (*apply_atomic)(struct sv_qp *qp, const struct sv_packet *packet, void *word,
			     uint64_t *original);
	/* False if it has taken the entry away, to publish it later. */
	bool (*complete)(struct sv_cq *cq, struct sv_cqe *cqe, bool solicited);
};

static SV_INLINE bool sv_land_directly(const struct sv_landing *landing)
{
	if (landing->kind != SV_LANDS_WRITE)
		return sv_guard_scatter(landing->iov, landing->count, landing->data);
	return sv_guard_write(landing->iov->iov_base, landing->data, landing->iov->iov_len,
			      landing->ordered);
}

/* The one door to memory for a packet's payload. */
static SV_INLINE bool sv_land(enum sv_instance in, struct sv_landing landing)
{
	if (sv_has_hook_in(in, landing.device, SV_HOOK_OBSERVER)) {
		const struct sv_landing copy = landing;

		return landing.device->observer->land(&copy);
	}
	return sv_land_directly(&landing);
}

/* Numbers the request that a receive or a response belongs to, within its queue. */
static inline uint32_t sv_landing_index(const struct sv_landing *landing)
{
	return landing->kind == SV_LANDS_RECEIVE ? landing->qp->receives_completed
						 : landing->qp->sq.done;
}

/* Whether the program has polled that request's completion, or a later one of its queue. */
static inline bool sv_landing_is_polled(const struct sv_qp *qp, enum sv_landing_kind kind,
					uint32_t index)
{
	uint32_t polled =
		kind == SV_LANDS_RECEIVE ? qp->receives_polled : qp->sq.posted - qp->sq.in_use;

	return (int32_t)(polled - index) > 0;
}

/* Tag matching adds completions, and a CQ that may overrun drops them, so neither is counted. */
static inline bool sv_qp_counts_polls(const struct sv_qp *qp)
{
	return !(qp->srq && qp->srq->type == IBV_SRQT_TM) && !qp->send_cq->ignore_overrun &&
	       !(qp->recv_cq && qp->recv_cq->ignore_overrun);
}

static inline bool sv_ranges_overlap(uint64_t a, uint64_t a_length, uint64_t b, uint64_t b_length)
{
	return a_length && b_length && (a < b ? b - a < a_length : a - b < b_length);
}

#endif
