#include "verbs/post_send.h"

#include <endian.h>
#include <errno.h>
#include <inttypes.h>

#include "base/copy.h"
#include "check/check.h"
#include "check/sends.h"
#include "device/ah.h"
#include "engine/transmit.h"
#include "explain/names.h"
#include "strict/calls.h"
#include "transport/state.h"
#include "verbs/context.h"
#include "verbs/trace.h"

enum {
	KEPT_FLAGS = IBV_SEND_FENCE | IBV_SEND_SIGNALED | IBV_SEND_SOLICITED | IBV_SEND_INLINE,
	ATOMIC_WRITE_SIZE = 8,
	WINDOW_ACCESS = SV_ACCESS_REMOTE | IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_ZERO_BASED,
};

#define refuse(qp, wr, cause, format, ...)                                                 \
	sv_refusal(sv_explain(&(qp)->device->log, SV_LOG_WARN, cause,                      \
			      "qp %#x wr %" PRIu64 ": " format, (qp)->number, (wr)->wr_id, \
			      __VA_ARGS__))

static SV_COLD int check_state(const struct sv_qp *qp, const struct ibv_send_wr *wr)
{
	if (qp->object.destroyed)
		return sv_refusal(sv_check_refuse_destroyed(qp->device, &qp->object));
	if (qp->object.defunct)
		return refuse(qp, wr, SV_CAUSE_CONTEXT_CLOSED, "%s", "the context has been closed");
	if (qp->inherited)
		return refuse(qp, wr, SV_CAUSE_INHERITED, "%s",
			      "the QP belongs to the parent process");
	if (qp->is_handle)
		return refuse(qp, wr, SV_CAUSE_BAD_OPCODE, "%s",
			      "an XRC receive QP has no send queue");
	if (qp->state < IBV_QPS_RTS)
		return refuse(qp, wr, SV_CAUSE_BAD_STATE,
			      "a send cannot be posted in %s; take the QP to RTS first",
			      sv_qp_state_name(qp->state));
	return 0;
}

static SV_INLINE int sge_count_in(enum sv_instance in, const struct ibv_send_wr *wr)
{
	return sv_is_short(in) ? 1 : wr->num_sge;
}

static SV_INLINE int copy_inline(enum sv_instance in, const struct sv_qp *qp,
				 const struct ibv_send_wr *wr, struct sv_send_wqe *wqe,
				 uint32_t room)
{
	uint32_t length = 0;

	for (int i = 0; i < sge_count_in(in, wr); i++) {
		const struct ibv_sge *sge = &wr->sg_list[i];

		/* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): see check_request(). */
		if (sv_unlikely(sge->length > room - length))
			return refuse(qp, wr, SV_CAUSE_INLINE_TOO_LONG,
				      "at least %" PRIu64
				      " bytes are inline, and max_inline_data is %u",
				      (uint64_t)length + sge->length, room);
		/* NOLINTNEXTLINE(performance-no-int-to-ptr): verbs give addresses as integers. */
		sv_copy((uint8_t *)wqe->sge + length, (const void *)(uintptr_t)sge->addr,
			sge->length);
		length += sge->length;
	}
	wqe->length = length;
	return 0;
}

static SV_INLINE int copy_list(enum sv_instance in, const struct sv_qp *qp,
			       const struct ibv_send_wr *wr, struct sv_send_wqe *wqe)
{
	const struct ibv_device_attr *limits = &qp->device->config.device.orig_attr;
	uint64_t length = 0;

	if (sv_wr_opcode_in(in, wr->opcode) == IBV_WR_RDMA_READ &&
	    sv_unlikely(wr->num_sge > limits->max_sge_rd))
		return refuse(qp, wr, SV_CAUSE_TOO_MANY_SGES, "num_sge is %d, and max_sge_rd is %d",
			      wr->num_sge, limits->max_sge_rd);
	for (int i = 0; i < sge_count_in(in, wr); i++) {
		/* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): see check_request(). */
		wqe->sge[i] = wr->sg_list[i];
		length += wr->sg_list[i].length;
	}
	wqe->sge_count = (uint8_t)sge_count_in(in, wr);
	wqe->length = (uint32_t)SV_MIN(length, UINT32_MAX);
	return 0;
}

static int set_destination(const struct sv_qp *qp, const struct ibv_send_wr *wr,
			   struct sv_send_wqe *wqe)
{
	if (sv_unlikely(!wr->wr.ud.ah))
		return refuse(qp, wr, SV_CAUSE_BAD_OBJECT, "%s",
			      "a UD send needs an address handle");

	const struct sv_ah *ah = sv_container_of(wr->wr.ud.ah, struct sv_ah, ibv);

	if (sv_unlikely(ah->object.defunct))
		return ah->object.destroyed
			       ? sv_refusal(sv_check_refuse_destroyed(qp->device, &ah->object))
			       : refuse(qp, wr, SV_CAUSE_CONTEXT_CLOSED, "%s",
					"the address handle's context has been closed");
	if (sv_unlikely(ah->object.file->device != qp->device))
		return refuse(qp, wr, SV_CAUSE_BAD_OBJECT, "the address handle is %s's",
			      ah->object.file->device->config.name);
	wqe->ud.route = ah->route;
	wqe->ud.qp_number = wr->wr.ud.remote_qpn & SV_QPN_MASK;
	wqe->ud.qkey = wr->wr.ud.remote_qkey;
	return 0;
}

static SV_INLINE void set_target(enum sv_instance in, const struct ibv_send_wr *wr,
				 struct sv_send_wqe *wqe)
{
	bool swaps = wr->opcode == IBV_WR_ATOMIC_CMP_AND_SWP;

	if (!(sv_wqe_info_in(in, wqe)->traits & SV_WR_IS_ATOMIC)) {
		wqe->remote.address = wr->wr.rdma.remote_addr;
		wqe->remote.rkey = wr->wr.rdma.rkey;
		return;
	}
	wqe->remote.address = wr->wr.atomic.remote_addr;
	wqe->remote.rkey = wr->wr.atomic.rkey;
	wqe->remote.swap_add = swaps ? wr->wr.atomic.swap : wr->wr.atomic.compare_add;
	wqe->remote.compare = swaps ? wr->wr.atomic.compare_add : 0;
}

static int set_bind(const struct sv_qp *qp, const struct ibv_send_wr *wr, struct sv_send_wqe *wqe)
{
	const struct ibv_mw_bind_info *info = &wr->bind_mw.bind_info;
	const struct ibv_mw *mw = wr->bind_mw.mw;

	if (!mw || (mw->type != IBV_MW_TYPE_2 && !(wr->send_flags & SV_SEND_BUILT_HERE)))
		return refuse(qp, wr, SV_CAUSE_BAD_BIND, "%s",
			      "BIND_MW needs a window of type 2; ibv_bind_mw binds type 1");
	if (sv_context_is_closed(mw->context) ||
	    (info->mr && sv_context_is_closed(info->mr->context)))
		return refuse(qp, wr, SV_CAUSE_CONTEXT_CLOSED, "%s",
			      "the context of the window or the region has been closed");
	if ((info->mw_access_flags & ~(unsigned int)WINDOW_ACCESS) ||
	    (mw->type == IBV_MW_TYPE_1 && (info->mw_access_flags & IBV_ACCESS_ZERO_BASED)))
		return refuse(qp, wr, SV_CAUSE_BAD_ACCESS_FLAGS,
			      "a window of type %d cannot have the access flags %#x", mw->type,
			      info->mw_access_flags);
	wqe->bind = (struct sv_bind){
		.address = info->addr,
		.length = info->length,
		.mw_handle = mw->handle,
		.mr_handle = info->mr ? info->mr->handle : 0,
		.rkey = wr->bind_mw.rkey,
		.access = info->mw_access_flags,
	};
	return 0;
}

/* The requests whose data is not an ordinary list. */
static SV_NOINLINE int build_special(const struct sv_qp *qp, const struct ibv_send_wr *wr,
				     struct sv_send_wqe *wqe)
{
	wqe->length = 0;
	switch ((unsigned int)wr->opcode) {
	case IBV_WR_BIND_MW:
		return set_bind(qp, wr, wqe);
	case SV_WR_FLUSH:
		if (!(wr->send_flags & SV_SEND_BUILT_HERE))
			return refuse(qp, wr, SV_CAUSE_BAD_OPCODE, "%s",
				      "FLUSH is posted with ibv_wr_flush");
		wqe->flush = (uint8_t)wr->imm_data;
		wqe->length = wr->sg_list->length;
		return 0;
	case SV_WR_ATOMIC_WRITE:
		if (wr->num_sge != 1 || wr->sg_list->length != ATOMIC_WRITE_SIZE)
			return refuse(qp, wr, SV_CAUSE_BAD_ARGUMENT, "%s",
				      "ATOMIC_WRITE takes one buffer of 8 bytes");
		wqe->flags |= IBV_SEND_INLINE;
		return copy_inline(SV_GENERAL, qp, wr, wqe, ATOMIC_WRITE_SIZE);
	default:
		return 0;
	}
}

static SV_COLD int refuse_list(const struct sv_qp *qp, const struct ibv_send_wr *wr)
{
	if (wr->num_sge < 0 || !wr->sg_list)
		return refuse(qp, wr, SV_CAUSE_BAD_ARGUMENT, "num_sge is %d with sg_list %p",
			      wr->num_sge, (void *)wr->sg_list);
	return refuse(qp, wr, SV_CAUSE_TOO_MANY_SGES, "num_sge is %d, and max_send_sge is %u",
		      wr->num_sge, qp->attr.cap.max_send_sge);
}

static SV_INLINE int check_request(enum sv_instance in, const struct sv_qp *qp,
				   const struct ibv_send_wr *wr, uint32_t ahead)
{
	if (!sv_is_short(in) &&
	    sv_unlikely(!sv_wr_opcode_is_allowed(qp->device, qp->type, wr->opcode)))
		return refuse(qp, wr, SV_CAUSE_BAD_OPCODE, "this %s QP cannot do opcode %d (%s)",
			      sv_qp_type_name(qp->type), wr->opcode, sv_wr_opcode_name(wr->opcode));
	if (sv_unlikely((uint32_t)sge_count_in(in, wr) > qp->attr.cap.max_send_sge ||
			(sge_count_in(in, wr) && !wr->sg_list)))
		return refuse_list(qp, wr);
	if (sv_unlikely(qp->sq.in_use + ahead >= qp->attr.cap.max_send_wr))
		return refuse(qp, wr, SV_CAUSE_QUEUE_FULL,
			      "all %u slots of the send queue are in use",
			      qp->attr.cap.max_send_wr);
	return 0;
}

/* Builds a request in `wqe`, `ahead` places past the end of the queue. It is not posted yet. */
static SV_INLINE int build(enum sv_instance in, struct sv_qp *qp, const struct ibv_send_wr *wr,
			   struct sv_send_wqe *wqe, uint32_t ahead)
{
	int error = check_request(in, qp, wr, ahead);

	if (sv_unlikely(error))
		return error;

	unsigned int opcode = sv_wr_opcode_in(in, wr->opcode);
	unsigned int traits = sv_wr_infos[opcode].traits;
	unsigned int flags =
		(wr->send_flags & KEPT_FLAGS) | (qp->signal_all ? IBV_SEND_SIGNALED : 0);
	bool carries_key = opcode == IBV_WR_SEND_WITH_INV || opcode == IBV_WR_LOCAL_INV;

	if (!sv_is_short(in) && sv_has_quirk(&qp->device->config, SV_QUIRK_CHECKED_FIELDS) &&
	    (error = sv_strict_check_send(qp, wr)))
		return error;
	/* As on NICs, a flag that means nothing for the opcode is ignored. */
	if (!(traits & SV_WR_MAY_SOLICIT))
		flags &= ~(unsigned int)IBV_SEND_SOLICITED;
	if (!(traits & SV_WR_GATHERS))
		flags &= ~(unsigned int)IBV_SEND_INLINE;
	wqe->wr_id = wr->wr_id;
	wqe->opcode = (uint8_t)opcode;
	wqe->flags = (uint8_t)flags;
	if (!sv_is_short(in) || sv_wr_infos[opcode].wc_flags)
		wqe->immediate = carries_key ? wr->invalidate_rkey : be32toh(wr->imm_data);
	if (!sv_is_short(in))
		wqe->srq_number = wr->qp_type.xrc.remote_srqn;
	if (traits & SV_WR_HAS_TARGET)
		set_target(in, wr, wqe);
	else if (sv_service_in(in, qp) == SV_SERVICE_UD && (error = set_destination(qp, wr, wqe)))
		return error;
	if (sv_unlikely((traits & SV_WR_IS_LOCAL) || opcode >= SV_WR_FLUSH))
		return build_special(qp, wr, wqe);
	return flags & IBV_SEND_INLINE ? copy_inline(in, qp, wr, wqe, qp->attr.cap.max_inline_data)
				       : copy_list(in, qp, wr, wqe);
}

static SV_INLINE struct sv_send_wqe *unposted(const struct sv_qp *qp, uint32_t ahead)
{
	return sv_send_queue_at(&qp->sq, qp->sq.posted + ahead);
}

static SV_COLD int blame(int error, const struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr)
{
	errno = error;
	if (bad_wr)
		*bad_wr = (struct ibv_send_wr *)wr;
	return error;
}

/* Stops at the first refused request. With `whole`, nothing is posted then. Releases the lock. */
static SV_FLATTEN int post_list(struct sv_qp *qp, const struct ibv_send_wr *wr,
				struct ibv_send_wr **bad_wr, bool whole)
{
	struct sv_engine *engine = sv_engine_of(qp->shard);
	bool observed = sv_device_has_hook(qp->device, SV_HOOK_CALLS);
	int error = sv_unlikely(observed) ? sv_trace_sends(qp, wr, whole) : 0;
	uint32_t count = 0;

	if (sv_unlikely(qp->state != IBV_QPS_RTS) && wr && !error)
		error = check_state(qp, wr);
	while (wr && !error && !(error = build(SV_GENERAL, qp, wr, unposted(qp, count), count))) {
		count++;
		wr = wr->next;
	}
	if (count && !(error && whole)) {
		qp->sq.posted += count;
		qp->sq.in_use += count;
		if (sv_unlikely(observed) && qp->device->checker)
			sv_check_posted(qp);
		if (sv_unlikely(qp->state >= IBV_QPS_SQE))
			sv_qp_flush(qp);
		else
			sv_engine_offer(engine, qp);
	}
	sv_engine_finish(engine);
	return sv_unlikely(error) ? blame(error, wr, bad_wr) : 0;
}

/* The same for a request that may_be_short(). */
static SV_INLINE int post_short(enum sv_instance in, struct sv_engine *engine, struct sv_qp *qp,
				const struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr)
{
	struct sv_send_wqe *wqe = unposted(qp, 0);
	int error = build(in, qp, wr, wqe, 0);

	if (sv_unlikely(error)) {
		sv_engine_finish(engine);
		return blame(error, wr, bad_wr);
	}
	qp->sq.posted++;
	qp->sq.in_use++;
	if (sv_unlikely(!sv_engine_send_short(in, engine, qp, wqe)))
		sv_engine_offer(engine, qp);
	sv_engine_finish(engine);
	return 0;
}

/* One request with one buffer, for a QP in RTS that has nothing else to send. */
static SV_INLINE bool may_be_short(const struct sv_qp *qp, const struct ibv_send_wr *wr)
{
	return sv_likely(wr && !wr->next) && wr->num_sge == 1 && qp->state == IBV_QPS_RTS &&
	       qp->sq.next == qp->sq.posted && !sv_list_is_linked(&qp->ready_node) &&
	       !sv_device_has_hook(qp->device, SV_HOOK_ANY);
}

static SV_INLINE int post(struct sv_qp *qp, const struct ibv_send_wr *wr,
			  struct ibv_send_wr **bad_wr, bool whole)
{
	struct sv_engine *engine = sv_engine_of(qp->shard);

	if (sv_unlikely(!sv_engine_enter(engine)))
		return blame(sv_refuse_reentry(qp->device, "ibv_post_send"), wr, bad_wr);
	sv_engine_begin_post(engine, qp);

	enum sv_instance in = sv_likely(may_be_short(qp, wr))
				      ? sv_request_instance(qp->short_type, wr->opcode)
				      : SV_GENERAL;

	if (sv_likely(in == SV_SHORT_SEND))
		return post_short(SV_SHORT_SEND, engine, qp, wr, bad_wr);
	if (in == SV_SHORT_WRITE)
		return post_short(SV_SHORT_WRITE, engine, qp, wr, bad_wr);
	if (in == SV_SHORT_READ)
		return post_short(SV_SHORT_READ, engine, qp, wr, bad_wr);
	if (in == SV_SHORT_WRITE_IMM)
		return post_short(SV_SHORT_WRITE_IMM, engine, qp, wr, bad_wr);
	if (in == SV_SHORT_SEND_IMM)
		return post_short(SV_SHORT_SEND_IMM, engine, qp, wr, bad_wr);
	if (in == SV_SHORT_DATAGRAM)
		return post_short(SV_SHORT_DATAGRAM, engine, qp, wr, bad_wr);
	return post_list(qp, wr, bad_wr, whole);
}

SV_FLATTEN int sv_post_send(struct ibv_qp *view, struct ibv_send_wr *wr,
			    struct ibv_send_wr **bad_wr)
{
	return post(sv_container_of(view, struct sv_qp, ibv), wr, bad_wr, false);
}

SV_FLATTEN int sv_post_all(struct sv_qp *qp, const struct ibv_send_wr *list)
{
	return post(qp, list, NULL, true);
}

int sv_bind_mw(struct ibv_qp *view, struct ibv_mw *mw, struct ibv_mw_bind *bind)
{
	const struct ibv_send_wr wr = {
		.wr_id = bind->wr_id,
		.opcode = IBV_WR_BIND_MW,
		.send_flags = bind->send_flags | SV_SEND_BUILT_HERE,
		.bind_mw = { mw, ibv_inc_rkey(mw->rkey), bind->bind_info },
	};
	int error = sv_post_all(sv_container_of(view, struct sv_qp, ibv), &wr);

	if (!error)
		mw->rkey = wr.bind_mw.rkey;
	return error;
}
