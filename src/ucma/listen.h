/* Listening: on one device's address, or for a wildcard on every device. */
#ifndef SV_UCMA_LISTEN_H
#define SV_UCMA_LISTEN_H

#include "ucma/id.h"

int sv_ucma_listen(struct sv_ucma_call *call);
/* Harmless for any other id. Its own binding stays. */
void sv_ucma_stop_listening(struct sv_ucma_id *id);

#endif
