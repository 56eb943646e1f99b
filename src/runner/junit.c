#include "runner/junit.h"

#include <stdlib.h>

#include "cli/text.h"
#include "runner/print.h"
#include "runner/result.h"

static void print_escaped(FILE *out, void (*print)(FILE *out, const json_t *object),
			  const json_t *object, bool is_attribute)
{
	char *text = NULL;
	size_t size;
	FILE *memory = open_memstream(&text, &size);

	if (!memory)
		return;
	print(memory, object);
	(void)fclose(memory);
	sv_text_print_xml(out, text, is_attribute);
	free(text);
}

static void print_attribute(FILE *out, const char *name, const char *value)
{
	(void)fprintf(out, " %s=\"", name);
	sv_text_print_xml(out, value, true);
	(void)fputc('"', out);
}

static void print_command(FILE *out, const json_t *report)
{
	const json_t *word;

	sv_for_each_in(word, report, "command")
		(void)fprintf(out, "%s%s", word_index ? " " : "", json_string_value(word));
}

static void print_failure(FILE *out, const json_t *run)
{
	(void)fputs("      <failure message=\"", out);
	print_escaped(out, sv_print_reason, run, true);
	(void)fputc('"', out);
	print_attribute(out, "type",
			sv_number_in(run, "finding_count") ? "finding" : sv_text_in(run, "ending"));
	(void)fputc('>', out);
	print_escaped(out, sv_print_evidence, run, false);
	print_escaped(out, sv_print_diagnosis, run, false);
	(void)fputs("</failure>\n      <system-out>", out);
	sv_text_print_xml(out, sv_text_in(run, "output"), false);
	(void)fputs("</system-out>\n", out);
}

static void open_case(FILE *out, const json_t *report, const char *name, double seconds)
{
	(void)fputs("    <testcase classname=\"", out);
	print_escaped(out, print_command, report, true);
	(void)fputc('"', out);
	print_attribute(out, "name", name);
	(void)fprintf(out, " time=\"%.3f\">\n", seconds);
}

static void print_faults(FILE *out, const json_t *report)
{
	const json_t *fault;

	if (!sv_count_in(report, "faults"))
		return;
	(void)fputs("    <properties>\n", out);
	sv_for_each_in(fault, report, "faults") {
		(void)fputs("      <property name=\"strikes of ", out);
		sv_text_print_xml(out, sv_text_in(fault, "rule"), true);
		(void)fprintf(out, "\" value=\"%lld\"/>\n", sv_number_in(fault, "strikes"));
	}
	(void)fputs("    </properties>\n", out);
}

void sv_junit_print(FILE *out, const json_t *report)
{
	long long failures = sv_number_in(report, "failed_runs");
	/* A test that was cut short must not read as one that passed. */
	bool stopped = !sv_result_passed(report) && !failures;
	const json_t *run;

	(void)fprintf(out,
		      "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n"
		      "  <testsuite name=\"softverbs test\" tests=\"%zu\" failures=\"%lld\" "
		      "errors=\"%d\" time=\"%.3f\">\n",
		      sv_count_in(report, "runs") + stopped, failures, stopped,
		      json_number_value(json_object_get(report, "seconds")));
	print_faults(out, report);
	sv_for_each_in(run, report, "runs") {
		open_case(out, report, sv_text_in(run, "name"),
			  json_number_value(json_object_get(run, "seconds")));
		if (!sv_result_passed(run))
			print_failure(out, run);
		(void)fputs("    </testcase>\n", out);
	}
	if (stopped) {
		open_case(out, report, "the remaining runs", 0);
		(void)fputs("      <error message=\"the test was stopped\"/>\n    </testcase>\n",
			    out);
	}
	(void)fputs("    <system-err>", out);
	print_escaped(out, sv_print_summary, report, false);
	(void)fputs("</system-err>\n  </testsuite>\n</testsuites>\n", out);
}
