#include "device/cq.h"

#include "device/observer.h"

static void raise_event(struct sv_cq *cq)
{
	struct sv_event event = {
		.event.element.cq = &cq->ibv,
		.reported = &cq->completion_events_read,
	};

	sv_cq_arm(cq, SV_UNARMED);
	sv_event_queue_push(&cq->channel->events, event);
}

static void break_cq(struct sv_cq *cq)
{
	struct sv_event event = {
		.event = { .element.cq = &cq->ibv, .event_type = IBV_EVENT_CQ_ERR },
		.reported = &cq->async_events_read,
	};

	atomic_store_explicit(&cq->overrun, true, memory_order_relaxed);
	sv_count(cq->placement.shard, SV_COUNTER_CQ_OVERRUN);
	sv_explain(&cq->device->log, SV_LOG_WARN, SV_CAUSE_CQ_OVERRUN,
		   "cq %u: overrun: a completion arrived while all %u entries were unpolled",
		   cq->object.handle, cq->capacity);
	sv_event_queue_push(&cq->object.file->events, event);
	if (cq->arming != SV_UNARMED)
		raise_event(cq);
	/* Keeps the CQ full for good, whatever is purged. */
	cq->capacity = 0;
}

SV_COLD bool sv_cq_make_room(struct sv_cq *cq)
{
	if (cq->ignore_overrun) {
		sv_cq_take(cq);
		return true;
	}
	if (!sv_cq_is_overrun(cq))
		break_cq(cq);
	return false;
}

void sv_cq_follow_hooks(struct sv_cq *cq)
{
	cq->inspected = cq->timestamps || sv_device_has_hook(cq->device, SV_HOOK_CALLS);
}

SV_NOINLINE bool sv_cq_inspect(struct sv_cq *cq, struct sv_cqe *cqe, bool solicited)
{
	if (cq->timestamps)
		cqe->timestamp = sv_now();
	if (sv_device_has_hook(cq->device, SV_HOOK_CALLS))
		cq->device->watch_completion(cq->placement.shard, &cqe->wc);
	return !sv_device_has_hook(cq->device, SV_HOOK_OBSERVER) ||
	       cq->device->observer->complete(cq, cqe, solicited);
}

void sv_cq_arm(struct sv_cq *cq, enum sv_arming arming)
{
	if (cq->placement.settled)
		cq->placement.shard->armed_cqs +=
			(arming != SV_UNARMED) - (cq->arming != SV_UNARMED);
	cq->arming = arming;
	if (sv_unlikely(cq->moderated) && arming == SV_UNARMED) {
		cq->moderated = 0;
		sv_timer_stop(&cq->placement.shard->timers, &cq->moderation_timer);
	}
}

SV_NOINLINE void sv_cq_notify(struct sv_cq *cq)
{
	if (!cq->moderation.cq_period || ++cq->moderated == cq->moderation.cq_count)
		raise_event(cq);
	else if (!cq->moderation_timer.running)
		sv_timer_start(&cq->placement.shard->timers, &cq->moderation_timer,
			       cq->moderation.cq_period * SV_MICROSECOND);
}

static void end_moderation_period(struct sv_timer *timer)
{
	raise_event(sv_container_of(timer, struct sv_cq, moderation_timer));
}

void sv_cq_moderate(struct sv_cq *cq, struct ibv_moderate_cq moderation)
{
	if (cq->moderated)
		raise_event(cq);
	cq->moderation = moderation;
	sv_timer_init(&cq->moderation_timer, end_moderation_period);
}

static void purge(struct sv_cq *cq, uint32_t qp_number, const uint32_t *in_use)
{
	uint32_t count = sv_cq_count(cq);
	uint32_t kept = 0;

	for (uint32_t i = 0; i < count; i++) {
		const struct sv_cqe *cqe = &cq->entries[(cq->first + i) & cq->mask];

		if (in_use ? cqe->in_use != in_use : cqe->wc.qp_num != qp_number)
			cq->entries[(cq->first + kept++) & cq->mask] = *cqe;
		else if (cqe->in_use)
			*cqe->in_use -= cqe->slots;
	}
	atomic_store_explicit(&cq->count, kept, memory_order_relaxed);
}

void sv_cq_purge_qp(struct sv_cq *cq, uint32_t qp_number)
{
	purge(cq, qp_number, NULL);
}

void sv_cq_orphan_qp(struct sv_cq *cq, uint32_t qp_number)
{
	for (uint32_t i = 0; i < sv_cq_count(cq); i++) {
		struct sv_cqe *cqe = &cq->entries[(cq->first + i) & cq->mask];

		if (cqe->wc.qp_num == qp_number && cqe->in_use) {
			*cqe->in_use -= cqe->slots;
			cqe->in_use = NULL;
		}
	}
}

void sv_cq_purge_queue(struct sv_cq *cq, const uint32_t *in_use)
{
	purge(cq, 0, in_use);
}

void sv_cq_move(struct sv_cq *cq, struct sv_cqe *entries, uint32_t mask)
{
	for (uint32_t i = 0; i < sv_cq_count(cq); i++)
		entries[i] = cq->entries[(cq->first + i) & cq->mask];
	cq->entries = entries;
	cq->mask = mask;
	cq->first = 0;
}
