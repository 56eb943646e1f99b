/*
 * Puts packets on the wire in trains: runs of one size, of which the last may be shorter, that the
 * kernel takes as one datagram and cuts apart as late as it can (UDP_SEGMENT).
 *
 * A payload is copied before its ICRC is computed. That lets a train span work requests, and keeps
 * the ICRC right when the program changes memory that a peer is reading.
 */
#ifndef SV_LINK_UDP_SEND_H
#define SV_LINK_UDP_SEND_H

#include "device/shard.h"
#include "host/registry.h"
#include "link/link.h"
#include "link/udp_source.h"

/* Each needs a socket of its own. */
enum sv_udp_source_kind {
	SV_UDP_SOURCE_IPV4 = 1 << 0,
	SV_UDP_SOURCE_BOUND = 1 << 1, /* To the interface that the settings name. */
	SV_UDP_SOURCE_KINDS = 1 << 2,
};

struct sv_udp_sender {
	struct sv_device *device;
	struct sv_shard *shard;
	bool segments; /* The kernel and the interface take trains. */
	bool labels;   /* The kernel lets us choose flow labels. */
	bool full;     /* The first waiting train has found its socket full. */
	/* The trains from `sent` up to `count` are waiting. */
	unsigned int sent;
	unsigned int count;
	uint32_t used; /* Of the buffer. */
	struct sv_udp_train trains[SV_UDP_MAX_TRAINS];
	/* Each destination slot has its own source port, lest the receiver's GRO mix them. */
	struct sv_udp_source sources[SV_UDP_SOURCE_KINDS][SV_UDP_POOL_SIZE];
	/* A cache, by hash, of which destinations are other hosts. */
	struct sv_udp_destination {
		union ibv_gid address;
		bool remote;
	} destinations[1024];
	_Alignas(SV_CACHE_LINE) uint8_t buffer[160 * 1024];
};

void sv_udp_sender_open(struct sv_udp_sender *sender, struct sv_shard *shard);
void sv_udp_sender_close(struct sv_udp_sender *sender);

/* Takes a packet or a burst, which may wait for sv_udp_flush(). Keeps errno. */
enum sv_send_result sv_udp_send(struct sv_udp_sender *sender, const struct sv_outgoing *outgoing);
/* False if a socket is full, and some trains still wait. Keeps errno. */
bool sv_udp_flush(struct sv_udp_sender *sender);

#endif
