#include "engine/qp.h"

#include <errno.h>

#include "device/ah.h"
#include "device/qp_rules.h"
#include "engine/shared_qp.h"
#include "engine/tapping.h"
#include "engine/transmit.h"
#include "transport/retry.h"
#include "transport/state.h"
#include "transport/window.h"

int sv_engine_take_slot(struct sv_engine *engine)
{
	struct sv_shard *shard = &engine->shard;
	int error = sv_shm_take_slot(&engine->shm);

	if (error)
		return error;
	if (shard->lease_count == 1) {
		shard->last_qp_index = sv_random_next(&shard->random) % SV_SLOT_SIZE;
		shard->last_srq_index = sv_random_next(&shard->random) % SV_SLOT_SIZE;
	}
	sv_tapping_add_sender(engine, shard->leases[shard->lease_count - 1]);
	return 0;
}

/* Numbers count up, so that a packet for a destroyed QP does not soon find a new one. */
static bool find_number(const struct sv_shard *shard, struct sv_table *table, uint32_t *last,
			void *object, uint32_t *number)
{
	uint32_t leased = shard->lease_count * SV_SLOT_SIZE;

	for (uint32_t tries = table->count < leased / 4 * 3 ? leased : 0; tries; tries--) {
		*last = (*last + 1) % leased;

		uint32_t candidate = (uint32_t)shard->leases[*last / SV_SLOT_SIZE]
					     << SV_SLOT_SHIFT |
				     *last % SV_SLOT_SIZE;

		if (sv_table_insert(table, candidate, object)) {
			*number = candidate;
			return true;
		}
	}
	return false;
}

int sv_engine_number(struct sv_engine *engine, struct sv_table *table, uint32_t *last, void *object,
		     uint32_t *number)
{
	int error = 0;

	if (sv_table_reserve(table))
		return sv_refuse_errno(&engine->device->log, ENOMEM, "number the queue");
	while (!error && !find_number(&engine->shard, table, last, object, number))
		error = sv_engine_take_slot(engine);
	return error;
}

int sv_engine_add_qp(struct sv_engine *engine, struct sv_qp *qp)
{
	int error = sv_engine_number(engine, &engine->shard.qps, &engine->shard.last_qp_index, qp,
				     &qp->number);

	if (error)
		return error;
	qp->executor.qp_number = qp->number;
	qp->ordinal = ++engine->process->qps_created;
	sv_retry_init(qp);
	return 0;
}

static void disconnect(struct sv_qp *qp)
{
	sv_path_unbind(qp);
	if (qp->window) {
		sv_window_leave(qp);
		sv_path_release_window(qp->window);
	}
	qp->window = NULL;
}

static void abandon(struct sv_engine *engine, struct sv_qp *qp, bool is_reset)
{
	sv_qp_abandon(qp, is_reset);
	sv_engine_send_acks(engine);
	disconnect(qp);
}

void sv_engine_remove_qp(struct sv_engine *engine, struct sv_qp *qp)
{
	abandon(engine, qp, false);
	sv_tap_forget_qp(&engine->tap, qp);
	if (!qp->inherited)
		sv_table_remove(&engine->shard.qps, qp->number);
}

static bool take_route(struct sv_engine *engine, struct sv_qp *qp, const struct sv_route *route,
		       uint32_t dest_qp, struct sv_reason *reason)
{
	struct sv_window *window = NULL;

	if (sv_qp_is_reliable(qp) && sv_route_uses_network(route, engine->device) &&
	    !(window = sv_path_take_window(engine, &route->dgid, dest_qp)))
		return sv_because(reason, SV_CAUSE_NO_MEMORY,
				  "there is no memory for the connection");
	disconnect(qp);
	/* It may be waiting for room on its former path. */
	if (sv_list_is_linked(&qp->ready_node)) {
		sv_list_remove(&qp->ready_node);
		sv_qp_wake(qp);
	}
	qp->route = *route;
	qp->window = window;
	if (window)
		qp->route.traffic_class = (route->traffic_class & ~SV_ECN_MASK) | SV_ECN_CAPABLE;
	return true;
}

bool sv_engine_modify_qp(struct sv_engine *engine, struct sv_qp *qp, const struct ibv_qp_attr *attr,
			 unsigned int mask, struct sv_reason *reason)
{
	enum ibv_qp_state state = sv_qp_target_state(qp, attr, mask);
	struct sv_route route;

	mask = sv_qp_effective_mask(qp, mask);
	if (!sv_qp_may_modify(qp, attr, mask, &route, reason))
		return false;
	if ((mask & IBV_QP_AV) &&
	    !take_route(engine, qp, &route,
			mask & IBV_QP_DEST_QPN ? attr->dest_qp_num : qp->attr.dest_qp_num, reason))
		return false;
	if (state == IBV_QPS_RESET)
		abandon(engine, qp, true);
	sv_qp_store_attributes(qp, attr, mask);
	sv_qp_enter(qp, state);
	/* Connect now rather than on the data path. If the peer is not there yet, a send tries
	 * again. */
	if (mask & IBV_QP_AV)
		sv_path_bind(engine, qp, NULL);
	if ((mask & IBV_QP_PATH_MTU) && attr->path_mtu > engine->device->port.active_mtu)
		sv_explain(&engine->device->log, SV_LOG_WARN, SV_CAUSE_MTU_MISMATCH,
			   "qp %#x: path_mtu %u is above the port's active MTU, %u, so full "
			   "packets will be lost",
			   qp->number, 1U << qp->mtu_shift,
			   1U << sv_mtu_shift(engine->device->port.active_mtu));
	return true;
}

void sv_engine_disown_qps(struct sv_engine *engine)
{
	/* Only the child's copy of each QP changes: its queues may be memory that the parent
	 * shares. */
	sv_table_for_each(qp, &engine->shard.qps, struct sv_qp) {
		qp->inherited = true;
		sv_qp_set_state(qp, IBV_QPS_UNKNOWN);
		qp->responder.syndrome = 0;
		disconnect(qp);
	}
	sv_shared_qp_disown_all(engine);
	sv_table_free(&engine->shard.qps);
	while (!sv_list_is_empty(&engine->shard.ready))
		sv_list_pop(&engine->shard.ready);
	while (!sv_list_is_empty(&engine->shard.acking))
		sv_list_pop(&engine->shard.acking);
}
