/* Posting to a send queue, for ibv_post_send() and ibv_wr_*() alike. These take the lock. */
#ifndef SV_VERBS_POST_SEND_H
#define SV_VERBS_POST_SEND_H

#include "device/qp.h"

/*
 * Flags in send_flags that only this library sets. A FLUSH has its FETH in imm_data and its length
 * in one SGE, so it needs a mark to tell it from a program's guess.
 */
#define SV_SEND_BUILT_HERE (1U << 31)

int sv_post_send(struct ibv_qp *view, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr);
/* Posts all of a list or none of it. */
int sv_post_all(struct sv_qp *qp, const struct ibv_send_wr *list);
/* For a window of type 1. */
int sv_bind_mw(struct ibv_qp *view, struct ibv_mw *mw, struct ibv_mw_bind *bind);

#endif
