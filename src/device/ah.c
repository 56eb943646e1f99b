#include "device/ah.h"

#include <netinet/in.h>

enum {
	LOOPBACK_NETWORK = 127,
	MAX_SERVICE_LEVEL = 15,
	MAX_PATH_BITS = 127,
	LAST_RATE = 26, /* Of enum ibv_rate, in the newest headers. */
};

bool sv_device_owns_gid(const struct sv_device *device, const union ibv_gid *gid)
{
	/* With the network on, another loopback address may be another `--addr` host. */
	if (device->config.network)
		return sv_port_find_gid(&device->port, gid) >= 0;
	return (sv_gid_is_ipv4(gid) && gid->raw[12] == LOOPBACK_NETWORK) ||
	       sv_port_find_gid(device->host_port, gid) >= 0 || sv_port_device_of_gid(gid);
}

static bool resolve_global(struct sv_route *route, const struct sv_device *device,
			   const struct ibv_global_route *grh, struct sv_reason *reason)
{
	if (grh->sgid_index >= SV_MAX_GIDS || !device->port.gids[grh->sgid_index].valid)
		return sv_because(
			reason, SV_CAUSE_BAD_ATTRIBUTE,
			"sgid_index %u names no GID of the port; ibv_devinfo -v lists them",
			grh->sgid_index);
	route->sgid = device->port.gids[grh->sgid_index].gid;
	/* As Linux does. The plain layout forgives it, so that GID 0 reaches any address. */
	if (device->config.gid_layout == SV_GID_LAYOUT_MLX5 && sv_device_is_roce(device) &&
	    !sv_gid_is_multicast(&grh->dgid) &&
	    sv_gid_is_ipv4(&route->sgid) != sv_gid_is_ipv4(&grh->dgid))
		return sv_because(
			reason, SV_CAUSE_BAD_ATTRIBUTE,
			"sgid_index %u is %s, and the destination, %s, is of the other IP version",
			grh->sgid_index, sv_gid_text(&route->sgid, &(struct sv_gid_text){ "" }),
			sv_gid_text(&grh->dgid, &(struct sv_gid_text){ "" }));
	route->dgid = grh->dgid;
	route->flow_label = grh->flow_label;
	route->traffic_class = grh->traffic_class;
	route->hop_limit = grh->hop_limit;
	return true;
}

/* NICs cut the flow label to its 20 bits, which UCX relies on. */
static bool check_fields(const struct ibv_ah_attr *attr, struct sv_reason *reason)
{
	const struct {
		const char *name;
		uint32_t value;
		bool is_valid;
	} fields[] = {
		{ "sl", attr->sl, attr->sl <= MAX_SERVICE_LEVEL },
		{ "static_rate", attr->static_rate,
		  attr->static_rate != 1 && attr->static_rate <= LAST_RATE },
		{ "src_path_bits", attr->src_path_bits, attr->src_path_bits <= MAX_PATH_BITS },
	};

	for (size_t i = 0; i < SV_COUNT_OF(fields); i++)
		if (!fields[i].is_valid)
			return sv_because(reason, SV_CAUSE_BAD_ATTRIBUTE,
					  "%s is %u, which is outside its range", fields[i].name,
					  fields[i].value);
	return true;
}

bool sv_route_resolve(struct sv_route *route, const struct sv_device *device,
		      const struct ibv_ah_attr *attr, struct sv_reason *reason)
{
	bool roce = sv_device_is_roce(device);

	*route = (struct sv_route){ .sl = attr->sl & MAX_SERVICE_LEVEL };
	if (attr->port_num != SV_PORT_NUMBER)
		return sv_because(reason, SV_CAUSE_BAD_PORT,
				  "the address names port %u, and the only port is 1",
				  attr->port_num);
	if (sv_has_quirk(&device->config, SV_QUIRK_CHECKED_FIELDS) && !check_fields(attr, reason))
		return false;
	if (!attr->is_global && roce)
		return sv_because(reason, SV_CAUSE_NEEDS_GRH,
				  "the address has is_global 0, and a RoCE port needs a GRH");
	if (!attr->is_global) {
		route->sgid = device->port.gids[0].gid;
		route->dgid = route->sgid;
		route->flags = SV_ROUTE_NO_GRH;
	} else if (!resolve_global(route, device, &attr->grh, reason)) {
		return false;
	}
	if (!roce && attr->dlid == device->config.port.lid)
		route->flags |= SV_ROUTE_LOCAL;
	if (attr->is_global && sv_device_owns_gid(device, &route->dgid))
		route->flags |= SV_ROUTE_LOCAL;
	if (!device->config.network)
		route->flags |=
			(uint8_t)(sv_port_device_of_gid(&route->dgid) << SV_ROUTE_DEVICE_SHIFT);
	return true;
}

/* `--addr` leaves the interface to the routing table, where there is a choice. */
uint32_t sv_interface_towards(const struct sv_device *device, const union ibv_gid *destination)
{
	bool link_local = IN6_IS_ADDR_LINKLOCAL((const struct in6_addr *)destination->raw);

	return device->config.has_addr && !link_local ? 0 : device->port.ifindex;
}
