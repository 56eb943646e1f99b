/* The listeners and connections of a process, for a status report. */
#ifndef SV_UCMA_LISTING_H
#define SV_UCMA_LISTING_H

#include "engine/engine.h"
#include "host/report.h"

/* Adds a record for every id that has an address. Needs the lock. */
void sv_ucma_list(const struct sv_process *process, struct sv_report *report);

#endif
