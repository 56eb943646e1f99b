/* Slow, crowded and partly dead networks, with the socket buffers that Linux ships. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "net/hosts.h"
#include "net/old_kernel.h"
#include "support/pair.h"

#define KIB 1024U
#define MIB (1024 * KIB)
/* 67 ms, which most programs ask for; and 17 s, so that no dead QP gives up during a test. */
#define USUAL_TIMEOUT 14
#define LONG_TIMEOUT 22

static void connect_with_timeout(struct side *side, uint8_t timeout)
{
	side_meet(side, peer_other());

	struct ibv_qp_attr attr = side_attr(side);

	attr.timeout = timeout;
	side_connect_with(side, peer_other(), &attr);
}

static void stream(const struct side *side, enum ibv_wr_opcode opcode, uint32_t messages)
{
	const uint32_t depth = 4;

	for (uint32_t id = 0; id < messages + depth; id++) {
		if (id >= depth)
			expect_success(side->send_cq, id - depth);
		if (id < messages)
			post_send(side, opcode, id, 0, 64 * KIB);
	}
}

/* A link that collapses is as busy as ever, with repeats. So this counts packets, not time. */
static void lose_one_packet_on_a_slow_link(enum ibv_wr_opcode opcode)
{
	const uint32_t megabits = scenario_param();
	const uint32_t messages = 3 * megabits;
	bool sends_data = (peer_rank() == REQUESTER) == (opcode == IBV_WR_RDMA_WRITE);
	struct side side;

	join_hosts(1500);
	shell("tc qdisc add dev " NETDEV " root tbf rate %umbit burst 16k limit 8m", megabits);
	if (sends_data)
		setenv("SOFTVERBS_FAULT", "drop:nth=100", 1);
	side_open(&side, NULL);
	connect_with_timeout(&side, USUAL_TIMEOUT);
	if (peer_rank() == REQUESTER)
		stream(&side, opcode, messages);
	barrier();
	if (sends_data)
		assert_in_range(counter("udp_sent_pkts"), 64 * messages, 64 * messages * 5 / 4);
	if (peer_rank() == REQUESTER)
		assert_true(counter("packet_seq_err") + counter("implied_nak_seq_err") +
			    counter("local_ack_timeout_err"));
}

static void one_loss_costs_a_slow_link_little(int rank)
{
	(void)rank;
	lose_one_packet_on_a_slow_link(IBV_WR_RDMA_WRITE);
}

static void one_loss_costs_a_slow_reader_little(int rank)
{
	(void)rank;
	lose_one_packet_on_a_slow_link(IBV_WR_RDMA_READ);
}

static void expect_living_qp_to_work(const struct side *living)
{
	for (uint64_t id = 0; id < 100; id++) {
		post_send(living, IBV_WR_RDMA_WRITE, id, 0, id % 2 ? 8 : MIB);
		expect_success(living->send_cq, id);
	}
}

static void dead_qps_do_not_hold_up_their_neighbour(int rank)
{
	struct side dead[20];
	struct side living;

	join_hosts(9000);
	old_kernel.stock_buffers = true;
	side_open(&living, &(struct side_options){ .size = MIB });
	connect_with_timeout(&living, LONG_TIMEOUT);
	for (struct side *side = dead; side < dead + COUNT_OF(dead); side++) {
		*side = side_sibling(&living);
		connect_with_timeout(side, LONG_TIMEOUT);
		if (rank == RESPONDER)
			qp_move(side->qp, IBV_QPS_RESET);
	}
	barrier();
	for (size_t i = 0; rank == REQUESTER && i < COUNT_OF(dead); i++)
		post_send(&dead[i], IBV_WR_RDMA_WRITE, 1000, 0, i % 2 ? 8 : MIB);
	if (rank == REQUESTER)
		expect_living_qp_to_work(&living);
	barrier();
}

/* The kernel keeps packets for a neighbour that it is asking for, and charges them to the socket.
 */
static void dead_hosts_do_not_hold_up_a_living_one(int rank)
{
	enum {
		HOSTS = 30
	};
	struct side dead[HOSTS];
	struct side living;

	join_hosts(9000);
	old_kernel.stock_buffers = true;
	if (rank == RESPONDER)
		shell("for i in $(seq %d); do ip addr add 10.88.0.$((100 + i))/24 dev " NETDEV
		      "; done",
		      HOSTS);
	else
		shell("echo 60000 >/proc/sys/net/ipv4/neigh/" NETDEV "/retrans_time_ms");
	barrier();
	side_open(&living, &(struct side_options){ .size = MIB });
	connect_with_timeout(&living, LONG_TIMEOUT);
	for (int i = 0; rank == REQUESTER && i < HOSTS; i++) {
		dead[i] = side_sibling(&living);
		dead[i].remote = living.remote;
		dead[i].remote.gid.raw[15] = (uint8_t)(101 + i);

		struct ibv_qp_attr attr = side_attr(&dead[i]);

		attr.timeout = LONG_TIMEOUT;
		qp_advance(dead[i].qp, &attr, IBV_QPS_RTS);
	}
	barrier();
	if (rank == RESPONDER)
		shell("for i in $(seq %d); do ip addr del 10.88.0.$((100 + i))/24 dev " NETDEV
		      "; done",
		      HOSTS);
	barrier();
	if (rank == REQUESTER) {
		shell("ip neigh flush dev " NETDEV);
		for (int i = 0; i < HOSTS; i++)
			post_send(&dead[i], IBV_WR_RDMA_WRITE, 1000, 0, MIB);
		expect_living_qp_to_work(&living);
	}
	barrier();
}

enum {
	SENDERS = 100,
	MESSAGES_EACH = 4
};

/* What the senders, which are children of one peer, share with it. */
struct crowd {
	struct address senders[SENDERS];
	struct address targets[SENDERS];
	_Atomic unsigned int opened;
	_Atomic unsigned int connected;
	_Atomic bool addressed;
};

static void connect_to(struct side *side, struct address remote)
{
	side->remote = remote;

	struct ibv_qp_attr attr = side_attr(side);

	attr.timeout = USUAL_TIMEOUT;
	attr.path_mtu = IBV_MTU_4096;
	qp_advance(side->qp, &attr, IBV_QPS_RTS);
}

static _Noreturn void be_sender(struct crowd *crowd, unsigned int index)
{
	struct side side;
	struct ibv_wc wc;

	side_open(&side, &(struct side_options){ .size = MIB });
	crowd->senders[index] = side.local;
	for (crowd->opened++; !crowd->addressed;)
		sleep_ms(10);
	connect_to(&side, crowd->targets[index]);
	for (crowd->connected++; crowd->connected < SENDERS;)
		sleep_ms(1);
	for (uint64_t id = 0; id < MESSAGES_EACH; id++)
		post_send(&side, IBV_WR_RDMA_WRITE, id, 0, MIB);
	for (int left = MESSAGES_EACH; left; left--) {
		while (!ibv_poll_cq(side.send_cq, 1, &wc))
			sleep_ms(10);
		assert_int_equal(wc.status, IBV_WC_SUCCESS);
	}
	_exit(0);
}

static void run_senders(void)
{
	struct crowd *crowd = mmap(NULL, sizeof(*crowd), PROT_READ | PROT_WRITE,
				   MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	int status;

	for (unsigned int i = 0; i < SENDERS; i++)
		if (!fork())
			be_sender(crowd, i);
	while (crowd->opened < SENDERS)
		sleep_ms(10);
	peer_exchange(RESPONDER, crowd->senders, crowd->targets, sizeof(crowd->targets));
	peer_receive_value(RESPONDER);
	crowd->addressed = true;
	for (unsigned int i = 0; i < SENDERS; i++) {
		assert_true(wait(&status) > 0);
		assert_int_equal(status, 0);
	}
}

static void a_hundred_senders_reach_one_target(int rank)
{
	static struct side targets[SENDERS];
	static struct crowd crowd;
	struct side side;

	join_hosts(9000);
	send_no_trains(); /* The kernel charges most for single packets. */
	old_kernel.stock_buffers = true;
	if (rank == REQUESTER) {
		run_senders();
		barrier();
		return;
	}
	side_open(&side, &(struct side_options){ .size = MIB });
	for (unsigned int i = 0; i < SENDERS; i++) {
		targets[i] = side_sibling(&side);
		crowd.targets[i] = targets[i].local;
	}
	peer_exchange(REQUESTER, crowd.targets, crowd.senders, sizeof(crowd.senders));
	for (unsigned int i = 0; i < SENDERS; i++)
		connect_to(&targets[i], crowd.senders[i]);
	peer_send_value(REQUESTER, 0);
	barrier();
	assert_true(counter("rcvd_bytes") >= (uint64_t)SENDERS * MESSAGES_EACH * MIB);
}

static void marks_on_the_way_bring_notifications(int rank)
{
	struct side side;

	join_hosts(1500);
	if (rank == RESPONDER)
		shell("nft 'add table inet mark_all;"
		      " add chain inet mark_all input { type filter hook prerouting priority 0; };"
		      " add rule inet mark_all input ip ecn ect0 ip ecn set ce;"
		      " add rule inet mark_all input ip6 ecn ect0 @nh,0,16 set 0x6030'");
	side_open_connected(&side, &(struct side_options){ .gid_index = scenario_param() });
	if (rank == REQUESTER)
		stream(&side, IBV_WR_RDMA_WRITE, 32);
	barrier();
	if (rank == RESPONDER) {
		assert_true(counter("np_ecn_marked_roce_packets") >= UINT64_C(32) * 64);
		peer_send_value(REQUESTER, counter("np_cnp_sent"));
	} else {
		uint64_t sent = peer_receive_value(RESPONDER);

		assert_true(sent);
		eventually(counter("rp_cnp_handled") == sent);
		assert_int_equal(counter("malformed_pkts") + counter("rp_cnp_ignored"), 0);
	}
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		SCENARIO_WITH(one_loss_costs_a_slow_link_little, 2, 100),
		SCENARIO_WITH(one_loss_costs_a_slow_link_little, 2, 20),
		SCENARIO_WITH(one_loss_costs_a_slow_reader_little, 2, 20),
		SCENARIO(dead_qps_do_not_hold_up_their_neighbour, 2),
		SCENARIO(dead_hosts_do_not_hold_up_a_living_one, 2),
		SCENARIO(a_hundred_senders_reach_one_target, 2),
		SCENARIO_WITH(marks_on_the_way_bring_notifications, 2, GID_IPV4),
		SCENARIO_WITH(marks_on_the_way_bring_notifications, 2, GID_IPV6),
	};

	return RUN_SCENARIOS(scenarios, argc, argv);
}
