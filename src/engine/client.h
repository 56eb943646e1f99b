/* How a layer above the engine, the connection manager, hears from it. All under the lock. */
#ifndef SV_ENGINE_CLIENT_H
#define SV_ENGINE_CLIENT_H

#include <stdint.h>

#include "packet/packet.h"

struct sv_engine_client {
	/* A UD packet for QP 1 with the right Q_Key, or an SV_OP_CM_CONTROL message. */
	void (*receive)(struct sv_engine_client *client, const struct sv_incoming *incoming);
	/* A process that we had sent to has ended; all that it sent has been delivered. */
	void (*peer_gone)(struct sv_engine_client *client, uint16_t slot);
	/* The process is exiting. What is sent from here is flushed, for a bounded time. */
	void (*exiting)(struct sv_engine_client *client);
};

#endif
