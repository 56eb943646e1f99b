/* The quirks of single verbs. Each is harmless on a plain device, and may release the locks. */
#ifndef SV_STRICT_CALLS_H
#define SV_STRICT_CALLS_H

#include "strict/strict.h"

/* For a region that would pin so many more bytes. Returns 0, or refuses the verb. */
int sv_strict_check_memlock(struct sv_device *device, uint64_t size);
/* For checked-fields, with a valid opcode. Returns 0, or the errno that it has explained. */
int sv_strict_check_send(const struct sv_qp *qp, const struct ibv_send_wr *wr);

/* Before a QP enters RTR, towards this peer. */
void sv_strict_before_connecting(struct sv_qp *qp, uint32_t peer);
void sv_strict_before_receiving(struct sv_qp *qp);
void sv_strict_before_arming(struct sv_cq *cq);
void sv_strict_after_arming(struct sv_cq *cq);

#endif
