/* What the owner of a connection asks of the CM. */
#include "cm/cm.h"

#include "cm/connection.h"

const char *sv_cm_state_name(enum sv_cm_state state)
{
	static const char *const names[] = {
		[SV_CM_REQ_SENT] = "REQ_SENT",		 [SV_CM_REQ_RECEIVED] = "REQ_RECEIVED",
		[SV_CM_REP_SENT] = "REP_SENT",		 [SV_CM_REP_RECEIVED] = "REP_RECEIVED",
		[SV_CM_ESTABLISHED] = "ESTABLISHED",	 [SV_CM_DREQ_SENT] = "DREQ_SENT",
		[SV_CM_DREQ_RECEIVED] = "DREQ_RECEIVED", [SV_CM_TIMEWAIT] = "TIMEWAIT",
		[SV_CM_ANSWERED] = "ANSWERED",		 [SV_CM_CLOSED] = "CLOSED",
	};

	return names[state];
}

void sv_cm_init(struct sv_cm *cm)
{
	cm->connections = (struct sv_table){ 0 };
	for (size_t i = 0; i < SV_CM_BUCKETS; i++) {
		sv_list_init(&cm->buckets[i]);
		sv_list_init(&cm->qp_buckets[i]);
	}
}

void sv_cm_destroy(struct sv_cm *cm)
{
	sv_table_for_each(connection, &cm->connections, struct sv_connection)
		sv_connection_free(connection);
	sv_table_free(&cm->connections);
}

static void complete_req(const struct sv_connection *connection, struct sv_mad *req)
{
	const struct sv_route *route = &connection->path.route;

	req->kind = SV_MAD_REQ;
	req->guid = connection->cm->guid;
	req->remote_timeout = SV_CM_RESPONSE_TIMEOUT;
	req->local_timeout = SV_CM_RESPONSE_TIMEOUT;
	req->max_retries = SV_CM_MAX_RETRIES;
	req->local_gid = route->sgid;
	req->remote_gid = route->dgid;
	req->flow_label = route->flow_label;
	req->traffic_class = route->traffic_class;
	req->hop_limit = route->hop_limit;
	req->sl = route->sl;
	req->subnet_local = route->hop_limit <= 1;
	req->transport = connection->terms.qp_type == IBV_QPT_UC ? SV_MAD_UC : SV_MAD_RC;
	if (connection->terms.qp_type == IBV_QPT_XRC_SEND) {
		/* An XRC initiator has no responder, and its target no requester. */
		req->transport = SV_MAD_EXTENDED;
		req->extended_transport = SV_MAD_XRC;
		req->responder_resources = 0;
		req->retry_count = 0;
		req->rnr_retry_count = 0;
		req->srq = 0;
	}
}

static void offer_terms(struct sv_cm_terms *terms, const struct sv_mad *mad)
{
	terms->qp_number = mad->qp_number;
	terms->rq_psn = mad->psn;
	terms->responder_resources = (uint8_t)mad->responder_resources;
	terms->initiator_depth = (uint8_t)mad->initiator_depth;
}

struct sv_connection *sv_cm_connect(struct sv_cm *cm, void *owner, const struct sv_cm_path *path,
				    enum ibv_qp_type qp_type, struct sv_mad *request)
{
	struct sv_connection *connection = sv_connection_create(cm, path, qp_type);

	if (!connection)
		return NULL;
	connection->owner = owner;
	connection->service_id = request->service_id;
	connection->ack_timeout = (uint8_t)request->ack_timeout;
	connection->terms.retry_count = (uint8_t)request->retry_count;
	offer_terms(&connection->terms, request);
	if (sv_connection_is_sidr(connection))
		request->kind = SV_MAD_SIDR_REQ;
	else
		complete_req(connection, request);
	sv_connection_send(connection, request);
	sv_connection_enter(connection, SV_CM_REQ_SENT);
	return connection;
}

static void complete_rep(const struct sv_connection *connection, struct sv_mad *rep)
{
	rep->kind = SV_MAD_REP;
	rep->guid = connection->cm->guid;
	if (connection->terms.qp_type == IBV_QPT_XRC_RECV) {
		rep->eec_number = rep->qp_number;
		rep->qp_number = 0;
		rep->initiator_depth = 0;
		rep->flow_control = 0;
		rep->srq = 1;
	}
}

bool sv_cm_accept(struct sv_connection *connection, struct sv_mad *reply)
{
	bool sidr = sv_connection_is_sidr(connection);

	if (connection->state != SV_CM_REQ_RECEIVED)
		return false;
	/* The QP has reached RTR by now, so the PSN that it was told must stand. */
	reply->psn = connection->terms.rq_psn;
	offer_terms(&connection->terms, reply);
	if (sidr) {
		reply->kind = SV_MAD_SIDR_REP;
		reply->service_id = connection->service_id;
	} else {
		complete_rep(connection, reply);
	}
	sv_connection_send(connection, reply);
	sv_connection_enter(connection, sidr ? SV_CM_ANSWERED : SV_CM_REP_SENT);
	return true;
}

bool sv_cm_confirm(struct sv_connection *connection)
{
	if (connection->state != SV_CM_REP_RECEIVED)
		return false;
	sv_connection_send(connection, &(struct sv_mad){ .kind = SV_MAD_RTU });
	sv_connection_enter(connection, SV_CM_ESTABLISHED);
	return true;
}

bool sv_cm_reject(struct sv_connection *connection, struct sv_mad *rejection)
{
	if (connection->state >= SV_CM_ESTABLISHED ||
	    (sv_connection_is_sidr(connection) && connection->state != SV_CM_REQ_RECEIVED))
		return false;
	sv_connection_send_rejection(connection, rejection);
	sv_connection_enter(connection, SV_CM_ANSWERED);
	return true;
}

bool sv_cm_establish(struct sv_connection *connection)
{
	if (connection->state != SV_CM_REP_SENT)
		return false;
	sv_connection_report(connection, SV_CM_EVENT_ESTABLISHED, SV_CM_BY_US, NULL);
	sv_connection_enter(connection, SV_CM_ESTABLISHED);
	return true;
}

void sv_cm_disconnect(struct sv_connection *connection)
{
	if (connection->state == SV_CM_ESTABLISHED || connection->state == SV_CM_DREQ_RECEIVED)
		sv_connection_enter(connection, sv_connection_send_farewell(connection));
}

void sv_cm_release(struct sv_connection *connection)
{
	connection->owner = NULL;
	sv_connection_enter(connection, sv_connection_send_farewell(connection));
}

void sv_cm_peer_died(struct sv_cm *cm, uint16_t slot, uint64_t delay)
{
	sv_table_for_each(connection, &cm->connections, struct sv_connection)
		if (connection->path.slot == slot && !connection->death.running)
			sv_timer_start(cm->timers, &connection->death, delay);
}

void sv_cm_shut_down(struct sv_cm *cm)
{
	sv_table_for_each(connection, &cm->connections, struct sv_connection) {
		sv_connection_send_farewell(connection);
		sv_connection_abort(connection, SV_CM_BY_US);
	}
}
