/* What a program may do to its own process, with the device open, and come to no harm. */
#include <fcntl.h>
#include <grp.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <softverbs/control.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/pair.h"

#define NOBODY 65534
#define GUEST 65533

static void expect_child_ends(void (*body)(void), int exit_status)
{
	pid_t child = fork();
	int status = 0;

	if (child == 0)
		body();
	eventually(waitpid(child, &status, WNOHANG) == child);
	assert_int_equal(status, exit_status << 8);
}

static void *outlive_main(void *main_thread)
{
	struct side side;

	expect_ok(pthread_join(*(pthread_t *)main_thread, NULL));
	side_open_looped(&side, NULL);
	expect_loop_works(&side);
	return NULL;
}

static void end_with_42(void)
{
	_exit(42);
}

static void leave_main_thread(void)
{
	static pthread_t main_thread;
	pthread_t worker;

	main_thread = pthread_self();
	expect_ok(atexit(end_with_42));
	expect_ok(pthread_create(&worker, NULL, outlive_main, &main_thread));
	pthread_exit(NULL);
}

static void a_process_ends_with_its_last_thread(void)
{
	if (SANITIZED)
		peer_skip("a sanitizer has threads of its own");
	open_device();
	expect_child_ends(leave_main_thread, 42);
}

static struct side interrupted;

static void call_verbs(int number)
{
	struct ibv_port_attr port;
	struct ibv_wc wc;

	(void)number;
	/* NOLINTBEGIN(bugprone-signal-handler,cert-sig30-c): that is the test. */
	if (ibv_query_port(interrupted.context, 1, &port) != EDEADLK)
		return;
	if (ibv_poll_cq(interrupted.recv_cq, 1, &wc) != 0 || fork() == 0)
		_exit(EXIT_FAILURE);
	(void)atexit(end_with_42);
	exit(EXIT_SUCCESS);
	/* NOLINTEND(bugprone-signal-handler,cert-sig30-c) */
}

static void stream_under_signals(void)
{
	side_open_looped(&interrupted, NULL);
	interrupted.remote.buffer += 32768;
	(void)signal(SIGALRM, call_verbs);
	setitimer(ITIMER_REAL, &(struct itimerval){ { 0, 1000 }, { 0, 1000 } }, NULL);
	for (;;) {
		post_send(&interrupted, IBV_WR_RDMA_WRITE, 1, 0, 32768);
		expect_success(interrupted.send_cq, 1);
	}
}

static void a_signal_handler_inside_a_verb_is_refused_and_may_fork_and_exit(void)
{
	if (SANITIZED)
		peer_skip("a sanitizer objects to the handler");
	expect_child_ends(stream_under_signals, 42);
	expect_log("[reentered]");
}

static void close_everything_and_go_on(void)
{
	struct side side;
	int pair[2];
	char byte;

	side_open_looped(&side, NULL);
	if (scenario_param() == 0)
		closefrom(3);
	else if (scenario_param() == 1)
		expect_ok(close_range(3, ~0U, 0));
	else
		for (int fd = 3; fd < 1024; fd++)
			close(fd);
	expect_ok(socketpair(AF_UNIX, SOCK_STREAM, 0, pair));
	assert_int_equal(pair[0], 3);
	assert_int_equal(write(pair[0], "x", 1), 1);
	expect_loop_works(&side);
	assert_int_equal(read(pair[1], &byte, 1), 1);
	_exit(EXIT_SUCCESS);
}

static void closing_all_descriptors_spares_the_devices(void)
{
	expect_child_ends(close_everything_and_go_on, 0);
}

static void a_real_time_thread_that_spins_gets_its_write(int rank)
{
	cpu_set_t cpus;
	struct side side;

	expect_ok(sched_getaffinity(0, sizeof(cpus), &cpus));
	if (CPU_COUNT(&cpus) < 2 || SANITIZED)
		peer_skip("it takes a second processor, and no sanitizer");
	if (rank == RESPONDER) {
		CPU_ZERO(&cpus);
		CPU_SET(sched_getcpu(), &cpus);
		expect_ok(sched_setaffinity(0, sizeof(cpus), &cpus));
		if (sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){ 1 }))
			peer_skip("real-time scheduling is forbidden");
	}
	side_open_connected(&side, NULL);
	if (rank == REQUESTER) {
		sleep_ms(10);
		store_word(side.buffer, 1);
		post_send(&side, IBV_WR_RDMA_WRITE, 1, 0, 8);
		expect_success(side.send_cq, 1);
	}
	for (uint64_t end = now_ms() + PATIENCE_MS; !load_word(side.buffer);)
		assert_true(now_ms() < end);
}

static void a_limit_on_file_size_fails_the_request_and_not_the_process(void)
{
	struct side side;

	if (!over_shared_memory())
		peer_skip("the network needs no file");
	expect_ok(setrlimit(RLIMIT_FSIZE, &(struct rlimit){ 1 << 20, 1 << 20 }));
	side_open(&side, NULL);
	side.remote = side.local;

	struct ibv_qp_attr attr = side_attr(&side);

	attr.timeout = HASTY_TIMEOUT;
	qp_advance(side.qp, &attr, IBV_QPS_RTS);
	post_send(&side, IBV_WR_RDMA_WRITE, 1, 0, 8);
	expect_wc(side.send_cq, 1, IBV_WC_RETRY_EXC_ERR);
	expect_log("ulimit -f");
}

static void a_request_ends_though_its_responder_could_not_answer_a_probe(int rank)
{
	struct side side;
	struct ibv_qp_attr attr = pair_prepare(&side, NULL);
	struct rlimit limit;

	if (!over_shared_memory())
		peer_skip("the network has no probes");
	attr.timeout = HASTY_TIMEOUT;
	if (rank == REQUESTER)
		qp_advance(side.qp, &attr, IBV_QPS_RTS);
	barrier();
	expect_ok(getrlimit(RLIMIT_NOFILE, &limit));
	if (rank == RESPONDER) {
		sleep_ms(QUIET_MS);
		expect_ok(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 4, limit.rlim_max }));
		qp_advance(side.qp, &attr, IBV_QPS_RTS);
	}
	barrier();
	if (rank == REQUESTER) {
		post_send(&side, IBV_WR_RDMA_WRITE, 1, 0, 8);
		expect_success(side.send_cq, 1);
		return;
	}
	sleep_ms(100);
	expect_ok(setrlimit(RLIMIT_NOFILE, &limit));
}

static void become(uid_t user)
{
	if (getuid() != 0 || setgroups(0, NULL) || setgid(user) || setuid(user))
		peer_skip("this user cannot become another");
}

/* The parameter says whether it does so before it opens the device. */
static void a_process_that_drops_privileges_stays_its_owners(int rank)
{
	struct side side;

	if (rank == RESPONDER && scenario_param())
		become(NOBODY);
	barrier();
	if (rank == RESPONDER)
		side_open(&side, NULL);
	barrier();
	if (rank == REQUESTER)
		side_open(&side, NULL);
	else if (!scenario_param())
		become(NOBODY);
	side_connect(&side, 1 - rank);
	expect_send_works(&side, 5000);
	if (rank == REQUESTER) {
		char command[128];

		(void)snprintf(command, sizeof(command),
			       "\"$SOFTVERBS\" status | grep -q '^pid %d .*soft0'",
			       peer_pid(RESPONDER));
		expect_ok(system(command)); /* NOLINT(cert-env33-c) */
	}
}

/* The parameter is how many of the two ask. */
static void another_user_is_let_in_only_if_both_ask(int rank)
{
	struct side side;

	if (!over_shared_memory())
		peer_skip("the network has no users");
	become(rank == REQUESTER ? NOBODY : GUEST);
	unsetenv("SOFTVERBS_OWNER");
	if (rank < scenario_param())
		setenv("SOFTVERBS_SHARE_WITH", rank == REQUESTER ? "65533" : "65534", 1);

	struct ibv_qp_attr attr = pair_prepare(&side, NULL);

	attr.timeout = scenario_param() == 2 ? attr.timeout : HASTY_TIMEOUT;
	pair_connect(&side, &attr);
	post_send(&side, IBV_WR_RDMA_WRITE, 1, 0, 0);
	expect_wc(side.send_cq, 1, scenario_param() == 2 ? IBV_WC_SUCCESS : IBV_WC_RETRY_EXC_ERR);
	if (scenario_param() <= rank)
		expect_log("--share-with");
}

static void a_rule_for_all_spares_another_user(int rank)
{
	struct side side;

	if (!over_shared_memory())
		peer_skip("the network has no users");
	become(rank == REQUESTER ? NOBODY : GUEST);
	unsetenv("SOFTVERBS_OWNER");
	setenv("SOFTVERBS_SHARE_WITH", rank == REQUESTER ? "65533" : "65534", 1);
	side_open_connected(&side, NULL);
	if (rank == RESPONDER) {
		assert_int_equal(softverbs_control("inject --all port-down"), 1);
		expect_event(side.context, IBV_EVENT_PORT_ERR, NULL);
	}
	barrier();
	expect_no_event(side.context);
	if (rank == REQUESTER)
		assert_int_equal(softverbs_control("clear --all 1"), -1);
	barrier();
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		SOLO(a_process_ends_with_its_last_thread),
		SOLO(a_signal_handler_inside_a_verb_is_refused_and_may_fork_and_exit),
		SOLO_WITH(closing_all_descriptors_spares_the_devices, 0),
		SOLO_WITH(closing_all_descriptors_spares_the_devices, 1),
		SOLO_WITH(closing_all_descriptors_spares_the_devices, 2),
		SCENARIO(a_real_time_thread_that_spins_gets_its_write, 2),
		SOLO(a_limit_on_file_size_fails_the_request_and_not_the_process),
		SCENARIO(a_request_ends_though_its_responder_could_not_answer_a_probe, 2),
		SCENARIO_WITH(a_process_that_drops_privileges_stays_its_owners, 2, false),
		SCENARIO_WITH(a_process_that_drops_privileges_stays_its_owners, 2, true),
		SCENARIO_WITH(another_user_is_let_in_only_if_both_ask, 2, 0),
		SCENARIO_WITH(another_user_is_let_in_only_if_both_ask, 2, 1),
		SCENARIO_WITH(another_user_is_let_in_only_if_both_ask, 2, 2),
		SCENARIO(a_rule_for_all_spares_another_user, 2),
	};

	return RUN_SCENARIOS(scenarios, argc, argv);
}
