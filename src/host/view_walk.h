/* Resolves a path through the host's files and the sysfs view together, as the kernel would. */
#ifndef SV_HOST_VIEW_WALK_H
#define SV_HOST_VIEW_WALK_H

#include "host/view.h"

struct sv_walk {
	char path[SV_VIEW_PATH_SIZE]; /* Where it ended: absolute, with no "..", "." or inner link.
				       */
	struct sv_node node;	      /* What is there. */
	bool met_view;		      /* If not, the host alone would have ended there too. */
	bool at_last_name;	      /* It did not fail on the way. */
};

/*
 * Follows an absolute path, and a link at its end if `follow`. Returns 0, or the errno of stat().
 * ENAMETOOLONG comes at SV_VIEW_PATH_SIZE.
 */
int sv_view_walk(const struct sv_view *view, const char *path, bool follow, struct sv_walk *walk);

#endif
