/* Memory windows: what a peer may do through one after each bind, rebind and invalidation. */
#include "support/pair.h"

#define WINDOW_START 4096
#define WINDOW_SIZE 1024

/* The region has no remote rights of its own, so that only a window can grant them. */
static const struct side_options bindable = { .access =
						      IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND };

struct attempt {
	uint64_t address;
	uint32_t rkey;
	uint32_t length;
	enum ibv_wr_opcode opcode;
	enum ibv_wc_status status;
};

/* The requester's whole part: it tries whatever the window's owner asks, until a length of 0. */
static void serve_attempts(struct side *side)
{
	for (;;) {
		struct attempt attempt;
		struct ibv_send_wr wr;
		struct ibv_sge sge;

		peer_receive(RESPONDER, &attempt, sizeof(attempt));
		if (!attempt.length)
			return;
		side->remote.buffer = attempt.address;
		side->remote.rkey = attempt.rkey;
		sge = side_sge(side, 0, attempt.length);
		wr = side_wr(side, attempt.opcode, 1, &sge, 0);
		wr.invalidate_rkey = attempt.rkey;
		fill_pattern(side->buffer, attempt.length, attempt.rkey);
		post_wr(side, &wr);
		expect_wc(side->send_cq, 1, attempt.status);
		barrier();
		if (attempt.status != IBV_WC_SUCCESS)
			pair_reconnect(side);
	}
}

static void end_attempts(void)
{
	const struct attempt last = { 0 };

	peer_send(REQUESTER, &last, sizeof(last));
}

static void expect_attempt(struct side *side, struct attempt attempt)
{
	peer_send(REQUESTER, &attempt, sizeof(attempt));
	barrier();
	if (attempt.status != IBV_WC_SUCCESS)
		pair_reconnect(side);
}

static void expect_allowed(struct side *side, enum ibv_wr_opcode opcode, uint32_t rkey,
			   size_t offset)
{
	expect_attempt(side, (struct attempt){ side->local.buffer + offset, rkey, 8, opcode,
					       IBV_WC_SUCCESS });
	if (opcode == IBV_WR_RDMA_WRITE)
		expect_pattern(side->buffer + offset, 8, rkey);
}

static void expect_denied(struct side *side, enum ibv_wr_opcode opcode, uint32_t rkey,
			  size_t offset)
{
	fill_bytes(side->buffer + offset, 8, 0);
	expect_attempt(side, (struct attempt){ side->local.buffer + offset, rkey, 8, opcode,
					       IBV_WC_REM_ACCESS_ERR });
	expect_filled(side->buffer + offset, 8, 0);
}

/* Connects. Returns NULL to the requester, once it has played its part. */
static struct ibv_mw *open_window(struct side *side, int rank, enum ibv_mw_type type)
{
	side_open_connected(side, &bindable);
	if (rank == RESPONDER)
		return must(ibv_alloc_mw(side->pd, type));
	serve_attempts(side);
	return NULL;
}

static struct ibv_mw_bind_info window_at(const struct side *side, size_t offset,
					 unsigned int access)
{
	return (struct ibv_mw_bind_info){ side->mr, side->local.buffer + offset, WINDOW_SIZE,
					  access };
}

/* Returns the post's errno value, and the new key in *rkey. */
static int post_bind(const struct side *side, struct ibv_mw *mw, struct ibv_mw_bind_info info,
		     uint32_t *rkey)
{
	struct ibv_mw_bind bind = { .wr_id = 7,
				    .send_flags = IBV_SEND_SIGNALED,
				    .bind_info = info };
	struct ibv_send_wr wr = side_wr(side, IBV_WR_BIND_MW, 7, NULL, 0);
	struct ibv_send_wr *bad;
	int error;

	if (mw->type == IBV_MW_TYPE_1) {
		error = ibv_bind_mw(side->qp, mw, &bind);
		*rkey = mw->rkey;
		return error;
	}
	wr.bind_mw.mw = mw;
	wr.bind_mw.rkey = *rkey = ibv_inc_rkey(mw->rkey);
	wr.bind_mw.bind_info = info;
	return ibv_post_send(side->qp, &wr, &bad);
}

static uint32_t bind_window(const struct side *side, struct ibv_mw *mw,
			    struct ibv_mw_bind_info info)
{
	uint32_t rkey;

	expect_ok(post_bind(side, mw, info, &rkey));
	assert_int_equal(expect_success(side->send_cq, 7).opcode, IBV_WC_BIND_MW);
	mw->rkey = rkey;
	return rkey;
}

static void post_invalidate(const struct side *side, uint32_t rkey)
{
	struct ibv_send_wr wr = side_wr(side, IBV_WR_LOCAL_INV, 8, NULL, 0);

	wr.invalidate_rkey = rkey;
	post_wr(side, &wr);
}

static void invalidate(const struct side *side, uint32_t rkey)
{
	post_invalidate(side, rkey);
	assert_int_equal(expect_success(side->send_cq, 8).opcode, IBV_WC_LOCAL_INV);
}

/* The parameter, in these tests, is the window's type. */
static void a_window_grants_only_its_range_and_rights(int rank)
{
	struct side side;
	struct ibv_mw *mw = open_window(&side, rank, scenario_param());
	uint32_t rkey;

	if (!mw)
		return;
	expect_denied(&side, IBV_WR_RDMA_WRITE, mw->rkey, WINDOW_START);
	rkey = bind_window(&side, mw, window_at(&side, WINDOW_START, IBV_ACCESS_REMOTE_WRITE));
	expect_allowed(&side, IBV_WR_RDMA_WRITE, rkey, WINDOW_START);
	expect_allowed(&side, IBV_WR_RDMA_WRITE, rkey, WINDOW_START + WINDOW_SIZE - 8);
	expect_denied(&side, IBV_WR_RDMA_WRITE, rkey, WINDOW_START + WINDOW_SIZE - 7);
	expect_denied(&side, IBV_WR_RDMA_WRITE, rkey, WINDOW_START - 1);
	expect_denied(&side, IBV_WR_RDMA_READ, rkey, WINDOW_START);
	expect_denied(&side, IBV_WR_ATOMIC_FETCH_AND_ADD, rkey, WINDOW_START);
	expect_denied(&side, IBV_WR_RDMA_WRITE, side.mr->rkey, WINDOW_START);
	end_attempts();
}

static void rebinding_revokes_the_old_key_range_and_rights(int rank)
{
	struct side side;
	struct ibv_mw *mw = open_window(&side, rank, scenario_param());
	uint32_t old, new;

	if (!mw)
		return;
	old = bind_window(&side, mw, window_at(&side, WINDOW_START, IBV_ACCESS_REMOTE_WRITE));
	if (mw->type == IBV_MW_TYPE_2)
		invalidate(&side, old);
	new = bind_window(&side, mw,
			  window_at(&side, 0, IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC));

	assert_int_not_equal(old, new);
	expect_allowed(&side, IBV_WR_RDMA_READ, new, 0);
	expect_allowed(&side, IBV_WR_ATOMIC_FETCH_AND_ADD, new, 0);
	expect_denied(&side, IBV_WR_RDMA_WRITE, new, 0);
	expect_denied(&side, IBV_WR_RDMA_READ, new, WINDOW_START);
	expect_denied(&side, IBV_WR_RDMA_WRITE, old, WINDOW_START);
	expect_denied(&side, IBV_WR_RDMA_READ, old, 0);
	end_attempts();
}

static void unbinding_revokes_the_key_and_frees_the_region(int rank)
{
	struct side side;
	struct ibv_mw *mw = open_window(&side, rank, scenario_param());
	uint32_t rkey;

	if (!mw)
		return;
	rkey = bind_window(&side, mw, window_at(&side, 0, REMOTE_ACCESS));
	expect_errno(ibv_dereg_mr(side.mr), EBUSY);
	expect_allowed(&side, IBV_WR_RDMA_WRITE, rkey, 0);

	if (mw->type == IBV_MW_TYPE_2)
		invalidate(&side, rkey);
	else
		bind_window(&side, mw, (struct ibv_mw_bind_info){ .mr = side.mr });

	expect_denied(&side, IBV_WR_RDMA_WRITE, rkey, 0);
	expect_denied(&side, IBV_WR_RDMA_WRITE, mw->rkey, 0);
	expect_ok(ibv_dereg_mr(side.mr));
	end_attempts();
}

static void deallocating_a_window_revokes_its_key(int rank)
{
	struct side side;
	struct ibv_mw *mw = open_window(&side, rank, scenario_param());
	uint32_t rkey;

	if (!mw)
		return;
	rkey = bind_window(&side, mw, window_at(&side, 0, REMOTE_ACCESS));
	expect_ok(ibv_dealloc_mw(mw));
	expect_denied(&side, IBV_WR_RDMA_WRITE, rkey, 0);
	expect_ok(ibv_dereg_mr(side.mr));
	end_attempts();
}

static void a_zero_based_window_is_addressed_by_offset(int rank)
{
	struct side side;
	struct ibv_mw *mw = open_window(&side, rank, IBV_MW_TYPE_2);
	uint32_t rkey;

	if (!mw)
		return;
	rkey = bind_window(
		&side, mw,
		window_at(&side, WINDOW_START, IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_ZERO_BASED));
	expect_attempt(&side, (struct attempt){ 16, rkey, 100, IBV_WR_RDMA_WRITE, IBV_WC_SUCCESS });
	expect_pattern(side.buffer + WINDOW_START + 16, 100, rkey);
	expect_denied(&side, IBV_WR_RDMA_WRITE, rkey, WINDOW_START);
	end_attempts();
}

static void a_send_with_invalidate_revokes_the_key(int rank)
{
	struct side side;
	struct ibv_mw *mw = open_window(&side, rank, IBV_MW_TYPE_2);
	struct ibv_wc wc;
	uint32_t rkey;

	if (!mw)
		return;
	rkey = bind_window(&side, mw, window_at(&side, WINDOW_START, REMOTE_ACCESS));
	post_recv(&side, 1, 0, 3000);
	expect_attempt(&side,
		       (struct attempt){ 0, rkey, 3000, IBV_WR_SEND_WITH_INV, IBV_WC_SUCCESS });

	wc = expect_success(side.recv_cq, 1);
	assert_int_equal(wc.wc_flags, IBV_WC_WITH_INV);
	assert_int_equal(wc.invalidated_rkey, rkey);
	expect_pattern(side.buffer, 3000, rkey);
	expect_denied(&side, IBV_WR_RDMA_WRITE, rkey, WINDOW_START);
	end_attempts();
}

static void a_peer_cannot_invalidate_a_type_1_window_or_a_region(void)
{
	for (int of_region = 0; of_region < 2; of_region++) {
		struct ibv_send_wr wr;
		struct side side;
		uint32_t rkey;

		side_open_looped(&side, &bindable);
		rkey = bind_window(&side, must(ibv_alloc_mw(side.pd, IBV_MW_TYPE_1)),
				   window_at(&side, 0, REMOTE_ACCESS));
		post_recv(&side, 1, 0, 8);
		wr = side_wr(&side, IBV_WR_SEND_WITH_INV, 2, NULL, 0);
		wr.invalidate_rkey = of_region ? side.mr->rkey : rkey;
		post_wr(&side, &wr);
		assert_int_not_equal(next_wc(side.send_cq).status, IBV_WC_SUCCESS);
		expect_errno(ibv_dereg_mr(side.mr), EBUSY);
	}
}

static void only_a_type_1_window_serves_other_qps(int rank)
{
	struct side side;
	struct ibv_mw *mw = open_window(&side, rank, scenario_param());
	struct side binder;
	uint32_t rkey;

	if (!mw)
		return;
	binder = side_sibling(&side);
	side_loop(&binder);
	rkey = bind_window(&binder, mw, window_at(&side, 0, REMOTE_ACCESS));

	if (mw->type == IBV_MW_TYPE_1)
		expect_allowed(&side, IBV_WR_RDMA_WRITE, rkey, 0);
	else
		expect_denied(&side, IBV_WR_RDMA_WRITE, rkey, 0);
	end_attempts();
}

enum bad_bind {
	NOT_BINDABLE,
	NOT_WRITABLE,
	OUTSIDE_THE_REGION,
	REGION_OF_OTHER_PD,
	WINDOW_OF_OTHER_PD,
	STILL_BOUND
};

/* NICs refuse some of these at the post, and the rest in the completion. */
static void a_bad_bind_fails(void)
{
	for (enum bad_bind fault = NOT_BINDABLE; fault <= STILL_BOUND; fault++) {
		enum ibv_mw_type type = scenario_param();
		struct ibv_mw_bind_info info;
		struct ibv_pd *other;
		struct ibv_mw *mw;
		struct side side;
		uint32_t rkey;

		if (fault == STILL_BOUND && type == IBV_MW_TYPE_1)
			continue;
		side_open_looped(&side, &bindable);
		other = must(ibv_alloc_pd(side.context));
		mw = must(ibv_alloc_mw(fault == WINDOW_OF_OTHER_PD ? other : side.pd, type));
		info = window_at(&side, 0, IBV_ACCESS_REMOTE_WRITE);
		if (fault == NOT_BINDABLE)
			info.mr = must(ibv_reg_mr(side.pd, side.buffer, WINDOW_SIZE, FULL_ACCESS));
		else if (fault == NOT_WRITABLE)
			info.mr = must(
				ibv_reg_mr(side.pd, side.buffer, WINDOW_SIZE, IBV_ACCESS_MW_BIND));
		else if (fault == REGION_OF_OTHER_PD)
			info.mr =
				must(ibv_reg_mr(other, side.buffer, WINDOW_SIZE, bindable.access));
		else if (fault == OUTSIDE_THE_REGION)
			info.addr += side.options.size - WINDOW_SIZE + 1;
		else if (fault == STILL_BOUND)
			bind_window(&side, mw, info);

		if (post_bind(&side, mw, info, &rkey))
			continue;
		expect_wc(side.send_cq, 7, IBV_WC_MW_BIND_ERR);
		expect_log("qp 0x%x", side.qp->qp_num);
	}
}

static void only_a_type_2_window_can_be_invalidated_locally(void)
{
	struct side side;
	struct ibv_wc wc;

	side_open_looped(&side, &bindable);
	post_invalidate(&side, bind_window(&side, must(ibv_alloc_mw(side.pd, IBV_MW_TYPE_1)),
					   window_at(&side, 0, REMOTE_ACCESS)));
	wc = next_wc(side.send_cq);
	assert_int_not_equal(wc.status, IBV_WC_SUCCESS);
	assert_int_not_equal(wc.vendor_err, 0);
	expect_errno(ibv_dereg_mr(side.mr), EBUSY);
}

static void the_key_from_before_a_type_2_bind_is_explained(void)
{
	struct side side;
	struct ibv_mw *mw;
	uint32_t rkey;

	side_open_looped(&side, &bindable);
	mw = must(ibv_alloc_mw(side.pd, IBV_MW_TYPE_2));
	expect_ok(post_bind(&side, mw, window_at(&side, 0, REMOTE_ACCESS), &rkey));
	expect_success(side.send_cq, 7);
	post_invalidate(&side, mw->rkey);
	expect_wc(side.send_cq, 8, IBV_WC_MW_BIND_ERR);
	expect_log("rkey %#x, but its type 2 window is bound as %#x", mw->rkey, rkey);
}

static void a_window_key_is_no_lkey(void)
{
	struct ibv_send_wr wr;
	struct ibv_sge sge;
	struct side side;

	side_open_looped(&side, &bindable);
	sge = side_sge(&side, 0, 8);
	sge.lkey = bind_window(&side, must(ibv_alloc_mw(side.pd, IBV_MW_TYPE_1)),
			       window_at(&side, 0, REMOTE_ACCESS));
	wr = side_wr(&side, IBV_WR_SEND, 1, &sge, 0);
	post_wr(&side, &wr);
	expect_wc(side.send_cq, 1, IBV_WC_LOC_PROT_ERR);
}

/* A retransmission rewinds the send queue, which must not run a bind or an invalidation twice. */
static void a_bind_behind_a_retried_send_happens_once(void)
{
	struct ibv_mw *mw;
	struct side side;
	uint32_t rkey;

	side_open_looped(&side, &bindable);
	mw = must(ibv_alloc_mw(side.pd, IBV_MW_TYPE_2));
	post_send(&side, IBV_WR_SEND, 1, 0, 8);
	expect_ok(post_bind(&side, mw, window_at(&side, 0, REMOTE_ACCESS), &rkey));
	side.remote.rkey = rkey;
	post_send(&side, IBV_WR_RDMA_WRITE, 2, 0, 8);
	expect_no_wc(side.send_cq);

	post_recv(&side, 3, 64, 8);

	expect_success(side.send_cq, 1);
	expect_success(side.send_cq, 7);
	expect_success(side.send_cq, 2);
}

static void a_pending_bind_survives_the_loss_of_its_objects(void)
{
	struct ibv_mw *mw;
	struct side side;
	uint32_t rkey;

	side_open_looped(&side, &bindable);
	mw = must(ibv_alloc_mw(side.pd, scenario_param()));
	qp_move(side.qp, IBV_QPS_SQD);
	expect_ok(post_bind(&side, mw, window_at(&side, 0, REMOTE_ACCESS), &rkey));
	expect_ok(ibv_dealloc_mw(mw));
	expect_ok(ibv_dereg_mr(side.mr));

	qp_move(side.qp, IBV_QPS_RTS);

	expect_wc(side.send_cq, 7, IBV_WC_MW_BIND_ERR);
}

#define FOR_BOTH_TYPES(function) \
	SCENARIO_WITH(function, 2, IBV_MW_TYPE_1), SCENARIO_WITH(function, 2, IBV_MW_TYPE_2)

/* The parameter is the QPs' type. */
static void only_the_qp_that_bound_a_window_invalidates_it_locally(void)
{
	struct side_options options = bindable;
	struct side side;

	options.type = scenario_param();
	side_open_looped(&side, &options);

	struct ibv_mw *mw = must(ibv_alloc_mw(side.pd, IBV_MW_TYPE_2));
	uint32_t rkey = bind_window(&side, mw, window_at(&side, 0, IBV_ACCESS_REMOTE_WRITE));
	struct side other = side_sibling(&side);
	struct ibv_qp_attr attr = side_attr(&side);

	qp_advance(other.qp, &attr, IBV_QPS_RTS);
	post_invalidate(&other, rkey);
	expect_wc(side.send_cq, 8, IBV_WC_MW_BIND_ERR);
	expect_log("is bound to qp %#x", side.qp->qp_num);
	expect_errno(ibv_dereg_mr(side.mr), EBUSY);
	invalidate(&side, rkey);
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		FOR_BOTH_TYPES(a_window_grants_only_its_range_and_rights),
		FOR_BOTH_TYPES(rebinding_revokes_the_old_key_range_and_rights),
		FOR_BOTH_TYPES(unbinding_revokes_the_key_and_frees_the_region),
		FOR_BOTH_TYPES(deallocating_a_window_revokes_its_key),
		FOR_BOTH_TYPES(only_a_type_1_window_serves_other_qps),
		SCENARIO(a_zero_based_window_is_addressed_by_offset, 2),
		SCENARIO(a_send_with_invalidate_revokes_the_key, 2),
		SOLO(a_peer_cannot_invalidate_a_type_1_window_or_a_region),
		SOLO_WITH(a_bad_bind_fails, IBV_MW_TYPE_1),
		SOLO_WITH(a_bad_bind_fails, IBV_MW_TYPE_2),
		SOLO(the_key_from_before_a_type_2_bind_is_explained),
		SOLO(only_a_type_2_window_can_be_invalidated_locally),
		SOLO(a_window_key_is_no_lkey),
		SOLO(a_bind_behind_a_retried_send_happens_once),
		SOLO_WITH(a_pending_bind_survives_the_loss_of_its_objects, IBV_MW_TYPE_1),
		SOLO_WITH(a_pending_bind_survives_the_loss_of_its_objects, IBV_MW_TYPE_2),
		SOLO_WITH(only_the_qp_that_bound_a_window_invalidates_it_locally, IBV_QPT_RC),
		SOLO_WITH(only_the_qp_that_bound_a_window_invalidates_it_locally, IBV_QPT_UC),
		SOLO_WITH(only_the_qp_that_bound_a_window_invalidates_it_locally, IBV_QPT_XRC_SEND),
	};

	return RUN_SCENARIOS(scenarios, argc, argv);
}
