/* Whether each CQ has room for all that its queues can complete. */
#ifndef SV_CHECK_CQ_SIZE_H
#define SV_CHECK_CQ_SIZE_H

#include "check/check.h"

/* After each is created. */
void sv_check_count_qp(struct sv_qp *qp);
void sv_check_count_srq(struct sv_srq *srq);
/* As a QP or an SRQ goes. */
void sv_check_uncount(struct sv_object *object);
/* After a CQ is resized. */
void sv_check_cq_size(struct sv_cq *cq);

#endif
