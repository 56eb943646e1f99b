/* What the supervisor and the peers of one scenario share. Private to the harness. */
#ifndef TESTS_SUPPORT_STAGE_H
#define TESTS_SUPPORT_STAGE_H

#include <limits.h>
#include <stdatomic.h>

#include "support/peers.h"

#define STAGE_EXIT_SKIP 77
#define STAGE_BARRIER_MARK UINT64_C(0x5245495252414221)
/* Holds "RANK STAGE-FD" in a peer that has restarted itself. */
#define STAGE_RESTART_VARIABLE "SOFTVERBS_TEST_PEER"

struct stage_peer {
	/* Written before the peers start. */
	int channels[MAX_PEERS]; /* this peer's end, by the other's rank */
	int stderr_fd;

	/* Written by the supervisor. */
	_Atomic pid_t pid;
	atomic_bool stopped;
	atomic_bool reaped;

	/* Written by peers. */
	atomic_bool doomed; /* SIGKILL is part of the plot */
	atomic_bool left;
};

/* Lives in a memfd, so that it survives a peer's exec. */
struct stage {
	int fd;
	size_t scenario_index;
	char directory[PATH_MAX];
	struct stage_peer peers[MAX_PEERS];
};

_Noreturn void stage_play(struct stage *stage, const struct scenario *scenario, int rank,
			  bool restarted);
/* The whole of a file as a string, which the caller frees. */
char *stage_read_output(int fd);

#endif
