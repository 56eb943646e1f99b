#include "transport/tag_match.h"

#include <endian.h>
#include <inttypes.h>

#include "transport/state.h"

/* Starts a completion that concerns a tagged buffer, or returns NULL if the CQ has overrun. */
static struct sv_cqe *begin_tagged(struct sv_qp *qp, uint64_t wr_id, const struct ibv_tmh *tmh,
				   uint32_t length)
{
	struct sv_cqe *cqe = sv_cq_reserve(qp->executor.cq);

	if (!cqe) {
		sv_qp_doom(qp);
		return NULL;
	}
	cqe->wc.wr_id = wr_id;
	cqe->wc.opcode = IBV_WC_TM_RECV;
	cqe->wc.byte_len = length;
	cqe->wc.qp_num = qp->number;
	cqe->tag = be64toh(tmh->tag);
	cqe->tag_context = be32toh(tmh->app_ctx);
	return cqe;
}

static void report_match(struct sv_qp *qp, uint64_t wr_id, const struct ibv_tmh *tmh,
			 uint32_t length)
{
	struct sv_cqe *cqe = begin_tagged(qp, wr_id, tmh, length);

	if (!cqe)
		return;
	cqe->wc.wc_flags = IBV_WC_TM_MATCH;
	sv_cq_commit(qp->executor.cq, cqe, false);
}

static struct sv_send_wqe *post_internal(struct sv_qp *qp, enum ibv_wr_opcode opcode,
					 uint32_t length)
{
	struct sv_send_wqe *wqe = sv_send_queue_at(&qp->sq, qp->sq.posted++);

	*wqe = (struct sv_send_wqe){ .opcode = opcode,
				     .flags = SV_SEND_INTERNAL,
				     .length = length };
	qp->sq.internal++;
	sv_qp_wake(qp);
	return wqe;
}

/* The READ carries the request's header behind its buffers, for the FIN. */
static void start_rendezvous(struct sv_qp *qp, const struct sv_recv_wqe *buffer,
			     const struct sv_rendezvous_header *header)
{
	struct sv_send_wqe *read = post_internal(qp, IBV_WR_RDMA_READ, be32toh(header->rvh.len));

	read->wr_id = buffer->wr_id;
	read->sge_count = (uint8_t)buffer->sge_count;
	read->remote.address = be64toh(header->rvh.va);
	read->remote.rkey = be32toh(header->rvh.rkey);
	memcpy(read->sge, buffer->sge, buffer->sge_count * sizeof(*read->sge));
	memcpy(read->sge + SV_MAX_TM_SGE, header, sizeof(*header));
	report_match(qp, buffer->wr_id, &header->tmh, read->length);
}

SV_COLD void sv_rendezvous_continue(struct sv_qp *qp, const struct sv_send_wqe *wqe,
				    enum ibv_wc_status status, enum sv_cause cause)
{
	struct sv_rendezvous_header header;

	if (wqe->opcode != IBV_WR_RDMA_READ)
		return;
	memcpy(&header, wqe->sge + SV_MAX_TM_SGE, sizeof(header));

	/* As on Mellanox NICs, only the match tells the tag. */
	struct sv_cqe *cqe = begin_tagged(qp, wqe->wr_id, &(struct ibv_tmh){ 0 }, wqe->length);

	if (!cqe)
		return;
	cqe->wc.status = status;
	cqe->wc.vendor_err = cause;
	cqe->wc.wc_flags = status == IBV_WC_SUCCESS ? IBV_WC_TM_DATA_VALID : 0;
	sv_cq_commit(qp->executor.cq, cqe, false);
	if (status != IBV_WC_SUCCESS)
		return;

	struct sv_send_wqe *fin = post_internal(qp, IBV_WR_SEND, sizeof(header));

	header.tmh.opcode = IBV_TMH_FIN;
	fin->flags |= IBV_SEND_INLINE;
	memcpy(fin->sge, &header, sizeof(header));
}

/* Software finishes a rendezvous that does not fit, from the headers in the tagged buffer. */
static void hand_over_rendezvous(struct sv_executor *executor, const struct sv_packet *packet,
				 const uint8_t *payload, const struct sv_rendezvous_header *header,
				 struct sv_verdict *verdict)
{
	const struct sv_recv_wqe *buffer = executor->held;
	uint32_t length = SV_MIN(packet->length, buffer->length);

	if (!sv_executor_place(SV_GENERAL, executor, buffer, 0, payload, length, verdict))
		return;
	sv_explain(&executor->shard->device->log, SV_LOG_INFO, SV_CAUSE_RENDEZVOUS_TOO_LONG,
		   "qp %#x wr %" PRIu64
		   ": TM_RNDV_INCOMPLETE: %u bytes are offered to a buffer of %u",
		   executor->qp_number, buffer->wr_id, be32toh(header->rvh.len), buffer->length);

	struct sv_cqe *cqe = begin_tagged(executor->qp, buffer->wr_id, &header->tmh, length);

	if (!cqe)
		return;
	cqe->wc.status = IBV_WC_TM_RNDV_INCOMPLETE;
	cqe->wc.vendor_err = SV_CAUSE_RENDEZVOUS_TOO_LONG;
	cqe->wc.wc_flags = IBV_WC_TM_MATCH;
	sv_cq_commit(executor->cq, cqe, true);
}

static const struct sv_recv_wqe *
take_untagged(struct sv_executor *executor, enum ibv_wc_opcode opcode, struct sv_verdict *verdict)
{
	const struct sv_recv_wqe *wqe = sv_executor_take(SV_GENERAL, executor);

	if (!wqe) {
		verdict->outcome = SV_NO_RECEIVE;
		return NULL;
	}
	executor->wc_opcode = opcode;
	executor->tag_flags = 0;
	executor->tag = 0;
	executor->tag_context = 0;
	executor->srq->tags.unexpected += opcode == IBV_WC_TM_RECV;
	return wqe;
}

/* A message of several packets completes twice: now for the match, and later for its data. */
static void start_eager(struct sv_executor *executor, const struct sv_packet *packet,
			const struct ibv_tmh *tmh)
{
	executor->wc_opcode = IBV_WC_TM_RECV;
	executor->tag_flags = IBV_WC_TM_DATA_VALID;
	executor->tag = be64toh(tmh->tag);
	executor->tag_context = be32toh(tmh->app_ctx);
	if ((sv_packet_flags(packet) & SV_IS_LAST) && sv_packet_count(packet) == 1)
		executor->tag_flags |= IBV_WC_TM_MATCH;
	else
		report_match(executor->qp, executor->held->wr_id, tmh, 0);
}

SV_NOINLINE const struct sv_recv_wqe *sv_tag_match(struct sv_executor *executor,
						   const struct sv_packet *packet,
						   const uint8_t *payload, uint32_t *skip,
						   struct sv_verdict *verdict)
{
	struct sv_rendezvous_header header = { 0 };
	struct sv_tag_list *tags = &executor->srq->tags;

	memcpy(&header, payload, SV_MIN(packet->length, sizeof(header)));

	bool rendezvous = header.tmh.opcode == IBV_TMH_RNDV;

	if (packet->length < sizeof(header.tmh) ||
	    (!rendezvous && header.tmh.opcode != IBV_TMH_EAGER))
		return take_untagged(executor, IBV_WC_TM_NO_TAG, verdict);

	struct sv_tag *tag = sv_tag_list_match(tags, be64toh(header.tmh.tag));

	if (!tag || (rendezvous && (packet->length < sizeof(header) ||
				    packet->length > SV_MAX_RENDEZVOUS_HEADER)))
		return take_untagged(executor, IBV_WC_TM_RECV, verdict);
	if (rendezvous && executor->qp->sq.internal == SV_INTERNAL_WQES) {
		verdict->outcome = SV_NO_RECEIVE;
		return NULL;
	}
	sv_executor_hold(executor, tag->wqe, SV_HOLDS_TAG);
	sv_tag_list_remove(tags, tag);
	if (!rendezvous) {
		start_eager(executor, packet, &header.tmh);
		*skip = sizeof(header.tmh);
		return executor->held;
	}
	if (be32toh(header.rvh.len) > executor->held->length)
		hand_over_rendezvous(executor, packet, payload, &header, verdict);
	else
		start_rendezvous(executor->qp, executor->held, &header);
	executor->holding = SV_HOLDS_NOTHING;
	return NULL;
}

SV_NOINLINE void sv_tag_describe(const struct sv_executor *executor, struct sv_cqe *cqe)
{
	cqe->wc.wc_flags |= executor->tag_flags;
	cqe->tag = executor->tag;
	cqe->tag_context = executor->tag_context;
}
