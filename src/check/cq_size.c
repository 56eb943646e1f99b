#include "check/cq_size.h"

#include <inttypes.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

/* The QPs that bring one SRQ's receives to one CQ, where those count once. */
struct srq_use {
	const void *pair[2];
	uint32_t qps;
	uint32_t receives;
};

static uint64_t *demand_on(const struct sv_cq *cq)
{
	return &((struct sv_cq_watch *)cq->object.watch)->demand;
}

static int compare_uses(const void *a, const void *b)
{
	return memcmp(a, b, sizeof(((struct srq_use *)NULL)->pair));
}

static void count_srq_use(const struct sv_qp *qp, int change)
{
	void **tree = &qp->device->checker->srq_uses;
	const struct srq_use wanted = { { qp->srq, qp->recv_cq }, 0, qp->srq->asked_receives };
	struct srq_use **found = tfind(&wanted, tree, compare_uses);
	struct srq_use *use = found ? *found : NULL;

	if (!use && change > 0 && (use = malloc(sizeof(*use)))) {
		*use = wanted;
		if (!tsearch(use, tree, compare_uses)) {
			free(use);
			return;
		}
		*demand_on(qp->recv_cq) += use->receives;
	}
	if (!use || (use->qps += (uint32_t)change))
		return;
	*demand_on(qp->recv_cq) -= use->receives;
	tdelete(use, tree, compare_uses);
	free(use);
}

/*
 * Unsignaled sends count too, since an error flushes each of them with a completion. A program
 * sizes its CQ by the depths that it asks for, and seldom uses what rounding adds to them.
 */
static void count_qp(const struct sv_qp *qp, int change)
{
	/* A QP that never receives is often given one entry, since some NICs refuse none. */
	bool is_token = qp->asked_receives == 1 && qp->asked_sends && qp->send_cq == qp->recv_cq;

	*demand_on(qp->send_cq) += (uint64_t)((int64_t)change * qp->asked_sends);
	if (qp->srq && !qp->srq->cq)
		count_srq_use(qp, change);
	else if (qp->recv_cq && !is_token)
		*demand_on(qp->recv_cq) += (uint64_t)((int64_t)change * qp->asked_receives);
}

void sv_check_count_qp(struct sv_qp *qp)
{
	if (qp->is_handle)
		return;
	((struct sv_queue_watch *)qp->object.watch)->is_counted = true;
	count_qp(qp, 1);
	sv_check_cq_size(qp->send_cq);
	if (qp->recv_cq)
		sv_check_cq_size(qp->recv_cq);
}

void sv_check_count_srq(struct sv_srq *srq)
{
	struct sv_queue_watch *watch = srq->object.watch;

	if (!srq->cq)
		return;
	watch->is_counted = true;
	watch->counted_receives = srq->asked_receives;
	*demand_on(srq->cq) += watch->counted_receives;
}

void sv_check_uncount(struct sv_object *object)
{
	const struct sv_queue_watch *watch = object->watch;

	if (watch->is_counted && object->type == SV_OBJECT_QP)
		count_qp(sv_container_of(object, struct sv_qp, object), -1);
	else if (watch->is_counted)
		*demand_on(sv_container_of(object, struct sv_srq, object)->cq) -=
			watch->counted_receives;
}

void sv_check_cq_size(struct sv_cq *cq)
{
	struct sv_cq_watch *watch = cq->object.watch;

	if (cq->ignore_overrun || watch->found_small || watch->demand <= cq->capacity)
		return;
	watch->found_small = true;
	sv_check_report(
		cq->device, SV_FINDING_CQ_TOO_SMALL, SV_SITES(sv_creation_of(&cq->object)),
		"cq %u is too small: it has %u entries, and its queues can complete %" PRIu64
		" requests",
		cq->object.handle, cq->capacity, watch->demand);
}
