#include "cli/preloadable.h"

#include <endian.h>
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <linux/capability.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>
#include <unistd.h>

/* The kernel's limits on a script's first line, and on scripts that interpret scripts. */
#define SCRIPT_LINE_SIZE 256
#define MAX_INTERPRETERS 5

#define DEFAULT_PATH "/bin:/usr/bin"
#define IGNORES_PRELOAD ", so the loader ignores LD_PRELOAD"
#define USE_A_COPY "; run a copy made by plain `cp`"

/* The linker defines this as the command's own ELF header. */
extern const ElfW(Ehdr) own_header __asm__("__ehdr_start");

struct obstacle {
	const char *cause;
	const char *advice;
};

static const struct obstacle set_uid = {
	"is setuid" IGNORES_PRELOAD,
	USE_A_COPY " or, if it starts other programs as sudo does, put `softverbs run` after it"
};
static const struct obstacle set_gid = { "is setgid" IGNORES_PRELOAD, USE_A_COPY };
static const struct obstacle capabilities = { "has file capabilities" IGNORES_PRELOAD,
					      USE_A_COPY ", since the device needs none" };
static const struct obstacle static_link = {
	"is linked statically",
	"; dynamically linked programs that it starts will, and --mount shows it sysfs"
};
static const struct obstacle musl = { "is linked with musl", "; softverbs needs glibc" };
static const struct obstacle architecture = { "is for another architecture or word size", "" };

static bool is_executable(const char *path)
{
	struct stat status;

	return stat(path, &status) == 0 && S_ISREG(status.st_mode) && eaccess(path, X_OK) == 0;
}

static bool find_program(char path[PATH_MAX], const char *command)
{
	const char *search = getenv("PATH");

	if (strchr(command, '/'))
		return snprintf(path, PATH_MAX, "%s", command) < PATH_MAX && is_executable(path);
	for (const char *entry = search ? search : DEFAULT_PATH;; entry++) {
		int length = (int)strcspn(entry, ":");

		if (snprintf(path, PATH_MAX, "%.*s%s%s", length, entry, length ? "/" : "",
			     command) < PATH_MAX &&
		    is_executable(path))
			return true;
		entry += length;
		if (!*entry)
			return false;
	}
}

static bool read_at(int fd, void *data, size_t size, uint64_t offset)
{
	return pread(fd, data, size, (off_t)offset) == (ssize_t)size;
}

/* If `path` is a script, makes it the script's interpreter. */
static bool follow_script(char path[PATH_MAX])
{
	char line[SCRIPT_LINE_SIZE + 1] = "";
	int fd = open(path, O_RDONLY | O_CLOEXEC);

	if (fd < 0)
		return false;

	bool is_script = read(fd, line, SCRIPT_LINE_SIZE) > 2 && line[0] == '#' && line[1] == '!';

	close(fd);
	if (is_script) {
		const char *name = line + 2 + strspn(line + 2, " \t");

		(void)snprintf(path, PATH_MAX, "%.*s", (int)strcspn(name, " \t\n"), name);
	}
	return is_script;
}

/* Root gains nothing by them. Under no_new_privs only the effective flag still counts. */
static bool gains_capabilities(const char *path, bool no_new_privs)
{
	struct vfs_ns_cap_data file = { 0 };

	if (getuid() == 0 || getxattr(path, "security.capability", &file, sizeof(file)) <= 0)
		return false;
	return (le32toh(file.magic_etc) & VFS_CAP_FLAGS_EFFECTIVE) ||
	       (!no_new_privs && (file.data[0].permitted || file.data[1].permitted));
}

/* What makes the kernel set AT_SECURE. */
static const struct obstacle *find_privilege(const char *path)
{
	bool no_new_privs = prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 1;
	struct statvfs mount;
	struct stat file;

	if (stat(path, &file) < 0 || statvfs(path, &mount) < 0 || (mount.f_flag & ST_NOSUID))
		return NULL;
	if (!no_new_privs && (file.st_mode & S_ISUID) && file.st_uid != getuid())
		return &set_uid;
	if (!no_new_privs && (file.st_mode & S_ISGID) && (file.st_mode & S_IXGRP) &&
	    file.st_gid != getgid())
		return &set_gid;
	return gains_capabilities(path, no_new_privs) ? &capabilities : NULL;
}

static bool names_musl(int fd, const ElfW(Phdr) * interpreter)
{
	char path[PATH_MAX] = "";

	return interpreter->p_filesz < sizeof(path) &&
	       read_at(fd, path, interpreter->p_filesz, interpreter->p_offset) &&
	       strstr(path, "/ld-musl-");
}

static bool has_soname(int fd, const ElfW(Phdr) * dynamic)
{
	ElfW(Dyn) entry;

	for (uint64_t at = 0; at < dynamic->p_filesz; at += sizeof(entry)) {
		if (!read_at(fd, &entry, sizeof(entry), dynamic->p_offset + at) ||
		    entry.d_tag == DT_NULL)
			break;
		if (entry.d_tag == DT_SONAME)
			return true;
	}
	return false;
}

static const struct obstacle *examine_elf(int fd)
{
	ElfW(Ehdr) header;
	ElfW(Phdr) dynamic = { 0 };

	if (!read_at(fd, &header, sizeof(header), 0) ||
	    memcmp(header.e_ident, ELFMAG, SELFMAG) != 0)
		return NULL;
	if (header.e_ident[EI_CLASS] != own_header.e_ident[EI_CLASS] ||
	    header.e_machine != own_header.e_machine)
		return &architecture;
	for (size_t i = 0; i < header.e_phnum; i++) {
		ElfW(Phdr) segment;

		if (!read_at(fd, &segment, sizeof(segment), header.e_phoff + i * sizeof(segment)))
			return NULL;
		if (segment.p_type == PT_INTERP)
			return names_musl(fd, &segment) ? &musl : NULL;
		if (segment.p_type == PT_DYNAMIC)
			dynamic = segment;
	}
	/* The loader, run as a command, has no interpreter either. It has a SONAME. */
	return has_soname(fd, &dynamic) ? NULL : &static_link;
}

static const struct obstacle *find_obstacle(const char *path)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC);
	const struct obstacle *obstacle = NULL;

	if (fd >= 0) {
		obstacle = examine_elf(fd);
		close(fd);
	}
	return obstacle ? obstacle : find_privilege(path);
}

void sv_warn_unless_preloadable(const char *command, const struct sv_log *log)
{
	char path[PATH_MAX];

	if (!find_program(path, command))
		return;
	for (int depth = 0; follow_script(path); depth++)
		if (depth == MAX_INTERPRETERS || !is_executable(path))
			return;

	const struct obstacle *obstacle = find_obstacle(path);

	if (obstacle)
		sv_log(log, SV_LOG_WARN, "%.400s will not see the device: it %s%s", path,
		       obstacle->cause, obstacle->advice);
}
