#include "device/qp.h"

#include <stdlib.h>

static enum sv_service service_of(enum ibv_qp_type type)
{
	switch (type) {
	case IBV_QPT_UC:
		return SV_SERVICE_UC;
	case IBV_QPT_UD:
		return SV_SERVICE_UD;
	case IBV_QPT_XRC_SEND:
	case IBV_QPT_XRC_RECV:
		return SV_SERVICE_XRC;
	default:
		return SV_SERVICE_RC;
	}
}

void sv_qp_init(struct sv_qp *qp, struct sv_shard *shard, enum ibv_qp_type type)
{
	qp->device = shard->device;
	qp->shard = shard;
	qp->type = type;
	qp->service = service_of(type);
	sv_list_init(&qp->ready_node);
	sv_list_init(&qp->ack_node);
	sv_list_init(&qp->holders);
	sv_share_init(&qp->share);
}

static bool suits_short_instances(const struct sv_qp *qp)
{
	if ((qp->state != IBV_QPS_RTR && qp->state != IBV_QPS_RTS) ||
	    (qp->srq && qp->srq->type == IBV_SRQT_TM))
		return false;
	return qp->type == IBV_QPT_UD ||
	       (qp->type == IBV_QPT_RC && (qp->route.flags & SV_ROUTE_LOCAL) && !qp->window);
}

void sv_qp_set_state(struct sv_qp *qp, enum ibv_qp_state state)
{
	bool changes = qp->state != state;

	qp->state = state;
	if (changes)
		sv_qp_tell(qp, SV_QP_CHANGES_STATE);
	qp->short_type = suits_short_instances(qp) ? (uint8_t)qp->type : 0;
	qp->short_length =
		SV_MIN(1U << SV_MIN(qp->mtu_shift, sv_mtu_shift(qp->device->port.active_mtu)),
		       qp->device->config.port.max_msg_sz);
}

SV_NOINLINE void sv_qp_report(struct sv_qp *qp, enum ibv_event_type type)
{
	struct sv_event event = {
		.event = { .element.qp = &qp->ibv, .event_type = type },
		.reported = &qp->events_read,
	};

	if (qp->object.file)
		sv_event_queue_push(&qp->object.file->events, event);
	else
		qp->shard->messenger->tell_holders(qp, type);
}

void sv_reason_keep(struct sv_reason **kept, const struct sv_reason *reason)
{
	if (!*kept)
		*kept = malloc(sizeof(**kept));
	if (*kept)
		**kept = *reason;
}
