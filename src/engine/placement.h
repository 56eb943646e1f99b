/*
 * Which shard a queue goes to. QPs that share a CQ or an SRQ go together, and others apart, so that
 * threads which share no queue share no lock. CQs that can be armed stay away from those that are
 * polled. Everything here needs all the locks.
 */
#ifndef SV_ENGINE_PLACEMENT_H
#define SV_ENGINE_PLACEMENT_H

#include "device/srq.h"
#include "engine/engine.h"

/* What a new QP or SRQ uses. Any may be NULL. */
struct sv_tenancy {
	struct sv_cq *cqs[2];
	struct sv_srq *srq;
	struct sv_td *td;
	bool is_xrc; /* Its receive QPs are on the device's first shard. */
};

static inline void sv_placement_init(struct sv_placement *placement, struct sv_device *device)
{
	placement->shard = device->first_shard;
}

/* The engine for them, which may be new, and which the caller starts. */
struct sv_engine *sv_placement_choose(struct sv_device *device, const struct sv_tenancy *tenancy);
/* Puts them there. One that has been put elsewhere ties the two engines. */
void sv_placement_settle(struct sv_engine *engine, const struct sv_tenancy *tenancy);
/* For an object that is going away. */
void sv_placement_vacate(struct sv_placement *placement);

#endif
