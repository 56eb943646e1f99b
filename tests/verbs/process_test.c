/* The device inside a real process: death, stop, exit, fork, signals and idleness. */
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/pair.h"

#define MIB ((uint32_t)1 << 20)

static void a_killed_peer_gives_retry_exceeded_and_flushes(int rank)
{
	struct side side;

	pair_open_hastily(&side, NULL);
	if (rank == RESPONDER)
		peer_await_kill();
	post_recv(&side, 3, 0, 8);
	peer_kill(RESPONDER);

	post_send(&side, IBV_WR_RDMA_READ, 1, 0, 8);
	post_send(&side, IBV_WR_SEND, 2, 0, 8);

	expect_wc(side.send_cq, 1, IBV_WC_RETRY_EXC_ERR);
	expect_wc(side.send_cq, 2, IBV_WC_WR_FLUSH_ERR);
	expect_wc(side.recv_cq, 3, IBV_WC_WR_FLUSH_ERR);
	expect_log("RETRY_EXC_ERR");
	side_close(&side);
}

/* The parameter is the operation. */
static void a_peer_killed_behind_a_full_link_ends_every_request(int rank)
{
	struct side side;
	struct ibv_qp_attr attr =
		pair_prepare(&side, &(struct side_options){ .size = 8 * (size_t)MIB });

	attr.timeout = 15;
	pair_connect(&side, &attr);
	if (rank == RESPONDER)
		peer_await_kill();
	post_send(&side, scenario_param(), 0, 0, 8);
	expect_success(side.send_cq, 0);
	peer_stop(RESPONDER);
	for (uint64_t id = 1; id <= 20; id++)
		post_send(&side, scenario_param(), id, 0, 8 * MIB);

	peer_kill(RESPONDER);

	for (uint64_t id = 1; id <= 20; id++)
		expect_wc(side.send_cq, id, id == 1 ? IBV_WC_RETRY_EXC_ERR : IBV_WC_WR_FLUSH_ERR);
	side_close(&side);
}

static void a_stopped_peer_only_stalls(int rank)
{
	struct side side;
	struct ibv_qp_attr attr;

	if (!over_shared_memory())
		peer_skip("over UDP a stopped peer cannot be told from a lost one");
	attr = pair_prepare(&side, &(struct side_options){ .size = 8 * (size_t)MIB });
	attr.timeout = 1;
	attr.retry_cnt = 0;
	pair_connect(&side, &attr);
	if (rank == RESPONDER) {
		barrier();
		expect_pattern(side.buffer, (size_t)scenario_param(), 1);
		return;
	}
	fill_pattern(side.buffer, (size_t)scenario_param(), 1);
	peer_stop(RESPONDER);
	post_send(&side, IBV_WR_RDMA_WRITE, 1, 0, (uint32_t)scenario_param());
	post_send(&side, IBV_WR_RDMA_READ, 2, 0, 8);
	for (int i = 0; i < 10; i++)
		expect_no_wc(side.send_cq);

	peer_continue(RESPONDER);

	expect_success(side.send_cq, 1);
	expect_success(side.send_cq, 2);
	barrier();
}

static void a_stopped_peer_holds_up_nobody_else(int rank)
{
	struct side side, towards_stopped;

	side_open(&side, &(struct side_options){ .size = 8 * (size_t)MIB });
	if (rank != REQUESTER) {
		side_connect(&side, REQUESTER);
		return;
	}
	towards_stopped = side_sibling(&side);
	side_connect(&side, 1);
	side_connect(&towards_stopped, 2);
	peer_stop(2);
	post_send(&towards_stopped, IBV_WR_RDMA_WRITE, 1, 0, 8 * MIB);

	post_send(&side, IBV_WR_RDMA_WRITE, 2, 0, 8 * MIB);
	expect_success(side.send_cq, 2);

	peer_continue(2);
	expect_success(side.send_cq, 1);
}

static void datagrams_to_a_stopped_peer_are_dropped(int rank)
{
	struct side side;

	side_open_connected(&side, &(struct side_options){ .type = IBV_QPT_UD });
	if (rank == RESPONDER)
		return;
	peer_stop(RESPONDER);
	for (uint64_t id = 0; id < 5000; id++) {
		post_send(&side, IBV_WR_SEND, id, 0, 4096);
		expect_success(side.send_cq, id);
	}
	peer_continue(RESPONDER);
}

enum departure {
	BY_EXIT,
	BY_BARE_EXIT,
	AFTER_CLOSING
};

static void a_receiver_may_go_right_after_its_last_message(int rank)
{
	struct side side;

	side_open_connected(&side, &(struct side_options){ .size = MIB });
	if (rank == REQUESTER) {
		barrier();
		post_send(&side, IBV_WR_SEND, 1, 0, MIB);
		peer_await_exit(RESPONDER);
		expect_success(side.send_cq, 1);
		return;
	}
	post_recv(&side, 2, 0, MIB);
	barrier();
	expect_success(side.recv_cq, 2);
	if (scenario_param() == AFTER_CLOSING)
		side_close(&side);
	if (scenario_param() == BY_BARE_EXIT)
		peer_vanish();
	peer_leave();
}

static void a_sender_may_exit_right_after_its_completion(int rank)
{
	struct side side;

	pair_open(&side);
	expect_send_works(&side, 3000);
	if (rank == REQUESTER)
		peer_leave();
}

static void expect_clean_exit(pid_t child)
{
	int status;

	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
}

static void the_parent_carries_on_after_a_fork(int rank)
{
	struct side side;
	pid_t child;

	side_open_connected(&side, NULL);
	expect_send_works(&side, 100);
	child = fork();
	if (child == 0) {
		/* As an atexit handler would: this must not reach the parent's objects. */
		if (rank == RESPONDER)
			side_close(&side);
		exit(EXIT_SUCCESS);
	}
	expect_send_works(&side, 30000);
	expect_clean_exit(child);
	expect_send_works(&side, 30001);
}

static void a_child_builds_on_the_inherited_context(void)
{
	struct side side;
	pid_t child;

	side_open_looped(&side, NULL);
	expect_loop_works(&side);
	child = fork();
	if (child == 0) {
		struct side own = side;

		own.mr = must(ibv_reg_mr(side.pd, side.buffer, 4096, FULL_ACCESS));
		own.send_cq = must(ibv_create_cq(side.context, 8, NULL, NULL, 0));
		own.recv_cq = must(ibv_create_cq(side.context, 8, NULL, NULL, 0));
		own = side_sibling(&own);
		side_loop(&own);
		expect_loop_works(&own);
		_exit(own.qp->qp_num >> 12 == side.qp->qp_num >> 12);
	}
	expect_clean_exit(child);
	expect_loop_works(&side);
}

static void a_child_does_not_hide_the_death_of_its_parent(int rank)
{
	struct side side;
	pid_t child;

	pair_open_hastily(&side, &(struct side_options){ .type = IBV_QPT_RC });
	if (over_shared_memory())
		expect_send_works(&side, 100);
	if (rank == RESPONDER) {
		child = fork();
		if (child == 0) {
			/* Lives until the requester has gone. */
			eventually(peer_has_sent(REQUESTER));
			_exit(EXIT_SUCCESS);
		}
		peer_send_value(REQUESTER, (uint64_t)child);
		peer_await_kill();
	}
	child = (pid_t)peer_receive_value(RESPONDER);
	peer_kill(RESPONDER);
	post_send(&side, IBV_WR_RDMA_WRITE, 1, 0, 8);
	expect_wc(side.send_cq, 1, IBV_WC_RETRY_EXC_ERR);
	expect_ok(kill(child, SIGKILL));
}

static void the_device_leaves_signals_to_the_program(int rank)
{
	struct side side;
	sigset_t signals;
	int number;

	side_open_connected(&side, NULL);
	expect_send_works(&side, 100);
	/* The device's thread exists already. Unless it blocks SIGTERM too, this ends the process.
	 */
	sigemptyset(&signals);
	sigaddset(&signals, rank == REQUESTER ? SIGTERM : SIGALRM);
	expect_ok(pthread_sigmask(SIG_BLOCK, &signals, NULL));
	expect_ok(kill(getpid(), rank == REQUESTER ? SIGTERM : SIGALRM));
	expect_send_works(&side, 100);
	expect_ok(sigwait(&signals, &number));
}

static long cpu_us(const struct rusage *usage)
{
	return (usage->ru_utime.tv_sec + usage->ru_stime.tv_sec) * 1000000 +
	       usage->ru_utime.tv_usec + usage->ru_stime.tv_usec;
}

static void an_idle_process_sleeps(int rank)
{
	struct rusage before, after;
	struct side side;

	side_open_connected(&side, &(struct side_options){ .channel = rank == RESPONDER });
	expect_send_works(&side, 100);
	barrier();
	/* Whatever lingers after the traffic has to stop; then a tenth of a second passes in peace.
	 */
	for (struct patience patience = { 0 };; assert_true(keep_waiting(&patience))) {
		expect_ok(getrusage(RUSAGE_SELF, &before));
		sleep_ms(100);
		expect_ok(getrusage(RUSAGE_SELF, &after));
		if (after.ru_nvcsw - before.ru_nvcsw <= 5 &&
		    cpu_us(&after) - cpu_us(&before) < 1000)
			break;
	}
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		SCENARIO(a_killed_peer_gives_retry_exceeded_and_flushes, 2),
		SCENARIO_WITH(a_peer_killed_behind_a_full_link_ends_every_request, 2,
			      IBV_WR_RDMA_WRITE),
		SCENARIO_WITH(a_peer_killed_behind_a_full_link_ends_every_request, 2,
			      IBV_WR_RDMA_READ),
		SCENARIO_WITH(a_stopped_peer_only_stalls, 2, 8),
		SCENARIO_WITH(a_stopped_peer_only_stalls, 2, 8000000),
		SCENARIO(a_stopped_peer_holds_up_nobody_else, 3),
		SCENARIO(datagrams_to_a_stopped_peer_are_dropped, 2),
		SCENARIO_WITH(a_receiver_may_go_right_after_its_last_message, 2, BY_EXIT),
		SCENARIO_WITH(a_receiver_may_go_right_after_its_last_message, 2, BY_BARE_EXIT),
		SCENARIO_WITH(a_receiver_may_go_right_after_its_last_message, 2, AFTER_CLOSING),
		FOR_ALL_TYPES(a_sender_may_exit_right_after_its_completion),
		SCENARIO(the_parent_carries_on_after_a_fork, 2),
		SOLO(a_child_builds_on_the_inherited_context),
		SCENARIO(a_child_does_not_hide_the_death_of_its_parent, 2),
		SCENARIO(the_device_leaves_signals_to_the_program, 2),
		SCENARIO(an_idle_process_sleeps, 2),
	};

	return RUN_SCENARIOS(scenarios, argc, argv);
}
