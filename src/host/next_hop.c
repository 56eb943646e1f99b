#include "host/next_hop.h"

#include <linux/neighbour.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <netinet/in.h>
#include <sys/ioctl.h>

#include "base/clock.h"
#include "base/compiler.h"
#include "base/descriptor.h"

#define FIRST_PAUSE (50 * SV_MICROSECOND)
#define LONGEST_PAUSE (20 * SV_MILLISECOND)

enum {
	DISCARD_PORT = 9,
	DEFAULT_HOP_LIMIT = 64,
	KNOWN_STATES =
		NUD_REACHABLE | NUD_STALE | NUD_DELAY | NUD_PROBE | NUD_NOARP | NUD_PERMANENT,
	NO_ANSWER = -1, /* In place of an errno: the question could not be put. */
};

struct request {
	struct nlmsghdr header;
	union {
		struct rtmsg route;
		struct ndmsg neighbour;
	};
	uint8_t attributes[3 * RTA_SPACE(sizeof(union ibv_gid))];
};

struct route_reply {
	struct sv_next_hop *hop;
	uint8_t type;
};

typedef void reply_reader(const struct nlmsghdr *reply, void *result);

static uint8_t family_of(const union ibv_gid *address)
{
	return sv_gid_is_ipv4(address) ? AF_INET : AF_INET6;
}

static int open_socket(int family, int protocol)
{
	return sv_fd_own((int)syscall(SYS_socket, family, SOCK_DGRAM | SOCK_CLOEXEC, protocol));
}

static void add_attribute(struct request *request, uint16_t type, const void *data, size_t size)
{
	const struct rtattr attribute = { (uint16_t)RTA_LENGTH(size), type };
	uint8_t *at = (uint8_t *)request + request->header.nlmsg_len;

	memcpy(at, &attribute, sizeof(attribute));
	memcpy(at + sizeof(attribute), data, size);
	request->header.nlmsg_len += RTA_SPACE(size);
}

static void add_address(struct request *request, uint16_t type, const union ibv_gid *address)
{
	size_t size = sv_gid_is_ipv4(address) ? 4 : 16;

	add_attribute(request, type, address->raw + 16 - size, size);
}

/* The kernel has made each part of its answer by the time that it is read. */
static int read_replies(int fd, reply_reader *read, void *result)
{
	_Alignas(struct nlmsghdr) uint8_t buffer[4096];

	for (;;) {
		ssize_t left = sv_fd_receive(fd, buffer, sizeof(buffer));

		if (left <= 0)
			return NO_ANSWER;
		for (const struct nlmsghdr *reply = (const void *)buffer; NLMSG_OK(reply, left);
		     reply = NLMSG_NEXT(reply, left)) {
			if (reply->nlmsg_type == NLMSG_ERROR)
				return -((const struct nlmsgerr *)NLMSG_DATA(reply))->error;
			if (reply->nlmsg_type == NLMSG_DONE)
				return 0;
			read(reply, result);
			if (!(reply->nlmsg_flags & NLM_F_MULTI))
				return 0;
		}
	}
}

/* Returns 0, the kernel's errno or NO_ANSWER. */
static int ask(const struct request *request, reply_reader *read, void *result)
{
	int saved = errno;
	int fd = open_socket(AF_NETLINK, NETLINK_ROUTE);
	int error = NO_ANSWER;

	if (fd >= 0 && sv_fd_send(fd, request, request->header.nlmsg_len) > 0)
		error = read_replies(fd, read, result);
	sv_fd_close(&fd);
	errno = saved;
	return error;
}

static void read_gateway(union ibv_gid *gateway, const uint8_t *address, size_t size)
{
	*gateway = (union ibv_gid){ .raw = { [10] = 0xff, 0xff } };
	if (size == 4 || size == 16)
		memcpy(gateway->raw + 16 - size, address, size);
}

static void read_metrics(struct sv_next_hop *hop, const struct rtattr *metrics)
{
	int left = (int)RTA_PAYLOAD(metrics);

	for (const struct rtattr *metric = RTA_DATA(metrics); RTA_OK(metric, left);
	     metric = RTA_NEXT(metric, left))
		if (metric->rta_type == RTAX_HOPLIMIT)
			hop->hop_limit = (uint8_t)(*(const uint32_t *)RTA_DATA(metric));
}

static void read_route(const struct nlmsghdr *reply, void *result)
{
	const size_t via_header = offsetof(struct rtvia, rtvia_addr);
	const struct rtmsg *route = NLMSG_DATA(reply);
	struct route_reply *found = result;
	int left = (int)RTM_PAYLOAD(reply);

	found->type = route->rtm_type;
	for (const struct rtattr *field = RTM_RTA(route); RTA_OK(field, left);
	     field = RTA_NEXT(field, left)) {
		const uint8_t *data = RTA_DATA(field);

		if (field->rta_type == RTA_OIF)
			memcpy(&found->hop->ifindex, data, sizeof(uint32_t));
		else if (field->rta_type == RTA_GATEWAY)
			read_gateway(&found->hop->address, data, RTA_PAYLOAD(field));
		else if (field->rta_type == RTA_VIA)
			read_gateway(&found->hop->address, data + via_header,
				     RTA_PAYLOAD(field) - via_header);
		else if (field->rta_type == RTA_METRICS)
			read_metrics(found->hop, field);
	}
}

static int ask_route(struct route_reply *found, const union ibv_gid *from, const union ibv_gid *to,
		     uint32_t ifindex)
{
	uint8_t bits = sv_gid_is_ipv4(to) ? 32 : 128;
	struct request request = {
		.header = { NLMSG_LENGTH(sizeof(struct rtmsg)), RTM_GETROUTE, NLM_F_REQUEST },
		.route = { family_of(to), .rtm_dst_len = bits, .rtm_src_len = from ? bits : 0 },
	};

	*found->hop = (struct sv_next_hop){ .address = *to };
	add_address(&request, RTA_DST, to);
	if (from)
		add_address(&request, RTA_SRC, from);
	if (ifindex)
		add_attribute(&request, RTA_OIF, &ifindex, sizeof(ifindex));
	return ask(&request, read_route, found);
}

bool sv_address_is_local(const union ibv_gid *address)
{
	struct sv_next_hop hop;
	struct route_reply found = { &hop, RTN_UNSPEC };

	return !ask_route(&found, NULL, address, 0) && found.type == RTN_LOCAL;
}

/* Loopback interfaces and tunnels have no link-layer addresses. */
static bool has_neighbours(int fd, uint32_t ifindex)
{
	struct ifreq interface = { .ifr_ifindex = (int)ifindex };

	return !ioctl(fd, SIOCGIFNAME, &interface) && !ioctl(fd, SIOCGIFFLAGS, &interface) &&
	       !(interface.ifr_flags & (IFF_NOARP | IFF_LOOPBACK | IFF_POINTOPOINT));
}

static uint8_t default_hop_limit(int fd, bool ipv4)
{
	int limit = DEFAULT_HOP_LIMIT;
	socklen_t size = sizeof(limit);

	getsockopt(fd, ipv4 ? SOL_IP : SOL_IPV6, ipv4 ? IP_TTL : IPV6_UNICAST_HOPS, &limit, &size);
	return (uint8_t)limit;
}

int sv_next_hop_find(struct sv_next_hop *hop, const struct sv_route *route, uint32_t ifindex)
{
	struct route_reply found = { hop, RTN_UNSPEC };
	bool local = ifindex && sv_address_is_local(&route->dgid);
	/* IPv6 takes an interface for a mere hint once it is given a source. */
	bool strict_ipv6 = ifindex && !sv_gid_is_ipv4(&route->dgid);
	int error = ask_route(&found, strict_ipv6 ? NULL : &route->sgid, &route->dgid,
			      local ? 0 : ifindex);

	if (error > 0 && strict_ipv6)
		error = ask_route(&found, &route->sgid, &route->dgid, ifindex);
	if (error > 0)
		return error;
	if (ifindex && found.type == RTN_UNICAST && hop->ifindex != ifindex)
		return ENETUNREACH;

	int saved = errno;
	int fd = open_socket(family_of(&route->dgid), 0);

	if (found.type != RTN_UNICAST || !has_neighbours(fd, hop->ifindex))
		hop->ifindex = 0;
	if (!hop->hop_limit)
		hop->hop_limit = default_hop_limit(fd, sv_gid_is_ipv4(&route->dgid));
	sv_fd_close(&fd);
	errno = saved;
	return 0;
}

static void gather_states(const struct nlmsghdr *reply, void *states)
{
	*(uint16_t *)states |= ((const struct ndmsg *)NLMSG_DATA(reply))->ndm_state;
}

bool sv_next_hop_is_resolved(const struct sv_next_hop *hop)
{
	uint16_t state = 0;
	struct request request = {
		.header = { NLMSG_LENGTH(sizeof(struct ndmsg)), RTM_GETNEIGH, NLM_F_REQUEST },
		.neighbour = { family_of(&hop->address), .ndm_ifindex = (int)hop->ifindex },
	};

	if (!hop->ifindex)
		return true;
	add_address(&request, NDA_DST, &hop->address);

	int error = ask(&request, gather_states, &state);

	/* Before Linux 5.0, one neighbour cannot be asked for. */
	return error ? error != ENOENT : state & KNOWN_STATES;
}

/* Only a packet makes the kernel ask on behalf of an ordinary user, so send it an empty one. */
void sv_next_hop_solicit(const struct sv_next_hop *hop)
{
	struct sockaddr_in ipv4 = { .sin_family = AF_INET, .sin_port = htons(DISCARD_PORT) };
	struct sockaddr_in6 ipv6 = { AF_INET6, htons(DISCARD_PORT), .sin6_scope_id = hop->ifindex };
	uint32_t interface = htonl(hop->ifindex);
	int flags = MSG_DONTWAIT | MSG_DONTROUTE;
	int saved = errno;
	int fd = open_socket(family_of(&hop->address), 0);

	if (sv_gid_is_ipv4(&hop->address)) {
		memcpy(&ipv4.sin_addr, hop->address.raw + 12, 4);
		setsockopt(fd, SOL_IP, IP_UNICAST_IF, &interface, sizeof(interface));
		syscall(SYS_sendto, fd, "", (size_t)0, flags, &ipv4, sizeof(ipv4));
	} else {
		memcpy(&ipv6.sin6_addr, hop->address.raw, 16);
		setsockopt(fd, SOL_IPV6, IPV6_UNICAST_IF, &interface, sizeof(interface));
		syscall(SYS_sendto, fd, "", (size_t)0, flags, &ipv6, sizeof(ipv6));
	}
	sv_fd_close(&fd);
	errno = saved;
}

bool sv_next_hop_resolve(const struct sv_next_hop *hop, uint64_t patience)
{
	if (sv_next_hop_is_resolved(hop))
		return true;

	uint64_t deadline = sv_now() + patience;
	uint64_t pause = FIRST_PAUSE;
	int saved = errno;

	sv_next_hop_solicit(hop);
	while (!sv_next_hop_is_resolved(hop)) {
		struct timespec duration = sv_timespec(pause);

		errno = saved;
		if (sv_now() >= deadline)
			return false;
		syscall(SYS_ppoll, NULL, 0, &duration, NULL, 0);
		pause = SV_MIN(2 * pause, LONGEST_PAUSE);
	}
	errno = saved;
	return true;
}

bool sv_next_hop_any_pending(void)
{
	uint16_t states = 0;
	const struct request request = {
		.header = { NLMSG_LENGTH(sizeof(struct ndmsg)), RTM_GETNEIGH,
			    NLM_F_REQUEST | NLM_F_DUMP },
	};

	ask(&request, gather_states, &states);
	return states & NUD_INCOMPLETE;
}
