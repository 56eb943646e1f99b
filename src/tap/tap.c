#include "tap/tap.h"

#include <stdlib.h>

#include "device/ah.h"
#include "packet/bytes.h"

#define MOST_HELD_BYTES ((size_t)16 << 20)
/* Where a CM datagram has its sender's id, which begins with the sender's slot. */
#define CM_SENDER_OFFSET 24

struct sv_held {
	struct sv_list node;
	uint64_t due;
	struct sv_parcel parcel;
	uint8_t payload[];
};

void sv_tap_init(struct sv_tap *tap, struct sv_shard *shard)
{
	tap->device = shard->device;
	tap->shard = shard;
	sv_list_init(&tap->flows);
}

bool sv_tap_is_full(const struct sv_tap *tap)
{
	return tap->held_bytes >= MOST_HELD_BYTES;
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

/* It is in the file before it is on the link, so an answer never precedes it there. */
static void emit(struct sv_tap *tap, const struct sv_parcel *parcel)
{
	if (tap->device->port_cut) {
		sv_count(tap->shard, SV_COUNTER_SEND_DISCARDS);
		return;
	}
	if (tap->capture->id && !is_another_copy(tap, parcel))
		sv_capture_add(tap->capture, &parcel->route, parcel->src_qp, &parcel->packet,
			       parcel->payload);
	tap->send(tap, parcel);
}

static size_t size_of(const struct sv_parcel *parcel)
{
	return sizeof(struct sv_held) + parcel->packet.length;
}

/* Without memory the packet is lost, as a network may lose it. */
static struct sv_held *hold(struct sv_tap *tap, const struct sv_parcel *parcel)
{
	struct sv_held *held = malloc(size_of(parcel));

	if (!held)
		return NULL;
	held->parcel = *parcel;
	held->parcel.payload = memcpy(held->payload, parcel->payload, parcel->packet.length);
	tap->held_bytes += size_of(parcel);
	return held;
}

static void discard(struct sv_tap *tap, struct sv_held *held)
{
	if (held)
		tap->held_bytes -= size_of(&held->parcel);
	free(held);
}

static void delay(struct sv_flow *flow, const struct sv_parcel *parcel, uint64_t time)
{
	struct sv_held *held = hold(flow->tap, parcel);

	if (!held)
		return;
	held->due = sv_now() + time;
	if (sv_list_is_empty(&flow->delayed))
		sv_timer_start(&flow->tap->shard->timers, &flow->delay, time);
	sv_list_append(&flow->delayed, &held->node);
}

static void pass(struct sv_flow *flow, const struct sv_parcel *parcel)
{
	if (sv_list_is_empty(&flow->delayed))
		emit(flow->tap, parcel);
	else
		delay(flow, parcel, 0);
}

static void release_overtaken(struct sv_flow *flow)
{
	struct sv_held *held = flow->overtaken;

	if (!held)
		return;
	sv_timer_stop(&flow->tap->shard->timers, &flow->reorder);
	flow->overtaken = NULL;
	pass(flow, &held->parcel);
	discard(flow->tap, held);
}

static void release_delayed(struct sv_flow *flow, uint64_t now)
{
	struct sv_timers *timers = &flow->tap->shard->timers;

	sv_timer_stop(timers, &flow->delay);
	sv_list_for_each_safe(held, &flow->delayed, struct sv_held, node) {
		if (held->due > now) {
			sv_timer_start(timers, &flow->delay, held->due - now);
			return;
		}
		sv_list_remove(&held->node);
		emit(flow->tap, &held->parcel);
		discard(flow->tap, held);
	}
}

static void end_reordering(struct sv_timer *timer)
{
	release_overtaken(sv_container_of(timer, struct sv_flow, reorder));
}

static void end_delay(struct sv_timer *timer)
{
	struct sv_flow *flow = sv_container_of(timer, struct sv_flow, delay);

	release_delayed(flow, sv_now());
	flow->tap->relieved(flow->tap);
}

static void release(struct sv_flow *flow)
{
	release_overtaken(flow);
	release_delayed(flow, SV_NEVER);
}

struct sv_flow *sv_tap_flow(struct sv_tap *tap, struct sv_qp *qp)
{
	struct sv_flow **place = qp ? &qp->flow : &tap->management;
	struct sv_flow *flow = *place;

	if (flow || !(flow = *place = calloc(1, sizeof(*flow))))
		return flow;
	flow->tap = tap;
	flow->tally.qp_number = qp ? qp->number : SV_GSI_QPN;
	flow->tally.qp_ordinal = qp ? qp->ordinal : 0;
	sv_list_init(&flow->delayed);
	sv_timer_init(&flow->delay, end_delay);
	sv_timer_init(&flow->reorder, end_reordering);
	sv_list_append(&tap->flows, &flow->node);
	return flow;
}

void sv_tap_forget_qp(struct sv_qp *qp)
{
	if (!qp->flow)
		return;
	release(qp->flow);
	sv_list_remove(&qp->flow->node);
	free(qp->flow);
	qp->flow = NULL;
}

void sv_tap_release_all(struct sv_tap *tap)
{
	sv_list_for_each(flow, &tap->flows, struct sv_flow, node)
		release(flow);
}

void sv_tap_forked(struct sv_tap *tap)
{
	sv_list_for_each(flow, &tap->flows, struct sv_flow, node) {
		sv_list_for_each_safe(held, &flow->delayed, struct sv_held, node)
			discard(tap, held);
		sv_list_init(&flow->delayed);
		discard(tap, flow->overtaken);
		flow->overtaken = NULL;
	}
}

static void apply(struct sv_flow *flow, struct sv_parcel *parcel, const struct sv_rule *rule)
{
	sv_log(&flow->tap->device->log, SV_LOG_INFO,
	       "qp %#x: %s with PSN %#x is struck by the fault %s", parcel->src_qp,
	       sv_opcode_name(parcel->packet.opcode), parcel->packet.psn, rule->text);
	if (rule->kind == SV_FAULT_DROP)
		return;
	if (rule->kind == SV_FAULT_REORDER && !flow->overtaken) {
		flow->overtaken = hold(flow->tap, parcel);
		sv_timer_start(&flow->tap->shard->timers, &flow->reorder, rule->duration);
		return;
	}
	if (rule->kind == SV_FAULT_CORRUPT)
		parcel->packet.flags |= SV_PACKET_CORRUPT;
	if (rule->kind == SV_FAULT_DUPLICATE)
		pass(flow, parcel);
	if (rule->kind == SV_FAULT_DELAY)
		delay(flow, parcel, rule->duration);
	else
		pass(flow, parcel);
	release_overtaken(flow);
}

static void send_run(struct sv_flow *flow, const struct sv_parcel *burst, uint32_t first,
		     uint32_t count, const struct sv_fault *fault)
{
	struct sv_parcel run = *burst;

	if (!count)
		return;
	run.packet = sv_packet_slice(&burst->packet, first, count);
	run.payload += first << burst->packet.mtu_shift;
	if (fault) {
		apply(flow, &run, &fault->rule);
	} else {
		pass(flow, &run);
		release_overtaken(flow);
	}
}

/* Faults strike single packets. Those between them stay together as bursts. */
static void send_with_faults(struct sv_flow *flow, const struct sv_parcel *burst)
{
	uint32_t count = sv_packet_count(&burst->packet);
	uint32_t unsent = 0;
	uint64_t now = sv_now();

	for (uint32_t i = 0; i < count; i++) {
		uint8_t opcode = sv_packet_slice(&burst->packet, i, 1).opcode;
		const struct sv_fault *fault =
			sv_faults_strike_packet(flow->tap->faults, &flow->tally, opcode, now);

		if (!fault && !flow->overtaken)
			continue;
		send_run(flow, burst, unsent, i - unsent, NULL);
		send_run(flow, burst, i, 1, fault);
		unsent = i + 1;
	}
	send_run(flow, burst, unsent, count - unsent, NULL);
}

enum sv_send_result sv_tap_send(struct sv_tap *tap, const struct sv_outgoing *outgoing,
				uint16_t slot)
{
	const struct sv_parcel parcel = {
		.packet = outgoing->packet,
		.route = *outgoing->route,
		.payload = tap->staging,
		.src_qp = outgoing->src_qp,
		.slot = slot,
	};
	struct sv_flow *flow = NULL;

	if (!sv_guard_gather(tap->staging, outgoing->iov, outgoing->iov_count))
		return SV_SEND_FAULT;
	if (sv_faults_touch_packets(tap->faults))
		flow = sv_tap_flow(tap, sv_qp_find(tap->shard, outgoing->src_qp));
	/* A CM datagram that came over the network to the wrong process is only being passed on. */
	if (slot && parcel.packet.dest_qp == SV_GSI_QPN &&
	    sv_route_uses_network(&parcel.route, tap->device))
		tap->send(tap, &parcel);
	else if (flow)
		send_with_faults(flow, &parcel);
	else
		emit(tap, &parcel);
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

bool sv_tap_receive(struct sv_tap *tap, const struct sv_incoming *incoming, uint64_t sender_capture)
{
	if (tap->device->port_cut)
		return false;
	if (!tap->capture->id)
		return true;

	const struct sv_qp *receiver = sv_qp_find(tap->shard, incoming->packet.dest_qp);
	uint32_t sender = sender_of(&incoming->packet, receiver);

	if (sender_has_captured(tap, incoming, sender, sender_capture))
		return true;

	const struct sv_route route = route_of(tap, incoming, receiver);

	sv_capture_add(tap->capture, &route, sender, &incoming->packet, incoming->payload);
	return true;
}
