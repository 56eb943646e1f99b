#include "wire/capture.h"

#include <net/ethernet.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include <cmocka.h>

#include "packet/bytes.h"

enum {
	MAX_PACKETS = 64,
	IPV4_SIZE = 20,
	UDP_SIZE = 8,
};

static void parse(struct captured *packet)
{
	const uint8_t *ip = packet->frame + ETHER_HDR_LEN;
	bool ipv4 = sv_get16(ip - ETHER_TYPE_LEN) == ETHERTYPE_IP;
	size_t ip_size = ipv4 ? IPV4_SIZE : SV_GRH_SIZE;
	uint8_t grh[SV_GRH_SIZE] = { 0 };

	memcpy(grh + SV_GRH_SIZE - ip_size, ip, ip_size);
	assert_true(sv_route_from_grh(&packet->route, grh));
	packet->id = ipv4 ? sv_get16(ip + 4) : 0;
	packet->source_port = sv_get16(ip + ip_size);
	packet->bth_offset = ETHER_HDR_LEN + ip_size + UDP_SIZE;
	packet->size = sv_get16(ip + ip_size + 4) - UDP_SIZE - SV_ICRC_SIZE;
}

struct capture *capture_read(const char *name)
{
	struct capture *capture =
		calloc(1, sizeof(*capture) + MAX_PACKETS * sizeof(struct captured));
	uint32_t header[6];
	uint32_t record[4];
	char path[PATH_MAX];

	(void)snprintf(path, sizeof(path), "%s/%s", WIRE_DIRECTORY, name);

	FILE *file = fopen(path, "rb");

	assert_non_null(file);
	assert_int_equal(fread(header, sizeof(header), 1, file), 1);
	assert_int_equal(le32toh(header[0]), 0xa1b2c3d4);
	while (fread(record, sizeof(record), 1, file) == 1) {
		assert_in_range(capture->count, 0, MAX_PACKETS - 1);

		struct captured *packet = &capture->packets[capture->count++];

		packet->frame_size = le32toh(record[2]);
		assert_in_range(packet->frame_size, ETHER_HDR_LEN, sizeof(packet->frame));
		assert_int_equal(fread(packet->frame, packet->frame_size, 1, file), 1);
		parse(packet);
	}
	(void)fclose(file);
	return capture;
}
