/* Memory regions. The program frees an imported view with free(). */
#ifndef SV_VERBS_MR_H
#define SV_VERBS_MR_H

#include "verbs/handle.h"

struct sv_region {
	void *address;
	size_t length;
	uint64_t iova;
	unsigned int access;
};

int sv_reg_mr(struct ibv_pd *pd_view, struct sv_region region, struct ibv_mr **view);
int sv_alloc_null_mr(struct ibv_pd *pd_view, struct ibv_mr **view);
int sv_reg_dm_mr(struct ibv_pd *pd_view, struct ibv_dm *dm_view, uint64_t offset, size_t length,
		 unsigned int access, struct ibv_mr **view);
int sv_import_mr(struct ibv_pd *pd_view, uint32_t handle, struct ibv_mr **view);
/* Takes from `pd_view` and `region` what `flags` name. The keys stay the same. */
int sv_rereg_mr(struct ibv_mr *view, unsigned int flags, struct ibv_pd *pd_view,
		struct sv_region region);
int sv_dereg_mr(struct ibv_mr *view);
void sv_mr_release(struct sv_object *object);

int sv_advise_mr(struct ibv_pd *pd_view, enum ibv_advise_mr_advice advice, uint32_t flags,
		 const struct ibv_sge *sge, uint32_t count);

#endif
