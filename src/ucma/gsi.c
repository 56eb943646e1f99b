#include "ucma/gsi.h"

#include <infiniband/ib.h>

#include "ucma/early.h"

#define PASSIVE_FAMILY "cm/passive"
#define REPLY_HOP_LIMIT 64

/*
 * We hear of a death while the kernel is still closing the process's sockets. The delay lets it
 * free the ports, and lets the last datagrams in over UDP.
 */
#define DEATH_DELAY (50 * SV_MILLISECOND)

static bool uses_shm(const struct sv_gsi *gsi, const struct sv_route *route)
{
	return route->flags & SV_ROUTE_LOCAL && !gsi->engine->device->config.no_shm;
}

static struct sv_cm_path make_path(const struct sv_gsi *gsi, const struct sv_route *route,
				   uint16_t slot)
{
	return (struct sv_cm_path){
		.route = *route,
		.slot = route->flags & SV_ROUTE_LOCAL && sv_slot_is_valid(slot) ? slot : 0,
		.lossless = uses_shm(gsi, route) && !gsi->engine->process->faults.kinds,
	};
}

struct sv_cm_path sv_gsi_path_to(struct sv_gsi *gsi, const struct sv_route *route,
				 const struct sv_address *destination)
{
	if (!(route->flags & SV_ROUTE_LOCAL))
		return make_path(gsi, route, 0);

	uint16_t slot = sv_ports_find_listener(&gsi->ports, destination);

	return make_path(gsi, route, slot ? slot : gsi->shard->slot);
}

void sv_gsi_peer_gone(struct sv_gsi *gsi, uint16_t slot)
{
	gsi->watched.has[slot] = false;
	sv_cm_peer_died(&gsi->cm, slot, DEATH_DELAY);
}

/* The engine watches whoever it has sent to through shared memory, even an empty message. */
void sv_gsi_watch(struct sv_gsi *gsi, const struct sv_cm_path *path)
{
	uint16_t slot = path->slot;

	if (!slot || slot == gsi->shard->slot || gsi->watched.has[slot])
		return;
	gsi->watched.has[slot] = true;
	if (!sv_engine_send_control(gsi->engine, slot, SV_OP_CM_CONTROL, "", 0))
		sv_gsi_peer_gone(gsi, slot);
}

int sv_gsi_become_passive(struct sv_gsi *gsi)
{
	if (gsi->passive_name.inode || !gsi->engine->device->config.network)
		return 0;

	int fd = sv_registry_hold(&gsi->engine->registry, PASSIVE_FAMILY "/%u", gsi->shard->slot);

	if (fd < 0)
		return errno;
	gsi->passive_name = sv_socket_of(fd);
	return 0;
}

void sv_gsi_send(struct sv_cm *cm, const struct sv_cm_path *path, const uint8_t *datagram)
{
	struct sv_gsi *gsi = sv_container_of(cm, struct sv_gsi, cm);
	const struct sv_packet packet = {
		.opcode = SV_SERVICE_UD | SV_OP_SEND_ONLY,
		.pkey = SV_DEFAULT_PKEY,
		.dest_qp = SV_GSI_QPN,
		.psn = gsi->psn++ & SV_PSN_MASK,
		.length = SV_MAD_SIZE,
		.qkey = SV_GSI_QKEY,
		.src_qp = SV_GSI_QPN,
	};
	uint16_t slot = uses_shm(gsi, &path->route) ? path->slot : 0;

	if (!sv_engine_send(gsi->engine, slot, &path->route, &packet, datagram) && slot)
		sv_gsi_peer_gone(gsi, slot);
}

void sv_gsi_addresses(const struct sv_mad *request, const struct sv_route *route,
		      struct sv_address *source, struct sv_address *destination)
{
	uint16_t space = sv_service_space(request->service_id);
	struct sv_ip_header header;

	if (sv_ip_header_decode(&header, request->private_data)) {
		*source =
			sv_address_of_ip(&header.source, sv_service_id(space, header.source_port));
		*destination = sv_address_of_ip(&header.destination, request->service_id);
		return;
	}
	*source = (struct sv_address){ AF_IB, 0, sv_service_id(space, 0), route->dgid };
	*destination = (struct sv_address){ AF_IB, 0, request->service_id, route->sgid };
}

static struct sv_cm_path path_back(const struct sv_gsi *gsi, const struct sv_incoming *incoming,
				   const struct sv_mad *mad)
{
	const struct sv_route *arrival = incoming->route;
	struct sv_route route = {
		.sgid = arrival->dgid,
		.dgid = arrival->sgid,
		.traffic_class = arrival->traffic_class,
		.hop_limit = REPLY_HOP_LIMIT,
	};
	const struct sv_device *device = gsi->engine->device;

	if (sv_port_find_gid(&device->port, &route.dgid) >= 0 ||
	    (!device->config.network && sv_port_device_of_gid(&route.dgid)))
		route.flags = SV_ROUTE_LOCAL;
	return make_path(gsi, &route, sv_cm_slot_of(mad->local_id));
}

static bool forward(struct sv_gsi *gsi, uint16_t slot, const struct sv_incoming *incoming)
{
	return sv_slot_is_valid(slot) && slot != gsi->shard->slot &&
	       sv_engine_send(gsi->engine, slot, incoming->route, &incoming->packet,
			      incoming->payload);
}

/* A request that is called off before its REP names neither our id nor its service. */
static void forward_to_all(struct sv_gsi *gsi, const struct sv_incoming *incoming)
{
	struct sv_slot_set passive;

	if (sv_registry_scan(&gsi->engine->registry, PASSIVE_FAMILY, false, &passive) <= 0)
		return;
	for (unsigned int slot = 1; slot < SV_SLOT_LIMIT; slot++)
		if (passive.has[slot])
			forward(gsi, (uint16_t)slot, incoming);
}

/* A request of our own that found no listener at first. False if it has been called off since. */
static bool redirect(struct sv_gsi *gsi, const struct sv_mad *request, uint16_t slot)
{
	struct sv_connection *connection = sv_table_find(&gsi->cm.connections, request->local_id);

	if (!connection || connection->state != SV_CM_REQ_SENT)
		return false;
	if (slot) {
		connection->path.slot = slot;
		sv_gsi_watch(gsi, &connection->path);
	}
	return true;
}

static void release_request(struct sv_gsi *gsi, const struct sv_incoming *incoming)
{
	struct sv_address source;
	struct sv_address destination;
	struct sv_mad mad;

	if (!sv_mad_decode(&mad, incoming->payload, SV_MAD_SIZE))
		return;

	const struct sv_cm_path path = path_back(gsi, incoming, &mad);

	sv_gsi_addresses(&mad, &path.route, &source, &destination);

	uint16_t slot = sv_ports_find_listener(&gsi->ports, &destination);

	if (incoming->slot == gsi->shard->slot && !redirect(gsi, &mad, slot))
		return;
	if (!forward(gsi, slot, incoming))
		sv_cm_receive(&gsi->cm, &path, &mad);
}

static bool pass_request(struct sv_gsi *gsi, const struct sv_incoming *incoming,
			 const struct sv_cm_path *path, const struct sv_mad *request)
{
	struct sv_address source;
	struct sv_address destination;

	sv_gsi_addresses(request, &path->route, &source, &destination);

	uint16_t slot = sv_ports_find_listener(&gsi->ports, &destination);

	if (slot == gsi->shard->slot)
		return false;
	if (!slot)
		return sv_early_hold(gsi, incoming, &destination, release_request);
	release_request(gsi, incoming);
	return true;
}

/*
 * Any process of the address may read a datagram from the network, and we get our own request if
 * nobody listened for it. True if it has been dealt with.
 */
static bool pass_to_owner(struct sv_gsi *gsi, const struct sv_incoming *incoming,
			  const struct sv_cm_path *path, const struct sv_mad *mad)
{
	bool from_network = !incoming->slot;

	if ((!from_network && incoming->slot != gsi->shard->slot) ||
	    sv_cm_knows(&gsi->cm, path, mad))
		return false;
	if (sv_mad_is_request(mad))
		return pass_request(gsi, incoming, path, mad);
	if (from_network && mad->kind == SV_MAD_REJ && !mad->remote_id) {
		forward_to_all(gsi, incoming);
		return true;
	}
	return from_network && forward(gsi, sv_cm_slot_of(mad->remote_id), incoming);
}

static void drop_malformed(struct sv_gsi *gsi, const struct sv_incoming *incoming)
{
	struct sv_gid_text sender;

	sv_count(gsi->shard, SV_COUNTER_CM_MALFORMED);
	sv_explain(gsi->ucma->log, SV_LOG_INFO, SV_CAUSE_BAD_DATAGRAM,
		   "cm: dropped %u bytes from %s that are no CM datagram", incoming->packet.length,
		   sv_gid_text(&incoming->route->sgid, &sender));
}

/* A process with the network on has passed it to us, but ours is off and must stay so. */
static void drop_foreign(struct sv_gsi *gsi, const struct sv_cm_path *path,
			 const struct sv_mad *mad)
{
	struct sv_gid_text sender;

	sv_count(gsi->shard, SV_COUNTER_MISADDRESSED);
	sv_explain(gsi->ucma->log, SV_LOG_WARN, SV_CAUSE_NETWORK_OFF,
		   "cm: dropped a %s from %s, because the network is off", sv_mad_name(mad->kind),
		   sv_gid_text(&path->route.dgid, &sender));
}

void sv_gsi_receive(struct sv_gsi *gsi, const struct sv_incoming *incoming)
{
	uint8_t datagram[SV_MAD_SIZE] = { 0 };
	struct sv_mad mad;

	/* See sv_gsi_watch(). */
	if (incoming->packet.opcode == SV_OP_CM_CONTROL)
		return;
	memcpy(datagram, incoming->payload, SV_MIN(incoming->packet.length, sizeof(datagram)));
	if (!sv_mad_decode(&mad, datagram, incoming->packet.length) ||
	    sv_gid_is_multicast(&incoming->route->dgid)) {
		drop_malformed(gsi, incoming);
		return;
	}

	const struct sv_cm_path path = path_back(gsi, incoming, &mad);
	struct sv_incoming copy = *incoming;

	copy.payload = datagram;
	if (!(path.route.flags & SV_ROUTE_LOCAL) && !gsi->engine->device->config.network)
		drop_foreign(gsi, &path, &mad);
	else if (!pass_to_owner(gsi, &copy, &path, &mad))
		sv_cm_receive(&gsi->cm, &path, &mad);
}
