/* How the two ends of a connection on one host tell each other what is wrong. */
#ifndef SV_TRANSPORT_PROBE_H
#define SV_TRANSPORT_PROBE_H

#include "device/qp.h"

/* Asks the peer, behind the data, whether an acknowledgement is still to come. */
void sv_probe_send(struct sv_qp *qp);
/* Has the peer send a struct sv_probe_answer, which the transport ignores. */
void sv_probe_ask_settings(const struct sv_qp *qp);
void sv_probe_answer(struct sv_shard *shard, const struct sv_incoming *incoming);

/* Tells a peer on this host the reason for the NAK that is about to follow. */
void sv_probe_explain(struct sv_qp *qp, const struct sv_reason *reason);
/* Takes either that or the answer to a probe. */
void sv_probe_take_explanation(struct sv_shard *shard, const struct sv_incoming *incoming);

#endif
