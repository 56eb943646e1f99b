#include "progress.h"

#include "cm.h"
#include "completion.h"
#include "device.h"
#include "endpoint.h"
#include "notify.h"

#include <errno.h>
#include <poll.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <time.h>

/*
 * Looking at the descriptors is a system call, which costs more than a message does. A group that
 * is spinning or has completions to hand out does it once per tick of the coarse clock, and a
 * spinning one also after this many empty polls in a row.
 */
#define EMPTY_POLLS_PER_SERVICE 1024
#define FULL_POLLS_PER_CLOCK_READ 16
#define SOURCES_PER_SERVICE 8
/* Keeps a device that fails on every poll from costing a core. */
#define PAUSE_AFTER_ERROR_MS 10

static void harvest(struct sve_group *group)
{
	struct sv_cq *cq;

	SLIST_FOREACH(cq, &group->cqs, link) {
		sv_cq_harvest(cq);
	}
	if (!STAILQ_EMPTY(&group->disconnecting))
		sv_finish_disconnects(group);
}

static void service_descriptors(struct sve_group *group)
{
	struct epoll_event sources[SOURCES_PER_SERVICE];
	const int count = epoll_wait(group->epoll_fd, sources, SOURCES_PER_SERVICE, 0);

	for (int i = 0; i < count; i++) {
		void *source = sources[i].data.ptr;

		if (source == group->cm_channel)
			sv_cm_take_events(group);
		else if (source == &group->timer_fd)
			sv_cm_expire_deadlines(group);
		else if (source != &group->wake_fd)
			sv_device_take_cq_events(source);
	}
}

static void service_on_tick(struct sve_group *group)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
	if (now.tv_nsec == group->last_tick.tv_nsec && now.tv_sec == group->last_tick.tv_sec)
		return;
	group->last_tick = now;
	service_descriptors(group);
}

/* If this finds nothing, the group's descriptor becomes readable when there is something. */
static void prepare_to_sleep(struct sve_group *group)
{
	service_descriptors(group);
	if (!TAILQ_EMPTY(&group->ready))
		return;
	sv_cqs_arm(group);
	/* Arming says nothing of a completion that came before it. */
	harvest(group);
	if (TAILQ_EMPTY(&group->ready))
		sv_notify_settle(group);
}

static void gather(struct sve_group *group)
{
	harvest(group);
	if (!TAILQ_EMPTY(&group->ready)) {
		group->empty_polls = 0;
		if (++group->full_polls % FULL_POLLS_PER_CLOCK_READ == 0)
			service_on_tick(group);
	} else if (!group->config.busy_poll) {
		prepare_to_sleep(group);
	} else if (++group->empty_polls % EMPTY_POLLS_PER_SERVICE == 0) {
		service_descriptors(group);
	} else {
		service_on_tick(group);
	}
}

/* Fills in what depends on the moment of handing out, for an event that is no request's. */
static void complete_group_event(struct sve_group *group, struct sve_event *event)
{
	struct sve_endpoint *endpoint = event->endpoint;

	if (event->type == SVE_EVENT_ERROR) {
		group->error_handed = group->error;
		group->error.error = 0;
	} else if (event->type == SVE_EVENT_CONNECT_REQUEST) {
		event->context = endpoint->listener->context;
		endpoint->listener = NULL;
	} else {
		event->context = endpoint->data;
	}
	if (event->type == SVE_EVENT_CLOSED) {
		sv_endpoint_release(endpoint);
		group->released = endpoint;
	}
}

static bool is_request_event(const struct sve_event *event)
{
	return event->type <= SVE_EVENT_FAILED;
}

/*
 * Any other event than a request's is handed out alone. It then reflects what the program did
 * about the earlier ones, and CLOSED cannot take away memory that they refer to.
 */
static int hand_out(struct sve_group *group, struct sve_event *events, int max)
{
	int count = 0;

	while (count < max && !TAILQ_EMPTY(&group->ready)) {
		struct sv_record *record = TAILQ_FIRST(&group->ready);

		if (count > 0 && !is_request_event(&record->event))
			break;
		TAILQ_REMOVE(&group->ready, record, link);
		events[count++] = record->event;
		if (record->queue) {
			sv_record_recycle(record);
		} else if (is_request_event(&record->event)) {
			free(record);
		} else {
			complete_group_event(group, events);
			break;
		}
	}
	return count;
}

static int take_events(struct sve_group *group, struct sve_event *events, int max)
{
	if (group->released) {
		sv_endpoint_put(group->released);
		group->released = NULL;
	}
	if (TAILQ_EMPTY(&group->ready) && !group->closing)
		gather(group);
	return hand_out(group, events, max);
}

static int sleep_on_descriptor(const struct sve_group *group, int timeout_ms)
{
	struct pollfd fd = { .fd = group->epoll_fd, .events = POLLIN };

	return poll(&fd, 1, timeout_ms) < 0 ? sv_fail_call(errno, "waiting for events") : 0;
}

static bool has_spun_long(const struct sve_group *group)
{
	return group->empty_polls % EMPTY_POLLS_PER_SERVICE == 0;
}

static int await_events(struct sve_group *group, struct sve_event *events, int max, int timeout_ms)
{
	const uint64_t deadline = timeout_ms < 0 ? 0 : sv_deadline_after(timeout_ms);

	for (;;) {
		if (!group->config.busy_poll) {
			if (sleep_on_descriptor(group, timeout_ms))
				return -1;
		} else if (has_spun_long(group)) {
			sched_yield();
		}

		const int count = take_events(group, events, max);

		if (count)
			return count;
		if (deadline)
			timeout_ms = sv_milliseconds_until(deadline);
		if (!timeout_ms)
			return 0;
	}
}

int sve_poll(struct sve_group *group, struct sve_event *events, int max, int timeout_ms)
{
	if (group->config.active)
		return sv_fail(EINVAL, "an active group gives its events to its handler");
	if (max <= 0 || !events)
		return sv_fail(EINVAL, "a poll needs room for at least one event");
	if (group->closing)
		return sv_fail(ESHUTDOWN, "the group is closing");

	const int count = take_events(group, events, max);

	return count || !timeout_ms ? count : await_events(group, events, max, timeout_ms);
}

int sve_group_fd(struct sve_group *group)
{
	if (group->config.active || group->config.busy_poll)
		return sv_fail(EINVAL, "only a passive group without busy_poll has a descriptor");
	if (!group->watched) {
		group->watched = true;
		/* It stays readable until a poll has armed the CQs and found nothing. */
		sv_notify_wake(group);
	}
	return group->epoll_fd;
}

static void call_handler(struct sve_group *group, const struct sve_event *event)
{
	sv_unlock(group);
	if (group->config.handler)
		group->config.handler(event, group->config.handler_arg);
	sv_lock(group);
}

void sv_deliver_remaining(struct sve_group *group)
{
	struct sve_event event;

	while (take_events(group, &event, 1))
		call_handler(group, &event);
}

static void sleep_unlocked(struct sve_group *group)
{
	group->watched = true;
	sv_unlock(group);
	sleep_on_descriptor(group, -1);
	sv_lock(group);
	group->watched = false;
}

static void spin_unlocked(struct sve_group *group)
{
	const bool yield = has_spun_long(group);

	sv_unlock(group);
	if (yield)
		sched_yield();
	/* A mutex is not fair: a spinning thread would take it back before a waiter woke. */
	while (atomic_load_explicit(&group->lock_waiters, memory_order_relaxed))
		sched_yield();
	sv_lock(group);
}

static void pause_after_error(struct sve_group *group)
{
	sv_unlock(group);
	poll(NULL, 0, PAUSE_AFTER_ERROR_MS);
	sv_lock(group);
}

void sv_run_handler(struct sve_group *group)
{
	struct sve_event event;

	while (!group->closing) {
		if (take_events(group, &event, 1)) {
			call_handler(group, &event);
			if (event.type == SVE_EVENT_ERROR)
				pause_after_error(group);
		} else if (group->config.busy_poll) {
			spin_unlocked(group);
		} else {
			sleep_unlocked(group);
		}
	}
}
