/* softverbs test: runs a command under the checker, on the plain device and then on strict ones. */
#include <locale.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "cli/command.h"
#include "cli/environment.h"
#include "cli/preloadable.h"
#include "runner/diagnosis.h"
#include "runner/print.h"
#include "runner/recording.h"
#include "runner/report.h"
#include "runner/result.h"

/* Without --timeout, later runs get a multiple of the first one's time, and some slack. */
#define FIRST_TIME_LIMIT (60 * SV_SECOND)
#define SLOWDOWN 10
#define SLACK (20 * SV_SECOND)
/* Narrowing a hang waits for it many times. */
#define SLACK_IN_NARROWING (3 * SV_SECOND)

struct test {
	struct sv_runner runner;
	struct sv_test_report report;
	uint64_t first_duration; /* 0 until a run has passed. */
	struct sv_call_site *sites;
	size_t site_count;
};

static uint64_t time_limit(const struct test *test, uint64_t slack)
{
	if (test->runner.plan.time_limit)
		return test->runner.plan.time_limit;
	return test->first_duration ? test->first_duration * SLOWDOWN + slack : FIRST_TIME_LIMIT;
}

static uint64_t duration_of(const json_t *run)
{
	return (uint64_t)(json_number_value(json_object_get(run, "seconds")) * SV_SECOND) + 1;
}

/* A run that failed without hanging needs no longer a limit than before. */
static void explain_failure(struct test *test, const struct sv_trial *trial, json_t *run)
{
	sv_print_evidence(stderr, run);
	if (sv_result_timed_out(run) && trial->quirks)
		(void)fputs("Finding the quirks that matter...\n", stderr);
	sv_diagnose(&test->runner, trial,
		    time_limit(test, sv_result_timed_out(run) ? SLACK_IN_NARROWING : SLACK), run);
	sv_print_diagnosis(stderr, run);
}

static struct sv_trial trial_of(const struct test *test, unsigned int number, const char *stem)
{
	const struct sv_plan *plan = &test->runner.plan;

	return (struct sv_trial){
		.seed = sv_plan_seed(plan, number),
		.quirks = sv_plan_quirks(plan, number),
		.time_limit = time_limit(test, SLACK),
		.output = SV_OUTPUT_SHOWN | (plan->report || plan->junit ? SV_OUTPUT_KEPT : 0),
		.stem = stem,
	};
}

static bool passes_run(struct test *test, unsigned int number)
{
	const struct sv_plan *plan = &test->runner.plan;
	char stem[24];
	struct sv_trial trial = trial_of(test, number, stem);

	(void)snprintf(stem, sizeof(stem), "run-%u", number);
	if (number == 1 && plan->calls_per_site)
		trial.sites = &test->sites;

	json_t *run = sv_trial_run(&test->runner, &trial);
	bool passed = sv_result_passed(run);

	if (!run)
		return false;
	json_object_set_new(run, "name", json_sprintf("run %u of %u", number, plan->runs));
	sv_print_progress(stderr, run);
	if (!passed)
		explain_failure(test, &trial, run);
	if (number == 1) {
		test->first_duration = duration_of(run);
		test->site_count = trial.site_count;
	}
	sv_test_report_add(&test->report, run);
	return passed;
}

/* Returns whether the test can go on, which it does after a failure too. */
static bool fail_call(struct test *test, uint64_t key, uint64_t nth, size_t number, size_t total)
{
	char stem[32];
	struct sv_trial trial = trial_of(test, 1, test->runner.plan.keep ? stem : NULL);

	(void)snprintf(stem, sizeof(stem), "call-%zu", number);
	trial.output = SV_OUTPUT_KEPT;
	trial.time_limit = time_limit(test, SLACK_IN_NARROWING);
	trial.site_key = key;
	trial.nth = nth;

	json_t *run = sv_trial_run(&test->runner, &trial);

	if (!run)
		return false;
	json_object_set_new(run, "name", json_sprintf("call %zu of %zu", number, total));
	json_object_set_new(run, "nth", json_integer((json_int_t)nth));
	sv_print_progress(stderr, run);
	if (!sv_result_passed(run)) {
		sv_print_evidence(stderr, run);
		sv_print_output(stderr, run);
	}
	sv_test_report_add(&test->report, run);
	return true;
}

/* Of the calls in a long loop, the first few fail, and the last. */
static void fail_calls(struct test *test)
{
	uint64_t most = test->runner.plan.calls_per_site;
	size_t total = 0;
	size_t number = 0;

	for (size_t i = 0; i < test->site_count; i++)
		total += SV_MIN(test->sites[i].count, most);
	for (size_t i = 0; i < test->site_count; i++) {
		const struct sv_call_site *site = &test->sites[i];

		for (uint64_t nth = 1; nth <= SV_MIN(site->count, most); nth++)
			if (!fail_call(test, site->key, nth < most ? nth : site->count, ++number,
				       total))
				return;
	}
}

static int run_all(struct test *test)
{
	struct sv_runner *runner = &test->runner;
	unsigned int number = 1;

	while (number <= runner->plan.runs && passes_run(test, number))
		number++;
	if (number > runner->plan.runs)
		fail_calls(test);

	int status = sv_test_report_finish(&test->report, &runner->plan,
					   !runner->breakdown && !runner->tree.interruption);

	return runner->breakdown ? runner->breakdown : status;
}

static int prepare(struct test *test, int argc, char **argv)
{
	struct sv_runner *runner = &test->runner;
	struct sv_plan *plan = &runner->plan;
	int status = sv_plan_read(plan, argc, argv);

	if (status != SV_PROCEED)
		return status;
	if (!sv_streams_init(&runner->streams) || !sv_environment_preload())
		return EXIT_FAILURE;
	if ((plan->keep && !sv_recording_prepare(plan->keep)) ||
	    !sv_test_report_open(&test->report, plan))
		return SV_EXIT_USAGE;
	sv_warn_unless_preloadable(plan->command[0],
				   &(struct sv_log){ .level = plan->config.log_level });
	(void)setlocale(LC_CTYPE, "");
	(void)setvbuf(stderr, NULL, _IOLBF, 0);
	return sv_tree_init(&runner->tree, &runner->streams) ? SV_PROCEED : EXIT_FAILURE;
}

/* A shell stops a loop only for a command that died of the signal. */
static void die_of(int number)
{
	sigset_t only;

	sigemptyset(&only);
	sigaddset(&only, number);
	(void)raise(number);
	sigprocmask(SIG_UNBLOCK, &only, NULL);
}

int sv_command_test(int argc, char **argv)
{
	struct test test = { 0 };
	int status = prepare(&test, argc, argv);

	if (status == SV_PROCEED)
		status = run_all(&test);
	free(test.sites);
	sv_test_report_free(&test.report);
	sv_plan_free(&test.runner.plan);
	if (test.runner.tree.interruption)
		die_of(test.runner.tree.interruption);
	return status;
}
