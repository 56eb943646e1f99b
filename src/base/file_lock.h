/* Locks on bytes of a file. They belong to the open file, so death undoes them. */
#ifndef SV_BASE_FILE_LOCK_H
#define SV_BASE_FILE_LOCK_H

#include "base/descriptor.h"

/* `type` is F_RDLCK, F_WRLCK or F_UNLCK. Never waits. A file system without locks grants all. */
static inline bool sv_file_lock_range(int fd, off_t start, off_t length, short type)
{
	struct flock lock = { .l_type = type, .l_start = start, .l_len = length };

	return syscall(SYS_fcntl, fd, F_OFD_SETLK, &lock) == 0 ||
	       (errno != EAGAIN && errno != EACCES);
}

static inline bool sv_file_lock(int fd, off_t byte, short type)
{
	return sv_file_lock_range(fd, byte, 1, type);
}

/* Whether any lock is held through another opening of the file. */
static inline bool sv_file_is_locked(int fd, off_t byte)
{
	struct flock lock = { .l_type = F_WRLCK, .l_start = byte, .l_len = 1 };

	return syscall(SYS_fcntl, fd, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

#endif
