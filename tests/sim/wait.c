/*
 * The wait policy against a fake clock: a sender, a program that polls, works or sleeps on a CQ,
 * and the engine's thread, interleaved at random. No packet may wait long.
 *
 * As on a real processor, a sender that uses no fence may read the doorbell before its record can
 * be seen.
 */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdlib.h>

#include <cmocka.h>

#include "base/backoff.h"
#include "engine/wait.h"

#define STEP (20 * SV_MICROSECOND)
/* One tick to see that the polls have stopped, one to be sure, and the scheduler's delays. */
#define LONGEST_WAIT (3 * SV_TICK)

enum {
	SEEDS = 200,
	STEPS = 20000
};

/* Mistakes that the simulation must catch. */
enum flaw {
	SOUND,
	NO_LAST_TICK,
	NO_LOOK_AFTER_DOORBELL,
};

struct world {
	unsigned short seed[3];
	enum flaw flaw;
	uint64_t now;

	enum sv_doorbell doorbell; /* In the ring. */
	enum {
		EMPTY,
		STORING,
		VISIBLE
	} record;
	bool one_sided;
	uint64_t sent_at;
	uint64_t longest_wait;

	enum {
		POLLING,
		WORKING,
		ARMED
	} program;
	bool polled;
	bool polls_served;

	enum {
		LOOKING,
		SETTING_DOORBELL,
		SLEEPING
	} thread;
	bool kicked;
	uint64_t wake_at;
	enum sv_doorbell thread_doorbell;
	struct sv_look look;
	unsigned int looks;
};

static bool chance(struct world *world, long one_in)
{
	return nrand48(world->seed) % one_in == 0;
}

/* True if it was a one-sided packet. */
static bool receive(struct world *world)
{
	if (world->record != VISIBLE)
		return false;
	world->record = EMPTY;
	return world->one_sided;
}

static void step_sender(struct world *world)
{
	if (world->record == STORING && chance(world, 2))
		world->record = VISIBLE;
	if (world->record != EMPTY || !chance(world, 30))
		return;
	world->one_sided = chance(world, 2);
	world->sent_at = world->now;
	world->record = world->doorbell == SV_DOORBELL_DRAINING ? VISIBLE : STORING;
	if (sv_doorbell_rings(world->doorbell, world->one_sided)) {
		world->record = VISIBLE;
		world->doorbell = SV_DOORBELL_DRAINING;
		world->kicked = true;
	}
}

static void step_program(struct world *world)
{
	if (chance(world, 150)) {
		world->program = (unsigned int)(nrand48(world->seed) % 3);
		/* What sv_engine_listen() does. */
		if (world->program == ARMED && world->thread == SLEEPING) {
			world->thread_doorbell = world->doorbell = SV_DOORBELL_ASLEEP;
			receive(world);
		}
	}
	if (world->program == POLLING) {
		world->polled = true;
		world->polls_served |= receive(world);
	}
}

static void look(struct world *world)
{
	world->look = (struct sv_look){
		.now = world->now,
		.due_at = SV_NEVER,
		.doorbell = world->thread_doorbell,
		.woken = world->kicked,
		.polled = world->polled,
		.armed = world->program == ARMED,
		.polls_serve = world->polls_served,
	};
	world->kicked = world->polled = world->polls_served = false;
	world->look.served = sv_wait_receives(&world->look) && receive(world);
	world->looks++;
	world->thread = SETTING_DOORBELL;
}

static void fall_asleep(struct world *world)
{
	struct sv_nap nap = sv_wait_plan(&world->look);

	if (world->flaw != SOUND && nap.doorbell == SV_DOORBELL_ASLEEP)
		nap.ticking = false;
	if (world->flaw == NO_LOOK_AFTER_DOORBELL)
		nap.rings = SV_RINGS_LEAVE;
	world->thread_doorbell = world->doorbell = nap.doorbell;
	if (nap.rings == SV_RINGS_RESTART && world->record == VISIBLE) {
		world->kicked = true;
		world->thread = LOOKING;
		return;
	}
	if (nap.rings == SV_RINGS_RECEIVE)
		receive(world);
	world->wake_at = sv_wait_until(&world->look, nap.ticking);
	world->thread = SLEEPING;
}

static void step_thread(struct world *world)
{
	if (world->thread == LOOKING)
		look(world);
	else if (world->thread == SETTING_DOORBELL)
		fall_asleep(world);
	else if (world->kicked || world->now >= world->wake_at)
		world->thread = LOOKING;
}

static void step(struct world *world, bool sends)
{
	world->now += STEP;
	if (sends)
		step_sender(world);
	/* The thread holds the lock from its look until it sleeps. */
	if (world->thread != SETTING_DOORBELL && sends)
		step_program(world);
	if (!chance(world, 3))
		step_thread(world);
	if (world->record != EMPTY)
		world->longest_wait = SV_MAX(world->longest_wait, world->now - world->sent_at);
}

static uint64_t longest_wait(enum flaw flaw)
{
	uint64_t longest = 0;

	for (int seed = 0; seed < SEEDS; seed++) {
		struct world world = { .seed = { (unsigned short)seed, 1, 2 }, .flaw = flaw };

		for (int i = 0; i < STEPS; i++)
			step(&world, true);
		longest = SV_MAX(longest, world.longest_wait);
	}
	return longest;
}

static void no_wake_up_is_lost(void **state)
{
	(void)state;
	assert_in_range(longest_wait(SOUND), 1, LONGEST_WAIT);
}

static void a_lost_wake_up_would_be_caught(void **state)
{
	(void)state;
	assert_true(longest_wait(NO_LAST_TICK) > LONGEST_WAIT);
	assert_true(longest_wait(NO_LOOK_AFTER_DOORBELL) > LONGEST_WAIT);
}

static void an_idle_thread_stops_waking(void **state)
{
	struct world world = { .polled = true, .kicked = true };

	(void)state;
	for (int i = 0; i < STEPS; i++)
		step(&world, false);
	assert_in_range(world.looks, 2, 3);
	assert_int_equal(world.wake_at, SV_NEVER);
}

static unsigned int count_guesses(struct sv_backoff *backoff, bool they_win)
{
	unsigned int guesses = 0;

	for (int i = 0; i < 10000; i++) {
		if (!sv_backoff_take_chance(backoff))
			continue;
		guesses++;
		if (they_win)
			sv_backoff_win(backoff);
		else
			sv_backoff_lose(backoff, 99);
	}
	return guesses;
}

static void a_guess_that_loses_becomes_rare_and_returns_when_it_wins(void **state)
{
	struct sv_backoff backoff = { 0 };

	(void)state;
	assert_in_range(count_guesses(&backoff, false), 100, 110);
	assert_in_range(count_guesses(&backoff, true), 9900, 10000);
	assert_int_equal(backoff.next_pause, 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(no_wake_up_is_lost),
		cmocka_unit_test(a_lost_wake_up_would_be_caught),
		cmocka_unit_test(an_idle_thread_stops_waking),
		cmocka_unit_test(a_guess_that_loses_becomes_rare_and_returns_when_it_wins),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
