#include "post.h"

#include "device.h"
#include "state.h"

#include <errno.h>

int sv_check_receive_queue(const struct sve_group_config *config, bool shared)
{
	if (shared && !config->srq_size)
		return sv_fail(EINVAL, "the group has no SRQ, because its srq_size is 0");
	if (!shared && config->srq_size)
		return sv_fail(EINVAL, "the group has an SRQ, so receives are posted to the group");
	return 0;
}

static bool has_room(const char *queue, uint32_t used, uint32_t size, size_t count)
{
	if (used + count <= size)
		return true;
	sv_fail(EAGAIN, "the %s holds %u of %u requests, and has no room for %zu more", queue, used,
		size, count);
	return false;
}

static struct sv_record *record_work(struct sv_queue *queue, struct sve_endpoint *endpoint,
				     const struct sv_work *work)
{
	struct sv_record *record = sv_queue_take(queue);

	record->quiet = work->quiet;
	record->event.endpoint = endpoint;
	record->event.context = work->context;
	record->event.op = work->op;
	return record;
}

/* Forgets the requests from bad_wr on, and returns how many came before it. */
static size_t take_back(struct sv_queue *queue, const struct sv_work *list, size_t count,
			const void *bad_wr)
{
	const size_t posted = bad_wr ? (size_t)((const struct sv_work *)bad_wr - list) : 0;

	for (size_t i = posted; i < count; i++) {
		struct sv_record *record = TAILQ_LAST(&queue->pending, sv_records);

		sv_record_finish(record);
		sv_record_recycle(record);
	}
	return posted;
}

static uint32_t count_unsignaled_run(const struct sv_queue *sends)
{
	const struct sv_record *record;
	uint32_t run = 0;

	TAILQ_FOREACH(record, &sends->pending, link) {
		run = record->signaled ? 0 : run + 1;
	}
	return run;
}

static void record_send(struct sve_endpoint *endpoint, struct sv_work *work)
{
	struct sv_record *record = record_work(&endpoint->sends, endpoint, work);

	record->signaled = !work->quiet || endpoint->unsignaled_run == SV_SEND_QUEUE_EXTRA - 1;
	work->send.wr_id = sv_record_wr_id(record);
	if (record->signaled) {
		work->send.send_flags |= IBV_SEND_SIGNALED;
		endpoint->unsignaled_run = 0;
	} else {
		work->send.send_flags &= ~(unsigned int)IBV_SEND_SIGNALED;
		endpoint->unsignaled_run++;
	}
}

static size_t post_sends(struct sve_endpoint *endpoint, struct sv_work *list, size_t count)
{
	struct ibv_send_wr *bad_wr = NULL;

	if (endpoint->state != SVE_STATE_CONNECTED) {
		sv_endpoint_refuse(endpoint, "send");
		return 0;
	}
	/* No event would ever free the latest unsignaled requests, so they do not count. */
	if (!has_room("send queue", endpoint->sends.used - endpoint->unsignaled_run,
		      endpoint->group->config.send_queue_size, count))
		return 0;
	for (size_t i = 0; i < count; i++)
		record_send(endpoint, &list[i]);

	int result = ibv_post_send(endpoint->qp, &list->send, &bad_wr);

	if (result) {
		sv_fail_call(sv_verb_error(result), "ibv_post_send");
		count = take_back(&endpoint->sends, list, count, bad_wr);
		endpoint->unsignaled_run = count_unsignaled_run(&endpoint->sends);
	}
	return count;
}

static bool record_receives(struct sv_queue *queue, struct sve_endpoint *endpoint,
			    struct sv_work *list, size_t count)
{
	if (!has_room(endpoint ? "receive queue" : "SRQ", queue->used, queue->size, count))
		return false;
	for (size_t i = 0; i < count; i++)
		list[i].recv.wr_id = sv_record_wr_id(record_work(queue, endpoint, &list[i]));
	return true;
}

static size_t post_receives(struct sve_endpoint *endpoint, struct sv_work *list, size_t count)
{
	struct ibv_recv_wr *bad_wr = NULL;

	if (sv_check_receive_queue(&endpoint->group->config, false))
		return 0;
	if (endpoint->state > SVE_STATE_CONNECTED) {
		sv_endpoint_refuse(endpoint, "receive");
		return 0;
	}
	if (!record_receives(&endpoint->receives, endpoint, list, count))
		return 0;

	int result = ibv_post_recv(endpoint->qp, &list->recv, &bad_wr);

	if (!result)
		return count;
	sv_fail_call(sv_verb_error(result), "ibv_post_recv");
	return take_back(&endpoint->receives, list, count, bad_wr);
}

size_t sv_post_to_endpoint(struct sve_endpoint *endpoint, struct sv_work *list, size_t count)
{
	return list->op == SVE_OP_RECV ? post_receives(endpoint, list, count)
				       : post_sends(endpoint, list, count);
}

size_t sv_post_to_srq(struct sv_device *device, struct sv_work *list, size_t count)
{
	struct ibv_recv_wr *bad_wr = NULL;

	if (device->group->closing) {
		sv_fail(ESHUTDOWN, "the group is closing");
		return 0;
	}
	if (!record_receives(&device->shared_receives, NULL, list, count))
		return 0;

	int result = ibv_post_srq_recv(device->srq, &list->recv, &bad_wr);

	if (!result)
		return count;
	sv_fail_call(sv_verb_error(result), "ibv_post_srq_recv");
	return take_back(&device->shared_receives, list, count, bad_wr);
}

int sve_post(struct sve_endpoint *endpoint, const struct sve_request *request)
{
	struct sve_group *group = endpoint->group;
	struct sv_work work;

	if (sv_request_check(request, &group->config))
		return -1;
	/* Verbs only read sg_list, although it is not declared const. */
	sv_work_build(&work, request, (struct ibv_sge *)sv_request_buffers(request),
		      &group->config);

	sv_lock(group);
	size_t posted = sv_post_to_endpoint(endpoint, &work, 1);
	sv_unlock(group);
	return posted ? 0 : -1;
}

static int post_one_buffer(struct sve_endpoint *endpoint, enum sve_op op, struct ibv_sge buffer,
			   uint64_t remote_addr, uint32_t rkey, void *context)
{
	const struct sve_request request = { .op = op,
					     .context = context,
					     .buffer = buffer,
					     .remote_addr = remote_addr,
					     .rkey = rkey };

	return sve_post(endpoint, &request);
}

int sve_recv(struct sve_endpoint *endpoint, struct ibv_sge buffer, void *context)
{
	return post_one_buffer(endpoint, SVE_OP_RECV, buffer, 0, 0, context);
}

int sve_send(struct sve_endpoint *endpoint, struct ibv_sge buffer, void *context)
{
	return post_one_buffer(endpoint, SVE_OP_SEND, buffer, 0, 0, context);
}

int sve_read(struct sve_endpoint *endpoint, struct ibv_sge buffer, uint64_t remote_addr,
	     uint32_t rkey, void *context)
{
	return post_one_buffer(endpoint, SVE_OP_READ, buffer, remote_addr, rkey, context);
}

int sve_write(struct sve_endpoint *endpoint, struct ibv_sge buffer, uint64_t remote_addr,
	      uint32_t rkey, void *context)
{
	return post_one_buffer(endpoint, SVE_OP_WRITE, buffer, remote_addr, rkey, context);
}

int sve_group_recv(struct sve_group *group, struct ibv_context *device, struct ibv_sge buffer,
		   void *context)
{
	const struct sve_request request = { .op = SVE_OP_RECV, .context = context };
	struct sv_work work;

	if (sv_check_receive_queue(&group->config, true))
		return -1;
	sv_work_build(&work, &request, &buffer, &group->config);

	sv_lock(group);
	struct sv_device *found = sv_device_get(group, device);
	size_t posted = found ? sv_post_to_srq(found, &work, 1) : 0;
	sv_unlock(group);
	return posted ? 0 : -1;
}
