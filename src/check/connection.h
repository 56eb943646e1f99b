/* Races between the two ends of a connection that a retry hides, and settings that disagree. */
#ifndef SV_CHECK_CONNECTION_H
#define SV_CHECK_CONNECTION_H

#include "check/check.h"

/* After a QP has entered RTR. */
void sv_check_connected(struct sv_qp *qp);
/* For each request that is posted, before it is transmitted. */
void sv_check_request(struct sv_qp *qp, const struct sv_send_wqe *wqe, struct sv_origin origin);
/* Before a packet or a control message is delivered. */
void sv_check_arrival(struct sv_shard *shard, const struct sv_incoming *incoming);

#endif
