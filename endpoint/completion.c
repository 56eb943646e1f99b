#include "completion.h"

#include "device.h"
#include "notify.h"
#include "state.h"

#include <endian.h>
#include <errno.h>
#include <sched.h>
#include <stdlib.h>

#define POLL_BATCH 16
/* A working device flushes in microseconds. This bounds the wait for one that does not. */
#define DRAIN_TIMEOUT_MS 2000

static const struct status_meaning {
	int error;
	const char *message;
} meanings[] = {
	[IBV_WC_LOC_LEN_ERR] = { EMSGSIZE, "the message is too long for its buffer or the port" },
	[IBV_WC_LOC_PROT_ERR] = { EFAULT, "a local buffer is outside its key's range or rights" },
	[IBV_WC_WR_FLUSH_ERR] = { ECANCELED, "the request was flushed when its queue was stopped" },
	[IBV_WC_LOC_ACCESS_ERR] = { EACCES,
				    "the peer's WRITE is outside its key's range or rights" },
	[IBV_WC_REM_INV_REQ_ERR] = { EPROTO, "the peer found the request invalid: its receive is "
					     "too small, or an atomic is misaligned" },
	[IBV_WC_REM_ACCESS_ERR] = { EACCES,
				    "a remote buffer is outside its key's range or rights" },
	[IBV_WC_REM_OP_ERR] = { EREMOTEIO, "the peer could not carry out the request" },
	[IBV_WC_RETRY_EXC_ERR] = { ETIMEDOUT, "the peer does not answer" },
	[IBV_WC_RNR_RETRY_EXC_ERR] = { ENOBUFS, "the peer has no receive posted" },
};

static struct status_meaning meaning_of(enum ibv_wc_status status)
{
	if ((size_t)status < sizeof(meanings) / sizeof(meanings[0]) && meanings[status].error)
		return meanings[status];
	return (struct status_meaning){ EIO, ibv_wc_status_str(status) };
}

static void describe(struct sve_event *event, const struct ibv_wc *wc)
{
	const bool received = wc->status == IBV_WC_SUCCESS && (wc->opcode & IBV_WC_RECV);

	event->wc = *wc;
	event->length = received ? wc->byte_len : 0;
	event->imm = received && (wc->wc_flags & IBV_WC_WITH_IMM) ? be32toh(wc->imm_data) : 0;
	if (wc->status == IBV_WC_SUCCESS) {
		event->type = received ? SVE_EVENT_RECEIVED : SVE_EVENT_COMPLETED;
		event->error = 0;
		event->message = "";
	} else {
		const struct status_meaning meaning = meaning_of(wc->status);

		event->type = SVE_EVENT_FAILED;
		event->error = meaning.error;
		event->message = meaning.message;
	}
}

/* A send queue completes in order, so unsignaled requests before this point have succeeded. */
static void retire_unsignaled(struct sv_queue *sends, const struct sv_record *until)
{
	struct sv_record *record = TAILQ_FIRST(&sends->pending);

	while (record && record != until && !record->signaled) {
		struct sv_record *next = TAILQ_NEXT(record, link);

		sv_record_finish(record);
		sv_record_recycle(record);
		record = next;
	}
}

static void update_state(struct sve_endpoint *endpoint, const struct ibv_wc *wc)
{
	if (wc->status == IBV_WC_SUCCESS) {
		/* The client's first message can overtake the end of the handshake. */
		if (endpoint->state == SVE_STATE_CONNECTING)
			sv_endpoint_establish(endpoint);
	} else if (wc->status == IBV_WC_WR_FLUSH_ERR) {
		sv_endpoint_end(endpoint, ECONNABORTED,
				"the queue pair for %s entered the error state", endpoint->peer);
	} else {
		const struct status_meaning meaning = meaning_of(wc->status);

		sv_endpoint_end(endpoint, meaning.error, "the connection with %s broke: %s",
				endpoint->peer, meaning.message);
	}
}

/* The request that a completion is for, or NULL if it needs no event. */
static struct sv_record *find_record(struct sv_cq *cq, struct sve_endpoint *endpoint,
				     uint64_t wr_id)
{
	struct sv_record *record;

	if (!endpoint)
		return sv_queue_find(&cq->device->shared_receives, wr_id);
	record = sv_queue_find(&endpoint->receives, wr_id);
	if (record)
		return record;
	record = sv_queue_find(&endpoint->sends, wr_id);
	if (record) {
		retire_unsignaled(&endpoint->sends, record);
		return record;
	}
	if (wr_id == endpoint->marker_wr_id) {
		endpoint->marker_pending = false;
		retire_unsignaled(&endpoint->sends, NULL);
	}
	return sv_queue_find(&cq->device->shared_receives, wr_id);
}

/* A request that the program posted itself has no record, so its event is allocated. */
static struct sv_record *new_record(struct sve_group *group, uint64_t wr_id)
{
	struct sv_record *record = calloc(1, sizeof(*record));

	if (!record) {
		sv_fail(ENOMEM, "no memory for the completion of wr_id %llu",
			(unsigned long long)wr_id);
		sv_notify_failure(group);
	}
	return record;
}

static void complete(struct sv_cq *cq, const struct ibv_wc *wc)
{
	struct sve_group *group = cq->device->group;
	struct sve_endpoint *endpoint = sv_cq_find(cq, wc->qp_num);
	struct sv_record *record = wc->wr_id >= SV_FIRST_WR_ID
					   ? find_record(cq, endpoint, wc->wr_id)
					   : new_record(group, wc->wr_id);

	if (!record)
		return;
	if (endpoint)
		update_state(endpoint, wc);
	if (record->queue)
		sv_record_finish(record);
	if (record->quiet && wc->status == IBV_WC_SUCCESS) {
		sv_record_recycle(record);
		return;
	}
	record->event.endpoint = endpoint;
	describe(&record->event, wc);
	sv_notify_event(group, record);
}

bool sv_cq_harvest(struct sv_cq *cq)
{
	struct ibv_wc batch[POLL_BATCH];
	int count;

	do {
		count = ibv_poll_cq(cq->cq, POLL_BATCH, batch);
		for (int i = 0; i < count; i++)
			complete(cq, &batch[i]);
	} while (count == POLL_BATCH);

	if (count < 0) {
		sv_fail(EIO, "ibv_poll_cq on %s failed with %d",
			ibv_get_device_name(cq->device->context->device), count);
		sv_notify_failure(cq->device->group);
	}
	return count >= 0;
}

/*
 * The marker is flushed after every earlier send. That tells unsignaled requests that succeeded
 * from those still to be flushed, and gives the device time to report a shared receive that the QP
 * had taken. IBV_EVENT_QP_LAST_WQE_REACHED cannot serve: the context's events are the program's.
 */
static void post_marker(struct sve_endpoint *endpoint)
{
	struct ibv_send_wr marker = { .wr_id = endpoint->marker_wr_id,
				      .opcode = IBV_WR_RDMA_WRITE,
				      .send_flags = IBV_SEND_SIGNALED };
	struct ibv_send_wr *refused;

	endpoint->marker_pending = !ibv_post_send(endpoint->qp, &marker, &refused);
}

static bool is_drained(const struct sve_endpoint *endpoint)
{
	const struct sv_record *record;

	if (endpoint->marker_pending || !TAILQ_EMPTY(&endpoint->receives.pending))
		return false;
	TAILQ_FOREACH(record, &endpoint->sends.pending, link) {
		if (record->signaled)
			return false;
	}
	return true;
}

static int stop_qp(struct ibv_qp *qp)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_ERR };
	int result = qp->state == IBV_QPS_ERR ? 0 : ibv_modify_qp(qp, &attr, IBV_QP_STATE);

	return result ? sv_fail_call(sv_verb_error(result), "ibv_modify_qp to the error state") : 0;
}

void sv_endpoint_drain(struct sve_endpoint *endpoint)
{
	const uint64_t deadline = sv_deadline_after(DRAIN_TIMEOUT_MS);

	if (stop_qp(endpoint->qp)) {
		sv_notify_failure(endpoint->group);
		return;
	}
	if (endpoint->ended_in == SVE_STATE_CONNECTED)
		post_marker(endpoint);
	while (sv_cq_harvest(endpoint->cq) && !is_drained(endpoint) && sv_now() < deadline)
		sched_yield();
}

void sv_queue_flush(struct sve_group *group, struct sv_queue *queue)
{
	while (!TAILQ_EMPTY(&queue->pending)) {
		struct sv_record *record = TAILQ_FIRST(&queue->pending);
		const struct ibv_wc wc = { .wr_id = sv_record_wr_id(record),
					   .status = IBV_WC_WR_FLUSH_ERR };

		sv_record_finish(record);
		describe(&record->event, &wc);
		sv_notify_event(group, record);
	}
}
