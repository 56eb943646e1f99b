/*
 * The InfiniBand transport, as the engine and a simulation drive it. It does no I/O and reads no
 * clock: packets come in as arguments and go out when they are pulled, and the driver keeps the
 * time.
 *
 * After handing it packets, timers or work requests, the driver empties two lists: shard->acking,
 * with sv_transport_take_ack() and sv_notification_take(), and shard->ready, with
 * sv_transport_next().
 */
#ifndef SV_TRANSPORT_TRANSPORT_H
#define SV_TRANSPORT_TRANSPORT_H

#include "device/qp.h"
#include "packet/packet.h"

/* Takes any packet but those for QP 1 and the control messages that are the engine's. */
void sv_transport_receive(struct sv_shard *shard, const struct sv_incoming *incoming);

/* Describes the QP's next burst, responses first. Nothing advances until the outcome is told. */
bool sv_transport_next(struct sv_qp *qp, struct sv_outgoing *outgoing);
void sv_transport_sent(struct sv_qp *qp, const struct sv_outgoing *outgoing);
/* The burst's payload could not be read. */
void sv_transport_faulted(struct sv_qp *qp, const struct sv_outgoing *outgoing);

/* The ACK or NAK that a QP owes, unless responses must go first. The driver must not lose it. */
bool sv_transport_take_ack(enum sv_instance in, struct sv_qp *qp, struct sv_outgoing *outgoing);

/*
 * The short instances of the above, for a driver that has no hook on. Where one gives false, the
 * general one takes over.
 */

/* For a single packet with the instance's opcode, from a ring. */
bool sv_transport_receive_short(enum sv_instance in, struct sv_shard *shard,
				const struct sv_incoming *incoming);
/* The one that may serve the QP's next burst. */
enum sv_instance sv_transport_next_instance(const struct sv_qp *qp);
/* `wqe` is sv_next_wqe(). If the link does not take the packet, say nothing. */
bool sv_transport_next_short(enum sv_instance in, struct sv_qp *qp, struct sv_send_wqe *wqe,
			     struct sv_outgoing *outgoing);
void sv_transport_sent_short(enum sv_instance in, struct sv_qp *qp, const struct sv_send_wqe *wqe,
			     const struct sv_outgoing *outgoing);

/* A process of this host has ended. */
void sv_transport_peer_gone(struct sv_shard *shard, uint16_t slot);

static inline struct sv_send_wqe *sv_next_wqe(const struct sv_qp *qp)
{
	return sv_send_queue_at(&qp->sq, qp->sq.next);
}

/* Whether another call of sv_transport_next() may give anything. */
static inline bool sv_transport_has_more(const struct sv_qp *qp)
{
	return qp->sq.next != qp->sq.posted || qp->responder.pending_replies;
}

#endif
