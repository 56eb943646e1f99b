#include "net/hosts.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void shell(const char *format, ...)
{
	char command[1024] = "set -e; ";
	size_t prefix = strlen(command);
	va_list arguments;

	va_start(arguments, format);
	(void)vsnprintf(command + prefix, sizeof(command) - prefix, format, arguments);
	va_end(arguments);
	if (system(command))
		peer_fail("the command failed: %s", command);
}

void become_lone_host(void)
{
	if (unshare(CLONE_NEWNET))
		peer_skip("network namespaces are forbidden here");
	shell("ip link set lo up");
}

static void move_to_host_of(int rank)
{
	char path[64];

	(void)snprintf(path, sizeof(path), "/proc/%d/ns/net", peer_pid(rank));

	int fd = open(path, O_RDONLY | O_CLOEXEC);

	assert_int_equal(setns(fd, CLONE_NEWNET), 0);
	close(fd);
}

static void configure(int number, int mtu)
{
	shell("ip link set " NETDEV " mtu %d addrgenmode none up;"
	      "ip addr add 10.88.0.%d/24 dev " NETDEV ";"
	      "ip addr add fd88::%d/64 dev " NETDEV " nodad;"
	      "ip addr add fe80::%d/64 dev " NETDEV " nodad",
	      mtu, number, number, number);
}

void join_hosts(int mtu)
{
	int rank = peer_rank();

	if (rank < 2)
		become_lone_host();
	barrier();
	if (rank == 0)
		shell("ip link add " NETDEV " type veth peer name " NETDEV " netns %d",
		      peer_pid(1));
	barrier();
	if (rank < 2)
		configure(rank + 1, mtu);
	else
		move_to_host_of(rank % 2);
	barrier();
	shell("until ip link show " NETDEV " | grep -q 'state UP'; do sleep 0.01; done");
	setenv("SOFTVERBS_NETDEV", NETDEV, 1);
	barrier();
}

void lose_packets(int percent)
{
	shell("nft 'add table inet loss;"
	      " add chain inet loss input { type filter hook input priority 0; };"
	      " add rule inet loss input udp dport 4791 numgen random mod 100 <= %d drop'",
	      percent - 1);
}

void stop_losing_packets(void)
{
	shell("nft delete table inet loss");
}

void send_no_trains(void)
{
	shell("ethtool -K " NETDEV " tx-udp-segmentation off >/dev/null");
}

uint64_t counter(const char *name)
{
	char command[256];
	char line[32] = "";
	char *end;

	(void)snprintf(command, sizeof(command),
		       "\"$SOFTVERBS\" status --json |"
		       " jq '.processes[] | select(.pid == %d) | .counters.%s'",
		       getpid(), name);

	FILE *output = must(popen(command, "r"));

	must(fgets(line, sizeof(line), output));
	assert_int_equal(pclose(output), 0);

	uint64_t value = strtoull(line, &end, 10);

	if (end == line)
		peer_fail("the status has no counter %s", name);
	return value;
}

union ibv_gid gid_from_text(const char *address)
{
	union ibv_gid gid = { .raw = { [10] = 0xff, [11] = 0xff } };

	if (inet_pton(AF_INET, address, gid.raw + 12) != 1)
		assert_int_equal(inet_pton(AF_INET6, address, gid.raw), 1);
	return gid;
}
