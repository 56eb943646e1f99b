/*
 * The responder's sequencing half: puts requests in order, has them executed, and acknowledges
 * them. It belongs to the QP. Execution (execute.h) gives a verdict, at once or, from another
 * process, later.
 */
#ifndef SV_TRANSPORT_RESPONDER_H
#define SV_TRANSPORT_RESPONDER_H

#include "device/qp.h"
#include "transport/execute.h"

void sv_responder_receive(enum sv_instance in, struct sv_qp *qp,
			  const struct sv_incoming *incoming);
/* Acts on the verdict for the packet that was expected. */
void sv_responder_conclude(enum sv_instance in, struct sv_qp *qp, const struct sv_packet *packet,
			   const struct sv_verdict *verdict);
/* Refuses the request at `psn` for good: the one place that maps an error to its NAK and event. */
void sv_responder_fail(struct sv_qp *qp, uint32_t psn, const struct sv_verdict *verdict);

/* Has the ACK or NAK that is owed sent when the current batch ends. */
static inline void sv_responder_schedule_ack(struct sv_qp *qp)
{
	if (!sv_list_is_linked(&qp->ack_node))
		sv_list_append(&qp->shard->acking, &qp->ack_node);
}

#endif
