/* QP 1: carries the CM's datagrams over the two links, and on to the process that they are for. */
#ifndef SV_UCMA_GSI_H
#define SV_UCMA_GSI_H

#include "ucma/ucma.h"

/* The path of a new request. It leads to our own process if nobody on this host listens. */
struct sv_cm_path sv_gsi_path_to(struct sv_gsi *gsi, const struct sv_route *route,
				 const struct sv_address *destination);
/* Makes sure that we hear when the process at the end of a path ends. */
void sv_gsi_watch(struct sv_gsi *gsi, const struct sv_cm_path *path);
/* Says that this process takes requests. Returns 0 or an errno. */
int sv_gsi_become_passive(struct sv_gsi *gsi);

/* The addresses of a request that came along `route`: from its IP header, or else its GIDs. */
void sv_gsi_addresses(const struct sv_mad *request, const struct sv_route *route,
		      struct sv_address *source, struct sv_address *destination);

void sv_gsi_send(struct sv_cm *cm, const struct sv_cm_path *path, const uint8_t *datagram);
void sv_gsi_receive(struct sv_gsi *gsi, const struct sv_incoming *incoming);
void sv_gsi_peer_gone(struct sv_gsi *gsi, uint16_t slot);

/* Whether both find their peers, and hold their ports, among the same names. */
static inline bool sv_gsi_shares_names(const struct sv_gsi *a, const struct sv_gsi *b)
{
	return strcmp(a->engine->registry.prefix, b->engine->registry.prefix) == 0;
}

#endif
