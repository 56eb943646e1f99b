#include "host/view_disk.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/descriptor.h"
#include "base/hash.h"

#define NAME_PREFIX "/view-"

enum {
	HASH_DIGITS = 16,
	DIRECTORY_MODE = 0755,
	FILE_MODE = 0444
};

struct copy {
	char runtime[SV_RUNTIME_DIR_SIZE];
	uint64_t hash;
};

/* Makes the directories of `path` that follow its first `existing` bytes, whatever the umask. */
static void make_parents(char *path, size_t existing)
{
	for (char *slash = path + existing; (slash = strchr(slash + 1, '/'));) {
		*slash = '\0';
		if (mkdir(path, DIRECTORY_MODE) == 0)
			chmod(path, DIRECTORY_MODE);
		*slash = '/';
	}
}

/* The file is renamed into place, so that a reader in another process never sees part of it. */
static bool write_file(const char *runtime, const char *path, const struct sv_node *node)
{
	char draft[SV_RUNTIME_DIR_SIZE + 16];

	(void)snprintf(draft, sizeof(draft), "%s/draft-XXXXXX", runtime);

	int fd = mkostemp(draft, O_CLOEXEC);

	if (fd < 0)
		return false;

	bool done = sv_fd_write(fd, node->data, node->size) == (ssize_t)node->size &&
		    fchmod(fd, FILE_MODE) == 0 && rename(draft, path) == 0;

	sv_fd_close(&fd);
	if (!done)
		unlink(draft);
	return done;
}

static bool make_node(const char *runtime, const char *path, const struct sv_node *node)
{
	if (node->kind == SV_NODE_DIRECTORY)
		return mkdir(path, DIRECTORY_MODE) == 0 && chmod(path, DIRECTORY_MODE) == 0;
	if (node->kind == SV_NODE_DEVICE)
		return symlink(SV_VIEW_DEVICE, path) == 0;
	return sv_node_is_link(node) ? symlink(node->data, path) == 0
				     : write_file(runtime, path, node);
}

static bool publish_node(const struct copy *copy, const struct sv_node *node,
			 char path[SV_VIEW_DISK_PATH_SIZE])
{
	struct stat status;

	(void)snprintf(path, SV_VIEW_DISK_PATH_SIZE, "%s" NAME_PREFIX "%0*" PRIx64 "%s%s",
		       copy->runtime, HASH_DIGITS, copy->hash,
		       node->kind == SV_NODE_UNLISTED_LINK ? "/unlisted" : "", node->path);
	if (lstat(path, &status) == 0)
		return true;
	make_parents(path, strlen(copy->runtime));
	return make_node(copy->runtime, path, node) || errno == EEXIST;
}

static bool publish_entries(const struct copy *copy, const struct sv_view *view,
			    const char *directory, char scratch[SV_VIEW_DISK_PATH_SIZE])
{
	struct sv_view_listing listing = { .directory = directory };

	while (sv_view_list(view, &listing)) {
		const struct sv_node entry = sv_view_find(view, listing.path);

		if (!publish_node(copy, &entry, scratch))
			return false;
	}
	return true;
}

static bool publish_everything(const struct copy *copy, const struct sv_view *view,
			       char scratch[SV_VIEW_DISK_PATH_SIZE])
{
	struct sv_node node;

	for (size_t position = 0; sv_view_next(view, &position, &node);)
		if (!publish_node(copy, &node, scratch))
			return false;
	return true;
}

bool sv_view_publish(const struct sv_view *view, const struct sv_node *node,
		     enum sv_view_extent extent, char on_disk[SV_VIEW_DISK_PATH_SIZE])
{
	struct copy copy = { .hash = sv_hash(view->records, view->size) };

	if (node->kind != SV_NODE_DIRECTORY)
		extent = SV_EXTENT_NODE;
	if (!sv_runtime_dir(copy.runtime))
		return false;
	if (extent == SV_EXTENT_ENTRIES && !publish_entries(&copy, view, node->path, on_disk))
		return false;
	if (extent == SV_EXTENT_EVERYTHING && !publish_everything(&copy, view, on_disk))
		return false;
	return publish_node(&copy, node, on_disk);
}

const char *sv_view_path_of_copy(const char *on_disk)
{
	const char *runtime = strstr(on_disk, "/softverbs-");
	const char *name = runtime ? strstr(runtime, NAME_PREFIX) : NULL;
	const char *hash = name ? name + strlen(NAME_PREFIX) : "";

	if (strspn(hash, "0123456789abcdef") != HASH_DIGITS)
		return NULL;

	const char *path = hash + HASH_DIGITS;

	return sv_path_is_within(path, "/sys") || sv_path_is_within(path, "/dev") ? path : NULL;
}

bool sv_view_has_copy_at(const struct sv_view *view, const char *on_disk)
{
	const char *path = sv_view_path_of_copy(on_disk);

	return path && strtoull(path - HASH_DIGITS, NULL, 16) == sv_hash(view->records, view->size);
}
