/* The two parts of `softverbs doctor`, and the lines that they print. */
#ifndef SV_CLI_DOCTOR_H
#define SV_CLI_DOCTOR_H

#include "config/config.h"

enum sv_verdict {
	SV_VERDICT_OK,
	SV_VERDICT_WARN, /* Something is slower, or only some programs will miss it. */
	SV_VERDICT_FAIL,
};

SV_PRINTF(3)
void sv_doctor_report(enum sv_verdict verdict, const char *subject, const char *format, ...);
/* Follows a report that is not OK. */
SV_PRINTF(1) void sv_doctor_advise(const char *format, ...);

/* Reports what the kernel, the processor and the limits allow. False if the device cannot work. */
bool sv_doctor_check_host(const struct sv_config *config);

/* Exercises the device between two processes. The library must be preloaded into this one. */
bool sv_doctor_self_test(const struct sv_config *config);

#endif
