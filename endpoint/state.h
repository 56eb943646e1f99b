/* The two changes of an endpoint's state that completions, CM events and calls can all cause. */
#ifndef SVE_STATE_H
#define SVE_STATE_H

#include "objects.h"

void sv_endpoint_establish(struct sve_endpoint *endpoint);

/*
 * Makes the endpoint DISCONNECTED, unless it is already. The error is 0 if the program asked for
 * it. Telling the peer and flushing are left to sv_finish_disconnects(), because flushing polls the
 * CQ and this may be called halfway through a batch of completions.
 */
SV_PRINTF(3, 4)
void sv_endpoint_end(struct sve_endpoint *endpoint, int error, const char *format, ...);

/* The same, for the thread's latest failure. */
void sv_endpoint_end_with_failure(struct sve_endpoint *endpoint);

/* Fails, saying why "action" is not possible in the endpoint's state. */
int sv_endpoint_refuse(const struct sve_endpoint *endpoint, const char *action);

#endif
