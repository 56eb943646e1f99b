#include "check/check.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/descriptor.h"
#include "check/sends.h"

#define for_each_object(item, file, type, list) \
	sv_list_for_each(item, &(file)->objects[list], type, object.node)

static bool watch_creation(struct sv_object *object)
{
	sv_origin_take(&object->file->device->checker->reporter.symbols, &object->origin);
	return true;
}

int sv_check_start(struct sv_device *const *devices, unsigned int count)
{
	struct sv_checker *checker = calloc(1, sizeof(*checker));

	if (!checker)
		return ENOMEM;
	sv_reporter_init(&checker->reporter);
	for (unsigned int i = 0; i < count; i++) {
		devices[i]->checker = checker;
		devices[i]->watch_creation = watch_creation;
	}
	return 0;
}

void sv_check_forked(struct sv_checker *checker)
{
	sv_reporter_forked(&checker->reporter);
	checker->forked = true;
}

/* Whether an earlier QP has brought this one's SRQ to the same CQ. */
static bool shares_counted_srq(const struct sv_qp *qp)
{
	for_each_object(other, qp->object.file, struct sv_qp, SV_OBJECT_QP)
		if (other->srq == qp->srq && other->recv_cq == qp->recv_cq)
			return other != qp;
	return false;
}

/*
 * Unsignaled sends count too, since an error flushes each of them with a completion. A program
 * sizes its CQ by the depths that it asks for, and seldom uses what rounding adds to them.
 */
static uint64_t demand_of(const struct sv_qp *qp, const struct sv_cq *cq)
{
	uint64_t sends = qp->send_cq == cq ? qp->asked_sends : 0;

	if (qp->recv_cq != cq)
		return sends;
	if (qp->srq)
		return sends +
		       (qp->srq->cq || shares_counted_srq(qp) ? 0 : qp->srq->asked_receives);
	/* A QP that never receives is often given one entry, since some NICs refuse none. */
	return sends + (sends && qp->asked_receives == 1 ? 0 : qp->asked_receives);
}

void sv_check_cq_size(struct sv_cq *cq)
{
	uint64_t demand = 0;

	if (!cq || cq->ignore_overrun || cq->found_small)
		return;
	for_each_object(qp, cq->object.file, struct sv_qp, SV_OBJECT_QP)
		demand += demand_of(qp, cq);
	for_each_object(srq, cq->object.file, struct sv_srq, SV_OBJECT_SRQ)
		demand += srq->cq == cq ? srq->asked_receives : 0;
	if (demand <= cq->capacity)
		return;
	cq->found_small = true;
	sv_check_report(
		cq->object.file->device, SV_FINDING_CQ_TOO_SMALL,
		SV_SITES(sv_creation_of(&cq->object)),
		"cq %u is too small: it has %u entries, and its queues can complete %" PRIu64
		" requests",
		cq->object.handle, cq->capacity, demand);
}

static bool is_mapped(uintptr_t start, uint64_t length)
{
	uintptr_t page = start & -(uintptr_t)sysconf(_SC_PAGESIZE);

	/* An asynchronous msync() does nothing but look for holes. */
	return syscall(SYS_msync, page, start - page + length, MS_ASYNC) == 0 || errno != ENOMEM;
}

static void check_mapping(const struct sv_mr *mr)
{
	const struct sv_key *key = &mr->key;

	if (mr->dm || key->kind != SV_KEY_REGION || (key->access & IBV_ACCESS_ON_DEMAND) ||
	    !key->length || is_mapped(key->host, key->length))
		return;
	sv_check_report(mr->object.file->device, SV_FINDING_UNMAPPED_REGION,
			SV_SITES(sv_creation_of(&mr->object)),
			"the %" PRIu64 "-byte region at %#" PRIxPTR
			" with key %#x was unmapped while it was registered",
			key->length, key->host, key->value);
}

static const struct sv_recv_wqe *receive_using(const struct sv_recv_queue *queue, uint32_t key)
{
	for (uint32_t index = queue->taken; index != queue->posted; index++) {
		const struct sv_recv_wqe *wqe = sv_recv_queue_at(queue, index);

		if (sv_sges_use_key(wqe->sge, wqe->sge_count, key))
			return wqe;
	}
	return NULL;
}

static bool check_requests(const struct sv_mr *mr, const struct sv_qp *qp)
{
	const struct sv_send_wqe *send = sv_check_send_using(qp, mr->key.value);
	const struct sv_recv_wqe *receive = NULL;

	/* A QP that has failed or was reset takes nothing from its SRQ. */
	if (!send && qp->state != IBV_QPS_RESET && qp->state != IBV_QPS_ERR)
		receive = receive_using(qp->srq ? &qp->srq->queue : &qp->rq, mr->key.value);
	if (send || receive)
		sv_check_report(mr->object.file->device, SV_FINDING_REGION_IN_USE,
				SV_SITES(sv_creation_of(&mr->object)),
				"the region with key %#x is deregistered while %s wr %" PRIu64
				" of qp %#x, which uses it, is pending",
				mr->key.value, send ? "send" : "receive",
				send ? send->wr_id : receive->wr_id, qp->number);
	return send || receive;
}

void sv_check_deregistration(const struct sv_mr *mr)
{
	check_mapping(mr);
	for_each_object(qp, mr->object.file, struct sv_qp, SV_OBJECT_QP)
		if (qp->domain == mr->key.domain && !qp->inherited && check_requests(mr, qp))
			return;
}

static void check_events(const struct sv_object *object, uint32_t number, uint32_t read,
			 uint32_t acknowledged, const char *kind)
{
	/* Some programs acknowledge more than they have read. */
	if ((int32_t)(read - acknowledged) > 0)
		sv_check_report(
			object->file->device, SV_FINDING_UNACKED_EVENTS,
			SV_SITES(sv_creation_of(object)),
			object->type == SV_OBJECT_QP
				? "qp %#x has unacknowledged %s events (%u) as its context closes"
			: object->type == SV_OBJECT_CQ
				? "cq %u has unacknowledged %s events (%u) as its context closes"
				: "srq %u has unacknowledged %s events (%u) as its context closes",
			number, kind, read - acknowledged);
}

static void check_all_events(const struct sv_file *file)
{
	for_each_object(qp, file, struct sv_qp, SV_OBJECT_QP)
		check_events(&qp->object, qp->number, qp->events_read, qp->ibv.events_completed,
			     "asynchronous");
	for_each_object(srq, file, struct sv_srq, SV_OBJECT_SRQ)
		check_events(&srq->object, srq->object.handle, srq->events_read,
			     srq->ibv.events_completed, "asynchronous");
	for_each_object(cq, file, struct sv_cq, SV_OBJECT_CQ) {
		check_events(&cq->object, cq->object.handle, cq->completion_events_read,
			     cq->ibv.comp_events_completed, "completion");
		check_events(&cq->object, cq->object.handle, cq->async_events_read,
			     cq->ibv.async_events_completed, "asynchronous");
	}
}

static void report_leak(const struct sv_object *first, unsigned int count)
{
	const char *type = sv_object_type_name(first->type);

	if (count == 1)
		sv_check_report(first->file->device, SV_FINDING_LEAK,
				SV_SITES(sv_creation_of(first)),
				"leak: one %s outlives its context", type);
	else
		sv_check_report(first->file->device, SV_FINDING_LEAK,
				SV_SITES(sv_creation_of(first)),
				"leak: %u of type %s outlive their context", count, type);
}

/* One line stands for a run of objects that were created at one place. */
static void check_leaks(const struct sv_list *objects)
{
	const struct sv_object *first = NULL;
	unsigned int count = 0;

	sv_list_for_each(object, objects, struct sv_object, node) {
		if (first && memcmp(&first->origin, &object->origin, sizeof(object->origin)) != 0) {
			report_leak(first, count);
			count = 0;
		}
		if (!count++)
			first = object;
	}
	if (first)
		report_leak(first, count);
}

static void check_all_mappings(const struct sv_file *file)
{
	if (file->device->checker->forked)
		return;
	for_each_object(mr, file, struct sv_mr, SV_OBJECT_MR)
		check_mapping(mr);
}

void sv_check_close(const struct sv_file *file)
{
	check_all_mappings(file);
	check_all_events(file);
	for (unsigned int type = 0; type < SV_OBJECT_TYPE_COUNT; type++)
		check_leaks(&file->objects[type]);
}

bool sv_check_exit(struct sv_device *device)
{
	sv_list_for_each(file, &device->files, struct sv_file, node)
		check_all_mappings(file);
	return device->checker->reporter.errors;
}
