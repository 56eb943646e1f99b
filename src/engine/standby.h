/*
 * How XRC receive QPs outlive the process that has them. It sends a checkpoint of each to one other
 * holder, its standby, before the sender can learn of a change. However it then ends, the standby
 * leases its slot and carries on under the same QP numbers.
 */
#ifndef SV_ENGINE_STANDBY_H
#define SV_ENGINE_STANDBY_H

#include "device/qp.h"

struct sv_engine;

struct sv_standby {
	uint16_t slot;		     /* Of our own standby, or 0. */
	struct sv_table checkpoints; /* Other processes', by QP number. */
	struct sv_timer timer;	     /* While a slot is not free yet. */
};

void sv_standby_init(struct sv_standby *standby);
void sv_standby_close(struct sv_engine *engine);

/* After a change to the QP or its holders, and before it answers a request. */
void sv_standby_update(struct sv_qp *qp);
void sv_standby_receive(struct sv_engine *engine, const struct sv_incoming *incoming);
void sv_standby_peer_gone(struct sv_engine *engine, uint16_t slot);

#endif
