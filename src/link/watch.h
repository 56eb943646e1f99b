/* The descriptors that the engine's thread sleeps on. Everything here needs the engine's lock. */
#ifndef SV_LINK_WATCH_H
#define SV_LINK_WATCH_H

#include <stdint.h>

#include "base/table.h"

struct sv_watch {
	int fd;
	/* Called while `fd` is readable or hung up. It may remove and free any watch. */
	void (*ready)(struct sv_watch *watch);
	bool on_edges; /* Call it only once for each write, however long `fd` stays readable. */
	uint32_t id;   /* Not zero while it is watched. */
};

struct sv_watcher {
	int fd; /* An epoll descriptor, or -1. */
	uint32_t last_id;
	struct sv_table watches;
};

/* These return 0 or an errno. */
int sv_watcher_open(struct sv_watcher *watcher);
int sv_watcher_add(struct sv_watcher *watcher, struct sv_watch *watch);

/* Harmless if it is not watched. Does not close the descriptor. */
void sv_watcher_remove(struct sv_watcher *watcher, struct sv_watch *watch);
/* Removes a watch and closes its descriptor. */
void sv_watcher_close_watch(struct sv_watcher *watcher, struct sv_watch *watch);
/* Calls the watches that are ready, without waiting. */
void sv_watcher_dispatch(struct sv_watcher *watcher);
/* Forgets every watch without touching the epoll set, which a forked child shares. */
void sv_watcher_close(struct sv_watcher *watcher);

#endif
