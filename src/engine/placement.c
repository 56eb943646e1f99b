#include "engine/placement.h"

#include <unistd.h>

enum {
	/* Of one device and one kind of tenant. Each costs a thread, and a ring to each peer. */
	FEWEST_SHARDS = 4,
	MOST_SHARDS = 16,
	MAX_PLACEMENTS = 7
};

/* The queues come first, and then what merely prefers a shard. Returns how many there are. */
static unsigned int list_placements(const struct sv_tenancy *tenancy, bool queues_only,
				    struct sv_placement *list[MAX_PLACEMENTS])
{
	unsigned int count = 0;

	if (tenancy->srq)
		list[count++] = &tenancy->srq->placement;
	for (size_t i = 0; i < SV_COUNT_OF(tenancy->cqs); i++)
		if (tenancy->cqs[i])
			list[count++] = &tenancy->cqs[i]->placement;
	if (queues_only)
		return count;
	if (tenancy->td) {
		list[count++] = &tenancy->td->placement;
		return count;
	}
	for (size_t i = 0; i < SV_COUNT_OF(tenancy->cqs); i++)
		if (tenancy->cqs[i] && tenancy->cqs[i]->channel)
			list[count++] = &tenancy->cqs[i]->channel->placement;
	return count;
}

static enum sv_tenants kind_of(const struct sv_tenancy *tenancy)
{
	if (tenancy->td)
		return SV_TENANTS_THREAD_DOMAIN;
	for (size_t i = 0; i < SV_COUNT_OF(tenancy->cqs); i++)
		if (tenancy->cqs[i] && tenancy->cqs[i]->channel)
			return SV_TENANTS_ARMED;
	return SV_TENANTS_POLLED;
}

/* Threads may have a queue for each direction, so there are two shards for each processor. */
static unsigned int most_shards(enum sv_tenants kind)
{
	long wanted = 2 * sysconf(_SC_NPROCESSORS_ONLN);

	if (kind == SV_TENANTS_THREAD_DOMAIN)
		return SV_MAX_ENGINES / 2;
	return (unsigned int)SV_MIN(SV_MAX(wanted, FEWEST_SHARDS), MOST_SHARDS);
}

static struct sv_engine *choose_freely(struct sv_device *device, enum sv_tenants kind)
{
	struct sv_process *process = sv_process_of(device);
	struct sv_engine *first = sv_first_engine(device);
	struct sv_engine *emptiest = NULL;
	unsigned int count = 0;

	sv_for_each_engine(engine, process) {
		/* The devices' first engines have one lock between them. */
		if (engine->device != device || (engine == first && process->device_count > 1))
			continue;
		if (!engine->placements)
			return engine;
		if (engine->tenants != kind)
			continue;
		count++;
		if (!emptiest || engine->placements < emptiest->placements)
			emptiest = engine;
	}

	struct sv_engine *fresh =
		count < most_shards(kind) ? sv_engine_create(process, device) : NULL;

	if (fresh)
		return fresh;
	return emptiest ? emptiest : first;
}

struct sv_engine *sv_placement_choose(struct sv_device *device, const struct sv_tenancy *tenancy)
{
	struct sv_placement *list[MAX_PLACEMENTS];
	unsigned int count = list_placements(tenancy, false, list);

	for (unsigned int i = 0; i < count; i++)
		if (list[i]->settled)
			return sv_engine_of(list[i]->shard);
	if (tenancy->is_xrc || sv_process_of(device)->has_one_lock)
		return sv_first_engine(device);
	return choose_freely(device, kind_of(tenancy));
}

static void tie(struct sv_engine *engine, struct sv_engine *other)
{
	uint64_t all = engine->ties | engine->bit | other->ties | other->bit;

	sv_process_use_one_lock(engine->process);
	sv_for_each_engine_in(member, engine->process, all) {
		member->ties = all & ~member->bit;
		member->to_flush |= SV_FLUSH_TIES;
		sv_engine_set_left(member, SV_LEFT_TIES, true);
		sv_engine_wake(member);
	}
}

/* A CQ may have been armed before it had a QP. */
static void move_arming(struct sv_engine *engine, const struct sv_cq *cq)
{
	if (cq->arming == SV_UNARMED)
		return;
	engine->shard.armed_cqs++;
	sv_engine_listen(engine);
}

void sv_placement_settle(struct sv_engine *engine, const struct sv_tenancy *tenancy)
{
	struct sv_placement *list[MAX_PLACEMENTS];
	unsigned int queues = list_placements(tenancy, true, list);
	unsigned int count = list_placements(tenancy, false, list);

	if (!engine->placements)
		engine->tenants = kind_of(tenancy);
	for (unsigned int i = 0; i < count; i++) {
		struct sv_placement *placement = list[i];

		if (!placement->settled) {
			placement->shard = &engine->shard;
			placement->settled = true;
			engine->placements++;
			if (i < queues && !(tenancy->srq && i == 0))
				move_arming(engine,
					    sv_container_of(placement, struct sv_cq, placement));
		} else if (i < queues && placement->shard != &engine->shard) {
			tie(engine, sv_engine_of(placement->shard));
		}
	}
}

void sv_placement_vacate(struct sv_placement *placement)
{
	if (placement->settled)
		sv_engine_of(placement->shard)->placements--;
	placement->settled = false;
}
