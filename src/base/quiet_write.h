/* Writing to a file or a pipe without a signal that would kill the host program. */
#ifndef SV_BASE_QUIET_WRITE_H
#define SV_BASE_QUIET_WRITE_H

#include <stddef.h>
#include <sys/types.h>

/*
 * Writes everything, and returns 0 or an errno. A closed pipe and a file size limit give only
 * EPIPE and EFBIG. It is not a cancellation point.
 */
int sv_quiet_write(int fd, const void *data, size_t size);
/* The same from an offset. It moves the file's position, so writers must take turns. */
int sv_quiet_write_at(int fd, const void *data, size_t size, off_t offset);

#endif
