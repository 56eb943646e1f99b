/* What the post verbs accept and refuse, and when a queue's slots become free. */
#include "support/pair.h"

static void expect_send_refused(const struct side *side, struct ibv_send_wr *wr, int error)
{
	struct ibv_send_wr *bad = NULL;

	expect_errno(ibv_post_send(side->qp, wr, &bad), error);
	assert_ptr_equal(bad, wr);
}

static void expect_recv_refused(const struct side *side, struct ibv_recv_wr *wr, int error)
{
	struct ibv_recv_wr *bad = NULL;

	expect_errno(ibv_post_recv(side->qp, wr, &bad), error);
	assert_ptr_equal(bad, wr);
}

static void sends_need_rts_and_receives_need_init(void)
{
	struct ibv_recv_wr receive = { 0 };
	struct ibv_qp_attr attr;
	struct ibv_send_wr send;
	struct side side;

	side_open(&side, NULL);
	side.remote = side.local;
	attr = side_attr(&side);
	send = side_wr(&side, IBV_WR_SEND, 1, NULL, 0);

	expect_recv_refused(&side, &receive, EINVAL);
	expect_log("qp 0x%x", side.qp->qp_num);
	for (enum ibv_qp_state state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++) {
		expect_send_refused(&side, &send, EINVAL);
		qp_advance(side.qp, &attr, state);
		post_recv(&side, state, 0, 8);
	}
	post_wr(&side, &send);
	expect_success(side.send_cq, 1);
	expect_success(side.recv_cq, IBV_QPS_INIT);
	expect_no_wc(side.recv_cq);
}

static void a_full_receive_queue_names_the_first_refused_request(void)
{
	struct ibv_recv_wr list[3] = { { .wr_id = 1, .next = &list[1] },
				       { .wr_id = 2, .next = &list[2] },
				       { .wr_id = 3 } };
	struct ibv_recv_wr *bad = NULL;
	struct side side;
	uint32_t depth;

	side_open_looped(&side, &(struct side_options){ .depth = 5 });
	depth = qp_query(side.qp).cap.max_recv_wr;
	for (uint32_t i = 1; i < depth; i++)
		post_recv(&side, 0, 0, 8);

	expect_errno(ibv_post_recv(side.qp, list, &bad), ENOMEM);

	assert_ptr_equal(bad, &list[1]);
	expect_log("qp 0x%x", side.qp->qp_num);
	qp_move(side.qp, IBV_QPS_ERR);
	for (uint32_t i = 1; i <= depth; i++)
		expect_wc(side.recv_cq, i == depth, IBV_WC_WR_FLUSH_ERR);
	expect_no_wc(side.recv_cq);
}

static void a_full_send_queue_names_the_first_refused_request(void)
{
	struct ibv_send_wr list[2];
	struct ibv_send_wr *bad = NULL;
	struct side side;
	uint32_t depth;

	side_open_looped(&side, &(struct side_options){ .depth = 5 });
	depth = qp_query(side.qp).cap.max_send_wr;
	for (uint32_t i = 1; i < depth; i++)
		post_send(&side, IBV_WR_RDMA_WRITE, i, 0, 0);
	list[0] = side_wr(&side, IBV_WR_RDMA_WRITE, depth, NULL, 0);
	list[1] = list[0];
	list[0].next = &list[1];

	expect_errno(ibv_post_send(side.qp, list, &bad), ENOMEM);

	assert_ptr_equal(bad, &list[1]);
	for (uint32_t i = 1; i <= depth; i++)
		expect_success(side.send_cq, i);
	expect_no_wc(side.send_cq);
	expect_loop_works(&side);
}

static void a_slot_is_free_only_once_a_later_completion_is_polled(int rank)
{
	struct ibv_send_wr wr;
	struct side side;
	uint32_t depth;

	side_open_connected(&side, &(struct side_options){ .depth = 8 });
	depth = qp_query(side.qp).cap.max_send_wr;
	if (rank == RESPONDER) {
		post_recv(&side, 1, 0, 8);
		expect_success(side.recv_cq, 1);
		barrier();
		return;
	}
	for (uint32_t i = 1; i <= depth; i++) {
		wr = side_wr(&side, i == depth ? IBV_WR_SEND : IBV_WR_RDMA_WRITE, i, NULL, 0);
		wr.send_flags = i == 3 ? IBV_SEND_SIGNALED : 0;
		post_wr(&side, &wr);
	}
	barrier();
	expect_no_wc(side.recv_cq);

	wr.opcode = IBV_WR_RDMA_WRITE;
	expect_send_refused(&side, &wr, ENOMEM);
	expect_success(side.send_cq, 3);
	for (int i = 0; i < 3; i++)
		post_wr(&side, &wr);
	expect_send_refused(&side, &wr, ENOMEM);
}

static void too_many_sges_are_refused(void)
{
	struct ibv_sge sges[64] = { 0 };
	struct ibv_recv_wr receive = { .sg_list = sges };
	struct ibv_send_wr send;
	struct ibv_qp_cap cap;
	struct side side;

	side_open_looped(&side, NULL);
	cap = qp_query(side.qp).cap;
	send = side_wr(&side, IBV_WR_SEND, 1, sges, 0);

	send.num_sge = (int)cap.max_send_sge + 1;
	expect_send_refused(&side, &send, EINVAL);
	send.num_sge = -1;
	expect_send_refused(&side, &send, EINVAL);
	receive.num_sge = (int)cap.max_recv_sge + 1;
	expect_recv_refused(&side, &receive, EINVAL);
	receive.num_sge = -1;
	expect_recv_refused(&side, &receive, EINVAL);

	expect_loop_works(&side);
}

static void too_much_inline_data_is_refused(void)
{
	struct ibv_send_wr *bad = NULL;
	struct ibv_send_wr wr;
	struct ibv_sge sge;
	struct side side;
	int error;

	side_open_looped(&side, NULL);
	sge = side_sge(&side, 0, qp_query(side.qp).cap.max_inline_data + 1);
	wr = side_wr(&side, IBV_WR_SEND, 1, &sge, 0);
	wr.send_flags |= IBV_SEND_INLINE;

	error = ibv_post_send(side.qp, &wr, &bad);

	/* NICs differ. */
	assert_true(error == EINVAL || error == ENOMEM);
	assert_ptr_equal(bad, &wr);
	expect_log("inline");
	expect_loop_works(&side);
}

static void an_operation_that_the_type_lacks_is_refused(void)
{
	static const enum ibv_wr_opcode lacking[] = {
		IBV_WR_DRIVER1,
		(enum ibv_wr_opcode)200, /* on every type */
		IBV_WR_RDMA_READ,
		IBV_WR_ATOMIC_CMP_AND_SWP,
		IBV_WR_ATOMIC_FETCH_AND_ADD, /* on UC */
		IBV_WR_RDMA_WRITE,
		IBV_WR_RDMA_WRITE_WITH_IMM,
		IBV_WR_BIND_MW, /* on UD */
	};
	size_t count = scenario_param() == IBV_QPT_RC ? 2 : 5;
	struct side side;

	side_open_looped(&side, &(struct side_options){ .type = scenario_param() });
	if (scenario_param() == IBV_QPT_UD)
		count = COUNT_OF(lacking);
	for (size_t i = 0; i < count; i++) {
		struct ibv_sge sge = side_sge(&side, 0, 8);
		struct ibv_send_wr wr = side_wr(&side, lacking[i], 1, &sge, 0);

		expect_send_refused(&side, &wr, EINVAL);
	}
	expect_loop_works(&side);
}

static void a_qp_on_an_srq_takes_no_receives(void)
{
	struct ibv_recv_wr receive = { 0 };
	struct side side;

	side_open_looped(&side, &(struct side_options){ .srq = true });
	expect_recv_refused(&side, &receive, EINVAL);
	expect_loop_works(&side);
}

static void a_message_beyond_the_limit_is_never_sent(void)
{
	struct ibv_sge sges[3];
	struct ibv_send_wr *bad;
	struct ibv_send_wr wr;
	struct side side;
	int error;

	side_open_looped(&side, NULL);
	/* The lengths add up to 8 in 32 bits. */
	sges[0] = sges[1] = side_sge(&side, 0, 0x7fffffff);
	sges[2] = side_sge(&side, 0, 10);
	wr = side_wr(&side, IBV_WR_RDMA_WRITE, 1, sges, 0);
	wr.num_sge = 3;

	error = ibv_post_send(side.qp, &wr, &bad);

	if (error)
		expect_errno(error, EINVAL);
	else
		expect_wc(side.send_cq, 1, IBV_WC_LOC_LEN_ERR);
}

static void entering_err_flushes_everything_in_order(void)
{
	struct ibv_send_wr unsignaled;
	struct side side;

	side_open_looped(&side, &(struct side_options){ .type = scenario_param() });
	for (uint64_t id = 1; id <= 3; id++)
		post_recv(&side, id, 0, 64);
	qp_move(side.qp, IBV_QPS_SQD);
	unsignaled = side_wr(&side, IBV_WR_SEND, 11, NULL, 0);
	unsignaled.send_flags = 0;
	post_wr(&side, &unsignaled);
	post_send(&side, IBV_WR_SEND, 12, 0, 8);

	qp_move(side.qp, IBV_QPS_ERR);
	post_recv(&side, 4, 0, 64);
	unsignaled.wr_id = 13;
	post_wr(&side, &unsignaled);

	for (uint64_t id = 1; id <= 4; id++)
		assert_int_equal(expect_wc(side.recv_cq, id, IBV_WC_WR_FLUSH_ERR).qp_num,
				 side.qp->qp_num);
	for (uint64_t id = 11; id <= 13; id++)
		expect_wc(side.send_cq, id, IBV_WC_WR_FLUSH_ERR);
	expect_no_wc(side.send_cq);
	expect_no_event(side.context);
}

static void inline_data_is_held_to_max_send_sge_too(void)
{
	struct ibv_sge sges[2 * SIDE_MAX_SGE];
	struct ibv_send_wr *bad = NULL;
	struct side side;

	side_open_looped(&side, NULL);
	for (size_t i = 0; i < COUNT_OF(sges); i++)
		sges[i] = side_sge(&side, i, 1);

	struct ibv_send_wr wr = side_wr(&side, IBV_WR_RDMA_WRITE, 1, sges, 1024);

	wr.send_flags |= IBV_SEND_INLINE;
	wr.num_sge = (int)qp_query(side.qp).cap.max_send_sge + 1;
	expect_errno(ibv_post_send(side.qp, &wr, &bad), EINVAL);
	assert_ptr_equal(bad, &wr);
	expect_log("[too-many-sges]");
	wr.num_sge--;
	post_wr(&side, &wr);
	expect_success(side.send_cq, 1);
}

/* The parameter is the opcode. */
static void an_atomic_takes_the_first_8_bytes_of_its_buffer(void)
{
	const uint64_t old = 0x0102030405060708;
	struct side side;

	side_open_looped(&side, NULL);

	struct ibv_sge sges[] = { side_sge(&side, 0, 4), side_sge(&side, 4, 60) };
	struct ibv_send_wr wr = side_wr(&side, scenario_param(), 1, sges, 1024);

	fill_bytes(side.buffer, 64, 0xee);
	store_word(side.buffer + 1024, old);
	wr.num_sge = 2;
	post_wr(&side, &wr);
	assert_int_equal(expect_success(side.send_cq, 1).byte_len, 8);
	assert_int_equal(load_word(side.buffer), old);
	expect_filled(side.buffer + 8, 56, 0xee);

	sges[1].length = 3;
	post_wr(&side, &wr);
	expect_wc(side.send_cq, 1, IBV_WC_LOC_LEN_ERR);
	expect_log("[atomic-length]");
}

/* The parameter is the QP's type. */
static void the_senders_completion_tells_of_immediate_data(void)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_SEND, IBV_WR_SEND_WITH_IMM,
						      IBV_WR_RDMA_WRITE,
						      IBV_WR_RDMA_WRITE_WITH_IMM };
	struct side side;

	side_open_looped(&side, &(struct side_options){ .type = scenario_param() });
	for (size_t i = 0; i < (scenario_param() == IBV_QPT_UD ? 2 : COUNT_OF(opcodes)); i++) {
		post_recv(&side, 1, 1024, 1024);
		post_send(&side, opcodes[i], 2, 0, 8);
		assert_int_equal(expect_success(side.send_cq, 2).wc_flags,
				 i % 2 ? IBV_WC_WITH_IMM : 0);
	}
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		SOLO(sends_need_rts_and_receives_need_init),
		SOLO(a_full_receive_queue_names_the_first_refused_request),
		SOLO(a_full_send_queue_names_the_first_refused_request),
		SCENARIO(a_slot_is_free_only_once_a_later_completion_is_polled, 2),
		SOLO(too_many_sges_are_refused),
		SOLO(too_much_inline_data_is_refused),
		SOLO_WITH(an_operation_that_the_type_lacks_is_refused, IBV_QPT_RC),
		SOLO_WITH(an_operation_that_the_type_lacks_is_refused, IBV_QPT_UC),
		SOLO_WITH(an_operation_that_the_type_lacks_is_refused, IBV_QPT_UD),
		SOLO(a_qp_on_an_srq_takes_no_receives),
		SOLO(a_message_beyond_the_limit_is_never_sent),
		SOLO_WITH(entering_err_flushes_everything_in_order, IBV_QPT_RC),
		SOLO_WITH(entering_err_flushes_everything_in_order, IBV_QPT_UC),
		SOLO_WITH(entering_err_flushes_everything_in_order, IBV_QPT_UD),
		SOLO(inline_data_is_held_to_max_send_sge_too),
		SOLO_WITH(an_atomic_takes_the_first_8_bytes_of_its_buffer,
			  IBV_WR_ATOMIC_FETCH_AND_ADD),
		SOLO_WITH(an_atomic_takes_the_first_8_bytes_of_its_buffer,
			  IBV_WR_ATOMIC_CMP_AND_SWP),
		SOLO_WITH(the_senders_completion_tells_of_immediate_data, IBV_QPT_RC),
		SOLO_WITH(the_senders_completion_tells_of_immediate_data, IBV_QPT_UC),
		SOLO_WITH(the_senders_completion_tells_of_immediate_data, IBV_QPT_UD),
		SOLO_WITH(the_senders_completion_tells_of_immediate_data, IBV_QPT_XRC_SEND),
	};

	return RUN_SCENARIOS(scenarios, argc, argv);
}
