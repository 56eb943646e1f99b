/*
 * The processes of a run. The runner adopts their orphans, so none gets away by a new session or a
 * double fork.
 */
#ifndef SV_RUNNER_TREE_H
#define SV_RUNNER_TREE_H

#include <jansson.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>

#include "runner/streams.h"

struct sv_tree {
	int signals; /* A signalfd, for children and for what interrupts the test. */
	sigset_t inherited_mask;
	int interruption; /* The signal, once one has come. */
	struct sv_streams *streams;

	pid_t command; /* Also its process group. */
	bool command_has_ended;
	int wait_status;
};

/*
 * Returns in a new process, which has no children but those that it will start, and is interrupted
 * if the caller dies, even of SIGKILL. The caller stays only to pass on signals and the exit
 * status. False after a complaint.
 */
bool sv_tree_init(struct sv_tree *tree, struct sv_streams *streams);

/* As fork(). The child has its own process group, so a script's `kill 0` ends only its own. */
pid_t sv_tree_fork(struct sv_tree *tree);

/* Both serve the streams meanwhile, and return false at the deadline or on an interruption. */
bool sv_tree_await_command(struct sv_tree *tree, uint64_t deadline);
bool sv_tree_await_all(struct sv_tree *tree, uint64_t deadline);

/* The pid, name and state of each living process, and what `softverbs status` has on them. */
json_t *sv_tree_list(void);
json_t *sv_tree_status(void);

/* Asks every process to end, and soon after makes it. */
void sv_tree_end(struct sv_tree *tree);

#endif
