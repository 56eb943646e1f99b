/* The completer: takes ACKs, NAKs and responses, and finishes the requests that they cover. */
#ifndef SV_TRANSPORT_COMPLETER_H
#define SV_TRANSPORT_COMPLETER_H

#include "device/qp.h"

/* Whether a response is for a PSN that was transmitted, and that no retry has gone back on. */
bool sv_completer_expects(const struct sv_qp *qp, const struct sv_packet *packet);
void sv_completer_receive(enum sv_instance in, struct sv_qp *qp,
			  const struct sv_incoming *incoming);

#endif
