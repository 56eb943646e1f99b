#include "check/landings.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "check/regions.h"
#include "check/sends.h"

/* Every write of the device is held against all the records, so there are few, of little. */
enum {
	MOST_RECORDS = 64,
	MOST_BEFORE_POSTED_RECEIVES = 32, /* The rest are for what has landed. */
	SAMPLE_SIZE = 256
};

/* How the first bytes of a buffer were left, by the program's post or by the device. */
struct record {
	struct sv_list node;
	struct sv_qp *qp;
	enum sv_landing_kind kind;
	uint32_t index;
	struct sv_origin origin;
	bool has_landed;
	struct iovec place;
	uint8_t bytes[SAMPLE_SIZE];
};

struct sv_origin sv_check_origin_in_queue(const struct sv_object *owner, uint32_t index)
{
	const struct sv_queue_watch *watch = owner->watch;

	return watch->receives.list ? watch->receives.list[index & watch->receives.mask]
				    : (struct sv_origin){ NULL };
}

struct sv_origin sv_check_origin_of_receive(const struct sv_qp *qp)
{
	const struct sv_queue_watch *watch = qp->object.watch;

	return watch ? watch->receiving : (struct sv_origin){ NULL };
}

void sv_check_receiving(struct sv_qp *qp)
{
	const struct sv_recv_queue *queue = qp->executor.queue;
	const struct sv_recv_wqe *wqe = sv_recv_queue_at(queue, queue->taken);

	((struct sv_queue_watch *)qp->object.watch)->receiving =
		sv_check_origin_in_queue(qp->srq ? &qp->srq->object : &qp->object, queue->taken);
	if (wqe->sge_count)
		sv_check_remote_use(sv_key_find_local(qp->device, wqe->sge->lkey), "a receive");
}

static void drop(struct sv_checker *checker, struct record *record)
{
	sv_list_remove(&record->node);
	checker->landing_count--;
	free(record);
}

void sv_check_forget_landings(struct sv_checker *checker, const struct sv_qp *qp)
{
	sv_list_for_each_safe(record, &checker->landings, struct record, node)
		if (!qp || record->qp == qp)
			drop(checker, record);
}

static void add(struct record wanted)
{
	struct sv_checker *checker = wanted.qp->device->checker;
	struct record *record;

	wanted.place.iov_len = SV_MIN(wanted.place.iov_len, SAMPLE_SIZE);
	if (!wanted.place.iov_len || wanted.place.iov_base == SV_IOV_VOID ||
	    !sv_guard_copy(wanted.bytes, wanted.place.iov_base, wanted.place.iov_len))
		return;
	record = malloc(sizeof(*record));
	if (!record)
		return;
	*record = wanted;
	if (checker->landing_count == MOST_RECORDS)
		drop(checker, sv_list_first(&checker->landings, struct record, node));
	sv_list_append(&checker->landings, &record->node);
	checker->landing_count++;
}

/* Many programs post before they connect, and clear their buffers while nothing can arrive. */
static void add_receive(struct sv_qp *qp, uint32_t index, struct sv_origin origin)
{
	const struct sv_recv_wqe *wqe = sv_recv_queue_at(&qp->rq, index);
	const struct sv_key *key =
		wqe->sge_count ? sv_key_find_local(qp->device, wqe->sge->lkey) : NULL;
	uint32_t ahead = qp->rq.in_use - (qp->rq.posted - index);

	if (key && qp->state != IBV_QPS_INIT && sv_qp_counts_polls(qp) &&
	    sv_key_covers(key, wqe->sge->addr, wqe->sge->length) &&
	    qp->device->checker->landing_count < MOST_BEFORE_POSTED_RECEIVES)
		add((struct record){
			.qp = qp,
			.kind = SV_LANDS_RECEIVE,
			.index = qp->receives_polled + ahead,
			.origin = origin,
			.place = { sv_key_memory(key, wqe->sge->addr), wqe->sge->length } });
}

void sv_check_posted_receives(struct sv_object *owner, const struct sv_recv_queue *queue,
			      uint32_t first)
{
	struct sv_receive_origins *origins = &((struct sv_queue_watch *)owner->watch)->receives;
	struct sv_origin origin = sv_check_caller(owner->file->device);

	if (!origins->list || origins->mask != queue->mask) {
		free(origins->list);
		*origins = (struct sv_receive_origins){ queue->mask, calloc((size_t)queue->mask + 1,
									    sizeof(origin)) };
	}
	for (uint32_t index = first; index != queue->posted; index++) {
		const struct sv_recv_wqe *wqe = sv_recv_queue_at(queue, index);

		if (origins->list)
			origins->list[index & origins->mask] = origin;
		sv_check_naming(owner, wqe->sge, wqe->sge_count, origin);
		if (owner->type == SV_OBJECT_QP)
			add_receive(sv_container_of(owner, struct sv_qp, object), index, origin);
	}
}

void sv_check_posted_read(struct sv_qp *qp, uint32_t index)
{
	const struct sv_send_wqe *wqe = sv_send_queue_at(&qp->sq, index);
	const struct sv_key *key =
		wqe->sge_count ? sv_key_find_local(qp->device, wqe->sge->lkey) : NULL;
	uint32_t length =
		key && wqe->opcode == IBV_WR_RDMA_READ ? wqe->sge->length : sizeof(uint64_t);

	if (key && sv_qp_counts_polls(qp) && sv_key_covers(key, wqe->sge->addr, length))
		add((struct record){ .qp = qp,
				     .kind = SV_LANDS_RESPONSE,
				     .index = index,
				     .origin = sv_check_origin_of_send(qp, index),
				     .place = { sv_key_memory(key, wqe->sge->addr), length } });
}

static void verify(const struct record *record)
{
	struct sv_qp *qp = record->qp;
	uint8_t now[SAMPLE_SIZE];

	if (qp->state == IBV_QPS_ERR ||
	    !sv_guard_copy(now, record->place.iov_base, record->place.iov_len) ||
	    memcmp(now, record->bytes, record->place.iov_len) == 0)
		return;
	sv_check_report(
		qp->device, SV_FINDING_DESTINATION_CHANGED, SV_SITES({ "posted", record->origin }),
		"qp %#x: the buffer of %s, at %p, was written to before its completion was polled",
		qp->number, record->kind == SV_LANDS_RECEIVE ? "a receive" : "a READ or an atomic",
		record->place.iov_base);
}

/* Many programs let equal messages, whose contents do not matter, share a buffer. */
static void check_overwriting(const struct record *record, const struct sv_landing *landing)
{
	if (!record->has_landed || record->kind != SV_LANDS_RECEIVE ||
	    landing->kind != SV_LANDS_RECEIVE || landing->device->strict ||
	    landing->iov->iov_base != record->place.iov_base || record->qp->type == IBV_QPT_UD ||
	    memcmp(landing->data, record->bytes,
		   SV_MIN(landing->iov->iov_len, record->place.iov_len)) == 0)
		return;
	sv_check_report(
		landing->device, SV_FINDING_MESSAGE_OVERWRITTEN,
		SV_SITES({ "posted", record->origin }),
		"qp %#x: another message landed at %p, on one whose completion had not been polled",
		record->qp->number, record->place.iov_base);
}

void sv_check_before_landing(struct sv_device *device, const struct iovec *place,
			     const struct sv_landing *landing)
{
	sv_list_for_each_safe(record, &device->checker->landings, struct record, node) {
		if (!sv_ranges_overlap((uintptr_t)place->iov_base, place->iov_len,
				       (uintptr_t)record->place.iov_base, record->place.iov_len))
			continue;
		verify(record);
		if (landing)
			check_overwriting(record, landing);
		drop(device->checker, record);
	}
}

void sv_check_after_landing(const struct sv_landing *landing)
{
	struct sv_qp *qp = landing->qp;
	bool is_receive = landing->kind == SV_LANDS_RECEIVE;

	if (!qp || landing->kind == SV_LANDS_WRITE || !landing->count || !sv_qp_counts_polls(qp))
		return;
	/* A program that asks for no completion has to go by the data itself. */
	if (is_receive || (sv_send_queue_at(&qp->sq, qp->sq.done)->flags & IBV_SEND_SIGNALED))
		add((struct record){ .qp = qp,
				     .kind = landing->kind,
				     .index = sv_landing_index(landing),
				     .origin = is_receive
						       ? sv_check_origin_of_receive(qp)
						       : sv_check_origin_of_send(qp, qp->sq.done),
				     .has_landed = true,
				     .place = *landing->iov });
}

void sv_check_polled_landings(struct sv_qp *qp)
{
	sv_list_for_each_safe(record, &qp->device->checker->landings, struct record, node) {
		if (record->qp == qp && sv_landing_is_polled(qp, record->kind, record->index)) {
			verify(record);
			drop(qp->device->checker, record);
		}
	}
}
