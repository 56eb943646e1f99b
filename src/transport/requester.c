#include "transport/requester.h"

#include "device/observer.h"
#include "explain/names.h"
#include "transport/completion.h"
#include "transport/retry.h"
#include "transport/state.h"

enum {
	HALF_OF_PSN_SPACE = 1 << 23,
	ATOMIC_SIZE = 8
};
#define QKEY_OF_THE_QP 0x80000000U

/*
 * Completions keep their order, so a request that cannot be sent fails only once it is the oldest.
 * Until then it holds up the queue, and is tried again whenever something is acknowledged.
 */
static SV_COLD bool fail_in_turn(struct sv_qp *qp, enum ibv_wc_status status,
				 const struct sv_reason *reason)
{
	if (qp->sq.next == qp->sq.done)
		sv_qp_fail_send(qp, status, reason);
	return false;
}

static SV_COLD bool fail_fault(struct sv_qp *qp, const struct sv_send_wqe *wqe)
{
	struct sv_reason reason;

	sv_reason_set(&reason, SV_CAUSE_UNMAPPED,
		      "%s reads registered memory that is no longer mapped",
		      sv_wr_opcode_name(wqe->opcode));
	return fail_in_turn(qp, IBV_WC_LOC_PROT_ERR, &reason);
}

static SV_COLD bool fail_length(struct sv_qp *qp, const struct sv_send_wqe *wqe, uint32_t limit)
{
	const char *name = sv_wr_opcode_name(wqe->opcode);
	struct sv_reason reason;

	if (sv_wqe_traits(wqe) & SV_WR_IS_ATOMIC)
		sv_reason_set(&reason, SV_CAUSE_ATOMIC_LENGTH,
			      "%s has %u bytes of buffer, and needs 8", name, wqe->length);
	else
		sv_reason_set(&reason, SV_CAUSE_MESSAGE_TOO_LONG, "%s has %u bytes, and %s is %u",
			      name, wqe->length,
			      qp->service == SV_SERVICE_UD ? "the MTU" : "max_msg_sz", limit);
	return fail_in_turn(qp, IBV_WC_LOC_LEN_ERR, &reason);
}

static bool run_local(const struct sv_qp *qp, const struct sv_send_wqe *wqe,
		      struct sv_reason *reason)
{
	struct sv_accessor who = sv_wqe_accessor(qp, wqe, 0, "LOCAL_INV");

	who.qp_number = qp->number;
	/* Requests to an XRC window come through some receive QP, never through this one. */
	if (wqe->opcode == IBV_WR_BIND_MW)
		return sv_mw_bind(&who, qp->service == SV_SERVICE_XRC ? 0 : qp->number,
				  qp->object.file, &wqe->bind, reason);

	struct sv_mw *mw = sv_mw_to_invalidate(&who, wqe->immediate, reason);

	if (mw)
		sv_mw_unbind(mw);
	return mw;
}

/* A bind or an invalidation waits for all earlier requests, as if fenced. */
static SV_COLD void do_local(struct sv_qp *qp, const struct sv_send_wqe *wqe)
{
	struct sv_reason reason;

	if (qp->sq.next != qp->sq.done) {
		/* The key goes now, and the request completes in its turn. */
		if (wqe->opcode == IBV_WR_LOCAL_INV && !(wqe->flags & IBV_SEND_FENCE) &&
		    sv_has_quirk(&qp->device->config, SV_QUIRK_INVALIDATE_PASSES))
			run_local(qp, wqe, &reason);
		return;
	}
	if (!run_local(qp, wqe, &reason)) {
		sv_qp_fail_send(qp, IBV_WC_MW_BIND_ERR, &reason);
		return;
	}
	qp->sq.started++;
	qp->sq.next++;
	sv_complete_send(SV_GENERAL, qp, wqe);
	sv_qp_wake(qp);
}

/* Checks the WQE's length, and cuts an atomic's. False if it has failed, or is to. */
static bool check_length(struct sv_qp *qp, struct sv_send_wqe *wqe)
{
	uint32_t limit = qp->service == SV_SERVICE_UD
				 ? 1U << sv_mtu_shift(qp->device->port.active_mtu)
				 : qp->device->config.port.max_msg_sz;

	if (sv_wqe_traits(wqe) & SV_WR_IS_ATOMIC) {
		if (sv_unlikely(wqe->length < ATOMIC_SIZE))
			return fail_length(qp, wqe, limit);
		/* The result takes the start of a longer buffer. */
		wqe->length = ATOMIC_SIZE;
	} else if (sv_unlikely(wqe->length > limit && wqe->opcode != SV_WR_FLUSH)) {
		return fail_length(qp, wqe, limit);
	}
	return true;
}

/* Gives the WQE its PSNs. False if there is nothing to transmit for it now. */
static SV_INLINE bool start(enum sv_instance in, struct sv_qp *qp, struct sv_send_wqe *wqe)
{
	struct sv_requester *requester = &qp->requester;
	uint32_t packets = 1;

	if ((!sv_is_short(in) && qp->state != IBV_QPS_RTS) ||
	    ((wqe->flags & IBV_SEND_FENCE) && requester->awaited))
		return false;
	if (sv_has_hook_in(in, qp->device, SV_HOOK_OBSERVER) &&
	    !qp->device->observer->may_start(qp, wqe))
		return false;
	if (sv_unlikely(sv_wqe_info_in(in, wqe)->traits & SV_WR_IS_LOCAL)) {
		do_local(qp, wqe);
		return false;
	}
	if (!sv_is_short(in)) {
		if (!check_length(qp, wqe))
			return false;
		if (qp->service != SV_SERVICE_UD && wqe->opcode != SV_WR_FLUSH)
			packets = sv_packets_for(wqe->length, qp->mtu_shift);
	}
	if (sv_psn_span(requester->unacked, requester->assigned) + packets > HALF_OF_PSN_SPACE)
		return false;
	wqe->packets = packets;
	if (sv_window_in(in, qp) && wqe->opcode == IBV_WR_RDMA_READ)
		wqe->read_shift = (uint8_t)sv_window_read_shift(qp, packets);
	wqe->psn = requester->assigned;
	requester->assigned = sv_psn_add(wqe->psn, packets);
	qp->sq.started++;
	return true;
}

static SV_INLINE bool gather(enum sv_instance in, struct sv_qp *qp, struct sv_send_wqe *wqe,
			     uint32_t offset, struct sv_outgoing *outgoing)
{
	uint32_t length = outgoing->packet.length;

	outgoing->iov[0].iov_len = length;
	outgoing->iov_count = 1;
	if (wqe->flags & IBV_SEND_INLINE) {
		outgoing->iov[0].iov_base = (uint8_t *)wqe->sge + offset;
		return true;
	}

	const struct sv_accessor who = sv_wqe_accessor(
		qp, wqe, 0, sv_wqe_info_in(in, wqe)->traits & SV_WR_HAS_TARGET ? "WRITE" : "SEND");
	struct sv_reason reason;
	int count = sv_key_map(in, &who, wqe->sge, offset, length, outgoing->iov, &reason);

	if (sv_unlikely(count < 0)) {
		fail_in_turn(qp, IBV_WC_LOC_PROT_ERR, &reason);
		return false;
	}
	outgoing->iov_count = (unsigned int)count;
	outgoing->may_fault = true;
	return true;
}

static void address_datagram(const struct sv_qp *qp, const struct sv_send_wqe *wqe,
			     struct sv_outgoing *outgoing)
{
	outgoing->route = &wqe->ud.route;
	outgoing->packet.dest_qp = wqe->ud.qp_number;
	outgoing->packet.qkey = wqe->ud.qkey & QKEY_OF_THE_QP ? qp->attr.qkey : wqe->ud.qkey;
	outgoing->packet.src_qp = qp->number;
}

/* How many of a WQE's packets have been transmitted. */
static SV_INLINE uint32_t packets_sent(enum sv_instance in, const struct sv_qp *qp,
				       const struct sv_send_wqe *wqe)
{
	return sv_is_short(in) ? 0 : sv_psn_span(wqe->psn, qp->requester.next);
}

/* A SEND or a WRITE. */
static SV_INLINE bool next_data(enum sv_instance in, struct sv_qp *qp, struct sv_send_wqe *wqe,
				uint32_t room, struct sv_outgoing *outgoing)
{
	const struct sv_wr_info *info = sv_wqe_info_in(in, wqe);
	struct sv_packet *packet = &outgoing->packet;
	uint32_t offset = packets_sent(in, qp, wqe) << qp->mtu_shift;
	uint32_t most = SV_MIN(room, sv_burst_size(qp)) >> qp->mtu_shift << qp->mtu_shift;
	bool last = sv_is_short(in) || wqe->length - offset <= most;

	packet->opcode = sv_service_in(in, qp) | sv_message_opcodes[info->wire][!offset][last];
	packet->length = last ? wqe->length - offset : most;
	packet->immediate = wqe->immediate;
	if (last && (wqe->flags & IBV_SEND_SOLICITED))
		packet->flags |= SV_PACKET_SOLICITED;
	if (sv_is_reliable_in(in, qp) &&
	    (last || !qp->window || sv_window_wants_ack(qp, packet->length)))
		packet->flags |= SV_PACKET_ACK_REQUEST;
	if (sv_service_in(in, qp) == SV_SERVICE_UD) {
		address_datagram(qp, wqe, outgoing);
	} else if (info->traits & SV_WR_HAS_TARGET) {
		packet->va = wqe->remote.address;
		packet->rkey = wqe->remote.rkey;
		packet->dma_length = wqe->length;
	}
	return gather(in, qp, wqe, offset, outgoing);
}

/* The PSNs that the next request of a WQE that awaits a response will take. */
static SV_INLINE uint32_t request_span(enum sv_instance in, const struct sv_qp *qp,
				       const struct sv_send_wqe *wqe)
{
	uint32_t index = packets_sent(in, qp, wqe);

	if (sv_is_short(in))
		return 1;
	return SV_MIN(wqe->packets - index,
		      sv_read_span(qp, wqe) - (index & (sv_read_span(qp, wqe) - 1)));
}

/* A READ, an atomic, a FLUSH or an ATOMIC WRITE. */
static SV_INLINE bool next_request(enum sv_instance in, struct sv_qp *qp, struct sv_send_wqe *wqe,
				   struct sv_outgoing *outgoing)
{
	struct sv_packet *packet = &outgoing->packet;
	uint32_t offset = packets_sent(in, qp, wqe) << qp->mtu_shift;
	unsigned int opcode = sv_wr_opcode_in(in, wqe->opcode);

	packet->opcode = sv_service_in(in, qp) | sv_wr_infos[opcode].wire;
	packet->flags = SV_PACKET_ACK_REQUEST;
	packet->va = wqe->remote.address + offset;
	packet->rkey = wqe->remote.rkey;
	packet->dma_length = wqe->length - offset;
	packet->swap_add = wqe->remote.swap_add;
	packet->compare = wqe->remote.compare;
	packet->flush = wqe->flush;
	if (opcode == IBV_WR_RDMA_READ)
		packet->dma_length =
			SV_MIN(packet->dma_length, request_span(in, qp, wqe) << qp->mtu_shift);
	if (opcode != SV_WR_ATOMIC_WRITE)
		return true;
	packet->length = wqe->length;
	return gather(in, qp, wqe, 0, outgoing);
}

static SV_INLINE bool awaits_response(enum sv_instance in, const struct sv_send_wqe *wqe)
{
	return sv_wqe_info_in(in, wqe)->traits & SV_WR_AWAITS_RESPONSE;
}

/* Whether the queue's limits let the next WQE transmit. Starts it if it is new. */
static SV_INLINE bool may_transmit(enum sv_instance in, struct sv_qp *qp, struct sv_send_wqe *wqe)
{
	if (qp->requester.in_rnr_wait)
		return false;
	if ((sv_is_short(in) || qp->sq.next == qp->sq.started) && !start(in, qp, wqe))
		return false;
	if (!sv_is_short(in) && sv_unlikely(qp->requester.faulted))
		return fail_fault(qp, wqe);
	/* NICs treat a max_rd_atomic of 0 as 1. */
	return !awaits_response(in, wqe) ||
	       qp->requester.awaited < SV_MAX(qp->attr.max_rd_atomic, 1U);
}

static SV_INLINE uint32_t room_for(enum sv_instance in, struct sv_qp *qp,
				   const struct sv_send_wqe *wqe)
{
	const struct sv_requester *requester = &qp->requester;

	if (sv_window_in(in, qp)) {
		uint32_t packets = awaits_response(in, wqe) ? request_span(in, qp, wqe) : 1;

		return sv_window_room(qp, packets << qp->mtu_shift,
				      wqe->length - (packets_sent(in, qp, wqe) << qp->mtu_shift));
	}
	if (sv_service_in(in, qp) == SV_SERVICE_XRC &&
	    sv_psn_span(requester->unacked, requester->next) >= (uint32_t)SV_XRC_FLIGHT >>
		    qp->mtu_shift)
		return 0;
	return UINT32_MAX;
}

bool sv_requester_next(enum sv_instance in, struct sv_qp *qp, struct sv_send_wqe *wqe,
		       struct sv_outgoing *outgoing)
{
	if ((sv_is_short(in) || wqe) && may_transmit(in, qp, wqe)) {
		uint32_t room = room_for(in, qp, wqe);

		if (!room)
			return false;
		outgoing->packet.psn = qp->requester.next;
		outgoing->packet.srq_number = wqe->srq_number;
		if (awaits_response(in, wqe) ? next_request(in, qp, wqe, outgoing)
					     : next_data(in, qp, wqe, room, outgoing))
			return true;
	}
	if (sv_window_in(in, qp))
		sv_window_end_turn(qp);
	return false;
}

void sv_requester_sent(enum sv_instance in, struct sv_qp *qp, const struct sv_send_wqe *wqe,
		       const struct sv_packet *packet)
{
	struct sv_requester *requester = &qp->requester;
	bool awaits = awaits_response(in, wqe);
	uint32_t first = requester->next;
	uint32_t count = awaits ? request_span(in, qp, wqe) : sv_packet_count(packet);
	bool is_fresh = first == requester->fresh;

	requester->next = sv_psn_add(first, count);
	requester->awaited += awaits;

	bool finished = sv_is_short(in) || requester->next == sv_psn_add(wqe->psn, wqe->packets);

	qp->sq.next += finished;
	if (!sv_is_reliable_in(in, qp)) {
		requester->unacked = requester->next;
		requester->fresh = requester->next;
		if (finished)
			sv_complete_send(in, qp, wqe);
		return;
	}
	if (sv_is_short(in) || sv_psn_span(requester->unacked, requester->next) >
				       sv_psn_span(requester->unacked, requester->fresh))
		requester->fresh = requester->next;
	if (sv_window_in(in, qp))
		sv_window_sent(qp, packet, count, is_fresh);
	if (!requester->timer.running)
		sv_retry_start_timer(qp);
}
