/* XRC between processes: shared domains, opened QPs, and SRQs far from their receive QP. */
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "support/pair.h"

#define MIB ((uint32_t)1 << 20)

/* The creator makes the receive QP. The neighbour shares its domain and has only an SRQ. */
enum {
	SENDER,
	CREATOR,
	NEIGHBOUR
};

static struct ibv_xrcd *open_domain(struct ibv_context *context, const char *name, int oflags)
{
	struct ibv_xrcd_init_attr attr = {
		.comp_mask = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
		.oflags = oflags,
	};
	struct ibv_xrcd *xrcd;
	char path[PATH_MAX];
	int error;

	(void)snprintf(path, sizeof(path), "%s/%s", scenario_directory(), name);
	attr.fd = open(path, O_RDONLY | O_CREAT | O_CLOEXEC, 0600);
	assert_return_code(attr.fd, errno);
	xrcd = ibv_open_xrcd(context, &attr);
	error = errno;
	close(attr.fd);
	errno = error;
	return xrcd;
}

static struct ibv_qp *open_qp(const struct side *side, struct ibv_xrcd *xrcd, uint32_t qp_num)
{
	struct ibv_qp_open_attr attr = {
		.comp_mask = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE,
		.qp_num = qp_num,
		.xrcd = xrcd,
		.qp_type = IBV_QPT_XRC_RECV,
	};

	return ibv_open_qp(side->context, &attr);
}

struct cast {
	struct side side;
	struct address of[3];
};

/* Connects the sender to the creator's receive QP, and tells everyone everyone's address. */
static void set_up(struct cast *cast, int rank, const char *neighbour_domain)
{
	static const struct side_options options = { .type = IBV_QPT_XRC_SEND,
						     .size = 4 * (size_t)MIB };
	struct side *side = &cast->side;
	const char *domains[] = { "sender", "shared", neighbour_domain };

	side_open(side, &options);
	side_join_domain(side, must(open_domain(side->context, domains[rank], O_CREAT)));
	cast->of[rank] = side->local;
	for (int other = 0; other < peer_count(); other++)
		if (other != rank)
			peer_exchange(other, &side->local, &cast->of[other], sizeof(side->local));
	if (rank != NEIGHBOUR) {
		struct ibv_qp_attr attr;

		side->remote = cast->of[1 - rank];
		attr = side_attr(side);
		attr.timeout = 16;
		side_connect_with(side, 1 - rank, &attr);
	}
	barrier();
}

static void aim_at(struct cast *cast, int rank)
{
	cast->side.remote = cast->of[rank];
}

static void a_domain_is_created_once_per_file(int rank)
{
	struct ibv_context *context = open_device();
	struct ibv_xrcd *xrcd = NULL;

	expect_refused(open_domain(context, "file", 0), EAGAIN);
	barrier();
	if (rank == 0)
		xrcd = must(open_domain(context, "file", O_CREAT | O_EXCL));
	barrier();
	expect_refused(open_domain(context, "file", O_CREAT | O_EXCL), EINVAL);
	if (rank == 1)
		xrcd = must(open_domain(context, "file", 0));
	barrier();

	/* It lasts as long as anyone has it open. */
	if (rank == 0) {
		expect_ok(ibv_close_xrcd(xrcd));
		expect_refused(open_domain(context, "file", O_CREAT | O_EXCL), EINVAL);
	}
	barrier();
	if (rank == 1)
		peer_await_kill();
	peer_kill(1);
	expect_ok(ibv_close_xrcd(must(open_domain(context, "file", O_CREAT | O_EXCL))));
}

static void exactly_one_process_wins_an_exclusive_creation(int rank)
{
	struct ibv_context *context = open_device();

	for (int round = 0; round < 20; round++) {
		struct ibv_xrcd *xrcd;
		uint64_t winners;

		barrier();
		xrcd = open_domain(context, "file", O_CREAT | O_EXCL);
		winners = xrcd != NULL;
		if (rank)
			peer_send_value(0, winners);
		for (int other = 1; rank == 0 && other < peer_count(); other++)
			winners += peer_receive_value(other);
		if (rank == 0)
			assert_int_equal(winners, 1);
		barrier();
		if (xrcd)
			expect_ok(ibv_close_xrcd(xrcd));
	}
}

static void one_qp_delivers_to_srqs_in_two_processes(int rank)
{
	enum {
		MESSAGES = 40,
		STRIDE = 100000
	};
	struct cast cast;
	struct side *side = &cast.side;

	set_up(&cast, rank, "shared");
	for (uint64_t id = 0; id < MESSAGES; id++) {
		int target = id % 3 ? NEIGHBOUR : CREATOR;

		if (rank == target)
			post_recv(side, id, id * STRIDE, STRIDE);
		if (rank != SENDER)
			continue;
		aim_at(&cast, target);
		fill_pattern(side->buffer + id * STRIDE, id * 2500, id);
		post_send(side, IBV_WR_SEND_WITH_IMM, id, id * STRIDE, (uint32_t)id * 2500);
	}
	for (uint64_t id = 0; id < MESSAGES; id++) {
		struct ibv_wc wc;

		if (rank == SENDER)
			expect_success(side->send_cq, id);
		if (rank != (id % 3 ? NEIGHBOUR : CREATOR))
			continue;
		wc = expect_success(side->recv_cq, id);
		assert_int_equal(wc.byte_len, id * 2500);
		assert_int_equal(wc.qp_num, cast.of[CREATOR].xrc_qp_num);
		assert_int_equal(wc.wc_flags, IBV_WC_WITH_IMM);
		expect_pattern(side->buffer + id * STRIDE, id * 2500, id);
	}
}

static void one_sided_operations_use_the_memory_of_the_srq_owner(int rank)
{
	const uint32_t length = 3 * MIB + 1;
	struct cast cast;
	struct side *side = &cast.side;

	set_up(&cast, rank, "shared");
	if (rank == SENDER) {
		aim_at(&cast, NEIGHBOUR);
		fill_pattern(side->buffer + 8, length, 1);
		post_send(side, IBV_WR_RDMA_WRITE, 1, 8, length);
		expect_success(side->send_cq, 1);
		fill_bytes(side->buffer + 8, length, 0);
		post_send(side, IBV_WR_ATOMIC_FETCH_AND_ADD, 2, 0, 8);
		post_send(side, IBV_WR_RDMA_READ, 3, 8, length);
		post_send(side, IBV_WR_ATOMIC_FETCH_AND_ADD, 4, 0, 8);
		for (uint64_t id = 2; id <= 4; id++)
			expect_success(side->send_cq, id);
	}
	barrier();
	if (rank == CREATOR) {
		expect_filled(side->buffer, length, 0);
		return;
	}
	assert_int_equal(load_word(side->buffer), rank == SENDER ? 1 : 2);
	expect_pattern(side->buffer + 8, length, 1);
}

static void an_empty_srq_elsewhere_holds_back_later_messages(int rank)
{
	struct cast cast;
	struct side *side = &cast.side;

	set_up(&cast, rank, "shared");
	if (rank == SENDER) {
		for (int target = NEIGHBOUR; target >= CREATOR; target--) {
			aim_at(&cast, target);
			post_send(side, IBV_WR_SEND, (uint64_t)target, 0, 5000);
		}
	}
	if (rank == CREATOR)
		post_recv(side, 1, 0, 5000);
	barrier();
	expect_no_wc(rank == SENDER ? side->send_cq : side->recv_cq);
	barrier();
	if (rank == NEIGHBOUR)
		post_recv(side, 1, 0, 5000);
	if (rank == SENDER) {
		expect_success(side->send_cq, NEIGHBOUR);
		expect_success(side->send_cq, CREATOR);
	} else {
		expect_success(side->recv_cq, 1);
	}
}

enum fault {
	OTHER_DOMAIN,
	NO_SUCH_SRQ,
	KILLED_OWNER,
	KEY_OF_THE_CREATOR
};

static void a_request_that_the_neighbour_cannot_take_fails(int rank)
{
	enum fault fault = scenario_param();
	struct cast cast;
	struct side *side = &cast.side;

	set_up(&cast, rank, fault == OTHER_DOMAIN ? "another" : "shared");
	if (rank == NEIGHBOUR && fault == KILLED_OWNER)
		peer_await_kill();
	if (rank == SENDER) {
		if (fault == KILLED_OWNER)
			peer_kill(NEIGHBOUR);
		aim_at(&cast, fault == KEY_OF_THE_CREATOR ? CREATOR : NEIGHBOUR);
		side->remote.srq_num =
			cast.of[NEIGHBOUR].srq_num ^ (fault == NO_SUCH_SRQ ? 0x4000 : 0);
		store_word(side->buffer, 1);
		post_send(side, IBV_WR_RDMA_WRITE, 1, 0, 8);
		expect_wc(side->send_cq, 1,
			  fault == KEY_OF_THE_CREATOR ? IBV_WC_REM_ACCESS_ERR
						      : IBV_WC_REM_INV_REQ_ERR);
	}
	barrier();
	if (rank != SENDER)
		assert_int_equal(load_word(side->buffer), 0);
}

static void an_opened_qp_is_the_same_qp(int rank)
{
	struct cast cast;
	struct side *side = &cast.side;
	uint32_t number;

	set_up(&cast, rank, "shared");
	number = cast.of[CREATOR].xrc_qp_num;
	if (rank == SENDER) {
		expect_refused(open_qp(side, side->xrcd, number), EINVAL);
	} else if (rank == NEIGHBOUR) {
		struct ibv_qp *qp = must(open_qp(side, side->xrcd, number));

		expect_refused(open_qp(side, side->xrcd, number ^ 0x4000), EINVAL);
		assert_int_equal(qp->qp_num, number);
		assert_int_equal(qp_query(qp).qp_state, IBV_QPS_RTS);
		assert_int_equal(qp_query(qp).dest_qp_num, cast.of[SENDER].qp_num);
		qp_move(qp, IBV_QPS_ERR);
		expect_ok(ibv_destroy_qp(qp));
	}
	barrier();
	if (rank == CREATOR)
		expect_state(side->xrc_qp, IBV_QPS_ERR);
}

/* The parameter is the process that opens the QP. */
static void a_qp_lasts_until_its_last_handle_is_destroyed(int rank)
{
	struct ibv_qp *opened = NULL;
	struct cast cast;
	struct side *side = &cast.side;

	set_up(&cast, rank, "shared");
	aim_at(&cast, NEIGHBOUR);
	if (rank == scenario_param())
		opened = must(open_qp(side, side->xrcd, cast.of[CREATOR].xrc_qp_num));
	barrier();
	if (rank == CREATOR)
		expect_ok(ibv_destroy_qp(side->xrc_qp));
	barrier();
	if (rank == SENDER) {
		post_send(side, IBV_WR_RDMA_WRITE, 1, 0, 8);
		expect_success(side->send_cq, 1);
	}
	barrier();
	if (opened) {
		expect_ok(ibv_destroy_qp(opened));
		expect_refused(open_qp(side, side->xrcd, cast.of[CREATOR].xrc_qp_num), EINVAL);
	}
}

static void send_to_the_neighbour(struct side *side, int rank, uint64_t id)
{
	if (rank == SENDER) {
		fill_pattern(side->buffer, 64, id);
		post_send(side, IBV_WR_SEND, id, 0, 64);
		expect_success(side->send_cq, id);
	} else if (rank == NEIGHBOUR) {
		post_recv(side, id, 0, 64);
		expect_success(side->recv_cq, id);
		expect_pattern(side->buffer, 64, id);
	}
}

static void a_qp_outlives_its_creator(int rank)
{
	struct ibv_qp *opened = NULL;
	struct cast cast;
	struct side *side = &cast.side;

	if (getenv("SOFTVERBS_NO_SHM"))
		peer_skip("only without the network");
	set_up(&cast, rank, "shared");
	aim_at(&cast, NEIGHBOUR);
	if (rank == NEIGHBOUR)
		opened = must(open_qp(side, side->xrcd, cast.of[CREATOR].xrc_qp_num));
	barrier();
	send_to_the_neighbour(side, rank, 1);
	barrier();
	if (rank == CREATOR && scenario_param())
		peer_vanish();
	if (rank == CREATOR)
		peer_leave();
	peer_await_exit(CREATOR);
	send_to_the_neighbour(side, rank, 2);
	send_to_the_neighbour(side, rank, 3);
	barrier();
	if (opened) {
		expect_ok(ibv_destroy_qp(opened));
		expect_refused(open_qp(side, side->xrcd, cast.of[CREATOR].xrc_qp_num), EINVAL);
	}
}

static void each_half_refuses_the_posts_of_the_other(void)
{
	struct ibv_recv_wr receive = { 0 }, *bad_receive;
	struct ibv_send_wr send, *bad_send;
	struct side side;

	side_open_looped(&side, &(struct side_options){ .type = IBV_QPT_XRC_SEND });
	send = side_wr(&side, IBV_WR_SEND, 1, NULL, 0);
	assert_int_not_equal(ibv_post_send(side.xrc_qp, &send, &bad_send), 0);
	assert_int_not_equal(ibv_post_recv(side.xrc_qp, &receive, &bad_receive), 0);
	assert_int_not_equal(ibv_post_recv(side.qp, &receive, &bad_receive), 0);
	expect_loop_works(&side);
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		SCENARIO(a_domain_is_created_once_per_file, 2),
		SCENARIO(exactly_one_process_wins_an_exclusive_creation, 4),
		SCENARIO(one_qp_delivers_to_srqs_in_two_processes, 3),
		SCENARIO(one_sided_operations_use_the_memory_of_the_srq_owner, 3),
		SCENARIO(an_empty_srq_elsewhere_holds_back_later_messages, 3),
		SCENARIO_WITH(a_request_that_the_neighbour_cannot_take_fails, 3, OTHER_DOMAIN),
		SCENARIO_WITH(a_request_that_the_neighbour_cannot_take_fails, 3, NO_SUCH_SRQ),
		SCENARIO_WITH(a_request_that_the_neighbour_cannot_take_fails, 3, KILLED_OWNER),
		SCENARIO_WITH(a_request_that_the_neighbour_cannot_take_fails, 3,
			      KEY_OF_THE_CREATOR),
		SCENARIO(an_opened_qp_is_the_same_qp, 3),
		SCENARIO_WITH(a_qp_lasts_until_its_last_handle_is_destroyed, 3, CREATOR),
		SCENARIO_WITH(a_qp_lasts_until_its_last_handle_is_destroyed, 3, NEIGHBOUR),
		SCENARIO_WITH(a_qp_outlives_its_creator, 3, false),
		SCENARIO_WITH(a_qp_outlives_its_creator, 3, true),
		SOLO(each_half_refuses_the_posts_of_the_other),
	};

	return RUN_SCENARIOS(scenarios, argc, argv);
}
