/*
 * The sockets by which the processes of one address share UDP port 4791.
 *
 * The kernel steers each packet to the socket of its destination QP's row (packet/slot.h), and QP
 * 1's to socket 0. It renumbers the sockets of a port when one is closed, so every member holds
 * them all and reads only its own and socket 0. The first member makes them; any member hands them
 * on.
 */
#ifndef SV_LINK_UDP_POOL_H
#define SV_LINK_UDP_POOL_H

#include "device/device.h"
#include "host/registry.h"
#include "link/udp_socket.h"

struct sv_udp_pool {
	int listener; /* Where newcomers ask for the pool; shared like the rest. */
	int sockets[SV_UDP_POOL_SIZE];
};

/* The index of the socket that gets a QP's packets. */
static inline unsigned int sv_udp_pool_index(uint32_t qp_number)
{
	unsigned int row = sv_slot_row(sv_slot_of(qp_number));

	return row && row <= SV_ROW_COUNT ? (row - 1) % SV_UDP_ROWS + 1 : 0;
}

/* Whether the settings name no interface but lo, so that nothing enters or leaves the host. */
static inline bool sv_udp_is_confined(const struct sv_device *device)
{
	return !device->config.has_addr && device->port.ifindex == SV_LOOPBACK_IFINDEX;
}

/* The index of the interface by which packets must leave the host, or 0 for any. */
static inline uint32_t sv_udp_named_interface(const struct sv_device *device)
{
	return device->config.netdev[0] && device->port.ifindex != SV_LOOPBACK_IFINDEX
		       ? device->port.ifindex
		       : 0;
}

/*
 * Joins the pool of the device's address or interface, or makes it. It may wait for seconds, so it
 * needs no lock, and leaves the refusal of its errno to the next.
 */
int sv_udp_pool_open(struct sv_udp_pool *pool, const struct sv_config *config,
		     const struct sv_port *port, const struct sv_registry *registry);
int sv_udp_pool_refuse(struct sv_device *device, int error);
void sv_udp_pool_close(struct sv_udp_pool *pool);

/* Hands the pool to a newcomer at the listener. False if this process has no descriptor free. */
bool sv_udp_pool_serve(const struct sv_udp_pool *pool, const struct sv_registry *registry);

#endif
