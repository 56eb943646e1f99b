/* The quirks of completions: when they show, and what their undefined fields hold. */
#ifndef SV_STRICT_COMPLETIONS_H
#define SV_STRICT_COMPLETIONS_H

#include "strict/strict.h"

void sv_completions_init(struct sv_strict_qp *state);

/* Whether a new completion may show now. If not, it has been copied, and shows later. */
bool sv_completions_may_show(struct sv_qp *qp, const struct sv_cqe *cqe, bool is_receive,
			     bool solicited);
void sv_completions_release_all(struct sv_strict *strict);

/* For a completion that the program is about to get. `qp` may be NULL. */
void sv_completions_garble(struct sv_cq *cq, const struct sv_qp *qp, struct ibv_wc *wc);

#endif
