#include "engine/receive.h"

#include "config/leniency.h"
#include "engine/network.h"
#include "engine/shared_qp.h"
#include "engine/tapping.h"
#include "engine/transmit.h"
#include "transport/transport.h"

/* One batch from one ring. A packet counts as this many bytes more than its payload. */
enum {
	BATCH_BYTES = 128 * 1024,
	PACKET_COST = 4096,
	LARGE_PAYLOAD = 1024,
	STREAM_LOOKAHEAD = 3, /* Cache lines. */
	LOOP_ROUNDS = 16,
	SIBLING_ROUNDS = 64,
};

static void deliver_to_client(struct sv_engine *engine, const struct sv_incoming *incoming)
{
	const struct sv_packet *packet = &incoming->packet;
	bool valid = packet->opcode == SV_OP_CM_CONTROL ||
		     (packet->opcode == (SV_SERVICE_UD | SV_OP_SEND_ONLY) &&
		      packet->qkey == SV_GSI_QKEY);

	if (valid && !engine->client && engine->network && !engine->thread.stopping)
		engine->process->attach_client(engine);
	if (valid && engine->client)
		engine->client->receive(engine->client, incoming);
	else
		sv_count(&engine->shard, SV_COUNTER_MISADDRESSED);
}

static SV_NOINLINE void deliver_management(struct sv_engine *engine,
					   const struct sv_incoming *incoming)
{
	uint8_t opcode = incoming->packet.opcode;

	if (opcode == SV_OP_STRAY && engine->network)
		sv_network_receive_stray(engine, incoming);
	else if (opcode >= SV_OP_XRC_CALL && opcode <= SV_OP_XRC_EVENT)
		sv_shared_qp_receive(engine, incoming);
	else if (opcode == SV_OP_CM_CONTROL || sv_opcode_service(opcode) != SV_SERVICE_CONTROL)
		deliver_to_client(engine, incoming);
	else
		sv_transport_receive(&engine->shard, incoming);
}

static SV_INLINE void count_received(struct sv_engine *engine, const struct sv_packet *packet)
{
	engine->shard.counters[SV_COUNTER_RECEIVED_PACKETS] += sv_packet_count(packet);
	engine->shard.counters[SV_COUNTER_RECEIVED_BYTES] += packet->length;
}

static SV_INLINE void follow_delivery(struct sv_engine *engine, const struct sv_packet *packet)
{
	if (!(sv_packet_flags(packet) & SV_IS_ONE_SIDED))
		return;
	engine->one_sided++;
	if (sv_packet_flags(packet) & SV_IS_LAST)
		engine->reply_wait.due = false;
	/* As on a NIC, a READ normally sees memory as it was before the requests behind it. */
	if (sv_packet_operation(packet) == SV_OPERATION_READ)
		sv_engine_transmit(engine);
}

static SV_INLINE void deliver(struct sv_engine *engine, const struct sv_incoming *incoming)
{
	count_received(engine, &incoming->packet);
	if (sv_unlikely(incoming->packet.dest_qp <= SV_GSI_QPN)) {
		deliver_management(engine, incoming);
		return;
	}
	sv_transport_receive(&engine->shard, incoming);
	follow_delivery(engine, &incoming->packet);
}

static SV_INLINE bool deliver_short(enum sv_instance in, struct sv_engine *engine,
				    const struct sv_incoming *incoming)
{
	if (sv_unlikely(!sv_transport_receive_short(in, &engine->shard, incoming)))
		return false;
	count_received(engine, &incoming->packet);
	follow_delivery(engine, &incoming->packet);
	return true;
}

SV_NOINLINE void sv_engine_deliver_untapped(struct sv_engine *engine,
					    const struct sv_incoming *incoming)
{
	deliver(engine, incoming);
}

SV_FLATTEN void sv_engine_deliver(struct sv_engine *engine, const struct sv_incoming *incoming)
{
	if (sv_device_has_hook(engine->device, SV_HOOK_PACKETS))
		sv_tapping_receive(engine, incoming);
	else
		deliver(engine, incoming);
}

/* Follows a large packet. True if the batch ends here. */
static SV_NOINLINE bool pace(struct sv_inbox *inbox, struct sv_demand demand)
{
	/* A writer that streams is waiting for this room. */
	sv_ring_publish_position(&inbox->reader);
	if (!demand.cq || !sv_is_lenient(&demand.cq->device->config, SV_LENIENCY_PACED_POLLS) ||
	    sv_cq_count(demand.cq) < demand.wanted || demand.cq->placement.shard->armed_cqs)
		return false;
	sv_cq_set_pace(demand.cq, SV_PACE_GAP_DUE);
	return true;
}

static SV_NOINLINE void deliver_ack(struct sv_engine *engine, const struct sv_inbox *inbox,
				    uint64_t ack)
{
	struct sv_incoming incoming = { .slot = inbox->slot };

	sv_ring_unpack_ack(&inbox->reader, ack, &incoming);
	sv_engine_deliver(engine, &incoming);
}

/* These three return the payload's length, or one of the following. */
enum {
	NOT_SHORT = -1,
	GARBAGE = -2
};

static SV_INLINE int32_t receive_short(enum sv_instance in, struct sv_engine *engine,
				       struct sv_inbox *inbox, const struct sv_record *record)
{
	struct sv_incoming incoming;

	if (sv_unlikely(sv_ring_read(in, &inbox->reader, record, &incoming) != SV_RING_PACKET ||
			!deliver_short(in, engine, &incoming)))
		return NOT_SHORT;
	return (int32_t)incoming.packet.length;
}

static SV_FLATTEN int32_t receive_other_short(enum sv_instance in, struct sv_engine *engine,
					      struct sv_inbox *inbox,
					      const struct sv_record *record)
{
	switch (in) {
	case SV_SHORT_SEND_IMM:
		return receive_short(SV_SHORT_SEND_IMM, engine, inbox, record);
	case SV_SHORT_WRITE:
		return receive_short(SV_SHORT_WRITE, engine, inbox, record);
	case SV_SHORT_WRITE_IMM:
		return receive_short(SV_SHORT_WRITE_IMM, engine, inbox, record);
	case SV_SHORT_READ:
		return receive_short(SV_SHORT_READ, engine, inbox, record);
	case SV_SHORT_READ_RESPONSE:
		return receive_short(SV_SHORT_READ_RESPONSE, engine, inbox, record);
	case SV_SHORT_ACK:
		return receive_short(SV_SHORT_ACK, engine, inbox, record);
	case SV_SHORT_DATAGRAM:
		return receive_short(SV_SHORT_DATAGRAM, engine, inbox, record);
	default:
		return NOT_SHORT;
	}
}

static SV_INLINE int32_t receive_any_short(struct sv_engine *engine, struct sv_inbox *inbox,
					   const struct sv_record *record)
{
	enum sv_instance in = sv_record_instance(record);

	if (sv_likely(in == SV_SHORT_SEND))
		return receive_short(SV_SHORT_SEND, engine, inbox, record);
	return sv_is_short(in) ? receive_other_short(in, engine, inbox, record) : NOT_SHORT;
}

static SV_FLATTEN int32_t receive_general(struct sv_engine *engine, struct sv_inbox *inbox,
					  const struct sv_record *record)
{
	struct sv_incoming incoming;
	enum sv_read_result result = sv_ring_read(SV_GENERAL, &inbox->reader, record, &incoming);

	if (result != SV_RING_PACKET)
		return result == SV_RING_GARBAGE ? GARBAGE : 0;
	incoming.slot = inbox->slot;
	sv_engine_deliver(engine, &incoming);
	return (int32_t)incoming.packet.length;
}

static SV_INLINE void receive_carried_ack(struct sv_engine *engine, struct sv_inbox *inbox,
					  const struct sv_record *record, bool hooked)
{
	struct sv_incoming incoming;
	uint64_t ack;

	if (!sv_ring_take_carried_ack(&inbox->reader, record, &ack))
		return;
	sv_ring_unpack_ack(&inbox->reader, ack, &incoming);
	if (sv_unlikely(hooked || !deliver_short(SV_SHORT_ACK, engine, &incoming)))
		deliver_ack(engine, inbox, ack);
}

static SV_INLINE bool receive_batch(struct sv_engine *engine, struct sv_inbox *inbox,
				    struct sv_demand demand, bool hooked)
{
	struct sv_ring_reader *reader = &inbox->reader;
	const struct sv_record *record;
	uint32_t spent = 0;

	if (!sv_ring_peek(reader, &record))
		return false;
	for (;;) {
		receive_carried_ack(engine, inbox, record, hooked);

		int32_t length = hooked ? NOT_SHORT : receive_any_short(engine, inbox, record);

		if (sv_unlikely(length < 0) &&
		    (length = receive_general(engine, inbox, record)) < 0) {
			sv_inbox_refuse(inbox);
			return false;
		}
		sv_ring_advance(reader);
		if (sv_unlikely(length >= LARGE_PAYLOAD) && pace(inbox, demand))
			break;
		if (sv_likely(!sv_ring_peek(reader, &record)) ||
		    (spent += PACKET_COST + (uint32_t)length) >= BATCH_BYTES)
			break;
		sv_ring_prepare_read(reader, STREAM_LOOKAHEAD);
	}
	sv_inbox_finish(inbox);
	return true;
}

static SV_FLATTEN bool receive_records(struct sv_engine *engine, struct sv_inbox *inbox,
				       struct sv_demand demand)
{
	if (sv_device_has_hook(engine->device, SV_HOOK_ANY))
		return receive_batch(engine, inbox, demand, true);
	return receive_batch(engine, inbox, demand, false);
}

bool sv_engine_receive_ring(struct sv_engine *engine, struct sv_inbox *inbox)
{
	bool any = receive_records(engine, inbox, SV_NO_DEMAND);
	uint64_t ack;

	if (!sv_ring_take_held_ack(&inbox->reader, &ack))
		return any;
	deliver_ack(engine, inbox, ack);
	return true;
}

bool sv_engine_receive_rings(struct sv_engine *engine)
{
	bool any = false;

	for (uint32_t rank = 0; rank < sv_shm_inbox_count(&engine->shm); rank++)
		any |= sv_engine_receive_ring(engine, sv_shm_inbox(&engine->shm, rank));
	return any;
}

static SV_NOINLINE bool receive_from_rank(struct sv_engine *engine, uint32_t rank,
					  struct sv_demand demand)
{
	struct sv_shm *shm = &engine->shm;
	bool any = false;

	for (; rank < SV_MIN(sv_shm_inbox_count(shm), SV_SHM_HOT); rank++)
		if (sv_ring_has_record(&sv_shm_inbox(shm, rank)->reader))
			any |= receive_records(engine, sv_shm_inbox(shm, rank), demand);

	uint32_t count = sv_shm_inbox_count(shm);

	if (sv_unlikely(count > SV_SHM_HOT)) {
		any |= receive_records(engine, sv_shm_cold_inbox(shm, count), demand);
		sv_shm_next_cold_turn(shm, count);
	}
	return any;
}

bool sv_engine_receive_polled_rings(struct sv_engine *engine, struct sv_demand demand)
{
	return receive_from_rank(engine, 0, demand);
}

bool sv_engine_receive_unhooked_rings(struct sv_engine *engine, struct sv_demand demand)
{
	struct sv_shm *shm = &engine->shm;
	bool any = sv_likely(sv_shm_inbox_count(shm)) &&
		   receive_batch(engine, sv_shm_inbox(shm, 0), demand, false);

	return (sv_shm_inbox_count(shm) > 1 && receive_from_rank(engine, 1, demand)) || any;
}

static void note_network_use(struct sv_engine *engine)
{
	engine->thread.network_used = true;
	sv_engine_set_left(engine, SV_LEFT_NETWORK, true);
}

bool sv_engine_receive_network(struct sv_engine *engine)
{
	if (!engine->network || !sv_network_receive(engine))
		return false;
	note_network_use(engine);
	return true;
}

bool sv_engine_resume(struct sv_engine *engine)
{
	uint32_t left = sv_engine_left(engine);
	bool any = left & SV_LEFT_READY;

	sv_engine_set_left(engine, SV_LEFT_READY, false);
	if (left & SV_LEFT_HELD_ACK)
		sv_engine_release_ack(engine);
	if (left & SV_LEFT_STALLED)
		any |= sv_path_resume_all(engine);
	return any;
}

bool sv_engine_progress(struct sv_engine *engine)
{
	bool any = sv_engine_resume(engine);

	any |= sv_engine_receive_rings(engine);
	any |= sv_engine_receive_network(engine);
	sv_engine_flush(engine);
	return any;
}

static bool receive_loops(struct sv_engine *engine)
{
	bool any = false;

	for (uint32_t i = 0; i < engine->shm.loop_count; i++)
		any |= receive_records(engine, engine->shm.loops[i], SV_NO_DEMAND);
	return any;
}

/* What a shard sends to itself is delivered before the call that sent it returns. */
static void drain_loops(struct sv_engine *engine)
{
	for (int round = 0; round < LOOP_ROUNDS; round++) {
		if (!receive_loops(engine))
			return;
		sv_path_resume_all(engine);
		sv_engine_transmit(engine);
	}
	sv_engine_hand_over(engine);
}

static void stamp_timers(struct sv_engine *engine)
{
	struct sv_timers *timers = &engine->shard.timers;

	if (sv_timers_need_stamp(timers)) {
		sv_timers_stamp(timers, sv_now());
		sv_engine_wake_by(engine, sv_timers_deadline(timers));
	}
}

SV_NOINLINE void sv_engine_settle(struct sv_engine *engine)
{
	if (engine->to_flush & SV_FLUSH_LOOP)
		drain_loops(engine);
	if (engine->to_flush & SV_FLUSH_NETWORK) {
		sv_path_flush_network(engine);
		note_network_use(engine);
	}
	engine->to_flush &= SV_FLUSH_TIES;
	stamp_timers(engine);
	sv_for_each_engine_in(tied, engine->process, engine->ties)
		stamp_timers(tied);
}

/* Returns the engines that have something to receive afterwards. */
static uint64_t run_sibling(struct sv_engine *engine)
{
	if (sv_unlikely(engine->has_new_sibling) &&
	    atomic_exchange(&engine->has_new_sibling, false))
		sv_shm_accept(&engine->shm);
	sv_engine_receive_rings(engine);
	sv_engine_resume(engine);
	sv_engine_flush(engine);

	uint64_t due =
		engine->siblings_due | (sv_shm_any_input(&engine->shm, false) ? engine->bit : 0);

	engine->siblings_due = 0;
	return due;
}

void sv_engine_run_siblings(struct sv_process *process, uint64_t due, bool all_locked)
{
	for (int round = 0; due && round < SIBLING_ROUNDS; round++) {
		uint64_t later = 0;

		sv_for_each_engine_in(engine, process, due) {
			if (all_locked) {
				later |= run_sibling(engine);
			} else if (sv_engine_enter(engine)) {
				later |= run_sibling(engine);
				sv_unlock(sv_engine_guard(engine));
			} else {
				sv_engine_wake(engine);
			}
		}
		due = later;
	}
	sv_for_each_engine_in(engine, process, due) {
		if (all_locked) {
			sv_engine_wake(engine);
		} else if (sv_engine_enter(engine)) {
			sv_engine_wake(engine);
			sv_unlock(sv_engine_guard(engine));
		}
	}
}

SV_NOINLINE void sv_engine_unlock_and_run_siblings(struct sv_engine *engine)
{
	uint64_t due = engine->siblings_due;

	engine->siblings_due = 0;
	sv_unlock(sv_engine_guard(engine));
	sv_engine_run_siblings(engine->process, due, false);
}
