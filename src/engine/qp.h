/* A QP's life as the engine sees it: its number, its path, and its changes of state. */
#ifndef SV_ENGINE_QP_H
#define SV_ENGINE_QP_H

#include "engine/engine.h"

/* Numbers a QP and makes it reachable. The engine is running. Returns 0, or refuses the verb. */
int sv_engine_add_qp(struct sv_engine *engine, struct sv_qp *qp);
/* Afterwards nothing refers to the QP. */
void sv_engine_remove_qp(struct sv_engine *engine, struct sv_qp *qp);

/* Changes nothing if it returns false. */
bool sv_engine_modify_qp(struct sv_engine *engine, struct sv_qp *qp, const struct ibv_qp_attr *attr,
			 unsigned int mask, struct sv_reason *reason);

/* In a forked child whose links are closed: makes every QP inert. */
void sv_engine_disown_qps(struct sv_engine *engine);

/* Leases the shard's first slot, or a further one. Returns 0, or refuses the verb. */
int sv_engine_take_slot(struct sv_engine *engine);
/* A number in one of our slots, for an XRC SRQ or a QP. Returns 0, or refuses the verb. */
int sv_engine_number(struct sv_engine *engine, struct sv_table *table, uint32_t *last, void *object,
		     uint32_t *number);

#endif
