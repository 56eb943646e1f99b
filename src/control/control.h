/* `inject` and `clear`, for the command line and for softverbs_control() alike. */
#ifndef SV_CONTROL_CONTROL_H
#define SV_CONTROL_CONTROL_H

#include "explain/log.h"

#define SV_INJECT_ARGUMENTS "PID|--all RULE"
#define SV_CLEAR_ARGUMENTS "[PID|--all] [NUMBER]"

enum sv_verdict {
	SV_DONE,
	SV_MALFORMED, /* Wrong whatever is running. */
	SV_REFUSED,   /* It names something that is not there, or there is no room. */
	SV_UNREACHED,
};

/* The caller sets `log`, which hears why a command failed, and of processes that it missed. */
struct sv_control {
	const struct sv_log *log;
	uint32_t first_number; /* Those of the rules that were added follow on from it. */
	uint32_t count;
	uint64_t seed; /* These two are 0 with --all. */
	int pid;
};

/* Each takes its words without its own name. A failure changes nothing. */
enum sv_verdict sv_control_inject(struct sv_control *control, int argc, char *const *argv);
enum sv_verdict sv_control_clear(struct sv_control *control, int argc, char *const *argv);

#endif
