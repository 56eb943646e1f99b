/* Checked RC traffic between two hosts, through loss, a partition and a poor kernel. */
#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>

#include "net/hosts.h"
#include "net/old_kernel.h"

#define KIB ((size_t)1024)
#define MIB (1024 * KIB)
#define GIB (1024 * MIB)

#define LANES 8
#define LANE_SIZE (512 * KIB)
#define STOCK_SIZE (2 * LANE_SIZE)
#define QP_COUNT 4
#define DEPTH (4 * LANES)
#define PSN_MASK 0xffffff
/* 268 ms, so that seven retries outlast a partition of one second. */
#define TIMEOUT 16

/* Both buffers begin with the same stock of bytes, from which every message is cut. */
#define LANE_AT(lane) (STOCK_SIZE + (lane)*LANE_SIZE)
#define INBOX_AT(lane) LANE_AT(LANES + (lane))
#define WORD_AT(lane) (LANE_AT(2 * LANES) + (lane) * sizeof(uint64_t))
#define BUFFER_SIZE (WORD_AT(LANES))

enum {
	REQUESTER,
	RESPONDER
};

struct plan {
	size_t bytes;
	int link_mtu;
	int gid_index;
	bool partition;
};

/* A lane repeats one round: WRITE, READ it back, SEND, and add one to its word. */
struct lane {
	size_t offset;
	uint32_t length;
	uint64_t rounds;
};

struct flow {
	struct side sides[QP_COUNT]; /* They share the buffer, the CQs and the SRQ. */
	struct lane lanes[LANES];
	unsigned int seed;
	size_t bytes_posted;
};

static void connect_flow(struct flow *flow, const struct plan *plan)
{
	const struct side_options options = {
		.size = BUFFER_SIZE, .depth = DEPTH, .srq = true, .gid_index = plan->gid_index
	};
	struct ibv_port_attr port;

	side_open(&flow->sides[0], &options);
	expect_ok(ibv_query_port(flow->sides[0].context, 1, &port));
	assert_int_equal(port.active_mtu, plan->link_mtu == 9000 ? IBV_MTU_4096 : IBV_MTU_1024);
	fill_pattern(flow->sides[0].buffer, STOCK_SIZE, 1);
	for (int i = 0; i < QP_COUNT; i++) {
		struct side *side = &flow->sides[i];

		if (i)
			*side = side_sibling(&flow->sides[0]);
		side->local.psn = PSN_MASK - 100 * i; /* They wrap early. */
		side_meet(side, peer_other());

		struct ibv_qp_attr attr = side_attr(side);

		attr.path_mtu = port.active_mtu;
		attr.timeout = TIMEOUT;
		attr.min_rnr_timer = 1;
		side_connect_with(side, peer_other(), &attr);
	}
}

static void post_step(const struct side *side, enum ibv_wr_opcode opcode, unsigned int lane,
		      struct ibv_sge sge, size_t remote_offset)
{
	struct ibv_send_wr wr = side_wr(side, opcode, lane, &sge, remote_offset);

	if (opcode == IBV_WR_SEND_WITH_IMM)
		wr.imm_data = htonl((uint32_t)(sge.addr - (uintptr_t)side->buffer));
	if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
		wr.wr.atomic.compare_add = 1;
	wr.send_flags = opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ? IBV_SEND_SIGNALED : 0;
	post_wr(side, &wr);
}

static void start_round(struct flow *flow, unsigned int index)
{
	const struct side *side = &flow->sides[index % QP_COUNT];
	struct lane *lane = &flow->lanes[index];
	size_t longest = rand_r(&flow->seed) % 4 ? LANE_SIZE : 5 * KIB;

	lane->offset = rand_r(&flow->seed) % LANE_SIZE;
	lane->length = 1 + rand_r(&flow->seed) % longest;

	struct ibv_sge cut = side_sge(side, lane->offset, lane->length);

	post_step(side, IBV_WR_RDMA_WRITE, index, cut, LANE_AT(index));
	post_step(side, IBV_WR_RDMA_READ, index, side_sge(side, LANE_AT(index), lane->length),
		  LANE_AT(index));
	post_step(side, IBV_WR_SEND_WITH_IMM, index, cut, 0);
	post_step(side, IBV_WR_ATOMIC_FETCH_AND_ADD, index, side_sge(side, WORD_AT(index), 8),
		  WORD_AT(index));
	flow->bytes_posted += 3 * (size_t)lane->length;
}

static unsigned int finish_round(struct flow *flow)
{
	const struct side *side = &flow->sides[0];
	struct ibv_wc wc = next_wc(side->send_cq);
	struct lane *lane = &flow->lanes[wc.wr_id];

	assert_int_equal(wc.status, IBV_WC_SUCCESS);
	assert_false(memcmp(side->buffer + LANE_AT(wc.wr_id), side->buffer + lane->offset,
			    lane->length));
	assert_int_equal(load_word(side->buffer + WORD_AT(wc.wr_id)), lane->rounds++);
	return (unsigned int)wc.wr_id;
}

static void part_for_a_second(void)
{
	/*
	 * It ends in the background, a second after our next request has run into it. A blackhole
	 * route would not do: Linux passes over one for a socket that is bound to an interface.
	 */
	shell("nft 'add table inet cut;"
	      " add chain inet cut output { type filter hook output priority 0; };"
	      " add rule inet cut output udp dport 4791 counter drop';"
	      "(while nft list table inet cut | grep -q 'packets 0 '; do sleep 0.01; done;"
	      " sleep 1; nft delete table inet cut) &");
}

static void request(struct flow *flow, const struct plan *plan)
{
	bool partition_due = plan->partition;
	uint64_t rounds = 0;

	for (unsigned int lane = 0; lane < LANES; lane++)
		start_round(flow, lane);
	for (unsigned int running = LANES; running; rounds++) {
		unsigned int lane = finish_round(flow);

		if (flow->bytes_posted < plan->bytes)
			start_round(flow, lane);
		else
			running--;
		if (partition_due && flow->bytes_posted > plan->bytes / 2) {
			part_for_a_second();
			partition_due = false;
		}
	}
	post_send(&flow->sides[0], IBV_WR_SEND, 0, 0, 0);
	expect_success(flow->sides[0].send_cq, 0);
	peer_send_value(RESPONDER, rounds);
}

static void respond(struct flow *flow)
{
	const struct side *side = &flow->sides[0];
	uint64_t messages = 0;
	uint64_t additions = 0;

	for (unsigned int lane = 0; lane < LANES; lane++)
		post_recv(side, lane, INBOX_AT(lane), LANE_SIZE);
	for (;; messages++) {
		struct ibv_wc wc = next_wc(side->recv_cq);

		assert_int_equal(wc.status, IBV_WC_SUCCESS);
		if (!wc.byte_len)
			break;
		assert_false(memcmp(side->buffer + INBOX_AT(wc.wr_id),
				    side->buffer + ntohl(wc.imm_data), wc.byte_len));
		post_recv(side, wc.wr_id, INBOX_AT(wc.wr_id), LANE_SIZE);
	}
	for (unsigned int lane = 0; lane < LANES; lane++)
		additions += load_word(side->buffer + WORD_AT(lane));
	assert_int_equal(messages, peer_receive_value(REQUESTER));
	assert_int_equal(additions, messages);
}

static void run(struct plan plan)
{
	static struct flow flow;

	connect_flow(&flow, &plan);
	if (peer_rank() == REQUESTER)
		request(&flow, &plan);
	else
		respond(&flow);
	barrier();
	assert_int_equal(counter("rx_icrc_errors") + counter("malformed_pkts"), 0);
	assert_true(counter("udp_rcvd_pkts") > plan.bytes / 4 / 4096);
}

static void a_gibibyte_arrives_intact_at_percent_loss(int rank)
{
	int percent = scenario_param();

	join_hosts(9000);
	send_no_trains(); /* Or the filter would see whole trains. */
	old_kernel.stock_buffers = true;
	if (percent)
		lose_packets(percent);
	run((struct plan){ GIB, .link_mtu = 9000 });
	if (rank == RESPONDER && percent)
		assert_true(counter("out_of_sequence") > 0);
}

static void the_loss_of_whole_trains_is_survived(int rank)
{
	(void)rank;
	join_hosts(9000);
	lose_packets(5);
	run((struct plan){ 128 * MIB, .link_mtu = 9000 });
}

static void retries_cover_a_partition_of_one_second(int rank)
{
	join_hosts(9000);
	run((struct plan){ 128 * MIB, .link_mtu = 9000, .partition = true });
	if (rank == REQUESTER)
		assert_true(counter("xmit_discards") > 0);
}

static void the_window_fits_a_stock_socket_buffer(int rank)
{
	(void)rank;
	join_hosts(scenario_param());
	send_no_trains(); /* The kernel charges most for single packets. */
	old_kernel.stock_buffers = true;
	run((struct plan){ 64 * MIB, .link_mtu = scenario_param() });
	assert_true(old_kernel.calls_changed > 0);
	shell("awk '/^Udp: [0-9]/ && $6 * 100 > $2 { print > \"/dev/stderr\"; exit 1 }' "
	      "/proc/net/snmp");
}

static void traffic_flows_from_gid(int rank)
{
	(void)rank;
	join_hosts(1500);
	run((struct plan){ 32 * MIB, .link_mtu = 1500, .gid_index = scenario_param() });
}

static void a_kernel_without_offloads_talks_to_one_with(int rank)
{
	join_hosts(1500);
	old_kernel.no_offloads = rank == scenario_param();
	run((struct plan){ 32 * MIB, .link_mtu = 1500 });
	if (old_kernel.no_offloads)
		expect_log("packets go singly");
}

/* Real segmentation numbers the packets, and the receiver's GRO joins them differently. */
static void trains_survive_being_cut_and_joined_again(int rank)
{
	(void)rank;
	join_hosts(1500);
	shell("ethtool -K " NETDEV " tx off gro on >/dev/null");
	barrier();
	run((struct plan){ 32 * MIB, .link_mtu = 1500 });
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		SCENARIO_WITH(traffic_flows_from_gid, 2, GID_IPV4),
		SCENARIO_WITH(traffic_flows_from_gid, 2, GID_IPV6),
		SCENARIO_WITH(traffic_flows_from_gid, 2, GID_LINK_LOCAL),
		SCENARIO_WITH(a_kernel_without_offloads_talks_to_one_with, 2, REQUESTER),
		SCENARIO_WITH(a_kernel_without_offloads_talks_to_one_with, 2, RESPONDER),
		SCENARIO(trains_survive_being_cut_and_joined_again, 2),
		SCENARIO_WITH(the_window_fits_a_stock_socket_buffer, 2, 1500),
		SCENARIO_WITH(the_window_fits_a_stock_socket_buffer, 2, 9000),
		SCENARIO(the_loss_of_whole_trains_is_survived, 2),
		SCENARIO(retries_cover_a_partition_of_one_second, 2),
		SCENARIO_WITH(a_gibibyte_arrives_intact_at_percent_loss, 2, 0),
		SCENARIO_WITH(a_gibibyte_arrives_intact_at_percent_loss, 2, 1),
		SCENARIO_WITH(a_gibibyte_arrives_intact_at_percent_loss, 2, 5),
	};

	return RUN_SCENARIOS(scenarios, argc, argv);
}
