/* Passes descriptors over a unix socket. Neither call blocks, or is a cancellation point. */
#ifndef SV_BASE_PASSING_H
#define SV_BASE_PASSING_H

#include <stdbool.h>
#include <sys/types.h>
#include <sys/uio.h>

#define SV_MAX_PASSED 80

/* False, with errno, if nothing was sent. */
bool sv_pass_descriptors(int connection, struct iovec body, const int *fds, unsigned int count);

/*
 * Fills `fds` with up to `count` descriptors, and the rest with -1. Returns the size of the body,
 * or -1 with errno. After EMFILE the message is still there, to be taken later.
 */
ssize_t sv_take_descriptors(int connection, struct iovec body, int *fds, unsigned int count);

#endif
