/* The results, in words. */
#ifndef SV_RUNNER_PRINT_H
#define SV_RUNNER_PRINT_H

#include <jansson.h>
#include <stdio.h>

/* Such as "exit status 1", or the name of the first finding. It ends no line. */
void sv_print_reason(FILE *out, const json_t *run);

/* The line that shows a run's end. */
void sv_print_progress(FILE *out, const json_t *run);

/* What was seen in a failed run, and then what it takes to repeat it. */
void sv_print_evidence(FILE *out, const json_t *run);
void sv_print_diagnosis(FILE *out, const json_t *run);
void sv_print_output(FILE *out, const json_t *run);

/* Leaks, faults and the verdict. */
void sv_print_summary(FILE *out, const json_t *report);

#endif
