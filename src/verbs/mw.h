/* Memory windows. Binding is a work request: see post_send.h. */
#ifndef SV_VERBS_MW_H
#define SV_VERBS_MW_H

#include "verbs/handle.h"

int sv_alloc_mw(struct ibv_pd *pd_view, enum ibv_mw_type type, struct ibv_mw **view);
int sv_dealloc_mw(struct ibv_mw *view);
void sv_mw_release(struct sv_object *object);

#endif
