#include "verbs/qp.h"

#include <stdlib.h>

#include "check/connection.h"
#include "check/sends.h"
#include "device/qp_rules.h"
#include "engine/qp.h"
#include "engine/shared_qp.h"
#include "explain/names.h"
#include "strict/calls.h"
#include "verbs/ah.h"
#include "verbs/batch.h"
#include "verbs/event.h"
#include "verbs/pd.h"
#include "verbs/reach.h"

static int find_own(struct ibv_qp *view, const void *attr, struct sv_qp **qp)
{
	int error = sv_find_qp(view->context, view, qp);

	if (error)
		return error;
	if ((*qp)->inherited)
		return sv_refuse_loudly(sv_log_of(view->context), SV_CAUSE_INHERITED,
					"qp %#x belongs to the parent process", (*qp)->number);
	return attr ? 0
		    : sv_refuse_loudly(sv_log_of(view->context), SV_CAUSE_BAD_ARGUMENT,
				       "attr is NULL");
}

static int refuse(const struct sv_qp *qp, const struct sv_reason *reason)
{
	return sv_explain(&qp->device->log, SV_LOG_WARN, reason->cause, "qp %#x: %s", qp->number,
			  reason->text);
}

int sv_modify_qp(struct ibv_qp *view, const struct ibv_qp_attr *attr, unsigned int mask)
{
	struct ibv_qp_attr routed;
	struct sv_reason reason;
	struct sv_qp *qp;
	int error = find_own(view, attr, &qp);

	if (!error && (mask & IBV_QP_AV) && qp->type != IBV_QPT_UD) {
		routed = *attr;
		attr = &routed;
		error = sv_reach(qp->device, &routed.ah_attr);
		if (!error)
			error = find_own(view, attr, &qp);
	}
	if (!error && qp->strict && (mask & IBV_QP_DEST_QPN)) {
		sv_strict_before_connecting(qp, attr->dest_qp_num);
		error = find_own(view, attr, &qp);
	}
	if (error)
		return error;

	struct sv_engine *engine = sv_engine_of(qp->shard);
	struct ibv_qp_attr copy = *attr;

	if (qp->is_handle ? !sv_shared_qp_call(engine, qp, SV_SHARED_MODIFY, &copy, mask, &reason)
			  : !sv_engine_modify_qp(engine, qp, attr, mask, &reason))
		return refuse(qp, &reason);
	if (!(mask & IBV_QP_STATE))
		return 0;
	view->state = attr->qp_state;
	if (attr->qp_state == IBV_QPS_RTR && qp->device->checker)
		sv_check_connected(qp);
	if (attr->qp_state == IBV_QPS_RESET) {
		sv_strict_forget_qp(qp, false);
		sv_check_forget(qp);
	}
	sv_log(&qp->device->log, SV_LOG_TRACE, "qp %#x: enters %s", qp->number,
	       sv_qp_state_name(attr->qp_state));
	return 0;
}

int sv_query_qp(struct ibv_qp *view, struct ibv_qp_attr *attr, struct ibv_qp_init_attr *init_attr)
{
	struct ibv_qp_attr current = { 0 };
	struct sv_reason reason;
	struct sv_qp *qp;
	int error = find_own(view, attr, &qp);

	if (error)
		return error;
	if (!qp->is_handle)
		sv_qp_load_attributes(qp, &current);
	else if (!sv_shared_qp_call(sv_engine_of(qp->shard), qp, SV_SHARED_QUERY, &current, 0,
				    &reason))
		return refuse(qp, &reason);
	*attr = current;
	view->state = current.qp_state;
	if (init_attr)
		*init_attr = (struct ibv_qp_init_attr){
			.qp_context = view->qp_context,
			.send_cq = view->send_cq,
			.recv_cq = view->recv_cq,
			.srq = view->srq,
			.cap = current.cap,
			.qp_type = qp->type,
			.sq_sig_all = qp->signal_all,
		};
	return 0;
}

static void leave_engine(struct sv_qp *qp)
{
	struct sv_engine *engine = sv_engine_of(qp->shard);
	struct sv_reason ignored;

	if (!qp->is_handle)
		sv_engine_remove_qp(engine, qp);
	else if (!qp->inherited)
		sv_shared_qp_call(engine, qp, SV_SHARED_CLOSE, &(struct ibv_qp_attr){ 0 }, 0,
				  &ignored);
}

void sv_qp_release(struct sv_object *object)
{
	struct sv_qp *qp = sv_container_of(object, struct sv_qp, object);
	struct sv_object *used[] = {
		qp->pd ? &qp->pd->object : NULL,
		qp->send_cq ? &qp->send_cq->object : NULL,
		qp->recv_cq ? &qp->recv_cq->object : NULL,
		qp->srq ? &qp->srq->object : NULL,
		qp->xrcd ? &qp->xrcd->object : NULL,
	};

	sv_strict_forget_qp(qp, true);
	sv_check_forget(qp);
	sv_object_remove(object);
	sv_detach_all(qp);
	if (qp->number)
		leave_engine(qp);
	sv_settle_events(object, &object->file->events, &qp->events_read,
			 sv_acknowledgements_of(&qp->ibv, events_completed));
	sv_buffer_free(qp->device, qp->buffer);
	/* The ibv_wr_*() builders of a defunct QP go on writing to it. */
	if (!object->file->closing)
		sv_batch_destroy(qp);
	for (size_t i = 0; i < SV_COUNT_OF(used); i++)
		if (used[i])
			used[i]->users--;
	sv_qp_set_state(qp, IBV_QPS_UNKNOWN);
	sv_object_free(object, qp);
}

int sv_destroy_qp(struct ibv_qp *view)
{
	struct sv_qp *qp;
	int error = sv_find_qp(view->context, view, &qp);

	if (error)
		return error;
	if (qp->attachments)
		return sv_refuse(&qp->device->log, SV_CAUSE_IN_USE,
				 "qp %#x still has %u multicast attachments", qp->number,
				 qp->attachments);
	sv_qp_release(&qp->object);
	return 0;
}
