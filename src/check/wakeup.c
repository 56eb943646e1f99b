#include "check/wakeup.h"

#include <stdlib.h>

#include "base/descriptor.h"

/* A wait in poll() or epoll cannot be seen, but for how long it leaves the CQ alone. */
#define PATIENCE SV_SECOND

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

void sv_check_waiting(const struct sv_channel *channel)
{
	struct sv_checker *checker = channel->object.file->device->checker;

	if (channel->events.count)
		return;
	sv_list_for_each_safe(watch, &checker->unnoticed, struct sv_cq_watch, node)
		if (watch->cq->channel == channel && watch->thread == sv_this_thread() &&
		    sv_fd_blocks(channel->events.fd))
			report(watch);
}
