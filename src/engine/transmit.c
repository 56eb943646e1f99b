#include "engine/transmit.h"

#include "device/ah.h"
#include "engine/poll.h"
#include "engine/shared_qp.h"
#include "transport/notification.h"
#include "transport/transport.h"

/* One batch under the lock. A packet counts as this many bytes more than its payload. */
enum {
	BATCH_BYTES = 512 * 1024,
	TURN_BYTES = 32 * 1024,
	PACKET_COST = 1024
};

enum {
	STREAM_FROM = 3,      /* Posts in a row. */
	STREAM_LOOKAHEAD = 6, /* Cache lines. */
	POSTS_PER_POLL = 128
};

static SV_INLINE struct sv_path *connected_path(struct sv_engine *engine, struct sv_qp *qp)
{
	if (sv_unlikely(!qp->path) && !sv_path_bind(engine, qp, NULL))
		sv_count(&engine->shard, SV_COUNTER_SEND_DISCARDS);
	return qp->path;
}

static struct sv_qp *next_to_acknowledge(struct sv_engine *engine)
{
	return sv_list_first(&engine->shard.acking, struct sv_qp, ack_node);
}

SV_NOINLINE void sv_engine_send_acks(struct sv_engine *engine)
{
	while (!sv_list_is_empty(&engine->shard.acking)) {
		struct sv_qp *qp = next_to_acknowledge(engine);
		struct sv_outgoing outgoing;
		struct sv_route route;
		struct sv_path *path;

		sv_list_pop(&engine->shard.acking);
		if (sv_unlikely(qp->has_checkpoint))
			sv_standby_update(qp);
		if (sv_transport_take_ack(SV_GENERAL, qp, &outgoing) &&
		    (path = connected_path(engine, qp)))
			sv_path_send_surely(path, &outgoing);
		if (sv_notification_take(qp, &outgoing, &route) &&
		    (path = connected_path(engine, qp)))
			sv_path_send_surely(path, &outgoing);
	}
}

static SV_INLINE bool is_free_ring(const struct sv_path *path)
{
	return path && path->is_free_ring;
}

void sv_engine_hold_ack(struct sv_engine *engine)
{
	struct sv_qp *qp = next_to_acknowledge(engine);
	struct sv_path *path = qp->path;
	struct sv_outgoing outgoing;

	/* The peer finds a held ACK only if it is looking. */
	if (sv_unlikely(engine->held_ack_path || !sv_qp_suits(SV_SHORT_ACK, qp) ||
			!is_free_ring(path) || path->outbox.is_at_home ||
			path->outbox.writer.held_ack ||
			sv_outbox_doorbell(&path->outbox) == SV_DOORBELL_ASLEEP ||
			qp->responder.syndrome != SV_SYNDROME_ACK ||
			!sv_transport_take_ack(SV_SHORT_ACK, qp, &outgoing)))
		return;
	sv_list_remove(&qp->ack_node);
	sv_ring_hold_ack(&path->outbox.writer, &outgoing.packet);
	sv_engine_set_held_ack(engine, path);
	sv_engine_count_sent(engine, &outgoing.packet);
}

void sv_engine_release_ack(struct sv_engine *engine)
{
	struct sv_outbox *outbox = &engine->held_ack_path->outbox;

	/* With a full ring the reader is busy, and then finds the ACK where it is held. */
	if (sv_ring_release_ack(&outbox->writer))
		sv_outbox_announce(outbox, false, true);
	sv_engine_set_held_ack(engine, NULL);
}

static SV_COLD void explain_discard(struct sv_engine *engine, const struct sv_outgoing *outgoing,
				    const struct sv_reason *reason)
{
	struct sv_gid_text address;

	sv_count(&engine->shard, SV_COUNTER_SEND_DISCARDS);
	sv_explain(&engine->device->log,
		   reason->cause == SV_CAUSE_PEER_GONE ? SV_LOG_INFO : SV_LOG_WARN, reason->cause,
		   "qp %#x: a datagram to qp %#x at %s is lost: %s", outgoing->src_qp,
		   outgoing->packet.dest_qp, sv_gid_text(&outgoing->route->dgid, &address),
		   reason->text);
}

static struct sv_path *datagram_path(struct sv_engine *engine, const struct sv_outgoing *outgoing)
{
	struct sv_path *path = NULL;
	struct sv_reason reason;

	if (sv_route_uses_network(outgoing->route, engine->device))
		return &engine->network_path;
	if (outgoing->route->flags & SV_ROUTE_LOCAL)
		path = sv_path_to_qp(engine, outgoing->route, outgoing->packet.dest_qp, &reason);
	else
		sv_reason_set(&reason, SV_CAUSE_NETWORK_OFF,
			      "that address is not this host's, and the network is off");
	if (!path)
		explain_discard(engine, outgoing, &reason);
	return path;
}

/* On SV_SEND_FULL, *path is the one to wait for. */
static enum sv_send_result send_datagram(struct sv_engine *engine,
					 const struct sv_outgoing *outgoing, struct sv_path **path)
{
	if (sv_unlikely(sv_gid_is_multicast(&outgoing->route->dgid)))
		return sv_multicast_send(engine, outgoing, path);
	*path = datagram_path(engine, outgoing);

	enum sv_send_result result = *path ? sv_path_send(*path, outgoing) : SV_SEND_DONE;

	if (result != SV_SEND_FULL || !sv_path_is_stuck(*path))
		return result;
	sv_count(&engine->shard, SV_COUNTER_SEND_DISCARDS);
	return SV_SEND_DONE;
}

/* Shared memory would carry these, and so might an interface, but a NIC's port does not. */
static bool exceeds_port(const struct sv_engine *engine, const struct sv_qp *qp,
			 const struct sv_packet *burst)
{
	unsigned int port_shift = sv_mtu_shift(engine->device->port.active_mtu);

	return qp->mtu_shift > port_shift && burst->length > 1U << port_shift;
}

static SV_COLD void discard_oversized(struct sv_engine *engine, const struct sv_qp *qp,
				      const struct sv_packet *burst)
{
	engine->shard.counters[SV_COUNTER_SEND_DISCARDS] += sv_packet_count(burst);
	sv_explain(&engine->device->log, SV_LOG_WARN, SV_CAUSE_PACKET_TOO_BIG,
		   "qp %#x: its packets are lost: path_mtu is %u, and the port's active MTU is %u",
		   qp->number, 1U << qp->mtu_shift,
		   1U << sv_mtu_shift(engine->device->port.active_mtu));
}

/* Adds its cost to *spent. False if the QP has nothing to send now, or must wait for room. */
static SV_INLINE bool send_burst(struct sv_engine *engine, struct sv_qp *qp,
				 struct sv_outgoing *outgoing, uint32_t *spent)
{
	struct sv_path *path = NULL;
	enum sv_send_result result = SV_SEND_DONE;

	/* A bind or an invalidation sends nothing, and still counts against the batch. */
	if (!sv_transport_next(qp, outgoing)) {
		*spent += PACKET_COST;
		return false;
	}
	if (sv_device_has_hook(engine->device, SV_HOOK_PACKETS) &&
	    sv_tap_makes_wait(&engine->tap, qp, outgoing))
		return false;
	if (qp->service == SV_SERVICE_UD)
		result = send_datagram(engine, outgoing, &path);
	else if (sv_unlikely(exceeds_port(engine, qp, &outgoing->packet)))
		discard_oversized(engine, qp, &outgoing->packet);
	else if ((path = connected_path(engine, qp)))
		result = sv_path_send(path, outgoing);

	if (sv_unlikely(result == SV_SEND_FULL)) {
		sv_path_block(path, qp, outgoing->packet.length);
		return false;
	}
	if (sv_packet_operation(&outgoing->packet) == SV_OPERATION_WRITE)
		engine->reply_wait.due = true;
	if (sv_likely(result == SV_SEND_DONE))
		sv_transport_sent(qp, outgoing);
	else
		sv_transport_faulted(qp, outgoing);
	*spent += PACKET_COST + outgoing->packet.length;
	return true;
}

/* The ring that a short instance may write a request to, or NULL. */
static SV_INLINE struct sv_path *short_path(enum sv_instance in, const struct sv_engine *engine,
					    const struct sv_qp *qp, const struct sv_send_wqe *wqe)
{
	const struct sv_route *route = &wqe->ud.route;

	if (in != SV_SHORT_DATAGRAM)
		return is_free_ring(qp->path) ? qp->path : NULL;

	struct sv_path *path = engine->paths[sv_slot_of(wqe->ud.qp_number)];

	return is_free_ring(path) && (route->flags & SV_ROUTE_LOCAL) &&
			       sv_path_leads_along(path, route) &&
			       !sv_gid_is_multicast(&route->dgid) &&
			       !sv_route_uses_network(route, engine->device)
		       ? path
		       : NULL;
}

bool sv_engine_send_short(enum sv_instance in, struct sv_engine *engine, struct sv_qp *qp,
			  struct sv_send_wqe *wqe)
{
	struct sv_path *path = short_path(in, engine, qp, wqe);
	struct sv_outgoing outgoing;

	if (sv_unlikely(!path || !sv_transport_next_short(in, qp, wqe, &outgoing) ||
			!sv_path_send_short(in, engine, path, &outgoing)))
		return false;
	if (in == SV_SHORT_WRITE || in == SV_SHORT_WRITE_IMM)
		engine->reply_wait.due = true;
	sv_transport_sent_short(in, qp, wqe, &outgoing);
	return true;
}

static SV_INLINE bool send_short_burst(struct sv_engine *engine, struct sv_qp *qp, uint32_t *spent)
{
	enum sv_instance in = sv_transport_next_instance(qp);

	if (!sv_is_short(in) || sv_device_has_hook(engine->device, SV_HOOK_ANY))
		return false;

	struct sv_send_wqe *wqe = sv_next_wqe(qp);
	bool sent = false;

	if (in == SV_SHORT_SEND)
		sent = sv_engine_send_short(SV_SHORT_SEND, engine, qp, wqe);
	else if (in == SV_SHORT_WRITE)
		sent = sv_engine_send_short(SV_SHORT_WRITE, engine, qp, wqe);
	else if (in == SV_SHORT_READ)
		sent = sv_engine_send_short(SV_SHORT_READ, engine, qp, wqe);
	else if (in == SV_SHORT_WRITE_IMM)
		sent = sv_engine_send_short(SV_SHORT_WRITE_IMM, engine, qp, wqe);
	else if (in == SV_SHORT_SEND_IMM)
		sent = sv_engine_send_short(SV_SHORT_SEND_IMM, engine, qp, wqe);
	else if (in == SV_SHORT_DATAGRAM)
		sent = sv_engine_send_short(SV_SHORT_DATAGRAM, engine, qp, wqe);
	if (sent)
		*spent += PACKET_COST + wqe->length;
	return sent;
}

/* Small messages of one QP go together, and so share an ACK. Returns what it cost of the batch. */
static SV_FLATTEN uint32_t take_turn(struct sv_engine *engine, struct sv_qp *qp)
{
	struct sv_outgoing outgoing;
	uint32_t spent = 0;

	while ((send_short_burst(engine, qp, &spent) ||
		send_burst(engine, qp, &outgoing, &spent)) &&
	       sv_transport_has_more(qp)) {
		if (spent >= TURN_BYTES || !sv_list_is_empty(&engine->shard.acking)) {
			sv_qp_wake(qp);
			break;
		}
	}
	return spent;
}

void sv_engine_begin_post(struct sv_engine *engine, const struct sv_qp *qp)
{
	uint32_t run = ++engine->posts_in_a_row;

	if (sv_unlikely(run % POSTS_PER_POLL == 0 || (sv_engine_left(engine) & SV_LEFT_STALLED)))
		sv_poll_for_poster(engine);
	if (!qp->path)
		return;
	sv_ring_prepare_write(&qp->path->outbox.writer, 0);
	if (run >= STREAM_FROM)
		sv_ring_prepare_write(&qp->path->outbox.writer, STREAM_LOOKAHEAD);
}

SV_NOINLINE void sv_engine_offer(struct sv_engine *engine, struct sv_qp *qp)
{
	if (sv_list_is_linked(&qp->ready_node) ||
	    (sv_engine_can_transmit(engine) && sv_next_wqe(qp)->length > SV_SMALL_MESSAGE))
		sv_qp_wake(qp);
	else
		take_turn(engine, qp);
}

SV_NOINLINE void sv_engine_transmit(struct sv_engine *engine)
{
	struct sv_shard *shard = &engine->shard;
	uint32_t spent = 0;

	for (;;) {
		if (!sv_list_is_empty(&shard->acking))
			sv_engine_send_acks(engine);
		if (sv_list_is_empty(&shard->ready) || spent >= BATCH_BYTES)
			break;

		struct sv_qp *qp =
			sv_container_of(sv_list_pop(&shard->ready), struct sv_qp, ready_node);

		if (sv_unlikely(qp->has_checkpoint))
			sv_standby_update(qp);
		spent += take_turn(engine, qp);
	}
	if (sv_unlikely(!sv_list_is_empty(&shard->ready))) {
		sv_engine_set_left(engine, SV_LEFT_READY, true);
		sv_engine_hand_over(engine);
	}
}

static bool send_parts(struct sv_engine *engine, uint16_t slot, struct sv_outgoing *outgoing)
{
	struct sv_path *path = NULL;

	if (slot)
		path = sv_path_to(engine, slot, NULL);
	else if (engine->network && outgoing->route)
		path = &engine->network_path;
	if (path)
		sv_path_send_surely(path, outgoing);
	return path;
}

bool sv_engine_send(struct sv_engine *engine, uint16_t slot, const struct sv_route *route,
		    const struct sv_packet *packet, const void *payload)
{
	struct sv_outgoing outgoing = {
		.packet = *packet,
		.route = route,
		.src_qp = packet->src_qp,
		.iov_count = 1,
		.iov = { { (void *)payload, packet->length } },
	};

	sv_engine_send_acks(engine);
	return send_parts(engine, slot, &outgoing);
}

static bool tell(struct sv_shard *shard, uint16_t slot, enum sv_control_opcode opcode,
		 const struct iovec *parts, unsigned int count)
{
	struct sv_outgoing outgoing = { .packet = { .opcode = opcode, .pkey = SV_DEFAULT_PKEY } };

	for (unsigned int i = 0; i < count; i++) {
		if (parts[i].iov_len)
			outgoing.iov[outgoing.iov_count++] = parts[i];
		outgoing.packet.length += (uint32_t)parts[i].iov_len;
	}
	return slot && send_parts(sv_engine_of(shard), slot, &outgoing);
}

bool sv_engine_send_control(struct sv_engine *engine, uint16_t slot, enum sv_control_opcode opcode,
			    const void *payload, uint32_t size)
{
	sv_engine_send_acks(engine);
	return tell(&engine->shard, slot, opcode, &(struct iovec){ (void *)payload, size }, 1);
}

static bool reach(struct sv_qp *qp, struct sv_reason *reason)
{
	if (!qp->path && !sv_path_bind(sv_engine_of(qp->shard), qp, reason))
		return false;
	return qp->path->kind != SV_PATH_DEAD ||
	       sv_because(reason, SV_CAUSE_PEER_GONE, "its process has ended or closed the device");
}

static uint64_t now(struct sv_shard *shard)
{
	(void)shard;
	return sv_now();
}

const struct sv_messenger sv_engine_messenger = { tell, reach, sv_shared_qp_tell_holders, now };
