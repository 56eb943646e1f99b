#include "check/sends.h"

#include <inttypes.h>
#include <isa-l/crc64.h>
#include <stdlib.h>

#include "check/check.h"
#include "explain/names.h"

/*
 * A request stays in its queue until a polled completion covers it, so only its buffer's sum is
 * kept here. The indices are the send queue's: settled <= summed.
 */
struct sv_send_watch {
	uint32_t settled; /* The oldest whose buffer the program must still leave alone. */
	uint32_t summed;
	uint32_t unsignaled; /* In a row, at the end of the queue. */
	bool found_change;
	bool found_unsignaled;
	uint64_t sums[];
};

struct summing {
	struct iovec iov[SV_MAX_SGE];
	int count;
	uint64_t sum;
};

static void sum_pieces(void *argument)
{
	struct summing *summing = argument;

	for (int i = 0; i < summing->count; i++)
		if (summing->iov[i].iov_base != SV_IOV_VOID)
			summing->sum = crc64_ecma_refl(summing->sum, summing->iov[i].iov_base,
						       summing->iov[i].iov_len);
}

/* Zero if the request reads no memory, or cannot, which the transport reports. */
static uint64_t sum_of(const struct sv_qp *qp, const struct sv_send_wqe *wqe)
{
	const struct sv_accessor who = {
		.device = qp->device,
		.domain = qp->domain,
		.rights = SV_ACCESS_LOCAL,
		.what = "",
	};
	struct summing summing = { .sum = 1 };
	struct sv_reason ignored;

	if (!(sv_wqe_traits(wqe) & SV_WR_GATHERS) || (wqe->flags & IBV_SEND_INLINE) ||
	    wqe->length > qp->device->config.port.max_msg_sz)
		return 0;
	summing.count = sv_key_map(&who, wqe->sge, 0, wqe->length, summing.iov, &ignored);
	return summing.count > 0 && sv_guard_run(sum_pieces, &summing) ? summing.sum : 0;
}

static void check_signals(struct sv_qp *qp)
{
	struct sv_send_watch *watch = qp->send_watch;

	if (watch->found_unsignaled || watch->unsignaled < qp->attr.cap.max_send_wr ||
	    qp->state == IBV_QPS_ERR)
		return;
	watch->found_unsignaled = true;
	sv_check_report(qp->object.file->device, SV_FINDING_NONE_SIGNALED,
			SV_SITES(sv_creation_of(&qp->object)),
			"qp %#x: all %u slots of the send queue hold unsignaled requests, so no "
			"completion will ever free one",
			qp->number, qp->attr.cap.max_send_wr);
}

void sv_check_posted(struct sv_qp *qp)
{
	const struct sv_send_queue *sq = &qp->sq;

	/* Tag matching mixes the device's own requests in, which free their slots unseen. */
	if (qp->srq && qp->srq->type == IBV_SRQT_TM)
		return;
	if (!qp->send_watch)
		qp->send_watch = calloc(1, sizeof(*qp->send_watch) +
						   ((size_t)sq->mask + 1) * sizeof(uint64_t));

	struct sv_send_watch *watch = qp->send_watch;

	if (!watch)
		return;
	/* A CQ that may overrun frees slots with no poll. */
	if (sq->posted - watch->settled > sq->in_use)
		watch->settled = sq->posted - sq->in_use;
	for (; watch->summed != sq->posted; watch->summed++) {
		const struct sv_send_wqe *wqe = sv_send_queue_at(sq, watch->summed);

		watch->sums[watch->summed & sq->mask] = sum_of(qp, wqe);
		watch->unsignaled = wqe->flags & IBV_SEND_SIGNALED ? 0 : watch->unsignaled + 1;
	}
	check_signals(qp);
}

static void check_buffer(struct sv_qp *qp, uint32_t index)
{
	struct sv_send_watch *watch = qp->send_watch;
	const struct sv_send_wqe *wqe = sv_send_queue_at(&qp->sq, index);
	uint64_t before = watch->sums[index & qp->sq.mask];
	uint64_t now = before && !watch->found_change ? sum_of(qp, wqe) : 0;

	if (!now || now == before)
		return;
	watch->found_change = true;
	sv_check_report(qp->object.file->device, SV_FINDING_BUFFER_CHANGED,
			SV_SITES(sv_creation_of(&qp->object)),
			"qp %#x wr %" PRIu64 ": the send buffer of a %u-byte %s, at %#" PRIx64
			", was changed before its completion was polled",
			qp->number, wqe->wr_id, wqe->length, sv_wr_opcode_name(wqe->opcode),
			wqe->sge[0].addr);
}

/* Checks the buffers of the requests before `end`, for the last time. */
static void settle(struct sv_qp *qp, uint32_t end)
{
	struct sv_send_watch *watch = qp->send_watch;

	for (; (int32_t)(end - watch->settled) > 0; watch->settled++)
		if (qp->state != IBV_QPS_ERR)
			check_buffer(qp, watch->settled);
}

void sv_check_polled(struct sv_shard *shard, const struct ibv_wc *wc)
{
	struct sv_qp *qp = sv_qp_find(shard, wc->qp_num);

	if (qp && qp->send_watch)
		settle(qp, qp->sq.posted - qp->sq.in_use);
}

/*
 * A message from the peer can tell the program that its own have arrived, and can land in their
 * buffers. Protocols rely on that, so later changes are no finding.
 */
void sv_check_arrival(struct sv_shard *shard, const struct sv_incoming *incoming)
{
	const struct sv_packet *packet = &incoming->packet;
	struct sv_qp *qp = sv_qp_find(shard, packet->dest_qp);

	if (!qp || !qp->send_watch || sv_packet_operation(packet) == SV_OPERATION_ACK ||
	    sv_packet_operation(packet) == SV_OPERATION_CONTROL)
		return;

	uint32_t sender = qp->service == SV_SERVICE_UD ? packet->src_qp : qp->attr.dest_qp_num;

	if (sender != qp->number || (sv_packet_flags(packet) & SV_IS_RESPONSE))
		settle(qp, qp->send_watch->summed);
}

void sv_check_forget(struct sv_qp *qp)
{
	free(qp->send_watch);
	qp->send_watch = NULL;
}

static bool is_known_to_have_ended(const struct sv_qp *qp, uint32_t index)
{
	const struct sv_send_wqe *wqe = sv_send_queue_at(&qp->sq, index);

	if ((int32_t)(index - qp->sq.done) >= 0)
		return false;
	if (!(wqe->flags & IBV_SEND_SIGNALED))
		return true;
	return (sv_wqe_traits(wqe) & SV_WR_GATHERS) &&
	       (int32_t)(index - qp->send_watch->settled) < 0;
}

const struct sv_send_wqe *sv_check_send_using(const struct sv_qp *qp, uint32_t key)
{
	const struct sv_send_queue *sq = &qp->sq;

	if (!qp->send_watch || qp->state == IBV_QPS_ERR)
		return NULL;
	for (uint32_t index = sq->posted - sq->in_use; index != sq->posted; index++) {
		const struct sv_send_wqe *wqe = sv_send_queue_at(sq, index);

		if (!(wqe->flags & IBV_SEND_INLINE) && !(sv_wqe_traits(wqe) & SV_WR_IS_LOCAL) &&
		    sv_sges_use_key(wqe->sge, wqe->sge_count, key) &&
		    !is_known_to_have_ended(qp, index))
			return wqe;
	}
	return NULL;
}
