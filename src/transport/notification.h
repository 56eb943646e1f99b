/*
 * RoCEv2's congestion notification: a reliable QP marks its packets as ECN-capable, answers a
 * packet that was marked on its way with a CNP, and slows down when it gets one.
 */
#ifndef SV_TRANSPORT_NOTIFICATION_H
#define SV_TRANSPORT_NOTIFICATION_H

#include "device/qp.h"

static inline bool sv_is_marked(const struct sv_incoming *incoming)
{
	return incoming->route &&
	       (incoming->route->traffic_class & SV_ECN_MASK) == SV_ECN_CONGESTED;
}

/* For a marked packet that the QP has accepted from its peer. */
void sv_notification_owe(struct sv_qp *qp, const struct sv_packet *packet);
/* The CNP that a QP owes, which needs a route of its own. */
bool sv_notification_take(struct sv_qp *qp, struct sv_outgoing *outgoing, struct sv_route *route);
/* Takes a CNP. `qp` is NULL unless it names one whose peer has the sender's address. */
void sv_notification_receive(struct sv_shard *shard, struct sv_qp *qp);

#endif
