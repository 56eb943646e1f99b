/* A peer's half of a scenario: its side channel, barriers and hold over the others. */
#include "support/peers.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support/expect.h"
#include "support/stage.h"

#define MAX_DEFERRED 64
#define MAX_RESTART_WORDS 32

struct deferred {
	void (*action)(void *);
	void *argument;
};

static struct {
	struct stage *stage;
	const struct scenario *scenario;
	int rank;
	bool restarted;
	struct deferred deferred[MAX_DEFERRED];
	size_t deferred_count;
} self;

void stage_play(struct stage *stage, const struct scenario *scenario, int rank, bool restarted)
{
	const struct rlimit no_core = { 0 };

	self.stage = stage;
	self.scenario = scenario;
	self.rank = rank;
	self.restarted = restarted;
	/* A failed assertion must end this process, not jump back into the supervisor's loop. */
	setenv("CMOCKA_TEST_ABORT", "1", 1);
	setrlimit(RLIMIT_CORE, &no_core);

	if (scenario->play)
		scenario->play(rank);
	else
		scenario->play_alone();

	barrier();
	while (self.deferred_count) {
		const struct deferred *last = &self.deferred[--self.deferred_count];

		if (last->action)
			last->action(last->argument);
	}
	peer_leave();
}

char *stage_read_output(int fd)
{
	struct stat status;
	char *text;

	assert_return_code(fstat(fd, &status), errno);
	text = must(calloc(1, (size_t)status.st_size + 1));
	assert_return_code(pread(fd, text, (size_t)status.st_size, 0), errno);
	return text;
}

int scenario_param(void)
{
	return self.scenario->param;
}

const char *scenario_directory(void)
{
	return self.stage->directory;
}

int peer_rank(void)
{
	return self.rank;
}

int peer_count(void)
{
	return self.scenario->peers;
}

int peer_other(void)
{
	assert_int_equal(peer_count(), 2);
	return 1 - self.rank;
}

static struct stage_peer *peer_at(int rank)
{
	assert_in_range(rank, 0, peer_count() - 1);
	return &self.stage->peers[rank];
}

pid_t peer_pid(int rank)
{
	eventually(peer_at(rank)->pid > 0);
	return peer_at(rank)->pid;
}

static int channel_to(int rank)
{
	assert_in_range(rank, 0, peer_count() - 1);
	assert_int_not_equal(rank, self.rank);
	return peer_at(self.rank)->channels[rank];
}

static bool has_gone_on_purpose(int rank)
{
	return peer_at(rank)->doomed || peer_at(rank)->left;
}

static _Noreturn void lost_peer(int rank)
{
	/* If it failed or skipped, the supervisor is about to kill us and report that instead. */
	if (!has_gone_on_purpose(rank))
		sleep_ms(PATIENCE_MS);
	peer_fail("peer %d has gone", rank);
}

static bool try_send(int to, const void *data, size_t size)
{
	for (size_t done = 0; done < size;) {
		ssize_t n =
			send(channel_to(to), (const char *)data + done, size - done, MSG_NOSIGNAL);

		if (n > 0)
			done += (size_t)n;
		else if (errno != EINTR)
			return false;
	}
	return true;
}

static bool try_receive(int from, void *data, size_t size)
{
	for (size_t done = 0; done < size;) {
		ssize_t n = recv(channel_to(from), (char *)data + done, size - done, 0);

		if (n > 0)
			done += (size_t)n;
		else if (n == 0 || errno != EINTR)
			return false;
	}
	return true;
}

void peer_send(int to, const void *data, size_t size)
{
	if (!try_send(to, data, size))
		lost_peer(to);
}

void peer_receive(int from, void *data, size_t size)
{
	if (!try_receive(from, data, size))
		lost_peer(from);
}

void peer_exchange(int with, const void *mine, void *theirs, size_t size)
{
	peer_send(with, mine, size);
	peer_receive(with, theirs, size);
}

void peer_send_value(int to, uint64_t value)
{
	peer_send(to, &value, sizeof(value));
}

uint64_t peer_receive_value(int from)
{
	uint64_t value = 0;

	peer_receive(from, &value, sizeof(value));
	return value;
}

bool peer_has_sent(int from)
{
	struct pollfd channel = { .fd = channel_to(from), .events = POLLIN };

	return poll(&channel, 1, 0) == 1;
}

static void await_barrier_mark(int from)
{
	uint64_t mark = 0;

	if (!try_receive(from, &mark, sizeof(mark))) {
		if (!has_gone_on_purpose(from))
			lost_peer(from);
	} else if (mark != STAGE_BARRIER_MARK) {
		peer_fail("at a barrier, peer %d sent data that nobody received", from);
	}
}

/* A peer that has left may have come to the barrier first, and what it sent still counts. */
static bool is_awaited(int rank)
{
	return !peer_at(rank)->doomed && (!peer_at(rank)->left || peer_has_sent(rank));
}

void barrier(void)
{
	const uint64_t mark = STAGE_BARRIER_MARK;

	for (int rank = 0; rank < peer_count(); rank++)
		if (rank != self.rank)
			try_send(rank, &mark, sizeof(mark));
	for (int rank = 0; rank < peer_count(); rank++)
		if (rank != self.rank && is_awaited(rank))
			await_barrier_mark(rank);
}

void peer_await_exit(int rank)
{
	eventually(peer_at(rank)->reaped);
}

void peer_kill(int rank)
{
	peer_at(rank)->doomed = true;
	assert_return_code(kill(peer_pid(rank), SIGKILL), errno);
	peer_await_exit(rank);
}

void peer_stop(int rank)
{
	assert_return_code(kill(peer_pid(rank), SIGSTOP), errno);
	eventually(peer_at(rank)->stopped);
}

void peer_continue(int rank)
{
	assert_return_code(kill(peer_pid(rank), SIGCONT), errno);
	eventually(!peer_at(rank)->stopped || peer_at(rank)->reaped);
}

void peer_leave(void)
{
	peer_at(self.rank)->left = true;
	exit(EXIT_SUCCESS);
}

void peer_vanish(void)
{
	peer_at(self.rank)->left = true;
	_exit(EXIT_SUCCESS);
}

void peer_await_kill(void)
{
	for (;;)
		pause();
}

void peer_restart_under(const char *const *prefix)
{
	const char *words[MAX_RESTART_WORDS + 2] = { 0 };
	char program[PATH_MAX] = { 0 };
	char description[32];
	size_t count = 0;

	if (self.restarted)
		return;
	for (; prefix[count]; count++) {
		assert_true(count < MAX_RESTART_WORDS);
		words[count] = prefix[count];
	}
	assert_return_code(readlink("/proc/self/exe", program, sizeof(program) - 1), errno);
	words[count] = program;
	(void)snprintf(description, sizeof(description), "%d %d", self.rank, self.stage->fd);
	setenv(STAGE_RESTART_VARIABLE, description, 1);
	execvp(words[0], (char *const *)words);
	peer_fail("exec %s: %s", words[0], strerror(errno));
}

void peer_defer(void (*action)(void *), void *argument)
{
	assert_true(self.deferred_count < MAX_DEFERRED);
	self.deferred[self.deferred_count++] = (struct deferred){ action, argument };
}

void peer_cancel_deferred(const void *argument)
{
	for (size_t i = 0; i < self.deferred_count; i++)
		if (self.deferred[i].argument == argument)
			self.deferred[i].action = NULL;
	while (self.deferred_count && !self.deferred[self.deferred_count - 1].action)
		self.deferred_count--;
}

void peer_skip(const char *reason)
{
	(void)fprintf(stderr, "skipped: %s\n", reason);
	_exit(STAGE_EXIT_SKIP);
}

void peer_fail_at(const char *file, int line, const char *format, ...)
{
	va_list arguments;

	(void)fprintf(stderr, "%s:%d: ", file, line);
	va_start(arguments, format);
	(void)vfprintf(stderr, format, arguments);
	va_end(arguments);
	(void)fputc('\n', stderr);
	abort();
}

char *peer_stderr(int rank)
{
	return stage_read_output(peer_at(rank)->stderr_fd);
}
