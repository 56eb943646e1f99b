#include "verbs/reach.h"

#include <errno.h>

#include "device/ah.h"
#include "host/next_hop.h"

#define NEIGHBOUR_PATIENCE SV_SECOND

static int explain(struct sv_device *device, const struct sv_route *route, int error)
{
	const char *why = error == EINVAL      ? "they differ in IP version"
			  : error == ETIMEDOUT ? "no neighbour answered for it within a second"
					       : "the host has no route to it";

	sv_refuse_at(&device->log, SV_LOG_WARN, SV_CAUSE_NO_ROUTE,
		     "%s cannot be reached from %s: %s",
		     sv_gid_text(&route->dgid, &(struct sv_gid_text){ "" }),
		     sv_gid_text(&route->sgid, &(struct sv_gid_text){ "" }), why);
	return error;
}

int sv_reach(struct sv_device *device, struct ibv_ah_attr *attr)
{
	struct sv_next_hop hop = { 0 };
	struct sv_reason ignored;
	struct sv_route route;

	if (!device->config.network || !attr->is_global ||
	    !sv_route_resolve(&route, device, attr, &ignored) || (route.flags & SV_ROUTE_LOCAL) ||
	    sv_gid_is_multicast(&route.dgid))
		return 0;
	if (sv_gid_is_ipv4(&route.sgid) != sv_gid_is_ipv4(&route.dgid))
		return explain(device, &route, EINVAL);

	uint32_t interface = sv_interface_towards(device, &route.dgid);
	const char *verb = sv_pause_verb(device);
	int error = sv_next_hop_find(&hop, &route, interface) ? ENETUNREACH : 0;

	if (!error && !sv_next_hop_resolve(&hop, NEIGHBOUR_PATIENCE))
		error = ETIMEDOUT;
	sv_resume_verb(device, verb);
	if (error)
		return explain(device, &route, error);
	attr->grh.hop_limit = hop.hop_limit;
	return 0;
}
