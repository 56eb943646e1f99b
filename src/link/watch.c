#include "link/watch.h"

#include <sys/epoll.h>

#include "base/descriptor.h"

enum {
	EVENTS_PER_DISPATCH = 64
};

int sv_watcher_open(struct sv_watcher *watcher)
{
	watcher->fd = sv_fd_own(epoll_create1(EPOLL_CLOEXEC));
	return watcher->fd < 0 ? errno : 0;
}

int sv_watcher_add(struct sv_watcher *watcher, struct sv_watch *watch)
{
	if (sv_table_reserve(&watcher->watches))
		return ENOMEM;
	do
		watch->id = ++watcher->last_id;
	while (!watch->id || !sv_table_insert(&watcher->watches, watch->id, watch));

	/* Events carry an id, not a pointer: an earlier callback may have freed the watch. */
	struct epoll_event event = { .events = watch->on_edges ? EPOLLIN | EPOLLET : EPOLLIN,
				     .data.u64 = watch->id };

	if (epoll_ctl(watcher->fd, EPOLL_CTL_ADD, watch->fd, &event) == 0)
		return 0;
	sv_table_remove(&watcher->watches, watch->id);
	watch->id = 0;
	return errno;
}

void sv_watcher_remove(struct sv_watcher *watcher, struct sv_watch *watch)
{
	if (!watch->id)
		return;
	epoll_ctl(watcher->fd, EPOLL_CTL_DEL, watch->fd, &(struct epoll_event){ 0 });
	sv_table_remove(&watcher->watches, watch->id);
	watch->id = 0;
}

void sv_watcher_close_watch(struct sv_watcher *watcher, struct sv_watch *watch)
{
	sv_watcher_remove(watcher, watch);
	sv_fd_close(&watch->fd);
}

void sv_watcher_dispatch(struct sv_watcher *watcher)
{
	struct epoll_event events[EVENTS_PER_DISPATCH];
	int count = epoll_wait(watcher->fd, events, EVENTS_PER_DISPATCH, 0);

	for (int i = 0; i < count; i++) {
		struct sv_watch *watch =
			sv_table_find(&watcher->watches, (uint32_t)events[i].data.u64);

		if (watch)
			watch->ready(watch);
	}
}

void sv_watcher_close(struct sv_watcher *watcher)
{
	sv_table_for_each(watch, &watcher->watches, struct sv_watch)
		watch->id = 0;
	sv_table_free(&watcher->watches);
	sv_fd_close(&watcher->fd);
}
