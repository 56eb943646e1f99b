#include "strict/completions.h"

#include <inttypes.h>
#include <stdlib.h>

#include "check/check.h"
#include "check/landings.h"

#define GARBAGE_WORD (SV_GARBAGE * 0x01010101U)

struct held {
	struct sv_list node;
	struct sv_cqe cqe;
	bool solicited;
};

static void publish(struct sv_cq *cq, struct sv_list *list)
{
	while (!sv_list_is_empty(list)) {
		struct held *held = sv_container_of(sv_list_pop(list), struct held, node);
		struct sv_cqe *cqe = sv_cq_reserve(cq);

		if (cqe) {
			*cqe = held->cqe;
			sv_cq_publish(cq, cqe, held->solicited);
		}
		free(held);
	}
}

static void release(struct sv_strict_qp *state)
{
	publish(state->qp->recv_cq, &state->held[true]);
	publish(state->qp->send_cq, &state->held[false]);
	sv_timer_stop(&state->qp->shard->timers, &state->completion_timer);
	sv_list_remove(&state->node);
}

static void end_delay(struct sv_timer *timer)
{
	release(sv_container_of(timer, struct sv_strict_qp, completion_timer));
}

void sv_completions_init(struct sv_strict_qp *state)
{
	sv_list_init(&state->node);
	sv_list_init(&state->held[false]);
	sv_list_init(&state->held[true]);
	sv_timer_init(&state->completion_timer, end_delay);
}

void sv_completions_release_all(struct sv_strict *strict)
{
	sv_list_for_each_safe(state, &strict->holding, struct sv_strict_qp, node)
		release(state);
}

static uint64_t choose_delay(struct sv_qp *qp, const struct sv_cqe *cqe, bool is_receive)
{
	uint32_t number = is_receive ? qp->receives_completed : qp->sq.done;
	uint64_t late = sv_strict_delay(qp->device, SV_QUIRK_LATE_COMPLETION, qp->ordinal,
					2 * number + is_receive);
	uint64_t passed = is_receive || !qp->recv_cq || !sv_recv_queue_depth(qp->executor.queue)
				  ? 0
				  : sv_strict_delay(qp->device, SV_QUIRK_RECEIVE_PASSES_SEND,
						    qp->ordinal, number);

	if (passed)
		sv_strict_note_send(qp, SV_QUIRK_RECEIVE_PASSES_SEND, number - 1);
	if (late && is_receive)
		sv_strict_note(
			qp->device, SV_QUIRK_LATE_COMPLETION, sv_check_origin_of_receive(qp),
			"%s of qp @%u, a receive",
			SV_REQUEST_NAME(qp->srq ? &qp->srq->object : &qp->object, cqe->wc.wr_id),
			qp->ordinal);
	else if (late)
		sv_strict_note_send(qp, SV_QUIRK_LATE_COMPLETION, number - 1);
	return SV_MAX(late, passed);
}

bool sv_completions_may_show(struct sv_qp *qp, const struct sv_cqe *cqe, bool is_receive,
			     bool solicited)
{
	struct sv_strict_qp *state = qp->strict;

	/* An SRQ's must have shown by the time that LAST_WQE_REACHED does. */
	if (!state || !sv_qp_counts_polls(qp) || (is_receive && qp->srq))
		return true;

	struct sv_list *list = &state->held[is_receive];
	uint64_t delay = choose_delay(qp, cqe, is_receive);
	struct held *held = delay || !sv_list_is_empty(list) ? malloc(sizeof(*held)) : NULL;

	if (!held)
		return true;
	*held = (struct held){ .cqe = *cqe, .solicited = solicited };
	sv_list_append(list, &held->node);
	if (!sv_list_is_linked(&state->node)) {
		sv_list_append(&qp->device->strict->holding, &state->node);
		sv_timer_start(&qp->shard->timers, &state->completion_timer, delay);
	}
	return false;
}

static void garble_addresses(struct ibv_wc *wc)
{
	wc->src_qp = GARBAGE_WORD & SV_QPN_MASK;
	wc->pkey_index = (uint16_t)GARBAGE_WORD;
	wc->slid = (uint16_t)GARBAGE_WORD;
	wc->sl = SV_GARBAGE;
	wc->dlid_path_bits = SV_GARBAGE;
}

/* The opcode is mostly that of the other queue, as when a NIC leaves an earlier entry's there. */
static void garble_failure(struct ibv_wc *wc, uint64_t draw)
{
	if (draw % 4)
		wc->opcode = wc->opcode & IBV_WC_RECV ? IBV_WC_SEND : IBV_WC_RECV;
	wc->byte_len = GARBAGE_WORD;
	wc->imm_data = GARBAGE_WORD;
	wc->wc_flags = (unsigned int)(draw >> 8) & (IBV_WC_GRH | IBV_WC_WITH_IMM);
	garble_addresses(wc);
}

static void garble_unused(const struct sv_qp *qp, struct ibv_wc *wc)
{
	if (wc->opcode == IBV_WC_SEND || wc->opcode == IBV_WC_RDMA_WRITE ||
	    wc->opcode == IBV_WC_BIND_MW || wc->opcode == IBV_WC_LOCAL_INV)
		wc->byte_len = GARBAGE_WORD;
	if (!(wc->wc_flags & (IBV_WC_WITH_IMM | IBV_WC_WITH_INV)) || !(wc->opcode & IBV_WC_RECV))
		wc->imm_data = GARBAGE_WORD;
	if (!(wc->opcode & IBV_WC_RECV) || (qp && qp->type != IBV_QPT_UD))
		garble_addresses(wc);
}

void sv_completions_garble(struct sv_cq *cq, const struct sv_qp *qp, struct ibv_wc *wc)
{
	struct sv_device *device = cq->device;
	enum sv_quirk_id id = wc->status == IBV_WC_SUCCESS ? SV_QUIRK_UNUSED_WC_GARBAGE
							   : SV_QUIRK_FAILED_WC_GARBAGE;
	struct sv_origin origin = { NULL };

	if (!sv_has_quirk(&device->config, id))
		return;
	if (!(device->strict->noted & SV_QUIRK_BIT(id)))
		origin = sv_check_caller(device);
	sv_strict_note(device, id, origin, "the completion of wr %" PRIu64 " as it was polled",
		       wc->wr_id);
	if (id == SV_QUIRK_FAILED_WC_GARBAGE)
		garble_failure(wc,
			       sv_quirk_draw(id, device->config.seed, device->strict->failures++));
	else
		garble_unused(qp, wc);
}
