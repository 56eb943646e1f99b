/* The quirks that hold a request back: before it starts, or before it is answered. */
#ifndef SV_STRICT_GATES_H
#define SV_STRICT_GATES_H

#include "strict/strict.h"

void sv_gates_init(struct sv_strict_qp *state);

/* These three are the observer's. */
bool sv_gates_may_start(struct sv_qp *qp, const struct sv_send_wqe *wqe);
bool sv_gates_may_answer(struct sv_qp *qp);
bool sv_gates_apply_atomic(struct sv_qp *qp, const struct sv_packet *packet, void *word,
			   uint64_t *original);

#endif
