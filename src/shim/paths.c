/* The libc calls that inspect a file by its path, made to see the sysfs view. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "shim/next.h"
#include "shim/redirect.h"

/* What _FORTIFY_SOURCE makes of these calls. */
ssize_t __readlink_chk(const char *path, char *to, size_t size, size_t capacity);
ssize_t __readlinkat_chk(int at, const char *path, char *to, size_t size, size_t capacity);
char *__realpath_chk(const char *path, char *to, size_t capacity);
char *__getcwd_chk(char *to, size_t size, size_t capacity);

/* The arguments after `use` go to the next definition, and name the path as `real.path`. */
#define HOOK(type, name, parameters, at, use, ...)                                          \
	SV_DECLARE_NEXT(name);                                                              \
	SV_EXPORT type name parameters                                                      \
	{                                                                                   \
		struct sv_redirection real;                                                 \
                                                                                            \
		return sv_redirect(&real, at, path, use) ? SV_NEXT(name)(__VA_ARGS__) : -1; \
	}                                                                                   \
	struct sv_takes_a_semicolon

static enum sv_path_use use_by(int flags)
{
	return flags & AT_SYMLINK_NOFOLLOW ? SV_USE_LINK : SV_USE_TARGET;
}

/* Programs built on glibc before 2.33 call these, and pass the version of their struct stat. */
#define OLD_HOOK(name, parameters, call) \
	int name parameters;             \
	SV_EXPORT int name parameters    \
	{                                \
		(void)version;           \
		return call;             \
	}                                \
	struct sv_takes_a_semicolon

/* clang-format off */
HOOK(int, stat, (const char *path, struct stat *to), AT_FDCWD, SV_USE_TARGET, real.path, to);
HOOK(int, stat64, (const char *path, struct stat64 *to), AT_FDCWD, SV_USE_TARGET, real.path, to);
HOOK(int, lstat, (const char *path, struct stat *to), AT_FDCWD, SV_USE_LINK, real.path, to);
HOOK(int, lstat64, (const char *path, struct stat64 *to), AT_FDCWD, SV_USE_LINK, real.path, to);
HOOK(int, fstatat, (int at, const char *path, struct stat *to, int flags),
     at, use_by(flags), at, real.path, to, flags);
HOOK(int, fstatat64, (int at, const char *path, struct stat64 *to, int flags),
     at, use_by(flags), at, real.path, to, flags);
HOOK(int, statx, (int at, const char *path, int flags, unsigned int mask, struct statx *to),
     at, use_by(flags), at, real.path, flags, mask, to);

OLD_HOOK(__xstat, (int version, const char *path, struct stat *to), stat(path, to));
OLD_HOOK(__xstat64, (int version, const char *path, struct stat64 *to), stat64(path, to));
OLD_HOOK(__lxstat, (int version, const char *path, struct stat *to), lstat(path, to));
OLD_HOOK(__lxstat64, (int version, const char *path, struct stat64 *to), lstat64(path, to));
OLD_HOOK(__fxstatat, (int version, int at, const char *path, struct stat *to, int flags),
	 fstatat(at, path, to, flags));
OLD_HOOK(__fxstatat64, (int version, int at, const char *path, struct stat64 *to, int flags),
	 fstatat64(at, path, to, flags));

HOOK(int, access, (const char *path, int mode), AT_FDCWD, SV_USE_TARGET, real.path, mode);
HOOK(int, eaccess, (const char *path, int mode), AT_FDCWD, SV_USE_TARGET, real.path, mode);
HOOK(int, euidaccess, (const char *path, int mode), AT_FDCWD, SV_USE_TARGET, real.path, mode);
HOOK(int, faccessat, (int at, const char *path, int mode, int flags),
     at, use_by(flags), at, real.path, mode, flags);

HOOK(ssize_t, readlink, (const char *path, char *to, size_t size),
     AT_FDCWD, SV_USE_LINK, real.path, to, size);
HOOK(ssize_t, readlinkat, (int at, const char *path, char *to, size_t size),
     at, SV_USE_LINK, at, real.path, to, size);
HOOK(ssize_t, __readlink_chk, (const char *path, char *to, size_t size, size_t capacity),
     AT_FDCWD, SV_USE_LINK, real.path, to, size, capacity);
HOOK(ssize_t, __readlinkat_chk, (int at, const char *path, char *to, size_t size, size_t capacity),
     at, SV_USE_LINK, at, real.path, to, size, capacity);

HOOK(ssize_t, getxattr, (const char *path, const char *name, void *to, size_t size),
     AT_FDCWD, SV_USE_TARGET, real.path, name, to, size);
HOOK(ssize_t, lgetxattr, (const char *path, const char *name, void *to, size_t size),
     AT_FDCWD, SV_USE_LINK, real.path, name, to, size);
HOOK(ssize_t, listxattr, (const char *path, char *to, size_t size),
     AT_FDCWD, SV_USE_TARGET, real.path, to, size);
HOOK(ssize_t, llistxattr, (const char *path, char *to, size_t size),
     AT_FDCWD, SV_USE_LINK, real.path, to, size);

HOOK(int, chdir, (const char *path), AT_FDCWD, SV_USE_WORKING_DIRECTORY, real.path);
/* clang-format on */

SV_DECLARE_NEXT(realpath);
SV_DECLARE_NEXT(__realpath_chk);
SV_DECLARE_NEXT(canonicalize_file_name);
SV_DECLARE_NEXT(getcwd);
SV_DECLARE_NEXT(__getcwd_chk);

SV_EXPORT char *canonicalize_file_name(const char *path)
{
	char *real;

	return sv_real_path_in_view(path, NULL, &real) ? real
						       : SV_NEXT(canonicalize_file_name)(path);
}

SV_EXPORT char *realpath(const char *path, char *to)
{
	char *real;

	if (sv_real_path_in_view(path, to, &real))
		return real;
	/* Before glibc 2.36, dlsym() finds an old version of realpath() that cannot allocate. */
	return to ? SV_NEXT(realpath)(path, to) : SV_NEXT(canonicalize_file_name)(path);
}

SV_EXPORT char *__realpath_chk(const char *path, char *to, size_t capacity)
{
	char *real;

	if (capacity >= PATH_MAX && sv_real_path_in_view(path, to, &real))
		return real;
	return SV_NEXT(__realpath_chk)(path, to, capacity);
}

SV_EXPORT char *getcwd(char *to, size_t size)
{
	char room[SV_VIEW_DISK_PATH_SIZE];
	const char *path = sv_lookup_working_directory(room);

	if (!path || (to && !size))
		return SV_NEXT(getcwd)(to, size);

	size_t needed = strlen(path) + 1;

	if (size && size < needed) {
		errno = ERANGE;
		return NULL;
	}
	if (!to)
		to = malloc(SV_MAX(size, needed));
	return to ? memcpy(to, path, needed) : NULL;
}

SV_EXPORT char *__getcwd_chk(char *to, size_t size, size_t capacity)
{
	return size <= capacity ? getcwd(to, size) : SV_NEXT(__getcwd_chk)(to, size, capacity);
}
