/*
 * What the faults of packets do to them. Needs the engine's lock.
 *
 * A limited link is a clock: each packet moves the time at which the link will be idle, and waits
 * until then. So a late timer delays packets, and does not lower the rate.
 */
#ifndef SV_TAP_IMPAIR_H
#define SV_TAP_IMPAIR_H

#include "tap/flow.h"

/* Takes a packet or a burst of `qp`, which may be NULL, on `device`, through every rule. */
void sv_impair(struct sv_flow *flow, const struct sv_device *device, struct sv_qp *qp,
	       const struct sv_parcel *burst);

/* How long a sender must wait because a link's queue is full, or 0. */
uint64_t sv_impair_sender_wait(struct sv_flow *flow, const struct sv_device *device,
			       const struct sv_parcel *burst);

#endif
