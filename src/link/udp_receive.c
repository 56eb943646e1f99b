#include "link/udp_receive.h"

#include <netinet/udp.h>

#include "base/descriptor.h"
#include "link/udp_pool.h"
#include "packet/bytes.h"

enum {
	FLOW_LABEL_BITS = 20,
	/* More than a socket's buffer holds, so that a live sender cannot keep a drain going. */
	MAX_DRAIN_BATCHES = 2048,
};

/* The kernel overwrites these with what it used. */
static void rearm(struct sv_udp_receiver *receiver, unsigned int index)
{
	struct msghdr *message = &receiver->messages[index].msg_hdr;

	message->msg_namelen = sizeof(receiver->landings[index].from);
	message->msg_controllen = sizeof(receiver->landings[index].control);
}

void sv_udp_receiver_init(struct sv_udp_receiver *receiver, struct sv_shard *shard,
			  void (*arrive)(struct sv_udp_receiver *receiver,
					 const struct sv_udp_arrival *arrival))
{
	receiver->device = shard->device;
	receiver->shard = shard;
	receiver->arrive = arrive;
	sv_icrc_solver_init(&receiver->solver);
	for (unsigned int i = 0; i < SV_UDP_BATCH; i++) {
		struct sv_udp_landing *landing = &receiver->landings[i];

		landing->body =
			(struct iovec){ receiver->buffers[i], sizeof(receiver->buffers[i]) };
		receiver->messages[i].msg_hdr = (struct msghdr){
			.msg_name = &landing->from,
			.msg_iov = &landing->body,
			.msg_iovlen = 1,
			.msg_control = landing->control,
		};
		rearm(receiver, i);
	}
}

static int int_at(const uint8_t *data)
{
	int value;

	memcpy(&value, data, sizeof(value));
	return value;
}

static void read_ipv4_field(struct sv_route *route, int type, const uint8_t *data)
{
	struct in_pktinfo to;

	if (type == IP_PKTINFO) {
		memcpy(&to, data, sizeof(to));
		route->dgid = sv_udp_map_ipv4(to.ipi_addr);
	} else if (type == IP_TOS) {
		route->traffic_class = *data;
	} else if (type == IP_TTL) {
		route->hop_limit = (uint8_t)int_at(data);
	}
}

static void read_ipv6_field(struct sv_route *route, int type, const uint8_t *data)
{
	if (type == IPV6_PKTINFO) {
		memcpy(route->dgid.raw, data + offsetof(struct in6_pktinfo, ipi6_addr), 16);
	} else if (type == IPV6_FLOWINFO) {
		route->traffic_class = (uint8_t)(sv_get32(data) >> FLOW_LABEL_BITS);
		route->flow_label = sv_get32(data) & ((1U << FLOW_LABEL_BITS) - 1);
	} else if (type == IPV6_HOPLIMIT) {
		route->hop_limit = (uint8_t)int_at(data);
	}
}

/* Fills in the route. Returns the size of the packets in a train, or 0 for a plain datagram. */
static uint32_t read_controls(struct msghdr *message, struct sv_route *route)
{
	uint32_t packet_size = 0;

	for (struct cmsghdr *control = CMSG_FIRSTHDR(message); control;
	     control = CMSG_NXTHDR(message, control)) {
		if (control->cmsg_level == SOL_IP)
			read_ipv4_field(route, control->cmsg_type, CMSG_DATA(control));
		else if (control->cmsg_level == SOL_IPV6)
			read_ipv6_field(route, control->cmsg_type, CMSG_DATA(control));
		else if (control->cmsg_level == SOL_UDP && control->cmsg_type == UDP_GRO)
			packet_size = (uint32_t)int_at(CMSG_DATA(control));
	}
	return packet_size;
}

static SV_COLD void drop(struct sv_shard *shard, const struct sv_route *route,
			 enum sv_counter counter, const char *why)
{
	struct sv_gid_text from;
	struct sv_gid_text to;

	sv_count(shard, counter);
	sv_explain(&shard->device->log, SV_LOG_INFO, SV_CAUSE_BAD_PACKET,
		   "dropped a packet from %s to %s: %s", sv_gid_text(&route->sgid, &from),
		   sv_gid_text(&route->dgid, &to), why);
}

/* A group's socket takes nothing but that group. On lo, all of 127.0.0.0/8 is this host. */
static bool is_for_this_port(const struct sv_device *device, const union ibv_gid *gid)
{
	return sv_port_find_gid(&device->port, gid) >= 0 || sv_gid_is_multicast(gid) ||
	       (sv_udp_is_confined(device) && sv_gid_is_ipv4(gid) &&
		gid->raw[12] == IN_LOOPBACKNET);
}

static void take_packet(struct sv_udp_receiver *receiver, struct sv_envelope *envelope,
			const uint8_t *bth, uint32_t wire_size)
{
	struct sv_shard *shard = receiver->shard;
	struct sv_udp_arrival arrival;

	arrival.incoming = (struct sv_incoming){ .route = envelope->route };
	arrival.bth = bth;
	sv_count(shard, SV_COUNTER_UDP_RECEIVED_PACKETS);
	arrival.size = wire_size < SV_ICRC_SIZE ? 0 : wire_size - SV_ICRC_SIZE;
	arrival.incoming.payload = sv_packet_decode(&arrival.incoming.packet, bth, arrival.size);
	if (!arrival.incoming.payload)
		drop(shard, envelope->route, SV_COUNTER_MALFORMED,
		     "it is not RoCEv2, or is cut short");
	else if (!sv_icrc_check(&receiver->solver, envelope, bth, arrival.size))
		drop(shard, envelope->route, SV_COUNTER_BAD_ICRC, "its ICRC is wrong");
	else
		receiver->arrive(receiver, &arrival);
}

static void take_datagram(struct sv_udp_receiver *receiver, unsigned int index)
{
	const union sv_udp_address *from = &receiver->landings[index].from;
	struct sv_route route = { .sgid = sv_udp_gid_of(from) };
	struct sv_envelope envelope = { &route, sv_udp_port_of(from), 0 };
	uint32_t packet_size = read_controls(&receiver->messages[index].msg_hdr, &route);
	uint32_t left = receiver->messages[index].msg_len;
	const uint8_t *at = receiver->buffers[index];

	if (!is_for_this_port(receiver->device, &route.dgid)) {
		drop(receiver->shard, &route, SV_COUNTER_MISADDRESSED, "the port has no such GID");
		return;
	}
	/* The socket is a queue like a router's, and marks as one does. */
	if (receiver->nearly_full && (route.traffic_class & SV_ECN_MASK))
		route.traffic_class |= SV_ECN_CONGESTED;
	do {
		uint32_t size = packet_size ? SV_MIN(packet_size, left) : left;

		take_packet(receiver, &envelope, at, size);
		envelope.id++; /* The likeliest for the next packet of a train. */
		at += size;
		left -= size;
	} while (left);
}

static unsigned int read_batch(struct sv_udp_receiver *receiver, int fd)
{
	int saved = errno;
	long count =
		syscall(SYS_recvmmsg, fd, receiver->messages, SV_UDP_BATCH, MSG_DONTWAIT, NULL);

	receiver->nearly_full = count == SV_UDP_BATCH && sv_udp_is_nearly_full(fd);
	errno = saved;
	return count < 0 ? 0 : (unsigned int)count;
}

unsigned int sv_udp_receive(struct sv_udp_receiver *receiver, int fd)
{
	unsigned int count = read_batch(receiver, fd);

	for (unsigned int i = 0; i < count; i++) {
		take_datagram(receiver, i);
		rearm(receiver, i);
	}
	return count;
}

void sv_udp_drain(struct sv_udp_receiver *receiver, int fd)
{
	for (unsigned int batch = 0, count = 1; count && batch < MAX_DRAIN_BATCHES; batch++) {
		count = read_batch(receiver, fd);
		for (unsigned int i = 0; i < count; i++)
			rearm(receiver, i);
	}
}
