#include "link/udp_group.h"

#include "base/descriptor.h"
#include "link/udp_socket.h"

bool sv_udp_carries_group(const struct sv_port *port, const union ibv_gid *group)
{
	return sv_gid_is_ipv4(group) || port->ifindex != SV_LOOPBACK_IFINDEX;
}

static bool subscribe(int fd, const union sv_udp_address *group, uint32_t ifindex)
{
	struct group_req request = { .gr_interface = ifindex };
	int level = group->any.sa_family == AF_INET ? SOL_IP : SOL_IPV6;

	memcpy(&request.gr_group, group, sv_udp_address_size(group));
	return setsockopt(fd, level, MCAST_JOIN_GROUP, &request, sizeof(request)) == 0;
}

int sv_udp_open_group(const struct sv_port *port, const union ibv_gid *group)
{
	union sv_udp_address address = sv_udp_address_of(group, SV_ROCE_PORT, port->ifindex);
	int fd = sv_udp_open_receiver(address.any.sa_family);

	/* SO_REUSEADDR lets other users' processes be members too. */
	if (fd >= 0 && (!sv_udp_set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1) ||
			!sv_udp_bind_to_interface(fd, port->ifindex, port->netdev) ||
			bind(fd, &address.any, sv_udp_address_size(&address)) ||
			!subscribe(fd, &address, port->ifindex)))
		sv_fd_close(&fd);
	return fd;
}
