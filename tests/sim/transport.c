/*
 * Two transports over a seeded link that drops, repeats and reorders, on a simulated clock.
 * Each side sends the other a random mix of operations, which must arrive once, in order and
 * intact.
 */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>

#include <cmocka.h>

#include "link/link.h"
#include "support/instances.h"
#include "transport/retry.h"
#include "transport/state.h"
#include "transport/transport.h"
#include "transport/window.h"

enum {
	MESSAGES = 200,
	AREA = 80 * 1024,
	DEPTH = 16,
	SEEDS = 12,
	CQ_SIZE = 64,
	KEY = 0x100,
	INLINE_ROOM = 2 * sizeof(struct ibv_sge),
	RECORDED = 256, /* Bytes of a payload. */
};

#define LATENCY (10 * SV_MICROSECOND)
#define TIME_LIMIT (600 * SV_SECOND)

struct conditions {
	bool network; /* Single packets and a window; otherwise bursts and probes. */
	unsigned int drop_percent;
	unsigned int repeat_percent;
	unsigned int reorder_percent;
	bool general_only;
	FILE *record; /* Of every packet and completion, or NULL. */
};

struct memory {
	uint8_t source[2 * AREA];     /* Never changes. */
	uint8_t results[DEPTH][AREA]; /* Of this side's READs and atomics. */
	uint8_t receives[DEPTH][AREA];
	uint8_t written[2 * DEPTH][AREA];
	uint64_t counter;
};

struct message {
	enum ibv_wr_opcode opcode;
	uint32_t length;
	uint32_t offset; /* In a source area. */
};

struct side {
	struct sv_device device;
	struct sv_shard shard;
	struct sv_file file;
	struct sv_pd pd;
	struct sv_key key;
	struct sv_cq cq;
	struct sv_qp qp;
	struct sv_window window;
	struct sv_cqe entries[CQ_SIZE];
	struct memory memory;
	struct message plan[MESSAGES];
	uint32_t posted;
	uint32_t completed;
	uint32_t arrived; /* The peer's messages before this one need no further receive. */
	uint64_t additions;
	struct side *peer;
	struct world *world;
};

struct flight {
	struct sv_timer arrival;
	struct side *to;
	uint8_t mtu_shift;
	uint32_t length;
	uint8_t bytes[];
};

struct world {
	struct conditions conditions;
	struct driver driver;
	unsigned short seed[3];
	uint64_t now;
	struct sv_timers flights;
	struct side sides[2];
};

static uint32_t pick(struct world *world, uint32_t limit)
{
	return (uint32_t)nrand48(world->seed) % limit;
}

static bool chance(struct world *world, unsigned int percent)
{
	return pick(world, 100) < percent;
}

static void record(const struct world *world, const void *data, size_t size)
{
	if (world->conditions.record)
		assert_int_equal(fwrite(data, 1, size, world->conditions.record), size);
}

static void arrive(struct sv_timer *timer)
{
	struct flight *flight = sv_container_of(timer, struct flight, arrival);
	struct sv_incoming incoming = { .slot = flight->to->peer->shard.slot };
	size_t header_size =
		sv_packet_read_headers(&incoming.packet, flight->bytes, SV_MAX_HEADER_SIZE);

	assert_true(header_size);
	incoming.packet.length = flight->length;
	incoming.packet.mtu_shift = flight->mtu_shift;
	incoming.payload = flight->bytes + header_size;
	driver_receive(&flight->to->world->driver, &flight->to->shard, &incoming);
	free(flight);
}

static void launch(struct side *from, const struct sv_packet *packet, const uint8_t *payload,
		   uint64_t extra_delay)
{
	struct world *world = from->world;
	struct flight *flight = calloc(1, sizeof(*flight) + SV_MAX_HEADER_SIZE + packet->length);

	assert_non_null(flight);
	flight->to = from->peer;
	flight->length = packet->length;
	flight->mtu_shift = world->conditions.network ? 0 : packet->mtu_shift;
	memcpy(flight->bytes + sv_packet_write_headers(packet, flight->bytes), payload,
	       packet->length);
	record(world, flight->bytes, SV_MAX_HEADER_SIZE + SV_MIN(packet->length, RECORDED));
	sv_timer_init(&flight->arrival, arrive);
	/* A nanosecond for each packet keeps those that are not delayed in order. */
	sv_timer_start(&world->flights, &flight->arrival, LATENCY + extra_delay);
	sv_timers_stamp(&world->flights, ++world->now);
}

/* Bursts are cut at random, so that repeats overlap what has arrived in every way. */
static void send_through_faults(struct side *from, const struct sv_outgoing *outgoing)
{
	struct world *world = from->world;
	const struct conditions *conditions = &world->conditions;
	const struct sv_packet *burst = &outgoing->packet;
	static uint8_t payload[SV_MAX_BURST];

	assert_true(sv_guard_gather(payload, outgoing->iov, outgoing->iov_count));
	for (uint32_t first = 0, count; first < sv_packet_count(burst); first += count) {
		count = conditions->network ? 1 : 1 + pick(world, sv_packet_count(burst) - first);

		const struct sv_packet slice = sv_packet_slice(burst, first, count);
		unsigned int copies = chance(world, conditions->drop_percent)
					      ? 0
					      : 1 + chance(world, conditions->repeat_percent);

		while (copies--)
			launch(from, &slice, payload + (first << burst->mtu_shift),
			       chance(world, conditions->reorder_percent) ? pick(world, 3 * LATENCY)
									  : 0);
	}
}

static bool tell(struct sv_shard *shard, uint16_t slot, enum sv_control_opcode opcode,
		 const struct iovec *parts, unsigned int count)
{
	struct side *from = sv_container_of(shard, struct side, shard);
	const struct sv_packet packet = { .opcode = opcode, .length = (uint32_t)parts->iov_len };

	assert_int_equal(slot, from->peer->shard.slot);
	assert_int_equal(count, 1);
	launch(from, &packet, parts->iov_base, 0);
	return true;
}

static bool reach(struct sv_qp *qp, struct sv_reason *reason)
{
	(void)qp;
	(void)reason;
	return true;
}

static uint64_t now(struct sv_shard *shard)
{
	return sv_container_of(shard, struct side, shard)->world->now;
}

static void transmit(struct side *side)
{
	struct sv_shard *shard = &side->shard;
	struct driver *driver = &side->world->driver;
	struct sv_outgoing outgoing;

	while (!sv_list_is_empty(&shard->acking) || !sv_list_is_empty(&shard->ready)) {
		if (!sv_list_is_empty(&shard->acking)) {
			sv_list_pop(&shard->acking);
			if (driver_take_ack(driver, &side->qp, &outgoing))
				send_through_faults(side, &outgoing);
			continue;
		}
		sv_list_pop(&shard->ready);
		if (driver_next(driver, &side->qp, &outgoing)) {
			send_through_faults(side, &outgoing);
			driver_sent(driver, &side->qp, &outgoing);
			sv_qp_wake(&side->qp);
		}
	}
	sv_timers_stamp(&shard->timers, side->world->now);
}

/* Regions are based at zero, so that two worlds give the same packets. */
static uint64_t address_of(const struct side *side, const void *memory)
{
	return (uintptr_t)memory - (uintptr_t)&side->memory;
}

static struct ibv_sge sge_of(const struct side *side, const void *memory, uint32_t length)
{
	return (struct ibv_sge){ address_of(side, memory), length, KEY };
}

static void post_send(struct side *side)
{
	uint32_t index = side->posted++;
	const struct message *message = &side->plan[index];
	struct memory *remote = &side->peer->memory;
	struct sv_send_wqe *wqe = sv_send_queue_at(&side->qp.sq, side->qp.sq.posted++);
	bool gathers = sv_wr_infos[message->opcode].traits & SV_WR_GATHERS;
	uint8_t *local = gathers ? side->memory.source + message->offset
				 : side->memory.results[index % DEPTH];
	const void *target = message->opcode == IBV_WR_RDMA_READ ? remote->source + message->offset
			     : gathers ? remote->written[index % (2 * DEPTH)]
				       : (void *)&remote->counter;
	bool is_whole = chance(side->world, 50);
	uint32_t cut = is_whole ? message->length : pick(side->world, message->length + 1);

	*wqe = (struct sv_send_wqe){
		.wr_id = index,
		.length = message->length,
		.opcode = message->opcode,
		.flags = IBV_SEND_SIGNALED | (chance(side->world, 10) ? IBV_SEND_FENCE : 0),
		.sge_count = is_whole ? 1 : 2,
		.immediate = index,
		.remote = { .address = address_of(side->peer, target), .swap_add = 1, .rkey = KEY },
	};
	wqe->sge[0] = sge_of(side, local, cut);
	wqe->sge[1] = sge_of(side, local + cut, message->length - cut);
	if (gathers && message->length <= INLINE_ROOM && chance(side->world, 50)) {
		wqe->flags |= IBV_SEND_INLINE;
		memcpy(wqe->sge, local, message->length);
	}
	side->qp.sq.in_use++;
	sv_qp_wake(&side->qp);
}

static void post_receive(struct side *side)
{
	struct sv_recv_queue *queue = &side->qp.rq;
	uint32_t buffer = queue->posted % DEPTH;
	const struct ibv_sge sge = sge_of(side, side->memory.receives[buffer], AREA);

	sv_recv_wqe_fill(sv_recv_queue_at(queue, queue->posted++), buffer, &sge, 1);
	queue->in_use++;
}

static void check_send(struct side *side, const struct ibv_wc *wc)
{
	const struct message *message = &side->plan[side->completed];
	const uint8_t *result = side->memory.results[side->completed % DEPTH];

	assert_int_equal(wc->wr_id, side->completed++);
	if (message->opcode == IBV_WR_RDMA_READ) {
		assert_true(!memcmp(result, side->peer->memory.source + message->offset,
				    message->length));
	} else if (message->opcode == IBV_WR_RDMA_WRITE) {
		assert_true(!memcmp(side->peer->memory.written[wc->wr_id % (2 * DEPTH)],
				    side->memory.source + message->offset, message->length));
	} else if (message->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		assert_memory_equal(result, &side->additions, sizeof(side->additions));
		side->additions++;
	}
}

static void skip_one_sided(struct side *side)
{
	while (side->arrived < MESSAGES &&
	       !(sv_wr_infos[side->peer->plan[side->arrived].opcode].traits & SV_WR_MAY_SOLICIT))
		side->arrived++;
}

static void check_receive(struct side *side, const struct ibv_wc *wc)
{
	skip_one_sided(side);

	const struct message *message = &side->peer->plan[side->arrived];
	const uint8_t *data = message->opcode != IBV_WR_RDMA_WRITE_WITH_IMM
				      ? side->memory.receives[wc->wr_id]
				      : side->memory.written[side->arrived % (2 * DEPTH)];

	assert_int_equal(be32toh(wc->imm_data), message->opcode == IBV_WR_SEND ? 0 : side->arrived);
	assert_int_equal(wc->byte_len, message->length);
	assert_true(!memcmp(data, side->peer->memory.source + message->offset, message->length));
	side->arrived++;
}

/* Receives come slowly, so that some messages meet an RNR NAK. */
static void run_program(struct side *side)
{
	while (sv_cq_count(&side->cq)) {
		const struct ibv_wc wc = sv_cq_take(&side->cq)->wc;

		record(side->world, &wc, offsetof(struct ibv_wc, dlid_path_bits));
		assert_int_equal(wc.status, IBV_WC_SUCCESS);
		if (wc.opcode & IBV_WC_RECV)
			check_receive(side, &wc);
		else
			check_send(side, &wc);
	}
	while (side->posted < MESSAGES && side->qp.sq.in_use < DEPTH)
		post_send(side);
	if (side->qp.rq.in_use < DEPTH && chance(side->world, 20))
		post_receive(side);
	transmit(side);
}

static void make_plan(struct side *side)
{
	static const enum ibv_wr_opcode opcodes[] = {
		IBV_WR_SEND,	      IBV_WR_RDMA_WRITE,
		IBV_WR_SEND_WITH_IMM, IBV_WR_RDMA_WRITE_WITH_IMM,
		IBV_WR_RDMA_READ,     IBV_WR_ATOMIC_FETCH_AND_ADD
	};
	struct world *world = side->world;

	for (size_t i = 0; i < sizeof(side->memory.source); i++)
		side->memory.source[i] = (uint8_t)pick(world, 256);
	for (struct message *message = side->plan; message < side->plan + MESSAGES; message++) {
		const uint32_t lengths[] = { 0, pick(world, 64), 1024 * pick(world, 5),
					     pick(world, 9000), pick(world, AREA) };

		message->opcode = opcodes[pick(world, SV_COUNT_OF(opcodes))];
		message->offset = pick(world, AREA);
		message->length = message->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD
					  ? sizeof(uint64_t)
					  : lengths[pick(world, SV_COUNT_OF(lengths))];
	}
}

static void build_device(struct side *side, uint16_t slot)
{
	static const struct sv_messenger messenger = { .tell = tell, .reach = reach, .now = now };
	static struct sv_config config;

	sv_config_defaults(&config);
	sv_device_init(&side->device, &config, 0);
	sv_shard_init(&side->shard, &side->device);
	side->shard.slot = slot;
	side->shard.messenger = &messenger;
	side->file.device = &side->device;
	side->key = (struct sv_key){
		.access = SV_ACCESS_LOCAL | IBV_ACCESS_LOCAL_WRITE | SV_ACCESS_REMOTE,
		.domain = &side->pd,
		.value = KEY,
		.lkey = KEY,
		.length = sizeof(side->memory),
		.host = (uintptr_t)&side->memory,
	};
	assert_int_equal(sv_table_reserve(&side->device.keys), 0);
	assert_true(sv_table_insert(&side->device.keys, KEY >> SV_KEY_TAG_BITS, &side->key));
	side->cq.device = &side->device;
	side->cq.placement.shard = &side->shard;
	side->cq.entries = side->entries;
	side->cq.mask = CQ_SIZE - 1;
	side->cq.capacity = CQ_SIZE;
}

static void build_qp(struct side *side)
{
	struct sv_qp *qp = &side->qp;

	sv_qp_init(qp, &side->shard, IBV_QPT_RC);
	sv_retry_init(qp);
	qp->number = (uint32_t)side->shard.slot << SV_SLOT_SHIFT;
	qp->object.file = &side->file;
	qp->domain = &side->pd;
	qp->send_cq = &side->cq;
	qp->sq.mask = DEPTH - 1;
	qp->sq.stride = sizeof(struct sv_send_wqe) + 2 * sizeof(struct ibv_sge);
	qp->sq.wqes = calloc(DEPTH, qp->sq.stride);
	qp->rq.mask = DEPTH - 1;
	qp->rq.stride = sv_recv_wqe_size(1);
	qp->rq.wqes = calloc(DEPTH, qp->rq.stride);
	qp->executor = (struct sv_executor){
		.shard = &side->shard,
		.receive_domain = &side->pd,
		.rkey_domain = &side->pd,
		.queue = &qp->rq,
		.cq = &side->cq,
		.qp = qp,
		.held = malloc(qp->rq.stride),
	};
	assert_int_equal(sv_table_reserve(&side->shard.qps), 0);
	assert_true(sv_table_insert(&side->shard.qps, qp->number, qp));
}

static void connect_qp(struct side *side, enum ibv_mtu mtu, uint32_t psn)
{
	struct sv_qp *qp = &side->qp;

	qp->attr = (struct ibv_qp_attr){
		.path_mtu = mtu,
		.dest_qp_num = side->peer->qp.number,
		.sq_psn = psn,
		.rq_psn = psn,
		.qp_access_flags = SV_ACCESS_REMOTE,
		.max_rd_atomic = (uint8_t)(1 + pick(side->world, DEPTH)),
		.max_dest_rd_atomic = SV_MAX_RD_ATOMIC,
		.min_rnr_timer = 1,
		.timeout = 12,
		.retry_cnt = 7,
		.rnr_retry = 7,
	};
	qp->route.flags = SV_ROUTE_LOCAL;
	if (side->world->conditions.network) {
		sv_window_init(&side->window, &side->shard, 512 * 1024);
		qp->window = &side->window;
	}
	sv_qp_enter(qp, IBV_QPS_RTR);
	sv_qp_enter(qp, IBV_QPS_RTS);
}

static struct world *build_world(struct conditions conditions, unsigned short seed)
{
	struct world *world = calloc(1, sizeof(*world));

	assert_non_null(world);
	world->conditions = conditions;
	world->driver.uses_short = !conditions.general_only;
	world->seed[2] = seed;
	sv_timers_init(&world->flights);
	for (uint8_t i = 0; i < 2; i++) {
		world->sides[i].world = world;
		world->sides[i].peer = &world->sides[!i];
		build_device(&world->sides[i], i + 1);
		build_qp(&world->sides[i]);
		make_plan(&world->sides[i]);
	}

	enum ibv_mtu mtu = IBV_MTU_256 + pick(world, IBV_MTU_4096);
	uint32_t psn_before_wrap = SV_PSN_MASK - pick(world, 300);

	connect_qp(&world->sides[0], mtu, psn_before_wrap);
	connect_qp(&world->sides[1], mtu, psn_before_wrap);
	return world;
}

/* Runs until nothing is left to happen, so late repeats get their chance to do harm. */
static void run_world(struct world *world)
{
	for (;;) {
		run_program(&world->sides[0]);
		run_program(&world->sides[1]);

		uint64_t next = SV_MIN(sv_timers_deadline(&world->sides[0].shard.timers),
				       sv_timers_deadline(&world->sides[1].shard.timers));

		next = SV_MIN(next, sv_timers_deadline(&world->flights));
		if (next == SV_NEVER)
			return;
		next += pick(world, 8);
		world->now = SV_MAX(world->now, next);
		assert_true(world->now < TIME_LIMIT);
		sv_timers_expire(&world->flights, world->now);
		sv_timers_expire(&world->sides[0].shard.timers, world->now);
		sv_timers_expire(&world->sides[1].shard.timers, world->now);
	}
}

/* Returns how many retries all the seeds took. */
static uint64_t simulate(struct conditions conditions)
{
	uint64_t retries = 0;

	for (int seed = 1; seed <= SEEDS; seed++) {
		struct world *world = build_world(conditions, (unsigned short)seed);

		run_world(world);
		if (!conditions.network && !conditions.general_only)
			assert_true(world->driver.served > MESSAGES);
		for (struct side *side = world->sides; side < world->sides + 2; side++) {
			skip_one_sided(side);
			assert_int_equal(side->completed, MESSAGES);
			assert_int_equal(side->arrived, MESSAGES);
			assert_int_equal(side->peer->memory.counter, side->additions);
			assert_int_equal(side->window.in_flight, 0);
			retries += side->qp.counters.retries;
			free(side->qp.sq.wqes);
			free(side->qp.rq.wqes);
			free(side->qp.executor.held);
			free(side->qp.replies);
			sv_table_free(&side->shard.qps);
			sv_table_free(&side->device.keys);
		}
		free(world);
	}
	return retries;
}

static void a_perfect_link_needs_no_retry(void **state)
{
	(void)state;
	assert_int_equal(simulate((struct conditions){ .network = false }), 0);
	assert_int_equal(simulate((struct conditions){ .network = true }), 0);
}

static void packets_survive_a_lossy_network(void **state)
{
	(void)state;
	assert_true(simulate((struct conditions){ .network = true, .drop_percent = 5 }));
}

static void packets_survive_loss_repeats_and_reordering(void **state)
{
	(void)state;
	assert_true(simulate((struct conditions){ true, 2, 5, .reorder_percent = 3 }));
}

static void bursts_survive_loss_repeats_and_reordering(void **state)
{
	(void)state;
	assert_true(simulate((struct conditions){ false, 3, 5, .reorder_percent = 3 }));
}

static void expect_instances_to_agree(struct conditions conditions)
{
	char *records[2];
	size_t sizes[2];

	for (int i = 0; i < 2; i++) {
		conditions.general_only = i;
		conditions.record = open_memstream(&records[i], &sizes[i]);
		simulate(conditions);
		assert_int_equal(fclose(conditions.record), 0);
	}
	assert_int_equal(sizes[0], sizes[1]);
	assert_true(!memcmp(records[0], records[1], sizes[0]));
	free(records[0]);
	free(records[1]);
}

static void both_instances_give_the_same_packets_and_completions(void **state)
{
	(void)state;
	expect_instances_to_agree((struct conditions){ .network = false });
	expect_instances_to_agree((struct conditions){ false, 3, 5, .reorder_percent = 3 });
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_perfect_link_needs_no_retry),
		cmocka_unit_test(packets_survive_a_lossy_network),
		cmocka_unit_test(packets_survive_loss_repeats_and_reordering),
		cmocka_unit_test(bursts_survive_loss_repeats_and_reordering),
		cmocka_unit_test(both_instances_give_the_same_packets_and_completions),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
