/* Puts the peers of a scenario on two hosts: network namespaces joined by a veth pair. */
#ifndef TESTS_NET_HOSTS_H
#define TESTS_NET_HOSTS_H

#include "support/side.h"

#define NETDEV "net0"

/* Every host has these GIDs, and a link-local one after them. */
enum {
	GID_IPV4,
	GID_IPV6,
	GID_LINK_LOCAL
};

/*
 * Called by every peer before it opens the device. Even ranks share the host 10.88.0.1 and fd88::1,
 * odd ranks 10.88.0.2 and fd88::2, and all run as with `--netdev net0`.
 */
void join_hosts(int mtu);
/* Moves this peer to a host of its own that has only lo. */
void become_lone_host(void);

/* Runs a command on this peer's host; it must succeed. */
void shell(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Drops this share of the RoCE packets that arrive at this host; a train counts as one. */
void lose_packets(int percent);
void stop_losing_packets(void);
/* Makes this host's interface cut trains apart, as one without segmentation offload does. */
void send_no_trains(void);

/* One of this process's counters, as `softverbs status` shows it. */
uint64_t counter(const char *name);

union ibv_gid gid_from_text(const char *address);

#endif
