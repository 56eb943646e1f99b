#include "transport/completer.h"

#include "device/observer.h"
#include "explain/names.h"
#include "transport/completion.h"
#include "transport/requester.h"
#include "transport/retry.h"

static bool is_outstanding(const struct sv_requester *requester, uint32_t psn)
{
	return sv_psn_span(requester->unacked, psn) <
	       sv_psn_span(requester->unacked, requester->fresh);
}

/* Acknowledges `count` PSNs of the oldest WQE, and completes it if they were its last. */
static SV_INLINE void advance(enum sv_instance in, struct sv_qp *qp, const struct sv_send_wqe *wqe,
			      uint32_t count, bool completes)
{
	struct sv_requester *requester = &qp->requester;
	/* After a retry has begun, a late answer can overtake it. */
	bool overtakes =
		!sv_is_short(in) && count > sv_psn_span(requester->unacked, requester->next);

	requester->unacked = sv_psn_add(requester->unacked, count);
	if (sv_unlikely(overtakes))
		requester->next = requester->unacked;
	sv_retry_note_progress(qp);
	if (sv_window_in(in, qp))
		sv_window_acknowledged(qp, count, overtakes);
	if (completes)
		sv_complete_send(in, qp, wqe);
}

static SV_INLINE void offer_rest(struct sv_qp *qp)
{
	if (qp->sq.next != qp->sq.posted)
		sv_qp_wake(qp);
}

/*
 * Takes the next `due` PSNs, at least one, as received. If a response is still missing among them,
 * it was lost: begins a retry and returns false.
 */
static SV_INLINE bool acknowledge(enum sv_instance in, struct sv_qp *qp, uint32_t due)
{
	do {
		const struct sv_send_wqe *wqe = sv_oldest_wqe(qp);
		uint32_t left = sv_psn_span(qp->requester.unacked, wqe->psn + wqe->packets);

		if (sv_unlikely(sv_wqe_traits(wqe) & SV_WR_AWAITS_RESPONSE)) {
			sv_retry_after_implied_nak(qp);
			return false;
		}
		if (sv_unlikely(due < left)) {
			advance(in, qp, wqe, due, false);
			break;
		}
		advance(in, qp, wqe, left, true);
		due -= left;
	} while (sv_unlikely(due));
	offer_rest(qp);
	return true;
}

static SV_INLINE bool acknowledge_before(enum sv_instance in, struct sv_qp *qp, uint32_t psn)
{
	uint32_t due = sv_psn_span(qp->requester.unacked, psn);

	return sv_likely(!due) || acknowledge(in, qp, due);
}

static SV_COLD void fail_by_nak(struct sv_qp *qp, uint8_t syndrome)
{
	static const struct {
		enum ibv_wc_status status;
		const char *text;
	} naks[] = {
		{ IBV_WC_BAD_RESP_ERR, "with an unknown code" },
		{ IBV_WC_REM_INV_REQ_ERR,
		  "as invalid: a short receive, another MTU or no access flag" },
		{ IBV_WC_REM_ACCESS_ERR, "for its rkey, range or rights" },
		{ IBV_WC_REM_OP_ERR, "for a fault of its own, such as a receive's lkey" },
	};
	size_t code = syndrome > SV_SYNDROME_SEQUENCE && syndrome <= SV_SYNDROME_OPERATION
			      ? syndrome - SV_SYNDROME_SEQUENCE
			      : 0;
	struct sv_reason reason;
	struct sv_gid_text address;

	if (qp->peer_error)
		reason = *qp->peer_error;
	else
		sv_reason_set(&reason, SV_CAUSE_REMOTE_NAK, "qp %#x at %s refused the %s %s",
			      qp->attr.dest_qp_num, sv_gid_text(&qp->route.dgid, &address),
			      sv_wr_opcode_name(sv_oldest_wqe(qp)->opcode), naks[code].text);
	sv_qp_fail_send(qp, naks[code].status, &reason);
}

static SV_COLD void take_nak(struct sv_qp *qp, uint32_t psn, uint8_t syndrome)
{
	if (!acknowledge_before(SV_GENERAL, qp, psn))
		return;
	if ((syndrome & SV_SYNDROME_TYPE_MASK) == SV_SYNDROME_RNR)
		sv_retry_after_rnr_nak(qp, syndrome & ~SV_SYNDROME_TYPE_MASK);
	else if (syndrome == SV_SYNDROME_SEQUENCE)
		sv_retry_after_sequence_nak(qp);
	else
		fail_by_nak(qp, syndrome);
}

static SV_COLD void fail_response(struct sv_qp *qp, struct sv_packet response)
{
	const struct sv_packet *packet = &response;
	struct sv_reason reason;
	const struct sv_send_wqe *wqe = sv_oldest_wqe(qp);
	bool wrong_size = wqe->opcode == IBV_WR_RDMA_READ &&
			  sv_packet_operation(packet) == SV_OPERATION_READ_RESPONSE;

	sv_reason_set(&reason, wrong_size ? SV_CAUSE_MTU_MISMATCH : SV_CAUSE_BAD_RESPONSE,
		      "%s of %u bytes with path MTU %u was answered by %s of %u bytes",
		      sv_wr_opcode_name(wqe->opcode), wqe->length, 1U << qp->mtu_shift,
		      sv_opcode_name(packet->opcode),
		      sv_packet_count(packet) > 1 ? 1U << packet->mtu_shift : packet->length);
	sv_qp_fail_send(qp, IBV_WC_BAD_RESP_ERR, &reason);
}

static SV_INLINE bool place(enum sv_instance in, struct sv_qp *qp, const struct sv_send_wqe *wqe,
			    uint32_t offset, const void *data, uint32_t length)
{
	const char *what = wqe->opcode == IBV_WR_RDMA_READ ? "READ" : "an atomic's result";
	const struct sv_accessor who = sv_wqe_accessor(qp, wqe, IBV_ACCESS_LOCAL_WRITE, what);
	struct iovec iov[SV_MAX_SGE];
	struct sv_reason reason;
	int count = sv_key_map(SV_GENERAL, &who, wqe->sge, offset, length, iov, &reason);

	if (count >= 0 && sv_land(in, (struct sv_landing){ qp->device, qp, SV_LANDS_RESPONSE, iov,
							   (unsigned int)count, .data = data }))
		return true;
	if (count >= 0)
		sv_reason_set(&reason, SV_CAUSE_UNMAPPED,
			      "%s lands in registered memory that is no longer writable", what);
	sv_qp_fail_send(qp, IBV_WC_LOC_PROT_ERR, &reason);
	return false;
}

/* Whether a response, from byte `offset` of the WQE on, is of the kind and size that was asked. */
static bool answers(const struct sv_qp *qp, const struct sv_send_wqe *wqe, uint32_t offset,
		    const struct sv_packet *packet)
{
	uint32_t count = sv_packet_count(packet);
	uint32_t left = wqe->opcode == IBV_WR_RDMA_READ ? wqe->length - offset : 0;
	unsigned int traits = sv_wqe_traits(wqe);

	if (!(traits & SV_WR_AWAITS_RESPONSE))
		return false;
	if (sv_packet_operation(packet) == SV_OPERATION_ATOMIC_ACK)
		return traits & SV_WR_IS_ATOMIC;
	return !(traits & SV_WR_IS_ATOMIC) && (count == 1 || packet->mtu_shift == qp->mtu_shift) &&
	       packet->length == SV_MIN(left, count << qp->mtu_shift) &&
	       is_outstanding(&qp->requester, sv_psn_add(packet->psn, count - 1));
}

static SV_INLINE void take_response(enum sv_instance in, struct sv_qp *qp,
				    const struct sv_packet *packet, const uint8_t *payload)
{
	if (!acknowledge_before(in, qp, packet->psn))
		return;

	const struct sv_send_wqe *wqe = sv_oldest_wqe(qp);
	uint32_t index = sv_psn_span(wqe->psn, packet->psn);
	uint32_t offset = index << qp->mtu_shift;
	uint32_t end = index + sv_packet_count(packet);

	if (sv_unlikely(!answers(qp, wqe, offset, packet))) {
		fail_response(qp, *packet);
		return;
	}
	if (sv_operation_in(in, packet) == SV_OPERATION_ATOMIC_ACK
		    ? !place(in, qp, wqe, 0, &packet->swap_add, sizeof(packet->swap_add))
		    : !place(in, qp, wqe, offset, payload, packet->length))
		return;
	/* None is awaited if this answers a request from before a retry. */
	if ((end == wqe->packets || !(end & (sv_read_span(qp, wqe) - 1))) && qp->requester.awaited)
		qp->requester.awaited--;
	advance(in, qp, wqe, end - index, end == wqe->packets);
	offer_rest(qp);
}

/* A repeated burst can reach from what is acknowledged into what is not. */
static SV_COLD void take_stale(struct sv_qp *qp, const struct sv_incoming *incoming)
{
	const struct sv_packet *packet = &incoming->packet;
	uint32_t count = sv_packet_count(packet);
	uint32_t old = sv_psn_span(packet->psn, qp->requester.unacked);

	if (old >= count || !is_outstanding(&qp->requester, qp->requester.unacked)) {
		sv_count(qp->shard, SV_COUNTER_STALE_RESPONSE);
		return;
	}

	const struct sv_packet rest = sv_packet_slice(packet, old, count - old);

	take_response(SV_GENERAL, qp, &rest, incoming->payload + (old << packet->mtu_shift));
}

bool sv_completer_expects(const struct sv_qp *qp, const struct sv_packet *packet)
{
	const struct sv_requester *requester = &qp->requester;

	return sv_psn_span(requester->unacked, packet->psn) <
	       sv_psn_span(requester->unacked, requester->next);
}

void sv_completer_receive(enum sv_instance in, struct sv_qp *qp, const struct sv_incoming *incoming)
{
	const struct sv_packet *packet = &incoming->packet;

	if (!sv_is_short(in) && sv_unlikely(!is_outstanding(&qp->requester, packet->psn)))
		take_stale(qp, incoming);
	else if (sv_operation_in(in, packet) != SV_OPERATION_ACK)
		take_response(in, qp, packet, incoming->payload);
	else if (sv_likely(!(packet->syndrome & SV_SYNDROME_TYPE_MASK)))
		acknowledge(in, qp, sv_psn_span(qp->requester.unacked, packet->psn) + 1);
	else
		take_nak(qp, packet->psn, packet->syndrome);
}
