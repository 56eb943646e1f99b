/* What happens to a QP's work when its state changes, by request or by failure. */
#ifndef SV_TRANSPORT_STATE_H
#define SV_TRANSPORT_STATE_H

#include "device/qp.h"

/* Makes a transition that the rules have allowed, after its attributes were stored. */
void sv_qp_enter(struct sv_qp *qp, enum ibv_qp_state state);

/*
 * Abandons all work without completions, ahead of RESET or destruction. The QP may still owe an
 * ACK, which the driver sends before it lets go of the QP's path.
 */
void sv_qp_abandon(struct sv_qp *qp, bool is_reset);

/* Completes what was posted in ERR or SQE. */
void sv_qp_flush(struct sv_qp *qp);

/* Fails the oldest send, and with it the QP, or only its send queue if it is unreliable. */
void sv_qp_fail_send(struct sv_qp *qp, enum ibv_wc_status status, const struct sv_reason *reason);
/* Moves the QP to ERR. `what` heads the explanation, such as "LOC_LEN_ERR"; `wr_id` may be NULL. */
void sv_qp_fail(struct sv_qp *qp, const uint64_t *wr_id, const char *what,
		const struct sv_reason *reason);

/* A completion found its CQ overrun. The QP fails at its next turn, outside any other work. */
void sv_qp_doom(struct sv_qp *qp);
/* Like sv_qp_fail(), from inside other work: the QP enters ERR at its next turn. */
void sv_qp_fail_soon(struct sv_qp *qp, const uint64_t *wr_id, const char *what,
		     const struct sv_reason *reason);
void sv_qp_fail_now(struct sv_qp *qp);

void sv_qp_check_drained(struct sv_qp *qp);

#endif
