/*
 * XRC receive QPs. One lives in the process that created it, for as long as any process holds a
 * handle to it; a handle elsewhere works by calling that process. engine/standby.h has what
 * happens when that ends.
 */
#ifndef SV_ENGINE_SHARED_QP_H
#define SV_ENGINE_SHARED_QP_H

#include "engine/engine.h"

enum sv_shared_verb {
	SV_SHARED_OPEN,
	SV_SHARED_CLOSE,
	SV_SHARED_MODIFY,
	SV_SHARED_QUERY
};

/* In a QP's `holders`. */
struct sv_holder {
	struct sv_list node;
	uint32_t handle;
	uint16_t slot;
};

/* Makes a QP with a given number and no holder yet. NULL if it cannot. */
struct sv_qp *sv_shared_qp_adopt(struct sv_engine *engine, struct sv_xrcd_id xrcd, uint32_t number);
bool sv_shared_qp_add_holder(struct sv_qp *qp, uint16_t slot, uint32_t handle);
/* After its holders have changed. With none left, the QP goes. */
void sv_shared_qp_settle(struct sv_qp *qp);

/* Creates a QP with `handle` as its one holder, and numbers the handle. 0, or refuses the verb. */
int sv_shared_qp_create(struct sv_engine *engine, struct sv_qp *handle);

/*
 * Acts through a handle. `attr` goes in for a modify, and comes back as the QP's attributes.
 * Releases the lock while it waits for another process.
 */
bool sv_shared_qp_call(struct sv_engine *engine, const struct sv_qp *handle,
		       enum sv_shared_verb verb, struct ibv_qp_attr *attr, unsigned int mask,
		       struct sv_reason *reason);

void sv_shared_qp_receive(struct sv_engine *engine, const struct sv_incoming *incoming);
void sv_shared_qp_tell_holders(struct sv_qp *qp, enum ibv_event_type type);
void sv_shared_qp_peer_gone(struct sv_engine *engine, uint16_t slot);
/* In a forked child: frees its copies of the QPs, and makes the handles inert. */
void sv_shared_qp_disown_all(struct sv_engine *engine);

#endif
