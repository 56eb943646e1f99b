/* Shared receive queues: basic, XRC and tag-matching. */
#ifndef SV_DEVICE_SRQ_H
#define SV_DEVICE_SRQ_H

#include "device/cq.h"
#include "device/recv_queue.h"
#include "device/tag_list.h"

struct sv_srq {
	struct ibv_srq ibv;
	struct sv_device *device;
	struct sv_placement placement;
	struct sv_recv_queue queue;
	uint32_t limit; /* 0 when it is not armed. */
	enum ibv_srq_type type;
	struct sv_pd *pd;
	struct sv_cq *cq; /* NULL for a basic SRQ. */

	/* XRC */
	uint32_t number;
	struct sv_xrcd *xrcd;
	struct sv_list executors; /* One for each QP that is in the middle of a message. */
	struct sv_executor *spare_executor;

	/* Tag matching */
	struct sv_tag_list tags;
	struct ibv_tm_cap tag_limits;
	uint32_t tag_operations; /* Those whose completions have not been polled. */

	struct sv_object object;
	struct sv_buffer buffer;
	uint32_t asked_receives; /* The depth before it was rounded up. */
	uint32_t events_read;
};

/* Reports, once for each arming, that fewer receives than the limit are left. */
static inline void sv_srq_check_limit(struct sv_srq *srq)
{
	if (sv_likely(sv_recv_queue_depth(&srq->queue) >= srq->limit))
		return;

	struct sv_event event = {
		.event = { .element.srq = &srq->ibv, .event_type = IBV_EVENT_SRQ_LIMIT_REACHED },
		.reported = &srq->events_read,
	};

	srq->limit = 0;
	sv_event_queue_push(&srq->object.file->events, event);
}

#endif
