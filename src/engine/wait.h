/*
 * When to spin, yield or sleep, and what senders are to say meanwhile. These functions decide from
 * what was observed and touch nothing, so that tests/sim/wait.c can run them against a fake clock.
 */
#ifndef SV_ENGINE_WAIT_H
#define SV_ENGINE_WAIT_H

#include <stdbool.h>
#include <stdint.h>

#include "base/clock.h"
#include "link/ring.h"

/* The longest that work waits when a program stops polling without warning. */
#define SV_TICK SV_MILLISECOND
/* After this many polls in a row have found nothing, each further such run does a slower check. */
#define SV_IDLE_RUN 256

/* What the engine's thread has found in one look. */
struct sv_look {
	uint64_t now;
	uint64_t due_at;	   /* Of the earliest timer. */
	enum sv_doorbell doorbell; /* As it was left at the last look. */
	bool woken;		   /* By something other than the time. */
	bool polled;		   /* The program has polled since the last look. */
	bool armed;		   /* It may be asleep on a CQ. */
	bool polls_serve;	   /* Its polls have taken one-sided packets. */
	bool network_used;
	/* These are known once it has done the work. */
	bool served; /* This look has taken one-sided packets. */
	bool streaming;
	bool has_ready_qps;
};

/* How the thread is to sleep. */
struct sv_nap {
	enum sv_doorbell doorbell;
	/* After setting that, what it does about packets that are in the rings. */
	enum {
		SV_RINGS_LEAVE,	  /* A poll or the next tick will take them. */
		SV_RINGS_RECEIVE, /* It takes a batch, and goes on if there are more and no polls.
				   */
		SV_RINGS_RESTART, /* It looks again instead of sleeping. */
	} rings;
	bool ticking; /* It looks again within a tick, without being woken. */
};

static inline bool sv_look_finds_polling(const struct sv_look *look)
{
	return look->polled && !look->armed;
}

/* Receiving is left to a program that polls: it may not have posted its receives yet. */
static inline bool sv_wait_receives(const struct sv_look *look)
{
	return look->woken || !sv_look_finds_polling(look) ||
	       look->doorbell == SV_DOORBELL_DRAINING || look->due_at <= look->now ||
	       look->network_used;
}

/* A wake-up costs microseconds, so spinning for more is worth a try. */
static inline bool sv_wait_spins(const struct sv_look *look)
{
	return !sv_look_finds_polling(look) && (look->served || look->streaming);
}

static inline enum sv_doorbell sv_wait_doorbell(const struct sv_look *look)
{
	if (!sv_look_finds_polling(look))
		return SV_DOORBELL_ASLEEP;
	/* While polls get to one-sided packets first, a wake-up would only slow them down. */
	return look->polls_serve && !look->served ? SV_DOORBELL_DRAINING : SV_DOORBELL_POLLED;
}

static inline struct sv_nap sv_wait_plan(const struct sv_look *look)
{
	struct sv_nap nap = { .doorbell = sv_wait_doorbell(look) };
	/* Senders have said nothing of what they wrote while they took us to be awake. */
	bool unannounced = look->woken || nap.doorbell != look->doorbell;

	if (nap.doorbell == SV_DOORBELL_ASLEEP)
		nap.rings = SV_RINGS_RESTART;
	else
		nap.rings = unannounced ? SV_RINGS_RECEIVE : SV_RINGS_LEAVE;
	/* One more look after falling asleep finds what a sender wrote without a fence. */
	nap.ticking = nap.doorbell != SV_DOORBELL_ASLEEP || unannounced || look->has_ready_qps;
	return nap;
}

static inline uint64_t sv_wait_until(const struct sv_look *look, bool ticking)
{
	return SV_MIN(look->due_at, ticking ? look->now + SV_TICK : SV_NEVER);
}

/* For a program whose last `idle` polls have found nothing. */
static inline bool sv_wait_yields(uint32_t idle)
{
	return idle >= 8 * SV_IDLE_RUN;
}

#endif
