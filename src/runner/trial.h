/* One execution of the command, from its start until none of its processes is left. */
#ifndef SV_RUNNER_TRIAL_H
#define SV_RUNNER_TRIAL_H

#include "runner/journal_file.h"
#include "runner/plan.h"
#include "runner/tree.h"

struct sv_runner {
	struct sv_plan plan;
	struct sv_streams streams;
	struct sv_tree tree;
	/* The exit status of a test that cannot go on, or 0. */
	int breakdown;
};

struct sv_trial {
	uint64_t seed;
	uint64_t quirks;
	uint64_t time_limit;
	unsigned int output; /* enum sv_output_use */
	/* Names what --keep keeps. If NULL, nothing is recorded, whatever the options say. */
	const char *stem;

	/* If not NULL, gets the places of the set-up calls. */
	struct sv_call_site **sites;
	size_t site_count;
	/* The call to fail, if `nth` is not 0. */
	uint64_t site_key;
	uint64_t nth;
};

/*
 * Returns the result, as the report has it. NULL if the test was interrupted, or, after a
 * complaint, has broken down.
 */
json_t *sv_trial_run(struct sv_runner *runner, struct sv_trial *trial);

/* The command line that repeats it. */
json_t *sv_trial_replay(const struct sv_plan *plan, const struct sv_trial *trial);

#endif
