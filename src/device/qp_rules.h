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

/* Changes nothing. Gives the new route if the mask has IBV_QP_AV, else the current one. */
bool sv_qp_may_modify(const struct sv_qp *qp, const struct ibv_qp_attr *attr, unsigned int mask,
		      struct sv_route *route, struct sv_reason *reason);

/* Stores the attributes of a modify that was allowed, all but the state. */
void sv_qp_store_attributes(struct sv_qp *qp, const struct ibv_qp_attr *attr, unsigned int mask);

/* Fills in what ibv_query_qp() shows. */
void sv_qp_load_attributes(const struct sv_qp *qp, struct ibv_qp_attr *attr);

#endif
