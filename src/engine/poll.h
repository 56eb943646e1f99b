/*
 * What a poll of a completion queue does for the engine, on the program's thread.
 *
 * On a wire, large messages arrive apart, so a program that polls until its CQ is empty gets to
 * handle each before the next. Here they are all at hand. So a poll that a large message has
 * satisfied receives no more, and the next one to find the CQ empty shows the gap.
 */
#ifndef SV_ENGINE_POLL_H
#define SV_ENGINE_POLL_H

#include "device/cq.h"
#include "engine/engine.h"

/* Receives, under the lock, for a poll that wants so many entries of this CQ. */
void sv_poll_receive(struct sv_engine *engine, struct sv_cq *cq, uint32_t wanted);
/* Receives for a program that keeps posting, so that the thread need not wake to take its ACKs. */
void sv_poll_for_poster(struct sv_engine *engine);
/* Looks for held ACKs, and lets other threads run. Needs no lock. */
void sv_poll_idle(struct sv_engine *engine, uint32_t idle);
/* Arms a CQ, under the lock: from now on the program may be asleep. */
void sv_poll_arm(struct sv_engine *engine, struct sv_cq *cq, enum sv_arming arming);

/* Racing threads may lose a count, which does no harm. */
static inline uint32_t sv_poll_bump(_Atomic uint32_t *counter)
{
	uint32_t value = atomic_load_explicit(counter, memory_order_relaxed) + 1;

	atomic_store_explicit(counter, value, memory_order_relaxed);
	return value;
}

/* Whether the engine has work for this poll. Needs no lock. */
static SV_INLINE bool sv_poll_has_work(struct sv_engine *engine, struct sv_cq *cq)
{
	sv_poll_bump(&engine->polling.count);
	if (sv_unlikely(sv_cq_pace(cq) != SV_PACE_FREE)) {
		if (sv_cq_pace(cq) == SV_PACE_GAP_DUE) {
			if (!sv_cq_count(cq))
				sv_cq_set_pace(cq, SV_PACE_GAP_SHOWN);
			return false;
		}
		sv_cq_set_pace(cq, SV_PACE_FREE);
	}
	return sv_shm_peek(&engine->shm) || sv_engine_left(engine);
}

static SV_INLINE void sv_poll_found_nothing(struct sv_engine *engine)
{
	uint32_t idle = sv_poll_bump(&engine->polling.idle);

	if (sv_unlikely(idle % SV_IDLE_RUN == 0))
		sv_poll_idle(engine, idle);
}

#endif
