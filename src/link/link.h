/* What the shared-memory and UDP links have in common, and what they ask of the engine. */
#ifndef SV_LINK_LINK_H
#define SV_LINK_LINK_H

#include <stdint.h>

#include "packet/packet.h"

/* The most payload that a link is handed at once. */
#define SV_MAX_BURST (60 * 1024)

enum sv_send_result {
	SV_SEND_DONE,  /* Taken, or lost as a network may lose it. The iovec is no longer needed. */
	SV_SEND_FULL,  /* Nothing was taken; try again when the link has room. */
	SV_SEND_FAULT, /* Nothing was taken, because the payload could not be read. */
};

#endif
