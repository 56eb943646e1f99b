/* Reads the captures in this directory. Link with the target wire_capture. */
#ifndef SV_TESTS_WIRE_CAPTURE_H
#define SV_TESTS_WIRE_CAPTURE_H

#include "packet/frame.h"

struct captured {
	uint8_t frame[SV_MAX_FRAME_SIZE];
	size_t frame_size;
	size_t bth_offset;
	size_t size; /* From the BTH up to, but without, the ICRC. */
	struct sv_route route;
	uint16_t source_port;
	uint16_t id; /* Zero in IPv6. */
};

struct capture {
	size_t count;
	struct captured packets[];
};

/* Reads a file such as "cm-rping.pcap", or fails the cmocka test. The caller frees the result. */
struct capture *capture_read(const char *name);

static inline const uint8_t *captured_bth(const struct captured *packet)
{
	return packet->frame + packet->bth_offset;
}

#endif
