/*
 * Leads the paths of the sysfs view to where its files really are.
 *
 * Any other path costs string searches, and at most a getcwd(): no lock and no allocation, so the
 * hooks stay safe in signal handlers and after vfork(). The view is described afresh for each use,
 * which is how it follows the host's addresses.
 */
#ifndef SV_SHIM_REDIRECT_H
#define SV_SHIM_REDIRECT_H

#include <stdbool.h>

#include "host/view.h"

/* Longer than any path in the view, and small enough for the stack of a signal handler. */
#define SV_VIEW_PATH_SIZE 256

struct sv_view_path {
	char text[SV_VIEW_PATH_SIZE];
};

struct sv_redirection {
	char text[SV_VIEW_ROOT_SIZE + SV_VIEW_PATH_SIZE];
};

/* Whether a path, which may be NULL, is in the view. If so, gives it without "." or "..". */
bool sv_is_in_view(const char *path, struct sv_view_path *normal);

/* The path to hand to libc: `path` itself, or one in `room`. Keeps errno. */
const char *sv_redirect(const char *path, struct sv_redirection *room);

/* Opens a path in the view, in normal form, as open() would. */
int sv_open_in_view(const char *path, int flags);

#endif
