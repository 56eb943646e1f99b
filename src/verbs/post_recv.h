/* Posting receives and tagged buffers. These take the lock. */
#ifndef SV_VERBS_POST_RECV_H
#define SV_VERBS_POST_RECV_H

#include <infiniband/verbs.h>

int sv_post_recv(struct ibv_qp *view, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr);
int sv_post_srq_recv(struct ibv_srq *view, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr);
int sv_post_srq_ops(struct ibv_srq *view, struct ibv_ops_wr *wr, struct ibv_ops_wr **bad_wr);

#endif
