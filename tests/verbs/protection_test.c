/* Wrong keys, ranges, rights and sizes: the status at each end, and memory left untouched. */
#include "support/pair.h"

#define GUARD 0x5a
#define REGION 4096

enum violation {
	STALE_KEY,
	WRONG_KEY,
	OTHER_PD,
	BEFORE_THE_START,
	PAST_THE_END,
	WRAPPING_RANGE,
	NO_RIGHT,
};

static int right_for(enum ibv_wr_opcode opcode)
{
	if (opcode == IBV_WR_RDMA_READ)
		return IBV_ACCESS_REMOTE_READ;
	return opcode == IBV_WR_ATOMIC_FETCH_AND_ADD || opcode == IBV_WR_ATOMIC_CMP_AND_SWP
		       ? IBV_ACCESS_REMOTE_ATOMIC
		       : IBV_ACCESS_REMOTE_WRITE;
}

static uint32_t length_for(enum ibv_wr_opcode opcode)
{
	/* The immediate comes in the last packet, and the key is checked at the first. */
	if (opcode == IBV_WR_RDMA_WRITE_WITH_IMM)
		return 8;
	return right_for(opcode) == IBV_ACCESS_REMOTE_ATOMIC ? 8 : 2048;
}

/* An SGE that breaks one rule, about a region in the middle of the buffer. */
static struct ibv_sge violating_range(const struct side *side, enum violation violation,
				      uint32_t length, int lesser_access)
{
	struct ibv_pd *pd = violation == OTHER_PD ? must(ibv_alloc_pd(side->context)) : side->pd;
	int access = violation == NO_RIGHT ? lesser_access : FULL_ACCESS;
	struct ibv_mr *mr = must(ibv_reg_mr(pd, side->buffer + REGION, REGION, access));
	struct ibv_sge sge = { (uintptr_t)mr->addr, length, mr->rkey };

	assert_int_equal(mr->lkey, mr->rkey);
	if (violation == STALE_KEY)
		expect_ok(ibv_dereg_mr(mr));
	else if (violation == WRONG_KEY)
		sge.lkey ^= 1;
	else if (violation == BEFORE_THE_START)
		sge.addr -= 8;
	else if (violation == PAST_THE_END)
		sge.addr += REGION - length + 8;
	else if (violation == WRAPPING_RANGE)
		sge.addr = UINT64_MAX - 7;
	return sge;
}

static void expect_failure_then_flush(const struct side *side, struct ibv_send_wr *wr,
				      enum ibv_wc_status status)
{
	struct ibv_sge sge = side_sge(side, 0, 8);
	struct ibv_send_wr next = side_wr(side, IBV_WR_RDMA_WRITE, wr->wr_id + 1, &sge, 0);

	/* An error completes whether or not it was signaled. */
	wr->send_flags = 0;
	next.send_flags = 0;
	wr->next = &next;
	skip_log();
	post_wr(side, wr);
	wr->next = NULL;
	assert_int_equal(expect_wc(side->send_cq, wr->wr_id, status).qp_num, side->qp->qp_num);
	expect_wc(side->send_cq, next.wr_id, IBV_WC_WR_FLUSH_ERR);
	assert_int_equal(qp_query(side->qp).qp_state, IBV_QPS_ERR);
}

static void violate_remotely(struct side *side, enum ibv_wr_opcode opcode, enum violation violation)
{
	uint32_t length = length_for(opcode);
	struct ibv_sge target;

	fill_bytes(side->buffer, 3 * (size_t)REGION, peer_rank() == RESPONDER ? GUARD : 0);
	if (peer_rank() == RESPONDER) {
		target = violating_range(side, violation, length, FULL_ACCESS & ~right_for(opcode));
		peer_send(REQUESTER, &target, sizeof(target));
		expect_event(side->context, IBV_EVENT_QP_ACCESS_ERR, responding_qp(side));
		expect_state(responding_qp(side), IBV_QPS_ERR);
	} else {
		struct ibv_sge sge = side_sge(side, 0, length);
		struct side aimed = *side;
		struct ibv_send_wr wr;

		peer_receive(RESPONDER, &target, sizeof(target));
		aimed.remote.buffer = target.addr;
		aimed.remote.rkey = target.lkey;
		wr = side_wr(&aimed, opcode, 1, &sge, 0);
		expect_failure_then_flush(side, &wr, IBV_WC_REM_ACCESS_ERR);
	}
	barrier();
	expect_filled(side->buffer, 3 * (size_t)REGION, peer_rank() == RESPONDER ? GUARD : 0);
}

static void drain_events(const struct side *side)
{
	struct ibv_async_event event;

	while (becomes_readable(side->context->async_fd, 0)) {
		expect_ok(ibv_get_async_event(side->context, &event));
		assert_int_equal(event.event_type, IBV_EVENT_QP_LAST_WQE_REACHED);
		ibv_ack_async_event(&event);
	}
}

static void a_remote_violation_is_an_access_error(int rank)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ,
						      IBV_WR_ATOMIC_FETCH_AND_ADD,
						      IBV_WR_ATOMIC_CMP_AND_SWP };
	struct side side;

	pair_open(&side);
	for (size_t i = 0; i < COUNT_OF(opcodes); i++) {
		for (enum violation violation = STALE_KEY; violation <= NO_RIGHT; violation++) {
			violate_remotely(&side, opcodes[i], violation);
			drain_events(&side);
			pair_reconnect(&side);
		}
	}
	expect_send_works(&side, 100);
	if (rank == REQUESTER)
		assert_int_not_equal(count_log_lines("REM_ACCESS_ERR"), 0);
}

static void a_bad_write_with_immediate_fails_its_receive(int rank)
{
	struct side side;

	pair_open(&side);
	if (rank == RESPONDER)
		post_recv(&side, 5, 0, 0);
	barrier();
	violate_remotely(&side, IBV_WR_RDMA_WRITE_WITH_IMM, WRONG_KEY);
	if (rank == RESPONDER)
		expect_wc(side.recv_cq, 5, IBV_WC_LOC_ACCESS_ERR);
}

static void an_error_is_logged_with_its_qp_and_request(int rank)
{
	struct side side;

	side_open_connected(&side, NULL);
	if (rank == RESPONDER)
		return;
	side.remote.rkey ^= 1;
	post_send(&side, IBV_WR_RDMA_WRITE, 77, 0, 8);
	expect_wc(side.send_cq, 77, IBV_WC_REM_ACCESS_ERR);
	expect_log("qp 0x%x wr 77: REM_ACCESS_ERR", side.qp->qp_num);
}

static void different_causes_have_different_vendor_errors(void)
{
	uint32_t causes[2];

	for (size_t i = 0; i < COUNT_OF(causes); i++) {
		struct ibv_send_wr wr;
		struct ibv_sge sge;
		struct side side;

		side_open_looped(&side, NULL);
		sge = violating_range(&side, i ? PAST_THE_END : STALE_KEY, 64, 0);
		wr = side_wr(&side, IBV_WR_RDMA_WRITE, 1, &sge, 0);
		post_wr(&side, &wr);
		causes[i] = expect_wc(side.send_cq, 1, IBV_WC_LOC_PROT_ERR).vendor_err;
	}
	assert_int_not_equal(causes[0], causes[1]);
}

/* The parameter is the operation. The specification makes this an invalid request. */
static void the_qp_must_allow_the_operation_too(int rank)
{
	struct side side;
	struct ibv_qp_attr attr = pair_prepare(&side, NULL);
	struct ibv_sge sge = side_sge(&side, 0, 8);
	struct ibv_send_wr wr = side_wr(&side, scenario_param(), 1, &sge, 0);

	attr.qp_access_flags &= ~(unsigned int)right_for(scenario_param());
	fill_bytes(side.buffer, 8, (uint8_t)rank);
	pair_connect(&side, &attr);
	if (rank == REQUESTER)
		expect_failure_then_flush(&side, &wr, IBV_WC_REM_INV_REQ_ERR);
	else
		expect_state(side.qp, IBV_QPS_ERR);
	barrier();
	expect_filled(side.buffer, 8, (uint8_t)rank);
}

static void a_misaligned_atomic_is_an_invalid_request(int rank)
{
	struct ibv_send_wr wr;
	struct ibv_sge sge;
	struct side side;

	pair_open(&side);
	sge = side_sge(&side, 0, 8);
	wr = side_wr(&side, IBV_WR_ATOMIC_FETCH_AND_ADD, 1, &sge, 4);
	if (rank == REQUESTER)
		expect_failure_then_flush(&side, &wr, IBV_WC_REM_INV_REQ_ERR);
	else
		expect_state(responding_qp(&side), IBV_QPS_ERR);
	expect_filled(side.buffer, 16, 0);
}

/* The parameter is the operation. */
static void a_local_violation_is_a_protection_error(int rank)
{
	enum ibv_wr_opcode opcode = scenario_param();
	bool writes_locally = right_for(opcode) != IBV_ACCESS_REMOTE_WRITE;
	enum violation last = writes_locally ? NO_RIGHT : WRAPPING_RANGE;
	struct side side;

	side_open_connected(&side, NULL);
	fill_bytes(side.buffer, 3 * (size_t)REGION, rank == REQUESTER ? GUARD : 0);
	for (enum violation violation = STALE_KEY; violation <= last; violation++) {
		if (rank == REQUESTER) {
			struct ibv_sge sge =
				violating_range(&side, violation, length_for(opcode), 0);
			struct ibv_send_wr wr = side_wr(&side, opcode, 2, &sge, 0);

			/* What was posted before the faulty request is not affected by it. */
			post_send(&side, IBV_WR_RDMA_WRITE, 1, 32768, 30000);
			post_wr(&side, &wr);
			expect_success(side.send_cq, 1);
			expect_wc(side.send_cq, 2, IBV_WC_LOC_PROT_ERR);
			expect_state(side.qp, IBV_QPS_ERR);
			/* A READ's first packets may land before a later one crosses the end. */
			if (violation == PAST_THE_END)
				fill_bytes(side.buffer + REGION, REGION, GUARD);
			expect_filled(side.buffer, 3 * (size_t)REGION, GUARD);
		}
		barrier();
		pair_reconnect(&side);
	}
	if (rank == REQUESTER)
		expect_log("LOC_PROT_ERR");
}

static void a_bad_receive_buffer_fails_both_ends(int rank)
{
	struct side side;

	pair_open(&side);
	fill_bytes(side.buffer, 3 * (size_t)REGION, rank == RESPONDER ? GUARD : 0);
	for (enum violation violation = STALE_KEY; violation <= NO_RIGHT; violation++) {
		if (rank == RESPONDER) {
			struct ibv_sge sge = violating_range(&side, violation, 512, 0);

			post_recv_list(&side, 1, &sge, 1);
			expect_wc(side.recv_cq, 1, IBV_WC_LOC_PROT_ERR);
			expect_state(responding_qp(&side), IBV_QPS_ERR);
			expect_filled(side.buffer, 3 * (size_t)REGION, GUARD);
		} else {
			post_send(&side, IBV_WR_SEND, 2, 0, 512);
			expect_wc(side.send_cq, 2, IBV_WC_REM_OP_ERR);
		}
		barrier();
		pair_reconnect(&side);
	}
}

/* The parameter is the size of the receive. The message is one byte longer. */
static void a_receive_that_is_too_small_fails_both_ends(int rank)
{
	uint32_t size = (uint32_t)scenario_param();
	struct ibv_send_wr wr;
	struct ibv_sge sge;
	struct side side;

	side_open_connected(&side, NULL);
	if (rank == REQUESTER) {
		sge = side_sge(&side, 0, size + 1);
		wr = side_wr(&side, IBV_WR_SEND, 1, &sge, 0);
		barrier();
		expect_failure_then_flush(&side, &wr, IBV_WC_REM_INV_REQ_ERR);
		expect_log("REM_INV_REQ_ERR");
		return;
	}
	fill_bytes(side.buffer + size, 64, GUARD);
	post_recv(&side, 1, 0, size);
	post_recv(&side, 2, 0, 65536);
	barrier();
	expect_wc(side.recv_cq, 1, IBV_WC_LOC_LEN_ERR);
	expect_wc(side.recv_cq, 2, IBV_WC_WR_FLUSH_ERR);
	expect_filled(side.buffer + size, 64, GUARD);
	expect_log("LOC_LEN_ERR");
}

/* The parameter is the rank with the larger MTU. */
static void unequal_path_mtus_fail_only_large_messages(int rank)
{
	struct side side;
	struct ibv_qp_attr attr = pair_prepare(&side, NULL);
	struct ibv_sge sge = side_sge(&side, 0, 10000);
	struct ibv_send_wr wr = side_wr(&side, IBV_WR_RDMA_WRITE, 1, &sge, 0);

	attr.path_mtu = rank == scenario_param() ? IBV_MTU_4096 : IBV_MTU_1024;
	pair_connect(&side, &attr);
	expect_send_works(&side, 1024);
	if (rank == REQUESTER)
		expect_failure_then_flush(&side, &wr, IBV_WC_REM_INV_REQ_ERR);
}

static void uc_drops_a_bad_write_and_carries_on(int rank)
{
	struct side side;

	side_open_connected(&side, &(struct side_options){ .type = IBV_QPT_UC });
	if (rank == REQUESTER) {
		fill_bytes(side.buffer + REGION, 5000, GUARD);
		side.remote.rkey ^= 1;
		post_send(&side, IBV_WR_RDMA_WRITE, 1, REGION, 5000);
		expect_success(side.send_cq, 1);
	}
	expect_send_works(&side, 3000);
	if (rank == RESPONDER)
		expect_filled(side.buffer + REGION, 5000, 0);
}

static void nothing_is_written_after_deregistration_returns(int rank)
{
	const uint32_t length = 4 << 20;
	struct side side;
	struct ibv_wc wc;

	side_open_connected(&side, &(struct side_options){ .size = length });
	if (rank == RESPONDER) {
		eventually(load_word(side.buffer));
		expect_ok(ibv_dereg_mr(side.mr));
		fill_bytes(side.buffer, length, 0);
		barrier();
		expect_filled(side.buffer, length, 0);
		return;
	}
	fill_bytes(side.buffer, length, GUARD);
	do {
		post_send(&side, IBV_WR_RDMA_WRITE, 1, 0, length);
		wc = next_wc(side.send_cq);
	} while (wc.status == IBV_WC_SUCCESS);
	assert_int_equal(wc.status, IBV_WC_REM_ACCESS_ERR);
	barrier();
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		FOR_RELIABLE(a_remote_violation_is_an_access_error),
		FOR_RELIABLE(a_bad_write_with_immediate_fails_its_receive),
		SCENARIO(an_error_is_logged_with_its_qp_and_request, 2),
		SOLO(different_causes_have_different_vendor_errors),
		SCENARIO_WITH(the_qp_must_allow_the_operation_too, 2, IBV_WR_RDMA_WRITE),
		SCENARIO_WITH(the_qp_must_allow_the_operation_too, 2, IBV_WR_RDMA_READ),
		SCENARIO_WITH(the_qp_must_allow_the_operation_too, 2, IBV_WR_ATOMIC_FETCH_AND_ADD),
		FOR_RELIABLE(a_misaligned_atomic_is_an_invalid_request),
		SCENARIO_WITH(a_local_violation_is_a_protection_error, 2, IBV_WR_SEND),
		SCENARIO_WITH(a_local_violation_is_a_protection_error, 2, IBV_WR_RDMA_WRITE),
		SCENARIO_WITH(a_local_violation_is_a_protection_error, 2, IBV_WR_RDMA_READ),
		SCENARIO_WITH(a_local_violation_is_a_protection_error, 2,
			      IBV_WR_ATOMIC_CMP_AND_SWP),
		FOR_RELIABLE(a_bad_receive_buffer_fails_both_ends),
		SCENARIO_WITH(a_receive_that_is_too_small_fails_both_ends, 2, 0),
		SCENARIO_WITH(a_receive_that_is_too_small_fails_both_ends, 2, 100),
		SCENARIO_WITH(a_receive_that_is_too_small_fails_both_ends, 2, 40960),
		SCENARIO_WITH(unequal_path_mtus_fail_only_large_messages, 2, REQUESTER),
		SCENARIO_WITH(unequal_path_mtus_fail_only_large_messages, 2, RESPONDER),
		SCENARIO(uc_drops_a_bad_write_and_carries_on, 2),
		SCENARIO(nothing_is_written_after_deregistration_returns, 2),
	};

	return RUN_SCENARIOS(scenarios, argc, argv);
}
