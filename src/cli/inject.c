/* softverbs inject: adds a fault rule to a running process. */
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/asking.h"
#include "cli/command.h"
#include "config/number.h"
#include "tap/rule.h"

#define USAGE "softverbs inject PID RULE"
#define HELP_WIDTH 78

static int print_usage(void)
{
	int column = HELP_WIDTH;

	printf("Usage: " USAGE "\n\n"
	       "Adds a fault to a running process. `softverbs run --fault` takes the same "
	       "rules.\n\n"
	       "  drop, duplicate, reorder, corrupt, delay      the packets that it sends\n"
	       "      drop:p=0.01   duplicate:opcode=ACK   delay:qp=0x2a0011,for=5ms\n"
	       "  call:verb=ibv_reg_mr,nth=3,errno=ENOMEM       a call fails\n"
	       "  completion:status=RETRY_EXC_ERR,nth=100       a request fails, and its QP\n"
	       "  port-down:after=2s,for=500ms   qp-fatal   device-fatal\n\n"
	       "Keys that choose:\n"
	       "  p=0.01          each with this probability\n"
	       "  nth=N           only the Nth: of each QP, or of the process for a call\n"
	       "  qp=N, qp=@N     one QP, by its number or as the Nth that was created\n"
	       "  opcode=NAME     SEND, WRITE, READ, ACK, SEND_LAST and so on\n"
	       "  after=T, for=T  when the rule starts, and how long it (or a delay) lasts\n\n"
	       "Calls:");
	for (size_t i = 0; i < sv_failable_count; i++) {
		if (column + (int)strlen(sv_failables[i].name) >= HELP_WIDTH)
			column = printf("\n ") - 1;
		column += printf(" %s", sv_failables[i].name);
	}
	printf("\n");
	return EXIT_SUCCESS;
}

static int explain_absence(pid_t pid)
{
	if (kill(pid, 0) != 0)
		return sv_fail(EXIT_FAILURE, "%s pid %d; `softverbs status` lists the processes",
			       errno == ESRCH ? "there is no process with" : "another user owns",
			       pid);
	return sv_fail(EXIT_FAILURE,
		       "pid %d does not have the device open in this network namespace; "
		       "`softverbs status` lists those that do",
		       pid);
}

static int report_answer(const struct sv_surveyed *process, const char *rule)
{
	const struct sv_log log = { .level = SV_LOG_WARN };
	struct sv_end_record end;
	size_t offset = 0;

	if (process->presence == SV_GONE)
		return sv_fail(EXIT_FAILURE, "pid %d has just ended", process->pid);
	if (process->presence == SV_STOPPED)
		return sv_fail(EXIT_FAILURE,
			       "pid %d is stopped, so no rule was added; continue it first",
			       process->pid);
	if (process->presence != SV_ANSWERED ||
	    sv_report_next(&process->report, &offset, &end, sizeof(end)) != SV_RECORD_END)
		return sv_fail(EXIT_FAILURE, "pid %d does not answer, or runs another version",
			       process->pid);
	if (end.error[0])
		return sv_fail(EXIT_FAILURE, "pid %d: %.*s", process->pid,
			       (int)sizeof(end.error) - 1, end.error);
	sv_log(&log, SV_LOG_WARN, "pid %d now has the fault %s, with seed %" PRIu64, process->pid,
	       rule, end.seed);
	return EXIT_SUCCESS;
}

static int inject(pid_t pid, const char *rule)
{
	struct sv_question question = { .type = SV_ASK_INJECT };
	struct sv_rule rules[SV_MAX_RULES];
	struct sv_rule_error error;
	struct sv_survey survey;
	int count = sv_rules_parse(rules, SV_MAX_RULES, rule, &error);

	if (count < 0)
		return sv_fail(SV_EXIT_USAGE, "%s", error.text);
	if (!count)
		return sv_fail(SV_EXIT_USAGE, "the rule is empty; give one such as drop:p=0.01");
	if (strlen(rule) >= sizeof(question.rules))
		return sv_fail(SV_EXIT_USAGE, "the rules are longer than %zu bytes",
			       sizeof(question.rules) - 1);
	memcpy(question.rules, rule, strlen(rule));
	if (!sv_ask_processes(&survey, pid, &question))
		return EXIT_FAILURE;

	int status = survey.count ? report_answer(survey.processes, rule) : explain_absence(pid);

	sv_survey_free(&survey);
	return status;
}

int sv_command_inject(int argc, char **argv)
{
	uint64_t pid;

	if (argc == 2 && (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0))
		return print_usage();
	if (argc != 3)
		return sv_fail(SV_EXIT_USAGE, "usage: " USAGE ", with a rule such as drop:p=0.01");

	const char *rest = sv_read_number(argv[1], &pid);

	if (!rest || *rest || !pid || pid > INT_MAX)
		return sv_fail(SV_EXIT_USAGE,
			       "'%.40s' is not a pid; give a number that `softverbs status` lists",
			       argv[1]);
	return inject((pid_t)pid, argv[2]);
}
