#include "check/wakeup.h"

#include <stdlib.h>

#include "base/descriptor.h"

/* A wait in poll() or epoll cannot be seen, but for how long it leaves the CQ alone. */
#define PATIENCE SV_SECOND

struct sv_channel_watch {
	struct sv_channel *channel;
	struct sv_timer asleep; /* Runs while a thread waits in ibv_get_cq_event(). */
};

static void report(struct sv_cq_watch *watch)
{
	struct sv_cq *cq = watch->cq;

	sv_check_polling(cq);
	sv_check_report(
		cq->device, SV_FINDING_LOST_WAKEUP, SV_SITES({ "armed", watch->armed }),
		"cq %u: a completion came between an empty poll and the arming, and the program "
		"waits for an event without it",
		cq->object.handle);
}

static void lose_patience(struct sv_timer *timer)
{
	report(sv_container_of(timer, struct sv_cq_watch, unnoticed));
}

void *sv_wakeup_watch(struct sv_cq *cq)
{
	struct sv_cq_watch *watch = calloc(1, sizeof(*watch));

	if (watch) {
		watch->cq = cq;
		sv_list_init(&watch->node);
		sv_timer_init(&watch->unnoticed, lose_patience);
	}
	return watch;
}

void sv_check_arming(struct sv_cq *cq)
{
	struct sv_cq_watch *watch = cq->object.watch;

	if (!cq->emptied || !sv_cq_count(cq) || cq->arming != SV_ARMED ||
	    cq->channel->events.count || sv_list_is_linked(&watch->node))
		return;
	watch->thread = sv_this_thread();
	watch->armed = sv_check_caller(cq->device);
	sv_timer_start(&cq->placement.shard->timers, &watch->unnoticed, PATIENCE);
	sv_list_append(&cq->device->checker->unnoticed, &watch->node);
}

void sv_check_polling(struct sv_cq *cq)
{
	struct sv_cq_watch *watch = cq->object.watch;

	sv_list_remove(&watch->node);
	if (watch->unnoticed.running)
		sv_timer_stop(&cq->placement.shard->timers, &watch->unnoticed);
}

/* Not a finding, since another thread may be going to poll. It explains a hang, if one follows. */
static void explain_sleep(struct sv_timer *timer)
{
	const struct sv_channel *channel =
		sv_container_of(timer, struct sv_channel_watch, asleep)->channel;
	const struct sv_file *file = channel->object.file;

	if (channel->events.count || !sv_fd_blocks(channel->events.fd))
		return;
	sv_list_for_each(cq, &file->objects[SV_OBJECT_CQ], struct sv_cq, object.node) {
		if (cq->channel != channel || !sv_cq_count(cq) || cq->arming == SV_ARMED_SOLICITED)
			continue;
		sv_explain(&file->device->log, SV_LOG_WARN, SV_CAUSE_NO_EVENT_DUE,
			   "cq %u: a thread has waited a second for an event, and none is due for "
			   "its completions (%u), since %s",
			   cq->object.handle, sv_cq_count(cq),
			   cq->arming == SV_ARMED ? "they came before it was armed"
						  : "it is not armed");
		return;
	}
}

void *sv_wakeup_watch_channel(struct sv_channel *channel)
{
	struct sv_channel_watch *watch = calloc(1, sizeof(*watch));

	if (watch) {
		watch->channel = channel;
		sv_timer_init(&watch->asleep, explain_sleep);
	}
	return watch;
}

void sv_check_woken(const struct sv_channel *channel)
{
	struct sv_channel_watch *watch = channel->object.watch;

	if (watch->asleep.running)
		sv_timer_stop(&channel->placement.shard->timers, &watch->asleep);
}

void sv_check_waiting(const struct sv_channel *channel)
{
	struct sv_checker *checker = channel->object.file->device->checker;
	struct sv_channel_watch *sleep = channel->object.watch;

	if (channel->events.count)
		return;
	sv_timer_start(&channel->placement.shard->timers, &sleep->asleep, PATIENCE);
	sv_list_for_each_safe(watch, &checker->unnoticed, struct sv_cq_watch, node)
		if (watch->cq->channel == channel && watch->thread == sv_this_thread() &&
		    sv_fd_blocks(channel->events.fd)) {
			report(watch);
			sv_check_woken(channel);
		}
}
