/* A packet's addresses, and the network header that a UD receive shows of them. */
#ifndef SV_PACKET_ROUTE_H
#define SV_PACKET_ROUTE_H

#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#define SV_GRH_SIZE 40
#define SV_ROCE_PORT 4791

/* Seen from the sender. IPv4 addresses are mapped GIDs. */
struct sv_route {
	union ibv_gid sgid;
	union ibv_gid dgid;
	uint32_t flow_label;
	uint8_t traffic_class;
	uint8_t hop_limit;
	uint8_t sl;
	uint8_t flags;
};

enum sv_route_flags {
	SV_ROUTE_LOCAL = 1 << 0,  /* The destination is this host's port. */
	SV_ROUTE_NO_GRH = 1 << 1, /* Addressed by LID alone, on an InfiniBand port. */
};

/* The rest of the flags: with the network off, the index of the device that has the destination. */
#define SV_ROUTE_DEVICE_SHIFT 4

/* The low two bits of a traffic class (RFC 3168). */
enum sv_ecn {
	SV_ECN_CAPABLE = 2,   /* ECT(0) */
	SV_ECN_CONGESTED = 3, /* CE */
	SV_ECN_MASK = 3,
};

static inline bool sv_gid_equal(const union ibv_gid *a, const union ibv_gid *b)
{
	return memcmp(a->raw, b->raw, sizeof(a->raw)) == 0;
}

static inline bool sv_gid_is_ipv4(const union ibv_gid *gid)
{
	return memcmp(gid->raw, "\0\0\0\0\0\0\0\0\0\0\xff\xff", 12) == 0;
}

static inline bool sv_gid_is_multicast(const union ibv_gid *gid)
{
	return gid->raw[0] == 0xff || (sv_gid_is_ipv4(gid) && gid->raw[12] >> 4 == 0xe);
}

static inline bool sv_route_is_ipv4(const struct sv_route *route)
{
	return sv_gid_is_ipv4(&route->sgid) && sv_gid_is_ipv4(&route->dgid);
}

struct sv_gid_text {
	char text[46];
};

/* As an IPv4 or IPv6 address. Returns `text->text`. */
const char *sv_gid_text(const union ibv_gid *gid, struct sv_gid_text *text);

/* The reverse. False if it is neither. */
bool sv_gid_from_text(union ibv_gid *gid, const char *text);

/*
 * Writes the 40 bytes that precede a UD payload: an IPv6 header, or zeroes and an IPv4 header.
 * `size` is that of the packet from its BTH to its ICRC.
 */
void sv_route_to_grh(const struct sv_route *route, uint32_t size, uint8_t grh[SV_GRH_SIZE]);
/* The same on an InfiniBand port, where it is always a GRH. */
void sv_route_to_infiniband_grh(const struct sv_route *route, uint32_t size,
				uint8_t grh[SV_GRH_SIZE]);
/* The reverse of both. False if the bytes are neither header. */
bool sv_route_from_grh(struct sv_route *route, const uint8_t grh[SV_GRH_SIZE]);

#endif
