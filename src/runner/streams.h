/* The standard streams of the runs: each run reads the same input, and its last output is kept. */
#ifndef SV_RUNNER_STREAMS_H
#define SV_RUNNER_STREAMS_H

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#define SV_STREAM_COUNT 3
#define SV_OUTPUT_TAIL 8192

enum sv_output_use {
	SV_OUTPUT_SHOWN = 1,
	SV_OUTPUT_KEPT = 2,
};

struct sv_streams {
	/* Where a file on stdin began. Or else a copy of what a pipe has given so far. */
	off_t input_start;
	int input_copy;
	bool input_has_ended;

	/* Of the run in progress, by descriptor; -1 where it uses our own. */
	int ours[SV_STREAM_COUNT];
	int theirs[SV_STREAM_COUNT];
	off_t input_given;
	unsigned int use; /* enum sv_output_use */
	uint64_t output_size;
	char tail[SV_OUTPUT_TAIL]; /* A ring. */
};

/* Before any other descriptor is opened, since ours may be closed. False after a complaint. */
bool sv_streams_init(struct sv_streams *streams);

/* Before the fork, in the child, and in the parent. False after a complaint. */
bool sv_streams_open(struct sv_streams *streams, unsigned int use);
void sv_streams_install(const struct sv_streams *streams);
void sv_streams_hand_over(struct sv_streams *streams);

/* Waits once, for something to move or for `other` to be readable. False at the deadline. */
bool sv_streams_serve(struct sv_streams *streams, int other, uint64_t deadline);

/* Returns the end of the output, if that was kept. */
json_t *sv_streams_close(struct sv_streams *streams);

#endif
