/* Tag matching on arrival, and the rendezvous that the device carries out for a matched tag. */
#ifndef SV_TRANSPORT_TAG_MATCH_H
#define SV_TRANSPORT_TAG_MATCH_H

#include <infiniband/tm_types.h>

#include "transport/execute.h"

struct sv_rendezvous_header {
	struct ibv_tmh tmh;
	struct ibv_rvh rvh;
};

/* What a send WQE needs after its header to serve a rendezvous. */
#define SV_RENDEZVOUS_WQE_ROOM \
	(SV_MAX_TM_SGE * sizeof(struct ibv_sge) + sizeof(struct sv_rendezvous_header))

/*
 * Finds the buffer for the first packet of a SEND, and how many header bytes stay out of it.
 * NULL if nothing is left to do; the verdict then says how it went.
 */
const struct sv_recv_wqe *sv_tag_match(struct sv_executor *executor, const struct sv_packet *packet,
				       const uint8_t *payload, uint32_t *skip,
				       struct sv_verdict *verdict);

/* Adds the tag and flags to the last completion of an eager or unexpected message. */
void sv_tag_describe(const struct sv_executor *executor, struct sv_cqe *cqe);

/* An internal request has left the send queue. */
void sv_rendezvous_continue(struct sv_qp *qp, const struct sv_send_wqe *wqe,
			    enum ibv_wc_status status, enum sv_cause cause);

#endif
