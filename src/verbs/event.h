/* Completion channels and asynchronous events: reading, acknowledging, and waiting for that. */
#ifndef SV_VERBS_EVENT_H
#define SV_VERBS_EVENT_H

#include "verbs/handle.h"

int sv_create_channel(struct ibv_context *context, struct ibv_comp_channel **view);
int sv_destroy_channel(struct ibv_comp_channel *view);
void sv_channel_release(struct sv_object *object);

/* The next four are called without the lock. These two block unless the descriptor says not to. */
int sv_get_async_event(struct sv_context *context, struct ibv_async_event *event);
int sv_get_cq_event(struct sv_channel *channel, struct ibv_cq **cq);
void sv_ack_async_event(const struct ibv_async_event *event);
void sv_ack_cq_events(struct ibv_cq *cq, unsigned int count);

/* Where an ibv struct counts one kind of acknowledged events. */
struct sv_acknowledgements {
	pthread_mutex_t *mutex;
	pthread_cond_t *cond;
	uint32_t *count;
};

#define sv_acknowledgements_of(view, field) \
	((struct sv_acknowledgements){ &(view)->mutex, &(view)->cond, &(view)->field })

/*
 * For an object that is being destroyed and can get no new event: drops its unread events from
 * `queue`, and waits, without the lock, until the `*read` others have been acknowledged.
 */
void sv_settle_events(const struct sv_object *object, struct sv_event_queue *queue,
		      const uint32_t *read, struct sv_acknowledgements acknowledged);

#endif
