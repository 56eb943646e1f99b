/* The report as JUnit XML, with a test case for each run. */
#ifndef SV_RUNNER_JUNIT_H
#define SV_RUNNER_JUNIT_H

#include <jansson.h>
#include <stdio.h>

void sv_junit_print(FILE *out, const json_t *report);

#endif
