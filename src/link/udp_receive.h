/* Reads datagrams, cuts apart those that the kernel joined (UDP_GRO) and checks each packet. */
#ifndef SV_LINK_UDP_RECEIVE_H
#define SV_LINK_UDP_RECEIVE_H

#include "device/shard.h"
#include "link/udp_socket.h"
#include "packet/icrc.h"

#define SV_UDP_BATCH 8

/* A packet that is well formed, is addressed to this port and has a right ICRC. */
struct sv_udp_arrival {
	struct sv_incoming incoming;
	const uint8_t *bth;
	uint32_t size; /* Up to, but without, the ICRC. */
};

struct sv_udp_receiver {
	struct sv_device *device;
	struct sv_shard *shard;
	/* May send, but must not receive. */
	void (*arrive)(struct sv_udp_receiver *receiver, const struct sv_udp_arrival *arrival);
	bool nearly_full; /* The socket that the current batch is from. */
	struct sv_icrc_solver solver;
	struct mmsghdr messages[SV_UDP_BATCH];
	struct sv_udp_landing {
		union sv_udp_address from;
		struct iovec body;
		size_t control[32];
	} landings[SV_UDP_BATCH];
	_Alignas(SV_CACHE_LINE) uint8_t buffers[SV_UDP_BATCH][64 * 1024];
};

void sv_udp_receiver_init(struct sv_udp_receiver *receiver, struct sv_shard *shard,
			  void (*arrive)(struct sv_udp_receiver *receiver,
					 const struct sv_udp_arrival *arrival));

/* Takes a batch from a socket and returns how many datagrams it held. Keeps errno. */
unsigned int sv_udp_receive(struct sv_udp_receiver *receiver, int fd);

/* Throws away what waits on a socket. */
void sv_udp_drain(struct sv_udp_receiver *receiver, int fd);

#endif
