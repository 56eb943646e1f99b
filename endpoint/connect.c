/* The calls that set a connection up: resolve, connect, accept and reject. */
#include "address.h"
#include "cm.h"
#include "endpoint.h"
#include "state.h"

#include <errno.h>
#include <poll.h>

/* Waits for the connection manager's next word on any of the group's endpoints. */
static void await_change(struct sve_group *group)
{
	struct pollfd fds[] = { { .fd = group->cm_channel->fd, .events = POLLIN },
				{ .fd = group->timer_fd, .events = POLLIN } };

	if (group->config.active && !pthread_equal(pthread_self(), group->thread)) {
		pthread_cond_wait(&group->state_changed, &group->lock);
		return;
	}
	/* This thread is the one that takes the group's events, so nobody else would. */
	sv_unlock(group);
	poll(fds, sizeof(fds) / sizeof(fds[0]), -1);
	sv_lock(group);
	sv_cm_take_events(group);
	if (fds[1].revents)
		sv_cm_expire_deadlines(group);
}

static int fail_with_reason(const struct sve_endpoint *endpoint)
{
	return sv_fail(endpoint->reason.error ? endpoint->reason.error : ECANCELED, "%s",
		       endpoint->reason.message);
}

static struct sve_endpoint *new_client(struct sve_group *group,
				       const struct sockaddr_storage *destination)
{
	struct rdma_cm_id *id;

	if (group->closing) {
		sv_fail(ESHUTDOWN, "the group is closing");
		return NULL;
	}
	if (rdma_create_id(group->cm_channel, &id, NULL, RDMA_PS_TCP)) {
		sv_fail_call(errno, "rdma_create_id");
		return NULL;
	}

	struct sve_endpoint *endpoint = sv_endpoint_new(group, id, destination);

	if (!endpoint) {
		rdma_destroy_id(id);
		errno = ENOMEM;
	}
	return endpoint;
}

static struct sve_endpoint *resolve(struct sve_endpoint *endpoint, struct sockaddr *source,
				    int timeout_ms)
{
	endpoint->awaited = true;
	sv_cm_set_timeout(endpoint, timeout_ms);
	if (rdma_resolve_addr(endpoint->id, source, (struct sockaddr *)&endpoint->destination,
			      sv_cm_step_timeout(endpoint))) {
		sv_fail_call(errno, "cannot reach %s%s", endpoint->peer,
			     source ? " from the given source" : "");
		sv_endpoint_end_with_failure(endpoint);
	}
	while (!endpoint->qp && endpoint->state == SVE_STATE_RESOLVED)
		await_change(endpoint->group);

	if (endpoint->state == SVE_STATE_RESOLVED) {
		endpoint->awaited = false;
		return endpoint;
	}

	const struct sv_failure reason = endpoint->reason;

	sv_endpoint_discard(endpoint);
	sv_fail_with(&reason);
	return NULL;
}

struct sve_endpoint *sve_resolve(struct sve_group *group, const char *destination,
				 const char *source, int timeout_ms)
{
	struct sockaddr_storage to;
	struct sockaddr_storage from;

	if (sv_address_parse(destination, false, &to) ||
	    (source && sv_address_parse(source, true, &from)))
		return NULL;

	sv_lock(group);
	struct sve_endpoint *endpoint = new_client(group, &to);
	if (endpoint)
		endpoint = resolve(endpoint, source ? (struct sockaddr *)&from : NULL, timeout_ms);
	sv_unlock(group);
	return endpoint;
}

static int check_step(const struct sve_endpoint *endpoint, enum sve_state state, const char *action,
		      const void *data, size_t length, size_t limit)
{
	if (length > limit)
		return sv_fail(EMSGSIZE,
			       "cannot %s with %zu bytes of private data: the limit is %zu", action,
			       length, limit);
	if (length && !data)
		return sv_fail(EINVAL, "cannot %s: the private data is NULL", action);
	return endpoint->state == state ? 0 : sv_endpoint_refuse(endpoint, action);
}

static uint8_t retries(int configured)
{
	return configured == SVE_NO_RETRY ? 0 : (uint8_t)configured;
}

static struct rdma_conn_param parameters(const struct sve_endpoint *endpoint, const void *data,
					 size_t length)
{
	return (struct rdma_conn_param){
		.private_data = data,
		.private_data_len = (uint8_t)length,
		.responder_resources = RDMA_MAX_RESP_RES,
		.initiator_depth = RDMA_MAX_INIT_DEPTH,
		.flow_control = 1,
		.retry_count = retries(endpoint->group->config.retry_count),
		.rnr_retry_count = retries(endpoint->group->config.rnr_retry_count),
	};
}

static int start_connect(struct sve_endpoint *endpoint, const void *data, size_t length,
			 int timeout_ms)
{
	struct rdma_conn_param param = parameters(endpoint, data, length);

	if (check_step(endpoint, SVE_STATE_RESOLVED, "connect", data, length, SVE_MAX_CONNECT_DATA))
		return -1;
	if (rdma_connect(endpoint->id, &param))
		return sv_fail_call(errno, "rdma_connect to %s", endpoint->peer);
	endpoint->state = SVE_STATE_CONNECTING;
	sv_cm_set_timeout(endpoint, timeout_ms);
	return 0;
}

static int await_connection(struct sve_endpoint *endpoint)
{
	/* The handler may close the endpoint, on seeing its receives flushed, before this wakes. */
	endpoint->references++;
	endpoint->awaited = true;
	while (endpoint->state == SVE_STATE_CONNECTING)
		await_change(endpoint->group);

	const bool connected =
		endpoint->state == SVE_STATE_CONNECTED || endpoint->ended_in == SVE_STATE_CONNECTED;
	int result = connected ? 0 : fail_with_reason(endpoint);

	sv_endpoint_put(endpoint);
	return result;
}

int sve_connect(struct sve_endpoint *endpoint, const void *data, size_t length, int timeout_ms)
{
	struct sve_group *group = endpoint->group;

	sv_lock(group);
	int result = start_connect(endpoint, data, length, timeout_ms);
	if (!result)
		result = await_connection(endpoint);
	sv_unlock(group);
	return result;
}

int sve_connect_async(struct sve_endpoint *endpoint, const void *data, size_t length,
		      int timeout_ms)
{
	struct sve_group *group = endpoint->group;

	sv_lock(group);
	int result = start_connect(endpoint, data, length, timeout_ms);
	sv_unlock(group);
	return result;
}

static int accept_request(struct sve_endpoint *endpoint, const void *data, size_t length)
{
	struct rdma_conn_param param = parameters(endpoint, data, length);

	if (check_step(endpoint, SVE_STATE_REQUESTED, "accept", data, length, SVE_MAX_ACCEPT_DATA))
		return -1;

	int result = rdma_accept(endpoint->id, &param);

	if (result) {
		sv_fail_call(sv_verb_error(result), "rdma_accept of %s, which may have withdrawn",
			     endpoint->peer);
		sv_endpoint_end_with_failure(endpoint);
		sv_finish_disconnects(endpoint->group);
		return fail_with_reason(endpoint);
	}
	endpoint->state = SVE_STATE_CONNECTING;
	return 0;
}

int sve_accept(struct sve_endpoint *endpoint, const void *data, size_t length)
{
	struct sve_group *group = endpoint->group;

	sv_lock(group);
	int result = accept_request(endpoint, data, length);
	sv_unlock(group);
	return result;
}

static int reject_request(struct sve_endpoint *endpoint, const void *data, size_t length)
{
	if (check_step(endpoint, SVE_STATE_REQUESTED, "reject", data, length, SVE_MAX_REJECT_DATA))
		return -1;
	/* This fails only if the client has gone, which comes to the same. */
	rdma_reject(endpoint->id, data, (uint8_t)length);
	/* It is answered now, so closing must not reject it again. */
	endpoint->state = SVE_STATE_CONNECTING;
	sv_endpoint_close(endpoint);
	return 0;
}

int sve_reject(struct sve_endpoint *endpoint, const void *data, size_t length)
{
	struct sve_group *group = endpoint->group;

	sv_lock(group);
	int result = reject_request(endpoint, data, length);
	sv_unlock(group);
	return result;
}
