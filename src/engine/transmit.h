/* The parts of transmitting that the rest of the engine uses. */
#ifndef SV_ENGINE_TRANSMIT_H
#define SV_ENGINE_TRANSMIT_H

#include "engine/engine.h"

extern const struct sv_messenger sv_engine_messenger;

/* Comes before a post's requests are built. */
void sv_engine_begin_post(struct sv_engine *engine, const struct sv_qp *qp);
/* A QP has new requests. They leave before the lock is released, unless the link is full. */
void sv_engine_offer(struct sv_engine *engine, struct sv_qp *qp);
/* Tries to send the request at sv_next_wqe(), for which sv_transport_next_instance() gives `in`. */
bool sv_engine_send_short(enum sv_instance in, struct sv_engine *engine, struct sv_qp *qp,
			  struct sv_send_wqe *wqe);
void sv_engine_send_acks(struct sv_engine *engine);
/* Lets the first ACK that is owed wait for the reply that is likely to follow. No hook is on. */
void sv_engine_hold_ack(struct sv_engine *engine);
/* No reply has come for the held ACK to ride on. */
void sv_engine_release_ack(struct sv_engine *engine);

#endif
