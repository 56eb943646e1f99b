/* UD between hosts: what the IP header carries, and multicast. */
#include <arpa/inet.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <stdlib.h>
#include <string.h>

#include "net/hosts.h"

#define TRAFFIC_CLASS 0x6a
#define HOP_LIMIT 9
#define FLOW_LABEL 0x54321
#define MULTICAST_QPN 0xffffff
#define SIZE 300
#define LANDING 4096

static void open_ud(struct side *side, int gid_index)
{
	side_open(side, &(struct side_options){ .type = IBV_QPT_UD, .gid_index = gid_index });
}

static void check_ipv4_header(const struct side *side)
{
	struct iphdr header;

	memcpy(&header, side->buffer + LANDING + GRH_SIZE - sizeof(header), sizeof(header));
	assert_int_equal(header.tos, TRAFFIC_CLASS);
	assert_int_equal(header.ttl, HOP_LIMIT);
	assert_memory_equal(&header.saddr, side->remote.gid.raw + 12, 4);
	assert_memory_equal(&header.daddr, side->local.gid.raw + 12, 4);
}

static void check_ipv6_header(const struct side *side)
{
	struct ip6_hdr header;

	memcpy(&header, side->buffer + LANDING, sizeof(header));
	assert_int_equal(ntohl(header.ip6_flow), 6U << 28 | TRAFFIC_CLASS << 20 | FLOW_LABEL);
	assert_int_equal(header.ip6_hlim, HOP_LIMIT);
	assert_memory_equal(&header.ip6_src, side->remote.gid.raw, 16);
	assert_memory_equal(&header.ip6_dst, side->local.gid.raw, 16);
}

static void the_ip_header_follows_the_address_handle(int rank)
{
	struct side side;

	join_hosts(1500);
	open_ud(&side, scenario_param());
	side_meet(&side, peer_other());

	struct ibv_qp_attr attr = side_attr(&side);

	attr.ah_attr.grh.traffic_class = TRAFFIC_CLASS;
	attr.ah_attr.grh.hop_limit = HOP_LIMIT;
	attr.ah_attr.grh.flow_label = FLOW_LABEL;
	side_connect_with(&side, peer_other(), &attr);
	post_recv(&side, 1, LANDING, GRH_SIZE + SIZE);
	fill_pattern(side.buffer, SIZE, rank);
	barrier();

	post_send(&side, IBV_WR_SEND, 2, 0, SIZE);

	expect_success(side.recv_cq, 1);
	expect_pattern(side.buffer + LANDING + GRH_SIZE, SIZE, peer_other());
	if (scenario_param() == GID_IPV4)
		check_ipv4_header(&side);
	else
		check_ipv6_header(&side);
}

/* Makes the side's sends go to the group. */
static void aim_at_group(struct side *side, const union ibv_gid *group)
{
	side->remote = (struct address){ .gid = *group, .qp_num = MULTICAST_QPN };

	struct ibv_qp_attr attr = side_attr(side);

	qp_advance(side->qp, &attr, IBV_QPS_RTS);
	side->ah = must(ibv_create_ah(side->pd, &attr.ah_attr));
}

static void multicast_once(const struct side *side, int sender, bool member)
{
	barrier();
	if (peer_rank() == sender) {
		fill_pattern(side->buffer, SIZE, sender);
		post_send(side, IBV_WR_SEND, 2, 0, SIZE);
		expect_success(side->send_cq, 2);
	}
	if (member) {
		expect_success(side->recv_cq, 1);
		expect_pattern(side->buffer + LANDING + GRH_SIZE, SIZE, sender);
	}
	barrier();
	expect_no_wc(side->recv_cq);
}

/* The last peer leaves the group after the first message. */
static void exchange_in_group(int gid_index, const char *address)
{
	const union ibv_gid group = gid_from_text(address);
	bool leaves = peer_rank() == peer_count() - 1;
	struct side side;

	open_ud(&side, gid_index);
	aim_at_group(&side, &group);
	expect_ok(ibv_attach_mcast(side.qp, &group, 0));
	for (int i = 0; i < 4; i++)
		post_recv(&side, 1, LANDING, GRH_SIZE + SIZE);

	multicast_once(&side, 0, true);
	if (leaves)
		expect_ok(ibv_detach_mcast(side.qp, &group, 0));
	multicast_once(&side, 1, !leaves);
	if (!leaves)
		expect_ok(ibv_detach_mcast(side.qp, &group, 0));
}

static void exchange_between_hosts(void)
{
	join_hosts(1500);
	exchange_in_group(scenario_param(),
			  scenario_param() == GID_IPV4 ? "239.1.2.3" : "ff0e::123");
}

static void each_member_on_each_host_gets_one_copy(int rank)
{
	(void)rank;
	exchange_between_hosts();
}

static void each_member_gets_one_copy_without_shared_memory(int rank)
{
	(void)rank;
	setenv("SOFTVERBS_NO_SHM", "1", 1);
	exchange_between_hosts();
}

static void multicast_joins_the_hosts_of_one_laptop(int rank)
{
	setenv("SOFTVERBS_ADDR", rank % 2 ? "127.0.0.3" : "127.0.0.2", 1);
	exchange_in_group(0, "239.1.2.3");
}

static void a_group_that_ip_cannot_carry_works_on_this_host(int rank)
{
	(void)rank;
	setenv("SOFTVERBS_NO_SHM", "1", 1);
	exchange_in_group(0, "ff01::2:c985");
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		SCENARIO_WITH(the_ip_header_follows_the_address_handle, 2, GID_IPV4),
		SCENARIO_WITH(the_ip_header_follows_the_address_handle, 2, GID_IPV6),
		SCENARIO_WITH(the_ip_header_follows_the_address_handle, 2, GID_LINK_LOCAL),
		SCENARIO_WITH(each_member_on_each_host_gets_one_copy, 4, GID_IPV4),
		SCENARIO_WITH(each_member_on_each_host_gets_one_copy, 4, GID_IPV6),
		SCENARIO_WITH(each_member_gets_one_copy_without_shared_memory, 4, GID_IPV4),
		SCENARIO_WITH(each_member_gets_one_copy_without_shared_memory, 4, GID_IPV6),
		SCENARIO(multicast_joins_the_hosts_of_one_laptop, 4),
		SCENARIO(a_group_that_ip_cannot_carry_works_on_this_host, 3),
	};

	return RUN_SCENARIOS(scenarios, argc, argv);
}
