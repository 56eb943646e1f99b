#include "shim/redirect.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>

#include "base/descriptor.h"
#include "host/view_devices.h"
#include "shim/rdma_cm.h"

static int fail(int error)
{
	errno = error;
	return -1;
}

/* Fills in where the walk's end really is. Returns 0 or an errno. */
static int locate(const struct sv_lookup *lookup, enum sv_view_extent extent,
		  struct sv_redirection *to)
{
	const struct sv_node *node = &lookup->walk.node;

	to->path = to->room;
	if (node->kind == SV_NODE_DEVICE)
		to->path = SV_VIEW_DEVICE;
	else if (node->kind == SV_NODE_HOST)
		memcpy(to->room, lookup->walk.path, sizeof(lookup->walk.path));
	else if (!sv_view_publish(&lookup->view, node, extent, to->room))
		return ENOENT;
	if (node->kind == SV_NODE_DIRECTORY && extent != SV_EXTENT_NODE)
		sv_lookup_watch_relative_paths();
	return 0;
}

SV_COLD bool sv_redirect_slowly(struct sv_redirection *to, int at, enum sv_path_use use)
{
	static const enum sv_view_extent extents[] = {
		[SV_USE_LINK] = SV_EXTENT_NODE,
		[SV_USE_TARGET] = SV_EXTENT_NODE,
		[SV_USE_LISTING] = SV_EXTENT_ENTRIES,
		/* A program that has none of our hooks may be started there. */
		[SV_USE_WORKING_DIRECTORY] = SV_EXTENT_EVERYTHING,
	};
	struct sv_lookup lookup;

	if (!sv_lookup_begin(&lookup, at, to->path, use != SV_USE_LINK))
		return true;

	int error = lookup.error ? lookup.error : locate(&lookup, extents[use], to);

	sv_lookup_end(&lookup);
	if (error)
		errno = error;
	return !error;
}

static int open_in_memory(const void *data, size_t size, int flags)
{
	int fd = memfd_create("softverbs-view", flags & O_CLOEXEC ? MFD_CLOEXEC : 0);

	if (fd >= 0 && (sv_fd_write(fd, data, size) < 0 || lseek(fd, 0, SEEK_SET) < 0))
		sv_fd_close(&fd);
	return fd;
}

static int open_counter(struct sv_lookup *lookup, int flags)
{
	char text[24];
	int length = snprintf(text, sizeof(text), "%" PRIu64 "\n",
			      sv_view_read_counter(&lookup->walk.node, lookup->config));

	return open_in_memory(text, (size_t)length, flags);
}

/* An epoll descriptor has no read operation, for which the kernel's answer is EINVAL. */
static int open_unreadable(int flags)
{
	return epoll_create1(flags & O_CLOEXEC ? EPOLL_CLOEXEC : 0);
}

static bool opens_contents(int flags)
{
	return !(flags & (O_PATH | O_DIRECTORY));
}

static int open_node(struct sv_lookup *lookup, int flags, struct sv_redirection *to)
{
	const struct sv_node *node = &lookup->walk.node;
	bool writes = (flags & O_ACCMODE) != O_RDONLY || (flags & (O_CREAT | O_TRUNC));

	/* The files are shared, and their mode would not stop root. */
	if (writes && node->kind != SV_NODE_DEVICE && lookup->walk.at_last_name &&
	    (!lookup->error || (flags & O_CREAT)))
		return fail(node->kind == SV_NODE_DIRECTORY ? EISDIR : EACCES);
	if (lookup->error)
		return fail(lookup->error);
	if (node->kind == SV_NODE_COUNTER && opens_contents(flags))
		return open_counter(lookup, flags);
	if (node->kind == SV_NODE_UNREADABLE && opens_contents(flags))
		return open_unreadable(flags);

	int error = locate(lookup, SV_EXTENT_ENTRIES, to);

	if (!error)
		return (int)syscall(SYS_openat, AT_FDCWD, to->path, flags | O_LARGEFILE, 0);
	/* Where nothing can be written, files can still be read, though not listed. */
	if (node->kind != SV_NODE_FILE)
		return fail(error);
	return flags & O_DIRECTORY ? fail(ENOTDIR) : open_in_memory(node->data, node->size, flags);
}

static bool opens_rdma_cm(const char *path, int flags)
{
	return opens_contents(flags) && strcmp(path, SV_VIEW_RDMA_CM) == 0;
}

/* Sets `to->path` instead of opening the host's files and the CM's, which may block or call back.
 */
static bool open_by_lookup(struct sv_redirection *to, int at, int flags, int *fd)
{
	struct sv_lookup lookup;

	if (!sv_lookup_begin(&lookup, at, to->path, !(flags & O_NOFOLLOW)))
		return false;

	const struct sv_walk *walk = &lookup.walk;
	bool is_hosts = walk->node.kind == SV_NODE_HOST && walk->at_last_name &&
			(!lookup.error || lookup.error == ENOENT);
	bool opens = !is_hosts && (lookup.error || !opens_rdma_cm(walk->path, flags));

	if (opens)
		*fd = open_node(&lookup, flags, to);
	else
		to->path = memcpy(to->room, walk->path, sizeof(walk->path));

	int error = errno;

	sv_lookup_end(&lookup);
	if (opens && *fd < 0)
		errno = error;
	return opens;
}

SV_COLD bool sv_open_slowly(struct sv_redirection *to, int at, int flags, int *fd)
{
	/* librdmacm opens it for each channel, so its usual spelling needs no lookup. */
	if (!opens_rdma_cm(to->path, flags) && open_by_lookup(to, at, flags, fd))
		return true;
	if (!opens_rdma_cm(to->path, flags))
		return false;
	*fd = sv_shim_open_rdma_cm(flags);
	return true;
}

bool sv_real_path_in_view(const char *path, char *to, char **real)
{
	struct sv_lookup lookup;

	if (!sv_lookup_may_matter(path) || !sv_lookup_begin(&lookup, AT_FDCWD, path, true))
		return false;
	sv_lookup_end(&lookup);
	if (lookup.error) {
		errno = lookup.error;
		*real = NULL;
	} else {
		*real = to ? memcpy(to, lookup.walk.path, strlen(lookup.walk.path) + 1)
			   : strdup(lookup.walk.path);
	}
	return true;
}
