/* The port and its interface: events, what goes wrong at the start, and staying off the network. */
#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "net/hosts.h"

#define ROCE_PORT 4791

static struct ibv_port_attr query_port(struct ibv_context *context)
{
	struct ibv_port_attr port;

	expect_ok(ibv_query_port(context, 1, &port));
	return port;
}

static bool has_gid(struct ibv_context *context, const char *address)
{
	const union ibv_gid wanted = gid_from_text(address);
	union ibv_gid gid;

	for (int i = query_port(context).gid_tbl_len; i-- > 0;)
		if (!ibv_query_gid(context, 1, i, &gid) && !memcmp(&gid, &wanted, sizeof(gid)))
			return true;
	return false;
}

static void send_both_ways(const struct side *side)
{
	post_recv(side, 1, 4096, 2000);
	post_send(side, IBV_WR_SEND, 2, 0, 2000);
	expect_success(side->recv_cq, 1);
	expect_success(side->send_cq, 2);
}

static void a_lost_carrier_is_reported_and_survived(int rank)
{
	struct side side;

	join_hosts(1500);
	side_open_connected(&side, NULL);
	for (int up = 0; up <= 1; up++) {
		if (rank == 0) {
			shell("ip link set " NETDEV " %s", up ? "up" : "down");
		} else {
			expect_event(side.context, up ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR,
				     NULL);
			assert_int_equal(query_port(side.context).state,
					 up ? IBV_PORT_ACTIVE : IBV_PORT_DOWN);
		}
		barrier();
	}
	send_both_ways(&side);
}

static void a_context_without_queues_hears_of_new_and_lost_addresses(int rank)
{
	(void)rank;
	join_hosts(1500);

	struct ibv_context *context = open_device();

	shell("ip addr add 10.88.1.1/24 dev " NETDEV);
	expect_event(context, IBV_EVENT_GID_CHANGE, NULL);
	assert_true(has_gid(context, "10.88.1.1"));

	shell("ip addr del 10.88.1.1/24 dev " NETDEV);
	expect_event(context, IBV_EVENT_GID_CHANGE, NULL);
	assert_false(has_gid(context, "10.88.1.1"));
}

static void the_active_mtu_follows_the_interface(int rank)
{
	struct side side;

	(void)rank;
	join_hosts(9000);
	side_open(&side, NULL);
	assert_int_equal(query_port(side.context).active_mtu, IBV_MTU_4096);
	shell("ip link set " NETDEV " mtu 2200");
	eventually(query_port(side.context).active_mtu == IBV_MTU_2048);
}

static void a_deleted_interface_takes_the_port_down(int rank)
{
	struct side side;

	join_hosts(1500);
	side_open(&side, NULL);
	barrier();
	if (rank == 0)
		shell("ip link del " NETDEV);
	eventually(query_port(side.context).state == IBV_PORT_DOWN);
	eventually(!has_gid(side.context, rank ? "10.88.0.2" : "10.88.0.1"));
}

static void a_packet_too_big_for_the_interface_is_explained(int rank)
{
	struct side side;

	join_hosts(9000);
	side_open(&side, &(struct side_options){ .type = IBV_QPT_UC });
	side_meet(&side, peer_other());

	struct ibv_qp_attr attr = side_attr(&side);

	attr.path_mtu = IBV_MTU_4096;
	side_connect_with(&side, peer_other(), &attr);
	if (rank == 0) {
		shell("ip link set " NETDEV " mtu 1500");
		post_send(&side, IBV_WR_RDMA_WRITE, 1, 0, 16384);
		expect_log("[packet-too-big]");
	}
}

/* Peers 0 and 2 share a host. The parameter is the peer of 0. */
static void a_path_mtu_above_the_ports_fails_on_either_link(int rank)
{
	int other = rank ? 0 : scenario_param();
	struct side side;

	join_hosts(1500);
	if (rank && rank != scenario_param())
		return;
	side_open(&side, NULL);
	side_meet(&side, other);

	struct ibv_qp_attr attr = side_attr(&side);

	attr.path_mtu = IBV_MTU_4096;
	attr.timeout = 12;
	side_connect_with(&side, other, &attr);
	if (rank)
		return;
	post_send(&side, IBV_WR_RDMA_WRITE, 1, 0, 1024);
	expect_success(side.send_cq, 1);
	post_send(&side, IBV_WR_RDMA_WRITE, 2, 0, 2048);
	expect_wc(side.send_cq, 2, IBV_WC_RETRY_EXC_ERR);
	expect_log("[packet-too-big]");
}

/* Whether a QP can be made. The device may refuse as early as its opening. */
static bool device_starts(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context = devices && devices[0] ? ibv_open_device(devices[0]) : NULL;

	if (devices)
		ibv_free_device_list(devices);
	if (!context)
		return false;

	struct ibv_cq *cq = must(ibv_create_cq(context, 1, NULL, NULL, 0));
	struct ibv_qp_init_attr init = { .send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RC };
	bool started = ibv_create_qp(must(ibv_alloc_pd(context)), &init);

	expect_ok(ibv_close_device(context));
	return started;
}

static void a_port_in_use_is_explained_and_can_be_tried_again(void)
{
	const struct sockaddr_in any = { .sin_family = AF_INET, .sin_port = htons(ROCE_PORT) };

	become_lone_host();
	setenv("SOFTVERBS_ADDR", "127.0.0.2", 1);

	int holder = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);

	assert_int_equal(bind(holder, (const struct sockaddr *)&any, sizeof(any)), 0);
	assert_false(device_starts());
	expect_log("UDP port 4791 on 127.0.0.2 is held by");
	close(holder);
	assert_true(device_starts());
}

static void an_unknown_interface_is_named(void)
{
	setenv("SOFTVERBS_NETDEV", "nosuch0", 1);
	assert_false(device_starts());
	expect_log("nosuch0");
}

static unsigned int count_network_sockets(void)
{
	unsigned int count = 0;

	for (int fd = 0; fd < 1024; fd++) {
		int family = 0;

		getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &family, &(socklen_t){ sizeof(family) });
		count += family == AF_INET || family == AF_INET6;
	}
	return count;
}

static void network_sockets_exist_only_on_request(int rank)
{
	unsigned int inherited = count_network_sockets();
	struct side side;

	(void)rank;
	if (scenario_param())
		setenv("SOFTVERBS_NO_SHM", "1", 1);
	side_open_connected(&side, NULL);
	send_both_ways(&side);
	assert_int_equal(count_network_sockets() > inherited, scenario_param());
}

/* Local traffic to another interface's address arrives through lo, but counts as that one's. */
static void without_shared_memory_every_gid_reaches_this_host(int rank)
{
	struct ibv_context *context;
	union ibv_gid gid;
	int tried = 0;

	(void)rank;
	join_hosts(1500);
	unsetenv("SOFTVERBS_NETDEV");
	setenv("SOFTVERBS_NO_SHM", "1", 1);
	context = open_device();
	while (!ibv_query_gid(context, 1, tried, &gid) && gid.global.interface_id) {
		struct side side;

		side_open_looped(&side, &(struct side_options){ .gid_index = tried++ });
		send_both_ways(&side);
	}
	assert_int_equal(tried, 4); /* IPv4 and IPv6, on lo and on the veth. */
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		SCENARIO(a_lost_carrier_is_reported_and_survived, 2),
		SCENARIO(a_context_without_queues_hears_of_new_and_lost_addresses, 2),
		SCENARIO(the_active_mtu_follows_the_interface, 2),
		SCENARIO(a_deleted_interface_takes_the_port_down, 2),
		SCENARIO_WITH(a_path_mtu_above_the_ports_fails_on_either_link, 3, 1),
		SCENARIO_WITH(a_path_mtu_above_the_ports_fails_on_either_link, 3, 2),
		SCENARIO(a_packet_too_big_for_the_interface_is_explained, 2),
		SOLO(a_port_in_use_is_explained_and_can_be_tried_again),
		SOLO(an_unknown_interface_is_named),
		SCENARIO_WITH(network_sockets_exist_only_on_request, 2, false),
		SCENARIO_WITH(network_sockets_exist_only_on_request, 2, true),
		SCENARIO(without_shared_memory_every_gid_reaches_this_host, 2),
	};

	return RUN_SCENARIOS(scenarios, argc, argv);
}
