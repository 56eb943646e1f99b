#include "transport/state.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "config/leniency.h"
#include "explain/names.h"
#include "transport/completion.h"
#include "transport/execute.h"
#include "transport/forward.h"
#include "transport/reply.h"
#include "transport/retry.h"
#include "transport/window.h"

/* Forgets what is in flight. Later sends continue from the next unused PSN. */
static void stop_requester(struct sv_qp *qp)
{
	struct sv_requester *requester = &qp->requester;

	sv_timer_stop(&qp->shard->timers, &requester->timer);
	requester->unacked = requester->assigned;
	requester->next = requester->assigned;
	requester->fresh = requester->assigned;
	requester->awaited = 0;
	requester->in_rnr_wait = false;
	requester->faulted = false;
	requester->setbacks.probing = false;
	qp->draining = false;
	if (qp->window)
		sv_window_leave(qp);
}

static void stop_responder(struct sv_qp *qp)
{
	/* A NAK of ours still follows the responses to the requests before it. */
	if (qp->responder.syndrome <= SV_SYNDROME_SEQUENCE || qp->responder.forwarding)
		sv_reply_cancel_all(qp);
	if (qp->type == IBV_QPT_XRC_RECV)
		sv_forward_stop(qp);
}

void sv_qp_flush(struct sv_qp *qp)
{
	while (qp->sq.done != qp->sq.posted)
		sv_retire_send(SV_GENERAL, qp, sv_oldest_wqe(qp), IBV_WC_WR_FLUSH_ERR,
			       SV_CAUSE_FLUSHED);
	if (qp->state != IBV_QPS_ERR)
		return;
	sv_executor_flush_held(&qp->executor);
	while (sv_recv_queue_depth(&qp->rq))
		sv_executor_fail_receive(&qp->executor, sv_executor_take(SV_GENERAL, &qp->executor),
					 IBV_WC_WR_FLUSH_ERR, SV_CAUSE_FLUSHED);
}

static void enter_error(struct sv_qp *qp)
{
	if (qp->state == IBV_QPS_ERR)
		return;
	sv_qp_set_state(qp, IBV_QPS_ERR);
	stop_requester(qp);
	stop_responder(qp);
	sv_qp_flush(qp);
	if (qp->srq)
		sv_qp_report(qp, IBV_EVENT_QP_LAST_WQE_REACHED);
}

static void leave_cq(const struct sv_qp *qp, struct sv_cq *cq, bool is_reset)
{
	if (is_reset || sv_is_lenient(&qp->device->config, SV_LENIENCY_PURGED_COMPLETIONS))
		sv_cq_purge_qp(cq, qp->number);
	else
		sv_cq_orphan_qp(cq, qp->number);
}

void sv_qp_abandon(struct sv_qp *qp, bool is_reset)
{
	stop_requester(qp);
	stop_responder(qp);
	sv_reply_cancel_all(qp);
	sv_list_remove(&qp->ready_node);
	sv_executor_drop_held(&qp->executor);
	if (qp->send_cq)
		leave_cq(qp, qp->send_cq, is_reset);
	if (qp->recv_cq && qp->recv_cq != qp->send_cq)
		leave_cq(qp, qp->recv_cq, is_reset);
	qp->receives_polled = qp->receives_completed;
	free(qp->replies);
	free(qp->error);
	free(qp->peer_error);
	qp->replies = NULL;
	qp->error = NULL;
	qp->peer_error = NULL;
}

static void enter_reset(struct sv_qp *qp)
{
	const struct sv_send_queue sq = qp->sq;

	qp->sq = (struct sv_send_queue){ .wqes = sq.wqes, .mask = sq.mask, .stride = sq.stride };
	qp->rq.posted = 0;
	qp->rq.taken = 0;
	qp->rq.in_use = 0;
	qp->requester = (struct sv_requester){ 0 };
	qp->responder = (struct sv_responder){ 0 };
	qp->attr = (struct ibv_qp_attr){ .cap = qp->attr.cap };
	qp->route = (struct sv_route){ 0 };
	qp->doomed = false;
	sv_retry_init(qp);
}

SV_COLD void sv_qp_check_drained(struct sv_qp *qp)
{
	if (qp->sq.done != qp->sq.started)
		return;
	qp->draining = false;
	if (qp->attr.en_sqd_async_notify)
		sv_qp_report(qp, IBV_EVENT_SQ_DRAINED);
	qp->attr.en_sqd_async_notify = 0;
}

void sv_qp_enter(struct sv_qp *qp, enum ibv_qp_state state)
{
	enum ibv_qp_state from = qp->state;

	if (state == IBV_QPS_ERR) {
		enter_error(qp);
		return;
	}
	if (state == IBV_QPS_RTR)
		qp->mtu_shift =
			qp->type == IBV_QPT_UD ? 0 : (uint8_t)sv_mtu_shift(qp->attr.path_mtu);
	sv_qp_set_state(qp, state);
	if (state == IBV_QPS_RESET) {
		enter_reset(qp);
	} else if (state == IBV_QPS_RTR) {
		qp->responder.expected = qp->attr.rq_psn & SV_PSN_MASK;
	} else if (state == IBV_QPS_SQD && from == IBV_QPS_RTS) {
		qp->draining = true;
		sv_qp_check_drained(qp);
	} else if (state == IBV_QPS_RTS && from != IBV_QPS_RTS) {
		if (from == IBV_QPS_RTR) {
			qp->requester.assigned = qp->attr.sq_psn & SV_PSN_MASK;
			stop_requester(qp);
		}
		qp->draining = false;
		sv_retry_note_progress(qp);
		sv_qp_wake(qp);
	}
}

static void explain_failure(struct sv_qp *qp, const uint64_t *wr_id, const char *what,
			    const struct sv_reason *reason)
{
	char request[32] = "";

	if (wr_id)
		(void)snprintf(request, sizeof(request), " wr %" PRIu64, *wr_id);
	sv_explain(&qp->device->log, SV_LOG_WARN, reason->cause, "qp %#x%s: %s: %s", qp->number,
		   request, what, reason->text);
	sv_reason_keep(&qp->error, reason);
}

SV_COLD void sv_qp_fail(struct sv_qp *qp, const uint64_t *wr_id, const char *what,
			const struct sv_reason *reason)
{
	explain_failure(qp, wr_id, what, reason);
	enter_error(qp);
}

SV_COLD void sv_qp_fail_send(struct sv_qp *qp, enum ibv_wc_status status,
			     const struct sv_reason *reason)
{
	explain_failure(qp, &sv_oldest_wqe(qp)->wr_id, sv_wc_status_name(status), reason);
	sv_count(qp->shard, SV_COUNTER_REQUESTER_ERROR);
	sv_retire_send(SV_GENERAL, qp, sv_oldest_wqe(qp), status, reason->cause);
	if (sv_qp_is_reliable(qp)) {
		enter_error(qp);
		return;
	}
	sv_qp_set_state(qp, IBV_QPS_SQE);
	stop_requester(qp);
	sv_qp_flush(qp);
}

SV_COLD void sv_qp_doom(struct sv_qp *qp)
{
	qp->doomed = true;
	sv_qp_wake(qp);
}

SV_COLD void sv_qp_fail_soon(struct sv_qp *qp, const uint64_t *wr_id, const char *what,
			     const struct sv_reason *reason)
{
	explain_failure(qp, wr_id, what, reason);
	sv_qp_doom(qp);
}

SV_COLD void sv_qp_fail_now(struct sv_qp *qp)
{
	struct sv_reason reason;

	qp->doomed = false;
	if (qp->error && qp->error->cause == SV_CAUSE_INJECTED)
		enter_error(qp);
	if (qp->state == IBV_QPS_ERR)
		return;
	sv_reason_set(&reason, SV_CAUSE_CQ_OVERRUN, "its send CQ has overrun");
	sv_qp_report(qp, IBV_EVENT_QP_FATAL);
	sv_qp_fail(qp, NULL, "QP_FATAL", &reason);
}
