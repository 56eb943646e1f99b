/* Fuzzes the packet parser and the ICRC: whatever decodes must encode, and decode to the same. */
#include <assert.h>

#include "packet/frame.h"

enum {
	IPV4_FRAME_PREFIX = 14 + 20 + 8
};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static const struct sv_route route = {
	.sgid.raw = { [10] = 0xff, 0xff, 127, 0, 0, 2 },
	.dgid.raw = { [10] = 0xff, 0xff, 127, 0, 0, 3 },
};

static struct sv_icrc_solver solver;

static void check_round_trip(const struct sv_packet *packet, const uint8_t *payload, size_t size)
{
	struct sv_envelope sent = { &route, SV_ROCE_PORT, (uint16_t)packet->psn };
	struct sv_envelope received = { &route, SV_ROCE_PORT, 0 };
	uint8_t frame[SV_MAX_FRAME_SIZE];
	const uint8_t *bth = frame + IPV4_FRAME_PREFIX;
	size_t frame_size = sv_frame_build(frame, &sent, packet, payload);
	bool passes = sv_icrc_check(&solver, &received, bth, size);
	struct sv_packet again;

	memset(&again, 0, sizeof(again));

	const uint8_t *payload_again = sv_packet_decode(&again, bth, size);

	assert(frame_size == IPV4_FRAME_PREFIX + size + SV_ICRC_SIZE);
	assert(passes && received.id == sent.id);
	assert(payload_again && memcmp(payload_again, payload, packet->length) == 0);
	/* NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): both were zeroed whole. */
	assert(memcmp(&again, packet, sizeof(again)) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct sv_envelope envelope = { &route, SV_ROCE_PORT, 0 };
	struct sv_packet packet;

	if (!solver.rewind[0])
		sv_icrc_solver_init(&solver);
	if (size >= SV_ICRC_SIZE)
		sv_icrc_check(&solver, &envelope, data, size - SV_ICRC_SIZE);
	memset(&packet, 0, sizeof(packet));

	const uint8_t *payload = sv_packet_decode(&packet, data, size);

	if (payload) {
		assert(payload + packet.length <= data + size && packet.length <= SV_MAX_MTU);
		assert(sv_packet_operation(&packet) != SV_OPERATION_CONTROL);
		check_round_trip(&packet, payload, size);
	}
	return 0;
}
