#include "cm/connection.h"

#include <stdlib.h>

#include "explain/counter.h"
#include "packet/bytes.h"

enum {
	ID_MASK = (1 << SV_CM_SLOT_SHIFT) - 1,
	/*
	 * A kernel answers for a process that is stopped in a debugger, and so keeps its peer
	 * waiting for some 18 minutes. Where silence cannot mean loss, we wait as long.
	 */
	LOSSLESS_RETRIES = 255,
	/* 1.1 s. Linux waits for the program, and its peer for a minute of retries. */
	DREP_TIMEOUT = 18,
	/* 8.6 s: outlasts the peer's next retry. */
	ANSWERED_TIMEOUT = SV_CM_RESPONSE_TIMEOUT + 1,
};

static uint64_t nanoseconds(unsigned int timeout)
{
	return UINT64_C(4096) << timeout;
}

static void start_timer(struct sv_connection *connection, unsigned int timeout)
{
	sv_timer_start(connection->cm->timers, &connection->timer, nanoseconds(timeout));
}

static void transmit(struct sv_cm *cm, const struct sv_cm_path *path, const uint8_t *datagram)
{
	cm->counters[SV_COUNTER_CM_SENT]++;
	cm->ops->send(cm, path, datagram);
}

void sv_cm_send(struct sv_cm *cm, const struct sv_cm_path *path, const struct sv_mad *mad)
{
	uint8_t datagram[SV_MAD_SIZE];

	sv_mad_encode(mad, datagram);
	transmit(cm, path, datagram);
}

void sv_connection_address(const struct sv_connection *connection, struct sv_mad *mad)
{
	mad->transaction = connection->transaction;
	mad->local_id = connection->local_id;
	mad->remote_id = connection->remote_id;
}

void sv_connection_send(struct sv_connection *connection, struct sv_mad *mad)
{
	sv_connection_address(connection, mad);
	sv_mad_encode(mad, connection->sent);
	sv_connection_resend(connection);
}

void sv_connection_resend(struct sv_connection *connection)
{
	transmit(connection->cm, &connection->path, connection->sent);
}

void sv_connection_report(struct sv_connection *connection, enum sv_cm_event_type type,
			  enum sv_cm_origin origin, const struct sv_mad *mad)
{
	if (connection->owner)
		connection->cm->ops->report(connection, &(struct sv_cm_event){ type, origin, mad });
}

/* Whether a connection without an owner has neither a retry to send nor a duplicate to expect. */
static bool is_finished(const struct sv_connection *connection)
{
	if (connection->state == SV_CM_DREQ_SENT || connection->state == SV_CM_TIMEWAIT)
		return connection->path.lossless;
	return connection->state == SV_CM_CLOSED;
}

static void start_retries(struct sv_connection *connection)
{
	bool patient = connection->path.lossless && connection->state != SV_CM_DREQ_SENT;

	connection->retries_left = patient ? LOSSLESS_RETRIES : SV_CM_MAX_RETRIES;
	connection->interval = SV_CM_FIRST_INTERVAL;
	start_timer(connection, connection->interval);
}

void sv_connection_enter(struct sv_connection *connection, enum sv_cm_state state)
{
	connection->state = state;
	if (state >= SV_CM_TIMEWAIT)
		sv_list_remove(&connection->qp_bucket);
	if (!connection->owner && is_finished(connection)) {
		sv_connection_free(connection);
		return;
	}
	switch (state) {
	case SV_CM_REQ_SENT:
	case SV_CM_REP_SENT:
	case SV_CM_DREQ_SENT:
		start_retries(connection);
		break;
	case SV_CM_DREQ_RECEIVED:
		start_timer(connection, DREP_TIMEOUT);
		break;
	case SV_CM_TIMEWAIT:
		/* The peer chose the timeout, and must not tie up our memory for hours. */
		start_timer(connection, SV_MIN(connection->ack_timeout, SV_CM_SERVICE_TIMEOUT));
		break;
	case SV_CM_ANSWERED:
		start_timer(connection,
			    connection->path.lossless ? SV_CM_FIRST_INTERVAL : ANSWERED_TIMEOUT);
		break;
	default:
		sv_timer_stop(connection->cm->timers, &connection->timer);
	}
}

void sv_connection_wait_longer(struct sv_connection *connection, unsigned int timeout)
{
	connection->interval = (uint8_t)SV_MAX(timeout, SV_CM_FIRST_INTERVAL);
	connection->retries_left = SV_MIN(connection->retries_left, SV_CM_MAX_RETRIES);
	start_timer(connection, connection->interval);
}

static enum sv_mad_subject subject_of_rejection(const struct sv_connection *connection)
{
	if (connection->state == SV_CM_REQ_RECEIVED)
		return SV_MAD_ABOUT_REQ;
	return connection->state == SV_CM_REP_RECEIVED ? SV_MAD_ABOUT_REP : SV_MAD_ABOUT_OTHER;
}

void sv_connection_send_rejection(struct sv_connection *connection, struct sv_mad *rejection)
{
	if (sv_connection_is_sidr(connection)) {
		rejection->kind = SV_MAD_SIDR_REP;
		rejection->service_id = connection->service_id;
		rejection->status = rejection->status == SV_REJECT_NO_LISTENER ? SV_SIDR_NO_LISTENER
									       : SV_SIDR_REJECTED;
		sv_connection_send(connection, rejection);
		return;
	}
	rejection->kind = SV_MAD_REJ;
	rejection->subject = subject_of_rejection(connection);
	/* We may not know the peer's id yet, so it finds the connection by our GUID and id. */
	if (rejection->status == SV_REJECT_TIMEOUT) {
		rejection->info_length = sizeof(connection->cm->guid);
		sv_put64(rejection->info, connection->cm->guid);
	}
	/* A request that is turned down was never given an id that the peer could know. */
	sv_connection_address(connection, rejection);
	if (connection->state == SV_CM_REQ_RECEIVED)
		rejection->local_id = 0;
	sv_mad_encode(rejection, connection->sent);
	sv_connection_resend(connection);
}

static void send_rejection_for(struct sv_connection *connection, enum sv_reject_reason reason)
{
	sv_connection_send_rejection(connection, &(struct sv_mad){ .status = reason });
}

static uint64_t own_transaction(const struct sv_connection *connection)
{
	return (uint64_t)connection->cm->epoch << 32 | __builtin_bswap32(connection->local_id);
}

enum sv_cm_state sv_connection_send_farewell(struct sv_connection *connection)
{
	switch (connection->state) {
	case SV_CM_REQ_SENT:
		if (sv_connection_is_sidr(connection))
			return SV_CM_CLOSED;
		send_rejection_for(connection, SV_REJECT_TIMEOUT);
		return SV_CM_ANSWERED;
	case SV_CM_REQ_RECEIVED:
	case SV_CM_REP_SENT:
	case SV_CM_REP_RECEIVED:
		send_rejection_for(connection, SV_REJECT_CONSUMER);
		return SV_CM_ANSWERED;
	case SV_CM_ESTABLISHED:
		connection->transaction = own_transaction(connection);
		sv_connection_send(
			connection,
			&(struct sv_mad){ .kind = SV_MAD_DREQ,
					  .qp_number = connection->terms.peer_qp_number });
		return SV_CM_DREQ_SENT;
	case SV_CM_DREQ_RECEIVED:
		sv_connection_send(connection, &(struct sv_mad){ .kind = SV_MAD_DREP });
		return SV_CM_TIMEWAIT;
	default:
		return connection->state;
	}
}

/* The status that Linux sends for a process that ends during the set-up. */
static uint32_t status_of_abort(const struct sv_connection *connection)
{
	if (sv_connection_is_sidr(connection))
		return SV_SIDR_REJECTED;
	return connection->state == SV_CM_REQ_RECEIVED ? SV_REJECT_TIMEOUT : SV_REJECT_CONSUMER;
}

void sv_connection_abort(struct sv_connection *connection, enum sv_cm_origin origin)
{
	switch (connection->state) {
	case SV_CM_REQ_RECEIVED:
		/* The asker of a SIDR_REQ is not heard from again in any case. */
		if (sv_connection_is_sidr(connection))
			break;
		/* fallthrough */
	case SV_CM_REQ_SENT:
	case SV_CM_REP_SENT:
	case SV_CM_REP_RECEIVED:
		sv_connection_report(connection, SV_CM_EVENT_REJECTED, origin,
				     &(struct sv_mad){
					     .kind = sv_connection_is_sidr(connection)
							     ? SV_MAD_SIDR_REP
							     : SV_MAD_REJ,
					     .status = status_of_abort(connection),
				     });
		sv_connection_enter(connection, SV_CM_CLOSED);
		break;
	case SV_CM_ESTABLISHED:
	case SV_CM_DREQ_SENT:
		sv_connection_report(connection, SV_CM_EVENT_DISCONNECTED, origin, NULL);
		/* fallthrough */
	case SV_CM_DREQ_RECEIVED:
		sv_connection_enter(connection, SV_CM_TIMEWAIT);
		break;
	default:
		break;
	}
}

static void give_up(struct sv_connection *connection)
{
	if (connection->state == SV_CM_DREQ_SENT) {
		sv_connection_abort(connection, SV_CM_BY_TIMEOUT);
		return;
	}
	sv_connection_report(connection, SV_CM_EVENT_UNREACHABLE, SV_CM_BY_TIMEOUT, NULL);
	if (sv_connection_is_sidr(connection)) {
		sv_connection_enter(connection, SV_CM_CLOSED);
		return;
	}
	send_rejection_for(connection, SV_REJECT_TIMEOUT);
	sv_connection_enter(connection, SV_CM_ANSWERED);
}

static void retry(struct sv_connection *connection)
{
	if (!connection->retries_left) {
		give_up(connection);
		return;
	}
	connection->retries_left--;
	if (connection->interval < SV_CM_RESPONSE_TIMEOUT)
		connection->interval++;
	connection->cm->counters[SV_COUNTER_CM_RETRIES]++;
	sv_connection_resend(connection);
	start_timer(connection, connection->interval);
}

static void expire(struct sv_timer *timer)
{
	struct sv_connection *connection = sv_container_of(timer, struct sv_connection, timer);

	switch (connection->state) {
	case SV_CM_DREQ_RECEIVED:
		sv_connection_report(connection, SV_CM_EVENT_DREP_OVERDUE, SV_CM_BY_TIMEOUT, NULL);
		if (!connection->cm->leaves_drep_to_program)
			sv_connection_enter(connection, sv_connection_send_farewell(connection));
		break;
	case SV_CM_TIMEWAIT:
		sv_connection_report(connection, SV_CM_EVENT_TIMEWAIT_EXIT, SV_CM_BY_TIMEOUT, NULL);
		/* fallthrough */
	case SV_CM_ANSWERED:
		sv_connection_enter(connection, SV_CM_CLOSED);
		break;
	default:
		retry(connection);
	}
}

static void mourn(struct sv_timer *timer)
{
	sv_connection_abort(sv_container_of(timer, struct sv_connection, death), SV_CM_BY_DEATH);
}

static uint32_t next_id(struct sv_cm *cm)
{
	cm->last_id = (cm->last_id & ~(uint32_t)ID_MASK) | ((cm->last_id + 1) & ID_MASK);
	return cm->last_id;
}

struct sv_connection *sv_connection_create(struct sv_cm *cm, const struct sv_cm_path *path,
					   enum ibv_qp_type qp_type)
{
	/* Leaves ids free for the search below. */
	if (cm->connections.count >= ID_MASK / 2 || sv_table_reserve(&cm->connections))
		return NULL;

	struct sv_connection *connection = malloc(sizeof(*connection));

	if (!connection)
		return NULL;
	*connection = (struct sv_connection){ .cm = cm, .path = *path, .terms.qp_type = qp_type };
	sv_list_init(&connection->bucket);
	sv_list_init(&connection->qp_bucket);
	sv_timer_init(&connection->timer, expire);
	sv_timer_init(&connection->death, mourn);
	do
		connection->local_id = next_id(cm);
	while (!sv_table_insert(&cm->connections, connection->local_id, connection));
	connection->transaction = own_transaction(connection);
	return connection;
}

void sv_connection_free(struct sv_connection *connection)
{
	struct sv_cm *cm = connection->cm;

	sv_timer_stop(cm->timers, &connection->timer);
	sv_timer_stop(cm->timers, &connection->death);
	sv_list_remove(&connection->bucket);
	sv_list_remove(&connection->qp_bucket);
	sv_table_remove(&cm->connections, connection->local_id);
	free(connection);
}
