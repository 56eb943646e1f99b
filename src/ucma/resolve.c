#include "ucma/resolve.h"

#include "device/ah.h"

int sv_ucma_first_gid_like(const struct sv_device *device, const union ibv_gid *gid)
{
	const struct sv_gid_entry *gids = device->port.gids;
	int found = -1;

	for (int i = SV_MAX_GIDS - 1; i >= 0; i--) {
		if (!gids[i].valid || sv_gid_is_ipv4(&gids[i].gid) != sv_gid_is_ipv4(gid))
			continue;
		/* An address of the same reach is better than an earlier one. */
		if (found < 0 || sv_gid_is_link_local(&gids[i].gid) == sv_gid_is_link_local(gid) ||
		    sv_gid_is_link_local(&gids[found].gid) != sv_gid_is_link_local(gid))
			found = i;
	}
	return found;
}

/* With --addr 127.0.0.N, the other addresses of that network are other hosts. */
static bool is_own_loopback(const struct sv_config *config, const union ibv_gid *gid)
{
	return sv_gid_is_loopback(gid) && !config->index && !sv_device_of_loopback(gid) &&
	       !(config->has_addr && sv_gid_is_loopback(&config->addr));
}

/* The GID that stands for an address of this host, or NULL for any other address. */
static const union ibv_gid *own_gid_for(const struct sv_device *device, const union ibv_gid *gid)
{
	const struct sv_port *port = &device->port;
	int index = sv_port_find_gid(port, gid);

	if (index >= 0)
		return &port->gids[index].gid;
	if (!sv_gid_is_wildcard(gid) && !is_own_loopback(&device->config, gid))
		return NULL;
	index = sv_ucma_first_gid_like(device, gid);
	for (int i = 0; i < SV_MAX_GIDS && index < 0; i++)
		if (port->gids[i].valid)
			index = i;
	return index < 0 ? NULL : &port->gids[index].gid;
}

int sv_ucma_refuse_port(const struct sv_ucma_id *id, const struct sv_address *address, int error)
{
	struct sv_log *log = id->ucma->log;
	struct sv_address_text text;

	sv_address_text(address, &text);
	if (error == EADDRINUSE)
		return sv_refuse_loudly(log, SV_CAUSE_PORT_IN_USE, "another id is bound to %s",
					text.text);
	if (error != EADDRNOTAVAIL)
		return sv_refuse_errno(log, error, "reserve a port");
	if (!sv_service_port(address->service_id))
		return sv_refuse_loudly(log, SV_CAUSE_NO_FREE_PORT,
					"every ephemeral port is taken");
	return sv_refuse_loudly(log, SV_CAUSE_PORT_OVERLAPS,
				"another id has the port of %s, and one of the two is a wildcard",
				text.text);
}

static bool fits_port_space(const struct sv_ucma_id *id, uint64_t service_id)
{
	uint64_t space = service_id >> 16;

	return space == id->port_space ||
	       (id->port_space == RDMA_PS_IB && (space == RDMA_PS_TCP || space == RDMA_PS_UDP));
}

static int check_bind(const struct sv_ucma_id *id, const struct sv_device *device,
		      const struct sv_address *address)
{
	struct sv_log *log = id->ucma->log;
	struct sv_gid_text text;

	if (id->state != SV_ID_IDLE)
		return sv_ucma_refuse_state(id, "unbound");
	if (!fits_port_space(id, address->service_id))
		return sv_refuse_loudly(log, SV_CAUSE_BAD_ARGUMENT,
					"service id %#llx is outside the id's port space",
					(unsigned long long)address->service_id);
	if (address->family == AF_INET6 && sv_gid_is_link_local(&address->gid) &&
	    !address->scope_id)
		return sv_refuse_loudly(log, SV_CAUSE_BAD_ARGUMENT,
					"link-local %s needs a sin6_scope_id",
					sv_gid_text(&address->gid, &text));
	/* Not loud: libraries bind each of the host's addresses to learn which have a device. */
	if (!sv_gid_is_wildcard(&address->gid) && !own_gid_for(device, &address->gid))
		return sv_refuse(log, SV_CAUSE_FOREIGN_ADDRESS, "%s is not an address of %s",
				 sv_gid_text(&address->gid, &text),
				 device->config.device_count > 1 ? "any device"
								 : device->config.name);
	if (!sv_gid_is_wildcard(&address->gid) && device->removed)
		return sv_refuse(log, SV_CAUSE_FOREIGN_ADDRESS, "%s has been removed",
				 device->config.name);
	return 0;
}

/*
 * The kernel gives no device for a bind to a loopback address, which suits libraries that look
 * for the device's addresses by binding. But when the device is on lo, that is its address.
 */
static bool bind_attaches(const struct sv_device *device, const union ibv_gid *gid)
{
	if (sv_gid_is_loopback(gid))
		return strcmp(device->port.netdev, "lo") == 0;
	return !sv_gid_is_wildcard(gid);
}

static int bind_id(struct sv_ucma_id *id, const struct sv_address *address, bool announce)
{
	struct sv_binding binding = id->binding;
	struct sv_device *device = sv_ucma_device_with(id->ucma, &address->gid);
	struct sv_ports *ports = &sv_gsi_of(id->ucma, device)->ports;
	int error = check_bind(id, device, address);

	if (error)
		return error;
	binding.address = *address;
	error = sv_ports_bind(ports, &binding, announce);
	if (error)
		return sv_ucma_refuse_port(id, address, error);
	id->binding = binding;
	id->ports = ports;
	id->device = device;
	id->state = SV_ID_BOUND;

	const union ibv_gid *gid = own_gid_for(id->device, &address->gid);

	id->has_device = gid && bind_attaches(id->device, &address->gid);
	if (id->has_device)
		id->route.sgid = *gid;
	return 0;
}

int sv_ucma_bind_to(struct sv_ucma_id *id, const struct sv_address *address)
{
	return bind_id(id, address, true);
}

int sv_ucma_rebind(struct sv_ucma_id *id, bool shared, bool family_only)
{
	int error = sv_ports_rebind(id->ports, &id->binding, shared, family_only);

	return error ? sv_ucma_refuse_port(id, &id->binding.address, error) : 0;
}

static int refuse_family(const struct sv_ucma_call *call)
{
	return sv_refuse_loudly(
		call->log, SV_CAUSE_BAD_ARGUMENT,
		"an address must be a whole sockaddr of AF_INET, AF_INET6 or AF_IB");
}

static int bind_sockaddr(struct sv_ucma_call *call, const void *sockaddr, size_t size)
{
	struct sv_address address;

	if (!sv_address_read(&address, call->id->port_space, sockaddr, size))
		return refuse_family(call);
	return sv_ucma_bind_to(call->id, &address);
}

int sv_ucma_bind_ip(struct sv_ucma_call *call)
{
	return bind_sockaddr(call, &call->in.bind_ip.addr, sizeof(call->in.bind_ip.addr));
}

int sv_ucma_bind(struct sv_ucma_call *call)
{
	return bind_sockaddr(call, &call->in.bind.addr, call->in.bind.addr_size);
}

/* Asks the routing table, by connecting a socket that sends nothing. Returns 0 or an errno. */
static int find_source(const struct sv_device *device, const union ibv_gid *destination,
		       union ibv_gid *source)
{
	struct sv_address address = sv_address_of_ip(destination, SV_ROCE_PORT);
	struct sockaddr_in6 name;

	address.scope_id = device->port.ifindex;

	socklen_t size = sv_address_write(&address, &name, sizeof(name));
	int fd = socket(address.family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	bool found = fd >= 0 && syscall(SYS_connect, fd, &name, size) == 0 &&
		     getsockname(fd, (struct sockaddr *)&name, &size) == 0;

	sv_fd_close(&fd);
	if (!found)
		return errno;
	sv_address_read(&address, 0, &name, size);
	*source = address.gid;
	return 0;
}

static int explain_no_route(const struct sv_ucma_id *id, int error, const char *why)
{
	struct sv_gid_text text;

	sv_refuse_at(id->ucma->log, SV_LOG_WARN, SV_CAUSE_NO_ROUTE, "%s cannot be reached: %s",
		     sv_gid_text(&id->destination.gid, &text), why);
	return error;
}

/* For another host, or a group. Returns 0, or the errno of ADDR_ERROR, which has been explained. */
static int route_outwards(struct sv_ucma_id *id)
{
	const union ibv_gid *destination = &id->destination.gid;
	const union ibv_gid *bound = &id->binding.address.gid;
	union ibv_gid preferred = { 0 };
	struct sv_gid_text text;

	if (!sv_gid_is_multicast(destination)) {
		if (!id->device->config.network)
			return sv_refuse_loudly(id->ucma->log, SV_CAUSE_NETWORK_OFF,
						"%s is on another host, and the network is off",
						sv_gid_text(destination, &text));

		int error = find_source(id->device, destination, &preferred);

		if (error)
			return explain_no_route(id, error, "the host has no route to it");
	}

	if (sv_gid_is_wildcard(bound))
		id->device = sv_ucma_device_with(id->ucma, &preferred);

	const struct sv_device *device = id->device;
	int index = sv_port_find_gid(&device->port, sv_gid_is_wildcard(bound) ? &preferred : bound);

	if (index < 0 && (sv_gid_is_wildcard(bound) || sv_gid_is_multicast(destination)))
		index = sv_ucma_first_gid_like(id->device, destination);
	if (index < 0 || device->removed)
		return explain_no_route(id, ENODEV, "the device has no source address for it");
	id->route.sgid = device->port.gids[index].gid;
	id->route.dgid = *destination;
	if (sv_gid_is_wildcard(bound))
		id->binding.address.gid = id->route.sgid;
	return 0;
}

/* For this host. As with sockets, the wildcard is a name for it too. */
static void route_inwards(struct sv_ucma_id *id, const union ibv_gid *gid)
{
	struct sv_address *source = &id->binding.address;

	if (sv_gid_is_wildcard(&id->destination.gid) &&
	    sv_gid_is_ipv4(gid) == sv_gid_is_ipv4(&id->destination.gid))
		id->destination.gid = *gid;
	if (sv_gid_is_wildcard(&source->gid)) {
		source->gid = own_gid_for(id->device, &id->destination.gid)
				      ? id->destination.gid
				      : *sv_port_address(&id->device->port);
		source->scope_id = id->destination.scope_id;
	}

	const union ibv_gid *own = own_gid_for(id->device, &source->gid);

	id->route.sgid = own ? *own : *gid;
	id->route.dgid = *gid;
	id->route.flags = SV_ROUTE_LOCAL;
}

/* The GID at which shared memory reaches an address, or NULL. */
static const union ibv_gid *local_gid_for(const struct sv_ucma_id *id, const union ibv_gid *gid)
{
	const union ibv_gid *own = own_gid_for(id->device, gid);

	if (id->device->config.network || own)
		return own;
	return sv_port_device_of_gid(gid) ? gid : own_gid_for(id->ucma->process->devices[0], gid);
}

static int find_route(struct sv_ucma_id *id)
{
	if (sv_gid_is_wildcard(&id->binding.address.gid))
		id->device = sv_ucma_device_with(id->ucma, &id->destination.gid);

	const union ibv_gid *own = local_gid_for(id, &id->destination.gid);

	if (id->device->removed)
		return explain_no_route(id, ENODEV, "the device has been removed");
	if (!id->device->port.active)
		return explain_no_route(id, ENETDOWN, "the port is down");
	if (!own)
		return route_outwards(id);
	route_inwards(id, own);
	return 0;
}

static int prepare_source(struct sv_ucma_id *id, const struct sv_address *source,
			  const struct sv_address *destination)
{
	if (id->state != SV_ID_IDLE && id->state != SV_ID_BOUND)
		return sv_refusal(sv_ucma_refuse_state(id, "new or bound"));
	if (id->state == SV_ID_BOUND)
		source = &id->binding.address;
	if (source->family != destination->family)
		return sv_refuse_loudly(
			id->ucma->log, SV_CAUSE_BAD_ARGUMENT,
			"the source and the destination are of different address families");
	return id->state == SV_ID_IDLE ? bind_id(id, source, false) : 0;
}

static int find_next_hop(struct sv_ucma_id *id)
{
	id->neighbour.hop = (struct sv_next_hop){ 0 };
	if ((id->route.flags & SV_ROUTE_LOCAL) || sv_gid_is_multicast(&id->route.dgid) ||
	    !sv_next_hop_find(&id->neighbour.hop, &id->route,
			      sv_interface_towards(id->device, &id->route.dgid)))
		return 0;
	return explain_no_route(id, ENETUNREACH, "the device's interface has no route to it");
}

static void finish_resolving(struct sv_ucma_id *id, int error)
{
	id->state = error ? SV_ID_BOUND : SV_ID_ADDR_RESOLVED;
	if (!error) {
		id->has_device = true;
		/* It will never listen now, so an ephemeral port needs no descriptor. */
		if (id->binding.block)
			sv_ports_withdraw(&id->binding);
	} else if (id->binding.block && !id->binding.scope_name.inode) {
		/* It still may listen, so its port must be known. */
		sv_ports_bind(id->ports, &id->binding, true);
	}
	sv_ucma_post(id, error ? SV_UCMA_ADDR_ERROR : SV_UCMA_ADDR_RESOLVED, -error);
}

static void take_neighbours_answer(struct sv_neighbour_wait *wait, bool answered)
{
	struct sv_ucma_id *id = sv_container_of(wait, struct sv_ucma_id, neighbour);

	finish_resolving(id, answered ? 0
				      : explain_no_route(id, ETIMEDOUT,
							 "no neighbour answered for it in time"));
}

/* A `source` whose family is 0 was not given. */
static int resolve(struct sv_ucma_call *call, const void *source_name, size_t source_size,
		   const void *destination_name, size_t destination_size, uint32_t timeout_ms)
{
	struct sv_ucma_id *id = call->id;
	struct sv_address destination;
	sa_family_t family;

	if (!sv_address_read(&destination, id->port_space, destination_name, destination_size))
		return refuse_family(call);

	struct sv_address source = sv_address_wildcard(destination.family, id->port_space);

	memcpy(&family, source_name, sizeof(family));
	if (source_size && family &&
	    !sv_address_read(&source, id->port_space, source_name, source_size))
		return refuse_family(call);

	int error = prepare_source(id, &source, &destination);

	if (error)
		return error;
	id->destination = destination;
	error = find_route(id);
	if (!error)
		error = find_next_hop(id);
	if (error || sv_next_hop_is_resolved(&id->neighbour.hop)) {
		finish_resolving(id, error);
		return 0;
	}
	id->state = SV_ID_RESOLVING;
	id->neighbour.timers = &id->ucma->gsis[0].shard->timers;
	id->neighbour.end = take_neighbours_answer;
	sv_neighbour_await(&id->neighbour, timeout_ms * SV_MILLISECOND);
	return 0;
}

int sv_ucma_resolve_ip(struct sv_ucma_call *call)
{
	const struct rdma_ucm_resolve_ip *in = &call->in.resolve_ip;

	return resolve(call, &in->src_addr, sizeof(in->src_addr), &in->dst_addr,
		       sizeof(in->dst_addr), in->timeout_ms);
}

int sv_ucma_resolve_addr(struct sv_ucma_call *call)
{
	const struct rdma_ucm_resolve_addr *in = &call->in.resolve_addr;

	return resolve(call, &in->src_addr, in->src_size, &in->dst_addr, in->dst_size,
		       in->timeout_ms);
}

void sv_ucma_finish_route(struct sv_ucma_id *id, enum ibv_mtu mtu)
{
	id->mtu = mtu;
	id->state = SV_ID_ROUTE_RESOLVED;
	sv_ucma_post(id, SV_UCMA_ROUTE_RESOLVED, 0);
}

int sv_ucma_resolve_route(struct sv_ucma_call *call)
{
	struct sv_ucma_id *id = call->id;

	if (id->state != SV_ID_ADDR_RESOLVED)
		return sv_ucma_refuse_state(id, "in ADDR_RESOLVED");
	/* An ACK timeout allows for the trip there and back. */
	if (id->ack_timeout_set)
		id->packet_lifetime = id->ack_timeout ? id->ack_timeout - 1 : 0;
	sv_ucma_finish_route(id, id->device->port.active_mtu);
	return 0;
}

void sv_ucma_fill_ah(const struct sv_device *device, const struct sv_route *route,
		     struct ib_uverbs_ah_attr *ah)
{
	int index = sv_port_find_gid(&device->port, &route->sgid);

	*ah = (struct ib_uverbs_ah_attr){
		.grh.flow_label = route->flow_label,
		/* If the address has gone, the verb will refuse this index. */
		.grh.sgid_index = (uint8_t)(index < 0 ? UINT8_MAX : index),
		.grh.hop_limit = route->hop_limit,
		.grh.traffic_class = route->traffic_class,
		.dlid = device->config.port.lid,
		.sl = route->sl,
		.is_global = 1,
		.port_num = SV_PORT_NUMBER,
	};
	memcpy(ah->grh.dgid, route->dgid.raw, sizeof(ah->grh.dgid));
}
