#include "check/sends.h"

#include <inttypes.h>
#include <isa-l/crc64.h>
#include <stdlib.h>

#include "check/connection.h"
#include "check/landings.h"
#include "check/regions.h"
#include "explain/names.h"

enum {
	FENCE_HORIZON = 32 /* How many requests back a READ is looked for. */
};

/*
 * A request stays in its queue until a polled completion covers it, so little else is kept
 * here. The indices are the send queue's: settled <= summed.
 */
struct sv_send_watch {
	uint32_t settled; /* The oldest whose buffer the program must still leave alone. */
	uint32_t summed;
	uint32_t unsignaled;  /* In a row, at the end of the queue. */
	bool has_own_message; /* One from the QP itself has arrived. */
	bool found_change;
	bool found_unsignaled;
	struct request {
		uint64_t sum; /* Of its buffer. */
		struct sv_origin origin;
	} requests[];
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
	summing.count =
		sv_key_map(SV_GENERAL, &who, wqe->sge, 0, wqe->length, summing.iov, &ignored);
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
			SV_SITES({ "posted", sv_check_origin_of_send(qp, qp->sq.posted - 1) },
				 sv_creation_of(&qp->object)),
			"qp %#x: all %u slots of the send queue hold unsignaled requests, so no "
			"completion will ever free one",
			qp->number, qp->attr.cap.max_send_wr);
}

struct sv_origin sv_check_origin_of_send(const struct sv_qp *qp, uint32_t index)
{
	return qp->send_watch ? qp->send_watch->requests[index & qp->sq.mask].origin
			      : (struct sv_origin){ NULL };
}

static bool has_list(const struct sv_send_wqe *wqe)
{
	return !(wqe->flags & IBV_SEND_INLINE) && !(sv_wqe_traits(wqe) & SV_WR_IS_LOCAL) &&
	       (unsigned int)wqe->opcode != SV_WR_FLUSH;
}

/* What `later` does to the data of an earlier READ if it passes that, or NULL. */
static const char *hazard_of(const struct sv_send_wqe *read, const struct sv_send_wqe *later)
{
	unsigned int traits = sv_wqe_traits(later);

	if ((traits & SV_WR_HAS_TARGET) && later->opcode != IBV_WR_RDMA_READ &&
	    later->opcode != SV_WR_FLUSH && later->remote.rkey == read->remote.rkey &&
	    read->opcode == IBV_WR_RDMA_READ &&
	    sv_ranges_overlap(read->remote.address, read->length, later->remote.address,
			      later->length))
		return "changes what it reads";
	if ((traits & SV_WR_GATHERS) && has_list(later) && later->sge_count && read->sge_count &&
	    later->sge->lkey == read->sge->lkey &&
	    sv_ranges_overlap(read->sge->addr, read->sge->length, later->sge->addr,
			      later->sge->length))
		return "sends the buffer that it fills";
	return NULL;
}

static void check_fence(struct sv_qp *qp, uint32_t index)
{
	const struct sv_send_queue *sq = &qp->sq;
	const struct sv_send_wqe *wqe = sv_send_queue_at(sq, index);
	uint32_t unpolled = index - (sq->posted - sq->in_use);

	for (uint32_t age = 1; age <= SV_MIN(unpolled, FENCE_HORIZON); age++) {
		const struct sv_send_wqe *earlier = sv_send_queue_at(sq, index - age);
		bool reads = earlier->opcode == IBV_WR_RDMA_READ ||
			     (sv_wqe_traits(earlier) & SV_WR_IS_ATOMIC);
		/* A program can learn the end of an unsignaled one from its data. */
		bool may_be_known = !(earlier->flags & IBV_SEND_SIGNALED) &&
				    (int32_t)(index - age - sq->done) < 0;
		const char *hazard = reads && !may_be_known ? hazard_of(earlier, wqe) : NULL;

		if (sv_send_queue_at(sq, index - age + 1)->flags & IBV_SEND_FENCE)
			return;
		if (!hazard)
			continue;
		sv_check_report(qp->device, SV_FINDING_MISSING_FENCE,
				SV_SITES({ "posted", sv_check_origin_of_send(qp, index) },
					 { "the earlier one was posted",
					   sv_check_origin_of_send(qp, index - age) }),
				"qp %#x %s: with no fence this %s may pass the %s of %s, and it %s",
				qp->number, SV_REQUEST_NAME(&qp->object, wqe->wr_id),
				sv_wr_opcode_name(wqe->opcode), sv_wr_opcode_name(earlier->opcode),
				SV_REQUEST_NAME(&qp->object, earlier->wr_id), hazard);
		return;
	}
}

static void check_request(struct sv_qp *qp, uint32_t index, struct sv_origin origin)
{
	const struct sv_send_wqe *wqe = sv_send_queue_at(&qp->sq, index);

	sv_check_request(qp, wqe, origin);
	check_fence(qp, index);
	if (!has_list(wqe))
		return;
	sv_check_naming(&qp->object, wqe->sge, wqe->sge_count, origin);
	if ((sv_wqe_traits(wqe) & SV_WR_AWAITS_RESPONSE) && qp->state == IBV_QPS_RTS)
		sv_check_posted_read(qp, index);
}

void sv_check_posted(struct sv_qp *qp)
{
	const struct sv_send_queue *sq = &qp->sq;

	/* Tag matching mixes the device's own requests in, which free their slots unseen. */
	if (qp->srq && qp->srq->type == IBV_SRQT_TM)
		return;
	if (!qp->send_watch)
		qp->send_watch = calloc(1, sizeof(*qp->send_watch) +
						   ((size_t)sq->mask + 1) * sizeof(struct request));

	struct sv_send_watch *watch = qp->send_watch;

	if (!watch)
		return;
	/* A CQ that may overrun frees slots with no poll. */
	if (sq->posted - watch->settled > sq->in_use)
		watch->settled = sq->posted - sq->in_use;

	struct sv_origin origin = sv_check_caller(qp->device);

	for (; watch->summed != sq->posted; watch->summed++) {
		const struct sv_send_wqe *wqe = sv_send_queue_at(sq, watch->summed);

		watch->requests[watch->summed & sq->mask] =
			(struct request){ sum_of(qp, wqe), origin };
		check_request(qp, watch->summed, origin);
		watch->unsignaled = wqe->flags & IBV_SEND_SIGNALED ? 0 : watch->unsignaled + 1;
	}
	check_signals(qp);
}

static void check_buffer(struct sv_qp *qp, uint32_t index)
{
	struct sv_send_watch *watch = qp->send_watch;
	const struct sv_send_wqe *wqe = sv_send_queue_at(&qp->sq, index);
	uint64_t before = watch->requests[index & qp->sq.mask].sum;
	uint64_t now = before && !watch->found_change ? sum_of(qp, wqe) : 0;

	if (!now || now == before)
		return;
	watch->found_change = true;
	sv_check_report(qp->object.file->device, SV_FINDING_BUFFER_CHANGED,
			SV_SITES({ "posted", sv_check_origin_of_send(qp, index) }),
			"qp %#x %s: the send buffer of a %u-byte %s, at %#" PRIx64
			", was changed before its completion was polled",
			qp->number, SV_REQUEST_NAME(&qp->object, wqe->wr_id), wqe->length,
			sv_wr_opcode_name(wqe->opcode), wqe->sge[0].addr);
}

/* Checks the buffers of the requests before `end`, for the last time. */
static void settle(struct sv_qp *qp, uint32_t end)
{
	struct sv_send_watch *watch = qp->send_watch;

	for (; (int32_t)(end - watch->settled) > 0; watch->settled++)
		if (qp->state != IBV_QPS_ERR)
			check_buffer(qp, watch->settled);
}

void sv_check_polled_sends(struct sv_qp *qp, bool is_receive)
{
	if (!qp->send_watch)
		return;
	settle(qp, qp->sq.posted - qp->sq.in_use);
	if (is_receive && qp->send_watch->has_own_message)
		settle(qp, qp->sq.done);
}

/*
 * A message from the peer can tell the program that its own have arrived, and can land in their
 * buffers. Protocols rely on that, so later changes are no finding. A QP's message to itself tells
 * that only once its receive is polled.
 */
void sv_check_news(struct sv_qp *qp, const struct sv_packet *packet)
{
	if (!qp->send_watch || sv_packet_operation(packet) == SV_OPERATION_ACK)
		return;

	uint32_t sender = qp->service == SV_SERVICE_UD ? packet->src_qp : qp->attr.dest_qp_num;

	if (sender != qp->number || (sv_packet_flags(packet) & SV_IS_RESPONSE))
		settle(qp, qp->send_watch->summed);
	else
		qp->send_watch->has_own_message = true;
}

void sv_check_forget(struct sv_qp *qp)
{
	if (qp->device->checker)
		sv_check_forget_landings(qp->device->checker, qp);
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

bool sv_check_find_send_using(const struct sv_qp *qp, uint32_t key, uint32_t *found)
{
	const struct sv_send_queue *sq = &qp->sq;

	if (!qp->send_watch)
		return false;
	for (*found = sq->posted - sq->in_use; *found != sq->posted; ++*found) {
		const struct sv_send_wqe *wqe = sv_send_queue_at(sq, *found);

		if (has_list(wqe) && sv_sges_use_key(wqe->sge, wqe->sge_count, key) &&
		    !is_known_to_have_ended(qp, *found))
			return true;
	}
	return false;
}
