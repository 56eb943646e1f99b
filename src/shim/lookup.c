#include "shim/lookup.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/descriptor.h"
#include "host/view_devices.h"
#include "shim/conditions.h"

enum relative_paths {
	UNDECIDED, /* The process may have been started in a directory of the view. */
	BY_THEIR_NAMES,
	ALL_WATCHED,
};

static _Atomic enum relative_paths relative_paths;

/* Set while this thread works on the view, whose own use of files must not come back here. */
static _Thread_local bool busy;

/* The host's directories to which the view adds entries, besides those around a netdev. */
static const char *const extended_directories[] = {
	"/dev",
	"/sys",
	"/sys/bus",
	"/sys/bus/pci/devices",
	"/sys/bus/pci/drivers",
	"/sys/class",
	"/sys/class/misc",
	"/sys/class/net",
	"/sys/class/pci_bus",
	"/sys/devices",
	"/sys/devices/virtual/misc",
};

/* libc declares its paths non-null, but programs pass NULL and expect EFAULT. */
static bool is_given(const char *path)
{
	__asm__("" : "+r"(path));
	return path && *path;
}

static bool has_name(const char *path, const char *name)
{
	size_t length = strlen(name);

	for (const char *at = path; (at = strstr(at, name)); at++)
		if ((at == path || at[-1] == '/') && (!at[length] || at[length] == '/'))
			return true;
	return false;
}

/* Whether an absolute path may pass through the directory `name` of the root. */
static bool may_enter(const char *path, const char *name)
{
	return sv_path_is_within(path + strspn(path, "/."), name) ||
	       (has_name(path, "..") && has_name(path, name));
}

static bool has_a_name_of_the_view(const char *path)
{
	return strstr(path, "infiniband") || strstr(path, "rdma_cm") ||
	       strstr(path, SV_VIEW_PCI_DOMAIN) || has_name(path, SV_VIEW_DRIVER);
}

static bool host_has(int at, const char *path)
{
	return syscall(SYS_faccessat, at, path, F_OK) == 0;
}

static bool leads_to_an_extended_directory(const char *path)
{
	size_t length = strlen(path);

	while (length > 1 && path[length - 1] == '/')
		length--;
	for (size_t i = 0; i < SV_COUNT_OF(extended_directories); i++)
		if (strncmp(extended_directories[i], path, length) == 0)
			return true;
	return false;
}

/* The view gives a netdev its `device`, and stands in for a netdev or a bus that the host lacks. */
static bool absolute_path_may_matter(const char *path)
{
	if (!may_enter(path, "sys"))
		return may_enter(path, "dev") && has_name(path, "infiniband");
	if (has_a_name_of_the_view(path))
		return true;
	if (has_name(path, "net"))
		return has_name(path, "device") || !host_has(AT_FDCWD, path);
	return leads_to_an_extended_directory(path) && !host_has(AT_FDCWD, path);
}

/* The real path of the directory that `at` stands for, which may be in the view's copy. */
static bool name_directory(int at, char path[SV_VIEW_DISK_PATH_SIZE])
{
	char link[32];

	if (at == AT_FDCWD)
		return syscall(SYS_getcwd, path, SV_VIEW_DISK_PATH_SIZE) > 0 && path[0] == '/';
	(void)snprintf(link, sizeof(link), "/proc/thread-self/fd/%d", at);

	long length = syscall(SYS_readlinkat, AT_FDCWD, link, path, SV_VIEW_DISK_PATH_SIZE);

	if (length <= 0 || length == SV_VIEW_DISK_PATH_SIZE)
		return false;
	path[length] = '\0';
	return path[0] == '/';
}

static SV_COLD void decide_on_relative_paths(void)
{
	char path[SV_VIEW_DISK_PATH_SIZE];
	enum relative_paths undecided = UNDECIDED;
	int saved = errno;
	bool in_view = name_directory(AT_FDCWD, path) && sv_view_path_of_copy(path);

	atomic_compare_exchange_strong(&relative_paths, &undecided,
				       in_view ? ALL_WATCHED : BY_THEIR_NAMES);
	errno = saved;
}

static bool watches_relative_paths(void)
{
	if (sv_unlikely(relative_paths == UNDECIDED))
		decide_on_relative_paths();
	return relative_paths == ALL_WATCHED;
}

void sv_lookup_watch_relative_paths(void)
{
	relative_paths = ALL_WATCHED;
}

bool sv_lookup_may_matter(const char *path)
{
	if (!is_given(path))
		return false;
	if (path[0] == '/')
		return may_enter(path, "sys") || has_name(path, "infiniband");
	return watches_relative_paths() || has_a_name_of_the_view(path) || has_name(path, "device");
}

bool sv_lookup_may_list(const char *path)
{
	return path[0] != '/' || may_enter(path, "sys") || may_enter(path, "dev");
}

const char *sv_lookup_working_directory(char room[SV_VIEW_DISK_PATH_SIZE])
{
	int saved = errno;
	bool is_named = !busy && watches_relative_paths() && name_directory(AT_FDCWD, room);
	const char *path = is_named ? sv_view_path_of_copy(room) : NULL;

	errno = saved;
	return path;
}

void sv_lookup_end(struct sv_lookup *lookup)
{
	sv_view_free(&lookup->view);
	free(lookup->config);
	pthread_setcancelstate(lookup->cancel_state, NULL);
	busy = false;
	errno = lookup->saved_errno;
}

/* With wrong settings there is no device, and so no view; the first verb explains why. */
static bool describe(struct sv_lookup *lookup)
{
	struct sv_reason reason;

	busy = true;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &lookup->cancel_state);
	lookup->view = (struct sv_view){ 0 };
	lookup->config = malloc(sizeof(*lookup->config));
	return lookup->config && sv_config_from_environment(lookup->config, &reason) &&
	       sv_view_describe(&lookup->view, lookup->config, sv_conditions_here(lookup->config));
}

/* Ends a lookup that has nothing to say. */
static bool keep_if(bool matters, struct sv_lookup *lookup)
{
	if (!matters)
		sv_lookup_end(lookup);
	return matters;
}

static bool walk(struct sv_lookup *lookup, const char *path, bool follow)
{
	lookup->error = sv_view_walk(&lookup->view, path, follow, &lookup->walk);
	return lookup->walk.met_view;
}

/*
 * A program that cleans up the runtime folder comes to the copy by its own path, and must not be
 * led on from there into the host's /sys or /dev, nor from an old copy into the present one.
 */
static bool stands_for_the_view(const struct sv_lookup *lookup, int at, const char *on_disk)
{
	const struct sv_node node = sv_view_find(&lookup->view, sv_view_path_of_copy(on_disk));

	return node.kind == SV_NODE_DIRECTORY &&
	       (at == AT_FDCWD || sv_view_has_copy_at(&lookup->view, on_disk));
}

static bool begin_absolute(struct sv_lookup *lookup, const char *path, bool follow)
{
	return absolute_path_may_matter(path) &&
	       keep_if(describe(lookup) && walk(lookup, path, follow), lookup);
}

static bool begin_relative(struct sv_lookup *lookup, int at, const char *path, bool follow)
{
	char joined[SV_VIEW_DISK_PATH_SIZE];

	if (!name_directory(at, joined))
		return false;

	const char *in_view = sv_view_path_of_copy(joined);
	size_t length = strlen(joined);

	if (length + strlen(path) + 2 > sizeof(joined) || (in_view && !watches_relative_paths()))
		return false;
	if (in_view &&
	    !keep_if(describe(lookup) && stands_for_the_view(lookup, at, joined), lookup))
		return false;
	joined[length] = '/';
	memcpy(joined + length + 1, path, strlen(path) + 1);
	if (in_view)
		return keep_if(walk(lookup, in_view, follow), lookup);
	return begin_absolute(lookup, joined, follow);
}

bool sv_lookup_begin(struct sv_lookup *lookup, int at, const char *path, bool follow)
{
	if (busy)
		return false;
	lookup->saved_errno = errno;

	bool matters = path[0] == '/' ? begin_absolute(lookup, path, follow)
				      : begin_relative(lookup, at, path, follow);

	errno = lookup->saved_errno;
	return matters;
}

/* A netdev is in a directory named "net", which is in its parent device. */
static bool may_be_extended(int fd, const char *path)
{
	for (size_t i = 0; i < SV_COUNT_OF(extended_directories); i++)
		if (strcmp(path, extended_directories[i]) == 0)
			return true;
	return sv_path_is_within(path, "/sys/devices") &&
	       (host_has(fd, "ifindex") || host_has(fd, "net"));
}

bool sv_lookup_begin_listing(struct sv_lookup *lookup, int fd)
{
	char path[SV_VIEW_DISK_PATH_SIZE];

	if (busy)
		return false;
	lookup->saved_errno = errno;

	bool matters = name_directory(fd, path) && may_be_extended(fd, path) &&
		       keep_if(describe(lookup), lookup);

	if (matters)
		walk(lookup, path, true);
	errno = lookup->saved_errno;
	return matters;
}
