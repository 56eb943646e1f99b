#include "ucma/neighbour.h"

#define FIRST_PAUSE (50 * SV_MICROSECOND)
#define LONGEST_PAUSE (100 * SV_MILLISECOND)

static void look(struct sv_timer *timer)
{
	struct sv_neighbour_wait *wait = sv_container_of(timer, struct sv_neighbour_wait, timer);
	bool answered = sv_next_hop_is_resolved(&wait->hop);
	uint64_t now = sv_now();

	if (answered || now >= wait->deadline) {
		wait->end(wait, answered);
		return;
	}
	/* The kernel gives up after three seconds, and the caller may be more patient. */
	if (wait->pause == LONGEST_PAUSE)
		sv_next_hop_solicit(&wait->hop);
	wait->pause = SV_MIN(2 * wait->pause, LONGEST_PAUSE);
	sv_timer_start(wait->timers, timer, SV_MIN(wait->pause, wait->deadline - now));
}

void sv_neighbour_await(struct sv_neighbour_wait *wait, uint64_t patience)
{
	wait->pause = FIRST_PAUSE;
	wait->deadline = sv_now() + patience;
	sv_next_hop_solicit(&wait->hop);
	sv_timer_init(&wait->timer, look);
	sv_timer_start(wait->timers, &wait->timer, wait->pause);
}

void sv_neighbour_cancel(struct sv_neighbour_wait *wait)
{
	if (wait->timers)
		sv_timer_stop(wait->timers, &wait->timer);
}
