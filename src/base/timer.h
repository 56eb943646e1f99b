/*
 * Timers that never read a clock and never allocate.
 *
 * Starting a timer only records a delay. The owner of the set turns delays into deadlines with
 * sv_timers_stamp(), so protocol code needs no clock, and the fast path reads one only when a
 * timer really was started.
 */
#ifndef SV_BASE_TIMER_H
#define SV_BASE_TIMER_H

#include <stdbool.h>
#include <stdint.h>

#include "base/clock.h"
#include "base/list.h"

struct sv_timer {
	void (*expire)(struct sv_timer *timer);
	uint64_t time; /* The delay while on the `started` list, then the deadline. */
	struct sv_list started;
	/* Pairing heap links. `before` is the parent of a first child, else the left sibling. */
	struct sv_timer *child;
	struct sv_timer *sibling;
	struct sv_timer *before;
	bool running;
};

struct sv_timers {
	struct sv_list started;
	struct sv_timer *earliest;
};

void sv_timers_init(struct sv_timers *timers);
void sv_timer_init(struct sv_timer *timer, void (*expire)(struct sv_timer *timer));

/* Starts or restarts a timer. */
void sv_timer_start(struct sv_timers *timers, struct sv_timer *timer, uint64_t delay);
/* Harmless on a timer that is not running. */
void sv_timer_stop(struct sv_timers *timers, struct sv_timer *timer);

/* Gives each newly started timer its deadline. */
void sv_timers_stamp(struct sv_timers *timers, uint64_t now);
/* Calls every timer that is due. A callback may start, stop or free any timer. */
void sv_timers_expire(struct sv_timers *timers, uint64_t now);
/* Stops every timer. */
void sv_timers_clear(struct sv_timers *timers);

static inline bool sv_timers_need_stamp(const struct sv_timers *timers)
{
	return !sv_list_is_empty(&timers->started);
}

/* The earliest deadline among stamped timers, or SV_NEVER. */
static inline uint64_t sv_timers_deadline(const struct sv_timers *timers)
{
	return timers->earliest ? timers->earliest->time : SV_NEVER;
}

#endif
