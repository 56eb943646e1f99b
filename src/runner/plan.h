/* What the user asked of `softverbs test`. */
#ifndef SV_RUNNER_PLAN_H
#define SV_RUNNER_PLAN_H

#include <jansson.h>
#include <stdio.h>

#include "cli/options.h"

struct sv_plan {
	char **command;
	struct sv_config config;
	/* The flags of `run` that a replay repeats, as words of a shell, each after a space. */
	char *flags;

	unsigned int runs;
	bool begins_plain;
	const char *strict; /* The list of quirks for the other runs. */
	uint64_t first_seed;
	uint64_t time_limit; /* Of a run, or 0 to go by the first. */
	/* How many of the calls at each place fail, or 0 without --fail-calls. */
	unsigned int calls_per_site;

	const char *report; /* Each of these may be NULL. */
	const char *junit;
	const char *keep;
};

/* Returns SV_PROCEED; or the exit status, after a complaint or after --help. */
int sv_plan_read(struct sv_plan *plan, int argc, char **argv);
void sv_plan_free(struct sv_plan *plan);

/* Of the run with this number, which counts from 1. */
uint64_t sv_plan_seed(const struct sv_plan *plan, unsigned int number);
uint64_t sv_plan_quirks(const struct sv_plan *plan, unsigned int number);

#endif
