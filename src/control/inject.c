/*
 * With --all, every process first takes up the board and examines the rules. Only then are they
 * written, which reaches all at once, so a command that is killed has changed all or none.
 */
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "control/target.h"
#include "tap/rule.h"

struct order {
	struct sv_question question;
	struct sv_rule rules[SV_MAX_RULES];
	uint32_t count;
};

static enum sv_verdict read_order(const struct sv_control *control, struct order *order,
				  const char *text)
{
	struct sv_rule_error error;
	int count = sv_rules_parse(order->rules, SV_MAX_RULES, text, &error);

	if (count < 0)
		return sv_control_fail(control, SV_MALFORMED, "%s", error.text);
	if (!count)
		return sv_control_fail(control, SV_MALFORMED,
				       "the rule is empty; give one such as drop:p=0.01");
	if (strlen(text) >= sizeof(order->question.rules))
		return sv_control_fail(control, SV_MALFORMED, "the rules are longer than %zu bytes",
				       sizeof(order->question.rules) - 1);
	order->question = (struct sv_question){ 0 };
	SV_SET_TEXT(order->question.rules, text);
	order->count = (uint32_t)count;
	return SV_DONE;
}

static enum sv_verdict inject_into_one(struct sv_control *control, struct order *order)
{
	struct sv_survey survey;
	struct sv_end_record end;

	order->question.type = SV_ASK_INJECT;

	enum sv_verdict verdict =
		sv_target_ask_one(control, control->pid, &order->question, &survey, &end);

	if (verdict)
		return verdict;
	sv_survey_free(&survey);
	control->seed = end.seed;
	control->count = end.can_clear ? order->count : 0;
	control->first_number = end.last_number + 1 - control->count;
	return SV_DONE;
}

/* A rule needs its device or QP in some process, and room in all. Raises the sheet's number. */
static enum sv_verdict weigh_answers(const struct sv_control *control, const struct order *order,
				     const struct sv_survey *survey, struct sv_sheet *sheet)
{
	struct sv_end_record end = { 0 };
	struct sv_end_record last = { 0 };
	uint32_t unaimed = UINT32_MAX;
	pid_t pid = 0;

	for (size_t i = 0; i < survey->count; i++) {
		if (!sv_target_end_of(&survey->processes[i], &end) || !end.can_clear)
			continue;
		pid = survey->processes[i].pid;
		if (end.room < order->count)
			return sv_control_fail(control, SV_REFUSED, "pid %d: " SV_TOO_MANY_RULES,
					       pid);
		sheet->last_number = SV_MAX(sheet->last_number, end.last_number);
		unaimed &= end.unaimed;
		last = end;
	}
	if (!last.can_clear)
		return sv_control_fail(
			control, SV_UNREACHED,
			"no running process of this user and release has the device "
			"open in this network namespace; give the rule to `softverbs "
			"run --fault`");
	if (unaimed)
		return sv_control_fail(control, SV_REFUSED,
				       "no process has what '%s' names; pid %d: %s",
				       order->rules[__builtin_ctz(unaimed)].text, pid, last.error);
	return SV_DONE;
}

static bool is_over(const struct sv_posting *posting, uint64_t now)
{
	struct sv_rule_error error;
	struct sv_rule rule;

	return sv_rules_parse(&rule, 1, posting->rule, &error) == 1 &&
	       now >= posting->added + rule.after &&
	       sv_rule_is_over(&rule, now - posting->added - rule.after);
}

static enum sv_verdict post(struct sv_control *control, const struct order *order,
			    struct sv_desk *desk)
{
	struct sv_sheet *sheet = &desk->sheet;
	uint64_t now = sv_now();

	for (uint32_t i = 0; i < sheet->count && sheet->count + order->count > SV_BOARD_ROOM;)
		if (is_over(&sheet->postings[i], now))
			sv_desk_remove(desk, i);
		else
			i++;
	if (sheet->count + order->count > SV_BOARD_ROOM)
		return sv_control_fail(control, SV_REFUSED, SV_TOO_MANY_RULES);
	control->first_number = sheet->last_number + 1;
	control->count = order->count;
	for (uint32_t i = 0; i < order->count; i++) {
		struct sv_posting *posting = &sheet->postings[sheet->count++];

		*posting = (struct sv_posting){ .added = now, .number = ++sheet->last_number };
		SV_SET_TEXT(posting->rule, order->rules[i].text);
	}
	return sv_desk_commit(control, desk);
}

static enum sv_verdict inject_into_all(struct sv_control *control, struct order *order)
{
	struct sv_survey survey = { 0 };
	struct sv_desk *desk;
	enum sv_verdict verdict = sv_desk_open(control, &desk, true);

	order->question.type = SV_ASK_FOLLOW;
	if (!verdict)
		verdict = sv_target_ask_all(control, desk, &order->question, &survey);
	if (!verdict)
		verdict = weigh_answers(control, order, &survey, &desk->sheet);
	sv_survey_free(&survey);
	if (!verdict)
		verdict = post(control, order, desk);
	if (!verdict && !sv_target_ask_all(control, desk, &order->question, &survey))
		sv_target_warn_of_missed(control, desk, &survey);
	sv_survey_free(&survey);
	sv_desk_close(desk);
	return verdict;
}

enum sv_verdict sv_control_inject(struct sv_control *control, int argc, char *const *argv)
{
	struct order order;

	if (argc != 2)
		return sv_control_fail(
			control, SV_MALFORMED,
			"usage: softverbs inject PID RULE or softverbs inject --all RULE, "
			"with a rule such as drop:p=0.01");
	control->pid = sv_target_number(argv[0]);
	if (!control->pid && strcmp(argv[0], "--all") != 0)
		return sv_control_fail(control, SV_MALFORMED,
				       "'%.40s' is not a pid; give --all, or a number that "
				       "`softverbs status` lists",
				       argv[0]);

	enum sv_verdict verdict = read_order(control, &order, argv[1]);

	if (verdict)
		return verdict;
	return control->pid ? inject_into_one(control, &order) : inject_into_all(control, &order);
}
