#include "engine/poll.h"

#include <sched.h>

#include "engine/receive.h"
#include "engine/transmit.h"

enum {
	/* A look at the network is a system call, so it counts as this many empty polls. */
	NETWORK_POLL_COST = 32,
};

static bool receive_for_ties(struct sv_engine *engine)
{
	bool any = false;

	sv_for_each_engine_in(tied, engine->process, engine->ties) {
		sv_poll_bump(&tied->polling.count);
		any |= sv_engine_resume(tied);
		any |= sv_engine_receive_polled_rings(tied, SV_NO_DEMAND);
		sv_engine_flush(tied);
		engine->siblings_due |= tied->siblings_due;
		tied->siblings_due = 0;
	}
	return any;
}

static SV_NOINLINE bool take_up_left_work(struct sv_engine *engine, const struct sv_cq *cq)
{
	bool any = sv_engine_resume(engine);

	any |= receive_for_ties(engine);

	/* A poll that has something to return does not pay for a system call. */
	if (!(sv_engine_left(engine) & SV_LEFT_NETWORK) || sv_cq_count(cq))
		return any;
	if (sv_engine_receive_network(engine))
		return true;

	uint32_t idle = atomic_load_explicit(&engine->polling.idle, memory_order_relaxed);

	atomic_store_explicit(&engine->polling.idle, idle | (NETWORK_POLL_COST - 1),
			      memory_order_relaxed);
	return any;
}

static void note_activity(struct sv_engine *engine, bool any)
{
	if (any)
		atomic_store_explicit(&engine->polling.idle, 0, memory_order_relaxed);
}

void sv_poll_receive(struct sv_engine *engine, struct sv_cq *cq, uint32_t wanted)
{
	const struct sv_demand demand = { cq, wanted };

	engine->posts_in_a_row = 0;
	if (sv_unlikely(sv_engine_left(engine)))
		note_activity(engine, take_up_left_work(engine, cq));

	bool hooked = sv_device_has_hook(engine->device, SV_HOOK_ANY);

	if (hooked)
		note_activity(engine, sv_engine_receive_polled_rings(engine, demand));
	else
		note_activity(engine, sv_engine_receive_unhooked_rings(engine, demand));
	if (sv_unlikely(sv_reply_is_expected(&engine->reply_wait)) && sv_cq_count(cq)) {
		sv_reply_wait(engine);
		hooked = sv_device_has_hook(engine->device, SV_HOOK_ANY);
	}
	if (sv_likely(!hooked) && !sv_list_is_empty(&engine->shard.acking))
		sv_engine_hold_ack(engine);
}

SV_NOINLINE void sv_poll_for_poster(struct sv_engine *engine)
{
	sv_poll_bump(&engine->polling.count);
	sv_engine_resume(engine);
	sv_engine_receive_polled_rings(engine, SV_NO_DEMAND);
}

/* What the program waits for may hang on a shard that it has just stopped polling. */
static bool receive_for_all(struct sv_process *process)
{
	bool any = false;

	sv_for_each_engine(engine, process) {
		if (sv_shm_any_input(&engine->shm, true) && sv_engine_try_lock(engine)) {
			any |= sv_engine_receive_rings(engine);
			sv_engine_finish(engine);
		}
	}
	return any;
}

SV_NOINLINE void sv_poll_idle(struct sv_engine *engine, uint32_t idle)
{
	if (receive_for_all(engine->process)) {
		note_activity(engine, true);
	} else if (sv_wait_yields(idle)) {
		/* Whoever is to send us something may be waiting for this processor. */
		sched_yield();
	}
}

void sv_poll_arm(struct sv_engine *engine, struct sv_cq *cq, enum sv_arming arming)
{
	/* What has arrived by now makes no event, unless the last poll has passed it over. */
	if (sv_cq_pace(cq) == SV_PACE_FREE && sv_shm_any_input(&engine->shm, true))
		sv_engine_receive_rings(engine);
	sv_cq_set_pace(cq, SV_PACE_FREE);
	sv_cq_arm(cq, SV_MAX(cq->arming, arming));
	if (!cq->placement.settled)
		return;
	sv_engine_resume(engine);
	sv_engine_listen(engine);
	sv_for_each_engine_in(tied, engine->process, engine->ties)
		sv_engine_wake(tied);
}
