#include "packet/frame.h"

#include <net/ethernet.h>

#include "packet/bytes.h"

enum {
	IPV4_SIZE = 20,
	UDP_SIZE = 8,
};

/* A group's address by the rules of IP multicast; otherwise a locally administered one. */
static void write_mac(uint8_t *mac, const union ibv_gid *gid)
{
	memcpy(mac + 2, gid->raw + 12, 4);
	if (!sv_gid_is_multicast(gid)) {
		sv_put16(mac, 0x0200);
	} else if (!sv_gid_is_ipv4(gid)) {
		sv_put16(mac, 0x3333);
	} else {
		sv_put16(mac, 0x0100);
		mac[2] = 0x5e;
		mac[3] &= 0x7f;
	}
}

/* Fills in the ID of a header that had none, and keeps its checksum right (RFC 1624). */
static void write_ipv4_id(uint8_t *header, uint16_t id)
{
	uint32_t sum = (uint32_t)(uint16_t)~sv_get16(header + 10) + id;

	sv_put16(header + 4, id);
	sv_put16(header + 10, (uint16_t) ~(sum + (sum >> 16)));
}

/* Returns where the UDP header goes. */
static uint8_t *write_ethernet_and_ip(uint8_t *frame, const struct sv_envelope *envelope,
				      uint32_t wire_size)
{
	bool ipv4 = sv_route_is_ipv4(envelope->route);
	size_t ip_size = ipv4 ? IPV4_SIZE : SV_GRH_SIZE;
	uint8_t *ip = frame + ETHER_HDR_LEN;
	uint8_t grh[SV_GRH_SIZE];

	write_mac(frame, &envelope->route->dgid);
	write_mac(frame + ETHER_ADDR_LEN, &envelope->route->sgid);
	sv_put16(ip - ETHER_TYPE_LEN, ipv4 ? ETHERTYPE_IP : ETHERTYPE_IPV6);
	sv_route_to_grh(envelope->route, wire_size, grh);
	memcpy(ip, grh + SV_GRH_SIZE - ip_size, ip_size);
	if (ipv4)
		write_ipv4_id(ip, envelope->id);
	return ip + ip_size;
}

size_t sv_frame_build(uint8_t frame[SV_MAX_FRAME_SIZE], const struct sv_envelope *envelope,
		      const struct sv_packet *packet, const void *payload)
{
	uint32_t wire_size = sv_packet_wire_size(packet);
	uint8_t *udp = write_ethernet_and_ip(frame, envelope, wire_size);
	uint8_t *bth = udp + UDP_SIZE;

	sv_put16(udp, envelope->source_port);
	sv_put16(udp + 2, SV_ROCE_PORT);
	sv_put16(udp + 4, (uint16_t)(UDP_SIZE + wire_size));
	sv_put16(udp + 6, 0);

	uint8_t *body = bth + sv_packet_write_headers(packet, bth);

	if (packet->length)
		memcpy(body, payload, packet->length);
	memset(body + packet->length, 0, sv_packet_padding(packet));
	sv_icrc_seal(envelope, bth, wire_size - SV_ICRC_SIZE);
	return (size_t)(bth + wire_size - frame);
}
