#include "net/old_kernel.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/udp.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

struct old_kernel old_kernel;

int setsockopt(int fd, int level, int name, const void *value, socklen_t size)
{
	static const int limit = STOCK_BUFFER_LIMIT;

	if (old_kernel.no_offloads && level == SOL_UDP &&
	    (name == UDP_SEGMENT || name == UDP_GRO)) {
		old_kernel.calls_changed++;
		errno = ENOPROTOOPT;
		return -1;
	}
	if (old_kernel.stock_buffers && level == SOL_SOCKET &&
	    (name == SO_RCVBUF || name == SO_SNDBUF) && *(const int *)value > limit) {
		old_kernel.calls_changed++;
		value = &limit;
	}
	return (int)syscall(SYS_setsockopt, fd, level, name, value, size);
}
