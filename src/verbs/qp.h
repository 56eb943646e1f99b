/* Creating, changing and destroying queue pairs. */
#ifndef SV_VERBS_QP_H
#define SV_VERBS_QP_H

#include "verbs/handle.h"

/* Updates attr->cap to what the QP got. */
int sv_create_qp(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr,
		 struct ibv_qp **view);
int sv_open_qp(struct ibv_context *context, const struct ibv_qp_open_attr *attr,
	       struct ibv_qp **view);

int sv_modify_qp(struct ibv_qp *view, const struct ibv_qp_attr *attr, unsigned int mask);
int sv_query_qp(struct ibv_qp *view, struct ibv_qp_attr *attr, struct ibv_qp_init_attr *init_attr);
int sv_destroy_qp(struct ibv_qp *view);
void sv_qp_release(struct sv_object *object);

#endif
