#include "transport/xrc.h"

#include <stdlib.h>

#include "transport/control.h"

struct sv_srq *sv_xrc_find(const struct sv_shard *shard, struct sv_xrcd_id xrcd, uint32_t number)
{
	struct sv_srq *srq = sv_table_find(&shard->srqs, number);

	return srq && sv_xrcd_id_equal(srq->xrcd->id, xrcd) ? srq : NULL;
}

static struct sv_executor *find_executor(const struct sv_srq *srq, uint32_t qp_number)
{
	sv_list_for_each(executor, &srq->executors, struct sv_executor, node)
		if (executor->qp_number == qp_number)
			return executor;
	return NULL;
}

static struct sv_executor *open_executor(struct sv_srq *srq, uint32_t qp_number)
{
	struct sv_executor *executor = srq->spare_executor;

	srq->spare_executor = NULL;
	if (!executor)
		executor = malloc(sizeof(*executor) + srq->queue.stride);
	if (!executor)
		return NULL;
	*executor = (struct sv_executor){
		.shard = srq->placement.shard,
		.receive_domain = srq->pd->domain,
		.rkey_domain = srq->pd->domain,
		.queue = &srq->queue,
		.srq = srq,
		.cq = srq->cq,
		.qp_number = qp_number,
		.held = (void *)(executor + 1),
	};
	sv_list_append(&srq->executors, &executor->node);
	return executor;
}

static void close_executor(struct sv_srq *srq, struct sv_executor *executor)
{
	sv_executor_flush_held(executor);
	sv_list_remove(&executor->node);
	free(srq->spare_executor);
	srq->spare_executor = executor;
}

void sv_xrc_execute(struct sv_shard *shard, struct sv_xrcd_id xrcd, uint32_t qp_number,
		    const struct sv_packet *packet, const uint8_t *payload,
		    struct sv_verdict *verdict)
{
	struct sv_srq *srq = sv_xrc_find(shard, xrcd, packet->srq_number);
	struct sv_executor *executor = srq ? find_executor(srq, qp_number) : NULL;
	enum sv_operation operation = sv_packet_operation(packet);
	unsigned int flags = sv_packet_flags(packet);

	if (!srq || (!(flags & SV_IS_FIRST) && (!executor || executor->message != operation))) {
		(void)sv_reject(verdict, SV_INVALID_REQUEST, SV_CAUSE_BAD_SRQ_NUMBER,
				"%s names SRQ %#x, which %s", sv_operation_name(operation),
				packet->srq_number,
				srq ? "did not get its first packet"
				    : "is not in the QP's XRC domain");
		return;
	}
	if (!executor && !(executor = open_executor(srq, qp_number))) {
		verdict->outcome = SV_NO_RECEIVE;
		return;
	}
	executor->message = operation;
	sv_execute(SV_GENERAL, executor, packet, payload, verdict);
	/* After an RNR NAK a WRITE resumes with its last packet. */
	if (verdict->outcome == SV_NO_RECEIVE
		    ? flags & SV_IS_FIRST
		    : verdict->outcome != SV_EXECUTED || (flags & SV_IS_LAST))
		close_executor(srq, executor);
}

void sv_xrc_abort(struct sv_shard *shard, uint32_t srq_number, uint32_t qp_number)
{
	struct sv_srq *srq = sv_table_find(&shard->srqs, srq_number);
	struct sv_executor *executor = srq ? find_executor(srq, qp_number) : NULL;

	if (executor)
		close_executor(srq, executor);
}

static bool is_well_formed(const struct sv_packet *packet, size_t payload_size)
{
	return sv_opcode_service(packet->opcode) == SV_SERVICE_XRC &&
	       sv_packet_operation(packet) != SV_OPERATION_INVALID &&
	       !(sv_packet_flags(packet) & SV_IS_RESPONSE) && packet->length == payload_size &&
	       packet->mtu_shift <= sv_mtu_shift(IBV_MTU_4096);
}

/* Copies the first bytes of a READ that has been checked. The caller frees them. */
static struct iovec fetch(const struct sv_shard *shard, const struct sv_packet *read,
			  struct sv_verdict *verdict)
{
	const struct sv_key *key = sv_key_find(shard->device, read->rkey);
	size_t size = SV_MIN(read->dma_length, SV_XRC_FETCH_SIZE);
	const struct iovec source = { sv_key_memory(key, read->va), size };
	void *copy = malloc(size);

	if (!copy)
		(void)sv_reject(verdict, SV_RESPONDER_FAULT, SV_CAUSE_NO_MEMORY,
				"there is no memory to serve a READ");
	else if (!sv_guard_gather(copy, &source, 1))
		(void)sv_reject(verdict, SV_ACCESS_VIOLATION, SV_CAUSE_UNMAPPED,
				"READ reaches registered memory that is no longer mapped");
	return (struct iovec){ copy, verdict->outcome == SV_EXECUTED ? size : 0 };
}

void sv_xrc_serve(struct sv_shard *shard, const struct sv_incoming *incoming)
{
	struct sv_xrc_request request;

	if (!sv_control_read(shard, incoming, &request, sizeof(request)))
		return;
	if (!is_well_formed(&request.packet, incoming->packet.length - sizeof(request))) {
		sv_count(shard, SV_COUNTER_MALFORMED);
		return;
	}

	struct sv_xrc_verdict answer = { .qp_number = request.qp_number, .token = request.token };
	struct iovec parts[2] = { { &answer, sizeof(answer) } };

	sv_xrc_execute(shard, request.xrcd, request.qp_number, &request.packet,
		       incoming->payload + sizeof(request), &answer.verdict);
	if (request.wants_data && answer.verdict.outcome == SV_EXECUTED &&
	    sv_packet_operation(&request.packet) == SV_OPERATION_READ && request.packet.dma_length)
		parts[1] = fetch(shard, &request.packet, &answer.verdict);
	shard->messenger->tell(shard, sv_slot_of(request.qp_number), SV_OP_XRC_VERDICT, parts, 2);
	free(parts[1].iov_base);
}

void sv_xrc_take_abort(struct sv_shard *shard, const struct sv_incoming *incoming)
{
	struct sv_xrc_abort message;

	if (sv_control_read(shard, incoming, &message, sizeof(message)))
		sv_xrc_abort(shard, message.srq_number, message.qp_number);
}

void sv_xrc_peer_gone(struct sv_shard *shard, uint16_t slot)
{
	sv_table_for_each(srq, &shard->srqs, struct sv_srq)
		sv_list_for_each_safe(executor, &srq->executors, struct sv_executor, node)
			if (sv_slot_of(executor->qp_number) == slot)
				close_executor(srq, executor);
}

void sv_xrc_release(struct sv_srq *srq)
{
	while (!sv_list_is_empty(&srq->executors))
		free(sv_container_of(sv_list_pop(&srq->executors), struct sv_executor, node));
	free(srq->spare_executor);
}
