#include "packet/route.h"

#include <arpa/inet.h>

#include "packet/bytes.h"

enum {
	IPV4_SIZE = 20,
	UDP_SIZE = 8,
	IPV4_VERSION_AND_LENGTH = 0x45,
	IPV4_DONT_FRAGMENT = 0x4000,
	FLOW_LABEL_MASK = 0xfffff,
	NEXT_HEADER_BTH = 0x1b,
};

const char *sv_gid_text(const union ibv_gid *gid, struct sv_gid_text *text)
{
	if (sv_gid_is_ipv4(gid))
		return inet_ntop(AF_INET, gid->raw + 12, text->text, sizeof(text->text));
	return inet_ntop(AF_INET6, gid->raw, text->text, sizeof(text->text));
}

/* Zero over a header whose checksum field is right. */
static uint16_t ipv4_checksum(const uint8_t *header)
{
	uint32_t sum = 0;

	for (int i = 0; i < IPV4_SIZE; i += 2)
		sum += sv_get16(header + i);
	sum = (sum & 0xffff) + (sum >> 16);
	return (uint16_t) ~(sum + (sum >> 16));
}

static void write_ipv4(const struct sv_route *route, uint32_t size, uint8_t *header)
{
	header[0] = IPV4_VERSION_AND_LENGTH;
	header[1] = route->traffic_class;
	sv_put16(header + 2, (uint16_t)(IPV4_SIZE + UDP_SIZE + size));
	sv_put16(header + 6, IPV4_DONT_FRAGMENT);
	header[8] = route->hop_limit;
	header[9] = IPPROTO_UDP;
	memcpy(header + 12, route->sgid.raw + 12, 4);
	memcpy(header + 16, route->dgid.raw + 12, 4);
	sv_put16(header + 10, ipv4_checksum(header));
}

static void write_ipv6(const struct sv_route *route, uint32_t size, uint8_t next_header,
		       uint8_t *header)
{
	sv_put32(header, 6U << 28 | (uint32_t)route->traffic_class << 20 |
				 (route->flow_label & FLOW_LABEL_MASK));
	sv_put16(header + 4, (uint16_t)size);
	header[6] = next_header;
	header[7] = route->hop_limit;
	memcpy(header + 8, route->sgid.raw, 16);
	memcpy(header + 24, route->dgid.raw, 16);
}

void sv_route_to_grh(const struct sv_route *route, uint32_t size, uint8_t grh[SV_GRH_SIZE])
{
	if (sv_gid_is_ipv4(&route->sgid) && sv_gid_is_ipv4(&route->dgid)) {
		memset(grh, 0, SV_GRH_SIZE);
		write_ipv4(route, size, grh + SV_GRH_SIZE - IPV4_SIZE);
	} else {
		write_ipv6(route, UDP_SIZE + size, IPPROTO_UDP, grh);
	}
}

void sv_route_to_infiniband_grh(const struct sv_route *route, uint32_t size,
				uint8_t grh[SV_GRH_SIZE])
{
	write_ipv6(route, size, NEXT_HEADER_BTH, grh);
}

static union ibv_gid map_ipv4(const uint8_t *address)
{
	union ibv_gid gid = { .raw = { [10] = 0xff, [11] = 0xff } };

	memcpy(gid.raw + 12, address, 4);
	return gid;
}

bool sv_route_from_grh(struct sv_route *route, const uint8_t grh[SV_GRH_SIZE])
{
	const uint8_t *ipv4 = grh + SV_GRH_SIZE - IPV4_SIZE;

	*route = (struct sv_route){ 0 };
	/* A NIC leaves the first 20 bytes undefined for IPv4, so the checksum decides. */
	if (ipv4[0] == IPV4_VERSION_AND_LENGTH && ipv4_checksum(ipv4) == 0) {
		route->traffic_class = ipv4[1];
		route->hop_limit = ipv4[8];
		route->sgid = map_ipv4(ipv4 + 12);
		route->dgid = map_ipv4(ipv4 + 16);
		return true;
	}
	route->traffic_class = (uint8_t)(sv_get32(grh) >> 20);
	route->flow_label = sv_get32(grh) & FLOW_LABEL_MASK;
	route->hop_limit = grh[7];
	memcpy(route->sgid.raw, grh + 8, 16);
	memcpy(route->dgid.raw, grh + 24, 16);
	return grh[0] >> 4 == 6;
}

bool sv_gid_from_text(union ibv_gid *gid, const char *text)
{
	*gid = (union ibv_gid){ .raw = { [10] = 0xff, [11] = 0xff } };
	return inet_pton(AF_INET, text, &gid->raw[12]) == 1 ||
	       inet_pton(AF_INET6, text, gid->raw) == 1;
}
