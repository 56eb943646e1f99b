#include "notify.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <time.h>
#include <unistd.h>

#define NS_PER_MS UINT64_C(1000000)
#define NS_PER_S UINT64_C(1000000000)

int sv_notify_watch(struct sve_group *group, int fd, void *source)
{
	struct epoll_event interest = { .events = EPOLLIN, .data.ptr = source };
	int flags = fcntl(fd, F_GETFL);

	if (flags < 0 || fcntl(fd, F_SETFL, flags | O_NONBLOCK) ||
	    epoll_ctl(group->epoll_fd, EPOLL_CTL_ADD, fd, &interest))
		return sv_fail_call(errno, "cannot watch a descriptor");
	return 0;
}

int sv_notify_open(struct sve_group *group)
{
	group->epoll_fd = group->timer_fd = group->wake_fd = -1;

	group->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	if (group->epoll_fd < 0)
		return sv_fail_call(errno, "epoll_create1");
	group->timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC);
	if (group->timer_fd < 0)
		return sv_fail_call(errno, "timerfd_create");
	group->wake_fd = eventfd(0, EFD_CLOEXEC);
	if (group->wake_fd < 0)
		return sv_fail_call(errno, "eventfd");
	if (sv_notify_watch(group, group->timer_fd, &group->timer_fd))
		return -1;
	return sv_notify_watch(group, group->wake_fd, &group->wake_fd);
}

void sv_notify_close(struct sve_group *group)
{
	const int fds[] = { group->epoll_fd, group->timer_fd, group->wake_fd };

	for (size_t i = 0; i < sizeof(fds) / sizeof(fds[0]); i++) {
		if (fds[i] >= 0)
			close(fds[i]);
	}
}

void sv_notify_wake(struct sve_group *group)
{
	if (!group->woken)
		group->woken = !eventfd_write(group->wake_fd, 1);
}

void sv_notify_settle(struct sve_group *group)
{
	eventfd_t count;

	if (group->woken)
		eventfd_read(group->wake_fd, &count);
	group->woken = false;
}

uint64_t sv_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * NS_PER_S + (uint64_t)now.tv_nsec;
}

uint64_t sv_deadline_after(int milliseconds)
{
	return sv_now() + (uint64_t)milliseconds * NS_PER_MS;
}

int sv_milliseconds_until(uint64_t deadline)
{
	const uint64_t now = sv_now();

	return now < deadline ? (int)((deadline - now + NS_PER_MS - 1) / NS_PER_MS) : 0;
}

void sv_notify_at(struct sve_group *group, uint64_t deadline)
{
	const struct itimerspec when = { .it_value = { .tv_sec = (time_t)(deadline / NS_PER_S),
						       .tv_nsec = (long)(deadline % NS_PER_S) } };

	if (group->timer_deadline && group->timer_deadline <= deadline)
		return;
	group->timer_deadline = deadline;
	timerfd_settime(group->timer_fd, TFD_TIMER_ABSTIME, &when, NULL);
}

void sv_notify_failure(struct sve_group *group)
{
	if (group->error.error)
		return;
	group->error = *sv_last_failure();
	group->error_record.event = (struct sve_event){ .type = SVE_EVENT_ERROR,
							.error = group->error.error,
							.message = group->error_handed.message };
	sv_notify_event(group, &group->error_record);
}

void sv_notify_endpoint(struct sve_endpoint *endpoint, struct sv_record *record,
			enum sve_event_type type)
{
	record->event = (struct sve_event){ .type = type, .message = "", .endpoint = endpoint };
	if (type == SVE_EVENT_DISCONNECTED && endpoint->reason.error) {
		record->event.error = endpoint->reason.error;
		record->event.message = endpoint->reason.message;
	}
	sv_notify_event(endpoint->group, record);
}
