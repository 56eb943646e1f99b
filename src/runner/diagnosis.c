#include "runner/diagnosis.h"

#include "runner/narrow.h"
#include "runner/result.h"

#define MAX_TRIES 48
/* How often a failure gets to show itself before it counts as gone. */
#define CHANCES 3

struct diagnosis {
	struct sv_narrowing narrowing;
	struct sv_runner *runner;
	struct sv_trial trial;
	const char *finding; /* That the failure began with, or "". */
	unsigned int chances;
	unsigned int runs;
	json_t *last_failure;
};

static bool fails_once(struct diagnosis *diagnosis, uint64_t quirks)
{
	diagnosis->trial.quirks = quirks;

	json_t *run = sv_trial_run(diagnosis->runner, &diagnosis->trial);

	if (!run) {
		diagnosis->narrowing.tries_left = 0;
		return false;
	}
	diagnosis->runs++;
	if (sv_result_passed(run) ||
	    (diagnosis->finding[0] && !sv_result_entry(run, "findings", diagnosis->finding))) {
		json_decref(run);
		return false;
	}
	json_decref(diagnosis->last_failure);
	diagnosis->last_failure = run;
	return true;
}

static bool fails(struct sv_narrowing *narrowing, uint64_t quirks)
{
	struct diagnosis *diagnosis = sv_container_of(narrowing, struct diagnosis, narrowing);

	for (unsigned int chance = 0; chance < diagnosis->chances; chance++)
		if (fails_once(diagnosis, quirks))
			return true;
	return false;
}

/* Returns the verdict, and leaves the quirks that matter in `quirks`. */
static const char *narrow(struct diagnosis *diagnosis, uint64_t *quirks)
{
	struct sv_narrowing *narrowing = &diagnosis->narrowing;

	diagnosis->chances = 1;
	*quirks = sv_narrow(narrowing, *quirks);
	/* Most failures take one quirk. More are often left because a try passed by luck. */
	diagnosis->chances = CHANCES;
	*quirks = sv_narrow(narrowing, *quirks);
	if (!diagnosis->last_failure && !fails(narrowing, *quirks))
		return "unrepeatable";
	if (!fails(narrowing, 0))
		return "quirks";
	*quirks = 0;
	return "no-quirk";
}

static json_t *describe_quirks(uint64_t quirks, const json_t *run)
{
	json_t *list = json_array();

	for (enum sv_quirk_id id = 0; id < SV_QUIRK_COUNT; id++) {
		const struct sv_quirk *quirk = &sv_quirks[id];

		if (quirks & SV_QUIRK_BIT(id))
			json_array_append_new(
				list,
				json_pack("{s:s, s:s, s:s, s:s, s:s, s:O?}", "name", quirk->name,
					  "rule", quirk->rule, "fix", quirk->fix, "source",
					  quirk->source, "nics", quirk->nics, "first_applied",
					  sv_result_entry(run, "applied_quirks", quirk->name)));
	}
	return list;
}

/* A race that was lost by chance is lost every time under this quirk. */
static uint64_t quirks_provoking(const char *finding)
{
	switch (sv_finding_find(finding)) {
	case SV_FINDING_EARLY_PACKET:
	case SV_FINDING_LATE_RECEIVE:
		return SV_QUIRK_BIT(SV_QUIRK_SLOW_CALLS);
	case SV_FINDING_LOST_WAKEUP:
		return SV_QUIRK_BIT(SV_QUIRK_COMPLETION_BEFORE_ARMING);
	default:
		return 0;
	}
}

void sv_diagnose(struct sv_runner *runner, const struct sv_trial *trial, uint64_t time_limit,
		 json_t *run)
{
	struct diagnosis diagnosis = {
		.narrowing = { fails, MAX_TRIES },
		.runner = runner,
		.trial = { .seed = trial->seed,
			   .time_limit = time_limit,
			   .output = SV_OUTPUT_KEPT },
		.finding = sv_text_in(sv_first_in(run, "findings"), "name"),
	};
	uint64_t quirks = trial->quirks;
	const char *verdict = quirks ? narrow(&diagnosis, &quirks) : NULL;

	if (runner->breakdown || runner->tree.interruption)
		verdict = "unfinished";
	if (trial->quirks) {
		const json_t *witness = diagnosis.last_failure ? diagnosis.last_failure : run;

		json_object_set_new(run, "narrowing",
				    json_pack("{s:s, s:i, s:o, s:o?}", "verdict", verdict, "runs",
					      diagnosis.runs, "quirks",
					      describe_quirks(quirks, witness), "last_failure",
					      diagnosis.last_failure));
	}
	diagnosis.trial.quirks = quirks | quirks_provoking(diagnosis.finding);
	json_object_set_new(run, "replay", sv_trial_replay(&runner->plan, &diagnosis.trial));
}
