#include "tap/flow.h"

#include <stdlib.h>

#include "tap/tap.h"

#define SMALLEST_ROOM 64U

_Static_assert(SMALLEST_ROOM << (SV_HELD_CLASSES - 1) >= SV_MAX_BURST, "any burst has a class");

struct sv_held {
	struct sv_list node;
	uint64_t due;
	struct sv_parcel parcel;
	uint8_t payload[];
};

static struct sv_timers *timers_of(const struct sv_lane *lane)
{
	return &lane->tap->shard->timers;
}

/* Room for a payload doubles from one class to the next. */
static unsigned int class_of(const struct sv_parcel *parcel)
{
	unsigned int shift = 0;

	while (SMALLEST_ROOM << shift < parcel->packet.length)
		shift++;
	return shift;
}

static size_t size_of(const struct sv_parcel *parcel)
{
	return sizeof(struct sv_held) + (SMALLEST_ROOM << class_of(parcel));
}

/* Without memory the packet is lost, as a network may lose it. */
static struct sv_held *hold(struct sv_tap *tap, const struct sv_parcel *parcel, uint64_t due)
{
	size_t *bytes = &tap->held_bytes[parcel->is_inbound];
	struct sv_list *spares = &tap->spares[class_of(parcel)];
	struct sv_held *held = NULL;

	if (!sv_list_is_empty(spares))
		held = sv_container_of(sv_list_pop(spares), struct sv_held, node);
	else if (*bytes < 2 * SV_MOST_ON_A_LINK)
		held = malloc(size_of(parcel));
	if (!held)
		return NULL;
	held->due = due;
	held->parcel = *parcel;
	held->parcel.payload = held->payload;
	if (parcel->packet.length)
		memcpy(held->payload, parcel->payload, parcel->packet.length);
	*bytes += size_of(parcel);
	return held;
}

/* malloc() would give a drained queue back to the kernel, and its page faults halve a fast link. */
static void discard(struct sv_tap *tap, struct sv_held *held)
{
	if (!held)
		return;
	tap->held_bytes[held->parcel.is_inbound] -= size_of(&held->parcel);
	sv_list_prepend(&tap->spares[class_of(&held->parcel)], &held->node);
}

void sv_flow_free_spares(struct sv_tap *tap)
{
	for (size_t i = 0; i < SV_COUNT_OF(tap->spares); i++)
		while (!sv_list_is_empty(&tap->spares[i]))
			free(sv_container_of(sv_list_pop(&tap->spares[i]), struct sv_held, node));
}

static void pass(struct sv_lane *lane, const struct sv_parcel *parcel, uint64_t due)
{
	if (!due && sv_list_is_empty(&lane->delayed)) {
		sv_tap_emit(lane->tap, parcel);
		return;
	}

	struct sv_held *held = hold(lane->tap, parcel, due);

	if (!held)
		return;
	if (sv_list_is_empty(&lane->delayed)) {
		uint64_t now = sv_now();

		sv_timer_start(timers_of(lane), &lane->delay, due - SV_MIN(due, now));
	}
	sv_list_append(&lane->delayed, &held->node);
}

static void release_overtaken(struct sv_lane *lane)
{
	struct sv_held *held = lane->overtaken;

	if (!held)
		return;
	sv_timer_stop(timers_of(lane), &lane->reorder);
	lane->overtaken = NULL;
	pass(lane, &held->parcel, held->due);
	discard(lane->tap, held);
}

static void release_delayed(struct sv_lane *lane, uint64_t now)
{
	sv_timer_stop(timers_of(lane), &lane->delay);
	sv_list_for_each_safe(held, &lane->delayed, struct sv_held, node) {
		if (held->due > now) {
			sv_timer_start(timers_of(lane), &lane->delay, held->due - now);
			return;
		}
		sv_list_remove(&held->node);
		sv_tap_emit(lane->tap, &held->parcel);
		discard(lane->tap, held);
	}
}

static void end_reordering(struct sv_timer *timer)
{
	release_overtaken(sv_container_of(timer, struct sv_lane, reorder));
}

static void end_delay(struct sv_timer *timer)
{
	struct sv_lane *lane = sv_container_of(timer, struct sv_lane, delay);

	release_delayed(lane, sv_now());
	lane->tap->ops->relieved(lane->tap);
}

static void release(struct sv_lane *lane)
{
	release_overtaken(lane);
	release_delayed(lane, SV_NEVER);
}

static void drop_all(struct sv_lane *lane)
{
	sv_timer_stop(timers_of(lane), &lane->delay);
	sv_timer_stop(timers_of(lane), &lane->reorder);
	sv_list_for_each_safe(held, &lane->delayed, struct sv_held, node)
		discard(lane->tap, held);
	sv_list_init(&lane->delayed);
	discard(lane->tap, lane->overtaken);
	lane->overtaken = NULL;
}

struct sv_flow *sv_flow_create(struct sv_tap *tap, uint32_t qp_number, uint32_t qp_ordinal)
{
	struct sv_flow *flow = calloc(1, sizeof(*flow));

	if (!flow)
		return NULL;
	flow->tally.qp_number = qp_number;
	flow->tally.qp_ordinal = qp_ordinal;
	for (size_t i = 0; i < SV_COUNT_OF(flow->lanes); i++) {
		flow->lanes[i].tap = tap;
		sv_list_init(&flow->lanes[i].delayed);
		sv_timer_init(&flow->lanes[i].delay, end_delay);
		sv_timer_init(&flow->lanes[i].reorder, end_reordering);
	}
	sv_list_append(&tap->flows, &flow->node);
	return flow;
}

void sv_flow_destroy(struct sv_flow *flow)
{
	release(&flow->lanes[false]);
	drop_all(&flow->lanes[true]);
	sv_list_remove(&flow->node);
	free(flow);
}

void sv_flow_release(struct sv_flow *flow)
{
	release(&flow->lanes[true]);
	release(&flow->lanes[false]);
}

void sv_flow_forked(struct sv_flow *flow)
{
	drop_all(&flow->lanes[false]);
	drop_all(&flow->lanes[true]);
}

void sv_flow_pass(struct sv_flow *flow, const struct sv_parcel *parcel, uint64_t due)
{
	struct sv_lane *lane = &flow->lanes[parcel->is_inbound];

	pass(lane, parcel, due);
	release_overtaken(lane);
}

void sv_flow_pass_second(struct sv_flow *flow, const struct sv_parcel *parcel, uint64_t due,
			 uint64_t patience)
{
	struct sv_lane *lane = &flow->lanes[parcel->is_inbound];

	if (lane->overtaken) {
		sv_flow_pass(flow, parcel, due);
		return;
	}
	lane->overtaken = hold(lane->tap, parcel, due);
	sv_timer_start(timers_of(lane), &lane->reorder, patience);
}
