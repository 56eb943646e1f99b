/* The harness itself: whatever goes wrong in a peer must fail the test. */
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/expect.h"
#include "support/stage.h"

enum mishap {
	NOTHING,
	ASSERTION,
	CRASH,
	EXIT_STATUS,
	UNPLANNED_KILL,
	HANG,
	STRAY_DATA,
	STRAY_DATA_THEN_EXIT
};

static void suffer_mishap(int rank)
{
	if (rank == 0 && scenario_param() == STRAY_DATA_THEN_EXIT) {
		/* Our mark lets the peer through its closing barrier before we come to ours. */
		peer_send_value(1, STAGE_BARRIER_MARK);
		peer_await_exit(1);
	}
	if (rank == 0)
		return;
	switch (scenario_param()) {
	case ASSERTION:
		assert_int_equal(rank, 0);
		break;
	case CRASH:
		assert_int_equal(raise(SIGSEGV), 0);
		break;
	case EXIT_STATUS:
		_exit(3);
	case UNPLANNED_KILL:
		assert_int_equal(raise(SIGKILL), 0);
		break;
	case HANG:
		peer_await_kill();
	case STRAY_DATA:
	case STRAY_DATA_THEN_EXIT:
		peer_send_value(0, 1);
		break;
	default:
		break;
	}
}

static void only_a_mishap_fails_the_test(int rank)
{
	struct scenario inner = SCENARIO_WITH(suffer_mishap, 2, scenario_param());
	pid_t supervisor = fork();
	int status;

	assert_int_equal(rank, 0);
	assert_return_code(supervisor, errno);
	if (supervisor == 0) {
		inner.watchdog_s = inner.param == HANG ? 1 : 0;
		unsetenv("CMOCKA_TEST_ABORT");
		dup2(STDERR_FILENO, STDOUT_FILENO);
		_exit(run_scenarios(&inner, 1, 0, NULL));
	}
	assert_int_equal(waitpid(supervisor, &status, 0), supervisor);
	assert_true(WIFEXITED(status));
	assert_int_equal(WEXITSTATUS(status), scenario_param() != NOTHING);
}

static void peers_are_stopped_continued_and_killed(int rank)
{
	barrier();
	if (rank == 2) {
		peer_send_value(0, peer_receive_value(0) + 1);
		peer_await_kill();
	}
	if (rank == 0) {
		peer_stop(2);
		peer_send_value(2, 41);
		sleep_ms(QUIET_MS);
		assert_false(peer_has_sent(2));
		peer_continue(2);
		assert_int_equal(peer_receive_value(2), 42);
		peer_kill(2);
	}
}

static void a_restarted_peer_keeps_its_channel(int rank)
{
	if (rank == 1) {
		peer_restart_under((const char *[]){ "env", "RESTARTED=yes", NULL });
		peer_send_value(0, getenv("RESTARTED") != NULL);
	} else {
		assert_int_equal(peer_receive_value(1), 1);
	}
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		SCENARIO_WITH(only_a_mishap_fails_the_test, 1, NOTHING),
		SCENARIO_WITH(only_a_mishap_fails_the_test, 1, ASSERTION),
		SCENARIO_WITH(only_a_mishap_fails_the_test, 1, CRASH),
		SCENARIO_WITH(only_a_mishap_fails_the_test, 1, EXIT_STATUS),
		SCENARIO_WITH(only_a_mishap_fails_the_test, 1, UNPLANNED_KILL),
		SCENARIO_WITH(only_a_mishap_fails_the_test, 1, HANG),
		SCENARIO_WITH(only_a_mishap_fails_the_test, 1, STRAY_DATA),
		SCENARIO_WITH(only_a_mishap_fails_the_test, 1, STRAY_DATA_THEN_EXIT),
		SCENARIO(peers_are_stopped_continued_and_killed, 3),
		SCENARIO(a_restarted_peer_keeps_its_channel, 2),
	};

	return RUN_SCENARIOS(scenarios, argc, argv);
}
