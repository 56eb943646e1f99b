#include "verbs/event.h"

#include <errno.h>
#include <stdlib.h>

#include "check/wakeup.h"
#include "engine/placement.h"
#include "verbs/trace.h"

#define PATIENCE SV_SECOND

int sv_create_channel(struct ibv_context *context, struct ibv_comp_channel **view)
{
	struct sv_channel *channel;
	int error = sv_new_channel(context, &channel);

	if (error)
		return error;
	if ((error = sv_event_queue_open(&channel->events)) ||
	    (error = sv_event_queue_reserve(&channel->events, 1))) {
		sv_channel_release(&channel->object);
		return sv_refuse_errno(sv_log_of(context), error, "open the channel");
	}
	channel->ibv = (struct ibv_comp_channel){ .context = context, .fd = channel->events.fd };
	sv_placement_init(&channel->placement, sv_device_of(context));
	*view = &channel->ibv;
	return 0;
}

void sv_channel_release(struct sv_object *object)
{
	struct sv_channel *channel = sv_container_of(object, struct sv_channel, object);

	sv_for_each_engine(engine, sv_process_of(object->file->device))
		sv_event_wait_forget(&engine->event_wait, &channel->events);
	sv_placement_vacate(&channel->placement);
	sv_event_queue_close(&channel->events);
	sv_object_remove(object);
	channel->ibv.fd = -1;
	sv_object_free(object, channel);
}

int sv_destroy_channel(struct ibv_comp_channel *view)
{
	struct sv_object *object = &sv_container_of(view, struct sv_channel, ibv)->object;

	/* In libibverbs this needs nothing of the kernel, so only the channel's CQs can fail it. */
	if (object->defunct)
		return view->refcnt ? sv_require_open(view->context) : 0;

	int error = sv_require_unused(object);

	if (!error)
		sv_channel_release(object);
	return error;
}

/* The channel's queue, or with none the context's. NULL once the context is closed. */
static struct sv_event_queue *queue_of(const struct sv_context *context, struct sv_channel *channel)
{
	if (!context->file)
		return NULL;
	return channel ? &channel->events : &context->file->events;
}

/* `since` is when a wait for a completion event began, or 0. */
static int take_event(const struct sv_context *context, struct sv_channel *channel,
		      const char *verb, struct ibv_async_event *event, uint64_t since)
{
	struct sv_engine *engine =
		channel ? sv_engine_of(channel->placement.shard) : context->engine;
	int fd = channel ? channel->ibv.fd : context->verbs.context.async_fd;
	bool found = false;
	int error = 0;

	/* A closed context's descriptors are -1, which gives EBADF. */
	while (!found && !error) {
		error = sv_event_queue_wait(fd);
		if (error && error != EBADF)
			break;
		sv_engine_lock(engine);

		struct sv_event_queue *queue = queue_of(context, channel);

		if (!queue)
			error = sv_refuse_closed(engine->device, verb);
		found = !error && sv_event_queue_pop(queue, event);
		if (found && since) {
			if (channel->object.watch)
				sv_check_woken(channel);
			sv_event_wait_learn(&engine->event_wait, sv_now() - since);
			atomic_store_explicit(
				&sv_container_of(event->element.cq, struct sv_cq, ibv)->emptied,
				false, memory_order_relaxed);
		}
		sv_engine_finish(engine);
	}
	if (found)
		sv_log(&engine->device->log, SV_LOG_TRACE, "%s: takes an event", verb);
	return error;
}

int sv_get_async_event(struct sv_context *context, struct ibv_async_event *event)
{
	static const char verb[] = "ibv_get_async_event";
	int error = sv_trace_call(context->engine->device, verb);

	return error ? error : take_event(context, NULL, verb, event, 0);
}

int sv_get_cq_event(struct sv_channel *channel, struct ibv_cq **cq)
{
	static const char verb[] = "ibv_get_cq_event";
	const struct sv_context *context = sv_context_of(channel->ibv.context);
	struct sv_engine *engine = sv_engine_of(channel->placement.shard);
	uint64_t since = sv_now();
	struct ibv_async_event event;
	int error = sv_trace_call(engine->device, verb);

	if (!error && engine->device->checker && sv_engine_enter(engine)) {
		if (!channel->object.defunct)
			sv_check_waiting(channel);
		sv_engine_finish(engine);
	}
	if (error || (error = sv_event_wait_receive(engine, &channel->events)) ||
	    (error = take_event(context, channel, verb, &event, since)))
		return error;
	*cq = event.element.cq;
	return 0;
}

static void acknowledge(struct sv_acknowledgements acknowledged, unsigned int count)
{
	pthread_mutex_lock(acknowledged.mutex);
	*acknowledged.count += count;
	pthread_cond_signal(acknowledged.cond);
	pthread_mutex_unlock(acknowledged.mutex);
}

void sv_ack_cq_events(struct ibv_cq *cq, unsigned int count)
{
	acknowledge(sv_acknowledgements_of(cq, comp_events_completed), count);
}

void sv_ack_async_event(const struct ibv_async_event *event)
{
	switch (event->event_type) {
	case IBV_EVENT_CQ_ERR:
		acknowledge(sv_acknowledgements_of(event->element.cq, async_events_completed), 1);
		break;
	case IBV_EVENT_QP_FATAL:
	case IBV_EVENT_QP_REQ_ERR:
	case IBV_EVENT_QP_ACCESS_ERR:
	case IBV_EVENT_COMM_EST:
	case IBV_EVENT_SQ_DRAINED:
	case IBV_EVENT_QP_LAST_WQE_REACHED:
		acknowledge(sv_acknowledgements_of(event->element.qp, events_completed), 1);
		break;
	case IBV_EVENT_SRQ_ERR:
	case IBV_EVENT_SRQ_LIMIT_REACHED:
		acknowledge(sv_acknowledgements_of(event->element.srq, events_completed), 1);
		break;
	default:
		break;
	}
}

/* Returns how many are still missing. A program may acknowledge more than it has read. */
static uint32_t wait_for(struct sv_acknowledgements acknowledged, uint32_t read, uint64_t patience)
{
	const struct timespec deadline = sv_timespec(sv_clock_read(CLOCK_REALTIME) + patience);
	int32_t missing;
	int error = 0;

	pthread_mutex_lock(acknowledged.mutex);
	while ((missing = (int32_t)(read - *acknowledged.count)) > 0 && !error)
		error = pthread_cond_timedwait(acknowledged.cond, acknowledged.mutex, &deadline);
	pthread_mutex_unlock(acknowledged.mutex);
	return (uint32_t)SV_MAX(missing, 0);
}

void sv_settle_events(const struct sv_object *object, struct sv_event_queue *queue,
		      const uint32_t *read, struct sv_acknowledgements acknowledged)
{
	struct sv_device *device = object->file->device;
	uint32_t missing = object->file->closing ? 0 : *read;

	sv_event_queue_purge(queue, read);
	for (bool explained = false; missing; explained = true) {
		const char *verb = sv_pause_verb(device);

		missing = wait_for(acknowledged, *read, explained ? 60 * PATIENCE : PATIENCE);
		sv_resume_verb(device, verb);
		if (missing && !explained)
			sv_refuse_at(&device->log, SV_LOG_WARN, SV_CAUSE_UNACKED_EVENTS,
				     "waiting for %u unacknowledged event%s of the %s; call %s",
				     missing, missing == 1 ? "" : "s",
				     sv_object_type_name(object->type),
				     queue == &object->file->events ? "ibv_ack_async_event"
								    : "ibv_ack_cq_events");
	}
}
