/*
 * Receiving for a moment, before a thread sleeps until a completion event.
 *
 * That sleep costs two wake-ups in a row: of the engine's thread, and then of the program's. After
 * a run of short sleeps, the program's thread first stands in for the engine's, for about as long
 * as those would take. Doing so in vain ends the habit, and makes it slower to return.
 */
#ifndef SV_ENGINE_EVENT_WAIT_H
#define SV_ENGINE_EVENT_WAIT_H

#include <stdbool.h>
#include <stdint.h>

#include "base/backoff.h"

struct sv_engine;
struct sv_event_queue;

/* Under the engine's lock. */
struct sv_event_wait {
	bool receiving;			      /* Only one thread does at a time. */
	const struct sv_event_queue *channel; /* That thread's, unless it has been destroyed. */
	uint16_t short_waits;		      /* In a row. */
	struct sv_backoff backoff;
};

/* Takes the lock. Returns 0 when the channel is to be read, which may block, or else EINTR. */
int sv_event_wait_receive(struct sv_engine *engine, const struct sv_event_queue *channel);
/* An event has ended a wait of so many nanoseconds. */
void sv_event_wait_learn(struct sv_event_wait *wait, uint64_t duration);
/* The channel is about to be freed. */
void sv_event_wait_forget(struct sv_event_wait *wait, const struct sv_event_queue *channel);

#endif
