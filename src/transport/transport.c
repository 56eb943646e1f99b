#include "transport/transport.h"

#include "device/group.h"
#include "device/observer.h"
#include "explain/names.h"
#include "transport/completer.h"
#include "transport/datagram.h"
#include "transport/forward.h"
#include "transport/notification.h"
#include "transport/probe.h"
#include "transport/reply.h"
#include "transport/requester.h"
#include "transport/responder.h"
#include "transport/state.h"
#include "transport/xrc.h"

enum {
	PARTITION_BITS = 0x7fff
};

static SV_COLD void receive_control(struct sv_shard *shard, const struct sv_incoming *incoming)
{
	switch (incoming->packet.opcode) {
	case SV_OP_PROBE:
		sv_probe_answer(shard, incoming);
		break;
	case SV_OP_PROBE_ANSWER:
	case SV_OP_EXPLANATION:
		sv_probe_take_explanation(shard, incoming);
		break;
	case SV_OP_CORRUPT:
		sv_count(shard, SV_COUNTER_BAD_ICRC);
		break;
	case SV_OP_XRC_FORWARD:
		sv_xrc_serve(shard, incoming);
		break;
	case SV_OP_XRC_ABORT:
		sv_xrc_take_abort(shard, incoming);
		break;
	case SV_OP_XRC_VERDICT:
		sv_forward_take_verdict(shard, incoming);
		break;
	default:
		sv_count(shard, SV_COUNTER_MALFORMED);
	}
}

static SV_NOINLINE void receive_datagram(struct sv_qp *qp, const struct sv_incoming *incoming)
{
	sv_datagram_receive(SV_GENERAL, qp, incoming);
}

static SV_COLD void receive_multicast(struct sv_shard *shard, const struct sv_incoming *incoming)
{
	const struct sv_group *group = NULL;

	if (sv_opcode_service(incoming->packet.opcode) == SV_SERVICE_UD)
		group = sv_group_find(shard, &incoming->route->dgid);
	if (!group) {
		sv_count(shard, SV_COUNTER_MISADDRESSED);
		return;
	}
	sv_list_for_each(member, &group->members, struct sv_member, node)
		if (sv_qp_can_receive(member->qp))
			receive_datagram(member->qp, incoming);
}

/* A connected QP listens only to its peer's address. */
static bool comes_from_peer(const struct sv_qp *qp, const struct sv_incoming *incoming)
{
	if (incoming->route)
		return sv_gid_equal(&incoming->route->sgid, &qp->route.dgid);
	return qp->route.flags & SV_ROUTE_LOCAL;
}

static bool accepts(const struct sv_qp *qp, const struct sv_incoming *incoming)
{
	if (!qp || !sv_qp_can_receive(qp) ||
	    sv_opcode_service(incoming->packet.opcode) != qp->service)
		return false;
	if (qp->type == IBV_QPT_XRC_SEND && !(sv_packet_flags(&incoming->packet) & SV_IS_RESPONSE))
		return false;
	return qp->service == SV_SERVICE_UD || comes_from_peer(qp, incoming);
}

static SV_COLD void drop_misaddressed(struct sv_shard *shard, const struct sv_packet *packet)
{
	const struct sv_qp *qp = sv_qp_find(shard, packet->dest_qp);

	if (sv_packet_operation(packet) == SV_OPERATION_CONTROL)
		return;
	sv_count(shard, SV_COUNTER_MISADDRESSED);
	sv_log(&shard->device->log, SV_LOG_TRACE, "qp %#x: dropped %s: %s%s", packet->dest_qp,
	       sv_opcode_name(packet->opcode),
	       !qp		       ? "there is no such QP"
	       : sv_qp_can_receive(qp) ? "it is not from the peer, or not for type "
				       : "the QP is in ",
	       !qp		       ? ""
	       : sv_qp_can_receive(qp) ? sv_qp_type_name(qp->type)
				       : sv_qp_state_name(qp->state));
}

static bool is_in_partition(const struct sv_packet *packet)
{
	return (packet->pkey & PARTITION_BITS) == PARTITION_BITS;
}

static void take_accepted(struct sv_qp *qp, const struct sv_incoming *incoming)
{
	if (sv_unlikely(sv_is_marked(incoming)) && !incoming->slot)
		sv_notification_owe(qp, &incoming->packet);
	if (sv_packet_flags(&incoming->packet) & SV_IS_RESPONSE)
		sv_completer_receive(SV_GENERAL, qp, incoming);
	else if (qp->service == SV_SERVICE_UD)
		receive_datagram(qp, incoming);
	else
		sv_responder_receive(SV_GENERAL, qp, incoming);
}

void sv_transport_receive(struct sv_shard *shard, const struct sv_incoming *incoming)
{
	const struct sv_packet *packet = &incoming->packet;
	struct sv_qp *qp = sv_qp_find(shard, packet->dest_qp);

	if (sv_unlikely(sv_packet_operation(packet) == SV_OPERATION_CONTROL))
		receive_control(shard, incoming);
	else if (sv_unlikely(!is_in_partition(packet)))
		sv_count(shard, SV_COUNTER_BAD_PKEY);
	else if (sv_unlikely(packet->dest_qp == SV_MULTICAST_QPN))
		receive_multicast(shard, incoming);
	else if (sv_unlikely(packet->opcode == SV_OP_CNP))
		sv_notification_receive(
			shard,
			qp && sv_qp_can_receive(qp) && comes_from_peer(qp, incoming) ? qp : NULL);
	else if (sv_unlikely(!accepts(qp, incoming)))
		drop_misaddressed(shard, packet);
	else
		take_accepted(qp, incoming);
}

bool sv_transport_receive_short(enum sv_instance in, struct sv_shard *shard,
				const struct sv_incoming *incoming)
{
	const struct sv_packet *packet = &incoming->packet;
	struct sv_qp *qp = sv_qp_find(shard, packet->dest_qp);

	if (sv_unlikely(!qp || !sv_qp_suits(in, qp) || !is_in_partition(packet)))
		return false;
	if (sv_flags_in(in, packet) & SV_IS_RESPONSE) {
		if (sv_unlikely(!sv_completer_expects(qp, packet)))
			return false;
		sv_completer_receive(in, qp, incoming);
	} else if (in == SV_SHORT_DATAGRAM) {
		sv_datagram_receive(in, qp, incoming);
	} else {
		if (sv_unlikely(packet->psn != qp->responder.expected ||
				packet->length > qp->short_length))
			return false;
		sv_responder_receive(in, qp, incoming);
	}
	return true;
}

static void address(enum sv_instance in, const struct sv_qp *qp, struct sv_outgoing *outgoing)
{
	outgoing->route = &qp->route;
	outgoing->src_qp = qp->number;
	outgoing->may_fault = false;
	outgoing->iov_count = 0;
	outgoing->packet.flags = 0;
	outgoing->packet.mtu_shift = sv_is_short(in) ? 0 : qp->mtu_shift;
	outgoing->packet.pkey = SV_DEFAULT_PKEY;
	outgoing->packet.dest_qp = qp->attr.dest_qp_num;
	outgoing->packet.length = 0;
}

static bool may_answer(struct sv_qp *qp)
{
	return !sv_device_has_hook(qp->device, SV_HOOK_OBSERVER) ||
	       qp->device->observer->may_answer(qp);
}

bool sv_transport_next(struct sv_qp *qp, struct sv_outgoing *outgoing)
{
	if (sv_unlikely(qp->doomed))
		sv_qp_fail_now(qp);
	address(SV_GENERAL, qp, outgoing);
	if (qp->responder.pending_replies && may_answer(qp) && sv_reply_next(qp, outgoing))
		return true;
	return sv_requester_next(SV_GENERAL, qp,
				 qp->sq.next == qp->sq.posted ? NULL : sv_next_wqe(qp), outgoing);
}

void sv_transport_sent(struct sv_qp *qp, const struct sv_outgoing *outgoing)
{
	if (sv_packet_flags(&outgoing->packet) & SV_IS_RESPONSE)
		sv_reply_sent(qp, &outgoing->packet);
	else
		sv_requester_sent(SV_GENERAL, qp, sv_next_wqe(qp), &outgoing->packet);
}

enum sv_instance sv_transport_next_instance(const struct sv_qp *qp)
{
	if (qp->state != IBV_QPS_RTS || qp->sq.next != qp->sq.started ||
	    qp->sq.next == qp->sq.posted || qp->doomed || qp->responder.pending_replies)
		return SV_GENERAL;
	return sv_request_instance(qp->short_type, sv_next_wqe(qp)->opcode);
}

bool sv_transport_next_short(enum sv_instance in, struct sv_qp *qp, struct sv_send_wqe *wqe,
			     struct sv_outgoing *outgoing)
{
	uint32_t longest = in == SV_SHORT_DATAGRAM ? 1U << sv_mtu_shift(qp->device->port.active_mtu)
						   : qp->short_length;

	/* Not empty, and in one piece. */
	if (sv_unlikely(wqe->length - 1 >= longest ||
			(!(wqe->flags & IBV_SEND_INLINE) && wqe->sge_count != 1)))
		return false;
	address(in, qp, outgoing);
	return sv_requester_next(in, qp, wqe, outgoing);
}

void sv_transport_sent_short(enum sv_instance in, struct sv_qp *qp, const struct sv_send_wqe *wqe,
			     const struct sv_outgoing *outgoing)
{
	sv_requester_sent(in, qp, wqe, &outgoing->packet);
}

SV_COLD void sv_transport_faulted(struct sv_qp *qp, const struct sv_outgoing *outgoing)
{
	struct sv_reason reason;

	if (sv_packet_flags(&outgoing->packet) & SV_IS_RESPONSE) {
		sv_reason_set(&reason, SV_CAUSE_UNMAPPED,
			      "READ reaches registered memory that is no longer mapped");
		sv_reply_fail(qp, &reason);
	} else {
		qp->requester.faulted = true;
	}
}

bool sv_transport_take_ack(enum sv_instance in, struct sv_qp *qp, struct sv_outgoing *outgoing)
{
	struct sv_responder *responder = &qp->responder;

	if (!responder->syndrome || responder->pending_replies)
		return false;
	if (sv_has_hook_in(in, qp->device, SV_HOOK_OBSERVER) &&
	    !qp->device->observer->may_acknowledge(qp))
		return false;
	address(in, qp, outgoing);
	outgoing->packet.opcode = sv_service_in(in, qp) | SV_OP_ACK;
	outgoing->packet.syndrome = responder->syndrome;
	outgoing->packet.msn = responder->msn;
	outgoing->packet.psn = responder->syndrome == SV_SYNDROME_ACK
				       ? sv_psn_add(responder->expected, SV_PSN_MASK)
				       : responder->nak_psn;
	responder->syndrome = 0;
	return true;
}

void sv_transport_peer_gone(struct sv_shard *shard, uint16_t slot)
{
	sv_xrc_peer_gone(shard, slot);
	sv_table_for_each(qp, &shard->qps, struct sv_qp)
		if (qp->responder.forwarding)
			sv_forward_peer_gone(qp, slot);
}
