/* Address handles, and the rules that turn address attributes into a route. */
#ifndef SV_DEVICE_AH_H
#define SV_DEVICE_AH_H

#include "device/device.h"
#include "device/pd.h"
#include "packet/route.h"

struct sv_ah {
	struct ibv_ah ibv;
	struct sv_route route;
	struct sv_object object;
	struct sv_pd *pd;
};

/* Whether a GID is this host's, so that shared memory can reach it. */
bool sv_device_owns_gid(const struct sv_device *device, const union ibv_gid *gid);

bool sv_route_resolve(struct sv_route *route, const struct sv_device *device,
		      const struct ibv_ah_attr *attr, struct sv_reason *reason);

/* Whether packets on a unicast route leave through the UDP link. */
static inline bool sv_route_uses_network(const struct sv_route *route,
					 const struct sv_device *device)
{
	return device->config.network &&
	       (device->config.no_shm || !(route->flags & SV_ROUTE_LOCAL));
}

/* The index of the interface by which packets to another host must leave, or 0 for any. */
uint32_t sv_interface_towards(const struct sv_device *device, const union ibv_gid *destination);

#endif
