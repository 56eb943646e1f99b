/* How programs and librdmacm read sysfs through libibverbs. The path hooks supply the files. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>

#include "base/compiler.h"
#include "base/descriptor.h"

/* No installed header declares these. */
const char *ibv_get_sysfs_path(void);
int ibv_read_sysfs_file(const char *dir, const char *file, char *buf, size_t size);

SV_EXPORT const char *ibv_get_sysfs_path(void)
{
	return "/sys";
}

/* Gives the text without its newline, and returns its length; or -1, also if it does not fit. */
SV_EXPORT int ibv_read_sysfs_file(const char *dir, const char *file, char *buf, size_t size)
{
	char path[PATH_MAX];

	if (snprintf(path, sizeof(path), "%s/%s", dir, file) >= (int)sizeof(path)) {
		errno = ENAMETOOLONG;
		return -1;
	}

	int fd = open(path, O_RDONLY | O_CLOEXEC);

	if (fd < 0)
		return -1;

	ssize_t length = sv_fd_read(fd, buf, size);

	sv_fd_close(&fd);
	if (length < 0)
		return -1;
	if (length > 0 && buf[length - 1] == '\n')
		length--;
	if ((size_t)length == size) {
		errno = EOVERFLOW;
		return -1;
	}
	buf[length] = '\0';
	return (int)length;
}
