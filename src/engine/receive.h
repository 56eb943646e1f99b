/* The parts of receiving that the rest of the engine uses. */
#ifndef SV_ENGINE_RECEIVE_H
#define SV_ENGINE_RECEIVE_H

#include "device/cq.h"
#include "engine/engine.h"

/* What a poll asks for. */
struct sv_demand {
	struct sv_cq *cq;
	uint32_t wanted;
};

#define SV_NO_DEMAND ((struct sv_demand){ NULL, 0 })

/* Delivers a bounded batch from one ring, and an ACK that is held. True if there was any. */
bool sv_engine_receive_ring(struct sv_engine *engine, struct sv_inbox *inbox);
bool sv_engine_receive_rings(struct sv_engine *engine);
/* Only those that sv_shm_peek() looks at, and no held ACK. */
bool sv_engine_receive_polled_rings(struct sv_engine *engine, struct sv_demand demand);
/* The same while no hook is on, to be compiled into a poll. */
bool sv_engine_receive_unhooked_rings(struct sv_engine *engine, struct sv_demand demand);
bool sv_engine_receive_network(struct sv_engine *engine);
/* Takes up the work that earlier batches have left, apart from the network. */
bool sv_engine_resume(struct sv_engine *engine);
/*
 * What a process sends to itself is delivered before the call that sent it returns, up to a bound.
 * The caller holds all the locks, or none.
 */
void sv_engine_run_siblings(struct sv_process *process, uint64_t due, bool all_locked);

#endif
