#include <stdio.h>
#include <string.h>

#include "control/target.h"

#define USAGE "softverbs clear " SV_CLEAR_ARGUMENTS

/* What the processes of a survey have under one number. */
struct census {
	bool is_a_pid;
	bool is_a_rule;
	bool differs; /* From one process to another. */
	char rule[SV_TEXT_SIZE];
	char numbers[200]; /* All that are in use, each after a space. */
};

static void note_rule(struct census *census, const struct sv_fault_record *fault, int number)
{
	size_t used = strlen(census->numbers);
	char word[16];

	(void)snprintf(word, sizeof(word), " %u ", fault->number);
	if (!strstr(census->numbers, word) && used + strlen(word) < sizeof(census->numbers))
		memcpy(census->numbers + used - (used > 0), word, strlen(word) + 1);
	if (fault->number != (uint32_t)number)
		return;
	census->differs |=
		census->is_a_rule && strncmp(census->rule, fault->rule, sizeof(census->rule)) != 0;
	census->is_a_rule = true;
	memcpy(census->rule, fault->rule, sizeof(census->rule));
}

static struct census take_census(const struct sv_survey *survey, int number)
{
	struct census census = { 0 };
	struct sv_fault_record fault;

	for (size_t i = 0; i < survey->count; i++) {
		const struct sv_surveyed *process = &survey->processes[i];
		size_t offset = 0;

		census.is_a_pid |= process->pid == number;
		while (sv_report_next(&process->report, &offset, &fault, sizeof(fault)) ==
		       SV_RECORD_FAULT)
			note_rule(&census, &fault, number);
	}
	return census;
}

static enum sv_verdict refuse_number(const struct sv_control *control, const struct census *census,
				     int number)
{
	return sv_control_fail(
		control, SV_REFUSED,
		"there is no rule %d; the rules are%s(`softverbs status` shows them), "
		"and the usage is " USAGE,
		number, census->numbers[0] ? census->numbers : " none ");
}

static struct sv_question question_for(int number)
{
	struct sv_question question = { .type = SV_ASK_CLEAR };

	(void)snprintf(question.rules, sizeof(question.rules), "%.0d", number);
	return question;
}

static enum sv_verdict clear_in_one(const struct sv_control *control, pid_t pid, int number)
{
	const struct sv_question question = question_for(number);
	struct sv_survey survey;
	struct sv_end_record end;
	enum sv_verdict verdict = sv_target_ask_one(control, pid, &question, &survey, &end);

	if (verdict)
		return verdict;

	const struct census census = take_census(&survey, number);

	sv_survey_free(&survey);
	if (!end.can_clear)
		return sv_control_fail(control, SV_UNREACHED,
				       "pid %d runs an earlier release, which cannot clear a rule",
				       pid);
	return number && !end.cleared ? refuse_number(control, &census, number) : SV_DONE;
}

/* Takes the rule, or with 0 all, off the sheet. Returns whether it was there. */
static bool strike_out(struct sv_desk *desk, int number)
{
	uint32_t before = desk->sheet.count;

	for (uint32_t i = before; i--;)
		if (!number || desk->sheet.postings[i].number == (uint32_t)number)
			sv_desk_remove(desk, i);
	return desk->sheet.count != before;
}

/* A number that stands `alone` may be a pid too. */
static enum sv_verdict clear_in_all(const struct sv_control *control, struct sv_desk *desk,
				    int number, bool alone)
{
	const struct sv_question question = question_for(number);
	bool was_posted = strike_out(desk, number);
	struct sv_survey survey = { 0 };
	enum sv_verdict verdict = SV_DONE;

	if (number)
		verdict = sv_target_ask_all(
			control, desk, &(struct sv_question){ .type = SV_ASK_FOLLOW }, &survey);

	const struct census census = take_census(&survey, number);
	bool is_a_rule = census.is_a_rule || was_posted;

	sv_survey_free(&survey);
	if (verdict)
		return verdict;
	if (alone && (census.differs || (is_a_rule && census.is_a_pid)))
		return sv_control_fail(control, SV_REFUSED,
				       "%d stands for more than one thing; say `clear PID %d` or "
				       "`clear --all %d`",
				       number, number, number);
	if (alone && census.is_a_pid)
		return clear_in_one(control, number, 0);
	if (number && !is_a_rule)
		return refuse_number(control, &census, number);
	if (was_posted && (verdict = sv_desk_commit(control, desk)))
		return verdict;
	if (!(verdict = sv_target_ask_all(control, desk, &question, &survey)))
		sv_target_warn_of_missed(control, desk, &survey);
	sv_survey_free(&survey);
	return verdict;
}

enum sv_verdict sv_control_clear(struct sv_control *control, int argc, char *const *argv)
{
	bool says_all = argc && strcmp(argv[0], "--all") == 0;
	int numbers[2] = { 0 };

	if (argc > 2)
		return sv_control_fail(control, SV_MALFORMED, "usage: " USAGE);
	for (int i = says_all; i < argc; i++)
		if (!(numbers[i] = sv_target_number(argv[i])))
			return sv_control_fail(
				control, SV_MALFORMED,
				"'%.40s' is neither a pid nor a rule's number; usage: " USAGE,
				argv[i]);
	if (argc == 2 && !says_all)
		return clear_in_one(control, numbers[0], numbers[1]);

	struct sv_desk *desk;
	enum sv_verdict verdict = sv_desk_open(control, &desk, false);

	if (!verdict)
		verdict = clear_in_all(control, desk, numbers[says_all], argc && !says_all);
	sv_desk_close(desk);
	return verdict;
}
