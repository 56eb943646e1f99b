/* Shared receive queues: sharing, the limit event, resizing, and a QP that leaves in error. */
#include "support/pair.h"

static const struct side_options with_srq = { .srq = true };

static void messages_from_several_processes_fill_separate_buffers(int rank)
{
	enum {
		SENDERS = 3,
		EACH = 8,
		LENGTH = 100000
	};
	const struct side_options options = { .srq = true,
					      .size = (size_t)SENDERS * EACH * LENGTH };
	unsigned int received[SENDERS] = { 0 };
	struct side side, siblings[SENDERS];

	side_open(&side, &options);
	if (rank < SENDERS) {
		side_connect(&side, SENDERS);
		barrier();
		for (size_t i = 0; i < EACH; i++) {
			fill_pattern(side.buffer + i * LENGTH, LENGTH, side.qp->qp_num + i);
			post_send(&side, IBV_WR_SEND, i, i * LENGTH, LENGTH);
		}
		for (size_t i = 0; i < EACH; i++)
			expect_success(side.send_cq, i);
		return;
	}
	for (int sender = 0; sender < SENDERS; sender++) {
		siblings[sender] = side_sibling(&side);
		side_connect(&siblings[sender], sender);
	}
	for (size_t i = 0; i < (size_t)SENDERS * EACH; i++)
		post_recv(&side, i, i * LENGTH, LENGTH);
	barrier();
	for (int i = 0; i < SENDERS * EACH; i++) {
		struct ibv_wc wc = next_wc(side.recv_cq);
		int sender = 0;

		assert_int_equal(wc.status, IBV_WC_SUCCESS);
		while (sender < SENDERS - 1 && siblings[sender].qp->qp_num != wc.qp_num)
			sender++;
		expect_pattern(side.buffer + wc.wr_id * LENGTH, LENGTH,
			       siblings[sender].remote.qp_num + received[sender]++);
	}
}

static void every_type_receives_from_an_srq(int rank)
{
	struct side side;

	side_open_connected(&side, &(struct side_options){ .type = scenario_param(), .srq = true });
	expect_send_works(&side, 3000);
	if (rank == RESPONDER)
		assert_ptr_equal(side.qp->srq, side.srq);
	side_close(&side);
}

static void receives_follow_the_srqs_pd_and_rkeys_the_qps(int rank)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ,
						      IBV_WR_ATOMIC_FETCH_AND_ADD };
	struct side side, of_srq;

	side_open(&side, &with_srq);
	of_srq = side;
	side.pd = must(ibv_alloc_pd(side.context));
	side.mr = must(ibv_reg_mr(side.pd, side.buffer, side.options.size, FULL_ACCESS));
	side_renew_qp(&side);
	side.local.rkey = side.mr->rkey;
	side_connect(&side, !rank);
	if (rank == RESPONDER) {
		post_recv(&of_srq, 1, 0, 8);
		expect_success(side.recv_cq, 1);
		peer_send(REQUESTER, &of_srq.mr->rkey, sizeof(of_srq.mr->rkey));
	} else {
		post_send(&side, IBV_WR_SEND, 1, 0, 8);
		expect_success(side.send_cq, 1);
		for (size_t i = 0; i < COUNT_OF(opcodes); i++) {
			post_send(&side, opcodes[i], 2, 0, 8);
			expect_success(side.send_cq, 2);
		}
		peer_receive(RESPONDER, &side.remote.rkey, sizeof(side.remote.rkey));
		post_send(&side, IBV_WR_RDMA_WRITE, 3, 0, 8);
		expect_wc(side.send_cq, 3, IBV_WC_REM_ACCESS_ERR);
	}
	barrier();
}

static void consume_one(const struct side *side)
{
	post_send(side, IBV_WR_SEND, 1, 0, 0);
	expect_success(side->send_cq, 1);
	assert_int_equal(next_wc(side->recv_cq).status, IBV_WC_SUCCESS);
}

static void the_limit_fires_once_when_fewer_remain(void)
{
	struct ibv_srq_attr attr = { .srq_limit = 3 };
	struct side side;

	side_open_looped(&side, &(struct side_options){ .type = scenario_param(), .srq = true });
	for (uint64_t id = 0; id < 5; id++)
		post_recv(&side, id, 0, 8);
	expect_ok(ibv_modify_srq(side.srq, &attr, IBV_SRQ_LIMIT));
	consume_one(&side);
	consume_one(&side);
	expect_no_event(side.context);
	expect_ok(ibv_query_srq(side.srq, &attr));
	assert_int_equal(attr.srq_limit, 3);

	consume_one(&side);

	expect_event(side.context, IBV_EVENT_SRQ_LIMIT_REACHED, side.srq);
	expect_ok(ibv_query_srq(side.srq, &attr));
	assert_int_equal(attr.srq_limit, 0);
	consume_one(&side);
	expect_no_event(side.context);
}

static void a_qp_in_error_leaves_the_srq_to_the_others(int rank)
{
	struct side side, survivor;

	side_open_connected(&side, &with_srq);
	survivor = side_sibling(&side);
	side_connect(&survivor, peer_other());
	if (rank == RESPONDER) {
		post_recv(&side, 1, 0, 8);
		qp_move(side.qp, IBV_QPS_ERR);
		expect_event(side.context, IBV_EVENT_QP_LAST_WQE_REACHED, side.qp);
		expect_no_wc(side.recv_cq);
	}
	barrier();
	if (rank == REQUESTER) {
		post_send(&survivor, IBV_WR_SEND, 2, 0, 8);
		expect_success(side.send_cq, 2);
	} else {
		assert_int_equal(expect_success(side.recv_cq, 1).qp_num, survivor.qp->qp_num);
		expect_no_event(side.context);
	}
}

static void a_receive_error_ends_with_the_last_wqe_event(int rank)
{
	struct ibv_async_event event;
	struct side side;

	side_open_connected(&side, &with_srq);
	if (rank == REQUESTER) {
		post_send(&side, IBV_WR_SEND, 1, 0, 5000);
		expect_wc(side.send_cq, 1, IBV_WC_REM_INV_REQ_ERR);
		expect_event(side.context, IBV_EVENT_QP_LAST_WQE_REACHED, side.qp);
		return;
	}
	post_recv(&side, 2, 0, 2000);
	post_recv(&side, 3, 0, 8000);
	expect_wc(side.recv_cq, 2, IBV_WC_LOC_LEN_ERR);
	expect_no_wc(side.recv_cq);
	expect_ok(ibv_get_async_event(side.context, &event));
	assert_int_equal(event.event_type, IBV_EVENT_QP_LAST_WQE_REACHED);
	ibv_ack_async_event(&event);
}

static void an_srq_refuses_what_it_cannot_hold(void)
{
	struct ibv_sge sges[64] = { 0 };
	struct ibv_recv_wr wr = { .sg_list = sges };
	struct ibv_recv_wr *bad = NULL;
	struct ibv_srq_attr attr;
	struct side side;

	side_open_looped(&side, &(struct side_options){ .srq = true, .depth = 5 });
	expect_ok(ibv_query_srq(side.srq, &attr));
	assert_true(attr.max_wr >= 5);

	wr.num_sge = (int)attr.max_sge + 1;
	expect_errno(ibv_post_srq_recv(side.srq, &wr, &bad), EINVAL);
	wr.num_sge = 0;
	for (uint32_t i = 0; i < attr.max_wr; i++)
		post_recv(&side, i, 0, 8);
	expect_errno(ibv_post_srq_recv(side.srq, &wr, &bad), ENOMEM);
	assert_ptr_equal(bad, &wr);
	attr.srq_limit = attr.max_wr + 1;
	expect_errno(ibv_modify_srq(side.srq, &attr, IBV_SRQ_LIMIT), EINVAL);

	consume_one(&side);
	expect_ok(ibv_post_srq_recv(side.srq, &wr, &bad));
}

static void an_srq_resizes_if_the_device_says_so(void)
{
	struct ibv_srq_attr attr = { .max_wr = 100 };
	struct ibv_device_attr device;
	struct side side;

	side_open_looped(&side, &(struct side_options){ .srq = true, .depth = 4 });
	expect_ok(ibv_query_device(side.context, &device));
	if (!(device.device_cap_flags & IBV_DEVICE_SRQ_RESIZE)) {
		assert_int_not_equal(ibv_modify_srq(side.srq, &attr, IBV_SRQ_MAX_WR), 0);
		return;
	}
	for (uint64_t id = 0; id < 3; id++)
		post_recv(&side, id, 0, 8);
	expect_ok(ibv_modify_srq(side.srq, &attr, IBV_SRQ_MAX_WR));
	for (uint64_t id = 3; id < 100; id++)
		post_recv(&side, id, 0, 8);
	attr.max_wr = 50;
	expect_errno(ibv_modify_srq(side.srq, &attr, IBV_SRQ_MAX_WR), EINVAL);
	for (uint64_t id = 0; id < 100; id++) {
		post_send(&side, IBV_WR_SEND, id, 64, 8);
		expect_success(side.send_cq, id);
		expect_success(side.recv_cq, id);
	}
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		SCENARIO(messages_from_several_processes_fill_separate_buffers, 4),
		SCENARIO_WITH(every_type_receives_from_an_srq, 2, IBV_QPT_RC),
		SCENARIO_WITH(every_type_receives_from_an_srq, 2, IBV_QPT_UC),
		SCENARIO_WITH(every_type_receives_from_an_srq, 2, IBV_QPT_UD),
		SCENARIO(receives_follow_the_srqs_pd_and_rkeys_the_qps, 2),
		SOLO_WITH(the_limit_fires_once_when_fewer_remain, IBV_QPT_RC),
		SOLO_WITH(the_limit_fires_once_when_fewer_remain, IBV_QPT_XRC_SEND),
		SCENARIO(a_qp_in_error_leaves_the_srq_to_the_others, 2),
		SCENARIO(a_receive_error_ends_with_the_last_wqe_event, 2),
		SOLO(an_srq_refuses_what_it_cannot_hold),
		SOLO(an_srq_resizes_if_the_device_says_so),
	};

	return RUN_SCENARIOS(scenarios, argc, argv);
}
