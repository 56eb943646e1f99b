/* The requester: cuts the send queue's work requests into packets. */
#ifndef SV_TRANSPORT_REQUESTER_H
#define SV_TRANSPORT_REQUESTER_H

#include "device/qp.h"
#include "link/link.h"
#include "transport/window.h"

/* Small enough that the two copies through shared memory overlap and stay in cache. */
#define SV_LOCAL_BURST (32 * 1024)
/* What an XRC sender on this host keeps in flight, since its packets may have to wait in line. */
#define SV_XRC_FLIGHT (512 * 1024)

/* `wqe` is the one at sq.next, or NULL if all have been transmitted. */
bool sv_requester_next(enum sv_instance in, struct sv_qp *qp, struct sv_send_wqe *wqe,
		       struct sv_outgoing *outgoing);
void sv_requester_sent(enum sv_instance in, struct sv_qp *qp, const struct sv_send_wqe *wqe,
		       const struct sv_packet *packet);

static inline uint32_t sv_burst_size(const struct sv_qp *qp)
{
	return qp->window ? SV_MAX_BURST : SV_LOCAL_BURST;
}

/*
 * How many packets one READ request covers, a power of two. A WQE is cut at multiples of this from
 * its start, so a retried request is always the tail of one that the responder has seen.
 */
static inline uint32_t sv_read_span(const struct sv_qp *qp, const struct sv_send_wqe *wqe)
{
	return qp->window && wqe->opcode == IBV_WR_RDMA_READ ? 1U << wqe->read_shift
							     : SV_PSN_MASK + 1;
}

/* Who reads or writes a WQE's local buffers. */
static inline struct sv_accessor sv_wqe_accessor(const struct sv_qp *qp,
						 const struct sv_send_wqe *wqe, uint32_t rights,
						 const char *what)
{
	return (struct sv_accessor){
		.device = qp->device,
		.domain = wqe->flags & SV_SEND_INTERNAL ? qp->executor.receive_domain : qp->domain,
		.rights = SV_ACCESS_LOCAL | rights,
		.what = what,
	};
}

#endif
