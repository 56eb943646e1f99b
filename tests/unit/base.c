/* The timer heap, the number table and the copies, against simple models. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdlib.h>

#include <cmocka.h>

#include "base/copy.h"
#include "base/table.h"
#include "base/timer.h"

enum {
	ITEMS = 300,
	STEPS = 50000
};

struct alarm {
	struct sv_timer timer;
	uint64_t due; /* SV_NEVER unless it is running. */
	uint64_t *last_fired;
};

static void fire(struct sv_timer *timer)
{
	struct alarm *alarm = sv_container_of(timer, struct alarm, timer);

	assert_true(alarm->due != SV_NEVER && alarm->due >= *alarm->last_fired);
	*alarm->last_fired = alarm->due;
	alarm->due = SV_NEVER;
}

static void timers_fire_once_in_order_and_not_after_a_stop(void **state)
{
	static struct alarm alarms[ITEMS];
	unsigned short seed[3] = { 1, 2, 3 };
	struct sv_timers timers;
	uint64_t last_fired = 0;

	(void)state;
	sv_timers_init(&timers);
	for (int i = 0; i < ITEMS; i++) {
		alarms[i] = (struct alarm){ .due = SV_NEVER, .last_fired = &last_fired };
		sv_timer_init(&alarms[i].timer, fire);
	}
	for (uint64_t now = 0; now < STEPS; now++) {
		struct alarm *alarm = &alarms[nrand48(seed) % ITEMS];
		uint64_t earliest = SV_NEVER;

		alarm->due = nrand48(seed) % 4 ? now + (uint64_t)nrand48(seed) % 500 : SV_NEVER;
		if (alarm->due == SV_NEVER)
			sv_timer_stop(&timers, &alarm->timer);
		else
			sv_timer_start(&timers, &alarm->timer, alarm->due - now);
		sv_timers_expire(&timers, now);

		for (int i = 0; i < ITEMS; i++)
			earliest = SV_MIN(earliest, alarms[i].due);
		assert_true(last_fired <= now && earliest > now);
		assert_true(sv_timers_deadline(&timers) == earliest);
	}
}

static void a_table_finds_exactly_what_it_holds_as_it_grows(void **state)
{
	static uint32_t ids[ITEMS];
	unsigned short seed[3] = { 4, 5, 6 };
	struct sv_table table = { 0 };

	(void)state;
	for (int step = 0; step < STEPS; step++) {
		uint32_t *id = &ids[nrand48(seed) % ITEMS];

		if (*id) {
			assert_ptr_equal(sv_table_find(&table, *id), id);
			assert_null(sv_table_find(&table, *id ^ 1U << 31));
			sv_table_remove(&table, *id);
			assert_null(sv_table_find(&table, *id));
			*id = 0;
			continue;
		}
		assert_int_equal(sv_table_reserve(&table), 0);
		do
			*id = (uint32_t)nrand48(seed);
		while (!*id || !sv_table_insert(&table, *id, id));
	}
	sv_table_free(&table);
}

static void each_copy_moves_exactly_its_bytes(void **state)
{
	enum {
		ROOM = 10000
	};
	static _Alignas(SV_CACHE_LINE) uint8_t from[ROOM], to[ROOM], expected[ROOM];
	unsigned short seed[3] = { 7, 8, 9 };

	(void)state;
	for (size_t i = 0; i < ROOM; i++)
		from[i] = (uint8_t)(1 + nrand48(seed) % 255);
	for (size_t size = 0; size < ROOM - SV_CACHE_LINE; size += size < 200 ? 1 : 61) {
		const uint8_t *source = from + nrand48(seed) % SV_CACHE_LINE;

		memcpy(expected, source, size);
		memset(to, 0, ROOM);
		sv_copy(to, source, size);
		assert_memory_equal(to, expected, ROOM);
		memset(to, 0, ROOM);
		sv_copy_past_cache(to, source, size);
		assert_memory_equal(to, expected, ROOM);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(timers_fire_once_in_order_and_not_after_a_stop),
		cmocka_unit_test(a_table_finds_exactly_what_it_holds_as_it_grows),
		cmocka_unit_test(each_copy_moves_exactly_its_bytes),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
