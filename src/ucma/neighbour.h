/* Waits by a timer, and so with no lock held, for the neighbour that leads to an address. */
#ifndef SV_UCMA_NEIGHBOUR_H
#define SV_UCMA_NEIGHBOUR_H

#include "base/timer.h"
#include "host/next_hop.h"

/* All zeroes waits for nothing. */
struct sv_neighbour_wait {
	struct sv_next_hop hop;
	struct sv_timers *timers;
	struct sv_timer timer;
	uint64_t pause;
	uint64_t deadline;
	void (*end)(struct sv_neighbour_wait *wait, bool answered);
};

/* The caller has set `hop`, `timers` and `end`. That is called later, and once. */
void sv_neighbour_await(struct sv_neighbour_wait *wait, uint64_t patience);
void sv_neighbour_cancel(struct sv_neighbour_wait *wait);

#endif
