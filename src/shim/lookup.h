/*
 * Decides whether a path concerns the sysfs view, and if so looks it up there.
 *
 * Any other path costs string searches, and at most the system calls that name its directory: no
 * lock and no allocation, so the hooks stay safe in signal handlers and after vfork(). The view is
 * described afresh for each use, which is how it follows the host's addresses.
 */
#ifndef SV_SHIM_LOOKUP_H
#define SV_SHIM_LOOKUP_H

#include "host/view_disk.h"
#include "host/view_walk.h"

struct sv_lookup {
	struct sv_config *config;
	struct sv_view view;
	struct sv_walk walk;
	int error; /* Of the walk. */
	int saved_errno;
	int cancel_state;
};

/* A test of the text alone, for the hooks' short path. `path` may be NULL. */
bool sv_lookup_may_matter(const char *path);
/* Likewise, whether the view may add entries to a directory of the host's. */
bool sv_lookup_may_list(const char *path);

/*
 * Walks `path` from the directory `at`, as openat() takes it. False if the view plays no part.
 * Otherwise the hooks let this thread's calls through until sv_lookup_end(). Both keep errno.
 */
bool sv_lookup_begin(struct sv_lookup *lookup, int at, const char *path, bool follow);
void sv_lookup_end(struct sv_lookup *lookup);

/* The same for an open directory of the host's, if the view may add entries to it. */
bool sv_lookup_begin_listing(struct sv_lookup *lookup, int fd);

/* Notes that the program now has a directory from which any relative path may lead to the view. */
void sv_lookup_watch_relative_paths(void);

/* The working directory as the program should see it, in `room`, if it is in the view; or NULL. */
const char *sv_lookup_working_directory(char room[SV_VIEW_DISK_PATH_SIZE]);

#endif
