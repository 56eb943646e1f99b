/*
 * RoCEv2's invariant CRC, which covers the IP and UDP headers as well as the transport packet.
 *
 * `packet` and `size` always run from the BTH up to, but without, the ICRC.
 */
#ifndef SV_PACKET_ICRC_H
#define SV_PACKET_ICRC_H

#include <stdbool.h>
#include <stdint.h>

#include "packet/packet.h"

/* The parts of the IP and UDP headers that a route does not give. IPv4 always has DF set. */
struct sv_envelope {
	const struct sv_route *route;
	uint16_t source_port;
	uint16_t id; /* IPv4's identification field. */
};

/* By a packet's size in words: what undoes the CRC's advance from IPv4's ID to the ICRC. */
struct sv_icrc_solver {
	uint32_t rewind[(SV_MAX_HEADER_SIZE + SV_MAX_MTU) / 4 + 1];
};

/* Writes the ICRC behind a packet of at least SV_BTH_SIZE bytes. */
void sv_icrc_seal(const struct sv_envelope *envelope, uint8_t *packet, size_t size);

void sv_icrc_solver_init(struct sv_icrc_solver *solver);

/*
 * Checks the ICRC behind a packet. A UDP socket does not show IPv4's ID, so `envelope->id` is only
 * a guess: if another ID makes the ICRC right, it is stored there and the packet passes. That
 * leaves IPv4 with 16 bits of checking.
 */
bool sv_icrc_check(const struct sv_icrc_solver *solver, struct sv_envelope *envelope,
		   const uint8_t *packet, size_t size);

#endif
