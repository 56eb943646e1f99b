#include "engine/standby.h"

#include <stdlib.h>

#include "device/qp_rules.h"
#include "engine/qp.h"
#include "engine/shared_qp.h"
#include "transport/control.h"

/* A process's sockets close one by one as it ends. */
#define LEASE_PAUSE SV_MILLISECOND

enum {
	LEASE_TRIES = 1000,
	MOST_HOLDERS = 1024,
};

/* SV_OP_XRC_CHECKPOINT. It ends with its last holder, and with none the QP is forgotten. */
struct checkpoint {
	struct sv_xrcd_id xrcd;
	uint32_t qp_number;
	uint32_t expected;
	uint32_t msn;
	uint32_t holder_count;
	struct ibv_qp_attr attr;
	struct sv_route route;
	struct {
		uint32_t handle;
		uint16_t slot;
	} holders[MOST_HOLDERS];
};

struct kept {
	unsigned int tries_left; /* 0 while the QP's process lives. */
	struct checkpoint checkpoint;
};

static size_t size_with(uint32_t holders)
{
	return offsetof(struct checkpoint, holders) +
	       holders * sizeof(((struct checkpoint *)NULL)->holders[0]);
}

void sv_standby_update(struct sv_qp *qp)
{
	struct sv_standby *standby = &sv_engine_of(qp->shard)->standby;
	struct checkpoint checkpoint;

	/* The kernel would go on steering the slot's packets from the network to a dead socket. */
	if (qp->inherited || qp->device->config.network ||
	    (qp->responder.message != SV_OPERATION_INVALID && !sv_list_is_empty(&qp->holders)))
		return;
	memset(&checkpoint, 0, size_with(0));
	sv_list_for_each(holder, &qp->holders, struct sv_holder, node) {
		if (sv_shard_has_slot(qp->shard, holder->slot) ||
		    checkpoint.holder_count == MOST_HOLDERS)
			continue;
		if (!standby->slot)
			standby->slot = holder->slot;
		checkpoint.holders[checkpoint.holder_count].handle = holder->handle;
		checkpoint.holders[checkpoint.holder_count++].slot = holder->slot;
	}
	if (!checkpoint.holder_count && !qp->has_checkpoint)
		return;
	qp->has_checkpoint = checkpoint.holder_count;
	checkpoint.xrcd = qp->xrcd_id;
	checkpoint.qp_number = qp->number;
	checkpoint.expected = qp->responder.expected;
	checkpoint.msn = qp->responder.msn;
	checkpoint.route = qp->route;
	sv_qp_load_attributes(qp, &checkpoint.attr);
	sv_control_send(qp->shard, standby->slot, SV_OP_XRC_CHECKPOINT, &checkpoint,
			size_with(checkpoint.holder_count));
}

static void forget(struct sv_standby *standby, uint32_t qp_number)
{
	struct kept *kept = sv_table_find(&standby->checkpoints, qp_number);

	if (kept)
		sv_table_remove(&standby->checkpoints, qp_number);
	free(kept);
}

static void restore(struct sv_engine *engine, const struct checkpoint *checkpoint)
{
	struct sv_qp *qp = sv_shared_qp_adopt(engine, checkpoint->xrcd, checkpoint->qp_number);

	if (!qp)
		return;
	qp->attr = checkpoint->attr;
	sv_qp_set_state(qp, checkpoint->attr.qp_state);
	qp->mtu_shift = (uint8_t)sv_mtu_shift(qp->attr.path_mtu);
	qp->route = checkpoint->route;
	qp->responder.expected = checkpoint->expected & SV_PSN_MASK;
	qp->responder.msn = checkpoint->msn;
	for (uint32_t i = 0; i < checkpoint->holder_count; i++) {
		uint16_t slot = checkpoint->holders[i].slot;

		/* The path's hang-up will tell when that holder ends. */
		if (sv_path_to(engine, slot, NULL))
			sv_shared_qp_add_holder(qp, slot, checkpoint->holders[i].handle);
	}
	sv_shared_qp_settle(qp);
}

static void take_over(struct sv_timer *timer)
{
	struct sv_engine *engine = sv_container_of(timer, struct sv_engine, standby.timer);

	sv_table_for_each(kept, &engine->standby.checkpoints, struct kept) {
		uint16_t slot = sv_slot_of(kept->checkpoint.qp_number);

		if (!kept->tries_left)
			continue;
		if (sv_shard_has_slot(&engine->shard, slot) ||
		    sv_shm_take_over_slot(&engine->shm, slot)) {
			restore(engine, &kept->checkpoint);
		} else if (--kept->tries_left) {
			sv_timer_start(&engine->shard.timers, timer, LEASE_PAUSE);
			continue;
		}
		forget(&engine->standby, kept->checkpoint.qp_number);
	}
}

static bool is_valid(const struct checkpoint *checkpoint, size_t size)
{
	return checkpoint->holder_count <= MOST_HOLDERS &&
	       size == size_with(checkpoint->holder_count) &&
	       sv_slot_is_valid(checkpoint->qp_number >> SV_SLOT_SHIFT) &&
	       checkpoint->attr.qp_state <= IBV_QPS_ERR &&
	       checkpoint->attr.path_mtu <= IBV_MTU_4096;
}

void sv_standby_receive(struct sv_engine *engine, const struct sv_incoming *incoming)
{
	struct sv_standby *standby = &engine->standby;
	size_t size =
		SV_MIN(SV_MAX(incoming->packet.length, size_with(0)), sizeof(struct checkpoint));
	struct checkpoint checkpoint;

	if (!sv_control_read(&engine->shard, incoming, &checkpoint, size) ||
	    !is_valid(&checkpoint, size))
		return;
	forget(standby, checkpoint.qp_number);
	if (!checkpoint.holder_count)
		return;

	struct kept *kept = malloc(offsetof(struct kept, checkpoint) + size);

	if (!kept)
		return;
	memcpy(&kept->checkpoint, &checkpoint, size);
	kept->tries_left =
		sv_path_to(engine, sv_slot_of(checkpoint.qp_number), NULL) ? 0 : LEASE_TRIES;
	if (kept->tries_left)
		sv_timer_start(&engine->shard.timers, &standby->timer, 0);
	if (!sv_table_force(&standby->checkpoints, checkpoint.qp_number, kept))
		free(kept);
}

void sv_standby_peer_gone(struct sv_engine *engine, uint16_t slot)
{
	struct sv_standby *standby = &engine->standby;
	bool was_standby = standby->slot == slot;

	if (was_standby)
		standby->slot = 0;
	sv_table_for_each(qp, &engine->shard.qps, struct sv_qp) {
		if (qp->type == IBV_QPT_XRC_RECV && was_standby)
			sv_standby_update(qp);
		/* Another process may answer for that slot from now on. */
		if (qp->type == IBV_QPT_XRC_SEND && qp->path && qp->path->kind == SV_PATH_DEAD)
			sv_path_unbind(qp);
	}
	sv_table_for_each(kept, &standby->checkpoints, struct kept)
		if (sv_slot_of(kept->checkpoint.qp_number) == slot)
			kept->tries_left = LEASE_TRIES;
	take_over(&standby->timer);
}

void sv_standby_init(struct sv_standby *standby)
{
	sv_timer_init(&standby->timer, take_over);
}

void sv_standby_close(struct sv_engine *engine)
{
	struct sv_standby *standby = &engine->standby;

	sv_timer_stop(&engine->shard.timers, &standby->timer);
	sv_table_for_each(kept, &standby->checkpoints, struct kept)
		free(kept);
	sv_table_free(&standby->checkpoints);
	standby->slot = 0;
}
