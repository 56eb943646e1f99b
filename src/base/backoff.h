/* How a guess is made less often while it is lost: each loss doubles the chances that it sits out.
 */
#ifndef SV_BASE_BACKOFF_H
#define SV_BASE_BACKOFF_H

#include <stdbool.h>
#include <stdint.h>

#include "base/compiler.h"

/* All zeroes takes every chance. */
struct sv_backoff {
	uint16_t pause;	     /* Chances that are still to be passed over. */
	uint16_t next_pause; /* What the next loss will cost. */
};

/* Counts a chance, and returns whether to take it. */
static inline bool sv_backoff_take_chance(struct sv_backoff *backoff)
{
	if (!backoff->pause)
		return true;
	backoff->pause--;
	return false;
}

static inline void sv_backoff_lose(struct sv_backoff *backoff, uint16_t longest)
{
	backoff->pause = backoff->next_pause;
	backoff->next_pause = (uint16_t)SV_MIN(2 * backoff->next_pause + 1, longest);
}

static inline void sv_backoff_win(struct sv_backoff *backoff)
{
	backoff->next_pause -= backoff->next_pause > 0;
}

#endif
