/* Executes requests on this process's XRC SRQs, for a receive QP here or in another process. */
#ifndef SV_TRANSPORT_XRC_H
#define SV_TRANSPORT_XRC_H

#include "transport/execute.h"

/* The most READ data that one verdict carries; a multiple of every MTU. */
#define SV_XRC_FETCH_SIZE (32 * 1024)

/* NULL unless the SRQ exists and is in the domain. */
struct sv_srq *sv_xrc_find(const struct sv_shard *shard, struct sv_xrcd_id xrcd, uint32_t number);

void sv_xrc_execute(struct sv_shard *shard, struct sv_xrcd_id xrcd, uint32_t qp_number,
		    const struct sv_packet *packet, const uint8_t *payload,
		    struct sv_verdict *verdict);
/* Flushes the receive of a message that a QP had begun. */
void sv_xrc_abort(struct sv_shard *shard, uint32_t srq_number, uint32_t qp_number);

/* The same two, asked by another process. */
void sv_xrc_serve(struct sv_shard *shard, const struct sv_incoming *incoming);
void sv_xrc_take_abort(struct sv_shard *shard, const struct sv_incoming *incoming);

void sv_xrc_peer_gone(struct sv_shard *shard, uint16_t slot);
/* Frees the executors of an SRQ that is being destroyed. */
void sv_xrc_release(struct sv_srq *srq);

#endif
