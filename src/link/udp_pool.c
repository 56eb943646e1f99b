#include "link/udp_pool.h"

#include <assert.h>
#include <linux/filter.h>
#include <poll.h>
#include <stdio.h>

#include "base/descriptor.h"
#include "base/passing.h"
#include "link/udp_socket.h"

#define PATIENCE (10 * SV_SECOND)
#define RETRY_PAUSE SV_MILLISECOND
#define DESCRIPTOR_COUNT (1 + SV_UDP_POOL_SIZE)
#define BTH_ROW_OFFSET 5

static_assert(sizeof(struct sv_udp_pool) == DESCRIPTOR_COUNT * sizeof(int),
	      "a pool travels as an array of descriptors");

static void forget(struct sv_udp_pool *pool)
{
	pool->listener = -1;
	for (unsigned int i = 0; i < SV_UDP_POOL_SIZE; i++)
		pool->sockets[i] = -1;
}

void sv_udp_pool_close(struct sv_udp_pool *pool)
{
	for (unsigned int i = SV_UDP_POOL_SIZE; i-- > 0;)
		sv_fd_close(&pool->sockets[i]);
	sv_fd_close(&pool->listener);
}

static int open_for_address(const struct sv_config *config, const struct sv_port *port)
{
	union sv_udp_address address =
		sv_udp_address_of(&config->addr, SV_ROCE_PORT, port->ifindex);
	int fd = sv_udp_open_receiver(address.any.sa_family);

	if (fd >= 0 && bind(fd, &address.any, sv_udp_address_size(&address)))
		sv_fd_close(&fd);
	return fd;
}

/* An interface's addresses come and go, so these sockets are bound to none of them. */
static int open_for_interface(const struct sv_port *port)
{
	union sv_udp_address address = { .ipv6 = { AF_INET6, htons(SV_ROCE_PORT) } };
	int fd = sv_udp_open_receiver(AF_INET6);

	if (fd < 0 && errno == EAFNOSUPPORT) {
		address.any.sa_family = AF_INET;
		fd = sv_udp_open_receiver(AF_INET);
	}
	if (fd < 0)
		return -1;

	bool limited = port->ifindex == SV_LOOPBACK_IFINDEX
			       ? sv_udp_take_only_loopback(fd)
			       : sv_udp_bind_to_interface(fd, port->ifindex, port->netdev);

	if (!limited || bind(fd, &address.any, sv_udp_address_size(&address)))
		sv_fd_close(&fd);
	return fd;
}

static bool steer_by_row(int fd)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_B | BPF_ABS, BTH_ROW_OFFSET),
		BPF_STMT(BPF_ALU | BPF_SUB | BPF_K, 1),
		BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, SV_ROW_COUNT, 3, 0),
		BPF_STMT(BPF_ALU | BPF_MOD | BPF_K, SV_UDP_ROWS),
		BPF_STMT(BPF_ALU | BPF_ADD | BPF_K, 1),
		BPF_STMT(BPF_RET | BPF_A, 0),
		BPF_STMT(BPF_RET | BPF_K, 0),
	};
	const struct sock_fprog program = { SV_COUNT_OF(code), code };

	return setsockopt(fd, SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF, &program, sizeof(program)) == 0;
}

/*
 * A dying process may give up the pool's name before its sockets, and ours would then be numbered
 * behind those. Finding a steering program to detach shows that, and the caller tries again.
 */
static int claim_port(int first_socket)
{
	bool taken = sv_udp_set_option(first_socket, SOL_SOCKET, SO_DETACH_REUSEPORT_BPF, 0);

	if (!steer_by_row(first_socket))
		return errno;
	return taken ? EBUSY : 0;
}

static int make_sockets(struct sv_udp_pool *pool, const struct sv_config *config,
			const struct sv_port *port)
{
	for (unsigned int i = 0; i < SV_UDP_POOL_SIZE; i++) {
		int fd = config->has_addr ? open_for_address(config, port)
					  : open_for_interface(port);
		int error = fd < 0 ? errno : 0;

		pool->sockets[i] = fd;
		if (!error && i == 0)
			error = claim_port(fd);
		if (error)
			return error;
	}
	return 0;
}

bool sv_udp_pool_serve(const struct sv_udp_pool *pool, const struct sv_registry *registry)
{
	uint32_t version = SV_PROTOCOL_VERSION;
	int connection = sv_registry_accept(registry, pool->listener);
	int fds[DESCRIPTOR_COUNT];

	if (connection < 0)
		return errno != EMFILE && errno != ENFILE;
	memcpy(fds, pool, sizeof(fds));
	/* If this fails, the newcomer sees a hang-up and asks again. */
	sv_pass_descriptors(connection, (struct iovec){ &version, sizeof(version) }, fds,
			    DESCRIPTOR_COUNT);
	sv_fd_close(&connection);
	return true;
}

/* Waits for a descriptor, or with -1 for the time alone. */
static void wait_for(int fd, uint64_t duration)
{
	struct pollfd wanted = { fd, POLLIN, 0 };
	struct timespec timeout = sv_timespec(duration);

	syscall(SYS_ppoll, &wanted, 1, &timeout, NULL, 0);
}

static int read_pool(struct sv_udp_pool *pool, int connection)
{
	uint32_t version = 0;
	int fds[DESCRIPTOR_COUNT];
	ssize_t size = sv_take_descriptors(connection, (struct iovec){ &version, sizeof(version) },
					   fds, DESCRIPTOR_COUNT);

	if (size <= 0)
		return size < 0 && (errno == EAGAIN || errno == EMFILE) ? errno : ECONNRESET;
	memcpy(pool, fds, sizeof(fds));
	if (version != SV_PROTOCOL_VERSION)
		return EPROTO;

	bool whole = (pool->listener = sv_fd_own(pool->listener)) >= 0;

	for (unsigned int i = 0; i < SV_UDP_POOL_SIZE; i++)
		whole &= (pool->sockets[i] = sv_fd_own(pool->sockets[i])) >= 0;
	return whole ? 0 : EMFILE;
}

static int ask_members(struct sv_udp_pool *pool, int connection, uint64_t deadline)
{
	for (uint64_t now = sv_now(); now < deadline; now = sv_now()) {
		wait_for(connection, deadline - now);

		int error = read_pool(pool, connection);

		if (error != EAGAIN)
			return error;
	}
	return ETIMEDOUT;
}

static int make_or_join(struct sv_udp_pool *pool, const struct sv_config *config,
			const struct sv_port *port, const struct sv_registry *registry,
			uint64_t deadline)
{
	uint32_t interface = config->has_addr ? 0 : port->ifindex;

	pool->listener = sv_registry_listen(registry, "udp/%u", interface);
	if (pool->listener >= 0)
		return make_sockets(pool, config, port);
	if (errno != EADDRINUSE)
		return errno;

	int connection = sv_registry_connect(registry, "udp/%u", interface);
	int error = connection < 0 ? errno : ask_members(pool, connection, deadline);

	sv_fd_close(&connection);
	return error;
}

/* What a pool that is being born or is dying looks like. */
static bool may_pass(int error)
{
	return error == EBUSY || error == ECONNREFUSED || error == ECONNRESET || error == EAGAIN;
}

int sv_udp_pool_refuse(struct sv_device *device, int error)
{
	struct sv_gid_text text;
	const char *place = device->config.has_addr ? sv_gid_text(&device->config.addr, &text)
						    : device->port.netdev;

	if (error == EADDRINUSE || error == EBUSY || error == EACCES)
		return sv_refuse_loudly(
			&device->log, SV_CAUSE_UDP_PORT_IN_USE,
			"UDP port %d on %s is held by another user, another program "
			"or the kernel's Soft-RoCE",
			SV_ROCE_PORT, place);
	if (error == ETIMEDOUT || may_pass(error))
		return sv_refuse_loudly(&device->log, SV_CAUSE_UDP_PORT_STALLED,
					"no process that holds UDP port %d on %s answers",
					SV_ROCE_PORT, place);
	if (error == EPROTO)
		return sv_refuse_loudly(&device->log, SV_CAUSE_UDP_PORT_IN_USE,
					"UDP port %d on %s is held by another version of softverbs",
					SV_ROCE_PORT, place);
	sv_refuse_loudly(&device->log, SV_CAUSE_SYSTEM,
			 "cannot open the %u sockets of UDP port %d on %s: %s", SV_UDP_POOL_SIZE,
			 SV_ROCE_PORT, place, strerror(error));
	return error;
}

int sv_udp_pool_open(struct sv_udp_pool *pool, const struct sv_config *config,
		     const struct sv_port *port, const struct sv_registry *registry)
{
	uint64_t deadline = sv_now() + PATIENCE;

	forget(pool);
	for (;;) {
		int error = make_or_join(pool, config, port, registry, deadline);

		if (!error)
			return 0;
		sv_udp_pool_close(pool);
		if (!may_pass(error) || sv_now() >= deadline)
			return error;
		wait_for(-1, RETRY_PAUSE);
	}
}
