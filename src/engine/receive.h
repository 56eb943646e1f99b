/* The parts of receiving that the rest of the engine uses. */
#ifndef SV_ENGINE_RECEIVE_H
#define SV_ENGINE_RECEIVE_H

#include "engine/engine.h"

/* Delivers a bounded batch from one ring; with `acks`, also an ACK that is held. True if any. */
bool sv_engine_receive_ring(struct sv_engine *engine, struct sv_inbox *inbox, bool acks);
bool sv_engine_receive_rings(struct sv_engine *engine);
/* Only those that sv_shm_peek() looks at. */
bool sv_engine_receive_polled_rings(struct sv_engine *engine);
bool sv_engine_receive_network(struct sv_engine *engine);
/* Takes up the duties that earlier batches have left, apart from the network. */
bool sv_engine_resume(struct sv_engine *engine);

#endif
