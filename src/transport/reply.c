#include "transport/reply.h"

#include <stdlib.h>

#include "config/leniency.h"
#include "transport/forward.h"
#include "transport/requester.h"
#include "transport/responder.h"
#include "transport/xrc.h"

/* Age 1 is the newest. */
static struct sv_reply *reply_of_age(struct sv_qp *qp, uint32_t age)
{
	return &qp->replies[(qp->responder.replies_made - age) % SV_MAX_RD_ATOMIC];
}

static struct sv_reply *oldest_pending(struct sv_qp *qp)
{
	while (!reply_of_age(qp, qp->responder.oldest_age)->pending)
		qp->responder.oldest_age--;
	return reply_of_age(qp, qp->responder.oldest_age);
}

static void set_pending(struct sv_qp *qp, struct sv_reply *reply, bool pending)
{
	qp->responder.pending_replies += pending - reply->pending;
	reply->pending = pending;
	if (pending)
		sv_qp_wake(qp);
	else if (!qp->responder.pending_replies && qp->responder.syndrome)
		sv_responder_schedule_ack(qp);
}

bool sv_reply_prepare(struct sv_qp *qp)
{
	if (sv_unlikely(!qp->replies))
		qp->replies = calloc(SV_MAX_RD_ATOMIC, sizeof(*qp->replies));
	return qp->replies;
}

/* Like a NIC, a responder with any resources at all refuses only when it has really run out. */
bool sv_reply_has_room(const struct sv_qp *qp)
{
	const struct sv_reply *oldest = &qp->replies[qp->responder.replies_made % SV_MAX_RD_ATOMIC];

	if (!sv_is_lenient(&qp->device->config, SV_LENIENCY_SPARE_READS))
		oldest = &qp->replies[(qp->responder.replies_made - qp->attr.max_dest_rd_atomic) %
				      SV_MAX_RD_ATOMIC];
	return qp->attr.max_dest_rd_atomic && (!oldest->pending || oldest->repeated);
}

static void aim(struct sv_reply *reply, const struct sv_packet *read)
{
	reply->va = read->va;
	reply->rkey = read->rkey;
	reply->length = read->dma_length;
}

uint32_t sv_reply_add(struct sv_qp *qp, const struct sv_packet *request, uint64_t original)
{
	struct sv_reply *reply = reply_of_age(qp, 0);

	set_pending(qp, reply, false);
	*reply = (struct sv_reply){
		.va = original,
		.psn = request->psn,
		.first_psn = request->psn,
		.srq_number = qp->responder.srq_number,
		.msn = qp->responder.msn,
		.operation = (uint8_t)sv_packet_operation(request),
	};
	if (reply->operation == SV_OPERATION_READ)
		aim(reply, request);
	reply->end_psn = sv_psn_add(reply->psn, sv_packets_for(reply->length, qp->mtu_shift));
	qp->responder.replies_made++;
	qp->responder.oldest_age = qp->responder.pending_replies
					   ? SV_MIN(qp->responder.oldest_age + 1, SV_MAX_RD_ATOMIC)
					   : 1;
	if (reply->length <= SV_SMALL_MESSAGE && !sv_list_is_linked(&qp->ready_node))
		sv_list_prepend(&qp->shard->ready, &qp->ready_node);
	set_pending(qp, reply, true);
	return reply->end_psn;
}

static bool repeats(const struct sv_qp *qp, const struct sv_packet *request,
		    const struct sv_reply *reply)
{
	uint32_t index = sv_psn_span(reply->first_psn, request->psn);
	uint32_t packets = reply->operation == SV_OPERATION_READ
				   ? sv_packets_for(request->dma_length, qp->mtu_shift)
				   : 1;

	return index + packets <= sv_psn_span(reply->first_psn, reply->end_psn);
}

SV_NOINLINE void sv_reply_repeat(struct sv_qp *qp, const struct sv_packet *request)
{
	for (uint32_t age = 1; qp->replies && age <= SV_MAX_RD_ATOMIC; age++) {
		struct sv_reply *reply = reply_of_age(qp, age);

		if (reply->operation != sv_packet_operation(request) ||
		    !repeats(qp, request, reply))
			continue;
		if (reply->operation == SV_OPERATION_READ)
			aim(reply, request);
		reply->psn = request->psn;
		reply->begun = false;
		reply->repeated = true;
		qp->responder.oldest_age = (uint8_t)SV_MAX(qp->responder.oldest_age, age);
		set_pending(qp, reply, true);
		return;
	}
}

void sv_reply_cancel_all(struct sv_qp *qp)
{
	for (uint32_t i = 0; qp->replies && i < SV_MAX_RD_ATOMIC; i++) {
		set_pending(qp, &qp->replies[i], false);
		qp->replies[i].operation = SV_OPERATION_INVALID;
	}
}

SV_COLD void sv_reply_fail(struct sv_qp *qp, const struct sv_reason *reason)
{
	const struct sv_verdict verdict = { .outcome = SV_ACCESS_VIOLATION, .reason = *reason };
	uint32_t psn = oldest_pending(qp)->psn;

	sv_reply_cancel_all(qp);
	sv_responder_fail(qp, psn, &verdict);
}

/* The key is checked again for every burst, since it may have been revoked meanwhile. */
static bool find_data(struct sv_qp *qp, const struct sv_reply *reply, struct sv_outgoing *outgoing)
{
	struct iovec *data = &outgoing->iov[0];
	struct sv_reason reason;
	struct sv_accessor who = {
		qp->device, qp->domain, qp->number, IBV_ACCESS_REMOTE_READ, "READ",
	};

	if (qp->service == SV_SERVICE_XRC) {
		if (!sv_shard_has_slot(qp->shard, sv_slot_of(reply->srq_number)))
			return sv_forward_fetch(qp, reply, data);

		const struct sv_srq *srq = sv_xrc_find(qp->shard, qp->xrcd_id, reply->srq_number);

		who.domain = srq ? srq->pd->domain : NULL;
	}
	data->iov_len = SV_MIN(reply->length, sv_burst_size(qp));
	if (!sv_key_translate(&who, reply->rkey, reply->va, data->iov_len, &data->iov_base,
			      &reason)) {
		sv_reply_fail(qp, &reason);
		return false;
	}
	outgoing->may_fault = true;
	return true;
}

bool sv_reply_next(struct sv_qp *qp, struct sv_outgoing *outgoing)
{
	const struct sv_reply *reply = oldest_pending(qp);
	struct sv_packet *packet = &outgoing->packet;

	if (reply->length) {
		if (!find_data(qp, reply, outgoing))
			return false;
		outgoing->iov_count = 1;
		packet->length = (uint32_t)outgoing->iov[0].iov_len;
	}
	packet->psn = reply->psn;
	packet->syndrome = SV_SYNDROME_ACK;
	packet->msn = reply->msn;
	packet->swap_add = reply->va;
	if (reply->operation == SV_OPERATION_COMPARE_SWAP ||
	    reply->operation == SV_OPERATION_FETCH_ADD)
		packet->opcode = qp->service | SV_OP_ATOMIC_ACK;
	else
		packet->opcode = qp->service |
				 sv_message_opcodes[SV_MESSAGE_READ_RESPONSE][!reply->begun]
						   [packet->length == reply->length];
	return true;
}

void sv_reply_sent(struct sv_qp *qp, const struct sv_packet *packet)
{
	struct sv_reply *reply = oldest_pending(qp);

	reply->begun = true;
	reply->psn = sv_psn_add(reply->psn, sv_packet_count(packet));
	reply->va += packet->length;
	reply->length -= packet->length;
	qp->counters.sent_bytes += packet->length;
	if (sv_unlikely(qp->responder.forwarding))
		sv_forward_data_sent(qp);
	if (!reply->length)
		set_pending(qp, reply, false);
}
