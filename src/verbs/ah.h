/* Address handles and multicast attachments. */
#ifndef SV_VERBS_AH_H
#define SV_VERBS_AH_H

#include "verbs/handle.h"

int sv_create_ah(struct ibv_pd *pd_view, const struct ibv_ah_attr *attr, struct ibv_ah **view);
int sv_destroy_ah(struct ibv_ah *view);
void sv_ah_release(struct sv_object *object);
/* The address that answers a datagram. */
int sv_ah_attr_from_wc(struct sv_device *device, uint8_t port, const struct ibv_wc *wc,
		       const struct ibv_grh *grh, struct ibv_ah_attr *attr);

int sv_attach_mcast(struct ibv_qp *view, const union ibv_gid *gid, uint16_t lid);
int sv_detach_mcast(struct ibv_qp *view, const union ibv_gid *gid);
void sv_detach_all(struct sv_qp *qp);

#endif
