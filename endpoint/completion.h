/* Turns the device's completions into events, exactly one for each request. */
#ifndef SVE_COMPLETION_H
#define SVE_COMPLETION_H

#include "objects.h"

/* Empties a CQ into the ready list. A failure becomes an ERROR event and returns false. */
bool sv_cq_harvest(struct sv_cq *cq);

/* Puts the QP into the error state and waits, for a bounded time, until it has flushed. */
void sv_endpoint_drain(struct sve_endpoint *endpoint);

/* Flushes what the device left unreported in a work queue that it no longer has. */
void sv_queue_flush(struct sve_group *group, struct sv_queue *queue);

#endif
