/* A packet as a whole Ethernet frame, as a capture shows it. */
#ifndef SV_PACKET_FRAME_H
#define SV_PACKET_FRAME_H

#include "packet/icrc.h"

/* Ethernet, IPv6 and UDP, then the largest packet. */
#define SV_MAX_FRAME_SIZE (14 + 40 + 8 + SV_MAX_HEADER_SIZE + SV_MAX_MTU + SV_ICRC_SIZE)

/*
 * Writes the frame of a single packet, not a burst, with a right ICRC, and returns its size. It is
 * IPv4 only if both GIDs are. The Ethernet addresses are made up from the GIDs, and the UDP
 * checksum is zero, as a NIC sends it.
 */
size_t sv_frame_build(uint8_t frame[SV_MAX_FRAME_SIZE], const struct sv_envelope *envelope,
		      const struct sv_packet *packet, const void *payload);

/* A source port, in the range that RoCEv2 uses, for a flow that has no socket. */
static inline uint16_t sv_frame_source_port(uint32_t qp_number)
{
	return (uint16_t)(0xc000 | ((qp_number ^ qp_number >> 14) & 0x3fff));
}

#endif
