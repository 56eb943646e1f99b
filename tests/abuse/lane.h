/*
 * One end of an RC connection in the random walk, with the model that predicts its completions.
 *
 * The two ends never wait for each other, since either may be stopped or killed at any moment.
 * Each publishes a notice in shared memory, and starts afresh when the other's has changed.
 */
#ifndef TESTS_ABUSE_LANE_H
#define TESTS_ABUSE_LANE_H

#include <stdatomic.h>

#include "support/side.h"

#define LANE_DEPTH 16
#define LANE_SLOTS 4

/* Outlives its writer. Every incarnation of the end's QP has a new generation. */
struct lane_notice {
	_Atomic uint32_t latest;
	_Atomic uint32_t generation;  /* `latest`, or 0 while the rest is being rewritten */
	_Atomic uint32_t paired_with; /* the other end's generation, once this one is in RTS */
	_Atomic uint32_t broken; /* the latest generation that the other end must not rely on */
	_Atomic uint32_t qp_num;
	_Atomic uint32_t psn;
	_Atomic uint32_t rkey;
	_Atomic uint64_t buffer;
};

/* What all lanes have seen, to show that the walk went everywhere. */
struct lane_totals {
	_Atomic uint64_t connections;
	_Atomic uint64_t successes;
	_Atomic uint64_t errors;
	_Atomic uint64_t flushes;
};

struct lane_request {
	enum ibv_wr_opcode opcode;
	enum ibv_wc_status outcome; /* if the connection holds */
	bool signaled;
	uint32_t length;
	uint64_t value; /* the seed of what a READ fetches, or what an atomic returns */
};

/* What is known about one connection. Requests and receives are numbered from 0. */
struct lane_model {
	struct lane_request requests[LANE_DEPTH];
	uint64_t posted, completed;
	uint64_t receives_posted, receives_completed;
	uint32_t messages_sent;
	uint64_t counter;
	struct {
		uint64_t seed;
		uint32_t length;
		uint64_t read_until; /* the request after the last READ of it */
	} slots[LANE_SLOTS];
	bool send_failed, receive_failed;
	bool paused; /* in SQD */
	uint64_t progress_ms;
};

/* Belongs to one thread. */
struct lane {
	struct side side;
	struct lane_notice *own;
	const struct lane_notice *other;
	struct lane_totals *totals;
	unsigned short *random; /* for nrand48() */
	struct lane_model model;
};

/* Its side has the context, the PD and both GIDs. The notices and the rest are set too. */
void lane_open(struct lane *lane);
void lane_close(struct lane *lane);
/* Does one random thing, and checks whatever has completed. Returns whether anything had. */
bool lane_step(struct lane *lane);
/* Starts nothing new, but keeps receiving. Returns whether all its requests have ended. */
bool lane_settle(struct lane *lane);

#endif
