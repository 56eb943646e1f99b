/* Runs the command again after a failure, to learn which quirks that takes. */
#ifndef SV_RUNNER_DIAGNOSIS_H
#define SV_RUNNER_DIAGNOSIS_H

#include "runner/trial.h"

/* Adds "replay" to the failed run, and "narrowing" if it had quirks. */
void sv_diagnose(struct sv_runner *runner, const struct sv_trial *trial, uint64_t time_limit,
		 json_t *run);

#endif
