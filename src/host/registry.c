#include "host/registry.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/un.h>

#include "base/descriptor.h"

struct name {
	struct sockaddr_un address;
	socklen_t size;
};

union descriptor_message {
	struct cmsghdr header;
	char room[CMSG_SPACE(sizeof(int))];
};

void sv_registry_init(struct sv_registry *registry, const struct sv_config *config)
{
	char host[2 * sizeof(config->addr.raw) + 1] = "host";

	for (size_t i = 0; config->has_addr && i < sizeof(config->addr.raw); i++)
		(void)snprintf(host + 2 * i, 3, "%02x", config->addr.raw[i]);
	(void)snprintf(registry->prefix, sizeof(registry->prefix), "softverbs/%u/%s/", geteuid(),
		       host);
}

static struct name name_of(const struct sv_registry *registry, const char *text)
{
	struct name name = { .address.sun_family = AF_UNIX };
	char *path = name.address.sun_path + 1;

	(void)snprintf(path, sizeof(name.address.sun_path) - 1, "%s%.50s", registry->prefix, text);
	name.size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + strlen(path));
	return name;
}

/* Declares `name` from the calling function's `format` and the arguments after it. */
#define FORMAT_NAME(name)                                       \
	char text[64];                                          \
	va_list arguments;                                      \
	va_start(arguments, format);                            \
	(void)vsnprintf(text, sizeof(text), format, arguments); \
	va_end(arguments);                                      \
	const struct name name = name_of(registry, text)

static int open_socket(int type)
{
	return sv_fd_own(socket(AF_UNIX, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

static bool reach(int fd, const struct name *name)
{
	return syscall(SYS_connect, fd, &name->address, name->size) == 0;
}

static int bind_name(const struct name *name, int type)
{
	int fd = open_socket(type);

	if (fd >= 0 && bind(fd, (const struct sockaddr *)&name->address, name->size))
		sv_fd_close(&fd);
	return fd;
}

int sv_registry_hold(const struct sv_registry *registry, const char *format, ...)
{
	FORMAT_NAME(name);

	return bind_name(&name, SOCK_DGRAM);
}

int sv_registry_is_held(const struct sv_registry *registry, const char *format, ...)
{
	FORMAT_NAME(name);
	int fd = open_socket(SOCK_DGRAM);

	if (fd < 0)
		return -1;

	bool held = reach(fd, &name);

	sv_fd_close(&fd);
	return held;
}

static bool reach_member(int fd, const struct sv_registry *registry, const char *family,
			 unsigned int number)
{
	char text[64];

	(void)snprintf(text, sizeof(text), "%s/%u", family, number);
	const struct name name = name_of(registry, text);

	return reach(fd, &name);
}

int sv_registry_is_any_held(const struct sv_registry *registry, const char *family,
			    unsigned int limit)
{
	int fd = open_socket(SOCK_DGRAM);
	bool held = false;

	if (fd < 0)
		return -1;
	for (unsigned int number = 0; number < limit && !held; number++)
		held = reach_member(fd, registry, family, number);
	sv_fd_close(&fd);
	return held;
}

int sv_registry_scan(const struct sv_registry *registry, const char *family, bool poke,
		     struct sv_slot_set *found)
{
	int fd = open_socket(SOCK_DGRAM);
	int count = 0;

	if (fd < 0)
		return -1;
	found->has[0] = false;
	for (unsigned int slot = 1; slot < SV_SLOT_LIMIT; slot++) {
		found->has[slot] = reach_member(fd, registry, family, slot);
		count += found->has[slot];
		/* A full queue already holds a poke. */
		if (found->has[slot] && poke)
			sv_fd_send(fd, "", 0);
	}
	sv_fd_close(&fd);
	return count;
}

int sv_registry_listen(const struct sv_registry *registry, const char *format, ...)
{
	FORMAT_NAME(name);
	int fd = bind_name(&name, SOCK_SEQPACKET);

	if (fd >= 0 && listen(fd, SOMAXCONN))
		sv_fd_close(&fd);
	return fd;
}

static struct ucred credentials_of(int connection)
{
	struct ucred peer = { .uid = (uid_t)-1 };
	socklen_t size = sizeof(peer);

	getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &size);
	return peer;
}

static int refuse_other_users(int connection)
{
	if (connection >= 0 && credentials_of(connection).uid != geteuid()) {
		sv_fd_close(&connection);
		errno = EACCES;
	}
	return connection;
}

pid_t sv_registry_peer_pid(int connection)
{
	return credentials_of(connection).pid;
}

int sv_registry_connect(const struct sv_registry *registry, const char *format, ...)
{
	FORMAT_NAME(name);
	int fd = open_socket(SOCK_SEQPACKET);

	if (fd >= 0 && !reach(fd, &name))
		sv_fd_close(&fd);
	return refuse_other_users(fd);
}

int sv_registry_accept(int listener)
{
	return refuse_other_users(sv_fd_own(
		(int)syscall(SYS_accept4, listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC)));
}

int sv_registry_take_slot(const struct sv_registry *registry, unsigned int limit, uint32_t start,
			  uint8_t *slot)
{
	for (unsigned int i = 0; i < limit - 1; i++) {
		*slot = (uint8_t)((start % (limit - 1) + i) % (limit - 1) + 1);

		int fd = sv_registry_listen(registry, "slot/%u", *slot);

		if (fd >= 0 || errno != EADDRINUSE)
			return fd;
	}
	return -1;
}

bool sv_registry_names_a_process(const char *name)
{
	return strncmp(name, "slot/", strlen("slot/")) == 0 ||
	       strncmp(name, "idle/", strlen("idle/")) == 0;
}

bool sv_registry_greet(int connection, struct sv_greeting greeting, int fd)
{
	union descriptor_message control = { .room = { 0 } };
	struct iovec body = { &greeting, sizeof(greeting) };
	struct msghdr message = { .msg_iov = &body, .msg_iovlen = 1 };

	greeting.magic = SV_PROTOCOL_MAGIC;
	greeting.version = SV_PROTOCOL_VERSION;
	if (fd >= 0) {
		control.header.cmsg_len = CMSG_LEN(sizeof(fd));
		control.header.cmsg_level = SOL_SOCKET;
		control.header.cmsg_type = SCM_RIGHTS;
		memcpy(CMSG_DATA(&control.header), &fd, sizeof(fd));
		message.msg_control = &control;
		message.msg_controllen = sizeof(control);
	}
	return syscall(SYS_sendmsg, connection, &message, MSG_NOSIGNAL) >= 0;
}

int sv_registry_call(const struct sv_registry *registry, uint8_t slot, struct sv_greeting greeting,
		     int fd)
{
	int connection = sv_registry_connect(registry, "slot/%u", slot);

	if (connection >= 0 && !sv_registry_greet(connection, greeting, fd))
		sv_fd_close(&connection);
	return connection;
}

int sv_registry_read_greeting(int connection, struct sv_greeting *greeting, int *fd)
{
	union descriptor_message control = { .room = { 0 } };
	struct iovec body = { greeting, sizeof(*greeting) };
	struct msghdr message = {
		.msg_iov = &body,
		.msg_iovlen = 1,
		.msg_control = &control,
		.msg_controllen = CMSG_LEN(sizeof(*fd)),
	};

	*greeting = (struct sv_greeting){ 0 };
	*fd = -1;
	/* Peek: with no free descriptor, a real read would lose the ring for good. */
	long size = syscall(SYS_recvmsg, connection, &message,
			    MSG_PEEK | MSG_DONTWAIT | MSG_CMSG_CLOEXEC);

	if (size <= 0)
		return size < 0 && errno == EAGAIN ? EAGAIN : ECONNRESET;
	if (message.msg_controllen && control.header.cmsg_type == SCM_RIGHTS)
		memcpy(fd, CMSG_DATA(&control.header), sizeof(*fd));
	else if (message.msg_flags & MSG_CTRUNC)
		return EMFILE;
	sv_fd_receive(connection, NULL, 0);
	if (size == sizeof(*greeting) && greeting->magic == SV_PROTOCOL_MAGIC &&
	    greeting->version == SV_PROTOCOL_VERSION)
		return 0;
	sv_fd_close(fd);
	return EPROTO;
}
