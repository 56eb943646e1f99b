#include "transport/probe.h"

#include "explain/names.h"
#include "transport/control.h"
#include "transport/forward.h"
#include "transport/retry.h"
#include "transport/window.h"

enum {
	LONGEST_PROBE_INTERVAL = 256 /* ACK timeouts. */
};

static bool send_probe(const struct sv_qp *qp, uint32_t token)
{
	struct sv_probe probe = {
		.target = qp->attr.dest_qp_num,
		.source = qp->number,
		.token = token,
		.service = qp->service,
		.unacked = qp->requester.unacked,
		.fresh = qp->requester.fresh,
	};

	return sv_control_send(qp->shard, sv_slot_of(probe.target), SV_OP_PROBE, &probe,
			       sizeof(probe));
}

void sv_probe_send(struct sv_qp *qp)
{
	struct sv_requester *requester = &qp->requester;

	if (!requester->setbacks.probing) {
		requester->probe = ++qp->shard->last_token;
		requester->probe_age = 1;
		requester->setbacks.probing = send_probe(qp, requester->probe);
		return;
	}
	/* The peer may have been unable to answer. Ask ever less often, in case it is stopped. */
	requester->probe_age++;
	if (!(requester->probe_age & (requester->probe_age - 1)) ||
	    requester->probe_age % LONGEST_PROBE_INTERVAL == 0)
		send_probe(qp, requester->probe);
}

void sv_probe_ask_settings(const struct sv_qp *qp)
{
	send_probe(qp, ++qp->shard->last_token);
}

static bool owes_something(const struct sv_qp *qp, const struct sv_probe *probe)
{
	return qp && qp->attr.dest_qp_num == probe->source &&
	       (qp->responder.syndrome || qp->responder.pending_replies || sv_forward_is_busy(qp) ||
		(qp->responder_queued_until &&
		 sv_shard_now(qp->shard) < qp->responder_queued_until));
}

static void diagnose(const struct sv_shard *shard, const struct sv_qp *qp,
		     const struct sv_probe *probe, struct sv_reason *reason)
{
	struct sv_gid_text address;

	if (!qp)
		sv_reason_set(reason, SV_CAUSE_NO_SUCH_QP, "there is no such QP in pid %d",
			      shard->device->pid);
	else if (!sv_qp_can_receive(qp))
		sv_reason_set(reason, SV_CAUSE_PEER_NOT_READY, "that QP is in %s in pid %d%s%s",
			      sv_qp_state_name(qp->state), shard->device->pid,
			      qp->error ? ": " : "", qp->error ? qp->error->text : "");
	else if (qp->service != probe->service || qp->type == IBV_QPT_XRC_SEND)
		sv_reason_set(reason, SV_CAUSE_PEER_MISCONNECTED, "that QP has type %s in pid %d",
			      sv_qp_type_name(qp->type), shard->device->pid);
	else if (qp->attr.dest_qp_num != probe->source || !(qp->route.flags & SV_ROUTE_LOCAL))
		sv_reason_set(reason, SV_CAUSE_PEER_MISCONNECTED,
			      "that QP is connected to qp %#x at %s in pid %d",
			      qp->attr.dest_qp_num, sv_gid_text(&qp->route.dgid, &address),
			      shard->device->pid);
	else if (sv_psn_span(probe->unacked, qp->responder.expected) >
		 sv_psn_span(probe->unacked, probe->fresh))
		sv_reason_set(reason, SV_CAUSE_PSN_MISMATCH,
			      "PSN %#x was sent, and that QP expects %#x in pid %d", probe->unacked,
			      qp->responder.expected, shard->device->pid);
	else
		sv_reason_set(reason, SV_CAUSE_NO_ACK, "packets to or from pid %d were lost",
			      shard->device->pid);
}

void sv_probe_answer(struct sv_shard *shard, const struct sv_incoming *incoming)
{
	struct sv_probe probe;

	if (!sv_control_read(shard, incoming, &probe, sizeof(probe)))
		return;

	const struct sv_qp *qp = sv_qp_find(shard, probe.target);
	struct sv_probe_answer answer = { .explanation = {
						  .target = probe.source,
						  .source = probe.target,
						  .token = probe.token,
						  .owes = owes_something(qp, &probe),
					  } };

	diagnose(shard, qp, &probe, &answer.explanation.reason);
	if (qp && sv_qp_can_receive(qp) && qp->attr.dest_qp_num == probe.source)
		answer.settings =
			(struct sv_probe_settings){ qp->attr.path_mtu, qp->attr.max_dest_rd_atomic,
						    qp->responder.expected };
	/* In the ring that the QP's ACKs take, so that it overtakes none. */
	sv_control_send(shard, sv_slot_of(probe.source), SV_OP_PROBE_ANSWER, &answer,
			sizeof(answer));
}

void sv_probe_explain(struct sv_qp *qp, const struct sv_reason *reason)
{
	struct sv_explanation message = { .target = qp->attr.dest_qp_num, .source = qp->number };

	if (!(qp->route.flags & SV_ROUTE_LOCAL))
		return;
	sv_reason_set(&message.reason, reason->cause, "%.180s in pid %d", reason->text,
		      qp->device->pid);
	sv_control_send(qp->shard, sv_slot_of(message.target), SV_OP_EXPLANATION, &message,
			sizeof(message));
}

void sv_probe_take_explanation(struct sv_shard *shard, const struct sv_incoming *incoming)
{
	struct sv_explanation message;

	if (!sv_control_read(shard, incoming, &message, sizeof(message)))
		return;
	message.reason.text[SV_TEXT_SIZE - 1] = '\0';

	struct sv_qp *qp = sv_qp_find(shard, message.target);

	if (!qp || qp->attr.dest_qp_num != message.source || !sv_qp_can_receive(qp))
		return;
	if (incoming->packet.opcode == SV_OP_EXPLANATION) {
		sv_reason_keep(&qp->peer_error, &message.reason);
	} else if (qp->requester.setbacks.probing && qp->requester.probe == message.token) {
		qp->requester.setbacks.probing = false;
		if (!message.owes)
			sv_retry_after_timeout(qp, &message.reason);
	}
}
