/* How a group's consumer learns that there is something to do: ready events and descriptors. */
#ifndef SVE_NOTIFY_H
#define SVE_NOTIFY_H

#include "objects.h"

/* Opens and closes the epoll, timer and wake descriptors. */
int sv_notify_open(struct sve_group *group);
void sv_notify_close(struct sve_group *group);

/* Makes fd non-blocking and adds it to the group's descriptor, which reports it as "source". */
int sv_notify_watch(struct sve_group *group, int fd, void *source);

/* Makes the group's descriptor readable until sv_notify_settle(). */
void sv_notify_wake(struct sve_group *group);
void sv_notify_settle(struct sve_group *group);

/* The monotonic clock, in nanoseconds. */
uint64_t sv_now(void);
uint64_t sv_deadline_after(int milliseconds);
/* Rounded up; 0 once the deadline has passed. */
int sv_milliseconds_until(uint64_t deadline);

/* Makes the timer fire no later than the deadline. */
void sv_notify_at(struct sve_group *group, uint64_t deadline);

static inline void sv_notify_event(struct sve_group *group, struct sv_record *record)
{
	TAILQ_INSERT_TAIL(&group->ready, record, link);
	if (group->watched)
		sv_notify_wake(group);
}

/* Turns the thread's latest failure into an ERROR event, unless one is waiting already. */
void sv_notify_failure(struct sve_group *group);

/* Queues one of an endpoint's connection events. */
void sv_notify_endpoint(struct sve_endpoint *endpoint, struct sv_record *record,
			enum sve_event_type type);

#endif
