/*
 * The ibv_wr_*() calls. They collect ordinary work requests under the QP's own lock, and
 * ibv_wr_complete() posts them all or none.
 */
#ifndef SV_VERBS_BATCH_H
#define SV_VERBS_BATCH_H

#include "device/qp.h"

/* Gives a QP the calls of struct ibv_qp_ex. Returns 0, or refuses the verb. */
int sv_batch_create(struct sv_qp *qp);
void sv_batch_destroy(struct sv_qp *qp);

#endif
