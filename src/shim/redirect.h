/* Leads the paths of the sysfs view to where its files really are. */
#ifndef SV_SHIM_REDIRECT_H
#define SV_SHIM_REDIRECT_H

#include "shim/lookup.h"

/* What a call does with its path. */
enum sv_path_use {
	SV_USE_LINK,   /* It inspects a link at the end, as lstat() does. */
	SV_USE_TARGET, /* It follows that link. */
	SV_USE_LISTING,
	SV_USE_WORKING_DIRECTORY,
};

struct sv_redirection {
	const char *path; /* For libc: the program's own, or the one in `room`. */
	char room[SV_VIEW_DISK_PATH_SIZE];
};

bool sv_redirect_slowly(struct sv_redirection *to, int at, enum sv_path_use use);

/* False, with errno, if the path leads through the view to nothing. Otherwise keeps errno. */
static inline bool sv_redirect(struct sv_redirection *to, int at, const char *path,
			       enum sv_path_use use)
{
	to->path = path;
	return !sv_lookup_may_matter(path) || sv_redirect_slowly(to, at, use);
}

bool sv_open_slowly(struct sv_redirection *to, int at, int flags, int *fd);

/* True if the view has answered as openat() would, in `*fd`. Otherwise libc is to open `to->path`.
 */
static inline bool sv_open_in_view(struct sv_redirection *to, int at, const char *path, int flags,
				   int *fd)
{
	to->path = path;
	return sv_lookup_may_matter(path) && sv_open_slowly(to, at, flags, fd);
}

/* True if the view has answered as realpath() would, in `*real`. */
bool sv_real_path_in_view(const char *path, char *to, char **real);

#endif
