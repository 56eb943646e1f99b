/* Polling and arming a completion queue. These take the lock themselves, if they need it. */
#ifndef SV_VERBS_POLL_CQ_H
#define SV_VERBS_POLL_CQ_H

#include "device/cq.h"

int sv_poll_cq(struct ibv_cq *view, int count, struct ibv_wc *wc);
int sv_req_notify_cq(struct ibv_cq *view, int solicited_only);

/* Gives a CQ the calls of struct ibv_cq_ex. */
void sv_cq_extend(struct sv_cq *cq);

#endif
