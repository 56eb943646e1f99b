/* Binding an id to an address, and finding the way to its destination. */
#ifndef SV_UCMA_RESOLVE_H
#define SV_UCMA_RESOLVE_H

#include "ucma/id.h"

/* Binds an idle id, for others to see. Returns 0, or refuses the verb. */
int sv_ucma_bind_to(struct sv_ucma_id *id, const struct sv_address *address);
/* Explains what sv_ports_bind() has returned. */
int sv_ucma_refuse_port(const struct sv_ucma_id *id, const struct sv_address *address, int error);
/* Changes the options of a bound id. Returns 0, or refuses the verb. */
int sv_ucma_rebind(struct sv_ucma_id *id, bool shared, bool family_only);
/* Completes the id's path, and reports ROUTE_RESOLVED. */
void sv_ucma_finish_route(struct sv_ucma_id *id, enum ibv_mtu mtu);

/* The address vector that leads along a route. */
void sv_ucma_fill_ah(const struct sv_device *device, const struct sv_route *route,
		     struct ib_uverbs_ah_attr *ah);
/* The index of the port's first GID of the same family as `gid`, or -1. */
int sv_ucma_first_gid_like(const struct sv_device *device, const union ibv_gid *gid);

int sv_ucma_bind_ip(struct sv_ucma_call *call);
int sv_ucma_bind(struct sv_ucma_call *call);
int sv_ucma_resolve_ip(struct sv_ucma_call *call);
int sv_ucma_resolve_addr(struct sv_ucma_call *call);
int sv_ucma_resolve_route(struct sv_ucma_call *call);

#endif
