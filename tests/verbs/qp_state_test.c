/* The QP state machine: its transitions, their attributes, and what SQD, SQE and RESET do. */

#include "support/pair.h"

#define LAST_ATTRIBUTE IBV_QP_DEST_QPN
/* What the specification allows only on a device with alternate paths. */
#define PATH_MIGRATION (IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE)

/* The QP under test in a side that faces itself, still in RESET. */
static struct ibv_qp *open_subject(struct side *side, struct ibv_qp_attr *attr)
{
	bool receiver = scenario_param() == IBV_QPT_XRC_RECV;

	side_open(side,
		  &(struct side_options){ .type = receiver ? IBV_QPT_XRC_SEND : scenario_param() });
	side->remote = side->local;
	*attr = side_attr(side);
	return receiver ? side->xrc_qp : side->qp;
}

static void expect_modify_refused(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	struct ibv_qp_attr before = qp_query(qp);
	struct ibv_qp_attr after;
	int error = ibv_modify_qp(qp, attr, mask);

	if (error != EINVAL)
		peer_fail("state %d to %d with mask %#x gave %d", before.qp_state, attr->qp_state,
			  mask, error);
	after = qp_query(qp);
	assert_memory_equal(&before, &after, sizeof(before));
	assert_int_equal(qp->state, before.qp_state);
}

/* The optional attributes of the InfiniBand specification, as Linux applies them. */
static int optional_mask(enum ibv_qp_type type, enum ibv_qp_state state)
{
	int rights = type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS;
	bool responds = type == IBV_QPT_RC || type == IBV_QPT_XRC_RECV;

	if (state == IBV_QPS_RTR)
		return rights | IBV_QP_PKEY_INDEX;
	if (state == IBV_QPS_RTS)
		return rights | IBV_QP_CUR_STATE | (responds ? IBV_QP_MIN_RNR_TIMER : 0);
	return 0;
}

/* Linux drops these from the mask of an XRC QP, so that programs can treat both halves as RC. */
static int ignored_mask(enum ibv_qp_type type)
{
	if (type == IBV_QPT_XRC_SEND)
		return IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
	if (type == IBV_QPT_XRC_RECV)
		return IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY;
	return 0;
}

static void each_step_takes_exactly_its_attributes(void)
{
	struct ibv_qp_attr attr;
	struct side side;
	struct ibv_qp *qp = open_subject(&side, &attr);

	for (attr.qp_state = IBV_QPS_INIT; attr.qp_state <= IBV_QPS_RTS; attr.qp_state++) {
		int required = required_mask(qp->qp_type, attr.qp_state);
		int optional =
			optional_mask(qp->qp_type, attr.qp_state) | ignored_mask(qp->qp_type);

		attr.cur_qp_state = qp->state;
		for (int bit = IBV_QP_CUR_STATE; bit <= LAST_ATTRIBUTE; bit <<= 1)
			if (!(bit & (optional | PATH_MIGRATION)))
				expect_modify_refused(qp, &attr, required ^ bit);
		expect_modify_refused(qp, &attr, required | 1 << 30);
		expect_ok(ibv_modify_qp(qp, &attr, required | optional));
		assert_int_equal(qp->state, attr.qp_state);
		assert_int_equal(qp_query(qp).qp_state, attr.qp_state);
	}
}

static void a_missing_attribute_is_named(void)
{
	struct ibv_qp_attr attr;
	struct side side;
	struct ibv_qp *qp = open_subject(&side, &attr);

	qp_advance(qp, &attr, IBV_QPS_INIT);
	attr.qp_state = IBV_QPS_RTR;
	expect_modify_refused(qp, &attr,
			      required_mask(IBV_QPT_RC, IBV_QPS_RTR) & ~IBV_QP_MIN_RNR_TIMER);
	expect_log("qp 0x%x: INIT to RTR needs IBV_QP_MIN_RNR_TIMER", qp->qp_num);
}

static void enter(struct ibv_qp *qp, const struct ibv_qp_attr *attr, enum ibv_qp_state state)
{
	qp_move(qp, IBV_QPS_RESET);
	qp_advance(qp, attr, state <= IBV_QPS_RTS ? state : IBV_QPS_RTS);
	if (state > IBV_QPS_RTS)
		qp_move(qp, state);
}

static bool is_transition(enum ibv_qp_state from, enum ibv_qp_state to)
{
	static const unsigned int targets[IBV_QPS_UNKNOWN] = {
		[IBV_QPS_RESET] = 1 << IBV_QPS_INIT,
		[IBV_QPS_INIT] = 1 << IBV_QPS_INIT | 1 << IBV_QPS_RTR,
		[IBV_QPS_RTR] = 1 << IBV_QPS_RTS,
		[IBV_QPS_RTS] = 1 << IBV_QPS_RTS | 1 << IBV_QPS_SQD,
		[IBV_QPS_SQD] = 1 << IBV_QPS_RTS | 1 << IBV_QPS_SQD,
	};

	return to == IBV_QPS_RESET || (to == IBV_QPS_ERR && from != IBV_QPS_RESET) ||
	       targets[from] & 1U << to;
}

static void only_the_specified_transitions_exist(void)
{
	struct ibv_qp_attr attr;
	struct side side;
	struct ibv_qp *qp = open_subject(&side, &attr);

	for (enum ibv_qp_state from = IBV_QPS_RESET; from <= IBV_QPS_ERR; from++) {
		for (enum ibv_qp_state to = IBV_QPS_RESET; to <= IBV_QPS_UNKNOWN; to++) {
			int full = required_mask(qp->qp_type, to);

			/* Only an error leads to SQE. */
			if (from == IBV_QPS_SQE)
				continue;
			enter(qp, &attr, from);
			attr.qp_state = to;
			if (is_transition(from, to)) {
				expect_ok(ibv_modify_qp(qp, &attr,
							to == from + 1 ? full : IBV_QP_STATE));
				assert_int_equal(qp_query(qp).qp_state, to);
			} else {
				expect_modify_refused(qp, &attr, full);
				expect_modify_refused(qp, &attr, IBV_QP_STATE);
			}
		}
	}
}

#define expect_value_refused(qp, attr, state, field, value)                          \
	do {                                                                         \
		struct ibv_qp_attr wrong = (attr);                                   \
		wrong.qp_state = (state);                                            \
		wrong.field = (value);                                               \
		expect_modify_refused(qp, &wrong, required_mask(IBV_QPT_RC, state)); \
	} while (0)

static void values_out_of_range_change_nothing(void)
{
	struct ibv_device_attr device;
	struct ibv_qp_attr attr;
	struct side side;
	struct ibv_qp *qp = open_subject(&side, &attr);

	expect_ok(ibv_query_device(side.context, &device));
	expect_value_refused(qp, attr, IBV_QPS_INIT, port_num, 0);
	expect_value_refused(qp, attr, IBV_QPS_INIT, port_num, 2);
	expect_value_refused(qp, attr, IBV_QPS_INIT, pkey_index, device.max_pkeys);
	qp_advance(qp, &attr, IBV_QPS_INIT);

	expect_value_refused(qp, attr, IBV_QPS_RTR, path_mtu, 0);
	expect_value_refused(qp, attr, IBV_QPS_RTR, path_mtu, IBV_MTU_4096 + 1);
	expect_value_refused(qp, attr, IBV_QPS_RTR, ah_attr.is_global, 0);
	expect_value_refused(qp, attr, IBV_QPS_RTR, ah_attr.port_num, 2);
	expect_value_refused(qp, attr, IBV_QPS_RTR, ah_attr.grh.sgid_index, 255);
	expect_value_refused(qp, attr, IBV_QPS_RTR, min_rnr_timer, 32);
	expect_value_refused(qp, attr, IBV_QPS_RTR, max_dest_rd_atomic,
			     (uint8_t)(device.max_qp_rd_atom + 1));
	qp_advance(qp, &attr, IBV_QPS_RTR);

	expect_value_refused(qp, attr, IBV_QPS_RTS, timeout, 32);
	expect_value_refused(qp, attr, IBV_QPS_RTS, retry_cnt, 8);
	expect_value_refused(qp, attr, IBV_QPS_RTS, rnr_retry, 8);
	expect_value_refused(qp, attr, IBV_QPS_RTS, max_rd_atomic,
			     (uint8_t)(device.max_qp_init_rd_atom + 1));
	qp_advance(qp, &attr, IBV_QPS_RTS);
	expect_loop_works(&side);
}

static void a_query_returns_what_was_set(void)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr, seen;
	struct side side;
	struct ibv_qp *qp = open_subject(&side, &attr);

	attr.ah_attr.grh.traffic_class = 0x28;
	attr.retry_cnt = 5;
	attr.rnr_retry = 3;
	attr.max_rd_atomic = 4;
	attr.max_dest_rd_atomic = 8;
	/* Programs pass unmasked random numbers, and NICs keep the low 24 bits. */
	attr.sq_psn = 0x7f123456;
	attr.rq_psn = 0x7f654321;
	qp_advance(qp, &attr, IBV_QPS_RTS);
	attr.min_rnr_timer = 20;
	expect_ok(ibv_modify_qp(qp, &attr, IBV_QP_MIN_RNR_TIMER));

	expect_ok(ibv_query_qp(qp, &seen, (LAST_ATTRIBUTE << 1) - 1, &init));
	assert_int_equal(seen.qp_state, IBV_QPS_RTS);
	assert_int_equal(seen.cur_qp_state, IBV_QPS_RTS);
	assert_int_equal(seen.sq_psn, 0x123456);
	assert_int_equal(seen.rq_psn, 0x654321);
	assert_int_equal(seen.path_mtu, attr.path_mtu);
	assert_int_equal(seen.dest_qp_num, attr.dest_qp_num);
	assert_int_equal(seen.qp_access_flags, attr.qp_access_flags);
	assert_int_equal(seen.port_num, 1);
	assert_int_equal(seen.timeout, attr.timeout);
	assert_int_equal(seen.retry_cnt, 5);
	assert_int_equal(seen.rnr_retry, 3);
	assert_int_equal(seen.max_rd_atomic, 4);
	assert_int_equal(seen.max_dest_rd_atomic, 8);
	assert_int_equal(seen.min_rnr_timer, 20);
	assert_int_equal(seen.ah_attr.grh.traffic_class, 0x28);
	assert_memory_equal(&seen.ah_attr.grh.dgid, &side.local.gid, sizeof(union ibv_gid));
	assert_int_equal(init.qp_type, IBV_QPT_RC);
	assert_ptr_equal(init.send_cq, side.send_cq);
	assert_ptr_equal(init.recv_cq, side.recv_cq);
	assert_null(init.srq);
	assert_true(init.cap.max_send_wr >= side.options.depth);
	assert_true(init.cap.max_inline_data >= SIDE_MAX_INLINE);
}

static void sqd_finishes_what_has_started_and_holds_the_rest(int rank)
{
	struct ibv_qp_attr drain = { .qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1 };
	struct side side;

	side_open_connected(&side, NULL);
	if (rank == RESPONDER) {
		eventually(load_word(side.buffer + 64));
		barrier();
		barrier();
		post_recv(&side, 1, 0, 8);
		post_recv(&side, 2, 0, 8);
		expect_success(side.recv_cq, 1);
		/* A drained QP still responds. */
		post_send(&side, IBV_WR_RDMA_READ, 3, 128, 8);
		expect_success(side.send_cq, 3);
		barrier();
		expect_success(side.recv_cq, 2);
		return;
	}
	/* The data lands at once, but the request cannot finish before a receive is posted. */
	fill_bytes(side.buffer, 60000, 1);
	post_send(&side, IBV_WR_RDMA_WRITE_WITH_IMM, 1, 0, 60000);
	barrier();
	expect_ok(ibv_modify_qp(side.qp, &drain, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY));
	post_send(&side, IBV_WR_SEND, 2, 0, 8);
	expect_no_event(side.context);
	assert_true(qp_query(side.qp).sq_draining);
	barrier();
	expect_success(side.send_cq, 1);
	expect_event(side.context, IBV_EVENT_SQ_DRAINED, side.qp);
	assert_false(qp_query(side.qp).sq_draining);
	expect_no_wc(side.send_cq);
	barrier();
	qp_move(side.qp, IBV_QPS_RTS);
	expect_success(side.send_cq, 2);
}

static void an_idle_qp_drains_at_once_and_tells_only_if_asked(void)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_SQD,
				    .en_sqd_async_notify = 1,
				    .timeout = 20 };
	struct side side;

	side_open_looped(&side, NULL);
	qp_move(side.qp, IBV_QPS_SQD);
	expect_no_event(side.context);
	expect_ok(ibv_modify_qp(side.qp, &attr, IBV_QP_STATE | IBV_QP_TIMEOUT));
	qp_move(side.qp, IBV_QPS_RTS);
	assert_int_equal(qp_query(side.qp).timeout, 20);

	expect_ok(ibv_modify_qp(side.qp, &attr, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY));
	expect_event(side.context, IBV_EVENT_SQ_DRAINED, side.qp);
	expect_no_event(side.context);
}

static void an_unreliable_qp_keeps_receiving_in_sqe(int rank)
{
	struct side side;

	pair_open(&side);
	/* The one that will receive is the one whose send fails. */
	if (rank == RESPONDER) {
		struct ibv_sge sge = side_sge(&side, 0, 8);
		struct ibv_send_wr wr = side_wr(&side, IBV_WR_SEND, 1, &sge, 0);

		sge.lkey ^= 1;
		post_wr(&side, &wr);
		post_send(&side, IBV_WR_SEND, 2, 0, 8);
		expect_wc(side.send_cq, 1, IBV_WC_LOC_PROT_ERR);
		expect_wc(side.send_cq, 2, IBV_WC_WR_FLUSH_ERR);
		expect_state(side.qp, IBV_QPS_SQE);
	}
	expect_send_works(&side, 100);

	if (rank == REQUESTER)
		post_recv(&side, 3, 0, 100);
	barrier();
	if (rank == RESPONDER) {
		qp_move(side.qp, IBV_QPS_RTS);
		post_send(&side, IBV_WR_SEND, 3, 0, 8);
	}
	expect_success(rank == RESPONDER ? side.send_cq : side.recv_cq, 3);
}

static void reset_discards_requests_and_their_completions(int rank)
{
	struct side side;

	side_open_connected(&side, NULL);
	if (rank == REQUESTER) {
		post_recv(&side, 1, 0, 8);
		post_send(&side, IBV_WR_SEND, 2, 0, 8);
		if (scenario_param() == IBV_QPS_ERR)
			qp_move(side.qp, IBV_QPS_ERR);
	}
	barrier();
	pair_reconnect(&side);

	expect_no_wc(side.send_cq);
	expect_no_wc(side.recv_cq);
	expect_send_works(&side, 5000);
}

static void destroying_a_qp_removes_only_its_completions(void)
{
	struct ibv_qp_attr attr;
	struct side side, other;

	side_open_looped(&side, NULL);
	other = side_sibling(&side);
	attr = side_attr(&side);
	qp_advance(other.qp, &attr, IBV_QPS_INIT);
	qp_move(side.qp, IBV_QPS_ERR);
	qp_move(other.qp, IBV_QPS_ERR);
	for (uint64_t id = 0; id < 6; id++)
		post_recv(id % 2 ? &other : &side, id, 0, 8);

	expect_ok(ibv_destroy_qp(other.qp));

	for (uint64_t id = 0; id < 6; id += 2)
		expect_wc(side.recv_cq, id, IBV_WC_WR_FLUSH_ERR);
	expect_no_wc(side.recv_cq);
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		SOLO_WITH(each_step_takes_exactly_its_attributes, IBV_QPT_RC),
		SOLO_WITH(each_step_takes_exactly_its_attributes, IBV_QPT_UC),
		SOLO_WITH(each_step_takes_exactly_its_attributes, IBV_QPT_UD),
		SOLO_WITH(each_step_takes_exactly_its_attributes, IBV_QPT_XRC_SEND),
		SOLO_WITH(each_step_takes_exactly_its_attributes, IBV_QPT_XRC_RECV),
		SOLO_WITH(a_missing_attribute_is_named, IBV_QPT_RC),
		SOLO_WITH(only_the_specified_transitions_exist, IBV_QPT_RC),
		SOLO_WITH(only_the_specified_transitions_exist, IBV_QPT_UC),
		SOLO_WITH(only_the_specified_transitions_exist, IBV_QPT_UD),
		SOLO_WITH(values_out_of_range_change_nothing, IBV_QPT_RC),
		SOLO_WITH(a_query_returns_what_was_set, IBV_QPT_RC),
		SCENARIO(sqd_finishes_what_has_started_and_holds_the_rest, 2),
		SOLO(an_idle_qp_drains_at_once_and_tells_only_if_asked),
		SCENARIO_WITH(an_unreliable_qp_keeps_receiving_in_sqe, 2, IBV_QPT_UC),
		SCENARIO_WITH(an_unreliable_qp_keeps_receiving_in_sqe, 2, IBV_QPT_UD),
		SCENARIO_WITH(reset_discards_requests_and_their_completions, 2, IBV_QPS_RTS),
		SCENARIO_WITH(reset_discards_requests_and_their_completions, 2, IBV_QPS_ERR),
		SOLO(destroying_a_qp_removes_only_its_completions),
	};

	return RUN_SCENARIOS(scenarios, argc, argv);
}
