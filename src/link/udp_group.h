/* Membership of IP multicast groups. Each member has a socket of its own for each group. */
#ifndef SV_LINK_UDP_GROUP_H
#define SV_LINK_UDP_GROUP_H

#include "host/port.h"

/* Whether IP can carry a group on the port's interface: lo, for one, has no IPv6 multicast. */
bool sv_udp_carries_group(const struct sv_port *port, const union ibv_gid *group);

/* A socket that receives the group's packets until it is closed, or -1 with errno. */
int sv_udp_open_group(const struct sv_port *port, const union ibv_gid *group);

#endif
