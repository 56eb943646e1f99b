#include "strict/staging.h"

#include <stdlib.h>
#include <string.h>

#include "check/landings.h"
#include "transport/reply.h"
#include "transport/responder.h"

#define DATA_DELAY (20 * SV_MILLISECOND)

enum {
	MOST_STAGES = 256,
	MOST_STAGED_BYTES = 8 << 20,
	MOST_DATA_TIMEOUTS = 4,
	EARLY_TAIL = 8, /* The bytes of a WRITE that pass the others. */
};

struct stage {
	struct sv_list node;
	struct sv_qp *qp;
	enum sv_landing_kind kind;
	uint32_t index;
	struct iovec place;
	uint8_t data[];
};

typedef bool selector(const struct stage *stage, const void *argument);

static void let_ack_go(struct sv_qp *qp)
{
	qp->strict->holds_ack = false;
	sv_timer_stop(&qp->shard->timers, &qp->strict->write_timer);
	if (qp->responder.syndrome)
		sv_responder_schedule_ack(qp);
}

/* Memory that has gone meanwhile is the checker's to find: the completion has been made. */
static void land(struct sv_strict *strict, struct stage *stage)
{
	struct sv_qp *qp = stage->qp;

	if (qp->device->checker)
		sv_check_before_landing(qp->device, &stage->place, NULL);
	sv_guard_write(stage->place.iov_base, stage->data, stage->place.iov_len, SV_CACHE_LINE);
	if (stage->kind == SV_LANDS_WRITE)
		let_ack_go(qp);
	strict->stage_count--;
	strict->staged_bytes -= stage->place.iov_len;
	sv_list_remove(&stage->node);
	free(stage);
}

static void land_some(struct sv_strict *strict, selector *is_chosen, const void *argument)
{
	sv_list_for_each_safe(stage, &strict->stages, struct stage, node)
		if (!is_chosen || is_chosen(stage, argument))
			land(strict, stage);
}

void sv_staging_land_all(struct sv_strict *strict)
{
	land_some(strict, NULL, NULL);
}

static bool is_write_of(const struct stage *stage, const void *qp)
{
	return stage->qp == qp && stage->kind == SV_LANDS_WRITE;
}

static bool is_data_of(const struct stage *stage, const void *qp)
{
	return stage->qp == qp && stage->kind != SV_LANDS_WRITE;
}

static bool is_response_of(const struct stage *stage, const void *qp)
{
	return stage->qp == qp && stage->kind == SV_LANDS_RESPONSE;
}

static bool is_polled(const struct stage *stage, const void *qp)
{
	return is_data_of(stage, qp) && sv_landing_is_polled(qp, stage->kind, stage->index);
}

void sv_staging_land_responses(struct sv_qp *qp)
{
	land_some(qp->device->strict, is_response_of, qp);
}

void sv_staging_land_polled(struct sv_qp *qp)
{
	if (!qp->strict)
		return;
	land_some(qp->device->strict, is_polled, qp);
	sv_list_for_each(stage, &qp->device->strict->stages, struct stage, node)
		if (is_data_of(stage, qp))
			return;
	sv_timer_stop(&qp->shard->timers, &qp->strict->data_timer);
}

static void end_data_delay(struct sv_timer *timer)
{
	struct sv_strict_qp *state = sv_container_of(timer, struct sv_strict_qp, data_timer);

	state->data_timeouts++;
	land_some(state->qp->device->strict, is_data_of, state->qp);
}

static void end_write_delay(struct sv_timer *timer)
{
	struct sv_qp *qp = sv_container_of(timer, struct sv_strict_qp, write_timer)->qp;

	land_some(qp->device->strict, is_write_of, qp);
	let_ack_go(qp);
}

void sv_staging_init(struct sv_strict_qp *state)
{
	sv_timer_init(&state->data_timer, end_data_delay);
	sv_timer_init(&state->write_timer, end_write_delay);
}

static bool overlaps_a_stage(const struct sv_strict *strict, const void *start, uint64_t length)
{
	sv_list_for_each(stage, &strict->stages, const struct stage, node)
		if (sv_ranges_overlap((uintptr_t)start, length, (uintptr_t)stage->place.iov_base,
				      stage->place.iov_len))
			return true;
	return false;
}

/* So no two stages ever overlap, and they may land in any order. */
static void make_way(struct sv_strict *strict, const struct iovec *iov, unsigned int count)
{
	for (unsigned int i = 0; i < count; i++) {
		if (overlaps_a_stage(strict, iov[i].iov_base, iov[i].iov_len)) {
			sv_staging_land_all(strict);
			return;
		}
	}
}

void sv_staging_note_arrival(struct sv_device *device, struct sv_qp *qp,
			     const struct sv_packet *packet)
{
	enum sv_operation operation = sv_packet_operation(packet);

	if (sv_packet_flags(packet) & SV_IS_RESPONSE)
		return;
	if (operation != SV_OPERATION_WRITE || (sv_packet_flags(packet) & SV_HAS_IMM))
		land_some(device->strict, is_write_of, qp);
	if (!sv_operation_is_answered(operation))
		return;

	const struct sv_key *key = sv_key_find(device, packet->rkey);

	if (!key)
		return;

	const struct iovec source = {
		sv_key_memory(key, packet->va),
		operation == SV_OPERATION_READ ? packet->dma_length : sizeof(uint64_t),
	};

	make_way(device->strict, &source, 1);
}

bool sv_staging_may_acknowledge(struct sv_qp *qp)
{
	return !qp->strict || !qp->strict->holds_ack || !sv_qp_can_receive(qp);
}

/* Keeps the bytes, or with no room writes them. False if the memory is gone. */
static bool keep(const struct sv_landing *landing, struct iovec place, const uint8_t *data,
		 bool garbles)
{
	struct sv_strict *strict = landing->device->strict;
	struct stage *stage = NULL;
	uint8_t last;

	if (place.iov_base == SV_IOV_VOID || !place.iov_len)
		return true;
	if (!sv_guard_copy(&last, (uint8_t *)place.iov_base + place.iov_len - 1, 1))
		return false;
	if (strict->stage_count < MOST_STAGES && strict->staged_bytes < MOST_STAGED_BYTES)
		stage = malloc(sizeof(*stage) + place.iov_len);
	if (!stage)
		return sv_guard_write(place.iov_base, data, place.iov_len, SV_CACHE_LINE);
	*stage = (struct stage){ .qp = landing->qp,
				 .kind = landing->kind,
				 .index = sv_landing_index(landing),
				 .place = place };
	if (garbles)
		sv_guard_copy(place.iov_base, memset(stage->data, SV_GARBAGE, place.iov_len),
			      place.iov_len);
	memcpy(stage->data, data, place.iov_len);
	sv_list_append(&strict->stages, &stage->node);
	strict->stage_count++;
	strict->staged_bytes += place.iov_len;
	return true;
}

static void note_data(const struct sv_landing *landing, enum sv_quirk_id id)
{
	struct sv_qp *qp = landing->qp;

	if (!sv_has_quirk(&landing->device->config, id))
		return;
	if (landing->kind == SV_LANDS_RESPONSE)
		sv_strict_note_send(qp, id, qp->sq.done);
	else
		sv_strict_note(qp->device, id, sv_check_origin_of_receive(qp),
			       "a receive of qp @%u", qp->ordinal);
}

static bool stage_data(const struct sv_landing *landing)
{
	const struct sv_config *config = &landing->device->config;
	struct sv_qp *qp = landing->qp;
	const uint8_t *data = landing->data;
	bool garbles = sv_has_quirk(config, SV_QUIRK_BUFFER_GARBAGE);

	if (!(garbles || sv_has_quirk(config, SV_QUIRK_LATE_DATA)) || !sv_qp_counts_polls(qp) ||
	    qp->strict->data_timeouts >= MOST_DATA_TIMEOUTS)
		return sv_land_directly(landing);
	note_data(landing, SV_QUIRK_LATE_DATA);
	note_data(landing, SV_QUIRK_BUFFER_GARBAGE);
	if (!qp->strict->data_timer.running)
		sv_timer_start(&qp->shard->timers, &qp->strict->data_timer, DATA_DELAY);
	for (unsigned int i = 0; i < landing->count; data += landing->iov[i++].iov_len)
		if (!keep(landing, landing->iov[i], data, garbles))
			return false;
	return true;
}

/* Returns the delay, or 0, and the quirk in *id. */
static uint64_t choose_for_write(const struct sv_landing *landing, enum sv_quirk_id *id)
{
	static const enum sv_quirk_id ids[] = { SV_QUIRK_ACK_PASSES_DATA, SV_QUIRK_RELAXED_ORDERING,
						SV_QUIRK_UNORDERED_BYTES,
						SV_QUIRK_WRITE_PASSES_WRITE };
	const struct sv_qp *qp = landing->qp;

	for (size_t i = 0; i < SV_COUNT_OF(ids); i++) {
		uint64_t delay =
			sv_strict_delay(qp->device, ids[i], qp->ordinal, qp->responder.msn);

		*id = ids[i];
		if (delay && (*id != SV_QUIRK_RELAXED_ORDERING ||
			      sv_key_find(qp->device, landing->rkey)->relaxed))
			return delay;
	}
	return 0;
}

static bool stage_write(const struct sv_landing *landing)
{
	struct sv_qp *qp = landing->qp;
	struct sv_strict_qp *state = qp->strict;
	struct iovec place = *landing->iov;
	enum sv_quirk_id id;
	uint64_t delay = choose_for_write(landing, &id);

	/* The WRITEs behind a staged one pass it. */
	if (!delay || landing->has_immediate ||
	    (state->write_timer.running && state->staged_write != qp->responder.msn))
		return sv_land_directly(landing);
	if (!state->write_timer.running)
		sv_timer_start(&qp->shard->timers, &state->write_timer, delay);
	state->staged_write = qp->responder.msn;
	state->holds_ack = id != SV_QUIRK_ACK_PASSES_DATA;
	sv_strict_note(qp->device, id, qp->object.origin, "a WRITE that qp @%u received",
		       qp->ordinal);

	bool splits =
		id == SV_QUIRK_UNORDERED_BYTES || (id == SV_QUIRK_RELAXED_ORDERING && delay % 2);
	uintptr_t end = (uintptr_t)place.iov_base + place.iov_len;
	/* No aligned word is torn. */
	size_t early =
		splits && landing->is_last ? SV_MIN(place.iov_len, (end - 1) % EARLY_TAIL + 1) : 0;

	place.iov_len -= early;
	return keep(landing, place, landing->data, false) &&
	       sv_guard_write((uint8_t *)place.iov_base + place.iov_len,
			      landing->data + place.iov_len, early, early);
}

bool sv_staging_land(const struct sv_landing *landing)
{
	if (!landing->qp || !landing->qp->strict)
		return sv_land_directly(landing);
	return landing->kind == SV_LANDS_WRITE ? stage_write(landing) : stage_data(landing);
}

void sv_staging_make_way(const struct sv_landing *landing)
{
	make_way(landing->device->strict, landing->iov, landing->count);
}
