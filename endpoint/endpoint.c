#include "endpoint.h"

#include "call.h"
#include "completion.h"
#include "device.h"
#include "memory.h"
#include "notify.h"
#include "state.h"

#include <errno.h>
#include <stdlib.h>

struct sve_endpoint *sv_endpoint_new(struct sve_group *group, struct rdma_cm_id *id,
				     const struct sockaddr_storage *destination)
{
	struct sve_endpoint *endpoint = calloc(1, sizeof(*endpoint));

	if (!endpoint) {
		sv_fail(ENOMEM, "no memory for an endpoint");
		return NULL;
	}
	endpoint->group = group;
	endpoint->references = 1;
	endpoint->id = id;
	endpoint->owner.endpoint = endpoint;
	id->context = &endpoint->owner;
	endpoint->destination = *destination;
	sve_format_address(sve_endpoint_destination(endpoint), endpoint->peer,
			   sizeof(endpoint->peer));
	LIST_INSERT_HEAD(&group->endpoints, endpoint, link);
	return endpoint;
}

static int create_queues(struct sve_endpoint *endpoint)
{
	struct sve_group *group = endpoint->group;

	endpoint->marker_wr_id = group->next_wr_id++;
	if (sv_queue_init(&endpoint->sends, group->config.send_queue_size + SV_SEND_QUEUE_EXTRA - 1,
			  &group->next_wr_id))
		return -1;
	return sv_queue_init(&endpoint->receives, group->config.recv_queue_size,
			     &group->next_wr_id);
}

static bool context_of(void *owner, uint64_t wr_id, void **context)
{
	struct sve_endpoint *endpoint = owner;

	return sv_queue_context_of(&endpoint->sends, wr_id, context) ||
	       sv_queue_context_of(&endpoint->receives, wr_id, context);
}

int sv_endpoint_create_qp(struct sve_endpoint *endpoint)
{
	const struct sve_group_config *config = &endpoint->group->config;
	struct sv_device *device = sv_device_get(endpoint->group, endpoint->id->verbs);
	struct sv_cq *cq = device ? sv_cq_with_room(device) : NULL;

	if (!cq || create_queues(endpoint))
		return -1;

	struct ibv_qp_init_attr init = {
		.send_cq = cq->cq,
		.recv_cq = cq->cq,
		.srq = device->srq,
		.qp_type = IBV_QPT_RC,
		.cap = { .max_send_wr = config->send_queue_size + SV_SEND_QUEUE_EXTRA,
			 .max_recv_wr = config->recv_queue_size,
			 .max_send_sge = config->max_sge,
			 .max_recv_sge = device->srq ? 0 : config->max_sge,
			 .max_inline_data = config->max_inline },
	};
	int result = rdma_create_qp(endpoint->id, device->pd, &init);

	if (result)
		return sv_fail_call(sv_verb_error(result),
				    "rdma_create_qp for %s with max_sge %u and max_inline %u",
				    endpoint->peer, config->max_sge, config->max_inline);
	endpoint->qp = endpoint->id->qp;
	endpoint->qp_num = endpoint->qp->qp_num;
	endpoint->source = endpoint->id->route.addr.src_storage;
	sv_name_requests(endpoint->qp, NULL, context_of, endpoint);
	sv_cq_attach(cq, endpoint);
	return 0;
}

/* If this fails the peer has gone already, or learns of it when the id is destroyed. */
static void tell_peer(struct sve_endpoint *endpoint)
{
	if (endpoint->ended_in == SVE_STATE_REQUESTED)
		rdma_reject(endpoint->id, NULL, 0);
	else if (endpoint->ended_in == SVE_STATE_CONNECTED)
		rdma_disconnect(endpoint->id);
}

void sv_finish_disconnects(struct sve_group *group)
{
	while (!STAILQ_EMPTY(&group->disconnecting)) {
		struct sve_endpoint *endpoint = STAILQ_FIRST(&group->disconnecting);

		STAILQ_REMOVE_HEAD(&group->disconnecting, disconnecting_link);
		tell_peer(endpoint);
		if (endpoint->qp)
			sv_endpoint_drain(endpoint);
		if (!endpoint->awaited)
			sv_notify_endpoint(endpoint, &endpoint->disconnected_record,
					   SVE_EVENT_DISCONNECTED);
	}
}

/* rdma_destroy_qp() would hide a failure. The QP is kept then, for a second try on release. */
static void destroy_qp(struct sve_endpoint *endpoint)
{
	int result = endpoint->qp ? ibv_destroy_qp(endpoint->qp) : 0;

	if (result) {
		sv_fail_call(sv_verb_error(result), "ibv_destroy_qp for %s", endpoint->peer);
		sv_notify_failure(endpoint->group);
	} else {
		endpoint->qp = NULL;
	}
}

static void shut(struct sve_endpoint *endpoint)
{
	struct sve_group *group = endpoint->group;

	if (endpoint->state != SVE_STATE_DISCONNECTED) {
		/* CLOSED says it all, so there is no DISCONNECTED. */
		endpoint->awaited = true;
		sv_endpoint_end(endpoint, ECANCELED, "the endpoint was closed");
	}
	sv_finish_disconnects(group);
	endpoint->state = SVE_STATE_CLOSED;
	LIST_REMOVE(endpoint, link);

	destroy_qp(endpoint);
	if (endpoint->cq) {
		/* Nothing may stay in the CQ under a QP number that can now be reused. */
		sv_cq_harvest(endpoint->cq);
		sv_queue_flush(group, &endpoint->sends);
		sv_queue_flush(group, &endpoint->receives);
		sv_cq_detach(endpoint);
	}
	endpoint->id->qp = NULL;
	rdma_destroy_id(endpoint->id);
	endpoint->id = NULL;
	sv_finish_disconnects(group);
}

void sv_endpoint_close(struct sve_endpoint *endpoint)
{
	if (endpoint->state == SVE_STATE_CLOSED)
		return;
	shut(endpoint);
	sv_notify_endpoint(endpoint, &endpoint->closed_record, SVE_EVENT_CLOSED);
}

void sv_endpoint_discard(struct sve_endpoint *endpoint)
{
	struct sv_records *ready = &endpoint->group->ready;

	shut(endpoint);
	/* A record has a type once it is queued, and none of this endpoint's was handed out. */
	if (endpoint->request_record.event.type)
		TAILQ_REMOVE(ready, &endpoint->request_record, link);
	if (endpoint->disconnected_record.event.type)
		TAILQ_REMOVE(ready, &endpoint->disconnected_record, link);
	sv_endpoint_release(endpoint);
	sv_endpoint_put(endpoint);
}

void sv_endpoint_release(struct sve_endpoint *endpoint)
{
	destroy_qp(endpoint);
	sv_endpoint_release_regions(endpoint);
}

void sv_endpoint_put(struct sve_endpoint *endpoint)
{
	if (--endpoint->references)
		return;
	sv_calls_free(&endpoint->calls);
	sv_queue_destroy(&endpoint->sends);
	sv_queue_destroy(&endpoint->receives);
	free(endpoint);
}

void sve_disconnect(struct sve_endpoint *endpoint)
{
	struct sve_group *group = endpoint->group;

	sv_lock(group);
	sv_endpoint_end(endpoint, 0, "this end disconnected from %s", endpoint->peer);
	sv_finish_disconnects(group);
	sv_unlock(group);
}

void sve_close(struct sve_endpoint *endpoint)
{
	if (!endpoint)
		return;

	struct sve_group *group = endpoint->group;
	const struct sv_failure failure = *sv_last_failure();
	const int error = errno;

	sv_lock(group);
	sv_endpoint_close(endpoint);
	sv_unlock(group);
	/* It is often called between a failure and the report of it. */
	sv_fail_with(&failure);
	errno = error;
}

enum sve_state sve_endpoint_state(const struct sve_endpoint *endpoint)
{
	sv_lock(endpoint->group);
	const enum sve_state state = endpoint->state;
	sv_unlock(endpoint->group);
	return state;
}

void sve_endpoint_set_data(struct sve_endpoint *endpoint, void *data)
{
	sv_lock(endpoint->group);
	endpoint->data = data;
	sv_unlock(endpoint->group);
}

void *sve_endpoint_data(const struct sve_endpoint *endpoint)
{
	sv_lock(endpoint->group);
	void *data = endpoint->data;
	sv_unlock(endpoint->group);
	return data;
}

const void *sve_endpoint_private_data(const struct sve_endpoint *endpoint, size_t *length)
{
	sv_lock(endpoint->group);
	*length = endpoint->private_data_length;
	sv_unlock(endpoint->group);
	return endpoint->private_data;
}

const struct sockaddr *sve_endpoint_source(const struct sve_endpoint *endpoint)
{
	return (const struct sockaddr *)&endpoint->source;
}

const struct sockaddr *sve_endpoint_destination(const struct sve_endpoint *endpoint)
{
	return (const struct sockaddr *)&endpoint->destination;
}

struct rdma_cm_id *sve_endpoint_id(const struct sve_endpoint *endpoint)
{
	sv_lock(endpoint->group);
	struct rdma_cm_id *id = endpoint->id;
	sv_unlock(endpoint->group);
	return id;
}

struct ibv_qp *sve_endpoint_qp(const struct sve_endpoint *endpoint)
{
	sv_lock(endpoint->group);
	struct ibv_qp *qp = endpoint->id ? endpoint->qp : NULL;
	sv_unlock(endpoint->group);
	return qp;
}
