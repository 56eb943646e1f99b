/*
 * Senders that stream through one bottleneck to one host, on a simulated clock. The bottleneck has
 * a rate, a delay and a drop-tail queue, and may mark or lose packets. The transport is the real
 * one; the payloads are those of the null region, so that a hundred gigabits cost no copies.
 */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdlib.h>

#include <cmocka.h>

#include "transport/notification.h"
#include "transport/retry.h"
#include "transport/state.h"
#include "transport/transport.h"
#include "transport/window.h"

#define MBIT 1e6
#define GBIT 1e9
#define US SV_MICROSECOND
#define MS SV_MILLISECOND
#define KIB 1024U
#define MIB (1024 * KIB)

enum {
	MOST_FLOWS = 100,
	DEPTH = 64,
	KEY = 0x100,
	HEADERS = 80, /* With Ethernet's framing. */
	MESSAGE = 64 * MIB,
};

struct path {
	double bits_per_second;
	uint64_t round_trip;
	uint64_t queue;	     /* In bytes. */
	uint64_t marks_from; /* Of the queue, or 0. */
	unsigned int losses_per_million;
	unsigned int flows;
	bool share_a_window; /* As the QPs of one process do. */
	enum ibv_wr_opcode opcode;
	unsigned short seed;
};

struct end {
	struct sv_qp qp;
	struct sv_window window;
	struct sv_cq cq;
	struct sv_cqe entries[DEPTH];
	struct flow *flow;
	struct end *peer;
};

struct flow {
	struct end requester;
	struct end responder;
	uint32_t message;
	uint32_t depth;
	bool is_dead;
	uint64_t port_free_at; /* Each sender's own link is four times as fast as the bottleneck. */
	uint64_t acknowledged; /* Bytes. */
	uint32_t last_unacked;
};

/* All ends are in one shard: they share nothing there but the lists and the timers. */
struct world {
	struct path path;
	struct sv_device device;
	struct sv_shard shard;
	struct sv_file file;
	struct sv_pd pd;
	struct sv_key key;
	unsigned short random[3];
	uint64_t now;
	uint8_t mtu;
	double link_free_at;
	uint64_t drops;
	bool loses_next;
	struct flow flows[MOST_FLOWS];
};

struct flight {
	struct sv_timer timer;
	struct world *world;
	struct sv_packet packet;
	struct sv_route route;
};

static double transmission_time(const struct world *world, uint64_t bytes)
{
	return (double)bytes * 8e9 / world->path.bits_per_second;
}

static void fly(struct flight *flight, uint64_t until, void (*then)(struct sv_timer *timer))
{
	struct world *world = flight->world;

	sv_timer_init(&flight->timer, then);
	sv_timer_start(&world->shard.timers, &flight->timer, until - world->now);
	sv_timers_stamp(&world->shard.timers, world->now++);
}

static void arrive(struct sv_timer *timer)
{
	struct flight *flight = sv_container_of(timer, struct flight, timer);
	struct world *world = flight->world;
	struct sv_qp *qp = sv_qp_find(&world->shard, flight->packet.dest_qp);

	if (!sv_container_of(qp, struct end, qp)->flow->is_dead)
		sv_transport_receive(&world->shard,
				     &(struct sv_incoming){ flight->packet, (const uint8_t *)"",
							    .route = &flight->route });
	free(flight);
}

static void enter_queue(struct sv_timer *timer)
{
	struct flight *flight = sv_container_of(timer, struct flight, timer);
	struct world *world = flight->world;
	const struct path *path = &world->path;
	uint32_t packets = sv_packet_count(&flight->packet);
	uint64_t size = flight->packet.length + (uint64_t)packets * HEADERS;
	double wait = SV_MAX(world->link_free_at - (double)world->now, 0);

	if (wait + transmission_time(world, size) > transmission_time(world, path->queue) ||
	    world->loses_next ||
	    (uint64_t)nrand48(world->random) % 1000000 <
		    (uint64_t)path->losses_per_million * packets) {
		world->loses_next = false;
		world->drops++;
		free(flight);
		return;
	}
	if (path->marks_from && wait > transmission_time(world, path->marks_from))
		flight->route.traffic_class = SV_ECN_CONGESTED;
	world->link_free_at = (double)world->now + wait + transmission_time(world, size);
	fly(flight, (uint64_t)world->link_free_at + path->round_trip / 2, arrive);
}

/* Only data goes through the bottleneck. A fast one takes it in runs, to save events. */
static void send_burst(struct world *world, struct flow *flow, const struct sv_packet *burst)
{
	uint32_t total = sv_packet_count(burst);
	uint32_t run =
		world->path.queue >= 2 * MIB && world->path.bits_per_second > GBIT ? total : 1;

	for (uint32_t first = 0; first < total; first += run) {
		struct flight *flight = malloc(sizeof(*flight));

		assert_non_null(flight);
		*flight = (struct flight){ .world = world,
					   .packet = sv_packet_slice(burst, first, run) };
		if (!burst->length) {
			fly(flight, world->now + world->path.round_trip / 2, arrive);
			continue;
		}

		/* Without jitter, a drop-tail queue would favour whoever is in phase with it. */
		double time = transmission_time(world, flight->packet.length) / 4 *
			      (0.5 + erand48(world->random));

		flow->port_free_at = SV_MAX(flow->port_free_at, world->now) + (uint64_t)time + 1;
		fly(flight, flow->port_free_at, enter_queue);
	}
}

static void transmit(struct world *world)
{
	struct sv_shard *shard = &world->shard;
	struct sv_outgoing outgoing;
	struct sv_route route;

	while (!sv_list_is_empty(&shard->acking) || !sv_list_is_empty(&shard->ready)) {
		if (!sv_list_is_empty(&shard->acking)) {
			struct end *end = sv_container_of(sv_list_pop(&shard->acking), struct end,
							  qp.ack_node);

			if (sv_transport_take_ack(SV_GENERAL, &end->qp, &outgoing))
				send_burst(world, end->flow, &outgoing.packet);
			if (sv_notification_take(&end->qp, &outgoing, &route))
				send_burst(world, end->flow, &outgoing.packet);
			continue;
		}

		struct end *end =
			sv_container_of(sv_list_pop(&shard->ready), struct end, qp.ready_node);

		if (sv_transport_next(&end->qp, &outgoing)) {
			send_burst(world, end->flow, &outgoing.packet);
			sv_transport_sent(&end->qp, &outgoing);
			sv_qp_wake(&end->qp);
		}
	}
	sv_timers_stamp(&shard->timers, world->now);
}

static void post(struct world *world, struct flow *flow)
{
	struct sv_qp *qp = &flow->requester.qp;
	struct sv_send_wqe *wqe = sv_send_queue_at(&qp->sq, qp->sq.posted++);

	*wqe = (struct sv_send_wqe){ .length = flow->message,
				     .opcode = world->path.opcode,
				     .flags = IBV_SEND_SIGNALED,
				     .sge_count = 1,
				     .remote.rkey = KEY };
	wqe->sge[0] = (struct ibv_sge){ 0, flow->message, KEY };
	qp->sq.in_use++;
	sv_qp_wake(qp);
}

static void run_program(struct world *world, struct flow *flow)
{
	struct end *end = &flow->requester;

	while (sv_cq_count(&end->cq) && !flow->is_dead)
		assert_int_equal(sv_cq_take(&end->cq)->wc.status, IBV_WC_SUCCESS);
	while (end->qp.sq.in_use < flow->depth)
		post(world, flow);
	flow->acknowledged += (uint64_t)sv_psn_span(flow->last_unacked, end->qp.requester.unacked)
			      << end->qp.mtu_shift;
	flow->last_unacked = end->qp.requester.unacked;
}

static void step(struct world *world, uint64_t until)
{
	for (unsigned int i = 0; i < world->path.flows; i++)
		run_program(world, &world->flows[i]);
	transmit(world);
	world->now = SV_MAX(world->now, SV_MIN(sv_timers_deadline(&world->shard.timers), until));
	sv_timers_expire(&world->shard.timers, world->now);
}

/* Returns the share of the bottleneck's rate that was acknowledged meanwhile. */
static double run_for(struct world *world, uint64_t duration)
{
	uint64_t until = world->now + duration;
	uint64_t bytes = 0;

	for (unsigned int i = 0; i < world->path.flows; i++)
		world->flows[i].acknowledged = 0;
	while (world->now < until)
		step(world, until);
	for (unsigned int i = 0; i < world->path.flows; i++)
		bytes += world->flows[i].acknowledged;
	return transmission_time(world, bytes) / (double)duration;
}

static uint64_t now(struct sv_shard *shard)
{
	return sv_container_of(shard, struct world, shard)->now;
}

static void build_end(struct world *world, struct flow *flow, struct end *end, struct end *peer)
{
	struct sv_qp *qp = &end->qp;

	*end = (struct end){ .flow = flow, .peer = peer };
	end->cq = (struct sv_cq){ .device = &world->device,
				  .placement.shard = &world->shard,
				  .entries = end->entries,
				  .mask = DEPTH - 1,
				  .capacity = DEPTH };
	sv_qp_init(qp, &world->shard, IBV_QPT_RC);
	sv_retry_init(qp);
	sv_window_init(&end->window, &world->shard, 2 * MIB);
	qp->number = SV_SLOT_SIZE + world->shard.qps.count;
	qp->object.file = &world->file;
	qp->domain = &world->pd;
	qp->send_cq = &end->cq;
	qp->window = &end->window;
	qp->sq.mask = DEPTH - 1;
	qp->sq.stride = sizeof(struct sv_send_wqe) + sizeof(struct ibv_sge);
	qp->sq.wqes = calloc(DEPTH, qp->sq.stride);
	qp->executor = (struct sv_executor){
		.shard = &world->shard, .rkey_domain = &world->pd, .queue = &qp->rq, .qp = qp
	};
	assert_int_equal(sv_table_reserve(&world->shard.qps), 0);
	assert_true(sv_table_insert(&world->shard.qps, qp->number, qp));
}

/*
 * Most programs ask for timeout 14, 67 ms, whatever their path. On the longest, that gives all the
 * retries five round trips, which is enough only for a sender that has it to itself.
 */
static void connect_end(const struct world *world, struct end *end)
{
	end->qp.attr = (struct ibv_qp_attr){
		.path_mtu = world->mtu,
		.dest_qp_num = end->peer->qp.number,
		.qp_access_flags = SV_ACCESS_REMOTE,
		.max_rd_atomic = SV_MAX_RD_ATOMIC,
		.max_dest_rd_atomic = SV_MAX_RD_ATOMIC,
		.timeout = world->path.flows > 1 && world->path.round_trip > 50 * MS ? 16 : 14,
		.retry_cnt = 7
	};
	sv_qp_enter(&end->qp, IBV_QPS_RTR);
	sv_qp_enter(&end->qp, IBV_QPS_RTS);
}

static struct world *build_world(struct path path)
{
	static const struct sv_messenger messenger = { .now = now };
	static struct sv_config config;
	struct world *world = calloc(1, sizeof(*world));

	assert_non_null(world);
	world->path = path;
	world->random[2] = path.seed;
	world->now = SV_SECOND;
	world->mtu = path.bits_per_second < GBIT ? IBV_MTU_1024 : IBV_MTU_4096;
	sv_config_defaults(&config);
	sv_device_init(&world->device, &config, 0);
	sv_shard_init(&world->shard, &world->device);
	world->device.log.level = SV_LOG_QUIET;
	world->shard.messenger = &messenger;
	world->key = (struct sv_key){ KEY,
				      KEY,
				      SV_ACCESS_LOCAL | IBV_ACCESS_LOCAL_WRITE | SV_ACCESS_REMOTE,
				      .domain = &world->pd,
				      .length = UINT64_MAX,
				      .kind = SV_KEY_NULL_REGION };
	assert_int_equal(sv_table_reserve(&world->device.keys), 0);
	assert_true(sv_table_insert(&world->device.keys, KEY >> SV_KEY_TAG_BITS, &world->key));
	for (struct flow *flow = world->flows; flow < world->flows + path.flows; flow++) {
		build_end(world, flow, &flow->requester, &flow->responder);
		build_end(world, flow, &flow->responder, &flow->requester);
		if (path.share_a_window)
			flow->requester.qp.window = &world->flows->requester.window;
		connect_end(world, &flow->requester);
		connect_end(world, &flow->responder);
		flow->message = path.opcode == IBV_WR_RDMA_READ ? MIB : MESSAGE;
		flow->depth = DEPTH;
	}
	return world;
}

static void free_world(struct world *world)
{
	for (struct flow *flow = world->flows; flow < world->flows + world->path.flows; flow++) {
		flow->is_dead = true;
		sv_qp_abandon(&flow->requester.qp, true);
		sv_qp_abandon(&flow->responder.qp, true);
		free(flow->requester.qp.sq.wqes);
		free(flow->responder.qp.sq.wqes);
	}
	while (sv_timers_deadline(&world->shard.timers) != SV_NEVER) {
		world->now = SV_MAX(world->now, sv_timers_deadline(&world->shard.timers));
		sv_timers_expire(&world->shard.timers, world->now);
	}
	sv_table_free(&world->shard.qps);
	sv_table_free(&world->device.keys);
	free(world);
}

static uint64_t bytes_on_the_wire(const struct path *path)
{
	return (uint64_t)(path->bits_per_second / 8e9 * (double)path->round_trip);
}

/* The longest that a round trip can take, with the queue that the senders may cause. */
static uint64_t round_of(const struct world *world)
{
	uint64_t queue = SV_MIN(world->path.queue, 2 * MIB * world->path.flows);

	return world->path.round_trip + SV_MIN((uint64_t)transmission_time(world, queue), 20 * MS);
}

static void expect_share(const struct world *world, double share, double least)
{
	if (share < least)
		fail_msg("%g Mbit/s, %g ms, a queue of %g KiB: %.2f of the rate",
			 world->path.bits_per_second / MBIT, (double)world->path.round_trip / MS,
			 (double)world->path.queue / KIB, share);
}

/* Each with a shallow queue, and with one that never overflows. */
static void for_each_path(double most_on_the_wire, void (*check)(struct path path))
{
	static const double rates[] = { 10 * MBIT, 100 * MBIT, GBIT, 10 * GBIT, 100 * GBIT };
	static const uint64_t round_trips[] = { 10 * US, 100 * US, MS, 10 * MS, 100 * MS };
	unsigned short seed = 0;

	for (size_t i = 0; i < SV_COUNT_OF(rates) * SV_COUNT_OF(round_trips); i++) {
		struct path path = { rates[i / SV_COUNT_OF(round_trips)],
				     round_trips[i % SV_COUNT_OF(round_trips)], .flows = 1,
				     .opcode = IBV_WR_RDMA_WRITE, .seed = ++seed };

		if ((double)bytes_on_the_wire(&path) > most_on_the_wire)
			continue;
		path.queue = SV_MAX(bytes_on_the_wire(&path) / 4,
				    path.bits_per_second < GBIT ? 64 * KIB : 256 * KIB);
		check(path);
		path.queue = 4 * bytes_on_the_wire(&path) + 64 * MIB;
		check(path);
	}
}

static void check_filling(struct path path)
{
	struct world *world = build_world(path);

	run_for(world, 40 * round_of(world));
	expect_share(
		world,
		run_for(world, (bytes_on_the_wire(&path) > 64 * MIB ? 15 : 100) * round_of(world)),
		0.7);
	free_world(world);
}

static void a_sender_fills_the_link(void **state)
{
	(void)state;
	for_each_path(2e9, check_filling);
}

static void check_recovery(struct path path)
{
	struct world *world = build_world(path);

	/* While the window is still doubling, and then when it has settled. */
	run_for(world, 3 * path.round_trip);
	world->loses_next = true;
	run_for(world, 150 * round_of(world));
	expect_share(world, run_for(world, 40 * round_of(world)), 0.7);
	world->loses_next = true;
	run_for(world, 5 * round_of(world));
	expect_share(world, run_for(world, 40 * round_of(world)), 0.7);
	free_world(world);
}

static void the_rate_recovers_after_one_loss(void **state)
{
	(void)state;
	for_each_path(16 * MIB, check_recovery);
}

static void expect_fairness(const struct world *world)
{
	uint64_t least = UINT64_MAX;
	uint64_t most = 0;

	for (unsigned int i = 0; i < world->path.flows; i++) {
		least = SV_MIN(least, world->flows[i].acknowledged);
		most = SV_MAX(most, world->flows[i].acknowledged);
	}
	if (most > 2 * least)
		fail_msg("%g Mbit/s, %g ms, a queue of %g KiB: one sender got %.1f times "
			 "another's",
			 world->path.bits_per_second / MBIT, (double)world->path.round_trip / MS,
			 (double)world->path.queue / KIB, (double)most / (double)least);
}

static void check_sharing(struct path path)
{
	path.flows = 4;

	struct world *world = build_world(path);

	/* Each joins a link that the others have filled. */
	for (world->path.flows = 1; world->path.flows < path.flows; world->path.flows++)
		run_for(world, 20 * round_of(world));
	run_for(world, 300 * round_of(world));
	expect_share(world, run_for(world, 1500 * round_of(world)), 0.7);
	expect_fairness(world);
	free_world(world);
}

static void senders_get_fair_shares(void **state)
{
	(void)state;
	for_each_path(2 * MIB, check_sharing);
}

static void check_reading(struct path path)
{
	path.opcode = IBV_WR_RDMA_READ;
	check_filling(path);
}

static void a_reader_fills_the_link(void **state)
{
	(void)state;
	for_each_path(2 * MIB, check_reading);
}

static void check_random_loss(struct path path)
{
	path.losses_per_million = 20000;
	path.queue = SV_MIN(path.queue, MIB);

	struct world *world = build_world(path);

	run_for(world, 300 * round_of(world));
	assert_true(run_for(world, 50 * round_of(world)) > 0);
	assert_true(world->drops > 10);
	free_world(world);
}

static void random_loss_fails_nobody(void **state)
{
	(void)state;
	for_each_path(2e9, check_random_loss);
}

static void a_hundred_senders_share_one_socket_buffer(void **state)
{
	struct world *world = build_world((struct path){
		10 * GBIT, 50 * US, 200 * KIB, .flows = MOST_FLOWS, .opcode = IBV_WR_RDMA_WRITE });

	(void)state;
	run_for(world, 700 * MS);
	expect_share(world, run_for(world, 200 * MS), 0.5);
	for (unsigned int i = 0; i < MOST_FLOWS; i++)
		assert_true(world->flows[i].acknowledged);
	free_world(world);
}

static void marks_keep_the_queue_from_overflowing(void **state)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ };

	(void)state;
	for (size_t i = 0; i < SV_COUNT_OF(opcodes); i++) {
		struct world *world = build_world((struct path){
			10 * GBIT, 100 * US, MIB, 100 * KIB, .flows = 4, .opcode = opcodes[i] });

		run_for(world, 50 * MS);
		world->drops = 0;
		expect_share(world, run_for(world, 500 * MS), 0.9);
		expect_fairness(world);
		assert_int_equal(world->drops, 0);
		assert_true(world->shard.counters[SV_COUNTER_CNP_HANDLED]);
		free_world(world);
	}
}

static void notify(struct world *world, const struct flow *flow, uint8_t sender)
{
	const struct sv_route route = { .sgid.raw[15] = sender };
	const struct sv_packet cnp = { SV_OP_CNP, .pkey = SV_DEFAULT_PKEY,
				       .dest_qp = flow->requester.qp.number };

	sv_transport_receive(&world->shard, &(struct sv_incoming){ cnp, .route = &route });
}

static void a_flood_of_notifications_slows_only_the_qp_that_it_names(void **state)
{
	struct world *world =
		build_world((struct path){ 10 * GBIT, 100 * US, 64 * MIB, .flows = 2,
					   .share_a_window = true, .opcode = IBV_WR_RDMA_WRITE });
	uint64_t bytes[2] = { 0 };
	double share = 0;

	(void)state;
	run_for(world, 10 * MS);
	for (int i = 0; i < 10000; i++) {
		notify(world, &world->flows[0], 0);
		notify(world, &world->flows[1], 99); /* Not from its peer. */
		share += run_for(world, 20 * US) / 10000;
		bytes[0] += world->flows[0].acknowledged;
		bytes[1] += world->flows[1].acknowledged;
	}
	expect_share(world, share, 0.9);
	assert_in_range(bytes[0], 1, bytes[1] / 10);
	assert_int_equal(world->shard.counters[SV_COUNTER_CNP_IGNORED], 10000);
	run_for(world, 500 * MS);
	run_for(world, 50 * MS);
	expect_fairness(world);
	free_world(world);
}

static void dead_qps_leave_the_window_to_the_living(void **state)
{
	struct world *world =
		build_world((struct path){ 10 * GBIT, 100 * US, 64 * MIB, .flows = 20,
					   .share_a_window = true, .opcode = IBV_WR_RDMA_WRITE });
	struct flow *living = &world->flows[0];

	(void)state;
	run_for(world, 20 * MS);
	for (unsigned int i = 1; i < world->path.flows; i++)
		world->flows[i].is_dead = true;
	run_for(world, 50 * MS);
	expect_share(world, run_for(world, 300 * MS), 0.9);
	run_for(world, SV_SECOND);
	assert_int_equal(living->requester.qp.counters.retries, 0);
	assert_int_equal(world->flows[1].requester.qp.state, IBV_QPS_ERR);
	free_world(world);
}

static void a_small_message_waits_for_no_turn(void **state)
{
	struct world *world =
		build_world((struct path){ GBIT, 100 * US, 256 * KIB, .flows = MOST_FLOWS,
					   .share_a_window = true, .opcode = IBV_WR_RDMA_WRITE });
	struct flow *small = &world->flows[0];

	(void)state;
	small->message = 8;
	small->depth = 1;
	run_for(world, 100 * MS);
	run_for(world, 500 * MS);
	/* It waits in the bottleneck's queue alone. A turn for each of the others takes ten times
	 * that. */
	assert_true(small->acknowledged / 4096 > 500 * MS / round_of(world) / 2);
	free_world(world);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_sender_fills_the_link),
		cmocka_unit_test(a_reader_fills_the_link),
		cmocka_unit_test(the_rate_recovers_after_one_loss),
		cmocka_unit_test(senders_get_fair_shares),
		cmocka_unit_test(random_loss_fails_nobody),
		cmocka_unit_test(a_hundred_senders_share_one_socket_buffer),
		cmocka_unit_test(marks_keep_the_queue_from_overflowing),
		cmocka_unit_test(a_flood_of_notifications_slows_only_the_qp_that_it_names),
		cmocka_unit_test(dead_qps_leave_the_window_to_the_living),
		cmocka_unit_test(a_small_message_waits_for_no_turn),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
