/*
 * What tracing, injected faults and the misuse checker do at a verb. These are called only while
 * SV_HOOK_CALLS is set, and under the engine's lock unless they say otherwise.
 */
#ifndef SV_VERBS_OBSERVE_H
#define SV_VERBS_OBSERVE_H

#include "engine/engine.h"

/* Connects the checker and the command line's requests. No lock may be held. 0 or ENOMEM. */
int sv_observe_init(struct sv_process *process);

/* Ends a verb that is not of the data path. `last_handle` is the device's from before it. */
void sv_observe_result(struct sv_engine *engine, const char *verb, uint32_t last_handle, int error);

/* Each returns the errno with which a fault fails the call, or 0. */

/* Takes the lock itself. */
int sv_observe_call(struct sv_device *device, const char *verb);
int sv_observe_sends(const struct sv_qp *qp, const struct ibv_send_wr *list, bool is_batch);
/* `number` is the QP's, or the SRQ's handle. */
int sv_observe_receives(struct sv_device *device, bool is_srq, uint32_t number,
			const struct ibv_recv_wr *list);

/* After a poll has taken completions. Takes the lock itself. */
void sv_observe_polled(struct sv_cq *cq, const struct ibv_wc *wc, int count);

#endif
