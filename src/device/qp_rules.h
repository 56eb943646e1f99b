/* What ibv_modify_qp() allows: the transitions of each QP type, and each attribute's range. */
#ifndef SV_DEVICE_QP_RULES_H
#define SV_DEVICE_QP_RULES_H

#include "device/qp.h"

/* The state that a modify leads to. */
static inline enum ibv_qp_state
sv_qp_target_state(const struct sv_qp *qp, const struct ibv_qp_attr *attr, unsigned int mask)
{
	return mask & IBV_QP_STATE ? attr->qp_state : qp->state;
}

/* As Linux does, ignores the attributes of the half that an XRC QP lacks. */
static inline unsigned int sv_qp_effective_mask(const struct sv_qp *qp, unsigned int mask)
{
	if (qp->type == IBV_QPT_XRC_SEND)
		return mask & ~(unsigned int)(IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
	if (qp->type == IBV_QPT_XRC_RECV)
		return mask & ~(unsigned int)(IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_RETRY_CNT |
					      IBV_QP_RNR_RETRY);
	return mask;
}

/* Changes nothing. Gives the new route if the mask has IBV_QP_AV, else the current one. */
bool sv_qp_may_modify(const struct sv_qp *qp, const struct ibv_qp_attr *attr, unsigned int mask,
		      struct sv_route *route, struct sv_reason *reason);

/* Stores the attributes of a modify that was allowed, all but the state. */
void sv_qp_store_attributes(struct sv_qp *qp, const struct ibv_qp_attr *attr, unsigned int mask);

/* Fills in what ibv_query_qp() shows. */
void sv_qp_load_attributes(const struct sv_qp *qp, struct ibv_qp_attr *attr);

#endif
