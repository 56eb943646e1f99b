#include "verbs/post_recv.h"

#include <errno.h>
#include <inttypes.h>

#include "check/landings.h"
#include "engine/engine.h"
#include "explain/names.h"
#include "strict/calls.h"
#include "transport/state.h"
#include "verbs/trace.h"

/* Whose queue it is, to begin an explanation. */
struct owner {
	struct sv_device *device;
	const char *kind;
	uint32_t number;
};

#define refuse_at(level, owner, wr, cause, format, ...)                                       \
	sv_refusal(sv_explain(&(owner).device->log, level, cause,                             \
			      "%s %#x wr %" PRIu64 ": " format, (owner).kind, (owner).number, \
			      (wr)->wr_id, __VA_ARGS__))
#define refuse(...) refuse_at(SV_LOG_WARN, __VA_ARGS__)
#define refuse_defunct(owner, object, wr)                                                    \
	((object)->destroyed ? sv_refusal(sv_check_refuse_destroyed((owner).device, object)) \
			     : refuse(owner, wr, SV_CAUSE_CONTEXT_CLOSED, "%s",              \
				      "the context has been closed"))

static struct owner qp_owner(const struct sv_qp *qp)
{
	return (struct owner){ qp->device, "qp", qp->number };
}

static struct owner srq_owner(const struct sv_srq *srq)
{
	return (struct owner){ srq->device, "srq", srq->number ? srq->number : srq->object.handle };
}

static SV_COLD int explain_refusal(struct owner owner, const struct sv_recv_queue *queue,
				   const struct ibv_recv_wr *wr)
{
	/* Topping up a working queue until it refuses is no mistake; libfabric does it. */
	if (queue->in_use >= queue->max_wr)
		return refuse_at(queue->taken ? SV_LOG_INFO : SV_LOG_WARN, owner, wr,
				 SV_CAUSE_QUEUE_FULL,
				 "all %u slots of the receive queue are in use", queue->max_wr);
	if (!wr->sg_list)
		return refuse(owner, wr, SV_CAUSE_BAD_ARGUMENT,
			      "num_sge is %d, and sg_list is NULL", wr->num_sge);
	return refuse(owner, wr, SV_CAUSE_TOO_MANY_SGES, "num_sge is %d, and the queue takes %u",
		      wr->num_sge, queue->max_sge);
}

static SV_INLINE bool append_one(struct sv_recv_queue *queue, const struct ibv_recv_wr *wr,
				 uint32_t sge_count)
{
	if (sv_unlikely(queue->in_use >= queue->max_wr || sge_count > queue->max_sge ||
			(sge_count && !wr->sg_list)))
		return false;
	sv_recv_wqe_fill(sv_recv_queue_at(queue, queue->posted++), wr->wr_id, wr->sg_list,
			 sge_count);
	queue->in_use++;
	return true;
}

/* Returns the first request that is refused, or NULL. */
static SV_INLINE struct ibv_recv_wr *append(struct sv_recv_queue *queue, struct ibv_recv_wr *wr)
{
	while (wr && append_one(queue, wr, (uint32_t)wr->num_sge))
		wr = wr->next;
	return wr;
}

/* One request with one buffer, and nobody to tell of it. */
static SV_INLINE bool is_short(const struct sv_device *device, const struct ibv_recv_wr *wr)
{
	return sv_likely(wr && !wr->next && wr->num_sge == 1) &&
	       !sv_device_has_hook(device, SV_HOOK_CALLS);
}

/* Releases the lock. False if the general way must be taken, which explains any refusal. */
static SV_INLINE bool post_short(struct sv_lock *lock, bool is_fit, struct sv_recv_queue *queue,
				 const struct ibv_recv_wr *wr)
{
	if (sv_likely(is_fit && append_one(queue, wr, 1))) {
		sv_unlock_untold(lock);
		return true;
	}
	sv_lock_back_out(lock);
	return false;
}

static SV_COLD int check_qp(const struct sv_qp *qp, const struct ibv_recv_wr *wr)
{
	if (qp->object.defunct)
		return refuse_defunct(qp_owner(qp), &qp->object, wr);
	if (qp->inherited)
		return refuse(qp_owner(qp), wr, SV_CAUSE_INHERITED, "%s",
			      "the QP belongs to the parent process");
	if (qp->srq || qp->service == SV_SERVICE_XRC)
		return refuse(qp_owner(qp), wr, SV_CAUSE_BAD_OBJECT, "%s",
			      "the QP has no receive queue of its own; post to an SRQ");
	if (qp->state == IBV_QPS_RESET)
		return refuse(qp_owner(qp), wr, SV_CAUSE_BAD_STATE, "%s",
			      "a receive cannot be posted in RESET; take the QP to INIT first");
	return 0;
}

static SV_INLINE int conclude(int error, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	if (sv_unlikely(error)) {
		errno = error;
		if (bad_wr)
			*bad_wr = wr;
	}
	return error;
}

static SV_INLINE int post_to_qp(struct sv_qp *qp, struct ibv_recv_wr **wr)
{
	int error = sv_unlikely(!sv_qp_can_receive(qp) || !qp->rq.max_wr) && *wr ? check_qp(qp, *wr)
										 : 0;

	if (!error && sv_unlikely(*wr = append(&qp->rq, *wr)))
		error = explain_refusal(qp_owner(qp), &qp->rq, *wr);
	return error;
}

static SV_COLD int post_to_watched_qp(struct sv_qp *qp, struct ibv_recv_wr **wr)
{
	sv_timeline_post_receives(&sv_process_of(qp->device)->timeline, qp, *wr);

	int error = sv_trace_receives(qp->device, false, qp->number, *wr);

	if (error)
		return error;
	sv_strict_before_receiving(qp);

	uint32_t first = qp->rq.posted;

	error = post_to_qp(qp, wr);
	if (qp->device->checker && first != qp->rq.posted)
		sv_check_posted_receives(&qp->object, &qp->rq, first);
	return error;
}

static SV_NOINLINE int post_list(struct sv_qp *qp, struct ibv_recv_wr *wr,
				 struct ibv_recv_wr **bad_wr)
{
	struct sv_engine *engine = sv_engine_of(qp->shard);

	if (sv_unlikely(!sv_engine_enter(engine)))
		return conclude(sv_refuse_reentry(qp->device, "ibv_post_recv"), wr, bad_wr);

	int error = sv_device_has_hook(qp->device, SV_HOOK_CALLS) ? post_to_watched_qp(qp, &wr)
								  : post_to_qp(qp, &wr);

	if (sv_unlikely(qp->state == IBV_QPS_ERR))
		sv_qp_flush(qp);
	sv_engine_finish(engine);
	return conclude(error, wr, bad_wr);
}

int sv_post_recv(struct ibv_qp *view, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	struct sv_qp *qp = sv_container_of(view, struct sv_qp, ibv);
	struct sv_lock *lock;

	if (is_short(qp->device, wr) && sv_engine_enter_briefly(sv_engine_of(qp->shard), &lock) &&
	    post_short(lock, sv_qp_can_receive(qp), &qp->rq, wr))
		return 0;
	return post_list(qp, wr, bad_wr);
}

static SV_NOINLINE int post_list_to_srq(struct sv_srq *srq, struct ibv_recv_wr *wr,
					struct ibv_recv_wr **bad_wr)
{
	struct sv_engine *engine = sv_engine_enter_placed(&srq->placement);

	if (sv_unlikely(!engine))
		return conclude(sv_refuse_reentry(srq->device, "ibv_post_srq_recv"), wr, bad_wr);

	bool watched = sv_device_has_hook(srq->device, SV_HOOK_CALLS);
	uint32_t first = srq->queue.posted;
	int error = watched ? sv_trace_receives(srq->device, true, srq_owner(srq).number, wr) : 0;

	if (!error && sv_unlikely(wr = append(&srq->queue, wr)))
		error = srq->object.defunct ? refuse_defunct(srq_owner(srq), &srq->object, wr)
					    : explain_refusal(srq_owner(srq), &srq->queue, wr);
	if (watched && srq->device->checker && first != srq->queue.posted)
		sv_check_posted_receives(&srq->object, &srq->queue, first);
	sv_engine_finish(engine);
	return conclude(error, wr, bad_wr);
}

int sv_post_srq_recv(struct ibv_srq *view, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	struct sv_srq *srq = sv_container_of(view, struct sv_srq, ibv);
	struct sv_shard *shard = srq->placement.shard;
	struct sv_lock *lock;

	if (is_short(srq->device, wr) && sv_engine_enter_briefly(sv_engine_of(shard), &lock) &&
	    post_short(lock, srq->placement.shard == shard, &srq->queue, wr))
		return 0;
	return post_list_to_srq(srq, wr, bad_wr);
}

static int add_tag(struct sv_srq *srq, struct ibv_ops_wr *wr)
{
	uint32_t max_sge = srq->device->config.device.tm_caps.max_sge;

	if ((uint32_t)wr->tm.add.num_sge > max_sge || (wr->tm.add.num_sge && !wr->tm.add.sg_list))
		return refuse(srq_owner(srq), wr, SV_CAUSE_TOO_MANY_SGES,
			      "num_sge is %d, and a tag takes a list of up to %u",
			      wr->tm.add.num_sge, max_sge);
	if (srq->tags.handles.count >= srq->tag_limits.max_num_tags)
		return refuse(srq_owner(srq), wr, SV_CAUSE_TOO_MANY_OBJECTS,
			      "the list already has its max_num_tags, %u",
			      srq->tag_limits.max_num_tags);
	if (sv_tag_list_add(&srq->tags, wr))
		return refuse(srq_owner(srq), wr, SV_CAUSE_NO_MEMORY, "%s",
			      "there is no memory for the tag");
	return 0;
}

static bool delete_tag(struct sv_srq *srq, const struct ibv_ops_wr *wr)
{
	struct sv_tag *tag = sv_table_find(&srq->tags.handles, wr->tm.handle);

	if (tag)
		sv_tag_list_remove(&srq->tags, tag);
	else
		sv_explain(&srq->device->log, SV_LOG_INFO, SV_CAUSE_TAG_CONSUMED,
			   "srq %#x wr %" PRIu64
			   ": TM_ERR: tag handle %u was matched or deleted already",
			   srq->object.handle, wr->wr_id, wr->tm.handle);
	return tag;
}

static void complete_operation(struct sv_srq *srq, const struct ibv_ops_wr *wr, bool succeeded,
			       bool synchronized)
{
	struct sv_cqe *cqe = sv_cq_reserve(srq->cq);

	if (!cqe)
		return;
	cqe->wc.wr_id = wr->wr_id;
	cqe->wc.opcode = (enum ibv_wc_opcode)(IBV_WC_TM_ADD + wr->opcode);
	cqe->wc.status = succeeded ? IBV_WC_SUCCESS : IBV_WC_TM_ERR;
	cqe->wc.vendor_err = succeeded ? SV_CAUSE_NONE : SV_CAUSE_TAG_CONSUMED;
	cqe->wc.wc_flags = synchronized ? 0 : IBV_WC_TM_SYNC_REQ;
	cqe->in_use = &srq->tag_operations;
	cqe->slots = 1;
	srq->tag_operations++;
	sv_cq_commit(srq->cq, cqe, false);
}

static int operate(struct sv_srq *srq, struct ibv_ops_wr *wr)
{
	int error;

	if (srq->object.defunct)
		return refuse_defunct(srq_owner(srq), &srq->object, wr);
	if (srq->type != IBV_SRQT_TM || (unsigned int)wr->opcode > IBV_WR_TAG_SYNC)
		return refuse(srq_owner(srq), wr, SV_CAUSE_BAD_OPCODE,
			      "opcode %d is unknown, or the SRQ does not match tags", wr->opcode);
	if (srq->tag_operations >= srq->tag_limits.max_ops)
		return refuse(srq_owner(srq), wr, SV_CAUSE_QUEUE_FULL,
			      "max_ops, %u, operations are outstanding", srq->tag_limits.max_ops);
	if (wr->opcode == IBV_WR_TAG_ADD && (error = add_tag(srq, wr)))
		return error;

	bool succeeded = wr->opcode != IBV_WR_TAG_DEL || delete_tag(srq, wr);
	bool synchronized = sv_tag_list_synchronize(&srq->tags, wr);

	if (!succeeded || (wr->flags & IBV_OPS_SIGNALED))
		complete_operation(srq, wr, succeeded, synchronized);
	return 0;
}

int sv_post_srq_ops(struct ibv_srq *view, struct ibv_ops_wr *wr, struct ibv_ops_wr **bad_wr)
{
	struct sv_srq *srq = sv_container_of(view, struct sv_srq, ibv);
	int error = sv_trace_call(srq->device, "ibv_post_srq_ops");
	struct sv_engine *engine = error ? NULL : sv_engine_enter_placed(&srq->placement);

	if (!error && !engine)
		error = sv_refuse_reentry(srq->device, "ibv_post_srq_ops");
	while (wr && !error && !(error = operate(srq, wr)))
		wr = wr->next;
	if (error && bad_wr)
		*bad_wr = wr;
	if (engine)
		sv_engine_finish(engine);
	return conclude(error, NULL, NULL);
}
