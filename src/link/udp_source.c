#include "link/udp_source.h"

#include <netinet/udp.h>

#include "base/descriptor.h"
#include "link/udp_socket.h"

enum {
	DEFAULT_HOP_LIMIT = 64,
	FLOW_LABEL_MASK = 0xfffff,
	TRAINS_TO_BECOME_USUAL = 8,
	SEND_FLAGS = MSG_DONTWAIT | MSG_NOSIGNAL,
};

/* What a message header points at. */
struct datagram {
	union sv_udp_address to;
	struct iovec body;
	union {
		size_t align;
		char room[CMSG_SPACE(sizeof(struct in6_pktinfo)) + 4 * CMSG_SPACE(sizeof(int))];
	} control;
};

/* Programs often leave it at zero, which IP does not allow. */
static uint32_t hop_limit_of(const struct sv_route *route)
{
	return route->hop_limit ? route->hop_limit : DEFAULT_HOP_LIMIT;
}

static bool make_usual(struct sv_udp_source *source, const struct sv_route *route)
{
	source->usual.traffic_class = route->traffic_class;
	source->usual.hop_limit = route->hop_limit;
	source->unusual = 0;
	return sv_udp_set_option(source->fd, SOL_IP, IP_TOS, route->traffic_class) &&
	       sv_udp_set_option(source->fd, SOL_IP, IP_TTL, (int)hop_limit_of(route));
}

static void follow_usage(struct sv_udp_source *source, const struct sv_route *route)
{
	if (route->traffic_class == source->usual.traffic_class &&
	    route->hop_limit == source->usual.hop_limit)
		source->unusual = 0;
	else if (sv_route_is_ipv4(route) && ++source->unusual == TRAINS_TO_BECOME_USUAL)
		make_usual(source, route);
}

bool sv_udp_source_open(struct sv_udp_source *source, const struct sv_route *route,
			const char *netdev)
{
	union sv_udp_address address = { .ipv6.sin6_family = AF_INET6 };
	bool ipv4 = sv_gid_is_ipv4(&route->sgid);

	if (ipv4)
		address = sv_udp_address_of(&route->sgid, 0, 0);
	source->fd = sv_udp_open_sender(&address, netdev);
	source->port = sv_udp_port_of(&address);
	source->netdev = netdev;
	source->usual = *route;
	if (source->fd >= 0 && ipv4 && !make_usual(source, route))
		sv_fd_close(&source->fd);
	return source->fd >= 0;
}

static void add_control(struct msghdr *message, int level, int type, const void *data, size_t size)
{
	struct cmsghdr header = { .cmsg_len = CMSG_LEN(size),
				  .cmsg_level = level,
				  .cmsg_type = type };
	char *at = (char *)message->msg_control + message->msg_controllen;

	memset(at, 0, CMSG_SPACE(size));
	memcpy(at, &header, sizeof(header));
	memcpy(at + CMSG_LEN(0), data, size);
	message->msg_controllen += CMSG_SPACE(size);
}

static void add_field(struct msghdr *message, int level, int type, uint32_t value)
{
	add_control(message, level, type, &value, sizeof(value));
}

/* The routing table knows nothing of groups, so they need to be given an interface. */
static void add_ipv4_header(struct msghdr *message, const struct sv_route *route,
			    const struct sv_route *usual, uint32_t ifindex)
{
	bool multicast = sv_gid_is_multicast(&route->dgid);

	if (multicast || !sv_gid_equal(&route->sgid, &usual->sgid)) {
		struct in_pktinfo from = { .ipi_ifindex = multicast ? (int)ifindex : 0 };

		memcpy(&from.ipi_spec_dst, route->sgid.raw + 12, 4);
		add_control(message, SOL_IP, IP_PKTINFO, &from, sizeof(from));
	}
	if (route->traffic_class != usual->traffic_class)
		add_field(message, SOL_IP, IP_TOS, route->traffic_class);
	if (multicast || route->hop_limit != usual->hop_limit)
		add_field(message, SOL_IP, IP_TTL, hop_limit_of(route));
}

static void add_ipv6_header(struct msghdr *message, const struct sv_route *route, uint32_t ifindex,
			    bool labels)
{
	struct in6_pktinfo from = { 0 };

	memcpy(&from.ipi6_addr, route->sgid.raw, 16);
	if (sv_gid_is_multicast(&route->dgid) || IN6_IS_ADDR_LINKLOCAL(&from.ipi6_addr))
		from.ipi6_ifindex = ifindex;
	add_control(message, SOL_IPV6, IPV6_PKTINFO, &from, sizeof(from));
	add_field(message, SOL_IPV6, IPV6_HOPLIMIT, hop_limit_of(route));
	if (route->traffic_class)
		add_field(message, SOL_IPV6, IPV6_TCLASS, route->traffic_class);
	if (route->flow_label && labels)
		add_field(message, SOL_IPV6, IPV6_FLOWINFO,
			  htonl(route->flow_label & FLOW_LABEL_MASK));
}

static void describe(struct msghdr *message, struct datagram *datagram,
		     const struct sv_udp_train *train, uint32_t ifindex, bool labels)
{
	datagram->to = sv_udp_address_of(&train->route.dgid, SV_ROCE_PORT, ifindex);
	datagram->body = (struct iovec){ train->bytes, train->size };
	*message = (struct msghdr){
		.msg_name = &datagram->to,
		.msg_namelen = sv_udp_address_size(&datagram->to),
		.msg_iov = &datagram->body,
		.msg_iovlen = 1,
		.msg_control = &datagram->control,
	};
	if (datagram->to.any.sa_family == AF_INET)
		add_ipv4_header(message, &train->route, &train->source->usual, ifindex);
	else
		add_ipv6_header(message, &train->route, ifindex, labels);
	if (train->packets > 1)
		add_control(message, SOL_UDP, UDP_SEGMENT, &train->packet_size, sizeof(uint16_t));
}

int sv_udp_transmit(const struct sv_udp_train *trains, unsigned int count, uint32_t ifindex,
		    bool labels)
{
	struct datagram datagrams[SV_UDP_MAX_TRAINS];
	struct mmsghdr messages[SV_UDP_MAX_TRAINS];
	const struct msghdr *first = &messages[0].msg_hdr;
	unsigned int taken = 0;

	follow_usage(trains->source, &trains->route);
	do {
		describe(&messages[taken].msg_hdr, &datagrams[taken], &trains[taken], ifindex,
			 labels);
	} while (++taken < count && trains[taken].source == trains->source);
	if (taken > 1 || first->msg_controllen)
		return (int)syscall(SYS_sendmmsg, trains->source->fd, messages, taken, SEND_FLAGS);

	/* The plainest call is the quickest. */
	long size = syscall(SYS_sendto, trains->source->fd, trains->bytes, (size_t)trains->size,
			    SEND_FLAGS, first->msg_name, first->msg_namelen);

	return size < 0 ? -1 : 1;
}
