/* A queue pair: its attributes, its queues and the transport's state for it. */
#ifndef SV_DEVICE_QP_H
#define SV_DEVICE_QP_H

#include <stdbool.h>
#include <stdint.h>

#include "device/send_queue.h"
#include "device/srq.h"

/* A message up to this long does not wait behind other QPs' streams. */
#define SV_SMALL_MESSAGE 1024U

/* A QP's dealings with the window that it shares; see transport/window.h. */
struct sv_share {
	struct sv_list waiting_node;
	struct sv_list flying_node;
	uint32_t charged;     /* Its part of the window's in_flight. */
	uint32_t unrequested; /* Bytes sent since it last asked for an ACK. */
	uint32_t timed_psn;
	uint64_t timed_at;
	uint64_t heard_at; /* Or when it began to wait for an answer. */
	uint64_t slowed_at;
	double limit; /* In bytes, after congestion notifications; else 0. */
	bool is_timing;
	bool is_silent;
	bool has_timed_out;
};

static inline void sv_share_init(struct sv_share *share)
{
	*share = (struct sv_share){ 0 };
	sv_list_init(&share->waiting_node);
	sv_list_init(&share->flying_node);
}

/* PSNs, in the order unacked <= next <= fresh <= assigned. */
struct sv_requester {
	uint32_t unacked;
	uint32_t next;	   /* To transmit; a retry moves it back. */
	uint32_t fresh;	   /* The first that was never transmitted. */
	uint32_t assigned; /* For the next WQE that starts. */
	uint32_t awaited;  /* READ and atomic requests in flight. */
	/* Since the last progress: */
	struct sv_setbacks {
		uint64_t waited;     /* Of the current ACK timeout. */
		uint32_t rnr_waited; /* In microseconds, saturating. */
		uint8_t retries;
		uint8_t rnr_retries;
		bool rewound; /* A retry has begun. */
		bool probing;
	} setbacks;
	bool progressed; /* Since the timer was started. */
	bool in_rnr_wait;
	bool faulted;	/* The WQE at `next` could not be read; it fails once it is the oldest. */
	uint32_t probe; /* Tells the answer to the latest probe from earlier ones. */
	uint32_t probe_age; /* In ACK timeouts. */
	uint64_t interval;  /* What the timer was started with. */
	struct sv_timer timer;
};

/* The answer to a READ, an atomic or a FLUSH. It is kept afterwards, for duplicates. */
struct sv_reply {
	uint64_t va; /* Of the data at `psn`; for an atomic, the original value. */
	uint32_t rkey;
	uint32_t length; /* From `psn` on. */
	uint32_t psn;	 /* The next to send. */
	uint32_t end_psn;
	uint32_t first_psn;
	uint32_t srq_number;
	uint32_t msn;
	uint8_t operation;
	bool pending;
	bool begun;
	bool repeated;
};

/* The responder's sequencing half. */
struct sv_responder {
	uint32_t expected;
	uint32_t msn;
	uint8_t message;  /* The operation in progress, or SV_OPERATION_INVALID. */
	uint8_t syndrome; /* Of the ACK or NAK that is owed, or 0. */
	bool nak_sent;	  /* Later packets are dropped silently until `expected` comes. */
	bool established;
	bool owes_notification; /* Of congestion. It goes with the ACKs. */
	uint8_t pending_replies;
	uint8_t oldest_age; /* No pending reply is older. The newest has age 1. */
	uint32_t replies_made;
	uint32_t nak_psn;
	uint32_t srq_number;		  /* Of the XRC message in progress. */
	struct sv_forwarding *forwarding; /* To XRC SRQs in other processes; made on first use. */
};

enum sv_holding {
	SV_HOLDS_NOTHING,
	SV_HOLDS_RECEIVE,
	SV_HOLDS_TAG
};

/* The responder's execution half: where requests land, and how far the current one has come. */
struct sv_executor {
	struct sv_shard *shard;
	const struct sv_pd *receive_domain;
	const struct sv_pd *rkey_domain;
	struct sv_recv_queue *queue;
	struct sv_srq *srq;
	struct sv_cq *cq;
	struct sv_qp *qp; /* NULL for XRC, whose QP may be in another process. */
	uint32_t qp_number;

	uint8_t message; /* The operation in progress, or SV_OPERATION_INVALID. */
	uint8_t holding; /* enum sv_holding: what `held` is. */
	uint8_t tag_flags;
	uint8_t wc_opcode;
	uint32_t offset; /* Bytes of the message that have landed. */
	uint32_t rkey;
	uint32_t length; /* Of a WRITE. */
	uint32_t tag_context;
	uint64_t va;
	uint64_t tag;
	struct sv_recv_wqe *held; /* Room for a receive that a message of many packets took. */
	struct sv_list node;	  /* In an XRC SRQ. */
};

struct sv_qp_counters {
	uint64_t sent_messages;
	uint64_t sent_bytes;
	uint64_t received_messages;
	uint64_t received_bytes;
	uint32_t retries;
	uint32_t rnr_retries;
};

/* Everything is under the engine's lock, except what never changes and `batch`. */
struct sv_qp {
	union {
		struct ibv_qp ibv;
		struct ibv_qp_ex ex;
		void *room_for_newer_calls[52];
	};
	struct sv_device *device;
	struct sv_shard *shard;
	struct sv_list ready_node; /* In shard->ready, or waiting for room in a link. */
	struct sv_list ack_node;
	uint32_t number;
	enum ibv_qp_type type;
	enum ibv_qp_state state;
	uint8_t service; /* enum sv_service */
	uint8_t mtu_shift;
	uint8_t short_type; /* Its type while short instances may serve it, else 0. */
	bool signal_all;
	bool doomed; /* It fails at the next safe point: its CQ overran, or `error` is set. */
	uint32_t short_length; /* The longest message that is one packet, and is allowed. */
	const struct sv_pd *domain;
	struct sv_cq *send_cq;
	struct sv_path *path;	  /* The engine's way to a connected QP's peer. */
	struct sv_window *window; /* NULL unless that is over the network. */

	struct sv_send_queue sq;
	struct sv_recv_queue rq;
	struct sv_responder responder;
	struct sv_executor executor;
	struct sv_reply *replies; /* SV_MAX_RD_ATOMIC of them, from the first that is needed. */
	struct sv_requester requester;
	struct sv_qp_counters counters;
	struct ibv_qp_attr attr; /* As last set; the state and the PSNs are elsewhere. */
	struct sv_route route;
	struct sv_share share;
	uint64_t notified_at;	/* When it last owed its peer a congestion notification. */
	struct sv_batch *batch; /* For ibv_wr_*(), which has its own lock; else NULL. */

	struct sv_object object;
	struct sv_pd *pd;
	struct sv_cq *recv_cq;
	struct sv_srq *srq;
	struct sv_buffer buffer;
	struct sv_reason *error;	  /* The first since it was reset, or NULL. */
	struct sv_reason *peer_error;	  /* What a peer on this host has said is wrong, or NULL. */
	struct sv_flow *flow;		  /* The tap's, or NULL. */
	struct sv_track *track;		  /* The timeline's, or NULL. */
	struct sv_send_watch *send_watch; /* The misuse checker's, or NULL. */
	struct sv_strict_qp *strict;	  /* The strict device's, or NULL. */
	/* Until when a link fault's queue has packets from or for each half of it; or 0. */
	uint64_t requester_queued_until;
	uint64_t responder_queued_until;
	uint32_t receives_completed; /* These two count only for the observer. */
	uint32_t receives_polled;
	uint32_t ordinal;     /* 1 for the first QP that the process created. */
	uint32_t asked_sends; /* The depths before they were rounded up. */
	uint32_t asked_receives;
	uint32_t events_read;
	uint32_t attachments;
	bool draining;	/* In SQD with requests in flight. */
	bool inherited; /* From the parent of a fork: it can only be destroyed. */

	/*
	 * An XRC receive QP belongs to no context. Programs hold handles to it, which are sv_qp
	 * objects too, with the same number and nothing else.
	 */
	bool is_handle;
	bool has_checkpoint;  /* At a standby. */
	struct sv_xrcd *xrcd; /* A handle's. */
	struct sv_xrcd_id xrcd_id;
	struct sv_list holders; /* The real QP's: one entry for each handle, in any process. */
};

/* Prepares a zeroed QP's lists. */
void sv_qp_init(struct sv_qp *qp, struct sv_shard *shard, enum ibv_qp_type type);

/* The only way to change the state, since that decides which instances serve the QP. */
void sv_qp_set_state(struct sv_qp *qp, enum ibv_qp_state state);

/* Queues an asynchronous event on the QP's context. */
void sv_qp_report(struct sv_qp *qp, enum ibv_event_type type);

/* Keeps a copy of a reason in *kept, which is NULL or an earlier one. */
void sv_reason_keep(struct sv_reason **kept, const struct sv_reason *reason);

static inline void sv_qp_tell(struct sv_qp *qp, enum sv_qp_news news)
{
	if (sv_unlikely(qp->device->watch_qp))
		qp->device->watch_qp(qp, news);
}

static inline struct sv_qp *sv_qp_find(const struct sv_shard *shard, uint32_t number)
{
	return sv_table_find(&shard->qps, number);
}

/* Asks for a turn on the link. */
static inline void sv_qp_wake(struct sv_qp *qp)
{
	if (!sv_list_is_linked(&qp->ready_node))
		sv_list_append(&qp->shard->ready, &qp->ready_node);
}

static inline bool sv_qp_is_reliable(const struct sv_qp *qp)
{
	return qp->service == SV_SERVICE_RC || qp->service == SV_SERVICE_XRC;
}

/* What a short instance knows without looking. */

static SV_INLINE bool sv_qp_suits(enum sv_instance in, const struct sv_qp *qp)
{
	return qp->short_type == (in == SV_SHORT_DATAGRAM ? IBV_QPT_UD : IBV_QPT_RC);
}

static SV_INLINE enum sv_service sv_service_in(enum sv_instance in, const struct sv_qp *qp)
{
	return sv_is_short(in) ? sv_opcode_service((uint8_t)in) : (enum sv_service)qp->service;
}

static SV_INLINE bool sv_is_reliable_in(enum sv_instance in, const struct sv_qp *qp)
{
	return sv_is_short(in) ? in != SV_SHORT_DATAGRAM : sv_qp_is_reliable(qp);
}

static SV_INLINE struct sv_window *sv_window_in(enum sv_instance in, const struct sv_qp *qp)
{
	return sv_is_short(in) ? NULL : qp->window;
}

static SV_INLINE bool sv_has_hook_in(enum sv_instance in, const struct sv_device *device,
				     enum sv_hook hook)
{
	return !sv_is_short(in) && sv_device_has_hook(device, hook);
}

static inline bool sv_qp_can_receive(const struct sv_qp *qp)
{
	return qp->state >= IBV_QPS_RTR && qp->state <= IBV_QPS_SQE;
}

static inline unsigned int sv_mtu_shift(enum ibv_mtu mtu)
{
	return (unsigned int)mtu + 7;
}

#endif
