/* The commands that make and end connections. */
#ifndef SV_UCMA_CONNECT_H
#define SV_UCMA_CONNECT_H

#include "ucma/id.h"

int sv_ucma_connect(struct sv_ucma_call *call);
int sv_ucma_accept(struct sv_ucma_call *call);
/* As Linux does, rejects the connection, so that the peer does not wait. */
void sv_ucma_accept_failed(struct sv_ucma_call *call);
int sv_ucma_reject(struct sv_ucma_call *call);
int sv_ucma_notify(struct sv_ucma_call *call);
int sv_ucma_disconnect(struct sv_ucma_call *call);

#endif
