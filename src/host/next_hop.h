/*
 * What Linux knows of the way to an address: its route, and the neighbour that the route leads to.
 *
 * Only sv_next_hop_resolve() waits. None of these is a cancellation point, and all keep errno.
 * Where the kernel will not say, as in a sandbox without netlink, every address counts as
 * reachable.
 */
#ifndef SV_HOST_NEXT_HOP_H
#define SV_HOST_NEXT_HOP_H

#include <stdbool.h>
#include <stdint.h>

#include "packet/route.h"

struct sv_next_hop {
	union ibv_gid address; /* The gateway's, or on the link the destination's. */
	uint32_t ifindex;      /* 0 if there is no neighbour to find. */
	uint8_t hop_limit;
};

/* Whether an address is one of this network namespace's, on any interface. */
bool sv_address_is_local(const union ibv_gid *address);

/*
 * Looks up the route between two GIDs of one IP version. Packets must leave by `ifindex`, unless
 * that is 0. Returns 0, or the kernel's reason, such as ENETUNREACH.
 */
int sv_next_hop_find(struct sv_next_hop *hop, const struct sv_route *route, uint32_t ifindex);

/* Whether the neighbour's link-layer address is known, or none is needed. */
bool sv_next_hop_is_resolved(const struct sv_next_hop *hop);
/* Has the kernel ask for it, by ARP or neighbour discovery. */
void sv_next_hop_solicit(const struct sv_next_hop *hop);
/* Does both until the neighbour answers or `patience` nanoseconds have passed. Hold no lock. */
bool sv_next_hop_resolve(const struct sv_next_hop *hop, uint64_t patience);

/* Whether the kernel is asking for any neighbour, and so may hold packets back. */
bool sv_next_hop_any_pending(void);

#endif
