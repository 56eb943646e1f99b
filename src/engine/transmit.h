/* The parts of transmitting that the rest of the engine uses. */
#ifndef SV_ENGINE_TRANSMIT_H
#define SV_ENGINE_TRANSMIT_H

#include "engine/engine.h"

extern const struct sv_messenger sv_engine_messenger;

/* Comes before a post's requests are built. */
void sv_engine_begin_post(struct sv_engine *engine, const struct sv_qp *qp);
/* A QP has new requests. They leave before the lock is released, unless the link is full. */
void sv_engine_offer(struct sv_engine *engine, struct sv_qp *qp);
/* With `may_hold`, one ACK may wait for the reply that the program is likely to post next. */
void sv_engine_send_acks(struct sv_engine *engine, bool may_hold);
/* No reply has come for the held ACK to ride on. */
void sv_engine_release_ack(struct sv_engine *engine);

#endif
