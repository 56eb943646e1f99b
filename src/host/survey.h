/* Finds this user's processes that use the device, on every --addr host, and questions them. */
#ifndef SV_HOST_SURVEY_H
#define SV_HOST_SURVEY_H

#include <sys/types.h>

#include "host/board.h"
#include "host/report.h"

#define SV_SURVEY_LIST "/proc/net/unix"

enum sv_presence {
	SV_WAITED_FOR,
	SV_ANSWERED,
	SV_STOPPED,	 /* By a signal or a debugger. */
	SV_UNRESPONSIVE, /* It did not answer in time, or is of another version. */
	SV_GONE,
};

struct sv_surveyed {
	pid_t pid; /* 0 if it is in another PID namespace. */
	enum sv_presence presence;
	struct sv_report report;
	int connection;
	int file; /* The question, then the answer. */
};

struct sv_survey {
	struct sv_surveyed *processes; /* By pid. */
	size_t count;
};

/*
 * Asks the process `only`, or all if that is 0, and waits a bounded time. False, with errno, if the
 * processes cannot be listed. It takes two descriptors for each.
 */
bool sv_survey_ask(struct sv_survey *survey, pid_t only, const struct sv_question *question);
/* Asks all, and meanwhile admits those that knock at a board. */
bool sv_survey_ask_with(struct sv_survey *survey, const struct sv_board *board,
			const struct sv_question *question);
void sv_survey_free(struct sv_survey *survey);

/* The kernel's name and state letter for a process. False if there is none. */
bool sv_process_describe(pid_t pid, char name[SV_REPORT_WORD], char *state);
/* By a signal or a debugger. */
bool sv_process_is_stopped(pid_t pid);

#endif
