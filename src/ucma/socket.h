/*
 * A socket of ours inside a program that may close any descriptor and reuse its number. It is
 * known by its inode, which no other socket has.
 */
#ifndef SV_UCMA_SOCKET_H
#define SV_UCMA_SOCKET_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>

#include "base/descriptor.h"

/* All zeroes is no socket. */
struct sv_socket {
	int fd;
	uint32_t inode;
};

/* 0 unless `fd` is a socket. Async-signal-safe, and keeps errno. */
static inline uint32_t sv_socket_inode(int fd)
{
	int saved = errno;
	struct stat status;
	bool is_socket = syscall(SYS_fstat, fd, &status) == 0 && S_ISSOCK(status.st_mode);

	errno = saved;
	return is_socket ? (uint32_t)status.st_ino : 0;
}

static inline struct sv_socket sv_socket_of(int fd)
{
	return (struct sv_socket){ fd, sv_socket_inode(fd) };
}

static inline bool sv_socket_is_open(const struct sv_socket *socket)
{
	return socket->inode && sv_socket_inode(socket->fd) == socket->inode;
}

static inline void sv_socket_close(struct sv_socket *socket)
{
	if (sv_socket_is_open(socket))
		sv_fd_close(&socket->fd);
	*socket = (struct sv_socket){ 0 };
}

#endif
