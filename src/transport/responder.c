#include "transport/responder.h"

#include "explain/names.h"
#include "transport/forward.h"
#include "transport/probe.h"
#include "transport/reply.h"
#include "transport/state.h"

enum {
	HALF_OF_PSN_SPACE = 1 << 23
};

static void owe_ack(struct sv_qp *qp)
{
	qp->responder.syndrome = SV_SYNDROME_ACK;
	sv_responder_schedule_ack(qp);
}

static void owe_nak(struct sv_qp *qp, uint8_t syndrome, uint32_t psn)
{
	qp->responder.syndrome = syndrome;
	qp->responder.nak_psn = psn;
	qp->responder.nak_sent = true;
	sv_responder_schedule_ack(qp);
}

SV_COLD void sv_responder_fail(struct sv_qp *qp, uint32_t psn, const struct sv_verdict *verdict)
{
	static const struct {
		uint8_t syndrome;
		enum ibv_event_type event;
		const char *name;
	} errors[SV_OUTCOME_COUNT] = {
		[SV_INVALID_REQUEST] = { SV_SYNDROME_INVALID_REQUEST, IBV_EVENT_QP_REQ_ERR,
					 "QP_REQ_ERR" },
		[SV_INVALID_ACCESS] = { SV_SYNDROME_INVALID_REQUEST, IBV_EVENT_QP_ACCESS_ERR,
					"QP_ACCESS_ERR" },
		[SV_ACCESS_VIOLATION] = { SV_SYNDROME_ACCESS, IBV_EVENT_QP_ACCESS_ERR,
					  "QP_ACCESS_ERR" },
		[SV_RESPONDER_FAULT] = { SV_SYNDROME_OPERATION, IBV_EVENT_QP_FATAL, "QP_FATAL" },
	};
	bool completed = verdict->status != IBV_WC_SUCCESS;

	sv_count(qp->shard, SV_COUNTER_RESPONDER_ERROR);
	if (sv_qp_is_reliable(qp)) {
		sv_probe_explain(qp, &verdict->reason);
		owe_nak(qp, errors[verdict->outcome].syndrome, psn);
	}
	/* An error that a receive's completion reports makes no event, unless a key caused it. */
	if (!completed || verdict->outcome == SV_ACCESS_VIOLATION)
		sv_qp_report(qp, errors[verdict->outcome].event);
	sv_qp_fail(qp, completed ? &verdict->wr_id : NULL,
		   completed ? sv_wc_status_name(verdict->status) : errors[verdict->outcome].name,
		   &verdict->reason);
}

/* UC says nothing to the sender: the message is dropped, and its receive is used again. */
static void drop_unreliable(struct sv_qp *qp, const struct sv_verdict *verdict)
{
	qp->responder.message = SV_OPERATION_INVALID;
	if (verdict->outcome == SV_NO_RECEIVE)
		sv_explain(&qp->device->log, SV_LOG_INFO, SV_CAUSE_NO_RECEIVE,
			   "qp %#x: dropped a UC message: no receive is posted", qp->number);
	else
		sv_explain(&qp->device->log, SV_LOG_WARN, verdict->reason.cause,
			   "qp %#x: dropped a UC message: %s", qp->number, verdict->reason.text);
}

static SV_COLD void refuse(struct sv_qp *qp, uint32_t psn, const struct sv_verdict *verdict)
{
	bool fatal = verdict->outcome != SV_NO_RECEIVE &&
		     (verdict->status != IBV_WC_SUCCESS || verdict->outcome == SV_RESPONDER_FAULT);

	if (verdict->outcome == SV_NO_RECEIVE)
		sv_count(qp->shard, SV_COUNTER_OUT_OF_BUFFER);
	if (!sv_qp_is_reliable(qp) && !fatal)
		drop_unreliable(qp, verdict);
	else if (verdict->outcome == SV_NO_RECEIVE)
		owe_nak(qp, SV_SYNDROME_RNR | qp->attr.min_rnr_timer, psn);
	else
		sv_responder_fail(qp, psn, verdict);
}

void sv_responder_conclude(enum sv_instance in, struct sv_qp *qp, const struct sv_packet *packet,
			   const struct sv_verdict *verdict)
{
	struct sv_responder *responder = &qp->responder;
	enum sv_operation operation = sv_operation_in(in, packet);
	bool last = sv_flags_in(in, packet) & SV_IS_LAST;

	if (sv_unlikely(verdict->outcome != SV_EXECUTED)) {
		refuse(qp, packet->psn, verdict);
		return;
	}
	responder->message = last ? SV_OPERATION_INVALID : operation;
	responder->msn += last;
	qp->counters.received_messages += last;
	qp->counters.received_bytes += packet->length;
	if (sv_operation_is_answered(operation)) {
		/* The response acknowledges all before it. */
		responder->syndrome = 0;
		responder->expected = sv_reply_add(qp, packet, verdict->original);
		return;
	}
	responder->expected = sv_psn_add(packet->psn, sv_packet_count(packet));
	/* A NAK that has not left yet is out of date. */
	if (sv_is_reliable_in(in, qp) &&
	    ((packet->flags & SV_PACKET_ACK_REQUEST) || responder->syndrome))
		owe_ack(qp);
}

static bool check_opcode_sequence(const struct sv_qp *qp, const struct sv_packet *packet,
				  struct sv_verdict *verdict)
{
	enum sv_operation wanted = sv_packet_flags(packet) & SV_IS_FIRST
					   ? SV_OPERATION_INVALID
					   : sv_packet_operation(packet);

	if (sv_likely(qp->responder.message == wanted))
		return true;
	return sv_reject(verdict, SV_INVALID_REQUEST, SV_CAUSE_BAD_SEQUENCE,
			 "%s arrived %s a message", sv_opcode_name(packet->opcode),
			 qp->responder.message == SV_OPERATION_INVALID ? "outside"
								       : "in the middle of");
}

/* Every packet but a message's last is exactly one path MTU, and the last is no more. */
static bool check_size(const struct sv_qp *qp, const struct sv_packet *packet,
		       struct sv_verdict *verdict)
{
	uint32_t mtu = 1U << qp->mtu_shift;
	bool last = sv_packet_flags(packet) & SV_IS_LAST;
	bool single = sv_packet_count(packet) == 1;

	if (single ? (last ? packet->length <= mtu : packet->length == mtu)
		   : (packet->mtu_shift == qp->mtu_shift && (last || packet->length % mtu == 0)))
		return true;
	return sv_reject(verdict, SV_INVALID_REQUEST, SV_CAUSE_MTU_MISMATCH,
			 "%s came in packets of %u bytes, and the responder's path MTU is %u",
			 sv_operation_name(sv_packet_operation(packet)),
			 single ? packet->length : 1U << packet->mtu_shift, mtu);
}

static bool check_permission(struct sv_qp *qp, enum sv_operation operation,
			     struct sv_verdict *verdict)
{
	uint32_t missing = sv_operation_rights(operation) & ~qp->attr.qp_access_flags;
	struct sv_names names;

	if (sv_unlikely(missing))
		return sv_reject(verdict, SV_INVALID_REQUEST, SV_CAUSE_QP_ACCESS,
				 "%s needs %s, which is off for qp %#x",
				 sv_operation_name(operation), sv_access_names(missing, &names),
				 qp->number);
	if (!sv_operation_is_answered(operation))
		return true;
	if (!sv_reply_prepare(qp)) {
		verdict->outcome = SV_NO_RECEIVE; /* An RNR NAK, so the request comes again. */
		return false;
	}
	if (!sv_reply_has_room(qp))
		return sv_reject(verdict, SV_INVALID_ACCESS, SV_CAUSE_TOO_MANY_READS,
				 "%s exceeds the max_dest_rd_atomic, %u, of qp %#x",
				 sv_operation_name(operation), qp->attr.max_dest_rd_atomic,
				 qp->number);
	return true;
}

static void take_expected(enum sv_instance in, struct sv_qp *qp, const struct sv_incoming *incoming)
{
	const struct sv_packet *packet = &incoming->packet;
	struct sv_verdict verdict;

	sv_verdict_init(&verdict);
	qp->responder.nak_sent = false;
	if (sv_unlikely(qp->state == IBV_QPS_RTR && !qp->responder.established)) {
		qp->responder.established = true;
		sv_qp_report(qp, IBV_EVENT_COMM_EST);
	}
	if (check_opcode_sequence(qp, packet, &verdict) &&
	    (sv_is_short(in) || check_size(qp, packet, &verdict)) &&
	    check_permission(qp, sv_operation_in(in, packet), &verdict)) {
		if (sv_service_in(in, qp) != SV_SERVICE_XRC)
			sv_execute(in, &qp->executor, packet, incoming->payload, &verdict);
		else if (!sv_forward_execute(qp, incoming, &verdict))
			return;
	}
	sv_responder_conclude(in, qp, packet, &verdict);
}

static void take_duplicate(struct sv_qp *qp, const struct sv_incoming *incoming, uint32_t behind)
{
	const struct sv_packet *packet = &incoming->packet;
	uint32_t count = sv_packet_count(packet);

	sv_count(qp->shard, SV_COUNTER_DUPLICATE_REQUEST);
	if (sv_operation_is_answered(sv_packet_operation(packet))) {
		sv_reply_repeat(qp, packet);
	} else if (behind < count) {
		/* A retried burst can reach from what was executed into what was not. */
		struct sv_incoming rest = *incoming;

		rest.packet = sv_packet_slice(packet, behind, count - behind);
		rest.payload += behind << packet->mtu_shift;
		take_expected(SV_GENERAL, qp, &rest);
	} else if (!qp->responder.syndrome) {
		owe_ack(qp);
	}
}

static SV_COLD void take_unexpected(struct sv_qp *qp, const struct sv_incoming *incoming)
{
	struct sv_responder *responder = &qp->responder;
	uint32_t behind = sv_psn_span(incoming->packet.psn, responder->expected);

	if (behind <= HALF_OF_PSN_SPACE) {
		take_duplicate(qp, incoming, behind);
	} else if (!responder->nak_sent) {
		sv_count(qp->shard, SV_COUNTER_OUT_OF_SEQUENCE);
		owe_nak(qp, SV_SYNDROME_SEQUENCE, responder->expected);
	}
}

/* UC gives up a message that lost a packet, and starts again with any first packet. */
static void take_unreliable(struct sv_qp *qp, const struct sv_incoming *incoming)
{
	struct sv_responder *responder = &qp->responder;
	bool first = sv_packet_flags(&incoming->packet) & SV_IS_FIRST;

	if (incoming->packet.psn != responder->expected) {
		sv_count(qp->shard, SV_COUNTER_OUT_OF_SEQUENCE);
		responder->message = SV_OPERATION_INVALID;
	}
	if (first)
		responder->message = SV_OPERATION_INVALID;
	if (first || responder->message != SV_OPERATION_INVALID)
		take_expected(SV_GENERAL, qp, incoming);
}

void sv_responder_receive(enum sv_instance in, struct sv_qp *qp, const struct sv_incoming *incoming)
{
	if (!sv_is_short(in) && sv_unlikely(sv_forward_is_busy(qp)))
		sv_forward_defer(qp, incoming);
	else if (sv_unlikely(!sv_is_reliable_in(in, qp)))
		take_unreliable(qp, incoming);
	else if (!sv_is_short(in) && sv_unlikely(incoming->packet.psn != qp->responder.expected))
		take_unexpected(qp, incoming);
	else
		take_expected(in, qp, incoming);
}
