/* Answers the command line: the status report, injected rules, and publishing the counters. */
#ifndef SV_VERBS_REQUEST_H
#define SV_VERBS_REQUEST_H

#include "engine/engine.h"

/* `file` holds the question, and takes the answer: see host/report.h. Needs the lock. */
void sv_request_serve(struct sv_process *process, int file);

#endif
