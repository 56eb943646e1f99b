#include "transport/forward.h"

#include <stdlib.h>

#include "transport/control.h"
#include "transport/reply.h"
#include "transport/requester.h"
#include "transport/responder.h"
#include "transport/xrc.h"

/* Beyond this, packets are dropped and asked for again. */
#define WAITING_LIMIT (8 * (size_t)SV_XRC_FLIGHT)

struct waiting_packet {
	struct sv_list node;
	struct sv_packet packet;
	uint8_t payload[];
};

static struct sv_forwarding *forwarding_of(struct sv_qp *qp)
{
	if (!qp->responder.forwarding) {
		qp->responder.forwarding = calloc(1, sizeof(*qp->responder.forwarding));
		if (qp->responder.forwarding)
			sv_list_init(&qp->responder.forwarding->waiting);
	}
	return qp->responder.forwarding;
}

static void reject_absent(uint32_t srq_number, struct sv_verdict *verdict)
{
	(void)sv_reject(verdict, SV_INVALID_REQUEST, SV_CAUSE_BAD_SRQ_NUMBER,
			"the request names SRQ %#x, and no process has it", srq_number);
}

static bool ask(struct sv_qp *qp, struct sv_remote_call *call, const uint8_t *payload)
{
	struct sv_shard *shard = qp->shard;
	struct sv_xrc_request request = {
		.xrcd = qp->xrcd_id,
		.qp_number = qp->number,
		.token = ++shard->last_token,
		.wants_data = call == &qp->responder.forwarding->fetch,
		.packet = call->packet,
	};
	const struct iovec parts[] = {
		{ &request, sizeof(request) },
		{ (void *)payload, request.packet.length },
	};

	call->token = request.token;
	call->open = shard->messenger->tell(shard, sv_slot_of(request.packet.srq_number),
					    SV_OP_XRC_FORWARD, parts, 2);
	return call->open;
}

SV_NOINLINE bool sv_forward_execute(struct sv_qp *qp, const struct sv_incoming *incoming,
				    struct sv_verdict *verdict)
{
	const struct sv_packet *packet = &incoming->packet;

	if (sv_packet_flags(packet) & SV_IS_FIRST)
		qp->responder.srq_number = packet->srq_number;
	if (sv_shard_has_slot(qp->shard, sv_slot_of(packet->srq_number))) {
		sv_xrc_execute(qp->shard, qp->xrcd_id, qp->number, packet, incoming->payload,
			       verdict);
		return true;
	}

	struct sv_forwarding *forwarding = forwarding_of(qp);

	if (!forwarding) {
		verdict->outcome = SV_NO_RECEIVE;
		return true;
	}
	forwarding->request.packet = *packet;
	if (ask(qp, &forwarding->request, incoming->payload))
		return false;
	reject_absent(packet->srq_number, verdict);
	return true;
}

SV_NOINLINE void sv_forward_defer(struct sv_qp *qp, const struct sv_incoming *incoming)
{
	struct sv_forwarding *forwarding = qp->responder.forwarding;
	size_t size = sizeof(struct waiting_packet) + incoming->packet.length;
	struct waiting_packet *copy =
		forwarding->waiting_size + size <= WAITING_LIMIT ? malloc(size) : NULL;

	if (!copy) {
		sv_count(qp->shard, SV_COUNTER_OUT_OF_BUFFER);
		return;
	}
	copy->packet = incoming->packet;
	memcpy(copy->payload, incoming->payload, copy->packet.length);
	sv_list_append(&forwarding->waiting, &copy->node);
	forwarding->waiting_size += size;
}

static struct waiting_packet *take_waiting(struct sv_forwarding *forwarding)
{
	if (sv_list_is_empty(&forwarding->waiting))
		return NULL;

	struct waiting_packet *first =
		sv_container_of(sv_list_pop(&forwarding->waiting), struct waiting_packet, node);

	forwarding->waiting_size -= sizeof(*first) + first->packet.length;
	return first;
}

static void conclude(struct sv_qp *qp, const struct sv_verdict *verdict)
{
	const struct sv_packet packet = qp->responder.forwarding->request.packet;
	struct waiting_packet *next;

	qp->responder.forwarding->request.open = false;
	sv_responder_conclude(SV_GENERAL, qp, &packet, verdict);
	/* A failure frees the forwarding state. */
	while (qp->responder.forwarding && !sv_forward_is_busy(qp) &&
	       (next = take_waiting(qp->responder.forwarding))) {
		sv_responder_receive(
			SV_GENERAL, qp,
			&(struct sv_incoming){ .packet = next->packet, .payload = next->payload });
		free(next);
	}
}

void sv_forward_data_sent(struct sv_qp *qp)
{
	free(qp->responder.forwarding->data.iov_base);
	qp->responder.forwarding->data = (struct iovec){ 0 };
}

bool sv_forward_fetch(struct sv_qp *qp, const struct sv_reply *reply, struct iovec *data)
{
	struct sv_forwarding *forwarding = qp->responder.forwarding;
	struct sv_packet *read = &forwarding->fetch.packet;
	struct sv_verdict verdict;

	if (read->psn == reply->psn && read->dma_length == reply->length &&
	    (forwarding->fetch.open || forwarding->data.iov_base)) {
		*data = forwarding->data;
		return data->iov_base;
	}
	sv_forward_data_sent(qp);
	*read = (struct sv_packet){
		.opcode = SV_SERVICE_XRC | SV_OP_READ_REQUEST,
		.psn = reply->psn,
		.srq_number = reply->srq_number,
		.va = reply->va,
		.rkey = reply->rkey,
		.dma_length = reply->length,
	};
	if (!ask(qp, &forwarding->fetch, NULL)) {
		reject_absent(reply->srq_number, &verdict);
		sv_reply_fail(qp, &verdict.reason);
	}
	return false;
}

static void finish_fetch(struct sv_qp *qp, const struct sv_verdict *verdict, const uint8_t *data,
			 size_t size)
{
	struct sv_forwarding *forwarding = qp->responder.forwarding;

	forwarding->fetch.open = false;
	if (!qp->responder.pending_replies)
		return;
	if (verdict->outcome != SV_EXECUTED) {
		sv_reply_fail(qp, &verdict->reason);
		return;
	}
	/* Without the data, the QP's next turn asks again. */
	if (size && size == SV_MIN(forwarding->fetch.packet.dma_length, SV_XRC_FETCH_SIZE)) {
		forwarding->data = (struct iovec){ malloc(size), size };
		if (forwarding->data.iov_base)
			memcpy(forwarding->data.iov_base, data, size);
	}
	sv_qp_wake(qp);
}

static bool awaits(const struct sv_remote_call *call, uint32_t token)
{
	return call->open && call->token == token;
}

void sv_forward_take_verdict(struct sv_shard *shard, const struct sv_incoming *incoming)
{
	struct sv_xrc_verdict answer;

	if (!sv_control_read(shard, incoming, &answer, sizeof(answer)))
		return;
	answer.verdict.reason.text[SV_TEXT_SIZE - 1] = '\0';

	struct sv_qp *qp = sv_qp_find(shard, answer.qp_number);

	if (!qp || !qp->responder.forwarding || answer.verdict.outcome >= SV_OUTCOME_COUNT)
		return;
	if (awaits(&qp->responder.forwarding->request, answer.token))
		conclude(qp, &answer.verdict);
	else if (awaits(&qp->responder.forwarding->fetch, answer.token))
		finish_fetch(qp, &answer.verdict, incoming->payload + sizeof(answer),
			     incoming->packet.length - sizeof(answer));
}

static bool went_to(const struct sv_remote_call *call, uint16_t slot)
{
	return call->open && sv_slot_of(call->packet.srq_number) == slot;
}

void sv_forward_peer_gone(struct sv_qp *qp, uint16_t slot)
{
	const struct sv_forwarding *forwarding = qp->responder.forwarding;
	struct sv_verdict verdict;

	sv_verdict_init(&verdict);
	if (went_to(&forwarding->fetch, slot)) {
		reject_absent(forwarding->fetch.packet.srq_number, &verdict);
		finish_fetch(qp, &verdict, NULL, 0);
	} else if (went_to(&forwarding->request, slot)) {
		reject_absent(forwarding->request.packet.srq_number, &verdict);
		conclude(qp, &verdict);
	}
}

void sv_forward_stop(struct sv_qp *qp)
{
	struct sv_responder *responder = &qp->responder;
	struct sv_xrc_abort message = { qp->number, responder->srq_number };
	struct waiting_packet *waiting;

	if (sv_shard_has_slot(qp->shard, sv_slot_of(message.srq_number)))
		sv_xrc_abort(qp->shard, message.srq_number, message.qp_number);
	else if (responder->message != SV_OPERATION_INVALID || sv_forward_is_busy(qp))
		sv_control_send(qp->shard, sv_slot_of(message.srq_number), SV_OP_XRC_ABORT,
				&message, sizeof(message));
	responder->message = SV_OPERATION_INVALID;
	if (!responder->forwarding)
		return;
	while ((waiting = take_waiting(responder->forwarding)))
		free(waiting);
	sv_forward_data_sent(qp);
	free(responder->forwarding);
	responder->forwarding = NULL;
}
