/* The cmocka process: starts a scenario's peers, watches them and gives the verdict. */
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/expect.h"
#include "support/stage.h"

#define DEFAULT_WATCHDOG_S 120

enum verdict {
	PASSED,
	SKIPPED,
	FAILED
};

struct performance {
	const struct scenario *scenario;
	struct stage *stage;
	int running;
	enum verdict verdict;
	char reason[128];
};

static const struct scenario *all_scenarios;

/* cmocka catches these during a test. Peers get back what the program started with. */
static const int fault_signals[] = { SIGFPE, SIGILL, SIGSEGV, SIGBUS, SIGSYS };
static struct sigaction initial_actions[COUNT_OF(fault_signals)];
static sigset_t initial_mask;

static struct stage *map_stage(int fd)
{
	void *stage = mmap(NULL, sizeof(struct stage), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	assert_ptr_not_equal(stage, MAP_FAILED);
	return stage;
}

static void connect_peers(struct stage *stage, int count)
{
	for (int a = 0; a < count; a++) {
		for (int b = a + 1; b < count; b++) {
			int ends[2];

			assert_return_code(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), errno);
			stage->peers[a].channels[b] = ends[0];
			stage->peers[b].channels[a] = ends[1];
		}
	}
}

static struct stage *set_stage(const struct scenario *scenario)
{
	const char *temporary = getenv("TMPDIR");
	int fd = memfd_create("stage", 0);
	struct stage *stage;

	assert_in_range(scenario->peers, 1, MAX_PEERS);
	assert_return_code(fd, errno);
	assert_return_code(ftruncate(fd, sizeof(*stage)), errno);
	stage = map_stage(fd);
	stage->fd = fd;
	stage->scenario_index = (size_t)(scenario - all_scenarios);
	(void)snprintf(stage->directory, sizeof(stage->directory), "%s/softverbs-test-XXXXXX",
		       temporary ? temporary : "/tmp");
	assert_non_null(mkdtemp(stage->directory));

	connect_peers(stage, scenario->peers);
	for (int rank = 0; rank < scenario->peers; rank++) {
		int output = memfd_create("stderr", 0);

		assert_return_code(output, errno);
		assert_return_code(fcntl(output, F_SETFL, O_APPEND), errno);
		stage->peers[rank].stderr_fd = output;
	}
	return stage;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
	(void)status;
	(void)type;
	(void)walk;
	return remove(path);
}

static void strike_stage(struct stage *stage, int count)
{
	for (int rank = 0; rank < count; rank++)
		close(stage->peers[rank].stderr_fd);
	nftw(stage->directory, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
	close(stage->fd);
	munmap(stage, sizeof(*stage));
}

static void close_channels_except(const struct stage *stage, int count, int keeper)
{
	for (int rank = 0; rank < count; rank++)
		for (int other = 0; other < count; other++)
			if (rank != keeper && other != rank)
				close(stage->peers[rank].channels[other]);
}

static _Noreturn void become_peer(const struct performance *show, int rank)
{
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	for (size_t i = 0; i < COUNT_OF(fault_signals); i++)
		sigaction(fault_signals[i], &initial_actions[i], NULL);
	sigprocmask(SIG_SETMASK, &initial_mask, NULL);
	close_channels_except(show->stage, show->scenario->peers, rank);
	dup2(show->stage->peers[rank].stderr_fd, STDERR_FILENO);
	stage_play(show->stage, show->scenario, rank, false);
}

static void kill_peers(const struct performance *show)
{
	for (int rank = 0; rank < show->scenario->peers; rank++) {
		const struct stage_peer *peer = &show->stage->peers[rank];

		if (peer->pid > 0 && !peer->reaped)
			kill(peer->pid, SIGKILL);
	}
}

/* The first verdict stands: whatever follows it is a consequence. */
__attribute__((format(printf, 3, 4))) static void
conclude(struct performance *show, enum verdict verdict, const char *format, ...)
{
	va_list arguments;

	if (show->verdict != PASSED)
		return;
	show->verdict = verdict;
	va_start(arguments, format);
	(void)vsnprintf(show->reason, sizeof(show->reason), format, arguments);
	va_end(arguments);
	kill_peers(show);
}

static void start_peers(struct performance *show)
{
	(void)fflush(NULL);
	for (int rank = 0; rank < show->scenario->peers; rank++) {
		pid_t pid = fork();

		if (pid == 0)
			become_peer(show, rank);
		if (pid < 0) {
			conclude(show, FAILED, "fork: %s", strerror(errno));
			break;
		}
		show->stage->peers[rank].pid = pid;
		show->running++;
	}
	close_channels_except(show->stage, show->scenario->peers, -1);
}

static void note_status(struct performance *show, int rank, int status)
{
	struct stage_peer *peer = &show->stage->peers[rank];

	if (WIFSTOPPED(status) || WIFCONTINUED(status)) {
		peer->stopped = WIFSTOPPED(status);
		return;
	}
	peer->reaped = true;
	show->running--;
	if (WIFSIGNALED(status)) {
		if (WTERMSIG(status) != SIGKILL || !peer->doomed)
			conclude(show, FAILED, "peer %d died: %s", rank,
				 strsignal(WTERMSIG(status)));
	} else if (WEXITSTATUS(status) == STAGE_EXIT_SKIP) {
		conclude(show, SKIPPED, "peer %d skipped", rank);
	} else if (WEXITSTATUS(status) != 0) {
		conclude(show, FAILED, "peer %d exited with %d", rank, WEXITSTATUS(status));
	}
}

static void collect_statuses(struct performance *show)
{
	for (int rank = 0; rank < show->scenario->peers; rank++) {
		const struct stage_peer *peer = &show->stage->peers[rank];
		int status;

		while (peer->pid > 0 && !peer->reaped &&
		       waitpid(peer->pid, &status, WNOHANG | WUNTRACED | WCONTINUED) > 0)
			note_status(show, rank, status);
	}
}

static void watch_peers(struct performance *show, const sigset_t *child_signal)
{
	const struct timespec tick = { .tv_nsec = 100000000 };
	int limit = show->scenario->watchdog_s ? show->scenario->watchdog_s : DEFAULT_WATCHDOG_S;
	uint64_t deadline = now_ms() + (uint64_t)limit * 1000;

	while (show->running) {
		sigtimedwait(child_signal, NULL, &tick);
		collect_statuses(show);
		if (show->running && now_ms() > deadline)
			conclude(show, FAILED, "still running after %d s", limit);
	}
}

static void show_output(const struct performance *show)
{
	for (int rank = 0; rank < show->scenario->peers; rank++) {
		char *text = stage_read_output(show->stage->peers[rank].stderr_fd);

		if (*text)
			(void)fprintf(stderr, "---- peer %d ----\n%s\n", rank, text);
		free(text);
	}
}

static void perform(void **state)
{
	struct performance show = { .scenario = *state };
	sigset_t child_signal;

	show.stage = set_stage(show.scenario);
	sigemptyset(&child_signal);
	sigaddset(&child_signal, SIGCHLD);
	sigprocmask(SIG_BLOCK, &child_signal, &initial_mask);
	start_peers(&show);
	watch_peers(&show, &child_signal);
	sigprocmask(SIG_SETMASK, &initial_mask, NULL);

	if (show.verdict != PASSED || getenv("SOFTVERBS_TEST_VERBOSE"))
		show_output(&show);
	strike_stage(show.stage, show.scenario->peers);
	if (show.verdict == SKIPPED)
		skip();
	if (show.verdict == FAILED)
		fail_msg("%s", show.reason);
}

static _Noreturn void resume_peer(const char *description)
{
	char *rest;
	int rank = (int)strtol(description, &rest, 10);
	struct stage *stage = map_stage((int)strtol(rest, NULL, 10));

	unsetenv(STAGE_RESTART_VARIABLE);
	stage_play(stage, &all_scenarios[stage->scenario_index], rank, true);
}

int run_scenarios(const struct scenario *scenarios, size_t count, int argc, char **argv)
{
	const char *restart = getenv(STAGE_RESTART_VARIABLE);
	struct CMUnitTest tests[count];

	all_scenarios = scenarios;
	if (restart)
		resume_peer(restart);

	for (size_t i = 0; i < COUNT_OF(fault_signals); i++)
		sigaction(fault_signals[i], NULL, &initial_actions[i]);
	for (size_t i = 0; i < count; i++)
		tests[i] = (struct CMUnitTest){
			.name = scenarios[i].name,
			.test_func = perform,
			.initial_state = (void *)&scenarios[i],
		};
	if (argc > 1)
		cmocka_set_test_filter(argv[1]);
	return _cmocka_run_group_tests(program_invocation_short_name, tests, count, NULL, NULL) !=
	       0;
}
