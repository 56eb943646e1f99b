#include "engine/event_wait.h"

#include "base/descriptor.h"
#include "base/signals.h"
#include "engine/engine.h"

/* Outlasts a peer's two wake-ups in a virtual machine, or the ends would never get in step. */
#define PATIENCE (75 * SV_MICROSECOND)
/* A round trip in which both ends sleep. */
#define SHORT_WAIT (3 * PATIENCE)

enum {
	SHORT_WAITS_TO_BEGIN = 32,
	MAX_BACKOFF = 1024,
	SPINS_PER_LOOK = 4
};

static bool is_habit(const struct sv_event_wait *wait)
{
	return wait->short_waits >= SHORT_WAITS_TO_BEGIN;
}

void sv_event_wait_learn(struct sv_event_wait *wait, uint64_t duration)
{
	if (duration > SHORT_WAIT)
		wait->short_waits = 0;
	else if (!is_habit(wait) && sv_backoff_take_chance(&wait->backoff))
		wait->short_waits++;
}

void sv_event_wait_forget(struct sv_event_wait *wait, const struct sv_event_queue *channel)
{
	if (wait->channel == channel)
		wait->channel = NULL;
}

/* Another thread may close the device meanwhile, so this looks at the links only under the lock. */
static bool receive_until_event(struct sv_engine *engine)
{
	const struct sv_event_wait *wait = &engine->event_wait;
	uint64_t deadline = sv_now() + PATIENCE;

	while (wait->channel) {
		sv_engine_progress(engine);
		if (wait->channel->count || sv_now() >= deadline)
			return wait->channel->count;
		sv_engine_give_way(engine);
		for (int i = 0; i < SPINS_PER_LOOK; i++)
			sv_cpu_relax();
		sv_engine_lock(engine);
	}
	return false;
}

/* True if the channel has an event. */
static bool stand_in(struct sv_engine *engine)
{
	struct sv_event_wait *wait = &engine->event_wait;

	wait->receiving = true;
	sv_shm_set_doorbells(&engine->shm, SV_DOORBELL_DRAINING);

	bool found = receive_until_event(engine);

	if (found) {
		sv_backoff_win(&wait->backoff);
	} else {
		wait->short_waits = 0;
		sv_backoff_lose(&wait->backoff, MAX_BACKOFF);
	}
	sv_engine_restore_doorbells(engine);
	wait->receiving = false;
	return found;
}

/* Releases the lock. To signals and cancellation, this must look like the read that it precedes. */
static int stand_in_as_if_asleep(struct sv_engine *engine)
{
	sigset_t saved;
	int cancel_state;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	sv_signals_hold(&saved);

	bool found = stand_in(engine);
	bool destroyed = !engine->event_wait.channel;

	sv_engine_finish(engine);

	bool interrupted = !found && sv_signals_would_interrupt(&saved);

	sv_signals_release(&saved);
	pthread_setcancelstate(cancel_state, NULL);
	/* A read of the kernel's descriptor outlives its close. */
	if (destroyed && !interrupted)
		pause();
	return destroyed || interrupted ? EINTR : 0;
}

int sv_event_wait_receive(struct sv_engine *engine, const struct sv_event_queue *channel)
{
	struct sv_event_wait *wait = &engine->event_wait;

	/* Whoever holds the lock may be on the way to destroying the channel. */
	if (!sv_engine_try_lock(engine))
		return 0;
	if (!is_habit(wait) || wait->receiving || channel->count || !sv_fd_blocks(channel->fd)) {
		sv_engine_finish(engine);
		return 0;
	}
	wait->channel = channel;
	return stand_in_as_if_asleep(engine);
}
