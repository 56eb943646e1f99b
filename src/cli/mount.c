/*
 * Nothing can be added to sysfs. So a directory that must gain an entry is covered with a tmpfs,
 * in which its own entries are mounted again.
 */
#include "cli/mount.h"

#include <dirent.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "base/descriptor.h"
#include "cli/command.h"
#include "config/option.h"
#include "host/totals.h"
#include "host/view_devices.h"

#define ADVICE                                                                                    \
	"user namespaces are forbidden here. Allow them (sysctl user.max_user_namespaces, "       \
	"kernel.unprivileged_userns_clone or kernel.apparmor_restrict_unprivileged_userns; for "  \
	"Docker, --cap-add SYS_ADMIN --security-opt apparmor=unconfined), or leave --mount out: " \
	"programs that use libc see the view without it"

enum {
	MOST_COVERS = 256,
	DIRECTORY_MODE = 0755,
	FILE_MODE = 0444
};

/* The file systems that we have mounted, in which entries can be made. */
struct covers {
	dev_t devices[MOST_COVERS];
	size_t count;
};

static bool write_file(const char *path, int flags, const char *bytes, size_t size)
{
	int fd = open(path, O_WRONLY | O_CLOEXEC | flags, FILE_MODE);
	bool done = fd >= 0 && (!size || write(fd, bytes, size) == (ssize_t)size);

	sv_fd_close(&fd);
	return done;
}

static bool map_to_itself(const char *path, unsigned int id)
{
	char line[32];

	return write_file(path, 0, line, (size_t)snprintf(line, sizeof(line), "%u %u 1", id, id));
}

/* Root needs no user namespace, and would lose its rights in one. */
static bool enter_namespace(void)
{
	uid_t uid = geteuid();
	gid_t gid = getegid();

	if (unshare(CLONE_NEWNS) != 0 &&
	    (unshare(CLONE_NEWUSER | CLONE_NEWNS) != 0 ||
	     !write_file("/proc/self/setgroups", 0, "deny", strlen("deny")) ||
	     !map_to_itself("/proc/self/uid_map", uid) ||
	     !map_to_itself("/proc/self/gid_map", gid)))
		return false;
	return mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL) == 0;
}

static bool is_covered(const struct covers *covers, const char *directory)
{
	struct stat status;

	for (size_t i = 0; i < covers->count && stat(directory, &status) == 0; i++)
		if (covers->devices[i] == status.st_dev)
			return true;
	return false;
}

static bool cover(struct covers *covers, const char *directory)
{
	struct stat status;

	errno = ENOSPC;
	if (covers->count == MOST_COVERS ||
	    mount("softverbs", directory, "tmpfs", MS_NOSUID, "mode=755") != 0 ||
	    stat(directory, &status) != 0)
		return false;
	covers->devices[covers->count++] = status.st_dev;
	return true;
}

static bool bind_at(const char *source, const char *path, bool is_directory)
{
	return (is_directory ? mkdir(path, DIRECTORY_MODE) == 0
			     : write_file(path, O_CREAT, "", 0)) &&
	       mount(source, path, NULL, MS_BIND | MS_REC, NULL) == 0;
}

static bool restore(int hidden, const char *directory, const char *name)
{
	char source[PATH_MAX];
	char path[PATH_MAX];
	char target[PATH_MAX] = "";
	struct stat status;

	(void)snprintf(source, sizeof(source), "/proc/self/fd/%d/%s", hidden, name);
	(void)snprintf(path, sizeof(path), "%s/%s", directory, name);
	if (lstat(source, &status) != 0)
		return errno == ENOENT;
	if (S_ISLNK(status.st_mode))
		return readlink(source, target, sizeof(target) - 1) > 0 &&
		       symlink(target, path) == 0;
	return bind_at(source, path, S_ISDIR(status.st_mode));
}

/* The kernel looks for a ptmx's terminals beside it, so one that was mounted alone has none. */
static bool restore_terminals(void)
{
	if (access("/dev/pts/ptmx", F_OK) != 0)
		return true;
	umount2("/dev/ptmx", MNT_DETACH | UMOUNT_NOFOLLOW);
	unlink("/dev/ptmx");
	return symlink("pts/ptmx", "/dev/ptmx") == 0 &&
	       (access("/dev/ptmx", W_OK) == 0 ||
		mount("devpts", "/dev/pts", "devpts", MS_NOSUID | MS_NOEXEC,
		      "newinstance,ptmxmode=666,mode=620") == 0);
}

static bool make_writable(struct covers *covers, const char *directory)
{
	if (is_covered(covers, directory))
		return true;

	DIR *hidden = opendir(directory);
	bool done = hidden && cover(covers, directory);

	for (const struct dirent *entry; done && (entry = readdir(hidden));)
		done = strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0 ||
		       restore(dirfd(hidden), directory, entry->d_name);
	if (hidden)
		closedir(hidden);
	return done && (strcmp(directory, "/dev") != 0 || restore_terminals());
}

/* Makes the directories that lead to `path`, and the last of them writable. */
static bool make_way(struct covers *covers, const char *path)
{
	char parent[SV_VIEW_PATH_SIZE] = "";
	char next[SV_VIEW_PATH_SIZE];

	for (const char *slash = path; (slash = strchr(slash + 1, '/'));) {
		(void)snprintf(next, sizeof(next), "%.*s", (int)(slash - path), path);
		if (access(next, F_OK) != 0 &&
		    (!make_writable(covers, parent) || mkdir(next, DIRECTORY_MODE) != 0))
			return false;
		memcpy(parent, next, sizeof(parent));
	}
	return make_writable(covers, parent);
}

static bool place(struct covers *covers, const struct sv_node *node, const uint64_t *totals)
{
	const char *path = node->path;
	char count[24];

	if (node->kind == SV_NODE_UNLISTED_LINK || node->kind == SV_NODE_UNREADABLE)
		return true;
	if (node->kind == SV_NODE_DIRECTORY && access(path, F_OK) == 0)
		return is_covered(covers, path) || cover(covers, path);
	if (!make_way(covers, path))
		return false;
	umount2(path, MNT_DETACH | UMOUNT_NOFOLLOW);
	(void)remove(path);
	if (node->kind == SV_NODE_DIRECTORY)
		return mkdir(path, DIRECTORY_MODE) == 0;
	if (node->kind == SV_NODE_LINK)
		return symlink(node->data, path) == 0;
	if (node->kind == SV_NODE_DEVICE)
		return bind_at(SV_VIEW_DEVICE, path, false);
	if (node->kind != SV_NODE_COUNTER)
		return write_file(path, O_CREAT, node->data, node->size);
	return write_file(path, O_CREAT, count,
			  (size_t)snprintf(count, sizeof(count), "%llu\n",
					   (unsigned long long)sv_view_counter_from(node, totals)));
}

bool sv_mount_view(const struct sv_config *any)
{
	struct sv_config config = *any;
	struct covers covers = { 0 };
	struct sv_view view;
	struct sv_node node;
	uint64_t totals[SV_MAX_DEVICES][SV_COUNTER_COUNT];
	bool done = true;

	if (!config.mount)
		return true;
	for (unsigned int index = 0; index < config.device_count; index++) {
		sv_config_for_device(&config, any, index);
		sv_totals_collect(&config, totals[index]);
	}
	if (!sv_view_describe(&view, &config, sv_conditions_of_host(&config)))
		return sv_fail(false, "--mount: there is no memory left");
	if (!enter_namespace())
		done = sv_fail(false, "--mount: cannot make a mount namespace (%m): " ADVICE);

	mode_t mask = umask(0);

	for (size_t position = 0; done && sv_view_next(&view, &position, &node);)
		if (!place(&covers, &node, totals[node.device]))
			done = sv_fail(false, "--mount: cannot make %s: %m", node.path);
	umask(mask);
	sv_view_free(&view);
	/* A `softverbs run` among its children mounts only if it is asked to. */
	unsetenv(sv_options[SV_OPTION_MOUNT].variable);
	return done;
}
