#include "verbs/observer.h"

#include "check/connection.h"
#include "check/landings.h"
#include "check/sends.h"
#include "check/wakeup.h"
#include "engine/poll.h"
#include "explain/journal.h"
#include "strict/calls.h"
#include "strict/completions.h"
#include "strict/gates.h"
#include "strict/staging.h"

static void watch_arrival(struct sv_shard *shard, const struct sv_incoming *incoming)
{
	struct sv_device *device = shard->device;
	const struct sv_packet *packet = &incoming->packet;

	if (device->checker)
		sv_check_arrival(shard, incoming);
	if (device->strict && sv_packet_operation(packet) != SV_OPERATION_CONTROL)
		sv_staging_note_arrival(device, sv_qp_find(shard, packet->dest_qp), packet);
}

static bool land(const struct sv_landing *landing)
{
	struct sv_device *device = landing->device;

	if (device->strict)
		sv_staging_make_way(landing);
	for (unsigned int i = 0; device->checker && i < landing->count; i++)
		sv_check_before_landing(device, &landing->iov[i], landing);

	bool landed = sv_staging_land(landing);

	if (landed && device->checker)
		sv_check_after_landing(landing);
	return landed;
}

static bool apply_atomic(struct sv_qp *qp, const struct sv_packet *packet, void *word,
			 uint64_t *original)
{
	if (qp->device->checker)
		sv_check_before_landing(qp->device, &(struct iovec){ word, sizeof(*original) },
					NULL);
	return sv_gates_apply_atomic(qp, packet, word, original);
}

/* NULL if the entry is not of one of a living QP's two queues. */
static struct sv_qp *owner_of(const struct sv_cq *cq, const struct sv_cqe *cqe, bool *is_receive)
{
	struct sv_qp *qp = sv_qp_find(cq->placement.shard, cqe->wc.qp_num);

	if (!qp || !qp->executor.queue || !cqe->in_use)
		return NULL;
	*is_receive = cqe->in_use == &qp->executor.queue->in_use;
	return *is_receive || cqe->in_use == &qp->sq.in_use ? qp : NULL;
}

static bool complete(struct sv_cq *cq, struct sv_cqe *cqe, bool solicited)
{
	bool is_receive;
	struct sv_qp *qp = owner_of(cq, cqe, &is_receive);

	if (!qp)
		return true;
	qp->receives_completed += is_receive;
	return sv_completions_may_show(qp, cqe, is_receive, solicited);
}

struct sv_cqe sv_observer_take(struct sv_cq *cq)
{
	struct sv_cqe cqe = *sv_cq_take(cq);
	struct sv_device *device = cq->device;
	bool is_receive = false;
	struct sv_qp *qp = owner_of(cq, &cqe, &is_receive);

	if (qp)
		qp->receives_polled += is_receive;
	if (device->checker)
		sv_check_polling(cq);
	if (qp && device->checker) {
		sv_check_polled_sends(qp, is_receive);
		sv_check_polled_landings(qp);
	}
	if (qp)
		sv_staging_land_polled(qp);
	sv_completions_garble(cq, qp, &cqe.wc);
	return cqe;
}

void sv_observer_arm(struct sv_engine *engine, struct sv_cq *cq, enum sv_arming arming)
{
	sv_strict_before_arming(cq);
	sv_poll_arm(engine, cq, arming);
	sv_strict_after_arming(cq);
	if (cq->device->checker)
		sv_check_arming(cq);
}

int sv_observer_start(struct sv_process *process)
{
	static const struct sv_observer observer = {
		sv_gates_may_start,
		sv_gates_may_answer,
		sv_staging_may_acknowledge,
		land,
		apply_atomic,
		complete,
	};
	const struct sv_device *first = process->devices[0];
	int error = 0;

	if (!sv_device_has_hook(first, SV_HOOK_OBSERVER))
		return 0;
	for (unsigned int i = 0; i < process->device_count; i++)
		process->devices[i]->observer = &observer;
	process->watch_arrival = watch_arrival;
	if (first->config.quirks)
		error = sv_strict_start(process->devices, process->device_count);
	if (!error && first->config.check)
		error = sv_check_start(process->devices, process->device_count);
	if (first->checker && sv_journal_wants_calls(&first->log))
		process->fails_call = sv_check_fails_call;
	return error;
}
