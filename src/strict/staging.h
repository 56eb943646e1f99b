/*
 * The quirks that keep data from its place for a while.
 *
 * A receive's or a response's data waits until its completion is polled, and a WRITE's until
 * something that must follow it arrives. Both land by themselves before long, and before anything
 * else of the device's touches the same bytes.
 */
#ifndef SV_STRICT_STAGING_H
#define SV_STRICT_STAGING_H

#include "strict/strict.h"

void sv_staging_init(struct sv_strict_qp *state);

/* The next two come in this order, for each landing. */
void sv_staging_make_way(const struct sv_landing *landing);
bool sv_staging_land(const struct sv_landing *landing);
bool sv_staging_may_acknowledge(struct sv_qp *qp);

/* Before a request is delivered. `qp` may be NULL. */
void sv_staging_note_arrival(struct sv_device *device, struct sv_qp *qp,
			     const struct sv_packet *packet);
/* After the program has taken one of the QP's completions. */
void sv_staging_land_polled(struct sv_qp *qp);
/* For a fence. */
void sv_staging_land_responses(struct sv_qp *qp);
void sv_staging_land_all(struct sv_strict *strict);

#endif
