/* Each finding of --check, and beside it the correct use that must give none. */
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/pair.h"

enum {
	PAGE = 65536,
	FOUND = 99
};

static void start_checking(void)
{
	assert_int_equal(setenv("SOFTVERBS_CHECK", "1", 1), 0);
}

static void open_checked(struct side *side, const struct side_options *options)
{
	start_checking();
	side_open_looped(side, options);
}

/* Ends the peer without the exit status that the finding would give it. */
static _Noreturn void expect_only_finding(const char *text)
{
	expect_log("%s", text);
	assert_int_equal(count_log_lines("check: "), 1);
	peer_vanish();
}

static void expect_no_finding(void)
{
	assert_int_equal(count_log_lines("check: "), 0);
}

static void post_with_flags(const struct side *side, uint64_t wr_id, unsigned int flags)
{
	struct ibv_sge sge = side_sge(side, 0, 64);
	struct ibv_send_wr wr = side_wr(side, IBV_WR_RDMA_WRITE, wr_id, &sge, 4096);

	wr.send_flags = flags;
	post_wr(side, &wr);
}

static void a_changed_send_buffer_is_found(void)
{
	struct side side;

	open_checked(&side, NULL);
	post_with_flags(&side, 7, IBV_SEND_SIGNALED);
	store_word(side.buffer + 56, 1);
	expect_success(side.send_cq, 7);
	expect_only_finding("wr 7: the send buffer of a 64-byte WRITE");
}

static void a_change_is_found_through_the_extended_calls(void)
{
	struct side side;

	open_checked(&side, &(struct side_options){ .send_ops = IBV_QP_EX_WITH_RDMA_WRITE });

	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(side.qp);

	ibv_wr_start(qp);
	qp->wr_id = 7;
	qp->wr_flags = IBV_SEND_SIGNALED;
	ibv_wr_rdma_write(qp, side.remote.rkey, side.remote.buffer + 4096);
	ibv_wr_set_sge(qp, side.mr->lkey, (uintptr_t)side.buffer, 64);
	expect_ok(ibv_wr_complete(qp));
	store_word(side.buffer, 1);
	expect_success(side.send_cq, 7);
	expect_only_finding("wr 7: the send buffer");
}

static void a_buffer_may_change_if_inline_or_completed(void)
{
	struct side side;

	open_checked(&side, NULL);
	for (uint64_t i = 1; i <= 200; i++) {
		post_with_flags(&side, i, IBV_SEND_INLINE);
		store_word(side.buffer, i);
		post_with_flags(&side, i, IBV_SEND_SIGNALED);
		expect_success(side.send_cq, i);
		store_word(side.buffer, 0);
	}
	side_close(&side);
	expect_no_finding();
}

static void a_buffer_may_change_once_the_peer_has_answered(int rank)
{
	struct side side;

	start_checking();
	side_open_connected(&side, NULL);
	post_recv(&side, 1, 64, 8);
	barrier();
	if (rank == RESPONDER)
		expect_success(side.recv_cq, 1);
	post_send(&side, IBV_WR_SEND, 2, 0, 8);
	if (rank == REQUESTER) {
		expect_success(side.recv_cq, 1);
		store_word(side.buffer, 1);
	}
	expect_success(side.send_cq, 2);
	expect_no_finding();
}

static struct ibv_mr *register_pages(const struct side *side, int access)
{
	return must(ibv_reg_mr(side->pd, map_pages(2 * (size_t)PAGE), 2 * (size_t)PAGE, access));
}

static void an_unmapped_region_is_found_with_its_origin(void)
{
	struct side side;

	open_checked(&side, NULL);

	struct ibv_mr *mr = register_pages(&side, 0);

	assert_int_equal(munmap((char *)mr->addr + PAGE, PAGE), 0);
	expect_ok(ibv_dereg_mr(mr));
	assert_int_equal(count_log_lines("the MR was created at register_pages (check_test.c:"), 1);
	expect_only_finding("was unmapped while it was registered");
}

static void an_on_demand_region_may_be_unmapped(void)
{
	struct side side;

	open_checked(&side, NULL);

	struct ibv_mr *mr = register_pages(&side, IBV_ACCESS_ON_DEMAND);

	assert_int_equal(munmap(mr->addr, PAGE), 0);
	expect_ok(ibv_dereg_mr(mr));
	expect_no_finding();
}

static void deregistering_under_a_send_is_found(void)
{
	struct side side;

	open_checked(&side, NULL);
	post_with_flags(&side, 7, IBV_SEND_SIGNALED);
	expect_ok(ibv_dereg_mr(side.mr));
	expect_only_finding("is deregistered while send wr 7");
}

static void deregistering_under_a_receive_is_found(void)
{
	struct side side;

	open_checked(&side, &(struct side_options){ .srq = scenario_param() });
	post_recv(&side, 7, 0, 8);
	expect_ok(ibv_dereg_mr(side.mr));
	expect_only_finding("is deregistered while receive wr 7");
}

static void a_region_may_go_once_its_qp_is_flushed(void)
{
	struct side side;

	open_checked(&side, &(struct side_options){ .srq = scenario_param() });
	post_recv(&side, 1, 0, 8);
	post_with_flags(&side, 2, IBV_SEND_SIGNALED);
	qp_move(side.qp, IBV_QPS_ERR);
	expect_ok(ibv_dereg_mr(side.mr));
	expect_no_finding();
}

static void create_qp_on(struct ibv_pd *pd, struct ibv_cq *cq, uint32_t depth)
{
	struct ibv_qp_init_attr attr = {
		.send_cq = cq,
		.recv_cq = cq,
		.cap = { .max_send_wr = depth, .max_recv_wr = depth },
		.qp_type = IBV_QPT_RC,
	};

	must(ibv_create_qp(pd, &attr));
}

static void a_cq_too_small_for_its_queues_is_found(void)
{
	start_checking();

	struct ibv_context *context = open_device();
	struct ibv_pd *pd = must(ibv_alloc_pd(context));
	struct ibv_cq *cq = must(ibv_create_cq(context, 64, NULL, NULL, 0));

	create_qp_on(pd, cq, 32);
	expect_no_finding();
	create_qp_on(pd, cq, 64);
	create_qp_on(pd, cq, 64);
	expect_only_finding("its queues can complete 192 requests");
}

static void a_queue_full_of_unsignaled_requests_is_found(void)
{
	struct side side;

	open_checked(&side, &(struct side_options){ .depth = 8 });
	for (uint64_t i = 1; i <= 8; i++)
		post_with_flags(&side, i, i == 8 ? IBV_SEND_SIGNALED : 0);
	expect_success(side.send_cq, 8);
	expect_no_finding();
	for (uint64_t i = 1; i <= 8; i++)
		post_with_flags(&side, i, 0);
	expect_only_finding("all 8 slots of the send queue hold unsignaled requests");
}

static void an_unacknowledged_event_is_found(void)
{
	struct ibv_cq *cq;
	struct side side;
	void *ignored;

	open_checked(&side, &(struct side_options){ .channel = true });
	expect_ok(ibv_req_notify_cq(side.send_cq, 0));
	post_with_flags(&side, 1, IBV_SEND_SIGNALED);
	assert_int_equal(ibv_get_cq_event(side.channel, &cq, &ignored), 0);
	close_device(side.context);
	expect_log("has unacknowledged completion events (1)");
	peer_vanish();
}

static void leak_domains(void)
{
	struct ibv_context *context = open_device();

	for (volatile int i = 0; i < 3; i++)
		must(ibv_alloc_pd(context));
	close_device(context);
}

static void misuse_a_cq(void)
{
	struct ibv_context *context = open_device();

	create_qp_on(must(ibv_alloc_pd(context)), must(ibv_create_cq(context, 1, NULL, NULL, 0)),
		     64);
}

static int exit_status_after(void (*program)(void), int status)
{
	pid_t child = fork();

	if (child == 0) {
		start_checking();
		program();
		exit(status);
	}
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_true(WIFEXITED(status));
	return WEXITSTATUS(status);
}

static void any_finding_but_a_leak_changes_a_zero_exit_status(void)
{
	assert_int_equal(exit_status_after(leak_domains, 0), 0);
	expect_log(
		"leak: 3 of type PD outlive their context; the PD was created at leak_domains (");
	assert_int_equal(exit_status_after(misuse_a_cq, 0), FOUND);
	assert_int_equal(exit_status_after(misuse_a_cq, 3), 3);
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		SOLO(a_changed_send_buffer_is_found),
		SOLO(a_change_is_found_through_the_extended_calls),
		SOLO(a_buffer_may_change_if_inline_or_completed),
		SCENARIO(a_buffer_may_change_once_the_peer_has_answered, 2),
		SOLO(an_unmapped_region_is_found_with_its_origin),
		SOLO(an_on_demand_region_may_be_unmapped),
		SOLO(deregistering_under_a_send_is_found),
		SOLO_WITH(deregistering_under_a_receive_is_found, false),
		SOLO_WITH(deregistering_under_a_receive_is_found, true),
		SOLO_WITH(a_region_may_go_once_its_qp_is_flushed, false),
		SOLO_WITH(a_region_may_go_once_its_qp_is_flushed, true),
		SOLO(a_cq_too_small_for_its_queues_is_found),
		SOLO(a_queue_full_of_unsignaled_requests_is_found),
		SOLO(an_unacknowledged_event_is_found),
		SOLO(any_finding_but_a_leak_changes_a_zero_exit_status),
	};

	return RUN_SCENARIOS(scenarios, argc, argv);
}
