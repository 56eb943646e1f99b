/*
 * Runs each test as a scenario: one function, executed by several processes at once.
 *
 *	static void a_send_arrives(int rank)
 *	{
 *		struct side side;
 *
 *		side_open_connected(&side, NULL);
 *		if (rank == 1)
 *			post_recv(&side, 1, 0, 64);
 *		barrier();
 *		...
 *	}
 *
 *	int main(int argc, char **argv)
 *	{
 *		static const struct scenario scenarios[] = { SCENARIO(a_send_arrives, 2) };
 *
 *		return RUN_SCENARIOS(scenarios, argc, argv);
 *	}
 *
 * The cmocka process only supervises. It never opens the device, so every peer starts from a clean
 * fork. A test fails when any peer fails an assertion, crashes, exits non-zero or outlasts the
 * watchdog; the others are then killed, and what each wrote to stderr is shown.
 *
 * The program's one optional argument is a pattern of test names. SOFTVERBS_TEST_VERBOSE=1 shows
 * the peers' stderr after tests that pass, too.
 */
#ifndef TESTS_SUPPORT_PEERS_H
#define TESTS_SUPPORT_PEERS_H

#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#include <cmocka.h>

#define MAX_PEERS 8
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

struct scenario {
	const char *name;
	void (*play)(int rank);
	void (*play_alone)(void); /* instead of play, where one process is enough */
	int peers;
	int param;	/* read back with scenario_param() */
	int watchdog_s; /* 0 for the default, two minutes */
};

#define SCENARIO(function, count)                                       \
	{                                                               \
		.name = #function, .play = (function), .peers = (count) \
	}
#define SCENARIO_WITH(function, count, value)                                       \
	{                                                                           \
		.name = #function "/" #value, .play = (function), .peers = (count), \
		.param = (value)                                                    \
	}
#define SOLO(function)                                                  \
	{                                                               \
		.name = #function, .play_alone = (function), .peers = 1 \
	}
#define SOLO_WITH(function, value)                                                  \
	{                                                                           \
		.name = #function "/" #value, .play_alone = (function), .peers = 1, \
		.param = (value)                                                    \
	}
#define RUN_SCENARIOS(table, argc, argv) run_scenarios(table, COUNT_OF(table), argc, argv)

/* Returns the program's exit status. */
int run_scenarios(const struct scenario *scenarios, size_t count, int argc, char **argv);

/* Everything below is called by peers. */

int scenario_param(void);
/* An empty directory that the peers share, removed with its contents after the test. */
const char *scenario_directory(void);

int peer_rank(void);
int peer_count(void);
pid_t peer_pid(int rank);
/* In a scenario of two, the rank of the other. */
int peer_other(void);

/* The side channel: an ordered stream of bytes between every two peers. */
void peer_send(int to, const void *data, size_t size);
void peer_receive(int from, void *data, size_t size);
void peer_exchange(int with, const void *mine, void *theirs, size_t size);
void peer_send_value(int to, uint64_t value);
uint64_t peer_receive_value(int from);
/* Whether peer_receive() would find something. */
bool peer_has_sent(int from);

/* Waits for every peer that has not left or been killed. One is implied at the scenario's end. */
void barrier(void);

/* Each returns once the signal has taken effect. */
void peer_kill(int rank);
void peer_stop(int rank);
void peer_continue(int rank);

/* Calls exit(0) at once, with no barrier and no clean-up. */
_Noreturn void peer_leave(void);
/* The same with _exit(0), so that no exit handler runs either. */
_Noreturn void peer_vanish(void);
/* Does nothing until another peer calls peer_kill(). */
_Noreturn void peer_await_kill(void);
void peer_await_exit(int rank);

/*
 * Replaces this peer by `prefix... THIS-PROGRAM`, which plays the scenario again from its top and
 * this time returns from here. So call it first. The list ends with NULL.
 */
void peer_restart_under(const char *const *prefix);

/* Runs action(argument) after the closing barrier, latest first. */
void peer_defer(void (*action)(void *), void *argument);
void peer_cancel_deferred(const void *argument);

/* Skips the whole test, for want of something in the environment. */
_Noreturn void peer_skip(const char *reason);

_Noreturn void peer_fail_at(const char *file, int line, const char *format, ...)
	__attribute__((format(printf, 3, 4)));
#define peer_fail(...) peer_fail_at(__FILE__, __LINE__, __VA_ARGS__)

/* Everything that a peer has written to stderr so far. The caller frees it. */
char *peer_stderr(int rank);

#endif
