/* Two connection managers on a fake clock, joined by a link that loses, repeats and reorders. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

#include "cm/cm.h"
#include "explain/counter.h"

enum {
	SEEDS = 200,
	PAIRS = 16,
	/* A request that is repeated after its connection was forgotten makes another end. */
	MAX_ENDS = 8 * PAIRS,
	CLIENT = 0,
	SERVER = 1,
	EVENT_TYPES = SV_CM_EVENT_TIMEWAIT_EXIT + 1,
};

struct conditions {
	enum ibv_qp_type qp_type;
	unsigned int loss; /* These three are percentages. */
	unsigned int duplication;
	unsigned int caprice;	/* How often a program rejects or walks away. */
	uint64_t thinking_time; /* The most that a program takes to act. */
	bool crossed;		/* Both sides disconnect at the same instant. */
};

/* A program's end of a connection. */
struct end {
	struct sv_connection *connection;
	struct sv_timer timer;
	unsigned int pair;
	bool passive;
	bool was_established;
	unsigned int events[EVENT_TYPES];
	struct sv_cm_terms terms;
};

struct flight {
	struct sv_timer timer;
	unsigned int to;
	uint8_t datagram[SV_MAD_SIZE];
};

static struct {
	struct conditions conditions;
	uint64_t random;
	uint64_t now;
	struct sv_timers timers;
	uint64_t counters[SV_COUNTER_COUNT];
	struct sv_cm cms[2];
	struct sv_cm_path paths[2]; /* From each to the other. */
	struct end ends[MAX_ENDS];  /* The clients' come first. */
	unsigned int end_count;
} world;

static uint64_t below(uint64_t limit)
{
	world.random = world.random * 6364136223846793005U + 1442695040888963407U;
	return (world.random >> 24) % limit;
}

static bool chance(unsigned int percent)
{
	return below(100) < percent;
}

static void land(struct sv_timer *timer)
{
	struct flight *flight = sv_container_of(timer, struct flight, timer);
	struct sv_mad mad;

	assert_true(sv_mad_decode(&mad, flight->datagram, SV_MAD_SIZE));
	sv_cm_receive(&world.cms[flight->to], &world.paths[flight->to], &mad);
	free(flight);
}

static void transmit(struct sv_cm *cm, const struct sv_cm_path *path, const uint8_t *datagram)
{
	(void)path;
	if (chance(world.conditions.loss))
		return;
	do {
		struct flight *flight = malloc(sizeof(*flight));

		assert_non_null(flight);
		flight->to = cm == &world.cms[CLIENT] ? SERVER : CLIENT;
		memcpy(flight->datagram, datagram, SV_MAD_SIZE);
		sv_timer_init(&flight->timer, land);
		sv_timer_start(&world.timers, &flight->timer, 1 + below(100 * SV_MILLISECOND));
	} while (chance(world.conditions.duplication));
}

static void think(struct end *end)
{
	sv_timer_start(&world.timers, &end->timer, below(world.conditions.thinking_time));
}

static void release(struct end *end)
{
	sv_timer_stop(&world.timers, &end->timer);
	sv_cm_release(end->connection);
	end->connection = NULL;
}

static struct end *established_peer(const struct end *end)
{
	for (struct end *peer = world.ends; peer < world.ends + world.end_count; peer++)
		if (peer != end && peer->pair == end->pair && peer->was_established)
			return peer;
	return NULL;
}

static void note_established(struct end *end)
{
	assert_false(end->was_established);
	end->was_established = true;
	end->terms = end->connection->terms;
}

static void disconnect(struct end *end)
{
	struct end *peer = established_peer(end);

	/* To cross, the client waits for the server, which acts for both. */
	if (world.conditions.crossed && !end->passive)
		return;
	sv_cm_disconnect(end->connection);
	if (world.conditions.crossed && peer && peer->connection)
		sv_cm_disconnect(peer->connection);
}

static void act(struct sv_timer *timer)
{
	struct end *end = sv_container_of(timer, struct end, timer);
	struct sv_connection *connection = end->connection;
	struct sv_mad reply = { .qp_number = 0x2000 + end->pair,
				.responder_resources = 2,
				.initiator_depth = 3,
				.rnr_retry_count = 4 };

	if (chance(world.conditions.caprice)) {
		if (!chance(50) ||
		    !sv_cm_reject(connection, &(struct sv_mad){ .status = SV_REJECT_CONSUMER }))
			release(end);
	} else if (connection->state == SV_CM_REQ_RECEIVED) {
		assert_true(sv_cm_accept(connection, &reply));
	} else if (connection->state == SV_CM_REP_RECEIVED) {
		assert_true(sv_cm_confirm(connection));
		note_established(end);
		think(end);
	} else if (connection->state == SV_CM_ESTABLISHED) {
		disconnect(end);
	} else {
		sv_cm_disconnect(connection);
	}
}

static struct end *add_end(unsigned int pair, bool passive)
{
	assert_in_range(world.end_count, 0, MAX_ENDS - 1);

	struct end *end = &world.ends[world.end_count++];

	*end = (struct end){ .pair = pair, .passive = passive };
	sv_timer_init(&end->timer, act);
	think(end);
	return end;
}

static enum sv_cm_verdict on_request(struct sv_connection *connection, const struct sv_mad *mad)
{
	if (chance(world.conditions.caprice))
		return SV_CM_BUSY;

	struct end *end = add_end(mad->private_data[0], true);

	end->connection = connection;
	connection->owner = end;
	connection->terms.rq_psn = (uint32_t)below(1 << 24);
	return SV_CM_TAKEN;
}

static void on_event(struct sv_connection *connection, const struct sv_cm_event *event)
{
	struct end *end = connection->owner;
	unsigned int *events = end->events;

	assert_ptr_equal(end->connection, connection);
	assert_int_equal(events[event->type], 0);
	assert_int_equal(events[SV_CM_EVENT_REJECTED] + events[SV_CM_EVENT_UNREACHABLE], 0);
	if (event->type == SV_CM_EVENT_ESTABLISHED)
		note_established(end);
	if (event->type == SV_CM_EVENT_DISCONNECTED)
		assert_true(end->was_established);
	if (event->type == SV_CM_EVENT_TIMEWAIT_EXIT)
		assert_int_equal(events[SV_CM_EVENT_DISCONNECTED], 1);
	events[event->type]++;
	think(end);
}

static void run_until_quiet(void)
{
	sv_timers_stamp(&world.timers, world.now);
	while (sv_timers_deadline(&world.timers) != SV_NEVER) {
		world.now = sv_timers_deadline(&world.timers);
		assert_true(world.now < 3600 * SV_SECOND);
		sv_timers_expire(&world.timers, world.now);
	}
}

static void begin(uint64_t seed, struct conditions conditions)
{
	static const struct sv_cm_ops ops = { transmit, on_request, on_event };

	memset(&world, 0, sizeof(world));
	world.conditions = conditions;
	world.random = seed;
	sv_timers_init(&world.timers);
	for (unsigned int side = 0; side < 2; side++) {
		struct sv_cm *cm = &world.cms[side];

		cm->ops = &ops;
		cm->timers = &world.timers;
		cm->counters = world.counters;
		/* The ids wrap during the run. */
		cm->last_id = ((side + 2) << SV_CM_SLOT_SHIFT) - PAIRS / 2;
		sv_cm_init(cm);
		world.paths[side].route.sgid.raw[15] = (uint8_t)side;
		world.paths[side].route.dgid.raw[15] = (uint8_t)!side;
		world.paths[side].slot = (uint8_t)(!side + 1);
	}
	for (unsigned int pair = 0; pair < PAIRS; pair++) {
		struct end *end = add_end(pair, false);
		struct sv_mad request = {
			.qp_number = 0x1000 + pair,
			.psn = (uint32_t)below(1 << 24),
			.responder_resources = 5,
			.initiator_depth = 6,
			.retry_count = 1,
			.rnr_retry_count = 7,
			.mtu = IBV_MTU_1024,
			.ack_timeout = 17,
			.private_data = { (uint8_t)pair },
		};

		end->connection = sv_cm_connect(&world.cms[CLIENT], end, &world.paths[CLIENT],
						conditions.qp_type, &request);
	}
}

/* Once the programs have let go, nothing may be left. */
static void finish(void)
{
	world.conditions.caprice = 0;
	for (unsigned int i = 0; i < world.end_count; i++)
		if (world.ends[i].connection)
			release(&world.ends[i]);
	run_until_quiet();
	for (unsigned int side = 0; side < 2; side++) {
		assert_int_equal(world.cms[side].connections.count, 0);
		sv_cm_destroy(&world.cms[side]);
	}
}

static void expect_agreement(const struct end *client, const struct end *server)
{
	assert_int_equal(client->terms.peer_qp_number, 0x2000 + client->pair);
	assert_int_equal(server->terms.peer_qp_number, 0x1000 + client->pair);
	assert_int_equal(client->terms.sq_psn, server->terms.rq_psn);
	assert_int_equal(server->terms.sq_psn, client->terms.rq_psn);
	assert_int_equal(client->terms.initiator_depth, server->terms.responder_resources);
	assert_int_equal(client->terms.rnr_retry_count, 4);
}

static void expect_whole_lives(struct conditions conditions)
{
	for (uint64_t seed = 1; seed <= SEEDS; seed++) {
		begin(seed, conditions);
		run_until_quiet();
		assert_int_equal(world.end_count, 2 * PAIRS);
		for (struct end *end = world.ends; end < world.ends + world.end_count; end++) {
			assert_int_equal(end->events[SV_CM_EVENT_DISCONNECTED], 1);
			assert_int_equal(end->events[SV_CM_EVENT_TIMEWAIT_EXIT], 1);
			if (!end->passive)
				expect_agreement(end, established_peer(end));
		}
		finish();
	}
}

static void a_clean_link_needs_no_retry(void **state)
{
	(void)state;
	expect_whole_lives((struct conditions){ IBV_QPT_RC, .thinking_time = SV_MILLISECOND });
	assert_int_equal(world.counters[SV_COUNTER_CM_RETRIES], 0);
	assert_in_range(world.counters[SV_COUNTER_CM_SENT], 5 * PAIRS, 7 * PAIRS);
}

static void every_connection_lives_once_under_loss(void **state)
{
	(void)state;
	expect_whole_lives((struct conditions){ IBV_QPT_RC, .loss = 20, .duplication = 20,
						.thinking_time = 2 * SV_SECOND });
	assert_true(world.counters[SV_COUNTER_CM_RETRIES] > 0);
	assert_true(world.counters[SV_COUNTER_CM_DUPLICATES] > 0);
}

static void xrc_connections_agree_on_the_target(void **state)
{
	(void)state;
	expect_whole_lives(
		(struct conditions){ IBV_QPT_XRC_SEND, .loss = 10, .thinking_time = SV_SECOND });
}

static void crossed_disconnects_report_once_on_each_side(void **state)
{
	(void)state;
	expect_whole_lives((struct conditions){ IBV_QPT_RC, .loss = 20, .duplication = 20,
						.thinking_time = SV_SECOND, .crossed = true });
}

static void an_mra_keeps_a_slow_program_from_timing_out(void **state)
{
	(void)state;
	expect_whole_lives((struct conditions){ IBV_QPT_RC, .thinking_time = 300 * SV_SECOND });
}

static void a_ud_service_is_asked_once_under_loss(void **state)
{
	(void)state;
	for (uint64_t seed = 1; seed <= SEEDS; seed++) {
		begin(seed, (struct conditions){ IBV_QPT_UD, .loss = 5, .duplication = 20,
						 .thinking_time = SV_MILLISECOND });
		run_until_quiet();
		assert_int_equal(world.end_count, 2 * PAIRS);
		for (unsigned int pair = 0; pair < PAIRS; pair++)
			assert_int_equal(world.ends[pair].events[SV_CM_EVENT_REPLY], 1);
		finish();
	}
}

static void capricious_programs_leave_nobody_waiting(void **state)
{
	(void)state;
	for (uint64_t seed = 1; seed <= SEEDS; seed++) {
		begin(seed, (struct conditions){ IBV_QPT_RC, .loss = 30, .duplication = 20,
						 .caprice = 20, .thinking_time = SV_SECOND });
		run_until_quiet();
		for (struct end *end = world.ends; end < world.ends + world.end_count; end++) {
			if (end->connection)
				assert_int_equal(end->connection->state, SV_CM_CLOSED);
			if (end->passive && end->was_established)
				expect_agreement(&world.ends[end->pair], end);
		}
		finish();
	}
}

static void silence_makes_the_peer_unreachable_within_linux_s_time(void **state)
{
	(void)state;
	begin(1, (struct conditions){ IBV_QPT_RC, .loss = 100, .thinking_time = 1 });
	run_until_quiet();
	for (unsigned int pair = 0; pair < PAIRS; pair++)
		assert_int_equal(world.ends[pair].events[SV_CM_EVENT_UNREACHABLE], 1);
	assert_int_equal(world.counters[SV_COUNTER_CM_RETRIES], 15 * PAIRS);
	assert_in_range(world.now, 50 * SV_SECOND, 70 * SV_SECOND);
	finish();
}

static void a_death_at_any_moment_ends_every_connection_at_once(void **state)
{
	(void)state;
	for (uint64_t seed = 1; seed <= SEEDS; seed++) {
		uint64_t death = seed * 5 * SV_MILLISECOND;

		begin(seed,
		      (struct conditions){ IBV_QPT_RC, .thinking_time = 200 * SV_MILLISECOND });
		for (; world.now < death; world.now += SV_MILLISECOND)
			sv_timers_expire(&world.timers, world.now);
		world.conditions.loss = 100;
		sv_cm_peer_died(&world.cms[CLIENT], world.paths[CLIENT].slot, 0);
		sv_timers_expire(&world.timers, world.now);
		for (struct end *end = world.ends; end < world.ends + PAIRS; end++)
			assert_int_equal(end->events[end->was_established ? SV_CM_EVENT_DISCONNECTED
									  : SV_CM_EVENT_REJECTED],
					 1);
		run_until_quiet();
		finish();
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_clean_link_needs_no_retry),
		cmocka_unit_test(every_connection_lives_once_under_loss),
		cmocka_unit_test(xrc_connections_agree_on_the_target),
		cmocka_unit_test(crossed_disconnects_report_once_on_each_side),
		cmocka_unit_test(an_mra_keeps_a_slow_program_from_timing_out),
		cmocka_unit_test(a_ud_service_is_asked_once_under_loss),
		cmocka_unit_test(capricious_programs_leave_nobody_waiting),
		cmocka_unit_test(silence_makes_the_peer_unreachable_within_linux_s_time),
		cmocka_unit_test(a_death_at_any_moment_ends_every_connection_at_once),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
