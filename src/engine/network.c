#include "engine/network.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "base/descriptor.h"
#include "engine/engine.h"
#include "engine/interface.h"
#include "engine/receive.h"
#include "link/udp_group.h"
#include "link/udp_receive.h"
#include "link/udp_send.h"

#define NEWCOMER_PAUSE (100 * SV_MILLISECOND)
#define MAX_BATCHES_FIRST 16
#define MAX_WINDOW (2 * 1024 * 1024)

struct sv_network {
	struct sv_engine *engine;
	struct sv_udp_pool pool;
	struct sv_watch shared;	   /* The pool's socket 0, which every member reads. */
	struct sv_watch newcomers; /* The pool's listener. */
	struct sv_timer newcomer_pause;
	struct sv_interface interface;
	struct sv_list memberships;
	uint32_t window_limit;
	struct sv_udp_sender sender;
	struct sv_udp_receiver receiver;
};

struct membership {
	struct sv_list node;
	struct sv_network *network;
	struct sv_watch watch;
	union ibv_gid group;
};

/* The payload of SV_OP_STRAY; it ends with the packet. */
struct stray {
	struct sv_route route;
	uint8_t packet[SV_MAX_HEADER_SIZE + SV_MAX_MTU];
};

static SV_COLD void forward(struct sv_engine *engine, uint16_t slot,
			    const struct sv_udp_arrival *arrival)
{
	struct stray stray;

	stray.route = *arrival->incoming.route;
	memcpy(stray.packet, arrival->bth, arrival->size);

	bool sent =
		sv_engine_send_control(engine, slot, SV_OP_STRAY, &stray,
				       (uint32_t)offsetof(struct stray, packet) + arrival->size);

	sv_count(&engine->shard, sent ? SV_COUNTER_UDP_FORWARDED : SV_COUNTER_MISADDRESSED);
}

void sv_network_receive_stray(struct sv_engine *engine, const struct sv_incoming *incoming)
{
	const size_t prefix = offsetof(struct stray, packet);
	size_t size = incoming->packet.length;
	struct stray stray;
	struct sv_incoming original = { .route = &stray.route };

	if (size >= prefix && size <= sizeof(stray)) {
		memcpy(&stray, incoming->payload, size);
		original.payload = sv_packet_decode(&original.packet, stray.packet, size - prefix);
	}
	if (!original.payload)
		sv_count(&engine->shard, SV_COUNTER_MALFORMED);
	else if (sv_port_find_gid(&engine->device->port, &stray.route.dgid) < 0 &&
		 !sv_udp_is_confined(engine->device))
		sv_count(&engine->shard, SV_COUNTER_MISADDRESSED);
	else
		sv_engine_deliver(engine, &original);
}

/* The kernel loops every multicast back, which other --addr hosts on this machine rely on. */
static bool came_by_shared_memory(const struct sv_device *device, const struct sv_route *route)
{
	return !device->config.no_shm && sv_port_find_gid(&device->port, &route->sgid) >= 0;
}

static bool is_fatal_nak(const struct sv_packet *packet)
{
	return sv_packet_operation(packet) == SV_OPERATION_ACK &&
	       packet->syndrome > SV_SYNDROME_SEQUENCE;
}

/* With --no-shm, a peer on this host has sent its reason ahead of the NAK, by shared memory. */
static SV_COLD void fetch_explanation(struct sv_engine *engine, uint32_t qp_number)
{
	const struct sv_qp *qp = sv_qp_find(&engine->shard, qp_number);

	if (!qp || !(qp->route.flags & SV_ROUTE_LOCAL))
		return;
	sv_shm_accept(&engine->shm);
	sv_engine_receive_rings(engine);
}

static void arrive(struct sv_udp_receiver *receiver, const struct sv_udp_arrival *arrival)
{
	struct sv_engine *engine = sv_container_of(receiver, struct sv_network, receiver)->engine;
	const struct sv_incoming *incoming = &arrival->incoming;
	uint16_t slot = sv_slot_of(incoming->packet.dest_qp);

	if (sv_unlikely(sv_gid_is_multicast(&incoming->route->dgid))) {
		if (incoming->packet.dest_qp != SV_MULTICAST_QPN)
			sv_count(&engine->shard, SV_COUNTER_MISADDRESSED);
		else if (!came_by_shared_memory(engine->device, incoming->route))
			sv_engine_deliver(engine, incoming);
	} else if (sv_likely(sv_shard_has_slot(&engine->shard, slot)) || !sv_slot_is_valid(slot)) {
		if (sv_unlikely(is_fatal_nak(&incoming->packet)))
			fetch_explanation(engine, incoming->packet.dest_qp);
		sv_engine_deliver(engine, incoming);
	} else {
		forward(engine, slot, arrival);
	}
}

/* Our own socket comes first, lest a peer's disconnection overtake its last ACK. */
static void read_shared(struct sv_watch *watch)
{
	struct sv_network *network = sv_container_of(watch, struct sv_network, shared);

	for (int i = 0; i < MAX_BATCHES_FIRST && sv_network_receive(network->engine); i++)
		;
	sv_udp_receive(&network->receiver, watch->fd);
}

static void serve_newcomer(struct sv_watch *watch)
{
	struct sv_network *network = sv_container_of(watch, struct sv_network, newcomers);
	struct sv_engine *engine = network->engine;

	if (sv_udp_pool_serve(&network->pool, &engine->registry))
		return;
	/* The listener stays readable; leave it to other members for a while. */
	sv_watcher_remove(&engine->watcher, watch);
	sv_timer_start(&engine->shard.timers, &network->newcomer_pause, NEWCOMER_PAUSE);
}

static void resume_serving(struct sv_timer *timer)
{
	struct sv_network *network = sv_container_of(timer, struct sv_network, newcomer_pause);

	if (sv_watcher_add(&network->engine->watcher, &network->newcomers))
		sv_timer_start(&network->engine->shard.timers, timer, NEWCOMER_PAUSE);
}

/* The kernel charges about twice a packet's size, and a burst of loss is dear: fill it to 60%. */
static uint32_t window_for(int fd)
{
	return SV_MIN(sv_udp_receive_buffer(fd) / 10 * 3, MAX_WINDOW);
}

static int open_link(struct sv_network *network)
{
	struct sv_engine *engine = network->engine;

	sv_udp_sender_open(&network->sender, &engine->shard);
	sv_udp_receiver_init(&network->receiver, &engine->shard, arrive);
	/* What waits there was meant for the slot's last owner, unless the socket is shared. */
	if (sv_slot_row(engine->shard.slot) <= SV_UDP_ROWS)
		sv_udp_drain(&network->receiver, sv_network_fd(engine));
	network->window_limit = window_for(sv_network_fd(engine));

	int error = sv_watcher_add(&engine->watcher, &network->shared);

	if (!error)
		error = sv_watcher_add(&engine->watcher, &network->newcomers);
	return error ? sv_refuse_errno(&engine->device->log, error, "watching the UDP sockets") : 0;
}

int sv_network_start(struct sv_engine *engine, struct sv_udp_pool *pool)
{
	/* Mapped, so that the buffers cost nothing until they are used. */
	struct sv_network *network = mmap(NULL, sizeof(*network), PROT_READ | PROT_WRITE,
					  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (network == MAP_FAILED) {
		sv_udp_pool_close(pool);
		return sv_refuse_errno(&engine->device->log, errno, "allocating the UDP link");
	}
	network->pool = *pool;
	engine->network = network;
	network->engine = engine;
	network->shared = (struct sv_watch){ .fd = network->pool.sockets[0], .ready = read_shared };
	network->newcomers =
		(struct sv_watch){ .fd = network->pool.listener, .ready = serve_newcomer };
	sv_timer_init(&network->newcomer_pause, resume_serving);
	sv_list_init(&network->memberships);
	sv_interface_follow(&network->interface, engine->device, &engine->watcher);

	int error = open_link(network);

	if (error)
		sv_network_stop(engine);
	/* The thread has another socket to wait on. */
	sv_engine_wake(engine);
	return error;
}

static void end_membership(struct membership *membership)
{
	sv_watcher_close_watch(&membership->network->engine->watcher, &membership->watch);
	sv_list_remove(&membership->node);
	free(membership);
}

void sv_network_stop(struct sv_engine *engine)
{
	struct sv_network *network = engine->network;

	if (!network)
		return;
	sv_list_for_each_safe(membership, &network->memberships, struct membership, node)
		end_membership(membership);
	sv_timer_stop(&engine->shard.timers, &network->newcomer_pause);
	sv_watcher_close_watch(&engine->watcher, &network->interface.notices);
	sv_watcher_remove(&engine->watcher, &network->shared);
	sv_watcher_remove(&engine->watcher, &network->newcomers);
	sv_udp_sender_close(&network->sender);
	sv_udp_pool_close(&network->pool);
	munmap(network, sizeof(*network));
	engine->network = NULL;
}

SV_NOINLINE enum sv_send_result sv_network_send(struct sv_engine *engine,
						const struct sv_outgoing *outgoing)
{
	return sv_udp_send(&engine->network->sender, outgoing);
}

bool sv_network_flush(struct sv_engine *engine)
{
	return sv_udp_flush(&engine->network->sender);
}

int sv_network_fd(const struct sv_engine *engine)
{
	return engine->network->pool
		.sockets[sv_udp_pool_index((uint32_t)engine->shard.slot << SV_SLOT_SHIFT)];
}

unsigned int sv_network_receive(struct sv_engine *engine)
{
	return sv_udp_receive(&engine->network->receiver, sv_network_fd(engine));
}

uint32_t sv_network_window_limit(const struct sv_engine *engine)
{
	return engine->network->window_limit;
}

static void read_group(struct sv_watch *watch)
{
	struct membership *membership = sv_container_of(watch, struct membership, watch);

	sv_udp_receive(&membership->network->receiver, watch->fd);
}

bool sv_network_carries_group(const struct sv_engine *engine, const struct sv_route *route)
{
	return sv_gid_is_ipv4(&route->sgid) == sv_gid_is_ipv4(&route->dgid) &&
	       sv_udp_carries_group(&engine->device->port, &route->dgid);
}

int sv_network_join(struct sv_engine *engine, const union ibv_gid *group)
{
	if (!sv_udp_carries_group(&engine->device->port, group))
		return 0;

	struct membership *membership = calloc(1, sizeof(*membership));

	if (!membership)
		return sv_refuse(&engine->device->log, SV_CAUSE_NO_MEMORY, "no memory for a group");
	membership->network = engine->network;
	membership->group = *group;
	membership->watch.ready = read_group;
	membership->watch.fd = sv_udp_open_group(&engine->device->port, group);
	sv_list_append(&engine->network->memberships, &membership->node);

	int error = membership->watch.fd < 0 ? errno
					     : sv_watcher_add(&engine->watcher, &membership->watch);

	if (!error)
		return 0;
	end_membership(membership);
	return sv_refuse_errno(&engine->device->log, error, "joining the IP multicast group");
}

void sv_network_leave(struct sv_engine *engine, const union ibv_gid *group)
{
	sv_list_for_each_safe(membership, &engine->network->memberships, struct membership, node)
		if (sv_gid_equal(&membership->group, group))
			end_membership(membership);
}
