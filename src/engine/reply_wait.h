/*
 * Waiting in a poll for the WRITE that answers ours.
 *
 * Programs that talk by WRITEs poll for their send's completion and then spin on memory. No verb
 * runs then, so each answer needs the engine's thread woken, often with no core free for it. When
 * the thread sees that happen, polls begin to hold such a completion back for a moment and take the
 * answer themselves. A wait ends with one message, or after as much silence as a slow wake-up
 * would have cost. Waits in vain end the habit, and make it slower to return.
 */
#ifndef SV_ENGINE_REPLY_WAIT_H
#define SV_ENGINE_REPLY_WAIT_H

#include <stdbool.h>
#include <stdint.h>

#include "base/backoff.h"

struct sv_engine;

/* Under the engine's lock. */
struct sv_reply_wait {
	bool due;	    /* A WRITE has left since the last one-sided message ended. */
	uint16_t allowance; /* How many more waits, before the habit must be learned again. */
	uint8_t misses;	    /* In a row. */
	struct sv_backoff backoff;
};

/* The thread has had to deliver an answer, although the program polls. */
void sv_reply_wait_learn(struct sv_reply_wait *wait);
/* For a poll that has a completion to return. Releases the lock while it spins. */
void sv_reply_wait(struct sv_engine *engine);

static inline bool sv_reply_is_expected(const struct sv_reply_wait *wait)
{
	return wait->allowance && wait->due;
}

#endif
