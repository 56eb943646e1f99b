/*
 * Answers iproute2's `rdma`, by hooking three calls of the libmnl that it is built on.
 *
 * In place of a NETLINK_RDMA socket it gets a NETLINK_USERSOCK one, which needs no privilege and
 * can send to itself. An answer goes that way a page at a time, as the kernel's dumps do, so
 * binding, receiving and closing are all libmnl's own. librdmacm uses libnl and is not affected.
 */
#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "host/nldev.h"
#include "shim/conditions.h"

/* A socket of ours is known by this low-water mark, which netlink does not use. */
#define MARK 0x73767262

#define DATAGRAM_SIZE 4096

/* What is left of the answer to this thread's last request. */
static _Thread_local struct {
	struct sv_nldev_reply reply;
	size_t sent;
	int fd;
} answering;

struct mnl_socket;
struct mnl_socket *mnl_socket_open(int bus);
ssize_t mnl_socket_sendto(const struct mnl_socket *socket, const void *request, size_t size);
ssize_t mnl_socket_recvfrom(const struct mnl_socket *socket, void *buffer, size_t size);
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

static void forget_answer(void)
{
	free(answering.reply.bytes);
	memset(&answering, 0, sizeof(answering));
}

/* These two return 0 or an errno. */
static int send_datagram(void)
{
	const uint8_t *first = answering.reply.bytes + answering.sent;
	struct sockaddr_nl self;
	socklen_t self_size = sizeof(self);
	struct nlmsghdr next;
	size_t size = 0;
	int error = 0;

	for (; answering.sent + size < answering.reply.size; size += next.nlmsg_len) {
		memcpy(&next, first + size, sizeof(next));
		if (size && size + next.nlmsg_len > DATAGRAM_SIZE)
			break;
	}
	if (getsockname(answering.fd, (struct sockaddr *)&self, &self_size) < 0 ||
	    sendto(answering.fd, first, size, 0, (struct sockaddr *)&self, self_size) < 0)
		error = errno;
	answering.sent += size;
	if (error || answering.sent == answering.reply.size)
		forget_answer();
	return error;
}

static int answer(int fd, const struct nlmsghdr *request, struct sv_config *config)
{
	struct sv_reason reason;

	forget_answer();
	if (!sv_config_from_environment(config, &reason))
		return ENODEV;
	sv_nldev_answer(request, config, sv_conditions_here(config), &answering.reply);
	answering.fd = fd;
	if (!answering.reply.failed)
		return answering.reply.size ? send_datagram() : 0;
	forget_answer();
	return ENOMEM;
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

SV_EXPORT ssize_t mnl_socket_recvfrom(const struct mnl_socket *socket, void *buffer, size_t size)
{
	__typeof__(&mnl_socket_recvfrom) next = LIBMNL(mnl_socket_recvfrom);
	ssize_t received = next ? next(socket, buffer, size) : -1;

	if (received > 0 && answering.reply.size && answering.fd == descriptor_of(socket) &&
	    is_ours(answering.fd) && (errno = send_datagram()))
		return -1;
	return received;
}
