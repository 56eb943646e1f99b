#include "check/connection.h"

#include "check/landings.h"
#include "check/regions.h"
#include "check/sends.h"
#include "explain/names.h"
#include "transport/control.h"
#include "transport/probe.h"

enum {
	MOST_QUESTIONS = 8 /* A peer that is not ready has no settings to tell. */
};

void sv_check_connected(struct sv_qp *qp)
{
	struct sv_queue_watch *watch = qp->object.watch;

	watch->connected = sv_check_caller(qp->device);
	watch->was_connected = true;
	watch->questions_asked = 0;
	watch->has_answer = false;
	watch->first_read.stack = NULL;
	if (watch->has_early_packet)
		sv_check_report(qp->device, SV_FINDING_EARLY_PACKET,
				SV_SITES({ "connected", watch->connected }),
				"qp %#x: a packet came before the QP was in RTR, and only a retry "
				"can bring it back",
				qp->number);
	watch->has_early_packet = false;
}

static void check_read_depth(struct sv_qp *qp, const struct sv_queue_watch *watch)
{
	if (!watch->has_answer || !watch->first_read.stack ||
	    qp->attr.max_rd_atomic <= watch->peer_read_depth)
		return;
	sv_check_report(
		qp->device, SV_FINDING_READ_DEPTH_DISAGREES,
		SV_SITES({ "connected", watch->connected }, { "first used", watch->first_read }),
		"qp %#x has a max_rd_atomic of %u, and its peer, qp %#x, a max_dest_rd_atomic of "
		"%u",
		qp->number, qp->attr.max_rd_atomic, qp->attr.dest_qp_num, watch->peer_read_depth);
}

void sv_check_request(struct sv_qp *qp, const struct sv_send_wqe *wqe, struct sv_origin origin)
{
	struct sv_queue_watch *watch = qp->object.watch;

	if (qp->type == IBV_QPT_UD || !(qp->route.flags & SV_ROUTE_LOCAL) ||
	    qp->state != IBV_QPS_RTS)
		return;
	if (!watch->has_answer && watch->questions_asked < MOST_QUESTIONS) {
		if (!watch->questions_asked++)
			watch->first_psn = qp->requester.assigned;
		sv_probe_ask_settings(qp);
	}
	if ((sv_wqe_traits(wqe) & SV_WR_AWAITS_RESPONSE) && !watch->first_read.stack) {
		watch->first_read = origin;
		check_read_depth(qp, watch);
	}
}

static void take_answer(struct sv_shard *shard, const struct sv_incoming *incoming)
{
	struct sv_probe_answer answer;

	if (!sv_control_read(shard, incoming, &answer, sizeof(answer)))
		return;

	struct sv_qp *qp = sv_qp_find(shard, answer.explanation.target);
	struct sv_queue_watch *watch = qp ? qp->object.watch : NULL;
	const struct sv_probe_settings *peer = &answer.settings;

	if (!watch || watch->has_answer || !watch->questions_asked || qp->state != IBV_QPS_RTS ||
	    qp->attr.dest_qp_num != answer.explanation.source || !peer->path_mtu ||
	    peer->path_mtu > IBV_MTU_4096)
		return;
	watch->has_answer = true;
	watch->peer_read_depth = peer->max_dest_rd_atomic;
	check_read_depth(qp, watch);
	if (peer->path_mtu != qp->attr.path_mtu)
		sv_check_report(qp->device, SV_FINDING_MTU_DISAGREES,
				SV_SITES({ "connected", watch->connected }),
				"qp %#x has a path MTU of %u, and its peer, qp %#x, of %u",
				qp->number, 1U << qp->mtu_shift, qp->attr.dest_qp_num,
				1U << sv_mtu_shift(peer->path_mtu));
	if (sv_qp_is_reliable(qp) && sv_psn_span(watch->first_psn, peer->expected_psn) >
					     sv_psn_span(watch->first_psn, qp->requester.assigned))
		sv_check_report(qp->device, SV_FINDING_PSN_DISAGREES,
				SV_SITES({ "connected", watch->connected }),
				"qp %#x starts at PSN %#x, and its peer, qp %#x, expects %#x",
				qp->number, watch->first_psn, qp->attr.dest_qp_num,
				peer->expected_psn);
}

static bool takes_a_receive(const struct sv_packet *packet)
{
	unsigned int flags = sv_packet_flags(packet);

	return sv_packet_operation(packet) == SV_OPERATION_SEND ? flags & SV_IS_FIRST
								: flags & SV_HAS_IMM;
}

static void check_message(struct sv_qp *qp, struct sv_queue_watch *watch)
{
	const struct sv_recv_queue *queue = qp->executor.queue;

	if (sv_recv_queue_depth(queue)) {
		sv_check_receiving(qp);
	} else if (!queue->posted && !watch->has_early_message && sv_qp_counts_polls(qp)) {
		watch->has_early_message = true;
		sv_check_report(
			qp->device, SV_FINDING_LATE_RECEIVE,
			SV_SITES({ "connected", watch->connected }),
			"qp %#x: the first message came before any receive was posted, so it %s",
			qp->number, sv_qp_is_reliable(qp) ? "met an RNR NAK" : "was lost");
	}
}

void sv_check_arrival(struct sv_shard *shard, const struct sv_incoming *incoming)
{
	const struct sv_packet *packet = &incoming->packet;
	enum sv_operation operation = sv_packet_operation(packet);
	struct sv_qp *qp = sv_qp_find(shard, packet->dest_qp);
	struct sv_queue_watch *watch = qp ? qp->object.watch : NULL;

	if (packet->opcode == SV_OP_PROBE_ANSWER)
		take_answer(shard, incoming);
	if (!watch || operation == SV_OPERATION_CONTROL ||
	    sv_opcode_service(packet->opcode) != qp->service)
		return;
	sv_check_news(qp, packet);
	if (sv_packet_flags(packet) & SV_IS_RESPONSE)
		return;
	if (!sv_qp_can_receive(qp)) {
		watch->has_early_packet |= !watch->was_connected && qp->type != IBV_QPT_UD;
		return;
	}
	if (qp->recv_cq && takes_a_receive(packet))
		check_message(qp, watch);
	if (operation != SV_OPERATION_SEND && (sv_packet_flags(packet) & SV_IS_FIRST))
		sv_check_remote_use(sv_key_find(qp->device, packet->rkey), "a peer's request");
}
