#include "call.h"

#include "device.h"
#include "post.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

struct sve_call {
	LIST_ENTRY(sve_call) link;
	struct sve_group *group;

	/* What it runs on. Exactly one of these three is set. */
	struct sve_endpoint *endpoint;
	struct sv_device *device;
	struct sve_event *events;

	int max_events;
	int timeout_ms;

	size_t count;
	size_t posted;
	struct sv_work work[]; /* followed by max_sge buffers for each */
};

static int check_list(const struct sve_group_config *config, const struct sve_request *requests,
		      size_t count, bool shared)
{
	if (!count)
		return sv_fail(EINVAL, "the list of requests is empty");

	const bool receives = shared || requests[0].op == SVE_OP_RECV;
	uint32_t queue_size = config->send_queue_size;

	if (receives) {
		if (sv_check_receive_queue(config, shared))
			return -1;
		queue_size = shared ? config->srq_size : config->recv_queue_size;
	}
	if (count > queue_size)
		return sv_fail(EINVAL, "a list of %zu requests can never fit a queue of %u", count,
			       queue_size);
	for (size_t i = 0; i < count; i++) {
		if (sv_request_check(&requests[i], config))
			return sv_fail(EINVAL, "request %zu: %s", i, sve_last_error());
		if ((requests[i].op == SVE_OP_RECV) != receives)
			return sv_fail(EINVAL,
				       "request %zu is %sa receive, in a list for the %s queue", i,
				       receives ? "not " : "", receives ? "receive" : "send");
	}
	return 0;
}

static struct sve_call *new_call(struct sve_group *group, struct sv_calls *owner, size_t count)
{
	const size_t each = sizeof(struct sv_work) + group->config.max_sge * sizeof(struct ibv_sge);
	struct sve_call *call = calloc(1, sizeof(*call) + count * each);

	if (!call) {
		sv_fail(ENOMEM, "no memory for a prepared call");
		return NULL;
	}
	call->group = group;
	call->count = count;
	LIST_INSERT_HEAD(owner, call, link);
	return call;
}

static void build_list(struct sve_call *call, const struct sve_request *requests)
{
	struct ibv_sge *buffers = (struct ibv_sge *)&call->work[call->count];

	for (size_t i = 0; i < call->count; i++) {
		const uint32_t buffer_count = sv_request_buffer_count(&requests[i]);
		struct sv_work *work = &call->work[i];

		memcpy(buffers, sv_request_buffers(&requests[i]), buffer_count * sizeof(*buffers));
		sv_work_build(work, &requests[i], buffers, &call->group->config);
		buffers += buffer_count;
		if (i > 0 && work->op == SVE_OP_RECV)
			work[-1].recv.next = &work->recv;
		else if (i > 0)
			work[-1].send.next = &work->send;
	}
}

struct sve_call *sve_prepare(struct sve_endpoint *endpoint, const struct sve_request *requests,
			     size_t count)
{
	struct sve_group *group = endpoint->group;

	if (check_list(&group->config, requests, count, false))
		return NULL;

	sv_lock(group);
	struct sve_call *call = new_call(group, &endpoint->calls, count);
	if (call) {
		call->endpoint = endpoint;
		build_list(call, requests);
	}
	sv_unlock(group);
	return call;
}

struct sve_call *sve_group_prepare(struct sve_group *group, struct ibv_context *device,
				   const struct sve_request *requests, size_t count)
{
	if (check_list(&group->config, requests, count, true))
		return NULL;

	sv_lock(group);
	struct sv_device *found = sv_device_get(group, device);
	struct sve_call *call = found ? new_call(group, &group->calls, count) : NULL;
	if (call) {
		call->device = found;
		build_list(call, requests);
	}
	sv_unlock(group);
	return call;
}

struct sve_call *sve_prepare_poll(struct sve_group *group, struct sve_event *events, int max,
				  int timeout_ms)
{
	if (group->config.active || !events || max <= 0) {
		sv_fail(EINVAL, "a poll needs a passive group and room for at least one event");
		return NULL;
	}

	struct sve_call *call = new_call(group, &group->calls, 0);

	if (call) {
		call->events = events;
		call->max_events = max;
		call->timeout_ms = timeout_ms;
	}
	return call;
}

int sve_call_run(struct sve_call *call)
{
	struct sve_group *group = call->group;
	const size_t count = call->count;

	if (call->events)
		return sve_poll(group, call->events, call->max_events, call->timeout_ms);

	sv_lock(group);
	const size_t posted = call->endpoint
				      ? sv_post_to_endpoint(call->endpoint, call->work, count)
				      : sv_post_to_srq(call->device, call->work, count);
	call->posted = posted;
	/* From here on the handler may see a completion and free the call. */
	sv_unlock(group);
	return posted == count ? 0 : -1;
}

size_t sve_call_posted(const struct sve_call *call)
{
	return call->posted;
}

static struct sv_work *work_at(struct sve_call *call, size_t index)
{
	if (index < call->count)
		return &call->work[index];
	sv_fail(EINVAL, "there is no request %zu in a call of %zu", index, call->count);
	return NULL;
}

static struct sv_work *work_with_buffer(struct sve_call *call, size_t index, size_t sge)
{
	struct sv_work *work = work_at(call, index);

	if (!work || sge < work->buffer_count)
		return work;
	sv_fail(EINVAL, "there is no buffer %zu in a request with %u", sge, work->buffer_count);
	return NULL;
}

int sve_call_set_buffer(struct sve_call *call, size_t index, size_t sge, struct ibv_sge buffer)
{
	struct sv_work *work = work_with_buffer(call, index, sge);

	return work ? sv_work_set_buffer(work, sge, buffer, &call->group->config) : -1;
}

int sve_call_set_length(struct sve_call *call, size_t index, size_t sge, uint32_t length)
{
	struct sv_work *work = work_with_buffer(call, index, sge);

	if (!work)
		return -1;

	struct ibv_sge buffer = work->buffers[sge];

	buffer.length = length;
	return sv_work_set_buffer(work, sge, buffer, &call->group->config);
}

int sve_call_set_remote(struct sve_call *call, size_t index, uint64_t remote_addr, uint32_t rkey)
{
	struct sv_work *work = work_at(call, index);

	return work ? sv_work_set_remote(work, remote_addr, rkey) : -1;
}

int sve_call_set_imm(struct sve_call *call, size_t index, uint32_t imm)
{
	struct sv_work *work = work_at(call, index);

	return work ? sv_work_set_imm(work, imm) : -1;
}

int sve_call_set_operands(struct sve_call *call, size_t index, uint64_t operand, uint64_t compare)
{
	struct sv_work *work = work_at(call, index);

	return work ? sv_work_set_operands(work, operand, compare) : -1;
}

int sve_call_set_context(struct sve_call *call, size_t index, void *context)
{
	struct sv_work *work = work_at(call, index);

	if (!work)
		return -1;
	work->context = context;
	return 0;
}

void sve_call_free(struct sve_call *call)
{
	if (!call)
		return;
	sv_lock(call->group);
	LIST_REMOVE(call, link);
	sv_unlock(call->group);
	free(call);
}

void sv_calls_free(struct sv_calls *calls)
{
	struct sve_call *next;

	for (struct sve_call *call = LIST_FIRST(calls); call; call = next) {
		next = LIST_NEXT(call, link);
		free(call);
	}
	LIST_INIT(calls);
}
