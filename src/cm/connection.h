/* Inside the CM: a connection's life, its retries and the ways in which it ends. */
#ifndef SV_CM_CONNECTION_H
#define SV_CM_CONNECTION_H

#include "cm/cm.h"

/* Timeouts, as exponents. All but the first are Linux's, as is the retry count. */
enum {
	SV_CM_FIRST_INTERVAL = 16,   /* 0.27 s, doubling with each retry up to... */
	SV_CM_RESPONSE_TIMEOUT = 20, /* ...4.3 s. */
	SV_CM_SERVICE_TIMEOUT = 24,  /* 69 s: what an MRA asks for. */
	SV_CM_MAX_RETRIES = 15,
};

/* NULL if out of memory. */
struct sv_connection *sv_connection_create(struct sv_cm *cm, const struct sv_cm_path *path,
					   enum ibv_qp_type qp_type);
void sv_connection_free(struct sv_connection *connection);

static inline bool sv_connection_is_sidr(const struct sv_connection *connection)
{
	return connection->terms.qp_type == IBV_QPT_UD;
}

/* Sends a datagram that will not be repeated. */
void sv_cm_send(struct sv_cm *cm, const struct sv_cm_path *path, const struct sv_mad *mad);
/* Gives a datagram the connection's ids. */
void sv_connection_address(const struct sv_connection *connection, struct sv_mad *mad);
/* Addresses a datagram, sends it and keeps it. */
void sv_connection_send(struct sv_connection *connection, struct sv_mad *mad);
void sv_connection_resend(struct sv_connection *connection);

/* Changes state and starts its timer. Frees a released connection that has nothing left to do. */
void sv_connection_enter(struct sv_connection *connection, enum sv_cm_state state);
/* Holds the next retries back for as long as an MRA asks. */
void sv_connection_wait_longer(struct sv_connection *connection, unsigned int timeout);

void sv_connection_report(struct sv_connection *connection, enum sv_cm_event_type type,
			  enum sv_cm_origin origin, const struct sv_mad *mad);

/* These send, and leave the change of state to the caller. */
void sv_connection_send_rejection(struct sv_connection *connection, struct sv_mad *rejection);
/* What a side that goes away owes its peer, if anything. Returns the state that follows. */
enum sv_cm_state sv_connection_send_farewell(struct sv_connection *connection);

/* Tells the owner that the connection is over, in the terms of its state, and ends it. */
void sv_connection_abort(struct sv_connection *connection, enum sv_cm_origin origin);

#endif
