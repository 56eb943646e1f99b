/* The ibv_wr_* calls and extended CQs. */
#include <arpa/inet.h>
#include <time.h>

#include "support/pair.h"

#define SENDS (IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM)
#define RC_OPERATIONS                                                             \
	(SENDS | IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM | \
	 IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP |           \
	 IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD | IBV_QP_EX_WITH_ATOMIC_WRITE)

static struct ibv_qp_ex *numbered(struct ibv_qp_ex *qp, uint64_t wr_id)
{
	qp->wr_id = wr_id;
	qp->wr_flags = IBV_SEND_SIGNALED;
	return qp;
}

static void set_range(const struct side *side, size_t offset, uint32_t length)
{
	ibv_wr_set_sge(ibv_qp_to_qp_ex(side->qp), side->mr->lkey, side->local.buffer + offset,
		       length);
}

static void set_destination(const struct side *side)
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(side->qp);

	if (side->options.type == IBV_QPT_UD)
		ibv_wr_set_ud_addr(qp, side->ah, side->remote.qp_num, SIDE_QKEY);
	if (side->options.type == IBV_QPT_XRC_SEND)
		ibv_wr_set_xrc_srqn(qp, side->remote.srq_num);
}

static void each_way_of_naming_data_sends_it(int rank)
{
	uint8_t data[200];
	const struct ibv_data_buf pieces[] = { { data, 77 }, { data + 77, sizeof(data) - 77 } };
	struct ibv_sge sges[2];
	struct ibv_qp_ex *qp;
	struct side side;

	side_open_connected(&side,
			    &(struct side_options){ .type = scenario_param(), .send_ops = SENDS });
	for (uint64_t id = 0; rank == RESPONDER && id < 4; id++)
		post_recv(&side, id, id * 512, 512);
	barrier();
	for (uint64_t id = 0; rank == RESPONDER && id < 4; id++) {
		assert_int_equal(ntohl(expect_success(side.recv_cq, id).imm_data), id);
		expect_pattern(side.buffer + id * 512 + receive_header_size(&side), sizeof(data),
			       1);
	}
	if (rank == RESPONDER)
		return;
	fill_pattern(data, sizeof(data), 1);
	fill_pattern(side.buffer, sizeof(data), 1);
	sges[0] = side_sge(&side, 0, 3);
	sges[1] = side_sge(&side, 3, sizeof(data) - 3);
	qp = must(ibv_qp_to_qp_ex(side.qp));

	ibv_wr_start(qp);
	ibv_wr_send_imm(numbered(qp, 0), htonl(0));
	set_destination(&side);
	set_range(&side, 0, sizeof(data));
	ibv_wr_send_imm(numbered(qp, 1), htonl(1));
	ibv_wr_set_sge_list(qp, 2, sges);
	set_destination(&side);
	ibv_wr_send_imm(numbered(qp, 2), htonl(2));
	set_destination(&side);
	ibv_wr_set_inline_data(qp, data, sizeof(data));
	ibv_wr_send_imm(numbered(qp, 3), htonl(3));
	set_destination(&side);
	ibv_wr_set_inline_data_list(qp, 2, pieces);
	fill_bytes(data, sizeof(data), 0);
	expect_ok(ibv_wr_complete(qp));

	for (uint64_t id = 0; id < 4; id++)
		expect_success(side.send_cq, id);
}

static void one_batch_holds_every_one_sided_operation(int rank)
{
	static const enum ibv_wc_opcode opcodes[] = { IBV_WC_ATOMIC_WRITE, IBV_WC_FETCH_ADD,
						      IBV_WC_COMP_SWAP, IBV_WC_RDMA_READ,
						      IBV_WC_RDMA_WRITE };
	const uint64_t forty = 40;
	struct ibv_qp_ex *qp;
	struct side side;

	side_open_connected(&side, &(struct side_options){ .send_ops = RC_OPERATIONS });
	if (rank == RESPONDER) {
		barrier();
		assert_int_equal(load_word(side.buffer), 99);
		assert_int_equal(load_word(side.buffer + 8), 99);
		return;
	}
	qp = must(ibv_qp_to_qp_ex(side.qp));
	ibv_wr_start(qp);
	ibv_wr_atomic_write(numbered(qp, 0), side.remote.rkey, side.remote.buffer, &forty);
	ibv_wr_atomic_fetch_add(numbered(qp, 1), side.remote.rkey, side.remote.buffer, 2);
	set_range(&side, 0, 8);
	ibv_wr_atomic_cmp_swp(numbered(qp, 2), side.remote.rkey, side.remote.buffer, 42, 99);
	set_range(&side, 8, 8);
	ibv_wr_rdma_read(numbered(qp, 3), side.remote.rkey, side.remote.buffer);
	set_range(&side, 16, 8);
	numbered(qp, 4)->wr_flags |= IBV_SEND_FENCE;
	ibv_wr_rdma_write(qp, side.remote.rkey, side.remote.buffer + 8);
	set_range(&side, 16, 8);
	expect_ok(ibv_wr_complete(qp));

	for (uint64_t id = 0; id < COUNT_OF(opcodes); id++)
		assert_int_equal(expect_success(side.send_cq, id).opcode, opcodes[id]);
	assert_int_equal(load_word(side.buffer), 40);
	assert_int_equal(load_word(side.buffer + 8), 42);
	barrier();
}

static void a_misaligned_atomic_write_is_an_invalid_request(void)
{
	const uint64_t value = UINT64_MAX;
	struct ibv_qp_ex *qp;
	struct side side;

	side_open_looped(&side, &(struct side_options){ .send_ops = RC_OPERATIONS });
	qp = must(ibv_qp_to_qp_ex(side.qp));
	ibv_wr_start(qp);
	ibv_wr_atomic_write(numbered(qp, 1), side.remote.rkey, side.remote.buffer + 4, &value);
	expect_ok(ibv_wr_complete(qp));
	assert_int_not_equal(next_wc(side.send_cq).status, IBV_WC_SUCCESS);
	expect_filled(side.buffer, 16, 0);
}

enum ending {
	ABORTED,
	TOO_MUCH_INLINE,
	QUEUE_FULL
};

static void a_batch_that_fails_or_is_aborted_posts_nothing(void)
{
	struct ibv_qp_ex *qp;
	struct side side;
	uint32_t depth;

	side_open_looped(&side, &(struct side_options){ .send_ops = RC_OPERATIONS });
	qp = must(ibv_qp_to_qp_ex(side.qp));
	depth = qp_query(side.qp).cap.max_send_wr;
	store_word(side.buffer, 1);

	ibv_wr_start(qp);
	for (uint32_t i = 0; i < (scenario_param() == QUEUE_FULL ? depth + 1 : 3); i++) {
		ibv_wr_rdma_write(numbered(qp, i), side.remote.rkey, side.remote.buffer + 8192);
		if (i == 1 && scenario_param() == TOO_MUCH_INLINE)
			ibv_wr_set_inline_data(qp, side.buffer, 8192);
		else
			set_range(&side, 0, 8);
	}
	if (scenario_param() == ABORTED)
		ibv_wr_abort(qp);
	else
		assert_int_not_equal(ibv_wr_complete(qp), 0);

	expect_no_wc(side.send_cq);
	assert_int_equal(load_word(side.buffer + 8192), 0);
	for (uint32_t i = 0; i < depth; i++)
		post_send(&side, IBV_WR_RDMA_WRITE, i, 0, 0);
	for (uint32_t i = 0; i < depth; i++)
		expect_success(side.send_cq, i);
}

static void a_qp_promises_only_operations_that_its_type_has(void)
{
	struct ibv_qp_init_attr_ex init = {
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.qp_type = IBV_QPT_UC,
		.send_ops_flags = IBV_QP_EX_WITH_RDMA_READ,
	};
	struct side side;

	side_open(&side, NULL);
	assert_null(ibv_qp_to_qp_ex(side.qp));
	init.pd = side.pd;
	init.send_cq = init.recv_cq = side.send_cq;
	expect_refused(ibv_create_qp_ex(side.context, &init), EOPNOTSUPP);
	init.qp_type = IBV_QPT_RC;
	init.send_ops_flags = UINT64_C(1) << 40;
	expect_refused(ibv_create_qp_ex(side.context, &init), EOPNOTSUPP);
}

/* A looped side whose receives complete to a new extended CQ. */
static struct ibv_cq_ex *open_with_extended_cq(struct side *side, struct ibv_cq_init_attr_ex *attr)
{
	struct ibv_cq_ex *cq;

	side_open(side, &(struct side_options){ .type = IBV_QPT_UD });
	cq = must(ibv_create_cq_ex(side->context, attr));
	side->recv_cq = ibv_cq_ex_to_cq(cq);
	side_renew_qp(side);
	side_loop(side);
	return cq;
}

static uint64_t device_clock(struct ibv_context *context)
{
	struct ibv_values_ex values = { .comp_mask = IBV_VALUES_MASK_RAW_CLOCK };

	expect_ok(ibv_query_rt_values_ex(context, &values));
	return (uint64_t)values.raw_clock.tv_sec * 1000000000 + (uint64_t)values.raw_clock.tv_nsec;
}

static void an_extended_cq_gives_every_field(void)
{
	struct ibv_cq_init_attr_ex attr = {
		.cqe = 8,
		.wc_flags = IBV_WC_STANDARD_FLAGS | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP |
			    IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK,
		.comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS,
		.flags = (uint32_t)scenario_param(),
	};
	struct ibv_poll_cq_attr poll = { 0 };
	struct side side;
	struct ibv_cq_ex *cq = open_with_extended_cq(&side, &attr);
	uint64_t before = device_clock(side.context);

	expect_errno(ibv_start_poll(cq, &poll), ENOENT);
	post_recv(&side, 1, 1024, 1024);
	post_send(&side, IBV_WR_SEND_WITH_IMM, 2, 0, 100);
	eventually(!ibv_start_poll(cq, &poll));
	assert_int_equal(cq->wr_id, 1);
	assert_int_equal(cq->status, IBV_WC_SUCCESS);
	assert_int_equal(ibv_wc_read_opcode(cq), IBV_WC_RECV);
	assert_int_equal(ibv_wc_read_byte_len(cq), GRH_SIZE + 100);
	assert_int_equal(ntohl(ibv_wc_read_imm_data(cq)), SIDE_IMMEDIATE);
	assert_int_equal(ibv_wc_read_wc_flags(cq), IBV_WC_GRH | IBV_WC_WITH_IMM);
	assert_int_equal(ibv_wc_read_qp_num(cq), side.qp->qp_num);
	assert_int_equal(ibv_wc_read_src_qp(cq), side.qp->qp_num);
	assert_int_equal(ibv_wc_read_vendor_err(cq), 0);
	assert_int_equal(ibv_wc_read_slid(cq), 0);
	assert_int_equal(ibv_wc_read_sl(cq), 2);
	assert_int_equal(ibv_wc_read_dlid_path_bits(cq), 0);
	assert_in_range(ibv_wc_read_completion_ts(cq), before, device_clock(side.context));
	assert_in_range(ibv_wc_read_completion_wallclock_ns(cq) / 1000000000, time(NULL) - 3600,
			time(NULL) + 1);

	/* Other verbs may be called in the middle of a poll. */
	qp_move(side.qp, IBV_QPS_ERR);
	post_recv(&side, 3, 0, 8);
	eventually(!ibv_next_poll(cq));
	assert_int_equal(cq->wr_id, 3);
	assert_int_equal(cq->status, IBV_WC_WR_FLUSH_ERR);
	expect_errno(ibv_next_poll(cq), ENOENT);
	ibv_end_poll(cq);
	expect_no_wc(side.recv_cq);
}

static void a_cq_may_ignore_overruns(void)
{
	struct ibv_cq_init_attr_ex attr = { .cqe = 4,
					    .comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS,
					    .flags = IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN };
	struct ibv_wc wcs[64];
	struct side side;

	open_with_extended_cq(&side, &attr);
	qp_move(side.qp, IBV_QPS_ERR);
	for (uint64_t id = 0; id < 40; id++)
		post_recv(&side, id, 0, 8);

	expect_no_event(side.context);
	assert_in_range(ibv_poll_cq(side.recv_cq, COUNT_OF(wcs), wcs), 1, side.recv_cq->cqe);
	post_recv(&side, 40, 0, 8);
	expect_wc(side.recv_cq, 40, IBV_WC_WR_FLUSH_ERR);
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		FOR_ALL_TYPES(each_way_of_naming_data_sends_it),
		SCENARIO(one_batch_holds_every_one_sided_operation, 2),
		SOLO(a_misaligned_atomic_write_is_an_invalid_request),
		SOLO_WITH(a_batch_that_fails_or_is_aborted_posts_nothing, ABORTED),
		SOLO_WITH(a_batch_that_fails_or_is_aborted_posts_nothing, TOO_MUCH_INLINE),
		SOLO_WITH(a_batch_that_fails_or_is_aborted_posts_nothing, QUEUE_FULL),
		SOLO(a_qp_promises_only_operations_that_its_type_has),
		SOLO(an_extended_cq_gives_every_field),
		SOLO_WITH(an_extended_cq_gives_every_field, IBV_CREATE_CQ_ATTR_SINGLE_THREADED),
		SOLO(a_cq_may_ignore_overruns),
	};

	return RUN_SCENARIOS(scenarios, argc, argv);
}
