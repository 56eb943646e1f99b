/* Creating, changing and destroying shared receive queues. */
#ifndef SV_VERBS_SRQ_H
#define SV_VERBS_SRQ_H

#include "verbs/handle.h"

/* Updates attr->attr to what the SRQ got. */
int sv_create_srq(struct ibv_context *context, struct ibv_srq_init_attr_ex *attr,
		  struct ibv_srq **view);
int sv_modify_srq(struct ibv_srq *view, struct ibv_srq_attr *attr, unsigned int mask);
int sv_query_srq(struct ibv_srq *view, struct ibv_srq_attr *attr);
int sv_get_srq_num(struct ibv_srq *view, uint32_t *number);
int sv_destroy_srq(struct ibv_srq *view);
void sv_srq_release(struct sv_object *object);

#endif
