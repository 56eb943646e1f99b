#include "runner/report.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "cli/command.h"
#include "cli/text.h"
#include "runner/junit.h"
#include "runner/print.h"
#include "runner/result.h"
#include "tap/rule.h"

static void add_to(json_t *object, const char *key, long long amount)
{
	json_object_set_new(object, key, json_integer(sv_number_in(object, key) + amount));
}

/* A rule that was injected into a running process is first heard of when it strikes. */
static json_t *fault_of(json_t *document, const char *rule)
{
	json_t *fault;

	sv_for_each_in(fault, document, "faults")
		if (strcmp(sv_text_in(fault, "rule"), rule) == 0)
			return fault;
	fault = json_pack("{s:o, s:i}", "rule", sv_text_json(rule, SIZE_MAX), "strikes", 0);
	json_array_append_new(json_object_get(document, "faults"), fault);
	return fault;
}

static bool list_faults(json_t *document, const char *text)
{
	struct sv_rule rules[SV_MAX_RULES];
	struct sv_rule_error error;
	int count = sv_rules_parse(rules, SV_MAX_RULES, text, &error);

	for (int i = 0; i < count; i++)
		fault_of(document, rules[i].text);
	return count >= 0 || sv_fail(false, "%s", error.text);
}

/* It is emptied only once nothing can refuse the command line any more. */
static bool open_file(FILE **file, const char *flag, const char *path)
{
	return !path || (*file = fopen(path, "ae")) ||
	       sv_fail(false, "--%s: cannot write '%.600s': %m", flag, path);
}

static bool is_regular(FILE *file, struct stat *status)
{
	return file && fstat(fileno(file), status) == 0 && S_ISREG(status->st_mode);
}

static bool are_one_file(FILE *a, FILE *b)
{
	struct stat first;
	struct stat second;

	return is_regular(a, &first) && is_regular(b, &second) && first.st_dev == second.st_dev &&
	       first.st_ino == second.st_ino;
}

/* /dev/stdout may be a log that has more in it than ours. */
static bool empty_file(FILE *file, const char *flag, const char *path)
{
	struct stat status;

	return !is_regular(file, &status) || are_one_file(file, stdout) ||
	       are_one_file(file, stderr) || ftruncate(fileno(file), 0) == 0 ||
	       sv_fail(false, "--%s: cannot write '%.600s': %m", flag, path);
}

static bool open_files(struct sv_test_report *report, const struct sv_plan *plan)
{
	if (!open_file(&report->json, "report", plan->report) ||
	    !open_file(&report->junit, "junit", plan->junit))
		return false;
	if (are_one_file(report->json, report->junit))
		return sv_fail(false, "--report and --junit both name '%.600s'", plan->junit);
	return empty_file(report->json, "report", plan->report) &&
	       empty_file(report->junit, "junit", plan->junit);
}

bool sv_test_report_open(struct sv_test_report *report, const struct sv_plan *plan)
{
	json_t *command = json_array();

	for (char **word = plan->command; *word; word++)
		json_array_append_new(command, sv_text_json(*word, SIZE_MAX));
	*report = (struct sv_test_report){ .leaks_seen = json_object(), .began = sv_now() };
	report->document =
		json_pack("{s:i, s:s, s:o, s:b, s:i, s:f, s:b, s:[], s:[], s:[]}", "version",
			  SV_TEST_REPORT_VERSION, "softverbs", SV_VERSION, "command", command,
			  "passed", false, "failed_runs", 0, "seconds", 0.0, "used_the_device",
			  false, "faults", "leaks", "runs");
	return list_faults(report->document, plan->config.faults) && open_files(report, plan);
}

/* Each place is listed once, with the failed call that it first took, if it took one. */
static void add_leak(struct sv_test_report *report, json_t *leak, const json_t *call)
{
	const char *origin = sv_text_in(leak, "origin");
	const char *key = origin[0] ? origin : sv_text_in(leak, "text");

	if (json_object_get(report->leaks_seen, key))
		return;
	json_object_set_new(report->leaks_seen, key, json_true());
	if (call)
		json_object_set_new(leak, "after",
				    json_sprintf("%s failed at %s", sv_text_in(call, "name"),
						 sv_text_in(call, "origin")));
	json_array_append(json_object_get(report->document, "leaks"), leak);
}

void sv_test_report_add(struct sv_test_report *report, json_t *run)
{
	json_t *document = report->document;
	json_t *entry;

	add_to(document, "failed_runs", !sv_result_passed(run));
	if (sv_count_in(run, "device_users"))
		json_object_set_new(document, "used_the_device", json_true());
	sv_for_each_in(entry, run, "strikes")
		add_to(fault_of(document, sv_text_in(entry, "name")), "strikes",
		       sv_number_in(entry, "count"));
	sv_for_each_in(entry, run, "leaks")
		add_leak(report, entry, sv_first_in(run, "failed_calls"));
	/* These are bulky, and of use only in explaining a failure. */
	if (sv_result_passed(run)) {
		json_object_del(run, "applied_quirks");
		json_object_del(run, "refusals");
	}
	json_array_append_new(json_object_get(document, "runs"), run);
}

static bool flush_file(FILE *file, const char *flag, const char *path)
{
	return !file || (fflush(file) == 0 && !ferror(file)) ||
	       sv_fail(false, "--%s: cannot write '%.600s': %m", flag, path);
}

int sv_test_report_finish(struct sv_test_report *report, const struct sv_plan *plan,
			  bool is_complete)
{
	json_t *document = report->document;
	bool passed = is_complete && !sv_number_in(document, "failed_runs");
	uint64_t milliseconds = (sv_now() - report->began) / SV_MILLISECOND;

	json_object_set_new(document, "passed", json_boolean(passed));
	json_object_set_new(document, "seconds", json_real((double)milliseconds / 1000));
	if (is_complete || sv_count_in(document, "runs"))
		sv_print_summary(stderr, document);
	if (report->json) {
		json_dumpf(document, report->json,
			   JSON_ENSURE_ASCII | JSON_REAL_PRECISION(15) | JSON_INDENT(2));
		(void)fputc('\n', report->json);
	}

	bool has_json = flush_file(report->json, "report", plan->report);

	if (report->junit)
		sv_junit_print(report->junit, document);
	return flush_file(report->junit, "junit", plan->junit) && has_json && passed ? EXIT_SUCCESS
										     : EXIT_FAILURE;
}

void sv_test_report_free(struct sv_test_report *report)
{
	if (report->json)
		(void)fclose(report->json);
	if (report->junit)
		(void)fclose(report->junit);
	json_decref(report->document);
	json_decref(report->leaks_seen);
}
