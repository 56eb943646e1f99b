/*
 * An XRC receive QP's way to the SRQ that a request names. If that is in another process, the
 * packet is forwarded, later packets wait in a bounded queue, and the ACK follows the verdict.
 */
#ifndef SV_TRANSPORT_FORWARD_H
#define SV_TRANSPORT_FORWARD_H

#include "transport/execute.h"

/* A question to the process of an SRQ. */
struct sv_remote_call {
	bool open;
	uint32_t token;
	struct sv_packet packet;
};

struct sv_forwarding {
	struct sv_remote_call request;
	struct sv_list waiting;
	size_t waiting_size;

	struct sv_remote_call fetch; /* For the data of the oldest READ response. */
	struct iovec data;
};

static inline bool sv_forward_is_busy(const struct sv_qp *qp)
{
	return qp->responder.forwarding && qp->responder.forwarding->request.open;
}

/* True if the verdict is there. Otherwise sv_responder_conclude() is called when it comes. */
bool sv_forward_execute(struct sv_qp *qp, const struct sv_incoming *incoming,
			struct sv_verdict *verdict);
void sv_forward_defer(struct sv_qp *qp, const struct sv_incoming *incoming);

/* The next data of a READ response. If it is not here yet, the QP is woken when it is. */
bool sv_forward_fetch(struct sv_qp *qp, const struct sv_reply *reply, struct iovec *data);
void sv_forward_data_sent(struct sv_qp *qp);

void sv_forward_take_verdict(struct sv_shard *shard, const struct sv_incoming *incoming);
void sv_forward_peer_gone(struct sv_qp *qp, uint16_t slot);
/* The QP stops receiving: aborts the message in progress and frees all that waits. */
void sv_forward_stop(struct sv_qp *qp);

#endif
