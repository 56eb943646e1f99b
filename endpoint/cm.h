/* Applies the connection manager's events, and the passing of deadlines, to endpoints. */
#ifndef SVE_CM_H
#define SVE_CM_H

#include "objects.h"

/* Neither blocks. */
void sv_cm_take_events(struct sve_group *group);
void sv_cm_expire_deadlines(struct sve_group *group);

/* Ends the endpoint with ETIMEDOUT unless its current step is over in time. */
void sv_cm_set_timeout(struct sve_endpoint *endpoint, int timeout_ms);

/* The timeout to give librdmacm for one step of resolving, which must be positive. */
int sv_cm_step_timeout(const struct sve_endpoint *endpoint);

#endif
