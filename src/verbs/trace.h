/*
 * What tracing and injected faults do at a verb. These are called only while
 * SV_HOOK_CALLS is set, and under the engine's lock unless they say otherwise.
 */
#ifndef SV_VERBS_TRACE_H
#define SV_VERBS_TRACE_H

#include "engine/engine.h"

/* Ends a verb that is not of the data path. `last_handle` is the device's from before it. */
void sv_trace_result(struct sv_engine *engine, const char *verb, uint32_t last_handle, int error);

/* Each returns the errno with which a fault fails the call, or 0. */

/* Takes the lock itself. */
int sv_trace_call(struct sv_device *device, const char *verb);
int sv_trace_sends(struct sv_qp *qp, const struct ibv_send_wr *list, bool is_batch);
/* `number` is the QP's, or the SRQ's handle. */
int sv_trace_receives(struct sv_device *device, bool is_srq, uint32_t number,
		      const struct ibv_recv_wr *list);

#endif
