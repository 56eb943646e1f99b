#include "runner/print.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "base/compiler.h"
#include "cli/status_text.h"
#include "cli/text.h"
#include "runner/result.h"

/* Of one list. The report has them all. */
#define MOST_ENTRIES 10
#define MOST_REFUSALS 3
#define MOST_OUTPUT_LINES 10

/* As fprintf(), but whatever a terminal would obey is escaped, and the line is ended. */
SV_PRINTF(2) static void say(FILE *out, const char *format, ...)
{
	va_list arguments;
	char *line;

	va_start(arguments, format);
	int length = vasprintf(&line, format, arguments);

	va_end(arguments);
	if (length < 0)
		return;
	sv_text_print(out, line);
	(void)fputc('\n', out);
	free(line);
}

static const char *plural(long long count)
{
	return count == 1 ? "" : "s";
}

static double real_in(const json_t *object, const char *key)
{
	return json_number_value(json_object_get(object, key));
}

static void print_ending(FILE *out, const json_t *run)
{
	int crash = sv_result_crash_signal(run);
	int number = (int)sv_number_in(run, "signal");

	if (sv_result_timed_out(run))
		(void)fprintf(out, "still running after %.3g s", real_in(run, "time_limit"));
	else if (crash)
		(void)fprintf(out, "crashed with SIG%s", sigabbrev_np(crash));
	else if (number && sigabbrev_np(number))
		(void)fprintf(out, "killed by SIG%s", sigabbrev_np(number));
	else if (number)
		(void)fprintf(out, "killed by signal %d", number);
	else
		(void)fprintf(out, "exit status %lld", sv_number_in(run, "exit_status"));
}

void sv_print_reason(FILE *out, const json_t *run)
{
	const json_t *finding = sv_first_in(run, "findings");

	if (finding)
		sv_text_print(out, sv_text_in(finding, "name"));
	else if (sv_number_in(run, "finding_count"))
		(void)fputs("a finding that its process did not live to describe", out);
	else
		print_ending(out, run);
	if (finding && (sv_result_timed_out(run) || json_object_get(run, "signal"))) {
		(void)fputs("; ", out);
		print_ending(out, run);
	}
}

static void print_processes(FILE *out, const char *heading, const json_t *run)
{
	const json_t *process;

	if (!sv_count_in(run, "left_running"))
		return;
	(void)fprintf(out, "  %s:", heading);
	sv_for_each_in(process, run, "left_running") {
		(void)fputs(process_index ? ", " : " ", out);
		if (process_index == MOST_ENTRIES) {
			(void)fputs("and more", out);
			break;
		}
		sv_text_print(out, sv_text_in(process, "name"));
		(void)fprintf(out, " (pid %lld)", sv_number_in(process, "pid"));
	}
	(void)fputc('\n', out);
}

void sv_print_progress(FILE *out, const json_t *run)
{
	const json_t *call = sv_first_in(run, "failed_calls");
	bool passed = sv_result_passed(run);

	(void)fprintf(out, "%s %s (", sv_text_in(run, "name"), passed ? "passed" : "failed");
	if (call) {
		sv_text_print(out, sv_text_in(call, "name"));
		(void)fputs(" fails: ", out);
	} else if (json_object_get(run, "nth")) {
		(void)fputs("not made this time: ", out);
	}
	if (!passed || json_object_get(run, "nth"))
		sv_print_reason(out, run);
	else if (sv_count_in(run, "quirks"))
		(void)fprintf(out, "seed %s, %.2f s", sv_text_in(run, "seed"),
			      real_in(run, "seconds"));
	else
		(void)fprintf(out, "plain, %.2f s", real_in(run, "seconds"));
	(void)fputs(")\n", out);
	if (!sv_result_timed_out(run))
		print_processes(out, "left running, and ended", run);
}

static void print_entry(FILE *out, const json_t *entry)
{
	const char *text = sv_text_in(entry, "text");
	const char *origin = sv_text_in(entry, "origin");
	bool is_warning = strcmp(sv_text_in(entry, "severity"), "warning") == 0;

	say(out, "  %s%s: %s", sv_text_in(entry, "name"), is_warning ? " (warning)" : "", text);
	if (!strstr(text, origin))
		say(out, "    at %s", origin);
	if (sv_number_in(entry, "count") > 1)
		say(out, "    in %s (pid %lld), %lld times", sv_text_in(entry, "program"),
		    sv_number_in(entry, "pid"), sv_number_in(entry, "count"));
	else
		say(out, "    in %s (pid %lld)", sv_text_in(entry, "program"),
		    sv_number_in(entry, "pid"));
	if (sv_text_in(entry, "after")[0])
		say(out, "    after %s", sv_text_in(entry, "after"));
	if (sv_text_in(entry, "fix")[0])
		say(out, "    fix: %s", sv_text_in(entry, "fix"));
}

static void print_entries(FILE *out, const json_t *run, const char *list)
{
	const json_t *entry;

	sv_for_each_in(entry, run, list) {
		if (entry_index == MOST_ENTRIES) {
			say(out, "  and %zu more; --report has them all",
			    sv_count_in(run, list) - MOST_ENTRIES);
			break;
		}
		print_entry(out, entry);
	}
}

static void print_explanations(FILE *out, const json_t *run, const char *list, size_t first)
{
	const json_t *entry;

	sv_for_each_in(entry, run, list) {
		const char *fix = sv_text_in(entry, "fix");

		if (entry_index >= first && entry_index < first + MOST_ENTRIES)
			say(out, "  pid %lld: %s%s%s [%s]", sv_number_in(entry, "pid"),
			    sv_text_in(entry, "text"), fix[0] ? "; " : "", fix,
			    sv_text_in(entry, "name"));
	}
}

static void print_failed_call(FILE *out, const json_t *run)
{
	const json_t *call = sv_first_in(run, "failed_calls");

	if (call)
		say(out, "  %s failed, in call %lld of those at %s", sv_text_in(call, "name"),
		    sv_number_in(run, "nth"), sv_text_in(call, "origin"));
}

void sv_print_evidence(FILE *out, const json_t *run)
{
	size_t refusals = sv_count_in(run, "refusals");
	const json_t *path;

	print_failed_call(out, run);
	print_entries(out, run, "findings");
	print_explanations(out, run, "explanations", 0);
	/* Programs probe by refusals, so only the last are likely to matter. */
	if (!sv_count_in(run, "findings"))
		print_explanations(out, run, "refusals",
				   refusals - SV_MIN(refusals, MOST_REFUSALS));
	if (sv_result_timed_out(run)) {
		print_processes(out, "still running", run);
		if (sv_count_in(json_object_get(run, "status"), "processes"))
			sv_status_print(out, json_object_get(run, "status"));
		say(out, "  If it only needs more time, raise --timeout.");
	}
	sv_for_each_in(path, run, "kept")
		say(out, "  kept %s", json_string_value(path));
}

static void print_quirk(FILE *out, const json_t *quirk)
{
	const json_t *first = json_object_get(quirk, "first_applied");
	const char *origin = sv_text_in(first, "origin");

	say(out, "  %s: %s", sv_text_in(quirk, "name"), sv_text_in(quirk, "rule"));
	if (json_is_object(first))
		say(out, "    first applied to %s%s%s", sv_text_in(first, "text"),
		    origin[0] ? ", at " : "", origin);
	say(out, "    fix: %s", sv_text_in(quirk, "fix"));
}

static void print_narrowing(FILE *out, const json_t *narrowing)
{
	const char *verdict = sv_text_in(narrowing, "verdict");
	const json_t *quirk;

	if (strcmp(verdict, "unrepeatable") == 0)
		say(out, "It did not fail again in %lld runs, so it depends on timing too.",
		    sv_number_in(narrowing, "runs"));
	if (strcmp(verdict, "no-quirk") == 0)
		say(out, "It can fail with no quirk at all.");
	if (strcmp(verdict, "quirks") != 0)
		return;
	say(out, "It fails with only %s:",
	    sv_count_in(narrowing, "quirks") == 1 ? "this quirk" : "these quirks");
	sv_for_each_in(quirk, narrowing, "quirks")
		print_quirk(out, quirk);
}

void sv_print_diagnosis(FILE *out, const json_t *run)
{
	print_narrowing(out, json_object_get(run, "narrowing"));
	/* It is quoted already, and any further escape would change its meaning. */
	if (json_object_get(run, "replay"))
		(void)fprintf(out, "replay: %s\n", sv_text_in(run, "replay"));
}

void sv_print_output(FILE *out, const json_t *run)
{
	const char *text = sv_text_in(run, "output");
	const char *line = text + strlen(text);

	for (int lines = 0; line > text && lines < MOST_OUTPUT_LINES;)
		lines += --line == text || line[-1] == '\n';
	for (size_t length; *line; line += length + (line[length] == '\n')) {
		length = strcspn(line, "\n");
		say(out, "  | %.*s", (int)length, line);
	}
}

static void print_faults(FILE *out, const json_t *report)
{
	const json_t *fault;

	sv_for_each_in(fault, report, "faults") {
		long long strikes = sv_number_in(fault, "strikes");

		if (strikes)
			say(out, "The fault %s struck %lld time%s.", sv_text_in(fault, "rule"),
			    strikes, plural(strikes));
		else
			say(out, "The fault %s never struck.", sv_text_in(fault, "rule"));
	}
}

void sv_print_summary(FILE *out, const json_t *report)
{
	long long made = (long long)sv_count_in(report, "runs");
	long long failed = sv_number_in(report, "failed_runs");

	if (sv_count_in(report, "leaks"))
		say(out, "Leaks, which fail no run:");
	print_entries(out, report, "leaks");
	print_faults(out, report);
	if (made && !json_is_true(json_object_get(report, "used_the_device")))
		say(out, "No process used the device, so nothing was checked.");
	if (sv_result_passed(report))
		say(out, "softverbs test: passed, in %lld run%s", made, plural(made));
	else if (failed)
		say(out, "softverbs test: FAILED, in %lld of %lld run%s", failed, made,
		    plural(made));
	else
		say(out, "softverbs test: stopped after %lld run%s", made, plural(made));
}
