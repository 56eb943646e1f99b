/*
 * The InfiniBand connection manager: the exchanges that set up and tear down a connection, and
 * the one (SIDR) that finds a UD service. It does no I/O and reads no clock.
 */
#ifndef SV_CM_CM_H
#define SV_CM_CM_H

#include "base/list.h"
#include "base/table.h"
#include "base/timer.h"
#include "packet/mad.h"
#include "packet/route.h"

#define SV_CM_SLOT_SHIFT 20
#define SV_CM_BUCKETS 1024

/* In the order of a connection's life. A SIDR exchange uses the states of a REQ. */
enum sv_cm_state {
	SV_CM_REQ_SENT,
	SV_CM_REQ_RECEIVED,
	SV_CM_REP_SENT,
	SV_CM_REP_RECEIVED,
	SV_CM_ESTABLISHED,
	SV_CM_DREQ_SENT,
	SV_CM_DREQ_RECEIVED,
	SV_CM_TIMEWAIT, /* Disconnected, and still answering duplicates. */
	SV_CM_ANSWERED, /* The same, after a REJ or a SIDR_REP of ours. */
	SV_CM_CLOSED,
};

enum sv_cm_event_type {
	SV_CM_EVENT_REPLY,	  /* A REP, or the SIDR_REP of a service that was found. */
	SV_CM_EVENT_ESTABLISHED,  /* On the passive side. */
	SV_CM_EVENT_REJECTED,	  /* A REJ, or any other SIDR_REP. */
	SV_CM_EVENT_UNREACHABLE,  /* A request or a REP went unanswered. */
	SV_CM_EVENT_DISCONNECTED, /* At most once. */
	SV_CM_EVENT_DREP_OVERDUE, /* The owner left a DREQ unanswered, so the CM has answered. */
	SV_CM_EVENT_STALE,	  /* Each time that the peer offers its QP to another connection. */
	SV_CM_EVENT_TIMEWAIT_EXIT, /* Only after DISCONNECTED. */
};

/* What brought an event about. */
enum sv_cm_origin {
	SV_CM_BY_PEER,
	SV_CM_BY_TIMEOUT,
	SV_CM_BY_DEATH, /* Of the peer's process. */
	SV_CM_BY_US,
};

struct sv_cm_event {
	enum sv_cm_event_type type;
	enum sv_cm_origin origin;
	const struct sv_mad *mad; /* For REPLY and REJECTED, even if the peer sent none. */
};

/* The way to a peer. */
struct sv_cm_path {
	struct sv_route route;
	uint16_t slot; /* The peer's, if it is known to be a process of this host; else 0. */
	bool lossless; /* Datagrams arrive once and in order, unless the peer is gone. */
};

/* What the two sides agreed on, as this side's QP needs it. */
struct sv_cm_terms {
	enum ibv_qp_type qp_type;
	uint32_t qp_number;
	uint32_t peer_qp_number;
	uint32_t sq_psn;
	uint32_t rq_psn;
	uint8_t responder_resources;
	uint8_t initiator_depth;
	uint8_t retry_count;
	uint8_t rnr_retry_count;
};

struct sv_connection {
	struct sv_cm *cm;
	void *owner; /* NULL once released: the CM then finishes alone, and frees it. */
	enum sv_cm_state state;
	struct sv_cm_path path;
	struct sv_cm_terms terms;

	uint32_t local_id;
	uint32_t remote_id;
	uint64_t transaction;
	uint64_t request_transaction; /* On the passive side, to know the request's duplicates. */
	uint64_t service_id;
	struct sv_list bucket; /* Passive connections, by the peer's id. */
	uint64_t peer_guid;
	struct sv_list
		qp_bucket; /* By the peer's QP number, from when that is known until time-wait. */

	struct sv_timer timer; /* For the state's retry or time limit. */
	struct sv_timer death; /* Runs once the peer's process has ended. */
	uint8_t ack_timeout;   /* The QP's, which is also the length of time-wait. */
	uint8_t interval;      /* Until the next retry, as an exponent. */
	uint8_t retries_left;
	uint8_t sent[SV_MAD_SIZE]; /* What a retry or a duplicate makes us send again. */
};

enum sv_cm_verdict {
	SV_CM_TAKEN, /* The handler has set the connection's owner and terms.rq_psn. */
	SV_CM_NO_LISTENER,
	SV_CM_REFUSED,
	SV_CM_BUSY, /* Dropped, for the peer to retry. */
};

/* None of these may call back into the CM, except that `send` may call sv_cm_peer_died(). */
struct sv_cm_ops {
	void (*send)(struct sv_cm *cm, const struct sv_cm_path *path, const uint8_t *datagram);
	enum sv_cm_verdict (*request)(struct sv_connection *connection, const struct sv_mad *mad);
	/* Only while the connection has an owner. */
	void (*report)(struct sv_connection *connection, const struct sv_cm_event *event);
};

struct sv_cm {
	/* Set by the user, before sv_cm_init(). */
	const struct sv_cm_ops *ops;
	struct sv_timers *timers;
	uint64_t *counters; /* By enum sv_counter. */
	uint64_t guid;
	bool leaves_drep_to_program;
	uint32_t last_id; /* The slot in the top bits; the rest starts at random. */
	uint32_t epoch;	  /* The top half of transaction ids: tells a slot's holders apart. */

	struct sv_table connections; /* By local id. */
	struct sv_list buckets[SV_CM_BUCKETS];
	struct sv_list qp_buckets[SV_CM_BUCKETS];
};

static inline uint16_t sv_cm_slot_of(uint32_t id)
{
	return (uint16_t)(id >> SV_CM_SLOT_SHIFT);
}

const char *sv_cm_state_name(enum sv_cm_state state);

void sv_cm_init(struct sv_cm *cm);
/* Frees every connection, and sends nothing. */
void sv_cm_destroy(struct sv_cm *cm);

/*
 * The calls that send take the owner's part of the datagram and complete it: ids, the GUID, the
 * route and the CM's timeouts. Those that return bool give false in a state that forbids them.
 */

/* Sends a REQ for a connected `qp_type`, or a SIDR_REQ for UD. NULL if out of memory. */
struct sv_connection *sv_cm_connect(struct sv_cm *cm, void *owner, const struct sv_cm_path *path,
				    enum ibv_qp_type qp_type, struct sv_mad *request);
/* Answers a request with a REP or a SIDR_REP. */
bool sv_cm_accept(struct sv_connection *connection, struct sv_mad *reply);
/* Answers a REP with an RTU. */
bool sv_cm_confirm(struct sv_connection *connection);
/* Sends a REJ for the reason in `status`, or a SIDR_REP that refuses. */
bool sv_cm_reject(struct sv_connection *connection, struct sv_mad *rejection);
/* Data has arrived ahead of the RTU. */
bool sv_cm_establish(struct sv_connection *connection);
/* Sends a DREQ, or the DREP that is owed; does nothing in other states. */
void sv_cm_disconnect(struct sv_connection *connection);
/* Rejects or disconnects as the state requires, and gives up the connection. */
void sv_cm_release(struct sv_connection *connection);

/* Takes a datagram. `path` leads back to its sender. */
void sv_cm_receive(struct sv_cm *cm, const struct sv_cm_path *path, const struct sv_mad *mad);
/* Whether a connection of ours began with this request, or is what this REJ calls off. */
bool sv_cm_knows(struct sv_cm *cm, const struct sv_cm_path *path, const struct sv_mad *mad);

/* Ends the connections to a process as its kernel would have, after `delay` nanoseconds. */
void sv_cm_peer_died(struct sv_cm *cm, uint16_t slot, uint64_t delay);
/* Ends every connection at once, telling both the peer and the owner. */
void sv_cm_shut_down(struct sv_cm *cm);

#endif
