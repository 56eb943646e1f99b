#include "check/regions.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "base/descriptor.h"
#include "base/witness.h"
#include "check/landings.h"
#include "check/sends.h"

/* Asking a witness takes tens of microseconds, so a busy region's is asked only so often. */
#define ASKING_INTERVAL (500 * SV_MICROSECOND)

enum {
	MOST_WITNESSES = 64, /* Each is a descriptor. The newest regions have them. */
	EAGER_ASKINGS = 32,
	MOST_NAMERS = 8,
};

struct region_watch {
	struct sv_mr *mr;
	struct sv_list node;
	struct sv_witness witness;
	uint32_t askings;
	uint64_t asked_at;
	/* The handles of the queues that have named it. With more than fit, any may have. */
	unsigned int namer_count;
	uint32_t namers[MOST_NAMERS];
};

void *sv_region_watch(struct sv_mr *mr)
{
	struct region_watch *watch = calloc(1, sizeof(*watch));

	if (watch) {
		watch->mr = mr;
		sv_list_init(&watch->node);
	}
	return watch;
}

static void dismiss(struct sv_checker *checker, struct region_watch *watch)
{
	if (!sv_list_is_linked(&watch->node))
		return;
	sv_witness_dismiss(&watch->witness);
	sv_list_remove(&watch->node);
	checker->witnessed_count--;
}

void sv_region_forget(struct sv_mr *mr)
{
	struct sv_checker *checker = mr->object.file->device->checker;

	dismiss(checker, mr->object.watch);
	sv_check_forget_landings(checker, NULL);
}

void sv_check_registration(struct sv_mr *mr)
{
	struct sv_checker *checker = mr->object.file->device->checker;
	struct region_watch *watch = mr->object.watch;

	dismiss(checker, watch);
	if (checker->witnessed_count == MOST_WITNESSES)
		dismiss(checker, sv_list_first(&checker->witnessed, struct region_watch, node));
	if (!mr->key.length || !sv_witness_take(&watch->witness, mr->key.host, mr->key.length))
		return;
	sv_list_append(&checker->witnessed, &watch->node);
	checker->witnessed_count++;
}

void sv_regions_dismiss_witnesses(struct sv_checker *checker)
{
	sv_list_for_each_safe(watch, &checker->witnessed, struct region_watch, node)
		dismiss(checker, watch);
}

void sv_regions_renew_witnesses(struct sv_checker *checker)
{
	int saved = errno;

	for (unsigned int left = checker->witnessed_count; left; left--)
		sv_check_registration(
			sv_list_first(&checker->witnessed, struct region_watch, node)->mr);
	errno = saved;
}

static void check_use(struct sv_mr *mr, const char *what, struct sv_origin origin)
{
	struct region_watch *watch = mr->object.watch;
	struct sv_device *device = mr->object.file->device;

	if (!sv_list_is_linked(&watch->node) ||
	    (watch->askings >= EAGER_ASKINGS && sv_now() - watch->asked_at < ASKING_INTERVAL))
		return;

	uintptr_t page = sv_witness_ask(&watch->witness);

	watch->askings += watch->askings < EAGER_ASKINGS;
	watch->asked_at = sv_now();
	if (!page)
		return;
	dismiss(device->checker, watch);
	sv_check_report(device, SV_FINDING_STALE_REGION,
			origin.stack ? SV_SITES({ "posted", origin }, sv_creation_of(&mr->object))
				     : SV_SITES(sv_creation_of(&mr->object)),
			"%s uses the %" PRIu64 "-byte region with key %#x, whose page at %#" PRIxPTR
			" has been unmapped or discarded since it was registered",
			what, mr->key.length, mr->key.value, page);
}

void sv_check_remote_use(const struct sv_key *key, const char *what)
{
	struct sv_mr *mr = NULL;

	if (key && key->kind == SV_KEY_REGION)
		mr = sv_container_of(key, struct sv_mr, key);
	else if (key && key->kind != SV_KEY_NULL_REGION)
		mr = sv_container_of(key, struct sv_mw, key)->mr;
	if (mr)
		check_use(mr, what, (struct sv_origin){ NULL });
}

static void add_namer(struct region_watch *watch, uint32_t handle)
{
	for (unsigned int i = 0; i < SV_MIN(watch->namer_count, MOST_NAMERS); i++)
		if (watch->namers[i] == handle)
			return;
	if (watch->namer_count < MOST_NAMERS)
		watch->namers[watch->namer_count] = handle;
	watch->namer_count += watch->namer_count <= MOST_NAMERS;
}

void sv_check_naming(struct sv_object *queue, const struct ibv_sge *list, uint32_t count,
		     struct sv_origin origin)
{
	for (const struct ibv_sge *sge = list; sge < list + count; sge++) {
		struct sv_key *key = sv_key_find_local(queue->file->device, sge->lkey);

		if (!key || key->kind != SV_KEY_REGION || !sge->length)
			continue;

		struct sv_mr *mr = sv_container_of(key, struct sv_mr, key);

		add_namer(mr->object.watch, queue->handle);
		check_use(mr, "a request", origin);
	}
}

static bool is_mapped(uintptr_t start, uint64_t length)
{
	uintptr_t page = start & -(uintptr_t)sysconf(_SC_PAGESIZE);

	/* An asynchronous msync() does nothing but look for holes. */
	return syscall(SYS_msync, page, start - page + length, MS_ASYNC) == 0 || errno != ENOMEM;
}

void sv_check_mapping(const struct sv_mr *mr)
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

static bool report_use(const struct sv_mr *mr, const char *kind, uint64_t wr_id,
		       const struct sv_object *queue, struct sv_origin origin)
{
	bool is_qp = queue->type == SV_OBJECT_QP;

	sv_check_report(queue->file->device, SV_FINDING_REGION_IN_USE,
			SV_SITES({ "deregistered", sv_check_caller(queue->file->device) },
				 { "posted", origin }, sv_creation_of(&mr->object)),
			"the region with key %#x is deregistered while %s %s of %s %#x, which uses "
			"it, is pending",
			mr->key.value, kind, SV_REQUEST_NAME(queue, wr_id), is_qp ? "qp" : "srq",
			is_qp ? sv_container_of(queue, struct sv_qp, object)->number
			      : queue->handle);
	return true;
}

static bool check_receives(const struct sv_mr *mr, const struct sv_object *owner,
			   const struct sv_recv_queue *queue)
{
	for (uint32_t index = queue->taken; index != queue->posted; index++) {
		const struct sv_recv_wqe *wqe = sv_recv_queue_at(queue, index);

		if (sv_sges_use_key(wqe->sge, wqe->sge_count, mr->key.lkey))
			return report_use(mr, "receive", wqe->wr_id, owner,
					  sv_check_origin_in_queue(owner, index));
	}
	return false;
}

/* A QP that has failed or was reset takes nothing from its queue or its SRQ. */
static bool is_live(const struct sv_qp *qp)
{
	return !qp->inherited && qp->state != IBV_QPS_RESET && qp->state != IBV_QPS_ERR;
}

static bool has_live_qp(const struct sv_srq *srq)
{
	sv_list_for_each(qp, &srq->object.file->objects[SV_OBJECT_QP], struct sv_qp, object.node)
		if (qp->srq == srq && is_live(qp))
			return true;
	return false;
}

static bool check_queue(const struct sv_mr *mr, const struct sv_object *queue)
{
	if (queue->type == SV_OBJECT_SRQ) {
		const struct sv_srq *srq = sv_container_of(queue, struct sv_srq, object);

		return has_live_qp(srq) && check_receives(mr, queue, &srq->queue);
	}

	const struct sv_qp *qp = sv_container_of(queue, struct sv_qp, object);
	uint32_t index;

	if (!is_live(qp))
		return false;
	if (sv_check_find_send_using(qp, mr->key.lkey, &index))
		return report_use(mr, "send", sv_send_queue_at(&qp->sq, index)->wr_id, queue,
				  sv_check_origin_of_send(qp, index));
	return check_receives(mr, queue, &qp->rq);
}

static bool check_queues(const struct sv_mr *mr, enum sv_object_type type)
{
	sv_list_for_each(queue, &mr->object.file->objects[type], struct sv_object, node)
		if (check_queue(mr, queue))
			return true;
	return false;
}

void sv_check_deregistration(const struct sv_mr *mr)
{
	const struct region_watch *watch = mr->object.watch;

	sv_check_mapping(mr);
	if (watch->namer_count > MOST_NAMERS) {
		if (!check_queues(mr, SV_OBJECT_QP))
			check_queues(mr, SV_OBJECT_SRQ);
		return;
	}
	for (unsigned int i = 0; i < watch->namer_count; i++) {
		const struct sv_object *queue =
			sv_table_find(&mr->object.file->device->objects, watch->namers[i]);

		if (queue && check_queue(mr, queue))
			return;
	}
}
