/* What each datagram does to a connection, and how strays and duplicates are answered. */
#include "cm/connection.h"
#include "explain/counter.h"

static void count_duplicate(struct sv_cm *cm)
{
	cm->counters[SV_COUNTER_CM_DUPLICATES]++;
}

static struct sv_list *bucket_of(struct sv_cm *cm, uint32_t remote_id)
{
	/* Linux counts in the top byte of its ids, and we in the bottom one. */
	return &cm->buckets[(remote_id ^ __builtin_bswap32(remote_id)) % SV_CM_BUCKETS];
}

static bool is_from_peer(const struct sv_connection *connection, const struct sv_cm_path *path)
{
	return sv_gid_equal(&connection->path.route.dgid, &path->route.dgid);
}

/* Whether a datagram that lacks our id belongs to the exchange that made a passive connection. */
static bool repeats(const struct sv_connection *connection, const struct sv_mad *mad)
{
	if (connection->remote_id != mad->local_id)
		return false;
	if (!sv_mad_is_request(mad))
		return !sv_connection_is_sidr(connection);
	/* A peer may reuse an id once it has finished with it, in a new transaction. */
	return connection->request_transaction == mad->transaction &&
	       sv_connection_is_sidr(connection) == (mad->kind == SV_MAD_SIDR_REQ);
}

/* The newest match comes first. */
static struct sv_connection *find_by_peer(struct sv_cm *cm, const struct sv_cm_path *path,
					  const struct sv_mad *mad)
{
	sv_list_for_each(connection, bucket_of(cm, mad->local_id), struct sv_connection, bucket)
		if (repeats(connection, mad) && is_from_peer(connection, path))
			return connection;
	return NULL;
}

static struct sv_connection *find(struct sv_cm *cm, const struct sv_cm_path *path,
				  const struct sv_mad *mad)
{
	if (sv_mad_is_request(mad) || (mad->kind == SV_MAD_REJ && !mad->remote_id))
		return find_by_peer(cm, path, mad);

	struct sv_connection *connection = sv_table_find(&cm->connections, mad->remote_id);

	if (!connection || !is_from_peer(connection, path) ||
	    sv_connection_is_sidr(connection) != (mad->kind == SV_MAD_SIDR_REP))
		return NULL;
	/* Until a REP has come, the peer's id is unknown. */
	return !connection->remote_id || connection->remote_id == mad->local_id ? connection : NULL;
}

bool sv_cm_knows(struct sv_cm *cm, const struct sv_cm_path *path, const struct sv_mad *mad)
{
	return find(cm, path, mad);
}

/* Answers without a connection. */
static void answer(struct sv_cm *cm, const struct sv_cm_path *path, const struct sv_mad *mad,
		   struct sv_mad *reply)
{
	reply->transaction = mad->transaction;
	reply->local_id = mad->remote_id;
	reply->remote_id = mad->local_id;
	sv_cm_send(cm, path, reply);
}

static void ask_for_time(struct sv_connection *connection, enum sv_mad_subject subject)
{
	struct sv_mad mra = {
		.kind = SV_MAD_MRA,
		.subject = subject,
		.service_timeout = SV_CM_SERVICE_TIMEOUT,
	};

	sv_connection_address(connection, &mra);
	sv_cm_send(connection->cm, &connection->path, &mra);
}

/* Our side's QP type, or 0 for a transport that we lack. */
static enum ibv_qp_type qp_type_for(const struct sv_mad *request)
{
	if (request->kind == SV_MAD_SIDR_REQ)
		return IBV_QPT_UD;
	if (request->transport == SV_MAD_EXTENDED && request->extended_transport == SV_MAD_XRC)
		return IBV_QPT_XRC_RECV;
	if (request->transport == SV_MAD_UC)
		return IBV_QPT_UC;
	return request->transport == SV_MAD_RC ? IBV_QPT_RC : 0;
}

/* What the peer may initiate is what we must respond to, and the reverse. */
static void take_terms(struct sv_connection *connection, const struct sv_mad *mad)
{
	struct sv_cm_terms *terms = &connection->terms;

	connection->remote_id = mad->local_id;
	connection->peer_guid = mad->guid;
	terms->peer_qp_number =
		terms->qp_type == IBV_QPT_XRC_SEND ? mad->eec_number : mad->qp_number;
	terms->sq_psn = mad->psn;
	terms->responder_resources = (uint8_t)mad->initiator_depth;
	terms->initiator_depth = (uint8_t)mad->responder_resources;
	terms->rnr_retry_count = (uint8_t)mad->rnr_retry_count;
}

/* Soft devices need not have unique GUIDs, so off this host the address must agree too. */
static bool have_one_peer_qp(const struct sv_connection *a, const struct sv_connection *b)
{
	return a->terms.peer_qp_number == b->terms.peer_qp_number && a->peer_guid == b->peer_guid &&
	       ((a->path.lossless && b->path.lossless) || is_from_peer(a, &b->path));
}

/* A QP has one connection at a time. Returns the other one that has the peer's QP, or NULL. */
static struct sv_connection *claim_peer_qp(struct sv_connection *connection)
{
	struct sv_list *bucket =
		&connection->cm->qp_buckets[connection->terms.peer_qp_number % SV_CM_BUCKETS];

	sv_list_for_each(old, bucket, struct sv_connection, qp_bucket)
		if (have_one_peer_qp(old, connection))
			return old;
	sv_list_append(bucket, &connection->qp_bucket);
	return NULL;
}

/* The peer has offered its QP again, so it has lost this connection. */
static void end_stale(struct sv_connection *connection)
{
	sv_connection_report(connection, SV_CM_EVENT_STALE, SV_CM_BY_PEER, NULL);
	if (connection->state == SV_CM_ESTABLISHED)
		sv_cm_disconnect(connection);
}

static void take_request(struct sv_connection *connection, const struct sv_mad *request)
{
	struct sv_route *route = &connection->path.route;

	connection->state = SV_CM_REQ_RECEIVED;
	connection->transaction = request->transaction;
	connection->request_transaction = request->transaction;
	connection->service_id = request->service_id;
	connection->ack_timeout = (uint8_t)request->ack_timeout;
	connection->terms.retry_count = (uint8_t)request->retry_count;
	take_terms(connection, request);
	sv_list_prepend(bucket_of(connection->cm, request->local_id), &connection->bucket);
	if (request->kind == SV_MAD_REQ) {
		route->flow_label = request->flow_label;
		route->traffic_class = (uint8_t)request->traffic_class;
		route->sl = (uint8_t)request->sl;
		if (request->hop_limit)
			route->hop_limit = (uint8_t)request->hop_limit;
	}
}

/* Turns a request down and forgets it, so that its duplicate is judged afresh. */
static void turn_down(struct sv_connection *connection, enum sv_reject_reason reason)
{
	sv_connection_send_rejection(connection, &(struct sv_mad){ .status = reason });
	sv_connection_free(connection);
}

static void offer_request(struct sv_connection *connection, const struct sv_mad *request)
{
	struct sv_connection *stale =
		request->kind == SV_MAD_REQ ? claim_peer_qp(connection) : NULL;

	if (stale) {
		turn_down(connection, SV_REJECT_STALE);
		end_stale(stale);
		return;
	}
	switch (connection->cm->ops->request(connection, request)) {
	case SV_CM_TAKEN:
		break;
	case SV_CM_NO_LISTENER:
		turn_down(connection, SV_REJECT_NO_LISTENER);
		break;
	case SV_CM_REFUSED:
		turn_down(connection, SV_REJECT_CONSUMER);
		break;
	case SV_CM_BUSY:
		sv_connection_free(connection);
		break;
	}
}

static void on_new_request(struct sv_cm *cm, const struct sv_cm_path *path,
			   const struct sv_mad *request)
{
	struct sv_connection *connection = sv_connection_create(cm, path, qp_type_for(request));

	/* With no memory the request is dropped, and the peer retries. */
	if (!connection)
		return;
	take_request(connection, request);
	if (!connection->terms.qp_type)
		turn_down(connection, SV_REJECT_INVALID_TRANSPORT);
	else if (request->kind == SV_MAD_REQ &&
		 (request->mtu < IBV_MTU_256 || request->mtu > IBV_MTU_4096))
		turn_down(connection, SV_REJECT_INVALID_MTU);
	else
		offer_request(connection, request);
}

static void on_repeated_request(struct sv_connection *connection)
{
	count_duplicate(connection->cm);
	if (connection->state == SV_CM_REP_SENT || connection->state == SV_CM_ANSWERED)
		sv_connection_resend(connection);
	else if (connection->state == SV_CM_REQ_RECEIVED && !sv_connection_is_sidr(connection))
		ask_for_time(connection, SV_MAD_ABOUT_REQ);
}

static void on_mra(struct sv_connection *connection, const struct sv_mad *mra)
{
	if ((connection->state == SV_CM_REQ_SENT && mra->subject == SV_MAD_ABOUT_REQ) ||
	    (connection->state == SV_CM_REP_SENT && mra->subject == SV_MAD_ABOUT_REP))
		sv_connection_wait_longer(connection, mra->service_timeout);
	else
		count_duplicate(connection->cm);
}

static void on_rej(struct sv_connection *connection, const struct sv_mad *rej)
{
	if (connection->state <= SV_CM_ESTABLISHED) {
		sv_connection_report(connection, SV_CM_EVENT_REJECTED, SV_CM_BY_PEER, rej);
		sv_connection_enter(connection, SV_CM_CLOSED);
	} else if (connection->state == SV_CM_DREQ_SENT) {
		sv_connection_abort(connection, SV_CM_BY_PEER);
	} else {
		count_duplicate(connection->cm);
	}
}

static void reject_rep(struct sv_cm *cm, const struct sv_cm_path *path, const struct sv_mad *rep)
{
	answer(cm, path, rep,
	       &(struct sv_mad){ .kind = SV_MAD_REJ,
				 .subject = SV_MAD_ABOUT_REP,
				 .status = SV_REJECT_INVALID_ID });
}

static void take_rep(struct sv_connection *connection, const struct sv_mad *rep)
{
	take_terms(connection, rep);

	struct sv_connection *stale = claim_peer_qp(connection);

	if (!stale) {
		sv_connection_report(connection, SV_CM_EVENT_REPLY, SV_CM_BY_PEER, rep);
		sv_connection_enter(connection, SV_CM_REP_RECEIVED);
		return;
	}

	struct sv_mad rejection = { .status = SV_REJECT_STALE };

	connection->state = SV_CM_REP_RECEIVED;
	sv_cm_reject(connection, &rejection);
	/* Linux would leave the owner to its retries, which could only fail again. */
	sv_connection_report(connection, SV_CM_EVENT_REJECTED, SV_CM_BY_US, &rejection);
	end_stale(stale);
}

static void on_rep(struct sv_connection *connection, const struct sv_cm_path *path,
		   const struct sv_mad *rep)
{
	if (connection->state == SV_CM_REQ_SENT) {
		connection->path.slot = path->slot;
		take_rep(connection, rep);
		return;
	}
	count_duplicate(connection->cm);
	if (connection->state == SV_CM_REP_RECEIVED)
		ask_for_time(connection, SV_MAD_ABOUT_REP);
	else if (connection->state == SV_CM_ANSWERED)
		sv_connection_resend(connection);
	else if (connection->state == SV_CM_CLOSED)
		reject_rep(connection->cm, path, rep);
	else
		answer(connection->cm, path, rep, &(struct sv_mad){ .kind = SV_MAD_RTU });
}

static void on_rtu(struct sv_connection *connection)
{
	if (!sv_cm_establish(connection))
		count_duplicate(connection->cm);
}

static void send_drep(struct sv_cm *cm, const struct sv_cm_path *path, const struct sv_mad *dreq)
{
	answer(cm, path, dreq, &(struct sv_mad){ .kind = SV_MAD_DREP });
}

static void on_dreq(struct sv_connection *connection, const struct sv_cm_path *path,
		    const struct sv_mad *dreq)
{
	/* Only an established peer disconnects, so the DREQ stands in for a lost RTU. */
	sv_cm_establish(connection);
	switch (connection->state) {
	case SV_CM_ESTABLISHED:
		connection->transaction = dreq->transaction;
		sv_connection_report(connection, SV_CM_EVENT_DISCONNECTED, SV_CM_BY_PEER, NULL);
		sv_connection_enter(connection, SV_CM_DREQ_RECEIVED);
		break;
	case SV_CM_DREQ_SENT:
		send_drep(connection->cm, path, dreq);
		sv_connection_abort(connection, SV_CM_BY_PEER);
		break;
	case SV_CM_TIMEWAIT:
	case SV_CM_ANSWERED:
	case SV_CM_CLOSED:
		count_duplicate(connection->cm);
		send_drep(connection->cm, path, dreq);
		break;
	default:
		count_duplicate(connection->cm);
	}
}

static void on_drep(struct sv_connection *connection)
{
	if (connection->state == SV_CM_DREQ_SENT)
		sv_connection_abort(connection, SV_CM_BY_PEER);
	else
		count_duplicate(connection->cm);
}

static void on_sidr_rep(struct sv_connection *connection, const struct sv_mad *reply)
{
	if (connection->state != SV_CM_REQ_SENT) {
		count_duplicate(connection->cm);
		return;
	}
	sv_connection_report(connection,
			     reply->status == SV_SIDR_SUCCESS ? SV_CM_EVENT_REPLY
							      : SV_CM_EVENT_REJECTED,
			     SV_CM_BY_PEER, reply);
	sv_connection_enter(connection, SV_CM_CLOSED);
}

static void on_stray(struct sv_cm *cm, const struct sv_cm_path *path, const struct sv_mad *mad)
{
	if (sv_mad_is_request(mad))
		on_new_request(cm, path, mad);
	else if (mad->kind == SV_MAD_REP)
		reject_rep(cm, path, mad);
	else if (mad->kind == SV_MAD_DREQ)
		send_drep(cm, path, mad);
}

void sv_cm_receive(struct sv_cm *cm, const struct sv_cm_path *path, const struct sv_mad *mad)
{
	struct sv_connection *connection = find(cm, path, mad);

	cm->counters[SV_COUNTER_CM_RECEIVED]++;
	if (!connection) {
		on_stray(cm, path, mad);
		return;
	}
	switch (mad->kind) {
	case SV_MAD_MRA:
		on_mra(connection, mad);
		break;
	case SV_MAD_REJ:
		on_rej(connection, mad);
		break;
	case SV_MAD_REP:
		on_rep(connection, path, mad);
		break;
	case SV_MAD_RTU:
		on_rtu(connection);
		break;
	case SV_MAD_DREQ:
		on_dreq(connection, path, mad);
		break;
	case SV_MAD_DREP:
		on_drep(connection);
		break;
	case SV_MAD_SIDR_REP:
		on_sidr_rep(connection, mad);
		break;
	default:
		on_repeated_request(connection);
	}
}
