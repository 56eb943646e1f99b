/* How a command questions the running processes. */
#ifndef SV_CLI_ASKING_H
#define SV_CLI_ASKING_H

#include "host/survey.h"

/* As sv_survey_ask(), but it allows itself the descriptors, and complains if it fails. */
bool sv_ask_processes(struct sv_survey *survey, pid_t only, const struct sv_question *question);

/* What that does first. False after a complaint. */
bool sv_prepare_to_ask(void);

#endif
