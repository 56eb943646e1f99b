/* Looks files up in the view, and keeps its copy on disk complete. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/descriptor.h"
#include "base/hash.h"
#include "host/view.h"

enum {
	PATH_SIZE = SV_VIEW_ROOT_SIZE + 224,
	DIRECTORY_MODE = 0755,
	FILE_MODE = 0444
};

static const char *text_of(const char *file)
{
	return file + strlen(file) + 1;
}

/* NULL after the last. */
static const char *next_file(const struct sv_view *view, const char *file)
{
	const char *next = text_of(text_of(file));

	return next < view->files + view->size ? next : NULL;
}

bool sv_path_is_within(const char *path, const char *directory)
{
	size_t length = strlen(directory);

	return strncmp(path, directory, length) == 0 && (!path[length] || path[length] == '/');
}

const char *sv_view_find(const struct sv_view *view, const char *path)
{
	for (const char *file = view->files; file; file = next_file(view, file))
		if (strcmp(file, path) == 0)
			return text_of(file);
	return NULL;
}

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
static bool write_file(const char *runtime, const char *path, const char *text)
{
	char draft[SV_RUNTIME_DIR_SIZE + 16];
	ssize_t size = (ssize_t)strlen(text);

	(void)snprintf(draft, sizeof(draft), "%s/draft-XXXXXX", runtime);

	int fd = mkostemp(draft, O_CLOEXEC);

	if (fd < 0)
		return false;

	bool done = sv_fd_write(fd, text, (size_t)size) == size && fchmod(fd, FILE_MODE) == 0 &&
		    rename(draft, path) == 0;

	sv_fd_close(&fd);
	if (!done)
		unlink(draft);
	return done;
}

static bool publish_file(const char *runtime, const char *root, const char *file, bool anew)
{
	const char *text = text_of(file);
	char path[PATH_SIZE];

	(void)snprintf(path, sizeof(path), "%s%s", root, file);
	if (!anew && access(path, F_OK) == 0)
		return true;
	make_parents(path, strlen(runtime));
	if (!*text)
		return symlink(SV_VIEW_DEVICE, path) == 0 || errno == EEXIST;
	return write_file(runtime, path, text);
}

/*
 * Files are written when they are first needed, and again if a cleaner of old files took them.
 * A directory needs everything, since a program that is in it may go anywhere by relative paths.
 */
bool sv_view_publish(const struct sv_view *view, const char *path, char root[SV_VIEW_ROOT_SIZE])
{
	char runtime[SV_RUNTIME_DIR_SIZE];
	bool is_directory = false;

	if (!sv_runtime_dir(runtime))
		return false;
	(void)snprintf(root, SV_VIEW_ROOT_SIZE, "%s" SV_VIEW_NAME_PREFIX "%016" PRIx64, runtime,
		       sv_hash(view->files, view->size));
	for (const char *file = view->files; file; file = next_file(view, file)) {
		if (strcmp(file, path) == 0)
			return publish_file(runtime, root, file, false);
		is_directory |= sv_path_is_within(file, path);
	}
	for (const char *file = view->files; file; file = next_file(view, file))
		if (is_directory && !publish_file(runtime, root, file, false))
			return false;
	return true;
}

bool sv_view_rewrite(const struct sv_view *view, const char *name, const char *path,
		     char root[SV_VIEW_ROOT_SIZE])
{
	char runtime[SV_RUNTIME_DIR_SIZE];

	if (!sv_runtime_dir(runtime))
		return false;
	(void)snprintf(root, SV_VIEW_ROOT_SIZE, "%s/%s", runtime, name);
	for (const char *file = view->files; file; file = next_file(view, file))
		if (sv_path_is_within(file, path) && !publish_file(runtime, root, file, true))
			return false;
	return true;
}
