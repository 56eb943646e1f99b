/* XRC domains. One that is tied to a file exists while any process of this host has it open. */
#ifndef SV_VERBS_XRCD_H
#define SV_VERBS_XRCD_H

#include "verbs/handle.h"

int sv_open_xrcd(struct ibv_context *context, const struct ibv_xrcd_init_attr *attr,
		 struct ibv_xrcd **view);
int sv_close_xrcd(struct ibv_xrcd *view);
void sv_xrcd_release(struct sv_object *object);

int sv_find_xrcd(struct ibv_context *context, struct ibv_xrcd *view, struct sv_xrcd **found);
int sv_require_xrc(struct sv_device *device);

#endif
