#include "link/udp_socket.h"

#include <linux/filter.h>
#include <linux/sock_diag.h>
#include <net/if_arp.h>
#include <netinet/udp.h>

#include "base/compiler.h"
#include "base/descriptor.h"

/* The kernel cuts the request down to rmem_max or wmem_max, then doubles it. */
#define WANTED_BUFFER (4 * 1024 * 1024)

struct option {
	int level;
	int name;
	int value;
	bool optional; /* Some kernels lack it, and the link works without. */
};

static const struct option receiver_options[] = {
	{ SOL_SOCKET, SO_REUSEPORT, 1, false },
	{ SOL_SOCKET, SO_RCVBUF, WANTED_BUFFER, true },
	{ SOL_IP, IP_PKTINFO, 1, false },
	{ SOL_IP, IP_RECVTOS, 1, true },
	{ SOL_IP, IP_RECVTTL, 1, true },
	{ SOL_IP, IP_FREEBIND, 1, true }, /* An IPv6 address may still be tentative. */
	{ SOL_IP, IP_MULTICAST_ALL, 0, true },
	{ SOL_UDP, UDP_GRO, 1, true },
};

static const struct option ipv6_receiver_options[] = {
	{ SOL_IPV6, IPV6_V6ONLY, 0, false },
	{ SOL_IPV6, IPV6_RECVPKTINFO, 1, false },
	{ SOL_IPV6, IPV6_FLOWINFO, 1, true },
	{ SOL_IPV6, IPV6_RECVHOPLIMIT, 1, true },
	{ SOL_IPV6, IPV6_MULTICAST_ALL, 0, true },
	{ SOL_UDP, UDP_NO_CHECK6_RX, 1, true }, /* NICs send no UDP checksum. */
};

/*
 * The ICRC covers IPv4's ID and flags. Only an unconnected socket that never fragments makes them
 * predictable: DF, and an ID that counts from zero along each train.
 */
static const struct option sender_options[] = {
	{ SOL_SOCKET, SO_SNDBUF, WANTED_BUFFER, true },
	{ SOL_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DO, false },
};

static const struct option ipv6_sender_options[] = {
	{ SOL_IPV6, IPV6_MTU_DISCOVER, IPV6_PMTUDISC_DO, false },
	{ SOL_IPV6, IPV6_AUTOFLOWLABEL, 0, true },
};

union sv_udp_address sv_udp_address_of(const union ibv_gid *gid, uint16_t port, uint32_t ifindex)
{
	union sv_udp_address address = { .ipv6 = { 0 } };

	if (sv_gid_is_ipv4(gid)) {
		address.ipv4.sin_family = AF_INET;
		address.ipv4.sin_port = htons(port);
		memcpy(&address.ipv4.sin_addr, gid->raw + 12, 4);
	} else {
		address.ipv6.sin6_family = AF_INET6;
		address.ipv6.sin6_port = htons(port);
		address.ipv6.sin6_scope_id = ifindex;
		memcpy(&address.ipv6.sin6_addr, gid->raw, 16);
	}
	return address;
}

union ibv_gid sv_udp_map_ipv4(struct in_addr address)
{
	union ibv_gid gid = { .raw = { [10] = 0xff, [11] = 0xff } };

	memcpy(gid.raw + 12, &address, 4);
	return gid;
}

union ibv_gid sv_udp_gid_of(const union sv_udp_address *address)
{
	union ibv_gid gid;

	if (address->any.sa_family == AF_INET)
		return sv_udp_map_ipv4(address->ipv4.sin_addr);
	memcpy(gid.raw, &address->ipv6.sin6_addr, 16);
	return gid;
}

bool sv_udp_set_option(int fd, int level, int name, int value)
{
	return setsockopt(fd, level, name, &value, sizeof(value)) == 0;
}

/* Closes the socket if it lacks an option that is needed. */
static void set_options(int *fd, const struct option *options, size_t count)
{
	for (size_t i = 0; i < count && *fd >= 0; i++)
		if (!sv_udp_set_option(*fd, options[i].level, options[i].name, options[i].value) &&
		    !options[i].optional)
			sv_fd_close(fd);
}

static bool set_filter(int fd, struct sock_filter *code, unsigned short count)
{
	const struct sock_fprog program = { count, code };

	return setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof(program)) == 0;
}

static int open_socket(int family)
{
	return sv_fd_own(socket(family, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

int sv_udp_open_receiver(int family)
{
	int fd = open_socket(family);

	set_options(&fd, receiver_options, SV_COUNT_OF(receiver_options));
	if (family == AF_INET6)
		set_options(&fd, ipv6_receiver_options, SV_COUNT_OF(ipv6_receiver_options));
	return fd;
}

static bool bind_to_device(int fd, const char *name)
{
	return setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, name, (socklen_t)strlen(name)) == 0;
}

int sv_udp_open_sender(union sv_udp_address *address, const char *netdev)
{
	struct sock_filter drop_all[] = { BPF_STMT(BPF_RET | BPF_K, 0) };
	socklen_t size = sv_udp_address_size(address);
	int fd = open_socket(address->any.sa_family);

	set_options(&fd, sender_options, SV_COUNT_OF(sender_options));
	if (address->any.sa_family == AF_INET6)
		set_options(&fd, ipv6_sender_options, SV_COUNT_OF(ipv6_sender_options));
	if (fd < 0)
		return -1;
	set_filter(fd, drop_all, SV_COUNT_OF(drop_all));
	/* Before Linux 5.7 binding to a device took a privilege, and the routing table decides. */
	if ((netdev && !bind_to_device(fd, netdev) && errno != EPERM) ||
	    bind(fd, &address->any, size) || getsockname(fd, &address->any, &size))
		sv_fd_close(&fd);
	return fd;
}

bool sv_udp_bind_to_interface(int fd, uint32_t ifindex, const char *name)
{
	struct sock_filter only_interface[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, SKF_AD_OFF + SKF_AD_IFINDEX),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, ifindex, 2, 0),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, SKF_AD_OFF + SKF_AD_HATYPE),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, ARPHRD_LOOPBACK, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, UINT32_MAX),
		BPF_STMT(BPF_RET | BPF_K, 0),
	};

	if (bind_to_device(fd, name))
		return true;
	/* Before Linux 5.7 that took a privilege. */
	return errno == EPERM && set_filter(fd, only_interface, SV_COUNT_OF(only_interface));
}

/* Binding to lo would miss local traffic to another interface's address, which counts as its. */
bool sv_udp_take_only_loopback(int fd)
{
	struct sock_filter only_loopback[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, SKF_AD_OFF + SKF_AD_HATYPE),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, ARPHRD_LOOPBACK, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, UINT32_MAX),
		BPF_STMT(BPF_RET | BPF_K, 0),
	};

	return set_filter(fd, only_loopback, SV_COUNT_OF(only_loopback));
}

uint32_t sv_udp_receive_buffer(int fd)
{
	int bytes = 0;
	socklen_t size = sizeof(bytes);

	getsockopt(fd, SOL_SOCKET, SO_RCVBUF, &bytes, &size);
	return (uint32_t)bytes;
}

bool sv_udp_is_nearly_full(int fd)
{
	uint32_t memory[SK_MEMINFO_VARS];
	socklen_t size = sizeof(memory);

	return !getsockopt(fd, SOL_SOCKET, SO_MEMINFO, memory, &size) &&
	       memory[SK_MEMINFO_RMEM_ALLOC] > memory[SK_MEMINFO_RCVBUF] / 4 * 3;
}
