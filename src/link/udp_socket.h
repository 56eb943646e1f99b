/* The UDP link's sockets: their addresses and their options. */
#ifndef SV_LINK_UDP_SOCKET_H
#define SV_LINK_UDP_SOCKET_H

#include <netinet/in.h>
#include <stdbool.h>
#include <sys/socket.h>

#include "packet/route.h"

#define SV_LOOPBACK_IFINDEX 1

/* libc lacks this, and the kernel's header clashes with libc's. */
#ifndef IPV6_FLOWINFO
#define IPV6_FLOWINFO 11
#endif

union sv_udp_address {
	struct sockaddr any;
	struct sockaddr_in ipv4;
	struct sockaddr_in6 ipv6;
};

/* The address of a GID, in the GID's own family. `ifindex` is the scope of one that needs it. */
union sv_udp_address sv_udp_address_of(const union ibv_gid *gid, uint16_t port, uint32_t ifindex);
union ibv_gid sv_udp_gid_of(const union sv_udp_address *address);
union ibv_gid sv_udp_map_ipv4(struct in_addr address);

static inline socklen_t sv_udp_address_size(const union sv_udp_address *address)
{
	return address->any.sa_family == AF_INET ? sizeof(address->ipv4) : sizeof(address->ipv6);
}

static inline uint16_t sv_udp_port_of(const union sv_udp_address *address)
{
	return ntohs(address->any.sa_family == AF_INET ? address->ipv4.sin_port
						       : address->ipv6.sin6_port);
}

/* False, with errno, if the kernel refuses. */
bool sv_udp_set_option(int fd, int level, int name, int value);

/*
 * These return a non-blocking socket, or -1 with errno.
 *
 * A receiver is not yet bound, may share its port, and reports what the IP header held. One of
 * AF_INET6 takes IPv4 too.
 */
int sv_udp_open_receiver(int family);
/*
 * A sender is given a port, which is stored in the address, and takes nothing on it. Its packets
 * leave by `netdev`, unless that is NULL.
 */
int sv_udp_open_sender(union sv_udp_address *address, const char *netdev);

/* These return false with errno. */
bool sv_udp_bind_to_interface(int fd, uint32_t ifindex, const char *name);
bool sv_udp_take_only_loopback(int fd);

/* The bytes that the kernel will queue on a socket, by its own accounting. */
uint32_t sv_udp_receive_buffer(int fd);
/* Whether three quarters of that are in use. */
bool sv_udp_is_nearly_full(int fd);

#endif
