/* When a requester sends again, and when it gives up: the ACK timer, NAKs and the retry counts. */
#ifndef SV_TRANSPORT_RETRY_H
#define SV_TRANSPORT_RETRY_H

#include "device/qp.h"

void sv_retry_init(struct sv_qp *qp);
void sv_retry_start_timer(struct sv_qp *qp);

void sv_retry_after_sequence_nak(struct sv_qp *qp);
void sv_retry_after_implied_nak(struct sv_qp *qp);
void sv_retry_after_rnr_nak(struct sv_qp *qp, unsigned int timer_code);
/* The ACK timer has run out, and nothing is on its way. `why` may be NULL. */
void sv_retry_after_timeout(struct sv_qp *qp, const struct sv_reason *why);

/* The timer is left running, and finds out when it expires: that keeps clocks off the fast path. */
static inline void sv_retry_note_progress(struct sv_qp *qp)
{
	qp->requester.setbacks = (struct sv_setbacks){ 0 };
	qp->requester.progressed = true;
}

#endif
