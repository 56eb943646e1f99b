/* The libc calls that inspect a file by its path, made to see the sysfs view. */
#include <dirent.h>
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

/* The arguments after `parameters` go to the next definition, and name the path as `target`. */
#define HOOK(type, name, parameters, ...)                      \
	SV_DECLARE_NEXT(name);                                 \
	SV_EXPORT type name parameters                         \
	{                                                      \
		struct sv_redirection room;                    \
		const char *target = sv_redirect(path, &room); \
                                                               \
		return SV_NEXT(name)(__VA_ARGS__);             \
	}                                                      \
	struct sv_takes_a_semicolon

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
HOOK(int, stat, (const char *path, struct stat *to), target, to);
HOOK(int, stat64, (const char *path, struct stat64 *to), target, to);
HOOK(int, lstat, (const char *path, struct stat *to), target, to);
HOOK(int, lstat64, (const char *path, struct stat64 *to), target, to);
HOOK(int, fstatat, (int at, const char *path, struct stat *to, int flags), at, target, to, flags);
HOOK(int, fstatat64, (int at, const char *path, struct stat64 *to, int flags),
     at, target, to, flags);
HOOK(int, statx, (int at, const char *path, int flags, unsigned int mask, struct statx *to),
     at, target, flags, mask, to);

OLD_HOOK(__xstat, (int version, const char *path, struct stat *to), stat(path, to));
OLD_HOOK(__xstat64, (int version, const char *path, struct stat64 *to), stat64(path, to));
OLD_HOOK(__lxstat, (int version, const char *path, struct stat *to), lstat(path, to));
OLD_HOOK(__lxstat64, (int version, const char *path, struct stat64 *to), lstat64(path, to));
OLD_HOOK(__fxstatat, (int version, int at, const char *path, struct stat *to, int flags),
	 fstatat(at, path, to, flags));
OLD_HOOK(__fxstatat64, (int version, int at, const char *path, struct stat64 *to, int flags),
	 fstatat64(at, path, to, flags));

HOOK(int, access, (const char *path, int mode), target, mode);
HOOK(int, eaccess, (const char *path, int mode), target, mode);
HOOK(int, euidaccess, (const char *path, int mode), target, mode);
HOOK(int, faccessat, (int at, const char *path, int mode, int flags), at, target, mode, flags);

HOOK(ssize_t, readlink, (const char *path, char *to, size_t size), target, to, size);
HOOK(ssize_t, readlinkat, (int at, const char *path, char *to, size_t size), at, target, to, size);
HOOK(ssize_t, __readlink_chk, (const char *path, char *to, size_t size, size_t capacity),
     target, to, size, capacity);
HOOK(ssize_t, __readlinkat_chk, (int at, const char *path, char *to, size_t size, size_t capacity),
     at, target, to, size, capacity);

HOOK(ssize_t, getxattr, (const char *path, const char *name, void *to, size_t size),
     target, name, to, size);
HOOK(ssize_t, lgetxattr, (const char *path, const char *name, void *to, size_t size),
     target, name, to, size);
HOOK(ssize_t, listxattr, (const char *path, char *to, size_t size), target, to, size);
HOOK(ssize_t, llistxattr, (const char *path, char *to, size_t size), target, to, size);

HOOK(int, chdir, (const char *path), target);
HOOK(DIR *, opendir, (const char *path), target);
HOOK(int, scandir,
     (const char *path, struct dirent ***to, int (*select)(const struct dirent *),
      int (*compare)(const struct dirent **, const struct dirent **)),
     target, to, select, compare);
HOOK(int, scandir64,
     (const char *path, struct dirent64 ***to, int (*select)(const struct dirent64 *),
      int (*compare)(const struct dirent64 **, const struct dirent64 **)),
     target, to, select, compare);
/* clang-format on */

SV_DECLARE_NEXT(realpath);
SV_DECLARE_NEXT(__realpath_chk);
SV_DECLARE_NEXT(canonicalize_file_name);

/* The view has no links, so a path in it is its own real path. */
static char *real_path_in_view(const struct sv_view_path *normal, char *to)
{
	if (access(normal->text, F_OK) < 0)
		return NULL;
	return to ? memcpy(to, normal->text, strlen(normal->text) + 1) : strdup(normal->text);
}

SV_EXPORT char *canonicalize_file_name(const char *path)
{
	struct sv_view_path normal;

	if (sv_is_in_view(path, &normal))
		return real_path_in_view(&normal, NULL);
	return SV_NEXT(canonicalize_file_name)(path);
}

SV_EXPORT char *realpath(const char *path, char *to)
{
	struct sv_view_path normal;

	if (sv_is_in_view(path, &normal))
		return real_path_in_view(&normal, to);
	/* Before glibc 2.36, dlsym() finds an old version of realpath() that cannot allocate. */
	return to ? SV_NEXT(realpath)(path, to) : SV_NEXT(canonicalize_file_name)(path);
}

SV_EXPORT char *__realpath_chk(const char *path, char *to, size_t capacity)
{
	struct sv_view_path normal;

	if (capacity >= PATH_MAX && sv_is_in_view(path, &normal))
		return real_path_in_view(&normal, to);
	return SV_NEXT(__realpath_chk)(path, to, capacity);
}
