/*
 * Lets iproute2's `rdma` list the devices, by hooking two calls of the libmnl that it is built on.
 *
 * In place of a NETLINK_RDMA socket it gets a NETLINK_USERSOCK one, which needs no privilege and
 * can send to itself. A request is answered that way at once, so binding, receiving and closing
 * are all libmnl's own. librdmacm uses libnl and is not affected.
 */
#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "host/nldev.h"

/* A socket of ours is known by this low-water mark, which netlink does not use. */
#define MARK 0x73767262

struct mnl_socket;
struct mnl_socket *mnl_socket_open(int bus);
ssize_t mnl_socket_sendto(const struct mnl_socket *socket, const void *request, size_t size);
int mnl_socket_get_fd(const struct mnl_socket *socket);

/* A plug-in may have loaded libmnl locally, where RTLD_NEXT does not look. */
static void *find_in_libmnl(const char *name)
{
	void *function = dlsym(RTLD_NEXT, name);
	void *library = function ? NULL : dlopen("libmnl.so.0", RTLD_LAZY | RTLD_NODELETE);

	if (library) {
		function = dlsym(library, name);
		dlclose(library);
	}
	if (!function)
		errno = ENOSYS;
	return function;
}

#define LIBMNL(name) ((__typeof__(&(name)))find_in_libmnl(#name))

static int descriptor_of(const struct mnl_socket *socket)
{
	__typeof__(&mnl_socket_get_fd) get_fd = LIBMNL(mnl_socket_get_fd);

	return get_fd ? get_fd(socket) : -1;
}

static bool is_ours(int fd)
{
	int mark = 0;
	socklen_t size = sizeof(mark);

	return getsockopt(fd, SOL_SOCKET, SO_RCVLOWAT, &mark, &size) == 0 && mark == MARK;
}

/* Returns 0 or an errno. */
static int answer(int fd, const struct nlmsghdr *request, struct sv_config *config)
{
	struct sv_reason reason;
	struct sv_nldev_reply reply;
	struct sockaddr_nl self;
	socklen_t size = sizeof(self);

	if (!sv_config_from_environment(config, &reason))
		return ENODEV;
	sv_nldev_answer(request, config, &reply);
	if (getsockname(fd, (struct sockaddr *)&self, &size) < 0 ||
	    sendto(fd, reply.bytes, reply.size, 0, (struct sockaddr *)&self, size) < 0)
		return errno;
	return 0;
}

SV_EXPORT struct mnl_socket *mnl_socket_open(int bus)
{
	__typeof__(&mnl_socket_open) next = LIBMNL(mnl_socket_open);
	struct mnl_socket *socket =
		next ? next(bus == NETLINK_RDMA ? NETLINK_USERSOCK : bus) : NULL;

	if (socket && bus == NETLINK_RDMA)
		setsockopt(descriptor_of(socket), SOL_SOCKET, SO_RCVLOWAT, &(int){ MARK },
			   sizeof(int));
	return socket;
}

SV_EXPORT ssize_t mnl_socket_sendto(const struct mnl_socket *socket, const void *request,
				    size_t size)
{
	const struct nlmsghdr *header = request;
	int fd = descriptor_of(socket);

	if (!is_ours(fd)) {
		__typeof__(&mnl_socket_sendto) next = LIBMNL(mnl_socket_sendto);

		return next ? next(socket, request, size) : -1;
	}
	if (size < sizeof(*header) || header->nlmsg_len > size) {
		errno = EINVAL;
		return -1;
	}

	struct sv_config *config = malloc(sizeof(*config));
	int error = config ? answer(fd, header, config) : ENOMEM;

	free(config);
	if (error)
		errno = error;
	return error ? -1 : (ssize_t)size;
}
