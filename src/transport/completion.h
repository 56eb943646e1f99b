/* Retires the oldest request of a send queue. */
#ifndef SV_TRANSPORT_COMPLETION_H
#define SV_TRANSPORT_COMPLETION_H

#include "device/qp.h"
#include "transport/state.h"
#include "transport/tag_match.h"

static inline struct sv_send_wqe *sv_oldest_wqe(const struct sv_qp *qp)
{
	return sv_send_queue_at(&qp->sq, qp->sq.done);
}

static SV_INLINE void sv_retire_send(enum sv_instance in, struct sv_qp *qp,
				     const struct sv_send_wqe *wqe, enum ibv_wc_status status,
				     enum sv_cause cause)
{
	struct sv_send_queue *sq = &qp->sq;

	if (!sv_is_short(in) && sq->next == sq->done)
		sq->next++;
	if (status != IBV_WC_SUCCESS && sq->started == sq->done)
		sq->started++;
	sq->done++;
	if (!sv_is_short(in) && sv_unlikely(wqe->flags & SV_SEND_INTERNAL)) {
		sq->internal--;
		sv_rendezvous_continue(qp, wqe, status, cause);
		return;
	}
	sq->unreported++;
	if (status == IBV_WC_SUCCESS && !(wqe->flags & IBV_SEND_SIGNALED))
		return;

	struct sv_cq *cq = qp->send_cq;
	struct sv_cqe *cqe = sv_cq_reserve(cq);

	if (sv_unlikely(!cqe)) {
		sv_qp_doom(qp);
		return;
	}
	cqe->wc.wr_id = wqe->wr_id;
	cqe->wc.status = status;
	cqe->wc.opcode = (enum ibv_wc_opcode)sv_wr_infos[wqe->opcode].wc_opcode;
	cqe->wc.wc_flags = sv_wr_infos[wqe->opcode].wc_flags;
	cqe->wc.vendor_err = cause;
	cqe->wc.byte_len = wqe->length;
	cqe->wc.qp_num = qp->number;
	cqe->in_use = &sq->in_use;
	cqe->slots = sq->unreported;
	sq->unreported = 0;
	sv_cq_commit(cq, cqe, false);
}

/* With success, once it has started. */
static SV_INLINE void sv_complete_send(enum sv_instance in, struct sv_qp *qp,
				       const struct sv_send_wqe *wqe)
{
	qp->counters.sent_messages++;
	qp->counters.sent_bytes += wqe->length;
	sv_retire_send(in, qp, wqe, IBV_WC_SUCCESS, SV_CAUSE_NONE);
	if (!sv_is_short(in) && sv_unlikely(qp->draining))
		sv_qp_check_drained(qp);
}

#endif
