/* The receiving side of UD. */
#ifndef SV_TRANSPORT_DATAGRAM_H
#define SV_TRANSPORT_DATAGRAM_H

#include "device/qp.h"

void sv_datagram_receive(enum sv_instance in, struct sv_qp *qp, const struct sv_incoming *incoming);

#endif
