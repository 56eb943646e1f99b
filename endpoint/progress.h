/* Gathers a group's events and hands them out, to sve_poll() or to the handler. */
#ifndef SVE_PROGRESS_H
#define SVE_PROGRESS_H

#include "objects.h"

/* The body of an active group's thread. It returns once the group is closing. */
void sv_run_handler(struct sve_group *group);

/* Gives the events that are ready to the handler, or drops them if there is none. */
void sv_deliver_remaining(struct sve_group *group);

#endif
