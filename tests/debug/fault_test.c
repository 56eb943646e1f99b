/* Each kind of fault, as a program sees it. A peer sets its own rules before it opens the device.
 */
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support/pair.h"

enum {
	MESSAGES = 32,
	SLOT = 128
};

static void set_faults(const char *rules)
{
	assert_int_equal(setenv("SOFTVERBS_FAULT", rules, 1), 0);
}

static uint64_t counter(const char *name)
{
	char text[128];

	(void)snprintf(text, sizeof(text), "/sys/class/infiniband/soft0/ports/1/hw_counters/%s",
		       name);

	FILE *file = must(fopen(text, "r"));

	assert_non_null(fgets(text, sizeof(text), file));
	assert_int_equal(fclose(file), 0);
	return strtoull(text, NULL, 10);
}

/* The last has an immediate, and so another opcode, which the rules leave alone. */
static void send_numbered_datagrams(const struct side *side)
{
	for (uint64_t i = 0; i <= MESSAGES; i++)
		store_word(side->buffer + i * SLOT, i);
	for (uint64_t i = 0; i <= MESSAGES; i++)
		post_send(side, i < MESSAGES ? IBV_WR_SEND : IBV_WR_SEND_WITH_IMM, i, i * SLOT, 8);
	for (uint64_t i = 0; i <= MESSAGES; i++)
		expect_success(side->send_cq, i);
}

/* Gives the receiver the order of arrival as text, with a letter for each datagram from 'A' on. */
static void trade_datagrams(const struct side *side, int rank, char arrived[4 * MESSAGES])
{
	size_t count = 0;

	for (uint64_t i = 0; rank == RESPONDER && i <= 2 * MESSAGES; i++)
		post_recv(side, i, i * SLOT, SLOT);
	barrier();
	if (rank == REQUESTER)
		send_numbered_datagrams(side);
	while (rank == RESPONDER) {
		struct ibv_wc wc = next_wc(side->recv_cq);

		if (wc.wc_flags & IBV_WC_WITH_IMM)
			break;
		arrived[count++] =
			(char)('A' + load_word(side->buffer + wc.wr_id * SLOT + GRH_SIZE));
	}
	arrived[count] = '\0';
}

static void open_for_datagrams(struct side *side, int rank, const char *rules)
{
	if (rank == REQUESTER)
		set_faults(rules);
	side_open_connected(side, &(struct side_options){ .type = IBV_QPT_UD, .depth = 128 });
}

static void expect_arrivals(int rank, const char *rules, const char *beginning)
{
	char arrived[4 * MESSAGES];
	struct side side;

	open_for_datagrams(&side, rank, rules);
	trade_datagrams(&side, rank, arrived);
	if (rank == RESPONDER && strncmp(arrived, beginning, strlen(beginning)) != 0)
		peer_fail("%s arrived, not %s", arrived, beginning);
	barrier();
}

static void a_dropped_packet_never_arrives(int rank)
{
	expect_arrivals(rank, "drop:nth=3", "ABDEF");
}

static void a_duplicated_packet_arrives_twice(int rank)
{
	expect_arrivals(rank, "duplicate:nth=3", "ABCCDEF");
}

static void a_reordered_packet_arrives_after_the_next(int rank)
{
	expect_arrivals(rank, "reorder:nth=3,for=1m", "ABDCEF");
}

static void a_corrupt_packet_is_discarded_and_counted(int rank)
{
	uint64_t before = counter("rx_icrc_errors");

	expect_arrivals(rank, "corrupt:nth=3", "ABDEF");
	assert_int_equal(counter("rx_icrc_errors"), before + 1);
}

static void a_delayed_packet_holds_up_those_behind_it(int rank)
{
	uint64_t start = now_ms();

	barrier();
	expect_arrivals(rank, "delay:nth=3,for=100ms", "ABCDEF");
	assert_true(now_ms() - start >= 100);
}

/* Ranks 0 and 2 send under one seed and rank 4 under another, each to the rank after it. */
static void the_same_seed_drops_the_same_packets(int rank)
{
	char arrived[3][4 * MESSAGES];
	struct side side;

	set_faults("drop:p=0.5,opcode=4");
	assert_int_equal(setenv("SOFTVERBS_SEED", rank < 4 ? "11" : "12", 1), 0);
	side_open(&side, &(struct side_options){ .type = IBV_QPT_UD, .depth = 128 });
	side_connect(&side, rank ^ 1);
	trade_datagrams(&side, rank % 2, arrived[0]);
	if (rank == 3 || rank == 5)
		peer_send(1, arrived[0], sizeof(arrived[0]));
	if (rank != 1)
		return;
	peer_receive(3, arrived[1], sizeof(arrived[1]));
	peer_receive(5, arrived[2], sizeof(arrived[2]));
	assert_in_range(strlen(arrived[0]), 1, MESSAGES - 1);
	assert_string_equal(arrived[0], arrived[1]);
	assert_string_not_equal(arrived[0], arrived[2]);
}

static void reliable_traffic_survives_every_packet_fault(int rank)
{
	struct side side;

	set_faults("drop:p=0.01;duplicate:p=0.02;reorder:p=0.01;corrupt:p=0.01;delay:p=0.01,for="
		   "200us");
	assert_int_equal(setenv("SOFTVERBS_SEED", "1", 1), 0);

	struct ibv_qp_attr attr =
		pair_prepare(&side, &(struct side_options){ .type = scenario_param() });

	attr.timeout = 14;
	pair_connect(&side, &attr);
	for (uint32_t i = 0; i < 24; i++)
		expect_send_works(&side, 1 + i * 1500);
	if (rank == REQUESTER)
		expect_log("fault drop:p=0.01");
}

static void dropping_everything_exhausts_the_retries(int rank)
{
	struct side side;

	set_faults("drop");

	struct ibv_qp_attr attr = pair_prepare(&side, NULL);

	attr.timeout = HASTY_TIMEOUT;
	pair_connect(&side, &attr);
	if (rank == REQUESTER) {
		post_send(&side, IBV_WR_RDMA_WRITE, 1, 0, 8);
		expect_wc(side.send_cq, 1, IBV_WC_RETRY_EXC_ERR);
	}
}

static void a_delayed_ack_leaves_before_its_process_does(int rank)
{
	struct side side;

	if (rank == RESPONDER)
		set_faults("delay:for=20m");
	side_open_connected(&side, NULL);
	if (rank == RESPONDER) {
		post_recv(&side, 1, 0, 8);
		expect_success(side.recv_cq, 1);
		peer_leave();
	}
	post_send(&side, IBV_WR_SEND, 1, 0, 8);
	expect_success(side.send_cq, 1);
}

static void only_the_nth_call_fails(void)
{
	struct side side;

	set_faults("call:verb=ibv_reg_mr,nth=3,errno=ENOMEM");
	side_open(&side, NULL);
	expect_ok(ibv_dereg_mr(must(ibv_reg_mr(side.pd, side.buffer, 8, 0))));
	expect_refused(ibv_reg_mr(side.pd, side.buffer, 8, 0), ENOMEM);
	expect_log("ibv_reg_mr: fails with ENOMEM, by the fault call:verb=ibv_reg_mr,nth=3");
	expect_ok(ibv_dereg_mr(must(ibv_reg_mr(side.pd, side.buffer, 8, 0))));
}

static void the_data_path_can_be_failed(void)
{
	struct ibv_send_wr *bad_send = NULL;
	struct ibv_recv_wr *bad_receive = NULL;
	struct ibv_recv_wr receive = { 0 };
	struct ibv_wc wc;
	struct side side;

	set_faults("call:verb=ibv_post_send,nth=1,errno=EAGAIN;call:verb=ibv_post_recv,nth=1;"
		   "call:verb=ibv_poll_cq,nth=1");
	side_open_looped(&side, NULL);

	struct ibv_sge sge = side_sge(&side, 0, 8);
	struct ibv_send_wr send = side_wr(&side, IBV_WR_SEND, 1, &sge, 0);

	expect_errno(ibv_post_send(side.qp, &send, &bad_send), EAGAIN);
	assert_ptr_equal(bad_send, &send);
	expect_errno(ibv_post_recv(side.qp, &receive, &bad_receive), EIO);
	assert_ptr_equal(bad_receive, &receive);
	assert_int_equal(ibv_poll_cq(side.send_cq, 1, &wc), -EIO);
	expect_loop_works(&side);
}

static void a_call_of_the_connection_manager_can_be_failed(void)
{
	struct sockaddr_in address = { .sin_family = AF_INET };
	struct rdma_cm_id *id;

	set_faults("call:verb=rdma_listen,nth=1,errno=ENOBUFS");
	assert_int_equal(rdma_create_id(must(rdma_create_event_channel()), &id, NULL, RDMA_PS_TCP),
			 0);
	assert_int_equal(rdma_bind_addr(id, (struct sockaddr *)&address), 0);
	assert_int_equal(rdma_listen(id, 1), -1);
	assert_int_equal(errno, ENOBUFS);
	assert_int_equal(rdma_listen(id, 1), 0);
}

static void a_failed_completion_fails_its_qp(void)
{
	struct side side;

	set_faults("completion:status=RETRY_EXC_ERR,nth=3");
	side_open_looped(&side, NULL);
	for (uint64_t i = 1; i <= 5; i++)
		post_send(&side, IBV_WR_RDMA_WRITE, i, 0, 8);
	expect_success(side.send_cq, 1);
	expect_success(side.send_cq, 2);
	expect_wc(side.send_cq, 3, IBV_WC_RETRY_EXC_ERR);
	expect_wc(side.send_cq, 4, IBV_WC_WR_FLUSH_ERR);
	expect_wc(side.send_cq, 5, IBV_WC_WR_FLUSH_ERR);
	expect_state(side.qp, IBV_QPS_ERR);
	expect_log("wr 3: RETRY_EXC_ERR: by the fault completion:");
}

static void a_receive_can_be_failed(int rank)
{
	struct side side;

	if (rank == RESPONDER)
		set_faults("completion:status=LOC_PROT_ERR");
	side_open_connected(&side, NULL);
	if (rank == REQUESTER) {
		barrier();
		post_send(&side, IBV_WR_SEND, 1, 0, 8);
		return;
	}
	post_recv(&side, 1, 0, 8);
	post_recv(&side, 2, 0, 8);
	barrier();
	expect_wc(side.recv_cq, 1, IBV_WC_LOC_PROT_ERR);
	expect_wc(side.recv_cq, 2, IBV_WC_WR_FLUSH_ERR);
}

static enum ibv_port_state port_state(struct ibv_context *context)
{
	struct ibv_port_attr port;

	expect_ok(ibv_query_port(context, 1, &port));
	return port.state;
}

static void the_port_goes_down_and_comes_back(void)
{
	set_faults("port-down:after=10ms,for=20ms");

	struct ibv_context *context = open_device();

	expect_event(context, IBV_EVENT_PORT_ERR, NULL);
	expect_event(context, IBV_EVENT_PORT_ACTIVE, NULL);
	assert_int_equal(port_state(context), IBV_PORT_ACTIVE);
}

/* The parameter is the rank whose port is down. */
static void nothing_passes_a_port_that_is_down(int rank)
{
	struct side side;

	if (rank == scenario_param())
		set_faults("port-down");

	struct ibv_qp_attr attr = pair_prepare(&side, NULL);

	attr.timeout = HASTY_TIMEOUT;
	pair_connect(&side, &attr);
	if (rank == scenario_param())
		assert_int_equal(port_state(side.context), IBV_PORT_DOWN);
	if (rank == REQUESTER) {
		store_word(side.buffer, 1);
		post_send(&side, IBV_WR_RDMA_WRITE, 1, 0, 8);
		expect_wc(side.send_cq, 1, IBV_WC_RETRY_EXC_ERR);
	}
	barrier();
	assert_int_equal(load_word(side.buffer), rank == REQUESTER);
}

static void a_fatal_fault_fails_only_its_qp(void)
{
	struct side side;

	set_faults("qp-fatal:qp=@2");
	side_open_looped(&side, NULL);

	struct side second = side_sibling(&side);

	side_loop(&second);
	expect_event(side.context, IBV_EVENT_QP_FATAL, second.qp);
	expect_state(second.qp, IBV_QPS_ERR);
	expect_loop_works(&side);
}

static void a_failed_device_allows_only_cleaning_up(void)
{
	char command[64];
	struct side side;

	side_open_looped(&side, NULL);
	post_recv(&side, 1, 0, 8);
	(void)snprintf(command, sizeof(command), "\"$SOFTVERBS\" inject %d device-fatal",
		       peer_pid(0));
	assert_int_equal(system(command), 0);
	expect_event(side.context, IBV_EVENT_DEVICE_FATAL, NULL);
	expect_wc(side.recv_cq, 1, IBV_WC_WR_FLUSH_ERR);
	expect_refused(ibv_alloc_pd(side.context), EIO);
	side_close(&side);
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		SCENARIO(a_dropped_packet_never_arrives, 2),
		SCENARIO(a_duplicated_packet_arrives_twice, 2),
		SCENARIO(a_reordered_packet_arrives_after_the_next, 2),
		SCENARIO(a_corrupt_packet_is_discarded_and_counted, 2),
		SCENARIO(a_delayed_packet_holds_up_those_behind_it, 2),
		SCENARIO(the_same_seed_drops_the_same_packets, 6),
		FOR_RELIABLE(reliable_traffic_survives_every_packet_fault),
		SCENARIO(dropping_everything_exhausts_the_retries, 2),
		SCENARIO(a_delayed_ack_leaves_before_its_process_does, 2),
		SOLO(only_the_nth_call_fails),
		SOLO(the_data_path_can_be_failed),
		SOLO(a_call_of_the_connection_manager_can_be_failed),
		SOLO(a_failed_completion_fails_its_qp),
		SCENARIO(a_receive_can_be_failed, 2),
		SOLO(the_port_goes_down_and_comes_back),
		SCENARIO_WITH(nothing_passes_a_port_that_is_down, 2, REQUESTER),
		SCENARIO_WITH(nothing_passes_a_port_that_is_down, 2, RESPONDER),
		SOLO(a_fatal_fault_fails_only_its_qp),
		SOLO(a_failed_device_allows_only_cleaning_up),
	};

	return RUN_SCENARIOS(scenarios, argc, argv);
}
