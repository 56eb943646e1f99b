#include "shim/redirect.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/descriptor.h"
#include "host/totals.h"
#include "shim/rdma_cm.h"

static const char *const directories[] = {
	"/sys/class/infiniband",
	"/sys/class/infiniband_verbs",
	"/sys/class/misc/rdma_cm",
	"/dev/infiniband",
};

/* Set while this thread works on the view, whose own use of files must not come back here. */
static _Thread_local bool busy;

/* The view has no links, so ".." may be resolved by dropping a component. */
static bool normalise(const char *path, struct sv_view_path *normal)
{
	size_t used = 0;

	for (size_t length; *(path += strspn(path, "/")); path += length) {
		length = strcspn(path, "/");
		if (length == 2 && path[0] == '.' && path[1] == '.') {
			while (used && normal->text[--used] != '/')
				;
		} else if (length > 1 || path[0] != '.') {
			if (used + length + 2 > sizeof(normal->text))
				return false;
			normal->text[used++] = '/';
			memcpy(normal->text + used, path, length);
			used += length;
		}
	}
	if (!used)
		normal->text[used++] = '/';
	normal->text[used] = '\0';
	return true;
}

static bool is_below_a_directory(const char *path)
{
	for (size_t i = 0; i < SV_COUNT_OF(directories); i++)
		if (sv_path_is_within(path, directories[i]))
			return true;
	return false;
}

/* libc declares its paths non-null, but programs pass NULL and expect EFAULT. */
static bool is_given(const char *path)
{
	__asm__("" : "+r"(path));
	return path;
}

static bool may_be_ours(const char *path)
{
	return is_given(path) && path[0] == '/' &&
	       (strstr(path, "/infiniband") || strstr(path, "/rdma_cm"));
}

bool sv_is_in_view(const char *path, struct sv_view_path *normal)
{
	return may_be_ours(path) && normalise(path, normal) && is_below_a_directory(normal->text);
}

static bool is_device(const char *path)
{
	return strcmp(path, SV_VIEW_UVERBS) == 0 || strcmp(path, SV_VIEW_RDMA_CM) == 0;
}

static bool publish_counters(struct sv_view *view, const struct sv_config *config, const char *path,
			     char root[SV_VIEW_ROOT_SIZE])
{
	uint64_t totals[SV_COUNTER_COUNT];
	char name[SV_TOTALS_NAME_SIZE];

	sv_totals_collect(config, totals);
	sv_totals_name(config, name);
	return sv_view_describe_counters(view, config, totals) &&
	       sv_view_rewrite(view, name, path, root);
}

/* With wrong settings there is no device, and so no view; the first verb explains why. */
static bool publish(struct sv_view *view, const char *path, char root[SV_VIEW_ROOT_SIZE])
{
	struct sv_config *config = malloc(sizeof(*config));
	struct sv_port port = { 0 };
	struct sv_reason reason;
	bool done = config && sv_config_from_environment(config, &reason);

	if (done && sv_view_has_counters_at(config, path))
		done = publish_counters(view, config, path, root);
	else
		done = done && sv_port_read(&port, config, &reason) &&
		       sv_view_describe(view, config, &port) && sv_view_publish(view, path, root);
	free(config);
	return done;
}

/* Gives the view, or an empty one, and says whether `room` now leads to `path` on disk. */
static bool locate(const char *path, struct sv_view *view, struct sv_redirection *room)
{
	char root[SV_VIEW_ROOT_SIZE];
	int cancel_state;

	*view = (struct sv_view){ 0 };
	if (busy)
		return false;
	busy = true;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);

	bool published = publish(view, path, root);

	pthread_setcancelstate(cancel_state, NULL);
	busy = false;
	if (published)
		(void)snprintf(room->text, sizeof(room->text), "%s%s", root, path);
	return published;
}

static SV_COLD const char *redirect(const char *path, struct sv_redirection *room)
{
	struct sv_view_path normal;
	struct sv_view view;

	if (!normalise(path, &normal))
		return path;
	/* A path may enter the view only to leave it by "..". */
	if (!is_below_a_directory(normal.text))
		return is_below_a_directory(path) ? memcpy(room->text, &normal, sizeof(normal))
						  : path;
	if (is_device(normal.text))
		return SV_VIEW_DEVICE;

	int saved = errno;
	bool published = locate(normal.text, &view, room);

	sv_view_free(&view);
	errno = saved;
	return published ? room->text : path;
}

/* Counters are written when they are asked for, so a relative path alone would not find them. */
static SV_COLD const char *redirect_relative(const char *path, struct sv_redirection *room)
{
	struct sv_view_path normal;
	int saved = errno;
	bool has_directory = getcwd(room->text, sizeof(room->text));

	errno = saved;

	const char *root = has_directory ? strstr(room->text, SV_VIEW_NAME_PREFIX) : NULL;
	const char *inside = root ? strstr(root, "/sys/class/infiniband") : NULL;
	size_t length = inside ? strlen(room->text) : 0;

	if (!inside || length + strlen(path) + 2 > sizeof(room->text))
		return path;
	room->text[length] = '/';
	memcpy(room->text + length + 1, path, strlen(path) + 1);
	if (!sv_is_in_view(inside, &normal) || !strstr(normal.text, "/ports/1/"))
		return path;
	return redirect(normal.text, room) == room->text ? room->text : path;
}

const char *sv_redirect(const char *path, struct sv_redirection *room)
{
	if (sv_unlikely(may_be_ours(path)))
		return redirect(path, room);
	if (is_given(path) && path[0] != '/' && sv_unlikely(strstr(path, "counters")))
		return redirect_relative(path, room);
	return path;
}

static int fail(int error)
{
	errno = error;
	return -1;
}

/* Where nothing can be written, files can still be read, though directories cannot be listed. */
static int open_in_memory(const char *text, int flags)
{
	if (!text)
		return fail(ENOENT);
	if (flags & O_DIRECTORY)
		return fail(ENOTDIR);

	int fd = memfd_create("softverbs-view", flags & O_CLOEXEC ? MFD_CLOEXEC : 0);

	if (fd >= 0 && (sv_fd_write(fd, text, strlen(text)) < 0 || lseek(fd, 0, SEEK_SET) < 0))
		sv_fd_close(&fd);
	return fd;
}

static int open_directly(const char *path, int flags)
{
	return (int)syscall(SYS_openat, AT_FDCWD, path, flags | O_LARGEFILE, 0);
}

int sv_open_in_view(const char *path, int flags)
{
	struct sv_redirection room;
	struct sv_view view;

	if (strcmp(path, SV_VIEW_RDMA_CM) == 0 && !(flags & (O_PATH | O_DIRECTORY)))
		return sv_shim_open_rdma_cm(flags);
	if (is_device(path))
		return open_directly(SV_VIEW_DEVICE, flags);
	/* The files are shared, and their mode would not stop root. */
	if ((flags & O_ACCMODE) != O_RDONLY || (flags & (O_CREAT | O_TRUNC)))
		return fail(EACCES);

	int fd = locate(path, &view, &room) ? open_directly(room.text, flags)
					    : open_in_memory(sv_view_find(&view, path), flags);

	sv_view_free(&view);
	return fd;
}
