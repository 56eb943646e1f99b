/*
 * Descriptor calls that are safe inside a host program.
 *
 * libc's wrappers are cancellation points, and a thread cancelled inside a verb would die holding
 * the engine's lock. These go straight to the kernel, which also keeps them clear of libc hooks.
 */
#ifndef SV_BASE_DESCRIPTOR_H
#define SV_BASE_DESCRIPTOR_H

#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

static inline ssize_t sv_fd_read(int fd, void *buffer, size_t size)
{
	return syscall(SYS_read, fd, buffer, size);
}

/* False unless all of it was there. */
static inline bool sv_fd_read_at(int fd, void *buffer, size_t size, off_t offset)
{
	return syscall(SYS_pread64, fd, buffer, size, offset) == (ssize_t)size;
}

static inline ssize_t sv_fd_write(int fd, const void *buffer, size_t size)
{
	return syscall(SYS_write, fd, buffer, size);
}

/* Never blocks and never raises SIGPIPE. */
static inline ssize_t sv_fd_send(int fd, const void *buffer, size_t size)
{
	return syscall(SYS_sendto, fd, buffer, size, MSG_DONTWAIT | MSG_NOSIGNAL, NULL, 0);
}

/* Never blocks. */
static inline ssize_t sv_fd_receive(int fd, void *buffer, size_t size)
{
	return syscall(SYS_recvfrom, fd, buffer, size, MSG_DONTWAIT, NULL, NULL);
}

/* Keeps errno. */
static inline bool sv_fd_blocks(int fd)
{
	int saved = errno;
	long flags = syscall(SYS_fcntl, fd, F_GETFL);

	errno = saved;
	return flags >= 0 && !(flags & O_NONBLOCK);
}

/*
 * Defined in a program built with a sanitizer. ThreadSanitizer sees libc make a descriptor, and
 * unless it is told of the close, takes the number's next use in another thread for a race.
 */
void __sanitizer_syscall_pre_impl_close(long fd) /* NOLINT */
	__attribute__((weak, visibility("default")));

/* Defined in the preloaded library, whose hooks keep the program from closing our descriptors. */
void sv_fd_protect(int fd, bool wanted) __attribute__((weak));

/* Closes *fd if it is open, marks it closed and keeps errno. */
static inline void sv_fd_close(int *fd)
{
	int saved = errno;

	if (*fd >= 0) {
		if (sv_fd_protect)
			sv_fd_protect(*fd, false);
		if (__sanitizer_syscall_pre_impl_close)
			__sanitizer_syscall_pre_impl_close(*fd);
		syscall(SYS_close, *fd);
	}
	*fd = -1;
	errno = saved;
}

/*
 * Takes the result of a call that makes a descriptor. If the program has closed a standard stream
 * and we were given its number, moves away, so that the program's output never lands in ours.
 */
static inline int sv_fd_own(int fd)
{
	if (fd >= 0 && fd <= STDERR_FILENO) {
		int moved = (int)syscall(SYS_fcntl, fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);

		sv_fd_close(&fd);
		fd = moved;
	}
	if (fd >= 0 && sv_fd_protect)
		sv_fd_protect(fd, true);
	return fd;
}

#endif
