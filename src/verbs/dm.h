/* Device memory, which here is memory that the library owns. A view's two calls are the caller's.
 */
#ifndef SV_VERBS_DM_H
#define SV_VERBS_DM_H

#include "verbs/handle.h"

int sv_alloc_dm(struct ibv_context *context, const struct ibv_alloc_dm_attr *attr,
		struct ibv_dm **view);
/* The program frees an imported view with free(). */
int sv_import_dm(struct ibv_context *context, uint32_t handle, struct ibv_dm **view);
int sv_free_dm(struct ibv_dm *view);
void sv_dm_release(struct sv_object *object);

int sv_copy_to_dm(struct ibv_dm *view, uint64_t offset, const void *from, size_t length);
int sv_copy_from_dm(void *to, struct ibv_dm *view, uint64_t offset, size_t length);

#endif
