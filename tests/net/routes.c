/* The way to a peer: through a router, and where there is none. */
#include <errno.h>
#include <stdlib.h>

#include "net/hosts.h"
#include "support/pair.h"

enum {
	ROUTER = 2
};

static void become_router(void)
{
	shell("echo 1 >/proc/sys/net/ipv4/ip_forward");
	for (int rank = 0; rank < ROUTER; rank++)
		shell("ip link add to%d type veth peer name " NETDEV " netns %d;"
		      "ip addr add 10.88.%d.1/24 dev to%d; ip link set to%d up",
		      rank, peer_pid(rank), rank, rank, rank);
}

/* rdma-core's pingpongs ask for a hop limit of 1. */
static void a_connection_crosses_a_router(int rank)
{
	struct side side;

	become_lone_host();
	barrier();
	if (rank == ROUTER)
		become_router();
	barrier();
	if (rank == ROUTER)
		return;
	shell("ip addr add 10.88.%d.2/24 dev " NETDEV "; ip link set " NETDEV " up;"
	      "ip route add default via 10.88.%d.1;"
	      "until ip link show " NETDEV " | grep -q 'state UP'; do sleep 0.01; done",
	      rank, rank);
	assert_int_equal(setenv("SOFTVERBS_NETDEV", NETDEV, 1), 0);
	side_open(&side, NULL);
	side_meet(&side, !rank);

	struct ibv_qp_attr attr = side_attr(&side);

	attr.ah_attr.grh.hop_limit = 1;
	side_connect_with(&side, !rank, &attr);
	post_recv(&side, 1, 64, 64);
	post_send(&side, IBV_WR_SEND, 2, 0, 64);
	expect_success(side.send_cq, 2);
	expect_success(side.recv_cq, 1);
}

/* The routing table prefers the other, on which the peer does not listen. */
static void packets_leave_by_the_named_of_two_interfaces(int rank)
{
	struct side side;

	join_hosts(1500);
	if (rank == 0)
		shell("ip link add other type veth peer name other netns %d", peer_pid(1));
	barrier();
	shell("ip addr add 10.88.0.1%d/24 dev other; ip link set other up;"
	      "echo 1 >/proc/sys/net/ipv4/conf/all/arp_ignore;"
	      "ip route add 10.88.0.0/25 dev other",
	      rank);
	barrier();
	shell("ip route get 10.88.0.%d | grep -q 'dev other'", 2 - rank);
	side_open_connected(&side, NULL);
	expect_send_works(&side, 5000);
}

static void expect_unreachable(struct side *side, const char *address, int error, const char *why)
{
	const int mask = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
			 IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
	struct ibv_qp_attr attr = side_attr(side);

	attr.qp_state = IBV_QPS_RTR;
	attr.ah_attr.grh.dgid = gid_from_text(address);
	assert_int_equal(ibv_modify_qp(side->qp, &attr, mask), error);
	expect_log("%s", why);
	expect_state(side->qp, IBV_QPS_INIT);
	expect_refused(ibv_create_ah(side->pd, &attr.ah_attr), error);
}

static void an_unreachable_address_is_refused(int rank)
{
	struct side side;

	join_hosts(1500);
	side_open(&side, &(struct side_options){ .gid_index = GID_IPV6 });
	side_meet(&side, peer_other());
	if (rank)
		return;

	struct ibv_qp_attr attr = side_attr(&side);

	qp_advance(side.qp, &attr, IBV_QPS_INIT);
	expect_unreachable(&side, "fd99::1", ENETUNREACH, "no route");
	expect_unreachable(&side, "10.88.0.2", EINVAL, "IP version");
	expect_unreachable(&side, "fd88::77", ETIMEDOUT, "no neighbour");
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		SCENARIO(a_connection_crosses_a_router, 3),
		SCENARIO(packets_leave_by_the_named_of_two_interfaces, 2),
		SCENARIO(an_unreachable_address_is_refused, 2),
	};

	return RUN_SCENARIOS(scenarios, argc, argv);
}
