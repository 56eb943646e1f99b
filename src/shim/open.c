/* The libc calls that open a file by its path, made to see the sysfs view. */
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "shim/next.h"
#include "shim/redirect.h"

/* What _FORTIFY_SOURCE makes of a call without a mode. */
int __open_2(const char *path, int flags);
int __open64_2(const char *path, int flags);
int __openat_2(int directory, const char *path, int flags);
int __openat64_2(int directory, const char *path, int flags);

static bool takes_mode(int flags)
{
	return (flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE;
}

/* Declares `mode`, the argument after `flags`, which only some flags call for. */
#define READ_MODE()                                                      \
	va_list arguments;                                               \
	va_start(arguments, flags);                                      \
	mode_t mode = takes_mode(flags) ? va_arg(arguments, mode_t) : 0; \
	va_end(arguments)

/* The arguments after `prologue` go to the next definition, and name the path as `to.path`. */
#define OPEN_HOOK(name, parameters, at, prologue, ...)          \
	SV_DECLARE_NEXT(name);                                  \
	SV_EXPORT int name parameters                           \
	{                                                       \
		struct sv_redirection to;                       \
		int fd;                                         \
		prologue;                                       \
                                                                \
		if (sv_open_in_view(&to, at, path, flags, &fd)) \
			return fd;                              \
		return SV_NEXT(name)(__VA_ARGS__);              \
	}                                                       \
	struct sv_takes_a_semicolon

/* clang-format off */
OPEN_HOOK(open, (const char *path, int flags, ...), AT_FDCWD, READ_MODE(), to.path, flags, mode);
OPEN_HOOK(open64, (const char *path, int flags, ...), AT_FDCWD, READ_MODE(), to.path, flags, mode);
OPEN_HOOK(openat, (int at, const char *path, int flags, ...), at, READ_MODE(),
	  at, to.path, flags, mode);
OPEN_HOOK(openat64, (int at, const char *path, int flags, ...), at, READ_MODE(),
	  at, to.path, flags, mode);
OPEN_HOOK(__open_2, (const char *path, int flags), AT_FDCWD, , to.path, flags);
OPEN_HOOK(__open64_2, (const char *path, int flags), AT_FDCWD, , to.path, flags);
OPEN_HOOK(__openat_2, (int at, const char *path, int flags), at, , at, to.path, flags);
OPEN_HOOK(__openat64_2, (int at, const char *path, int flags), at, , at, to.path, flags);
/* clang-format on */

static int flags_of(const char *mode)
{
	int access = mode[0] == 'r' && !strchr(mode, '+') ? O_RDONLY : O_RDWR;

	return access | (mode[0] == 'r' ? 0 : O_CREAT) | (strchr(mode, 'e') ? O_CLOEXEC : 0);
}

static FILE *stream_on(int fd, const char *mode)
{
	FILE *stream = fd < 0 ? NULL : fdopen(fd, mode);

	if (!stream && fd >= 0) {
		int saved = errno;

		close(fd);
		errno = saved;
	}
	return stream;
}

#define FOPEN_HOOK(name)                                                       \
	SV_DECLARE_NEXT(name);                                                 \
	SV_EXPORT FILE *name(const char *path, const char *mode)               \
	{                                                                      \
		struct sv_redirection to;                                      \
		int fd;                                                        \
                                                                               \
		if (sv_open_in_view(&to, AT_FDCWD, path, flags_of(mode), &fd)) \
			return stream_on(fd, mode);                            \
		return SV_NEXT(name)(to.path, mode);                           \
	}                                                                      \
	struct sv_takes_a_semicolon

FOPEN_HOOK(fopen);
FOPEN_HOOK(fopen64);
