/* The results of a whole test: the document that --report writes, and the files for it. */
#ifndef SV_RUNNER_REPORT_H
#define SV_RUNNER_REPORT_H

#include "runner/plan.h"

/* Raised when a key goes or changes its meaning, and not when one is added. */
#define SV_TEST_REPORT_VERSION 1

struct sv_test_report {
	json_t *document;
	json_t *leaks_seen; /* A set of origins. */
	uint64_t began;
	FILE *json; /* Either may be NULL. */
	FILE *junit;
};

/* Checks the fault rules, and opens the files. False after a complaint. */
bool sv_test_report_open(struct sv_test_report *report, const struct sv_plan *plan);

/* Takes the run. */
void sv_test_report_add(struct sv_test_report *report, json_t *run);

/* Prints the summary and writes the files. Returns the exit status. */
int sv_test_report_finish(struct sv_test_report *report, const struct sv_plan *plan,
			  bool is_complete);
void sv_test_report_free(struct sv_test_report *report);

#endif
