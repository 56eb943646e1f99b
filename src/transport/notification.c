#include "transport/notification.h"

#include "transport/responder.h"
#include "transport/window.h"

/* For each QP, as DCQCN has it. */
#define LEAST_INTERVAL (50 * SV_MICROSECOND)

enum {
	CNP_TRAFFIC_CLASS = 48 << 2 /* The DSCP that ConnectX NICs use. */
};

SV_NOINLINE void sv_notification_owe(struct sv_qp *qp, const struct sv_packet *packet)
{
	sv_count(qp->shard, SV_COUNTER_MARKED_PACKETS);
	/* No window holds ACKs back, and UC and UD have no window to narrow. */
	if (!qp->window || sv_packet_operation(packet) == SV_OPERATION_ACK)
		return;

	uint64_t now = sv_shard_now(qp->shard);

	if (qp->notified_at && now - qp->notified_at < LEAST_INTERVAL)
		return;
	qp->notified_at = now;
	qp->responder.owes_notification = true;
	sv_responder_schedule_ack(qp);
	/* Here it is the requester that paces the responses to its READs. */
	if (sv_packet_flags(packet) & SV_IS_RESPONSE)
		sv_window_slow_down(qp);
}

bool sv_notification_take(struct sv_qp *qp, struct sv_outgoing *outgoing, struct sv_route *route)
{
	if (sv_likely(!qp->responder.owes_notification))
		return false;
	qp->responder.owes_notification = false;
	sv_count(qp->shard, SV_COUNTER_CNP_SENT);
	*route = qp->route;
	route->traffic_class = CNP_TRAFFIC_CLASS;
	*outgoing = (struct sv_outgoing){
		.packet = { .opcode = SV_OP_CNP,
			    .pkey = SV_DEFAULT_PKEY,
			    .dest_qp = qp->attr.dest_qp_num },
		.route = route,
		.src_qp = qp->number,
	};
	return true;
}

SV_NOINLINE void sv_notification_receive(struct sv_shard *shard, struct sv_qp *qp)
{
	bool is_heeded = qp && qp->window;

	sv_count(shard, is_heeded ? SV_COUNTER_CNP_HANDLED : SV_COUNTER_CNP_IGNORED);
	if (is_heeded)
		sv_window_slow_down(qp);
}
