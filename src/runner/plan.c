#include "runner/plan.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "cli/command.h"
#include "cli/text.h"
#include "config/number.h"

#define USAGE "softverbs test [OPTION...] [--] COMMAND [ARG...]"
#define DEFAULT_RUNS 8
#define DEFAULT_CALLS_PER_SITE 8
#define MAX_COUNT 100000
#define MAX_SECONDS 1e6

enum {
	RUNS,
	TIMEOUT,
	REPORT,
	JUNIT,
	KEEP,
	FAIL_CALLS
};

/* clang-format off */
static const struct sv_own_option options[] = {
	[RUNS] = { "runs", "SOFTVERBS_RUNS", "N", false,
		"run N times: once plain, then strict (default: 8)" },
	[TIMEOUT] = { "timeout", "SOFTVERBS_TIMEOUT", "SECONDS", false,
		"fail a run that takes longer (default: 60, then by the first)" },
	[REPORT] = { "report", "SOFTVERBS_REPORT", "FILE", false, "write the results as JSON" },
	[JUNIT] = { "junit", "SOFTVERBS_JUNIT", "FILE", false, "write them as JUnit XML" },
	[KEEP] = { "keep", "SOFTVERBS_KEEP", "DIR", false,
		"record each run, and keep what a failed one recorded in DIR" },
	[FAIL_CALLS] = { "fail-calls", "SOFTVERBS_FAIL_CALLS", "N", true,
		"fail each set-up call in turn, up to N at one place (8)" },
};
/* clang-format on */

struct reading {
	struct sv_own_options own;
	FILE *flags;
};

static void note_flag(struct sv_own_options *own, enum sv_option_id id, const char *value)
{
	FILE *flags = sv_container_of(own, struct reading, own)->flags;
	enum sv_option_form form = sv_options[id].form;

	if (id == SV_OPTION_STRICT || id == SV_OPTION_SEED || id == SV_OPTION_CHECK)
		return;
	(void)fprintf(flags, " --%s", sv_options[id].flag);
	if (form == SV_FORM_SWITCH)
		return;
	(void)fputc(form == SV_FORM_OPTIONAL ? '=' : ' ', flags);
	sv_text_print_word(flags, value);
}

static bool read_count(const char *const *values, size_t index, unsigned int *count)
{
	const char *text = values[index];
	uint64_t number = *count;
	const char *rest = text ? sv_read_number(text, &number) : "";

	if (!rest || *rest || (text && (number < 1 || number > MAX_COUNT)))
		return sv_fail(false, "--%s: '%.40s' is not a number from 1 to %d",
			       options[index].flag, text, MAX_COUNT);
	*count = (unsigned int)number;
	return true;
}

static bool read_fail_calls(const char *const *values, unsigned int *count)
{
	const char *text = values[FAIL_CALLS];

	if (!text || strcmp(text, "0") == 0)
		return true;
	/* As for any switch, 1 means on. */
	if (strcmp(text, "1") != 0)
		return read_count(values, FAIL_CALLS, count);
	*count = DEFAULT_CALLS_PER_SITE;
	return true;
}

static bool read_time_limit(const char *text, uint64_t *limit)
{
	char *rest = NULL;
	double seconds = text ? strtod(text, &rest) : 0;

	if (text &&
	    ((*rest && strcmp(rest, "s") != 0) || !(seconds >= 0.001 && seconds <= MAX_SECONDS)))
		return sv_fail(false,
			       "--timeout: '%.40s' is not a number of seconds from 0.001 to %.0f",
			       text, MAX_SECONDS);
	*limit = (uint64_t)(seconds * SV_SECOND);
	return true;
}

static bool read_own(struct sv_plan *plan, const char *const *values)
{
	const struct sv_config *config = &plan->config;
	const char *strict = sv_option_value(SV_OPTION_STRICT);

	if (!read_fail_calls(values, &plan->calls_per_site))
		return false;
	plan->runs = plan->calls_per_site ? 1 : DEFAULT_RUNS;
	if (!read_count(values, RUNS, &plan->runs) ||
	    !read_time_limit(values[TIMEOUT], &plan->time_limit))
		return false;
	plan->strict = strict ? strict : "seed";
	plan->begins_plain = plan->runs > 1 || !(config->strict || config->has_seed);
	plan->first_seed = config->has_seed ? config->seed : 1;
	plan->report = values[REPORT];
	plan->junit = values[JUNIT];
	plan->keep = values[KEEP];
	return true;
}

int sv_plan_read(struct sv_plan *plan, int argc, char **argv)
{
	struct reading reading = { .own = { options, SV_COUNT_OF(options), note_flag, { NULL } } };
	size_t size;
	int operand;

	*plan = (struct sv_plan){ 0 };
	reading.flags = open_memstream(&plan->flags, &size);
	if (!reading.flags)
		return sv_fail(EXIT_FAILURE, "%m");

	int status = sv_options_read_with(&reading.own, argc, argv, USAGE, &plan->config, &operand);

	(void)fclose(reading.flags);
	if (status != SV_PROCEED)
		return status;
	if (!read_own(plan, reading.own.values))
		return SV_EXIT_USAGE;
	if (operand == argc)
		return sv_fail(SV_EXIT_USAGE, "no command to test; usage: " USAGE);
	plan->command = argv + operand;
	return SV_PROCEED;
}

void sv_plan_free(struct sv_plan *plan)
{
	free(plan->flags);
}

/* A seed that the user names serves the plain run's faults, and the first strict run too. */
uint64_t sv_plan_seed(const struct sv_plan *plan, unsigned int number)
{
	return plan->first_seed + number - (plan->config.has_seed && number > 1 ? 2 : 1);
}

uint64_t sv_plan_quirks(const struct sv_plan *plan, unsigned int number)
{
	struct sv_config config = { .seed = sv_plan_seed(plan, number) };
	struct sv_reason reason;

	if (number > 1 || !plan->begins_plain)
		sv_options[SV_OPTION_STRICT].apply(&config, plan->strict, &reason);
	return config.quirks;
}
