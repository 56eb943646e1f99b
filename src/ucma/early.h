/*
 * Requests that arrive before their listener.
 *
 * On a NIC, resolving a route and making a QP take a client milliseconds, and programs such as
 * perftest rely on their server listening by then. Here the client is as quick as the server, so a
 * request that nobody listens for waits a moment before it is rejected.
 */
#ifndef SV_UCMA_EARLY_H
#define SV_UCMA_EARLY_H

#include "ucma/ucma.h"

/* Copies a request, for `release` once a process listens or the time is up. False if it cannot. */
bool sv_early_hold(struct sv_gsi *gsi, const struct sv_incoming *incoming,
		   const struct sv_address *destination,
		   void (*release)(struct sv_gsi *gsi, const struct sv_incoming *incoming));
/* Frees them all, and answers none. */
void sv_early_drop_all(struct sv_gsi *gsi);

#endif
