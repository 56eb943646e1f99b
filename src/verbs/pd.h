/* Protection, parent and thread domains, and the queue memory that a parent domain supplies. */
#ifndef SV_VERBS_PD_H
#define SV_VERBS_PD_H

#include "verbs/handle.h"

int sv_alloc_pd(struct ibv_context *context, struct ibv_pd **view);
int sv_alloc_parent_domain(struct ibv_context *context,
			   const struct ibv_parent_domain_init_attr *attr, struct ibv_pd **view);
/* The program frees an imported view with free(). */
int sv_import_pd(struct ibv_context *context, uint32_t handle, struct ibv_pd **view);
int sv_dealloc_pd(struct ibv_pd *view);
void sv_pd_release(struct sv_object *object);

int sv_alloc_td(struct ibv_context *context, const struct ibv_td_init_attr *attr,
		struct ibv_td **view);
int sv_dealloc_td(struct ibv_td *view);
void sv_td_release(struct sv_object *object);

/* What an allocator is told in resource_type. The upper half, a driver's id, is 0. */
enum sv_resource_type {
	SV_RESOURCE_QP = 1,
	SV_RESOURCE_SRQ,
	SV_RESOURCE_CQ
};

/* `pd` may be NULL. These two release the lock while the program's allocator runs. */
int sv_buffer_alloc(struct sv_device *device, struct sv_pd *pd, enum sv_resource_type type,
		    size_t size, struct sv_buffer *buffer);
void sv_buffer_free(struct sv_device *device, struct sv_buffer buffer);

#endif
