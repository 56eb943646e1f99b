#include "tap/tap.h"

#include "device/ah.h"
#include "packet/bytes.h"
#include "tap/impair.h"

/* Where a CM datagram has its sender's id, which begins with the sender's slot. */
#define CM_SENDER_OFFSET 24

static void wake_waiting(struct sv_timer *timer)
{
	struct sv_tap *tap = sv_container_of(timer, struct sv_tap, room);

	sv_list_splice(&tap->shard->ready, &tap->waiting);
}

void sv_tap_init(struct sv_tap *tap, struct sv_shard *shard)
{
	tap->device = shard->device;
	tap->shard = shard;
	sv_list_init(&tap->flows);
	sv_list_init(&tap->waiting);
	for (size_t i = 0; i < SV_COUNT_OF(tap->spares); i++)
		sv_list_init(&tap->spares[i]);
	sv_timer_init(&tap->room, wake_waiting);
}

bool sv_tap_is_full(const struct sv_tap *tap)
{
	return tap->held_bytes[false] >=
	       (sv_faults_have(tap->faults, SV_FAULT_LINK) ? SV_MOST_ON_A_LINK : SV_MOST_DELAYED);
}

/* With the network off, the first device's QP 1 serves them all. */
static const struct sv_device *device_of(const struct sv_tap *tap, const struct sv_parcel *parcel)
{
	const struct sv_config *config = &tap->device->config;

	if (parcel->packet.dest_qp != SV_GSI_QPN || config->network)
		return tap->device;

	unsigned int index = sv_port_device_of_gid(parcel->is_inbound ? &parcel->route.dgid
								      : &parcel->route.sgid);

	return index < config->device_count ? tap->devices[index] : tap->device;
}

static bool is_cut_off(const struct sv_tap *tap, const struct sv_parcel *parcel)
{
	const struct sv_device *device = device_of(tap, parcel);

	return device->port_cut || device->removed;
}

static bool is_another_copy(struct sv_tap *tap, const struct sv_parcel *parcel)
{
	uint64_t identity = (uint64_t)parcel->src_qp << 32 | parcel->packet.psn;
	bool repeated = identity == tap->last_multicast;

	if (parcel->packet.dest_qp != SV_MULTICAST_QPN)
		return false;
	tap->last_multicast = identity;
	return repeated;
}

static void deliver(struct sv_tap *tap, const struct sv_parcel *parcel)
{
	const struct sv_incoming incoming = {
		.packet = parcel->packet,
		.payload = parcel->payload,
		.route = parcel->came_with_route ? &parcel->route : NULL,
		.slot = parcel->slot,
	};

	if (parcel->packet.flags & SV_PACKET_CORRUPT) {
		sv_count(tap->shard, SV_COUNTER_BAD_ICRC);
		return;
	}
	sv_timeline_packet(tap->timeline, tap->shard, &parcel->packet, parcel->src_qp, true);
	tap->ops->deliver(tap, &incoming);
}

/* It is in the file before it is on the link, so an answer never precedes it there. */
static void put_on_link(struct sv_tap *tap, const struct sv_parcel *parcel)
{
	if (tap->capture->id && !is_another_copy(tap, parcel))
		sv_capture_add(tap->capture, &parcel->route, parcel->src_qp, &parcel->packet,
			       parcel->payload);
	sv_timeline_packet(tap->timeline, tap->shard, &parcel->packet, parcel->src_qp, false);
	tap->ops->send(tap, parcel);
}

void sv_tap_emit(struct sv_tap *tap, const struct sv_parcel *parcel)
{
	if (!is_cut_off(tap, parcel))
		(parcel->is_inbound ? deliver : put_on_link)(tap, parcel);
	else if (!parcel->is_inbound)
		sv_count(tap->shard, SV_COUNTER_SEND_DISCARDS);
}

static struct sv_flow *flow_at(struct sv_tap *tap, struct sv_flow **place, uint32_t number,
			       uint32_t ordinal)
{
	if (!*place)
		*place = sv_flow_create(tap, number, ordinal);
	return *place;
}

struct sv_flow *sv_tap_flow(struct sv_tap *tap, struct sv_qp *qp)
{
	return flow_at(tap, &qp->flow, qp->number, qp->ordinal);
}

void sv_tap_forget_qp(struct sv_tap *tap, struct sv_qp *qp)
{
	if (qp->flow)
		sv_flow_destroy(qp->flow);
	qp->flow = NULL;
	sv_timeline_forget_qp(tap->timeline, qp);
}

void sv_tap_release_all(struct sv_tap *tap)
{
	sv_list_for_each(flow, &tap->flows, struct sv_flow, node)
		sv_flow_release(flow);
	sv_flow_free_spares(tap);
	sv_timer_stop(&tap->shard->timers, &tap->room);
	wake_waiting(&tap->room);
	sv_table_for_each(qp, &tap->shard->qps, struct sv_qp)
		qp->requester_queued_until = qp->responder_queued_until = 0;
}

void sv_tap_forked(struct sv_tap *tap)
{
	sv_list_for_each(flow, &tap->flows, struct sv_flow, node)
		sv_flow_forked(flow);
}

/* `number` is that of the QP at our end. */
static void take(struct sv_tap *tap, const struct sv_parcel *parcel, uint32_t number)
{
	struct sv_qp *qp = NULL;
	struct sv_flow *flow = NULL;

	if (sv_faults_touch_packets(tap->faults)) {
		if (number == SV_GSI_QPN)
			flow = flow_at(tap, &tap->management, number, 0);
		else if (number == SV_MULTICAST_QPN)
			flow = flow_at(tap, &tap->multicast, number, 0);
		else if ((qp = sv_qp_find(tap->shard, number)))
			flow = sv_tap_flow(tap, qp);
	}
	if (flow)
		sv_impair(flow, device_of(tap, parcel), qp, parcel);
	else
		sv_tap_emit(tap, parcel);
}

static struct sv_parcel parcel_of(const struct sv_tap *tap, const struct sv_outgoing *outgoing,
				  uint16_t slot)
{
	return (struct sv_parcel){
		.packet = outgoing->packet,
		.route = *outgoing->route,
		.payload = tap->staging,
		.src_qp = outgoing->src_qp,
		.slot = slot,
	};
}

bool sv_tap_makes_wait(struct sv_tap *tap, struct sv_qp *qp, const struct sv_outgoing *outgoing)
{
	if (!sv_faults_have(tap->faults, SV_FAULT_LINK) || !sv_tap_flow(tap, qp))
		return false;

	const struct sv_parcel parcel = parcel_of(tap, outgoing, 0);
	uint64_t wait = sv_impair_sender_wait(qp->flow, tap->device, &parcel);

	if (!wait)
		return false;

	uint64_t due = sv_now() + wait;

	sv_list_remove(&qp->ready_node);
	sv_list_append(&tap->waiting, &qp->ready_node);
	if (!tap->room.running || due < tap->room_at) {
		tap->room_at = due;
		sv_timer_start(&tap->shard->timers, &tap->room, wait);
	}
	return true;
}

enum sv_send_result sv_tap_send(struct sv_tap *tap, const struct sv_outgoing *outgoing,
				uint16_t slot)
{
	const struct sv_parcel parcel = parcel_of(tap, outgoing, slot);

	if (!sv_guard_gather(tap->staging, outgoing->iov, outgoing->iov_count))
		return SV_SEND_FAULT;
	/* A CM datagram that came over the network to the wrong process is only being passed on. */
	if (slot && parcel.packet.dest_qp == SV_GSI_QPN &&
	    sv_route_uses_network(&parcel.route, tap->device))
		tap->ops->send(tap, &parcel);
	else
		take(tap, &parcel, outgoing->src_qp);
	return SV_SEND_DONE;
}

static uint32_t sender_of(const struct sv_packet *packet, const struct sv_qp *receiver)
{
	if (sv_opcode_service(packet->opcode) == SV_SERVICE_UD)
		return packet->src_qp;
	return receiver ? receiver->attr.dest_qp_num : 0;
}

/* A packet is captured by its sender, and by its receiver only if that has another file. */
static bool sender_has_captured(struct sv_tap *tap, const struct sv_incoming *incoming,
				uint32_t sender, uint64_t sender_capture)
{
	bool is_cm = incoming->packet.dest_qp == SV_GSI_QPN && incoming->route &&
		     incoming->packet.length >= CM_SENDER_OFFSET + sizeof(uint32_t);

	if (incoming->slot && sender_capture == tap->capture->id)
		return true;
	if (incoming->slot && !is_cm)
		return false;

	const union ibv_gid *gid = &incoming->route->sgid;
	uint16_t slot =
		sv_slot_of(is_cm ? sv_get32(incoming->payload + CM_SENDER_OFFSET) >> 8 : sender);

	return sv_capture_has_sender(tap->capture, gid, slot);
}

/* Shared memory carries no addresses for a connected QP. */
static struct sv_route route_of(const struct sv_tap *tap, const struct sv_incoming *incoming,
				const struct sv_qp *receiver)
{
	const union ibv_gid own = *sv_port_address(&tap->device->port);

	if (incoming->route)
		return *incoming->route;
	if (!receiver || !sv_qp_can_receive(receiver))
		return (struct sv_route){ .sgid = own, .dgid = own, .hop_limit = 1 };

	struct sv_route route = receiver->route;

	route.sgid = receiver->route.dgid;
	route.dgid = receiver->route.sgid;
	return route;
}

void sv_tap_receive(struct sv_tap *tap, const struct sv_incoming *incoming, uint64_t sender_capture)
{
	const struct sv_qp *receiver = sv_qp_find(tap->shard, incoming->packet.dest_qp);
	const struct sv_parcel parcel = {
		.packet = incoming->packet,
		.route = route_of(tap, incoming, receiver),
		.payload = incoming->payload,
		.src_qp = sender_of(&incoming->packet, receiver),
		.slot = incoming->slot,
		.is_inbound = true,
		.came_with_route = incoming->route,
	};

	if (is_cut_off(tap, &parcel))
		return;
	if (tap->capture->id && !sender_has_captured(tap, incoming, parcel.src_qp, sender_capture))
		sv_capture_add(tap->capture, &parcel.route, parcel.src_qp, &parcel.packet,
			       parcel.payload);
	take(tap, &parcel, parcel.packet.dest_qp);
}
