#include "ucma/incoming.h"

#include <stdio.h>

#include "explain/names.h"
#include "ucma/gsi.h"
#include "ucma/resolve.h"

/* Copies the datagram's private data, from `offset` on and padded as it came. */
static void copy_private_data(const struct sv_ucma_id *id, const struct sv_mad *mad, size_t offset,
			      struct rdma_ucm_event_resp *response)
{
	uint8_t size = (uint8_t)(sv_mad_private_size(mad->kind) - offset);

	if (id->qp_type == IBV_QPT_UD) {
		memcpy(response->param.ud.private_data, mad->private_data + offset, size);
		response->param.ud.private_data_len = size;
	} else {
		memcpy(response->param.conn.private_data, mad->private_data + offset, size);
		response->param.conn.private_data_len = size;
	}
}

/* What a REQ or a REP asks for, from our side. */
static void copy_terms(const struct sv_connection *connection, const struct sv_mad *mad,
		       struct rdma_ucm_event_resp *response)
{
	struct rdma_ucm_conn_param *param = &response->param.conn;

	param->qp_num = connection->terms.peer_qp_number;
	param->responder_resources = connection->terms.responder_resources;
	param->initiator_depth = connection->terms.initiator_depth;
	param->flow_control = (uint8_t)mad->flow_control;
	param->retry_count = (uint8_t)mad->retry_count;
	param->rnr_retry_count = (uint8_t)mad->rnr_retry_count;
	param->srq = (uint8_t)mad->srq;
	response->ece = (struct rdma_ucm_ece){ mad->vendor_id, mad->vendor_options };
}

static struct sv_ucma_id *find_listener(struct sv_ucma *ucma, const struct sv_address *destination)
{
	sv_list_for_each(id, &ucma->listeners, struct sv_ucma_id, listening)
		if (sv_binding_covers(&id->binding, destination) &&
		    (destination->family != AF_IB || id->binding.address.family == AF_IB))
			return id;
	return NULL;
}

static void set_addresses(struct sv_ucma_id *child, const struct sv_ucma_id *listener,
			  const struct sv_address *peer, const struct sv_address *ours)
{
	child->binding.address = *ours;
	child->destination = *peer;
	if (listener->binding.address.family == AF_IB) {
		child->binding.address.family = AF_IB;
		child->destination.family = AF_IB;
	} else if (sv_gid_is_link_local(&ours->gid)) {
		child->binding.address.scope_id = child->device->port.ifindex;
		child->destination.scope_id = child->device->port.ifindex;
	}
}

static void adopt(struct sv_ucma_id *child, struct sv_connection *connection,
		  const struct sv_mad *request)
{
	struct sv_device *device = child->device;

	child->state = SV_ID_CONNECTION;
	child->has_device = true;
	child->connection = connection;
	child->route = connection->path.route;
	child->mtu = request->kind == SV_MAD_REQ ? request->mtu : device->port.active_mtu;
	if (request->ack_timeout)
		child->packet_lifetime = (uint8_t)(request->ack_timeout - 1);
	connection->owner = child;
	connection->terms.rq_psn = sv_random_next(&child->ucma->engine->shard.random) & SV_PSN_MASK;
	sv_gsi_watch(sv_gsi_of(child->ucma, child->device), &connection->path);
}

/* Returns the child that the listener's new event announces, or NULL if out of memory. */
static struct sv_ucma_id *announce(struct sv_ucma_id *listener, struct sv_connection *connection,
				   const struct sv_mad *request)
{
	struct sv_ucma_id *child = sv_ucma_id_create(listener->channel, listener->port_space,
						     connection->terms.qp_type);

	if (!child)
		return NULL;

	struct sv_ucma_event *event = sv_ucma_post(listener, SV_UCMA_CONNECT_REQUEST, 0);

	if (!event) {
		sv_ucma_id_destroy(child);
		return NULL;
	}
	listener->backlog--;
	sv_list_remove(&child->node);
	event->child = child;
	event->response.id = child->handle;
	copy_private_data(child, request,
			  listener->binding.address.family == AF_IB ? 0 : SV_IP_HEADER_SIZE,
			  &event->response);
	if (request->kind == SV_MAD_REQ)
		copy_terms(connection, request, &event->response);
	return child;
}

static enum sv_cm_verdict judge(const struct sv_ucma_id *listener, enum ibv_qp_type qp_type)
{
	struct sv_log *log = listener->ucma->log;
	struct sv_address_text text;

	if (listener->qp_type && listener->qp_type != qp_type) {
		sv_explain(log, SV_LOG_WARN, SV_CAUSE_WRONG_QP_TYPE,
			   "cm %s: rejected a request for %s, because the listener is for %s",
			   sv_address_text(&listener->binding.address, &text),
			   sv_qp_type_name(qp_type), sv_qp_type_name(listener->qp_type));
		return SV_CM_REFUSED;
	}
	if (!listener->backlog) {
		sv_count(&listener->ucma->engine->shard, SV_COUNTER_CM_BACKLOG_DROPS);
		sv_explain(log, SV_LOG_INFO, SV_CAUSE_BACKLOG_FULL,
			   "cm %s: the backlog is full, so a request must be sent again",
			   sv_address_text(&listener->binding.address, &text));
		return SV_CM_BUSY;
	}
	return SV_CM_TAKEN;
}

enum sv_cm_verdict sv_ucma_on_request(struct sv_connection *connection, const struct sv_mad *mad)
{
	struct sv_gsi *gsi = sv_container_of(connection->cm, struct sv_gsi, cm);
	struct sv_ucma *ucma = gsi->ucma;
	const union ibv_gid *gid = &connection->path.route.sgid;
	struct sv_device *device =
		ucma->gsi_count > 1 ? gsi->engine->device : sv_ucma_device_with(ucma, gid);
	struct sv_address peer;
	struct sv_address ours;

	sv_gsi_addresses(mad, &connection->path.route, &peer, &ours);

	struct sv_ucma_id *listener = find_listener(ucma, &ours);

	/* The address may be that of a device which only other processes have. */
	if (!listener ||
	    (!device->config.network && sv_port_device_of_gid(gid) != device->config.index))
		return SV_CM_NO_LISTENER;

	enum sv_cm_verdict verdict = judge(listener, connection->terms.qp_type);

	if (verdict != SV_CM_TAKEN)
		return verdict;

	struct sv_ucma_id *child = announce(listener, connection, mad);

	if (!child)
		return SV_CM_BUSY;
	child->device = device;
	set_addresses(child, listener, &peer, &ours);
	adopt(child, connection, mad);
	return SV_CM_TAKEN;
}

static void explain(const struct sv_ucma_id *id, enum sv_log_level level, enum sv_cause cause,
		    const char *what)
{
	struct sv_address_text ours;
	struct sv_address_text peer;

	if (sv_log_wants(id->ucma->log, level))
		sv_explain(id->ucma->log, level, cause, "cm %s to %s: %s",
			   sv_address_text(&id->binding.address, &ours),
			   sv_address_text(&id->destination, &peer), what);
}

/* A program's own rejection is part of its protocol; the others are worth a warning. */
static void explain_rejection(const struct sv_ucma_id *id, const struct sv_mad *mad)
{
	bool sidr = mad->kind == SV_MAD_SIDR_REP;
	char text[64];

	if (mad->status == (sidr ? SV_SIDR_NO_LISTENER : SV_REJECT_NO_LISTENER)) {
		explain(id, SV_LOG_WARN, SV_CAUSE_NO_LISTENER, "nobody listens there");
	} else if (mad->status == (sidr ? SV_SIDR_REJECTED : SV_REJECT_CONSUMER)) {
		explain(id, SV_LOG_INFO, SV_CAUSE_REJECTED,
			"the peer rejected it or destroyed its id");
	} else if (!sidr && mad->status == SV_REJECT_STALE) {
		explain(id, SV_LOG_WARN, SV_CAUSE_STALE_CONNECTION,
			"rejected as stale: its QP number is in another connection with that peer");
	} else if (!sidr && mad->status == SV_REJECT_TIMEOUT) {
		explain(id, SV_LOG_INFO, SV_CAUSE_REJECTED, "the peer gave up");
	} else {
		(void)snprintf(text, sizeof(text), "the peer's CM rejected it for reason %u",
			       mad->status);
		explain(id, SV_LOG_WARN, SV_CAUSE_REJECTED, text);
	}
}

static void explain_silence(const struct sv_ucma_id *id)
{
	char text[64];

	(void)snprintf(text, sizeof(text), "no answer came in %s", sv_ucma_id_state_name(id));
	explain(id, SV_LOG_WARN, SV_CAUSE_CM_TIMEOUT, text);
}

static void explain_event(const struct sv_ucma_id *id, const struct sv_cm_event *event)
{
	if (event->origin == SV_CM_BY_DEATH)
		explain(id, SV_LOG_INFO, SV_CAUSE_PEER_GONE, "the peer's process has ended");
	else if (event->type == SV_CM_EVENT_STALE)
		explain(id, SV_LOG_WARN, SV_CAUSE_STALE_CONNECTION,
			"the peer has used this connection's QP number for another, which is "
			"rejected; this one ends if it is established");
	else if (event->type == SV_CM_EVENT_DREP_OVERDUE)
		explain(id, SV_LOG_INFO, SV_CAUSE_DISCONNECT_UNANSWERED,
			"the peer disconnected a second ago, and on a NIC would still be waiting");
	else if (event->type == SV_CM_EVENT_REJECTED && event->origin == SV_CM_BY_PEER)
		explain_rejection(id, event->mad);
	else if (event->origin == SV_CM_BY_TIMEOUT && event->type != SV_CM_EVENT_TIMEWAIT_EXIT)
		explain_silence(id);
}

static void post_service(struct sv_ucma_id *id, const struct sv_mad *reply)
{
	struct sv_ucma_event *event = sv_ucma_post(id, SV_UCMA_ESTABLISHED, 0);

	if (!event)
		return;
	copy_private_data(id, reply, 0, &event->response);
	sv_ucma_fill_ah(id->device, &id->route, &event->response.param.ud.ah_attr);
	event->response.param.ud.qp_num = reply->qp_number;
	event->response.param.ud.qkey = reply->qkey;
}

static void post_response(struct sv_ucma_id *id, const struct sv_mad *rep)
{
	struct sv_ucma_event *event = sv_ucma_post(id, SV_UCMA_CONNECT_RESPONSE, 0);

	sv_gsi_watch(sv_gsi_of(id->ucma, id->device), &id->connection->path);
	if (!event)
		return;
	copy_private_data(id, rep, 0, &event->response);
	copy_terms(id->connection, rep, &event->response);
}

static void post_rejection(struct sv_ucma_id *id, const struct sv_mad *mad)
{
	struct sv_ucma_event *event =
		sv_ucma_post(id, mad->kind == SV_MAD_REJ ? SV_UCMA_REJECTED : SV_UCMA_UNREACHABLE,
			     (int)mad->status);

	if (event)
		copy_private_data(id, mad, 0, &event->response);
}

void sv_ucma_on_event(struct sv_connection *connection, const struct sv_cm_event *event)
{
	struct sv_ucma_id *id = connection->owner;
	int status = event->origin == SV_CM_BY_TIMEOUT ? -ETIMEDOUT : 0;

	explain_event(id, event);
	/* As in the kernel, a request that is called off shows only in that accepting it fails. */
	if (connection->state == SV_CM_REQ_RECEIVED)
		return;
	switch (event->type) {
	case SV_CM_EVENT_REPLY:
		if (event->mad->kind == SV_MAD_REP)
			post_response(id, event->mad);
		else
			post_service(id, event->mad);
		break;
	case SV_CM_EVENT_ESTABLISHED:
		sv_ucma_post(id, SV_UCMA_ESTABLISHED, 0);
		break;
	case SV_CM_EVENT_REJECTED:
		post_rejection(id, event->mad);
		break;
	case SV_CM_EVENT_UNREACHABLE:
		sv_ucma_post(id, SV_UCMA_UNREACHABLE, status);
		break;
	case SV_CM_EVENT_DISCONNECTED:
		sv_ucma_post(id, SV_UCMA_DISCONNECTED, status);
		break;
	case SV_CM_EVENT_TIMEWAIT_EXIT:
		sv_ucma_post(id, SV_UCMA_TIMEWAIT_EXIT, 0);
		break;
	case SV_CM_EVENT_DREP_OVERDUE:
	case SV_CM_EVENT_STALE:
		break;
	}
}
