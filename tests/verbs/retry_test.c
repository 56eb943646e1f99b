/* A responder that is not ready, not there or not the right one: RNR, retries and their limits. */
#include "support/pair.h"

/* min_rnr_timer codes. */
#define RNR_10_US 1
#define RNR_41_MS 24

static void a_send_waits_for_its_receive(int rank)
{
	struct side side;
	struct ibv_qp_attr attr =
		pair_prepare(&side, &(struct side_options){ .type = scenario_param() });

	/* Far more than seven attempts fit into the wait, and none of them is a transport retry. */
	attr.min_rnr_timer = RNR_10_US;
	attr.retry_cnt = 0;
	attr.timeout = 22;
	pair_connect(&side, &attr);
	if (rank == REQUESTER) {
		fill_pattern(side.buffer, 40000, 1);
		store_word(side.buffer + 50000, 1);
		post_send(&side, IBV_WR_SEND, 1, 0, 40000);
		post_send(&side, IBV_WR_RDMA_WRITE, 2, 50000, 8);
		expect_no_wc(side.send_cq);
		barrier();
		expect_success(side.send_cq, 1);
		expect_success(side.send_cq, 2);
		return;
	}
	barrier();
	assert_int_equal(load_word(side.buffer + 50000), 0);
	post_recv(&side, 3, 0, 40000);
	post_recv(&side, 4, 0, 40000);
	expect_success(side.recv_cq, 3);
	expect_pattern(side.buffer, 40000, 1);
	expect_no_wc(side.recv_cq);
}

static void a_write_with_immediate_waits_for_a_receive(int rank)
{
	struct side side;

	pair_open(&side);
	if (rank == REQUESTER) {
		fill_pattern(side.buffer, 40000, 1);
		post_send(&side, IBV_WR_RDMA_WRITE_WITH_IMM, 1, 0, 40000);
		expect_no_wc(side.send_cq);
		barrier();
		expect_success(side.send_cq, 1);
		return;
	}
	barrier();
	post_recv_list(&side, 2, NULL, 0);
	assert_int_equal(expect_success(side.recv_cq, 2).byte_len, 40000);
	expect_pattern(side.buffer, 40000, 1);
}

/* The parameter is rnr_retry. */
static void rnr_retries_run_out(int rank)
{
	struct side side;
	struct ibv_qp_attr attr = pair_prepare(&side, NULL);
	uint64_t start;

	attr.rnr_retry = (uint8_t)scenario_param();
	attr.min_rnr_timer = rank == RESPONDER ? RNR_41_MS : RNR_10_US;
	pair_connect(&side, &attr);
	if (rank == RESPONDER) {
		barrier();
		assert_int_equal(qp_query(side.qp).qp_state, IBV_QPS_RTS);
		return;
	}
	start = now_ms();
	post_send(&side, IBV_WR_SEND, 1, 0, 8);
	post_send(&side, IBV_WR_SEND, 2, 0, 8);
	expect_wc(side.send_cq, 1, IBV_WC_RNR_RETRY_EXC_ERR);
	/* The responder's timer spaces the attempts. Load can only lengthen this. */
	assert_true(now_ms() - start >= (uint64_t)attr.rnr_retry * 40);
	expect_wc(side.send_cq, 2, IBV_WC_WR_FLUSH_ERR);
	expect_log("RNR_RETRY_EXC_ERR");
	barrier();
}

static void uc_drops_a_send_that_finds_no_receive(int rank)
{
	struct side side;

	side_open_connected(&side, &(struct side_options){ .type = IBV_QPT_UC });
	if (rank == REQUESTER) {
		store_word(side.buffer + 8192, 1);
		post_send(&side, IBV_WR_SEND, 1, 0, 5000);
		post_send(&side, IBV_WR_RDMA_WRITE, 2, 8192, 8);
		expect_success(side.send_cq, 1);
		expect_success(side.send_cq, 2);
	} else {
		eventually(load_word(side.buffer + 8192));
	}
	expect_send_works(&side, 3000);
}

enum absence {
	WRONG_NUMBER,
	DESTROYED,
	IN_RESET,
	IN_ERROR,
	WRONG_TYPE
};

static void make_absent(struct side *side, enum absence absence)
{
	if (absence == DESTROYED)
		expect_ok(ibv_destroy_qp(side->qp));
	else if (absence == IN_RESET)
		qp_move(side->qp, IBV_QPS_RESET);
	else if (absence == IN_ERROR)
		qp_move(side->qp, IBV_QPS_ERR);
}

static void retries_run_out_when_nobody_answers(int rank)
{
	bool as_uc = rank == RESPONDER && scenario_param() == WRONG_TYPE;
	struct side side;
	struct ibv_qp_attr attr = pair_prepare(
		&side, &(struct side_options){ .type = as_uc ? IBV_QPT_UC : IBV_QPT_RC });
	uint64_t start;

	attr.timeout = HASTY_TIMEOUT;
	if (scenario_param() == WRONG_NUMBER)
		attr.dest_qp_num ^= 0x4000;
	pair_connect(&side, &attr);
	if (rank == RESPONDER)
		make_absent(&side, scenario_param());
	barrier();
	if (rank == RESPONDER) {
		barrier();
		assert_int_equal(load_word(side.buffer), 0);
		return;
	}
	store_word(side.buffer, 1);
	post_recv(&side, 3, 64, 8);
	start = now_ms();
	post_send(&side, IBV_WR_RDMA_WRITE, 1, 0, 8);
	post_send(&side, IBV_WR_RDMA_READ, 2, 8, 8);
	expect_wc(side.send_cq, 1, IBV_WC_RETRY_EXC_ERR);
	/* Seven retries, each after at least 4 ms. */
	assert_true(now_ms() - start >= 28);
	expect_wc(side.send_cq, 2, IBV_WC_WR_FLUSH_ERR);
	expect_wc(side.recv_cq, 3, IBV_WC_WR_FLUSH_ERR);
	expect_log("RETRY_EXC_ERR");
	barrier();
}

static void a_number_that_names_no_process_runs_out_of_retries(void)
{
	struct ibv_qp_attr attr;
	struct side side;

	side_open(&side, NULL);
	side.remote = side.local;
	side.remote.qp_num ^= 0x010000;
	attr = side_attr(&side);
	attr.timeout = HASTY_TIMEOUT;
	qp_advance(side.qp, &attr, IBV_QPS_RTS);
	post_send(&side, IBV_WR_SEND, 1, 0, 8);
	expect_wc(side.send_cq, 1, IBV_WC_RETRY_EXC_ERR);
}

static void timeout_zero_waits_for_ever(int rank)
{
	struct side side;
	struct ibv_qp_attr attr = pair_prepare(&side, NULL);

	if (rank == RESPONDER)
		return;
	attr.timeout = 0;
	attr.retry_cnt = 0;
	qp_advance(side.qp, &attr, IBV_QPS_RTS);
	post_send(&side, IBV_WR_RDMA_WRITE, 1, 0, 8);
	expect_no_wc(side.send_cq);
	qp_move(side.qp, IBV_QPS_ERR);
	expect_wc(side.send_cq, 1, IBV_WC_WR_FLUSH_ERR);
}

static void a_late_rtr_succeeds(int rank)
{
	struct side side;
	struct ibv_qp_attr attr = pair_prepare(&side, NULL);

	if (rank == REQUESTER) {
		attr.timeout = 17;
		qp_advance(side.qp, &attr, IBV_QPS_RTS);
		fill_pattern(side.buffer, 5000, 1);
		barrier();
		post_send(&side, IBV_WR_SEND, 1, 0, 5000);
		expect_no_wc(side.send_cq);
		barrier();
		expect_success(side.send_cq, 1);
		return;
	}
	qp_advance(side.qp, &attr, IBV_QPS_INIT);
	post_recv(&side, 2, 0, 5000);
	barrier();
	barrier();
	expect_no_wc(side.recv_cq);
	qp_advance(side.qp, &attr, IBV_QPS_RTR);
	expect_success(side.recv_cq, 2);
	expect_pattern(side.buffer, 5000, 1);
	expect_event(side.context, IBV_EVENT_COMM_EST, side.qp);
	expect_no_event(side.context);
}

static void a_psn_ahead_of_the_responder_never_gets_through(int rank)
{
	struct side side;
	struct ibv_qp_attr attr = pair_prepare(&side, NULL);

	attr.sq_psn = (attr.sq_psn + 100) & 0xffffff;
	attr.timeout = HASTY_TIMEOUT;
	pair_connect(&side, &attr);
	if (rank == REQUESTER) {
		store_word(side.buffer, 1);
		post_send(&side, IBV_WR_RDMA_WRITE, 1, 0, 8);
		expect_wc(side.send_cq, 1, IBV_WC_RETRY_EXC_ERR);
	}
	barrier();
	if (rank == RESPONDER)
		assert_int_equal(load_word(side.buffer), 0);
}

static void uc_takes_up_any_psn(int rank)
{
	struct side side;
	struct ibv_qp_attr attr = pair_prepare(&side, &(struct side_options){ .type = IBV_QPT_UC });

	if (rank == REQUESTER)
		attr.sq_psn = (attr.sq_psn + 100) & 0xffffff;
	pair_connect(&side, &attr);
	expect_send_works(&side, 5000);
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		FOR_RELIABLE(a_send_waits_for_its_receive),
		FOR_RELIABLE(a_write_with_immediate_waits_for_a_receive),
		SCENARIO_WITH(rnr_retries_run_out, 2, 0),
		SCENARIO_WITH(rnr_retries_run_out, 2, 6),
		SCENARIO(uc_drops_a_send_that_finds_no_receive, 2),
		SCENARIO_WITH(retries_run_out_when_nobody_answers, 2, WRONG_NUMBER),
		SCENARIO_WITH(retries_run_out_when_nobody_answers, 2, DESTROYED),
		SCENARIO_WITH(retries_run_out_when_nobody_answers, 2, IN_RESET),
		SCENARIO_WITH(retries_run_out_when_nobody_answers, 2, IN_ERROR),
		SCENARIO_WITH(retries_run_out_when_nobody_answers, 2, WRONG_TYPE),
		SOLO(a_number_that_names_no_process_runs_out_of_retries),
		SCENARIO(timeout_zero_waits_for_ever, 2),
		SCENARIO(a_late_rtr_succeeds, 2),
		SCENARIO(a_psn_ahead_of_the_responder_never_gets_through, 2),
		SCENARIO(uc_takes_up_any_psn, 2),
	};

	return RUN_SCENARIOS(scenarios, argc, argv);
}
