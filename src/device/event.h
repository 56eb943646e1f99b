/*
 * A queue of events behind a descriptor that is readable while it holds any: a context's
 * asynchronous events, or a completion channel.
 */
#ifndef SV_DEVICE_EVENT_H
#define SV_DEVICE_EVENT_H

#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/lock.h"

struct sv_event {
	struct ibv_async_event event; /* In a completion channel, only element.cq. */
	uint32_t *reported;	      /* Its object's count of events read, or NULL. */
};

/* Several shards may use one, each under its own lock, so pushing and popping take this lock too.
 */
struct sv_event_queue {
	struct sv_lock lock;
	int fd; /* An eventfd semaphore with one token per event. */
	uint32_t first;
	_Atomic uint32_t count;
	uint32_t size;
	struct sv_event *events;
};

/* Returns 0 or an errno. */
int sv_event_queue_open(struct sv_event_queue *queue);
void sv_event_queue_close(struct sv_event_queue *queue);
/* In a forked child: empties the queue and stops sharing its descriptor with the parent. */
void sv_event_queue_unshare(struct sv_event_queue *queue);

/* Makes sure that `more` further events fit without allocating. Returns 0 or ENOMEM. */
int sv_event_queue_reserve(struct sv_event_queue *queue, uint32_t more);
/* With no memory left the event is lost, as in the kernel. */
void sv_event_queue_push(struct sv_event_queue *queue, struct sv_event event);
/* Drops the unread events that count into `reported`, whose object is going away. */
void sv_event_queue_purge(struct sv_event_queue *queue, const uint32_t *reported);

/*
 * Takes a token, without the lock, as a read of the kernel's descriptor would: it honours
 * O_NONBLOCK and SA_RESTART and can be cancelled. Returns 0 or an errno.
 */
int sv_event_queue_wait(int fd);
/* Follows a wait. False if the token's event was purged meanwhile: wait again. */
bool sv_event_queue_pop(struct sv_event_queue *queue, struct ibv_async_event *event);

#endif
