/*
 * The sysfs view: the entries that Linux would show for the devices, laid over the host's /sys and
 * /dev.
 *
 * A view is a list of nodes by their real paths. A directory node hides whatever the host has
 * there, and has the directories below it that its nodes imply. The host's directories that lead to
 * a node keep their own entries, and gain that one.
 */
#ifndef SV_HOST_VIEW_H
#define SV_HOST_VIEW_H

#include <stdio.h>

#include "config/config.h"

#define SV_VIEW_RDMA_CM "/dev/infiniband/rdma_cm"

/* A character device that anybody may open, which stands in for those of /dev/infiniband. */
#define SV_VIEW_DEVICE "/dev/null"

/* The made-up functions have a PCI domain to themselves, so they displace none of the host's. */
#define SV_VIEW_PCI_DOMAIN "7376:"
#define SV_VIEW_DRIVER "softverbs"

/* Longer than any path in the view, and small enough for the stack of a signal handler. */
#define SV_VIEW_PATH_SIZE 320

enum sv_node_kind {
	SV_NODE_HOST,	/* The view has nothing to say: ask the host. */
	SV_NODE_ABSENT, /* A directory of the view has no such entry. */
	SV_NODE_DIRECTORY,
	SV_NODE_FILE,
	SV_NODE_LINK,
	SV_NODE_UNLISTED_LINK, /* Found by its name, though its directory does not list it. */
	SV_NODE_DEVICE,
	SV_NODE_COUNTER,    /* A file whose value is fetched when it is opened. */
	SV_NODE_UNREADABLE, /* A file that opens, and reads as EINVAL. */
};

/* Points into its view. */
struct sv_node {
	enum sv_node_kind kind;
	unsigned int device; /* Whose counter it is. */
	const char *path;
	const char *data; /* A file's bytes or a link's target, and then a NUL. */
	size_t size;
};

struct sv_view {
	char *records;
	size_t size;
};

/* Adds a node to a stream, whose bytes become `records`. */
void sv_view_append(FILE *stream, const struct sv_node *node);
void sv_view_free(struct sv_view *view);

/* Steps through the nodes. `*position` starts at 0. */
bool sv_view_next(const struct sv_view *view, size_t *position, struct sv_node *node);

/* What is at a path that has no link, "." or ".." but perhaps a link at its end. */
struct sv_node sv_view_find(const struct sv_view *view, const char *path);

/* Steps through the view's entries of a directory, the view's or the host's, by their paths. */
struct sv_view_listing {
	const char *directory;
	size_t position;
	char path[SV_VIEW_PATH_SIZE];
};

bool sv_view_list(const struct sv_view *view, struct sv_view_listing *listing);

static inline bool sv_node_is_link(const struct sv_node *node)
{
	return node->kind == SV_NODE_LINK || node->kind == SV_NODE_UNLISTED_LINK;
}

/* Whether `path` is `directory` or lies below it. Both are in normal form. */
bool sv_path_is_within(const char *path, const char *directory);

#endif
