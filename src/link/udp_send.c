#include "link/udp_send.h"

#include <assert.h>
#include <netinet/udp.h>

#include "base/copy.h"
#include "base/descriptor.h"
#include "base/guard.h"
#include "base/hash.h"
#include "host/next_hop.h"
#include "link/udp_pool.h"
#include "link/udp_socket.h"
#include "packet/icrc.h"

enum {
	MAX_TRAIN_SIZE = 65535 - 40 - 8, /* What IP's length field leaves behind the headers. */
	MAX_TRAIN_PACKETS = 64,		 /* The limit of older kernels. */
	/* A burst's first packet, its last, and 240 of the smallest MTU. */
	MAX_TRAINS_PER_BURST = 7,
	/* Once this much waits, the receiver should have it to work on. */
	FLUSH_THRESHOLD = 64 * 1024,
};

/* A burst on its way into the buffer. */
struct loading {
	struct sv_udp_sender *sender;
	const struct sv_outgoing *outgoing;
	struct sv_udp_source *source;
	const struct iovec *piece;
	size_t piece_offset;
};

void sv_udp_sender_open(struct sv_udp_sender *sender, struct sv_shard *shard)
{
	sender->device = shard->device;
	sender->shard = shard;
	sender->sent = sender->count = sender->used = 0;
	sender->labels = sender->segments = true;
	sender->full = false;
	for (unsigned int kind = 0; kind < SV_UDP_SOURCE_KINDS; kind++)
		for (unsigned int i = 0; i < SV_UDP_POOL_SIZE; i++)
			sender->sources[kind][i].fd = -1;
}

void sv_udp_sender_close(struct sv_udp_sender *sender)
{
	for (unsigned int kind = 0; kind < SV_UDP_SOURCE_KINDS; kind++)
		for (unsigned int i = 0; i < SV_UDP_POOL_SIZE; i++)
			sv_fd_close(&sender->sources[kind][i].fd);
}

static SV_COLD void discard(struct sv_udp_sender *sender, const struct sv_route *route,
			    uint32_t packets, int error)
{
	struct sv_device *device = sender->device;
	struct sv_gid_text from;
	struct sv_gid_text to;
	enum sv_cause cause = error == EMSGSIZE ? SV_CAUSE_PACKET_TOO_BIG : SV_CAUSE_UNREACHABLE;
	/* A firewall or a full queue is ordinary loss. */
	bool loss = error == EPERM || error == ENOBUFS;

	sender->shard->counters[SV_COUNTER_SEND_DISCARDS] += packets;
	sv_explain(&device->log, loss ? SV_LOG_TRACE : SV_LOG_WARN, cause,
		   "cannot send from %s to %s on %s: %s", sv_gid_text(&route->sgid, &from),
		   sv_gid_text(&route->dgid, &to), device->port.netdev, strerror(error));
}

static SV_COLD void stop_segmenting(struct sv_udp_sender *sender)
{
	if (sender->segments)
		sv_log(&sender->device->log, SV_LOG_INFO,
		       "the kernel or %s lacks UDP_SEGMENT: packets go singly",
		       sender->device->port.netdev);
	sender->segments = false;
}

/* Sends the leading trains that share a socket. Returns how many, or -1 with errno. */
static int transmit(struct sv_udp_sender *sender, const struct sv_udp_train *trains,
		    unsigned int available)
{
	int sent = sv_udp_transmit(trains, available, sender->device->port.ifindex, sender->labels);

	for (int i = 0; i < SV_MIN(sent, (int)available); i++)
		sender->shard->counters[SV_COUNTER_UDP_SENT_PACKETS] += trains[i].packets;
	return sent;
}

static void seal(const struct sv_udp_train *train, uint16_t id, uint8_t *packet, uint32_t size)
{
	const struct sv_envelope envelope = { &train->route, train->source->port, id };

	sv_icrc_seal(&envelope, packet, size - SV_ICRC_SIZE);
	packet[size - 1] ^= train->corrupt;
}

/* Sends a train's first packets, each as a datagram of its own. Returns as transmit() does. */
static int transmit_singly(struct sv_udp_sender *sender, struct sv_udp_train *train)
{
	struct sv_udp_train singles[SV_UDP_MAX_TRAINS];
	unsigned int count = SV_MIN(train->packets, SV_UDP_MAX_TRAINS);

	assert(count > 0);
	for (unsigned int i = 0; i < count; i++) {
		uint32_t before = i * train->packet_size;

		singles[i] = *train;
		singles[i].bytes += before;
		singles[i].size = SV_MIN(train->packet_size, train->size - before);
		singles[i].packets = 1;
		seal(train, 0, singles[i].bytes, singles[i].size);
	}

	int sent = transmit(sender, singles, count);

	if (sent < 0)
		return -1;
	if (sent == train->packets)
		return 1;
	train->bytes += (uint32_t)sent * train->packet_size;
	train->size -= (uint32_t)sent * train->packet_size;
	train->packets -= (uint16_t)sent;
	return 0;
}

/* The kernel does not say what it dislikes in a datagram: try it plainer, and learn from that. */
static SV_COLD int transmit_plainer(struct sv_udp_sender *sender, struct sv_udp_train *train)
{
	int sent = -1;

	if (sender->labels && train->route.flow_label && !sv_route_is_ipv4(&train->route)) {
		sender->labels = false;
		sent = transmit(sender, train, 1);
		sender->labels = sent < 0;
	}
	if (sent < 0 && train->packets > 1) {
		sent = transmit_singly(sender, train);
		if (sent >= 0)
			stop_segmenting(sender);
	}
	return sent;
}

static void seal_again(const struct sv_udp_train *train)
{
	for (uint16_t i = 0; i < train->packets; i++) {
		uint32_t before = (uint32_t)i * train->packet_size;

		seal(train, i, train->bytes + before,
		     SV_MIN(train->packet_size, train->size - before));
	}
}

/*
 * Packets for a host that answers no ARP stay charged to their socket for seconds, and would keep
 * out those for live hosts. Leave that socket to them. False if it is full for another reason.
 */
static SV_COLD bool replace_clogged(struct sv_udp_sender *sender, struct sv_udp_source *source)
{
	struct sv_udp_source fresh;

	if (!sv_next_hop_any_pending() ||
	    !sv_udp_source_open(&fresh, &sender->trains[sender->sent].route, source->netdev))
		return false;
	sv_fd_close(&source->fd);
	*source = fresh;
	for (unsigned int i = sender->sent; i < sender->count; i++)
		if (sender->trains[i].source == source)
			seal_again(&sender->trains[i]);
	return true;
}

/* Makes some progress with the waiting trains. False if the socket is full. */
static bool advance(struct sv_udp_sender *sender)
{
	struct sv_udp_train *train = &sender->trains[sender->sent];
	int sent = sender->segments ? transmit(sender, train, sender->count - sender->sent)
				    : transmit_singly(sender, train);

	if (sv_unlikely(sent < 0) && sender->segments && (errno == EINVAL || errno == EIO))
		sent = transmit_plainer(sender, train);
	if (sv_unlikely(sent < 0)) {
		if (errno == EAGAIN) {
			bool replaced = !sender->full && replace_clogged(sender, train->source);

			sender->full = true;
			return replaced;
		}
		discard(sender, &train->route, train->packets, errno);
		sent = 1;
	}
	sender->full = false;
	sender->sent += (unsigned int)sent;
	return true;
}

bool sv_udp_flush(struct sv_udp_sender *sender)
{
	if (!sender->count)
		return true;

	int saved = errno;

	while (sender->sent < sender->count && advance(sender))
		;
	errno = saved;
	if (sender->sent < sender->count)
		return false;
	sender->sent = sender->count = sender->used = 0;
	return true;
}

static bool can_follow(const struct sv_udp_train *train, const struct loading *loading,
		       uint32_t size)
{
	return size <= train->packet_size && train->source == loading->source && !train->corrupt &&
	       !(loading->outgoing->packet.flags & SV_PACKET_CORRUPT) &&
	       train->size == (uint32_t)train->packets * train->packet_size &&
	       train->packets < MAX_TRAIN_PACKETS && train->size + size <= MAX_TRAIN_SIZE &&
	       memcmp(&train->route, loading->outgoing->route, sizeof(train->route)) == 0;
}

/* The train that a packet of `size` bytes will end. */
static struct sv_udp_train *train_for(const struct loading *loading, uint32_t size)
{
	struct sv_udp_sender *sender = loading->sender;

	if (sender->count && can_follow(&sender->trains[sender->count - 1], loading, size))
		return &sender->trains[sender->count - 1];
	sender->trains[sender->count] = (struct sv_udp_train){
		.route = *loading->outgoing->route,
		.source = loading->source,
		.bytes = sender->buffer + sender->used,
		.packet_size = (uint16_t)size,
		.corrupt = loading->outgoing->packet.flags & SV_PACKET_CORRUPT,
	};
	return &sender->trains[sender->count++];
}

static void load_payload(struct loading *loading, uint8_t *to, size_t size)
{
	while (size) {
		const struct iovec *piece = loading->piece;
		size_t part = SV_MIN(size, piece->iov_len - loading->piece_offset);

		if (piece->iov_base == SV_IOV_VOID)
			memset(to, 0, part);
		else if (part)
			sv_copy(to, (const uint8_t *)piece->iov_base + loading->piece_offset, part);
		to += part;
		size -= part;
		loading->piece_offset += part;
		if (loading->piece_offset == piece->iov_len) {
			loading->piece++;
			loading->piece_offset = 0;
		}
	}
}

static void load_packet(struct loading *loading, const struct sv_packet *packet)
{
	struct sv_udp_sender *sender = loading->sender;
	uint32_t size = sv_packet_wire_size(packet);
	struct sv_udp_train *train = train_for(loading, size);
	uint8_t *bth = sender->buffer + sender->used;
	uint8_t *payload = bth + sv_packet_write_headers(packet, bth);

	load_payload(loading, payload, packet->length);
	memset(payload + packet->length, 0, SV_ICRC_SIZE); /* Covers the padding. */
	if (sender->segments)
		seal(train, train->packets, bth, size);
	train->packets++;
	train->size += size;
	sender->used += size;
}

static void load_burst(void *argument)
{
	struct loading *loading = argument;
	const struct sv_packet *burst = &loading->outgoing->packet;
	uint32_t count = sv_packet_count(burst);

	for (uint32_t i = 0; i < count; i++) {
		struct sv_packet packet = sv_packet_slice(burst, i, 1);

		packet.flags |= sv_packet_migration_flag(&packet);
		load_packet(loading, &packet);
	}
}

/* Leaves the trains as they were if the payload cannot be read. */
static bool load_guarded(struct loading *loading)
{
	struct sv_udp_sender *sender = loading->sender;
	unsigned int count = sender->count;
	uint32_t used = sender->used;
	struct sv_udp_train *last = &sender->trains[count ? count - 1 : 0];
	uint16_t last_packets = last->packets;
	uint32_t last_size = last->size;

	if (sv_guard_run(load_burst, loading))
		return true;
	last->packets = last_packets;
	last->size = last_size;
	sender->count = count;
	sender->used = used;
	return false;
}

static bool has_room(const struct sv_udp_sender *sender, const struct sv_packet *burst)
{
	uint32_t overhead = sv_packet_count(burst) * (SV_MAX_HEADER_SIZE + 2 * SV_ICRC_SIZE);

	return sender->count + MAX_TRAINS_PER_BURST <= SV_UDP_MAX_TRAINS &&
	       sender->used + burst->length + overhead <= sizeof(sender->buffer);
}

static bool is_on_this_host(const struct sv_device *device, const union ibv_gid *gid)
{
	return (sv_gid_is_ipv4(gid) && gid->raw[12] == IN_LOOPBACKNET) ||
	       sv_gid_is_multicast(gid) || sv_port_find_gid(&device->port, gid) >= 0;
}

/* The host's own addresses are reached through lo, whichever interface has them. */
static bool leaves_by_netdev(struct sv_udp_sender *sender, const union ibv_gid *address)
{
	if (!sv_udp_named_interface(sender->device))
		return false;

	struct sv_udp_destination *known = &sender->destinations[sv_hash(address->raw + 12, 4) %
								 SV_COUNT_OF(sender->destinations)];

	if (sv_unlikely(!sv_gid_equal(&known->address, address)))
		*known = (struct sv_udp_destination){ *address, !sv_address_is_local(address) };
	return known->remote;
}

static struct sv_udp_source *open_source(struct sv_udp_sender *sender, const struct sv_route *route,
					 unsigned int index)
{
	bool bound = leaves_by_netdev(sender, &route->dgid);
	struct sv_udp_source *sources =
		sender->sources[(sv_gid_is_ipv4(&route->dgid) ? SV_UDP_SOURCE_IPV4 : 0) |
				(bound ? SV_UDP_SOURCE_BOUND : 0)];

	if (sv_likely(sources[index].fd >= 0))
		return &sources[index];
	if (sv_udp_source_open(&sources[index], route,
			       bound ? sender->device->port.netdev : NULL)) {
		/* An older kernel would ignore the request, and send a train as one packet. */
		if (!sv_udp_set_option(sources[index].fd, SOL_UDP, UDP_SEGMENT, 0))
			stop_segmenting(sender);
		return &sources[index];
	}
	/* With no descriptor left, share a port. */
	for (unsigned int i = 0; i < SV_UDP_POOL_SIZE; i++)
		if (sources[i].fd >= 0)
			return &sources[i];
	return NULL;
}

/* The socket for a packet, or NULL if it had to be discarded. */
static struct sv_udp_source *source_for(struct sv_udp_sender *sender,
					const struct sv_outgoing *outgoing)
{
	const struct sv_route *route = outgoing->route;
	struct sv_udp_source *source = NULL;
	int saved = errno;

	if (sv_gid_is_ipv4(&route->dgid) != sv_gid_is_ipv4(&route->sgid))
		errno = EAFNOSUPPORT;
	else if (sv_udp_is_confined(sender->device) &&
		 !is_on_this_host(sender->device, &route->dgid))
		errno = ENETUNREACH;
	else
		source = open_source(sender, route, sv_udp_pool_index(outgoing->packet.dest_qp));
	if (!source)
		discard(sender, route, sv_packet_count(&outgoing->packet), errno);
	errno = saved;
	return source;
}

enum sv_send_result sv_udp_send(struct sv_udp_sender *sender, const struct sv_outgoing *outgoing)
{
	if (!has_room(sender, &outgoing->packet) && !sv_udp_flush(sender))
		return SV_SEND_FULL;

	struct loading loading = { sender, outgoing, source_for(sender, outgoing), outgoing->iov,
				   0 };

	if (!loading.source)
		return SV_SEND_DONE;
	if (!outgoing->may_fault)
		load_burst(&loading);
	else if (!load_guarded(&loading))
		return SV_SEND_FAULT;
	/* The rest of a message would share this train. */
	if (sender->used >= FLUSH_THRESHOLD && (sv_packet_flags(&outgoing->packet) & SV_IS_LAST))
		sv_udp_flush(sender);
	return SV_SEND_DONE;
}
