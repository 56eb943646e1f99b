/* Creating, resizing and destroying completion queues. */
#ifndef SV_VERBS_CQ_H
#define SV_VERBS_CQ_H

#include "verbs/handle.h"

int sv_create_cq(struct ibv_context *context, const struct ibv_cq_init_attr_ex *attr,
		 struct sv_cq **created);
int sv_resize_cq(struct ibv_cq *view, int entries);
int sv_modify_cq(struct ibv_cq *view, const struct ibv_modify_cq_attr *attr);
int sv_destroy_cq(struct ibv_cq *view);
void sv_cq_release(struct sv_object *object);

#endif
