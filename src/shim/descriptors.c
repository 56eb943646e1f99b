#include "shim/descriptors.h"

#include <limits.h>
#include <stdint.h>
#include <sys/stat.h>

#include "base/descriptor.h"
#include "shim/next.h"

/* Of Linux 5.9, and the same on every architecture. */
#ifndef SYS_close_range
#define SYS_close_range 436
#endif
#define ONLY_ON_EXEC 4 /* CLOSE_RANGE_CLOEXEC */

/* What each was when we made it, since a raw system call may have closed it behind the hooks. */
static _Atomic uint32_t identities[SV_DESCRIPTOR_LIMIT];
static _Atomic int highest;

static uint32_t identity_of(int fd)
{
	int saved = errno;
	struct stat status;
	bool is_open = syscall(SYS_fstat, fd, &status) == 0;

	errno = saved;
	return is_open ? (uint32_t)(status.st_ino ^ status.st_dev << 24) | 1U << 31 : 0;
}

void sv_fd_protect(int fd, bool wanted)
{
	int known = highest;

	if (fd >= SV_DESCRIPTOR_LIMIT)
		return;
	identities[fd] = wanted ? identity_of(fd) : 0;
	while (fd > known && !atomic_compare_exchange_weak(&highest, &known, fd))
		;
}

bool sv_fd_is_protected(int fd)
{
	uint32_t identity = (unsigned int)fd < SV_DESCRIPTOR_LIMIT ? identities[fd] : 0;

	return sv_unlikely(identity) && identity == identity_of(fd);
}

/* The first of ours in the range, or -1. */
static int first_protected(unsigned int first, unsigned int last)
{
	for (unsigned int fd = first; fd <= SV_MIN(last, (unsigned int)highest); fd++)
		if (sv_fd_is_protected((int)fd))
			return (int)fd;
	return -1;
}

/* Older releases of glibc lack both. */
int close_range(unsigned int first, unsigned int last, int flags); /* NOLINT */
void closefrom(int first);					   /* NOLINT */

SV_EXPORT int close_range(unsigned int first, unsigned int last, int flags)
{
	for (int ours; !(flags & ONLY_ON_EXEC) && (ours = first_protected(first, last)) >= 0;
	     first = (unsigned int)ours + 1) {
		if ((unsigned int)ours > first && syscall(SYS_close_range, first, ours - 1, flags))
			return -1;
		if ((unsigned int)ours == last)
			return 0;
	}
	return (int)syscall(SYS_close_range, first, last, flags);
}

SV_DECLARE_NEXT(closefrom);
SV_EXPORT void closefrom(int first)
{
	int fd = SV_MAX(first, 0);

	for (; fd <= highest; fd++)
		if (!sv_fd_is_protected(fd))
			syscall(SYS_close, fd);
	if (SV_NEXT(closefrom))
		SV_NEXT(closefrom)(fd);
	else
		syscall(SYS_close_range, fd, UINT_MAX, 0);
}
