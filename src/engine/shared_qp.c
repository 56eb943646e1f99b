#include "engine/shared_qp.h"

#include <errno.h>
#include <semaphore.h>
#include <stdlib.h>

#include "device/qp_rules.h"
#include "engine/qp.h"
#include "transport/control.h"
#include "transport/retry.h"

#define CALL_PATIENCE (10 * SV_SECOND)

/* SV_OP_XRC_CALL */
struct call {
	struct sv_xrcd_id xrcd;
	uint32_t token;
	uint32_t verb;
	uint32_t qp_number;
	uint32_t handle;
	uint32_t mask;
	struct ibv_qp_attr attr;
};

/* SV_OP_XRC_RETURN */
struct result {
	uint32_t token;
	struct ibv_qp_attr attr;
	struct sv_reason reason; /* SV_CAUSE_NONE for success. */
};

/* SV_OP_XRC_EVENT */
struct event {
	uint32_t handle;
	uint32_t qp_number;
	uint32_t type;
};

struct waiter {
	struct sv_list node;
	sem_t answered;
	uint16_t slot;
	struct result *result;
};

bool sv_shared_qp_add_holder(struct sv_qp *qp, uint16_t slot, uint32_t handle)
{
	struct sv_holder *holder = malloc(sizeof(*holder));

	if (holder) {
		*holder = (struct sv_holder){ .handle = handle, .slot = slot };
		sv_list_append(&qp->holders, &holder->node);
	}
	return holder;
}

void sv_shared_qp_settle(struct sv_qp *qp)
{
	sv_standby_update(qp);
	if (sv_list_is_empty(&qp->holders)) {
		sv_engine_remove_qp(sv_engine_of(qp->shard), qp);
		free(qp);
	}
}

/* Slot 0 stands for every process, and handle 0 for every handle. */
static void drop_holders(struct sv_qp *qp, uint16_t slot, uint32_t handle)
{
	sv_list_for_each_safe(holder, &qp->holders, struct sv_holder, node) {
		if ((!slot || holder->slot == slot) && (!handle || holder->handle == handle)) {
			sv_list_remove(&holder->node);
			free(holder);
		}
	}
	sv_shared_qp_settle(qp);
}

static struct sv_qp *new_qp(struct sv_engine *engine, struct sv_xrcd_id xrcd)
{
	struct sv_qp *qp = calloc(1, sizeof(*qp));

	if (qp) {
		sv_qp_init(qp, &engine->shard, IBV_QPT_XRC_RECV);
		qp->xrcd_id = xrcd;
	}
	return qp;
}

struct sv_qp *sv_shared_qp_adopt(struct sv_engine *engine, struct sv_xrcd_id xrcd, uint32_t number)
{
	struct sv_qp *qp = new_qp(engine, xrcd);

	if (!qp || !sv_table_force(&engine->shard.qps, number, qp)) {
		free(qp);
		return NULL;
	}
	qp->number = number;
	qp->executor.qp_number = number;
	sv_retry_init(qp);
	return qp;
}

int sv_shared_qp_create(struct sv_engine *engine, struct sv_qp *handle)
{
	struct sv_qp *qp = new_qp(engine, handle->xrcd_id);

	if (!qp)
		return sv_refuse_errno(&engine->device->log, ENOMEM, "allocate the QP");

	int error = sv_engine_add_qp(engine, qp);

	if (error) {
		free(qp);
		return error;
	}
	handle->number = qp->number;
	if (sv_shared_qp_add_holder(qp, engine->shard.slot, handle->object.handle))
		return 0;
	drop_holders(qp, 0, 0);
	return sv_refuse_errno(&engine->device->log, ENOMEM, "allocate the QP");
}

static void explain_absence(struct sv_reason *reason)
{
	sv_reason_set(reason, SV_CAUSE_NOT_FOUND,
		      "the XRC domain has no such receive QP, or all that held it have ended");
}

static void serve(struct sv_engine *engine, uint16_t slot, const struct call *call,
		  struct result *result)
{
	struct sv_qp *qp = sv_qp_find(&engine->shard, call->qp_number);

	*result = (struct result){ .token = call->token };
	if (!qp || qp->type != IBV_QPT_XRC_RECV || !sv_xrcd_id_equal(qp->xrcd_id, call->xrcd)) {
		explain_absence(&result->reason);
		return;
	}
	if (call->verb == SV_SHARED_CLOSE) {
		drop_holders(qp, slot, call->handle);
		return;
	}
	if (call->verb == SV_SHARED_OPEN && !sv_shared_qp_add_holder(qp, slot, call->handle))
		sv_reason_set(&result->reason, SV_CAUSE_NO_MEMORY, "its process is out of memory");
	if (call->verb == SV_SHARED_MODIFY)
		sv_engine_modify_qp(engine, qp, &call->attr, call->mask, &result->reason);
	sv_qp_load_attributes(qp, &result->attr);
	sv_standby_update(qp);
}

static void call_other_process(struct sv_engine *engine, const struct call *call,
			       struct result *result)
{
	struct waiter waiter = { .slot = sv_slot_of(call->qp_number), .result = result };
	const struct timespec deadline = sv_timespec(sv_clock_read(CLOCK_REALTIME) + CALL_PATIENCE);

	if (!sv_engine_send_control(engine, waiter.slot, SV_OP_XRC_CALL, call, sizeof(*call))) {
		explain_absence(&result->reason);
		return;
	}
	sv_reason_set(&result->reason, SV_CAUSE_NO_ANSWER,
		      "the process that made it does not answer; it may be stopped");
	sem_init(&waiter.answered, 0, 0);
	sv_list_append(&engine->calls, &waiter.node);
	sv_engine_listen(engine);

	const char *verb = sv_pause_verb(engine->device);

	while (sem_timedwait(&waiter.answered, &deadline) && errno == EINTR)
		;
	sv_resume_verb(engine->device, verb);
	sv_list_remove(&waiter.node);
	sem_destroy(&waiter.answered);
}

bool sv_shared_qp_call(struct sv_engine *engine, const struct sv_qp *handle,
		       enum sv_shared_verb verb, struct ibv_qp_attr *attr, unsigned int mask,
		       struct sv_reason *reason)
{
	const struct call call = {
		.xrcd = handle->xrcd_id,
		.token = ++engine->shard.last_token,
		.verb = verb,
		.qp_number = handle->number,
		.handle = handle->object.handle,
		.mask = mask,
		.attr = *attr,
	};
	struct result result = { .token = call.token };

	if (sv_shard_has_slot(&engine->shard, sv_slot_of(call.qp_number)))
		serve(engine, engine->shard.slot, &call, &result);
	else
		call_other_process(engine, &call, &result);
	*attr = result.attr;
	*reason = result.reason;
	return reason->cause == SV_CAUSE_NONE;
}

static void take_result(struct sv_engine *engine, struct result *result)
{
	result->reason.text[SV_TEXT_SIZE - 1] = '\0';
	sv_list_for_each(waiter, &engine->calls, struct waiter, node) {
		if (waiter->result->token == result->token) {
			*waiter->result = *result;
			sem_post(&waiter->answered);
		}
	}
}

static void take_event(struct sv_shard *shard, const struct event *event)
{
	struct sv_object *object = sv_table_find(&shard->device->objects, event->handle);

	if (!object || object->type != SV_OBJECT_QP || event->type < IBV_EVENT_QP_FATAL ||
	    event->type > IBV_EVENT_SQ_DRAINED)
		return;

	struct sv_qp *handle = sv_container_of(object, struct sv_qp, object);

	if (handle->number == event->qp_number)
		sv_qp_report(handle, (enum ibv_event_type)event->type);
}

void sv_shared_qp_receive(struct sv_engine *engine, const struct sv_incoming *incoming)
{
	struct sv_shard *shard = &engine->shard;
	struct call call;
	struct result result;
	struct event event;

	if (incoming->packet.opcode == SV_OP_XRC_CHECKPOINT) {
		sv_standby_receive(engine, incoming);
	} else if (incoming->packet.opcode == SV_OP_XRC_RETURN) {
		if (sv_control_read(shard, incoming, &result, sizeof(result)))
			take_result(engine, &result);
	} else if (incoming->packet.opcode == SV_OP_XRC_EVENT) {
		if (sv_control_read(shard, incoming, &event, sizeof(event)))
			take_event(shard, &event);
	} else if (sv_control_read(shard, incoming, &call, sizeof(call))) {
		serve(engine, incoming->slot, &call, &result);
		/* With nobody to answer there is no hang-up to come either. */
		if (!sv_control_send(shard, incoming->slot, SV_OP_XRC_RETURN, &result,
				     sizeof(result)))
			sv_shared_qp_peer_gone(engine, incoming->slot);
	}
}

void sv_shared_qp_tell_holders(struct sv_qp *qp, enum ibv_event_type type)
{
	sv_list_for_each(holder, &qp->holders, struct sv_holder, node) {
		struct event event = { holder->handle, qp->number, type };

		if (holder->slot == qp->shard->slot)
			take_event(qp->shard, &event);
		else
			sv_control_send(qp->shard, holder->slot, SV_OP_XRC_EVENT, &event,
					sizeof(event));
	}
}

static void drop_holders_everywhere(struct sv_engine *engine, uint16_t slot)
{
	sv_table_for_each(qp, &engine->shard.qps, struct sv_qp)
		if (qp->type == IBV_QPT_XRC_RECV)
			drop_holders(qp, slot, 0);
}

void sv_shared_qp_peer_gone(struct sv_engine *engine, uint16_t slot)
{
	drop_holders_everywhere(engine, slot);
	sv_list_for_each(waiter, &engine->calls, struct waiter, node) {
		if (waiter->slot == slot && waiter->result->reason.cause == SV_CAUSE_NO_ANSWER) {
			explain_absence(&waiter->result->reason);
			sem_post(&waiter->answered);
		}
	}
}

void sv_shared_qp_disown_all(struct sv_engine *engine)
{
	drop_holders_everywhere(engine, 0);
	sv_list_for_each(file, &engine->device->files, struct sv_file, node)
		sv_list_for_each(qp, &file->objects[SV_OBJECT_QP], struct sv_qp, object.node)
			qp->inherited = true;
}
