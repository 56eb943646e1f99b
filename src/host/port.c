#include "host/port.h"

#include <endian.h>
#include <ifaddrs.h>
#include <net/if_arp.h>
#include <netinet/in.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>

#include "base/descriptor.h"
#include "base/hash.h"
#include "packet/route.h"

#define LOOPBACK "lo"

/* IPv6, UDP, BTH, XRCETH, AtomicETH and ICRC: what Linux leaves room for around a payload. */
#define HEADER_ROOM (40 + 8 + 12 + 4 + 28 + 4)

static const union ibv_gid localhost = { .raw = { [10] = 0xff, 0xff, 127, 0, 0, 1 } };

/* The order in which addresses enter the table. */
enum rank {
	RANK_IPV4,
	RANK_IPV6,
	RANK_LINK_LOCAL,
	RANK_COUNT
};

/* The addresses that belong in the table, best first. */
struct addresses {
	union ibv_gid gids[SV_MAX_GIDS - 1];
	int count;
};

static bool gid_of(const struct ifaddrs *entry, union ibv_gid *gid)
{
	const void *address = entry->ifa_addr;

	if (address && entry->ifa_addr->sa_family == AF_INET) {
		*gid = localhost;
		memcpy(&gid->raw[12], &((const struct sockaddr_in *)address)->sin_addr, 4);
		return true;
	}
	if (address && entry->ifa_addr->sa_family == AF_INET6) {
		memcpy(gid->raw, &((const struct sockaddr_in6 *)address)->sin6_addr, 16);
		return true;
	}
	return false;
}

static enum rank rank_of(const union ibv_gid *gid)
{
	if (sv_gid_is_ipv4(gid))
		return RANK_IPV4;
	return gid->raw[0] == 0xfe && (gid->raw[1] & 0xc0) == 0x80 ? RANK_LINK_LOCAL : RANK_IPV6;
}

/* An IPv4 address may carry a label, such as eth0:1, in place of its interface's name. */
static int name_length(const struct ifaddrs *entry)
{
	return (int)strcspn(entry->ifa_name, ":");
}

static bool is_on(const struct ifaddrs *entry, const char *netdev)
{
	size_t length = (size_t)name_length(entry);

	return strlen(netdev) == length && memcmp(entry->ifa_name, netdev, length) == 0;
}

/* Linux answers to every address in the subnet of an IPv4 address on a loopback interface. */
static bool answers_to(const struct ifaddrs *entry, const union ibv_gid *wanted)
{
	const struct sockaddr_in *netmask = (const void *)entry->ifa_netmask;
	union ibv_gid gid;
	uint32_t ours;
	uint32_t theirs;

	if (!gid_of(entry, &gid))
		return false;
	if (!(entry->ifa_flags & IFF_LOOPBACK) || !netmask || !sv_gid_is_ipv4(&gid) ||
	    !sv_gid_is_ipv4(wanted))
		return sv_gid_equal(&gid, wanted);
	memcpy(&ours, &gid.raw[12], sizeof(ours));
	memcpy(&theirs, &wanted->raw[12], sizeof(theirs));
	return !((ours ^ theirs) & netmask->sin_addr.s_addr);
}

static bool contains(const struct addresses *addresses, const union ibv_gid *gid)
{
	for (int i = 0; i < addresses->count; i++)
		if (sv_gid_equal(&addresses->gids[i], gid))
			return true;
	return false;
}

static void add(struct addresses *addresses, const union ibv_gid *gid)
{
	if (addresses->count < (int)SV_COUNT_OF(addresses->gids) && !contains(addresses, gid))
		addresses->gids[addresses->count++] = *gid;
}

/* Those of one interface, or with NULL those of all, whose rank is below `limit`. */
static void add_all(struct addresses *addresses, const struct ifaddrs *list, const char *netdev,
		    enum rank limit)
{
	union ibv_gid gid;

	for (enum rank rank = 0; rank < limit; rank++)
		for (const struct ifaddrs *entry = list; entry; entry = entry->ifa_next)
			if (gid_of(entry, &gid) && rank_of(&gid) == rank &&
			    (!netdev || is_on(entry, netdev)))
				add(addresses, &gid);
}

static void enter(struct sv_port *port, int length, const union ibv_gid *gid, bool roce_v1)
{
	struct sv_gid_entry *vacant = NULL;

	for (int i = SV_MIN(length, SV_MAX_GIDS - 1) - 1; i >= 0; i--) {
		struct sv_gid_entry *entry = &port->gids[i];

		if (!entry->valid)
			vacant = entry;
		else if (entry->roce_v1 == roce_v1 && sv_gid_equal(&entry->gid, gid))
			return;
	}
	if (vacant)
		*vacant = (struct sv_gid_entry){ .gid = *gid, .valid = true, .roce_v1 = roce_v1 };
}

static bool has_mlx5_layout(const struct sv_config *config)
{
	return config->gid_layout == SV_GID_LAYOUT_MLX5 &&
	       config->port.link_layer == IBV_LINK_LAYER_ETHERNET;
}

static void update_table(struct sv_port *port, const struct addresses *addresses,
			 const struct sv_config *config)
{
	int length = config->port.gid_tbl_len;
	bool pairs = has_mlx5_layout(config) && length > 1;

	if (pairs)
		length = SV_MIN(length, SV_MAX_GIDS - 1) & ~1;
	for (int i = 0; i < SV_MAX_GIDS; i++)
		if (!contains(addresses, &port->gids[i].gid))
			memset(&port->gids[i], 0, sizeof(port->gids[i]));
	for (int i = 0; i < addresses->count; i++) {
		if (pairs)
			enter(port, length, &addresses->gids[i], true);
		enter(port, length, &addresses->gids[i], false);
	}
}

static bool find_netdev_of_addr(struct sv_port *port, const struct sv_config *config,
				const struct ifaddrs *list, struct sv_reason *reason)
{
	struct sv_gid_text text;

	for (const struct ifaddrs *entry = list; entry; entry = entry->ifa_next)
		if (answers_to(entry, &config->addr) &&
		    (!config->netdev[0] || is_on(entry, config->netdev))) {
			(void)snprintf(port->netdev, sizeof(port->netdev), "%.*s",
				       name_length(entry), entry->ifa_name);
			return true;
		}
	return sv_misconfigured(reason, "%s is not an address of %s; `ip address` lists them",
				sv_gid_text(&config->addr, &text),
				config->netdev[0] ? config->netdev : "this host");
}

static bool refuse_netdev(const char *netdev, const struct ifaddrs *list, struct sv_reason *reason)
{
	char names[100] = "";
	size_t used = 0;

	for (; list && used + IF_NAMESIZE + 2 < sizeof(names); list = list->ifa_next)
		if (!list->ifa_addr || list->ifa_addr->sa_family == AF_PACKET)
			used += (size_t)snprintf(names + used, sizeof(names) - used, "%s%s",
						 used ? ", " : "", list->ifa_name);
	return sv_misconfigured(reason,
				"there is no interface '%s'; `ip link` lists this host's: %s",
				netdev, names);
}

static enum ibv_mtu largest_mtu_within(int bytes)
{
	enum ibv_mtu mtu = IBV_MTU_4096;

	while (mtu > IBV_MTU_256 && (128 << mtu) + HEADER_ROOM > bytes)
		mtu--;
	return mtu;
}

/* The modified EUI-64 that RoCE devices make of their MAC address, which VLANs have in common. */
static __be64 guid_of_mac(const uint8_t mac[6], unsigned int device)
{
	const uint8_t bytes[] = { mac[0] ^ 2,	 mac[1], mac[2], 0xff,
				  0xfe - device, mac[3], mac[4], mac[5] };
	__be64 guid;

	memcpy(&guid, bytes, sizeof(guid));
	return guid;
}

static __be64 guid_of_address(const union ibv_gid *gid)
{
	return htobe64(UINT64_C(0x02) << 56 | sv_hash(gid->raw, sizeof(gid->raw)) >> 8);
}

/* These requests work on a socket of any family. */
static bool query_netdev(struct sv_port *port, int fd, const struct sv_config *config)
{
	struct ifreq request = { 0 };

	memcpy(request.ifr_name, port->netdev, sizeof(request.ifr_name));
	if (strchr(port->netdev, ':') || ioctl(fd, SIOCGIFINDEX, &request) < 0)
		return false;
	port->ifindex = (uint32_t)request.ifr_ifindex;
	port->active = ioctl(fd, SIOCGIFFLAGS, &request) == 0 && (request.ifr_flags & IFF_UP) &&
		       (request.ifr_flags & IFF_RUNNING);
	if (ioctl(fd, SIOCGIFMTU, &request) == 0)
		port->active_mtu = SV_MIN(port->active_mtu, largest_mtu_within(request.ifr_mtu));
	if (!port->guid && !config->has_addr && ioctl(fd, SIOCGIFHWADDR, &request) == 0 &&
	    request.ifr_hwaddr.sa_family == ARPHRD_ETHER)
		port->guid =
			guid_of_mac((const uint8_t *)request.ifr_hwaddr.sa_data, config->index);
	return true;
}

static bool read_netdev(struct sv_port *port, const struct sv_config *config,
			const struct ifaddrs *list, struct sv_reason *reason)
{
	int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);

	if (fd < 0)
		return sv_because(reason, SV_CAUSE_SYSTEM, "cannot query %s: %m", port->netdev);

	bool found = query_netdev(port, fd, config);

	sv_fd_close(&fd);
	return found || refuse_netdev(port->netdev, list, reason);
}

/* The first link-local address, or else the one that RoCE devices make of their GUID. */
static union ibv_gid default_gid(const struct addresses *addresses, __be64 guid)
{
	union ibv_gid gid = { .raw = { 0xfe, 0x80 } };

	for (int i = 0; i < addresses->count; i++)
		if (rank_of(&addresses->gids[i]) == RANK_LINK_LOCAL)
			return addresses->gids[i];
	gid.global.interface_id = guid;
	return gid;
}

static bool is_of_another_device(const struct sv_config *config, const union ibv_gid *gid)
{
	for (unsigned int i = 0; i < config->device_count; i++)
		if (i != config->index && config->identities[i].has_addr &&
		    sv_gid_equal(&config->identities[i].addr, gid))
			return true;
	return false;
}

static void arrange(struct sv_port *port, const struct sv_config *config,
		    const struct addresses *found)
{
	const union ibv_gid link_local = default_gid(found, port->guid);
	struct addresses table = { 0 };

	if (has_mlx5_layout(config))
		add(&table, &link_local);
	for (int i = 0; i < found->count; i++)
		if (!is_of_another_device(config, &found->gids[i]))
			add(&table, &found->gids[i]);
	/* libfabric offers no connections on a port with only lo's addresses. */
	if (!config->network)
		add(&table, &link_local);
	update_table(port, &table, config);
}

static bool shape(struct sv_port *port, const struct sv_config *config, const struct ifaddrs *list,
		  struct sv_reason *reason)
{
	const union ibv_gid loopback = sv_loopback_of_device(config->index);
	struct addresses addresses = { .gids = { loopback } };

	(void)snprintf(port->netdev, sizeof(port->netdev), "%s",
		       config->netdev[0] ? config->netdev : LOOPBACK);
	port->active_mtu = config->port.active_mtu;
	if (config->has_addr && !find_netdev_of_addr(port, config, list, reason))
		return false;
	if (config->network && !read_netdev(port, config, list, reason))
		return false;

	if (config->has_addr) {
		add(&addresses, &config->addr);
	} else if (config->network) {
		add_all(&addresses, list, port->netdev, RANK_COUNT);
		/* Through lo, --no-shm reaches the host's other addresses too, if they need no
		 * scope. */
		if (!config->netdev[0])
			add_all(&addresses, list, NULL, RANK_LINK_LOCAL);
	} else {
		port->ifindex = 1; /* Linux gives it to lo in every namespace. */
		port->active = true;
		add(&addresses, &loopback);
		add_all(&addresses, list, NULL, RANK_COUNT);
	}
	if (!port->guid)
		port->guid = guid_of_address(&addresses.gids[0]);
	arrange(port, config, &addresses);
	return true;
}

/* With the network off, the host's addresses are the first device's. */
static bool uses_interfaces(const struct sv_config *config)
{
	return config->network || config->index == 0;
}

bool sv_port_read(struct sv_port *port, const struct sv_config *config, struct sv_reason *reason)
{
	struct sv_port fresh = *port;
	struct ifaddrs *list = NULL;
	int cancel_state;
	bool done;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	/* Shared memory needs no interface, so it works where a sandbox forbids netlink. */
	if (uses_interfaces(config) && getifaddrs(&list) < 0 && config->network)
		done = sv_because(reason, SV_CAUSE_SYSTEM, "cannot list the interfaces: %m");
	else
		done = shape(&fresh, config, list, reason);
	if (list)
		freeifaddrs(list);
	pthread_setcancelstate(cancel_state, NULL);
	if (done)
		*port = fresh;
	return done;
}

__be64 sv_port_node_guid(const struct sv_port *port, const struct sv_config *config)
{
	__be64 guid = config->device.orig_attr.node_guid;

	return guid ? guid : port->guid;
}

__be64 sv_port_system_guid(const struct sv_port *port, const struct sv_config *config)
{
	__be64 guid = config->device.orig_attr.sys_image_guid;

	return guid ? guid : port->guid;
}

enum ibv_gid_type sv_port_gid_type(const struct sv_port *port, const struct sv_config *config,
				   unsigned int index)
{
	if (config->port.link_layer != IBV_LINK_LAYER_ETHERNET)
		return IBV_GID_TYPE_IB;
	return port->gids[index].roce_v1 ? IBV_GID_TYPE_ROCE_V1 : IBV_GID_TYPE_ROCE_V2;
}

const union ibv_gid *sv_port_address(const struct sv_port *port)
{
	for (int i = 0; i < SV_MAX_GIDS; i++)
		if (port->gids[i].valid && rank_of(&port->gids[i].gid) != RANK_LINK_LOCAL)
			return &port->gids[i].gid;
	return &port->gids[0].gid;
}

int sv_port_find_gid(const struct sv_port *port, const union ibv_gid *gid)
{
	for (int i = 0; i < SV_MAX_GIDS; i++)
		if (port->gids[i].valid && !port->gids[i].roce_v1 &&
		    sv_gid_equal(&port->gids[i].gid, gid))
			return i;
	return -1;
}

unsigned int sv_port_device_of_gid(const union ibv_gid *gid)
{
	if (rank_of(gid) != RANK_LINK_LOCAL)
		return sv_device_of_loopback(gid);
	for (unsigned int index = 1; index < SV_MAX_DEVICES; index++) {
		const union ibv_gid loopback = sv_loopback_of_device(index);

		if (gid->global.interface_id == guid_of_address(&loopback))
			return index;
	}
	return 0;
}
