/* A socket that sends trains, each with the IP header that its route asks for. */
#ifndef SV_LINK_UDP_SOURCE_H
#define SV_LINK_UDP_SOURCE_H

#include <stdbool.h>
#include <stdint.h>

#include "packet/route.h"

#define SV_UDP_MAX_TRAINS 32

struct sv_udp_source {
	int fd; /* -1 until it is opened. */
	uint16_t port;
	uint8_t unusual;    /* Trains in a row that asked for another header than the usual. */
	const char *netdev; /* The interface that it is bound to, or NULL. */
	/*
	 * What the socket puts in an IPv4 header unasked. Asking with each datagram would add a
	 * quarter to the cost of a small one.
	 */
	struct sv_route usual;
};

/* Packets of one size, of which the last may be shorter. */
struct sv_udp_train {
	struct sv_route route;
	struct sv_udp_source *source;
	uint8_t *bytes;
	uint32_t size;
	uint16_t packet_size;
	uint16_t packets;
	bool corrupt; /* One packet, whose ICRC a fault spoils. */
};

/*
 * Opens a socket for the route's IP version. Its packets leave by `netdev`, or with NULL where the
 * routing table says. False with errno.
 */
bool sv_udp_source_open(struct sv_udp_source *source, const struct sv_route *route,
			const char *netdev);

/*
 * Sends the leading trains that share a source, in one system call. Returns how many, or -1 with
 * errno. `ifindex` is where groups and link-local addresses are; `labels` allows flow labels.
 */
int sv_udp_transmit(const struct sv_udp_train *trains, unsigned int count, uint32_t ifindex,
		    bool labels);

#endif
