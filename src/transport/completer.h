/* The completer: takes ACKs, NAKs and responses, and finishes the requests that they cover. */
#ifndef SV_TRANSPORT_COMPLETER_H
#define SV_TRANSPORT_COMPLETER_H

#include "device/qp.h"

void sv_completer_receive(struct sv_qp *qp, const struct sv_incoming *incoming);

#endif
