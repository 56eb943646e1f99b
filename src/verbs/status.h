/* Describes the process's objects and faults to the command line. Needs all the locks. */
#ifndef SV_VERBS_STATUS_H
#define SV_VERBS_STATUS_H

#include "engine/engine.h"
#include "host/report.h"

void sv_status_report(struct sv_report *report, const struct sv_process *process);
/* That part alone, by rising number. */
void sv_status_report_faults(struct sv_report *report, const struct sv_faults *faults);

#endif
