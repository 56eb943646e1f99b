/* The packet code against real traffic between two of Linux's Soft-RoCE devices. */
#include <glob.h>
#include <net/ethernet.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

#include "wire/capture.h"

enum {
	CAPTURED_PACKETS = 117
};

static struct sv_icrc_solver solver;

static void for_each_packet(void (*check)(struct captured *packet))
{
	size_t total = 0;
	glob_t files;

	assert_int_equal(glob(WIRE_DIRECTORY "/*.pcap", 0, NULL, &files), 0);
	for (size_t i = 0; i < files.gl_pathc; i++) {
		struct capture *capture = capture_read(strrchr(files.gl_pathv[i], '/') + 1);

		for (size_t j = 0; j < capture->count; j++)
			check(&capture->packets[j]);
		total += capture->count;
		free(capture);
	}
	globfree(&files);
	assert_int_equal(total, CAPTURED_PACKETS);
}

static bool passes(const struct captured *packet, uint16_t *id)
{
	struct sv_envelope envelope = { &packet->route, packet->source_port, 0 };
	bool right = sv_icrc_check(&solver, &envelope, captured_bth(packet), packet->size);

	*id = envelope.id;
	return right;
}

static void check_icrc(struct captured *packet)
{
	uint16_t id;

	assert_true(passes(packet, &id));
	assert_int_equal(id, packet->id);
}

static void every_packet_passes_its_icrc_and_gives_up_its_id(void **state)
{
	(void)state;
	for_each_packet(check_icrc);
}

static void check_round_trip(struct captured *captured)
{
	struct sv_envelope envelope = { &captured->route, captured->source_port, captured->id };
	const size_t addresses = 2 * (size_t)ETHER_ADDR_LEN;
	uint8_t frame[SV_MAX_FRAME_SIZE];
	struct sv_packet packet;
	const uint8_t *payload = sv_packet_decode(&packet, captured_bth(captured), captured->size);

	assert_non_null(payload);
	assert_int_equal(sv_frame_build(frame, &envelope, &packet, payload), captured->frame_size);
	assert_memory_equal(frame + addresses, captured->frame + addresses,
			    captured->frame_size - addresses);
}

static void every_packet_decodes_and_encodes_back(void **state)
{
	(void)state;
	for_each_packet(check_round_trip);
}

static void check_bit_errors(struct captured *packet)
{
	uint8_t *bth = packet->frame + packet->bth_offset;
	uint16_t id;

	for (size_t bit = 0; bit < 8 * (packet->size + SV_ICRC_SIZE); bit++) {
		bool congestion_mark = bit / 8 == 4;

		bth[bit / 8] ^= 1 << bit % 8;
		assert_int_equal(passes(packet, &id), congestion_mark);
		bth[bit / 8] ^= 1 << bit % 8;
	}
}

static void a_flipped_bit_fails_unless_a_switch_may_flip_it(void **state)
{
	(void)state;
	for_each_packet(check_bit_errors);
}

static void check_addresses(struct captured *packet)
{
	uint16_t id;

	packet->route.hop_limit--;
	packet->route.traffic_class ^= 3;
	assert_true(passes(packet, &id));
	packet->route.dgid.raw[15] ^= 1;
	assert_false(passes(packet, &id));
}

static void the_icrc_covers_addresses_but_not_what_routers_change(void **state)
{
	(void)state;
	for_each_packet(check_addresses);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_packet_passes_its_icrc_and_gives_up_its_id),
		cmocka_unit_test(every_packet_decodes_and_encodes_back),
		cmocka_unit_test(a_flipped_bit_fails_unless_a_switch_may_flip_it),
		cmocka_unit_test(the_icrc_covers_addresses_but_not_what_routers_change),
	};

	sv_icrc_solver_init(&solver);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
