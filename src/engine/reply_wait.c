#include "engine/reply_wait.h"

#include "engine/receive.h"

/* Longer than a wake-up takes the peer, or one miss would make the peer miss in turn. */
#define PATIENCE (50 * SV_MICROSECOND)

enum {
	ALLOWANCE = 16384,
	MISSES_TO_QUIT = 3,
	MAX_BACKOFF = 256,
	SPINS_PER_CLOCK = 8
};

void sv_reply_wait_learn(struct sv_reply_wait *wait)
{
	if (sv_backoff_take_chance(&wait->backoff) && !wait->allowance)
		*wait = (struct sv_reply_wait){ .allowance = ALLOWANCE, .backoff = wait->backoff };
}

static void note_miss(struct sv_reply_wait *wait)
{
	wait->due = false;
	if (++wait->misses < MISSES_TO_QUIT)
		return;
	wait->allowance = 0;
	sv_backoff_lose(&wait->backoff, MAX_BACKOFF);
}

SV_NOINLINE void sv_reply_wait(struct sv_engine *engine)
{
	struct sv_reply_wait *wait = &engine->reply_wait;
	bool network = sv_engine_left(engine) & SV_LEFT_NETWORK;
	uint64_t deadline = sv_now() + PATIENCE;

	wait->allowance--;
	while (wait->due && sv_now() < deadline) {
		uint32_t one_sided = engine->one_sided;

		sv_engine_finish(engine);
		for (int i = 0; i < SPINS_PER_CLOCK && !network && !sv_shm_peek(&engine->shm); i++)
			sv_cpu_relax();
		sv_engine_lock(engine);
		sv_engine_receive_polled_rings(engine, SV_NO_DEMAND);
		if (network)
			sv_engine_receive_network(engine);
		/* A long answer has begun to land. */
		if (wait->due && engine->one_sided != one_sided)
			deadline = sv_now() + PATIENCE;
	}
	if (wait->due) {
		note_miss(wait);
	} else {
		wait->misses = 0;
		sv_backoff_win(&wait->backoff);
	}
	/* The answer is still to come, or the next one is, and no poll will be there for it. */
	if (wait->misses || !wait->allowance)
		sv_engine_stop_relying_on_polls(engine);
}
