#include "verbs/request.h"

#include <stdio.h>
#include <stdlib.h>

#include "verbs/status.h"

static bool has_qp(const struct sv_process *process, uint32_t number)
{
	sv_for_each_engine(engine, process)
		if (sv_qp_find(&engine->shard, number))
			return true;
	return false;
}

/* Parses the rules, and notes those that are aimed at something that is not here. */
static int examine(const struct sv_process *process, const char *text, struct sv_rule *rules,
		   struct sv_end_record *end)
{
	struct sv_rule_error error;
	int count = sv_rules_parse(rules, SV_MAX_RULES, text, &error);

	if (count < 0)
		SV_SET_TEXT(end->error, error.text);
	for (int i = 0; i < count; i++) {
		uint32_t number = rules[i].qp_number;

		if (number > SV_GSI_QPN && !has_qp(process, number))
			(void)snprintf(error.text, sizeof(error.text),
				       "it has no QP %#x; `softverbs status` lists its QPs",
				       number);
		else if (sv_rule_check_device(&rules[i], &process->devices[0]->config, &error))
			continue;
		end->unaimed |= 1U << i;
		SV_SET_TEXT(end->error, error.text);
	}
	return count;
}

static void answer(struct sv_process *process, const struct sv_question *question,
		   struct sv_report *report, struct sv_end_record *end)
{
	struct sv_rule rules[SV_MAX_RULES];
	int count;

	switch (question->type) {
	case SV_ASK_STATUS:
		sv_status_report(report, process);
		break;
	case SV_ASK_INJECT:
		count = examine(process, question->rules, rules, end);
		if (!end->error[0] && !sv_rules_add(process, rules, (unsigned int)count))
			SV_SET_TEXT(end->error, SV_TOO_MANY_RULES);
		break;
	case SV_ASK_FOLLOW:
		examine(process, question->rules, rules, end);
		sv_status_report_faults(report, &process->faults);
		break;
	case SV_ASK_CLEAR:
		end->cleared =
			sv_rules_clear(process, (uint32_t)strtoul(question->rules, NULL, 10));
		sv_status_report_faults(report, &process->faults);
		break;
	default:
		sv_process_publish(process);
	}
}

void sv_request_serve(struct sv_process *process, int file)
{
	struct sv_end_record end = { .seed = process->faults.seed, .can_clear = true };
	struct sv_report report = { 0 };
	struct sv_question question;

	if (!sv_question_take(file, &question))
		return;
	answer(process, &question, &report, &end);
	end.last_number = process->faults.last_number;
	end.room = sv_faults_room(&process->faults, sv_now());
	end.edition = process->following.edition;
	SV_REPORT_ADD(&report, SV_RECORD_END, end);
	sv_report_deliver(&report, file);
}
