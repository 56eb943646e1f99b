/* The responder's answers to READ, atomic, FLUSH and ATOMIC WRITE requests. */
#ifndef SV_TRANSPORT_REPLY_H
#define SV_TRANSPORT_REPLY_H

#include "device/qp.h"

static inline bool sv_operation_is_answered(enum sv_operation operation)
{
	return operation >= SV_OPERATION_READ;
}

/* Comes before the calls for a new request. False if memory is short. */
bool sv_reply_prepare(struct sv_qp *qp);
bool sv_reply_has_room(const struct sv_qp *qp);
/* Queues the answer to a request that was executed, and returns the PSN after it. */
uint32_t sv_reply_add(struct sv_qp *qp, const struct sv_packet *request, uint64_t original);
/* Answers a duplicate: a READ is done again, and anything else only gets its old answer. */
void sv_reply_repeat(struct sv_qp *qp, const struct sv_packet *request);
void sv_reply_cancel_all(struct sv_qp *qp);

/* These three act on the oldest pending answer, and there must be one. */
bool sv_reply_next(struct sv_qp *qp, struct sv_outgoing *outgoing);
void sv_reply_sent(struct sv_qp *qp, const struct sv_packet *packet);
void sv_reply_fail(struct sv_qp *qp, const struct sv_reason *reason);

#endif
