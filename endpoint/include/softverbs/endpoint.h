/*
 * libsoftverbs-endpoint: RDMA clients and servers on the public libibverbs and librdmacm.
 *
 * Errors. A call that fails returns -1 or NULL, sets errno, and leaves a sentence that names the
 * cause in sve_last_error(). A failure that happens later is an event with the same two parts.
 * Handles must be valid; they are not checked.
 *
 * Ownership. A group owns everything made from it, and sve_group_close() frees what is left. No
 * call keeps a pointer to its arguments unless it says so. Buffers belong to the device from the
 * post until the request's event. Each call's "Threads" line is one of:
 *
 *   any    Any thread, at any time.
 *   group  In an active group, any thread, the handler included. A passive group takes no locks:
 *          one thread at a time may use it and the objects made from it.
 *   call   As "group", and one thread at a time for each prepared call.
 *
 * Timeouts are in milliseconds, and a negative one means no limit. Fields named "reserved" must be
 * zero. A group does not survive fork().
 */
#ifndef SOFTVERBS_ENDPOINT_H
#define SOFTVERBS_ENDPOINT_H

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/socket.h>

#ifdef __cplusplus
extern "C" {
#endif

struct sve_group;
struct sve_listener;
struct sve_endpoint;
struct sve_call;

/*
 * Why this thread's latest failed call failed. The text lasts until the thread's next call.
 * Threads: any.
 */
const char *sve_last_error(void);

/* Events */

enum sve_op {
	SVE_OP_NONE, /* not a request, or one posted straight to the QP */
	SVE_OP_RECV,
	SVE_OP_SEND,
	SVE_OP_SEND_IMM,
	SVE_OP_WRITE,
	SVE_OP_WRITE_IMM,
	SVE_OP_READ,
	SVE_OP_FETCH_ADD,
	SVE_OP_COMPARE_SWAP,
};

/* Ignore a type that you do not know. */
enum sve_event_type {
	/* Each accepted request ends in exactly one of these three; but see SVE_UNSIGNALED. */
	SVE_EVENT_RECEIVED = 1, /* a receive succeeded */
	SVE_EVENT_COMPLETED,	/* any other request succeeded */
	SVE_EVENT_FAILED,	/* a request failed, or was flushed (ECANCELED) */

	SVE_EVENT_CONNECT_REQUEST, /* a new endpoint, now yours: accept, reject or close it */
	SVE_EVENT_CONNECTED,	   /* comes before the endpoint's first RECEIVED */
	SVE_EVENT_DISCONNECTED,	   /* the connection, or the attempt, is over: close the endpoint */
	SVE_EVENT_CLOSED,	   /* an endpoint's last event */
	SVE_EVENT_ERROR,	   /* a failure that no call could return; the group carries on */
};

/* What an event points to lasts until the handler returns, or until the next poll. */
struct sve_event {
	enum sve_event_type type;
	int error;		       /* 0, or an errno value */
	const char *message;	       /* the cause in words; "" if error is 0 */
	struct sve_endpoint *endpoint; /* NULL for ERROR, and for a flushed shared receive */
	/* The request's context; the listener's for CONNECT_REQUEST; else the endpoint's data. */
	void *context;
	enum sve_op op;
	uint32_t length; /* RECEIVED: the size of the message */
	uint32_t imm;	 /* RECEIVED with IBV_WC_WITH_IMM in wc.wc_flags: in host order */
	uint32_t reserved[3];
	struct ibv_wc wc; /* for a request, the device's completion */
};

typedef void sve_handler(const struct sve_event *event, void *arg);

/* Groups */

#define SVE_NO_RETRY (-1)

/* Zero selects the default, which is given in brackets. */
struct sve_group_config {
	/* Run a thread that calls the handler, one event at a time. Otherwise use sve_poll(). */
	bool active;
	/* Spin on the CQs rather than sleep on a completion channel. */
	bool busy_poll;
	/* Required if active. A passive group calls it only from sve_group_close(). */
	sve_handler *handler;
	void *handler_arg;

	uint32_t send_queue_size; /* requests in flight per endpoint [64] */
	uint32_t recv_queue_size; /* receives posted per endpoint [64]; unused with an SRQ */
	uint32_t srq_size;	  /* receives in each device's shared receive queue [no SRQ] */
	uint32_t cq_size;	  /* entries per CQ; CQs are added so that none overruns [4096] */
	uint32_t max_sge;	  /* buffers per request [1] */
	uint32_t max_inline;	  /* SENDs and WRITEs up to this size are copied at the post [0] */
	int retry_count;	  /* 1 to 7, or SVE_NO_RETRY [7] */
	int rnr_retry_count;	  /* the same, for the peer's sends; 7 is for ever [7] */
	uint64_t reserved[8];
};

/* A NULL config gives a passive group with the defaults. The caller closes it. Threads: any. */
struct sve_group *sve_group_create(const struct sve_group_config *config);

/*
 * Closes every listener and endpoint, gives the remaining events to the handler if there is one,
 * and frees everything. -1 means that the device refused to release something; the group is gone
 * all the same. Threads: no other call may be in progress, except in the handler; called from the
 * handler it does nothing and fails with EDEADLK.
 */
int sve_group_close(struct sve_group *group);

/*
 * Stores up to max of a passive group's events and returns how many, or 0 at the timeout. A signal
 * handler ends a sleep with EINTR. Threads: group.
 */
int sve_poll(struct sve_group *group, struct sve_event *events, int max, int timeout_ms);

/*
 * A descriptor that is readable whenever sve_poll() may have an event, for a passive group without
 * busy_poll. The group owns it. If edge-triggered, poll until there are none. Threads: group.
 */
int sve_group_fd(struct sve_group *group);

/*
 * The group's PD on a device, made on first use and owned by the group. Here and below, "device"
 * is a context of librdmacm's, such as sve_endpoint_id(endpoint)->verbs. NULL means the one device
 * that the group uses so far, or else the host's only one. Threads: group.
 */
struct ibv_pd *sve_group_pd(struct sve_group *group, struct ibv_context *device);

/* Listeners */

/*
 * Listens on "HOST:PORT", "[IPV6]:PORT" or ":PORT". Port 0 picks a free one. Each client becomes
 * an SVE_EVENT_CONNECT_REQUEST that carries the context. Threads: group.
 */
struct sve_listener *sve_listen(struct sve_group *group, const char *address, void *context);

/* Rejects requests not yet delivered and frees the listener. Endpoints stay. Threads: group. */
void sve_listener_close(struct sve_listener *listener);

/* The listener owns what these return. Do not change the id's context. Threads: group. */
const struct sockaddr *sve_listener_address(const struct sve_listener *listener);
struct rdma_cm_id *sve_listener_id(const struct sve_listener *listener);

/* Endpoints */

/* The most private data that each message holds on every transport. */
#define SVE_MAX_CONNECT_DATA 56
#define SVE_MAX_ACCEPT_DATA 196
#define SVE_MAX_REJECT_DATA 148

/* An endpoint only moves down this list. Receives may be posted in the first four states. */
enum sve_state {
	SVE_STATE_RESOLVED,  /* from sve_resolve() */
	SVE_STATE_REQUESTED, /* from SVE_EVENT_CONNECT_REQUEST */
	SVE_STATE_CONNECTING,
	SVE_STATE_CONNECTED,
	SVE_STATE_DISCONNECTED,
	SVE_STATE_CLOSED,
};

/*
 * Waits for a route to "HOST:PORT" and returns an endpoint that is ready for registrations and
 * receives; the server hears nothing yet. The source is "HOST:PORT" too, or NULL for any. The
 * timeout does not cover looking up a host name. The caller closes the endpoint. Threads: group.
 */
struct sve_endpoint *sve_resolve(struct sve_group *group, const char *destination,
				 const char *source, int timeout_ms);

/*
 * Connects and waits for the outcome, which is returned instead of being an event. ECONNREFUSED
 * and ETIMEDOUT leave the endpoint DISCONNECTED, still to be closed. Threads: group.
 */
int sve_connect(struct sve_endpoint *endpoint, const void *data, size_t length, int timeout_ms);

/* The same without waiting: CONNECTED or DISCONNECTED follows. Threads: group. */
int sve_connect_async(struct sve_endpoint *endpoint, const void *data, size_t length,
		      int timeout_ms);

/*
 * Accepts a request: CONNECTED or DISCONNECTED follows. If it fails for another reason than its
 * arguments, DISCONNECTED follows as well. Threads: group.
 */
int sve_accept(struct sve_endpoint *endpoint, const void *data, size_t length);

/* Rejects a request and, unless the call fails, closes the endpoint. Threads: group. */
int sve_reject(struct sve_endpoint *endpoint, const void *data, size_t length);

/*
 * Ends the connection, if it has not ended. Requests in flight complete or are flushed, and then
 * DISCONNECTED follows with error 0. Threads: group.
 */
void sve_disconnect(struct sve_endpoint *endpoint);

/*
 * Ends the connection and destroys the QP and the id. Each request in flight gets its event, and
 * then CLOSED follows. The endpoint's regions are deregistered just before that event, and its
 * handle and prepared calls are freed after it. Until then, closing again does nothing and posts
 * fail. Threads: group.
 */
void sve_close(struct sve_endpoint *endpoint);

/* Threads: group. */
enum sve_state sve_endpoint_state(const struct sve_endpoint *endpoint);

/* A pointer for the caller's own use, at first NULL. Threads: group. */
void sve_endpoint_set_data(struct sve_endpoint *endpoint, void *data);
void *sve_endpoint_data(const struct sve_endpoint *endpoint);

/*
 * What the peer sent with its request, acceptance or rejection. The transport may have padded it
 * with zeros. The endpoint owns it. Threads: group.
 */
const void *sve_endpoint_private_data(const struct sve_endpoint *endpoint, size_t *length);

/* This end's address and the peer's. The endpoint owns them. Threads: any. */
const struct sockaddr *sve_endpoint_source(const struct sve_endpoint *endpoint);
const struct sockaddr *sve_endpoint_destination(const struct sve_endpoint *endpoint);

/*
 * The endpoint's own id and QP, which lead to its device, PD, CQ and SRQ; NULL once it is closed.
 * Do not destroy them, poll the CQ, or change the id's context. A request posted straight to the
 * QP needs a wr_id below 2^63 and counts against the queue sizes; its completion is an event with
 * SVE_OP_NONE. Threads: group.
 */
struct rdma_cm_id *sve_endpoint_id(const struct sve_endpoint *endpoint);
struct ibv_qp *sve_endpoint_qp(const struct sve_endpoint *endpoint);

#define SVE_ADDRESS_SIZE 80

/* Writes an address as sve_resolve() reads it, and returns text. Threads: any. */
char *sve_format_address(const struct sockaddr *address, char *text, size_t size);

/* Memory */

/*
 * Registers memory with IBV_ACCESS_* rights. The endpoint owns the region, and the caller keeps
 * the memory until it is deregistered. Its keys work on all the group's endpoints on the same
 * device, since they share a PD. Threads: group.
 */
struct ibv_mr *sve_register(struct sve_endpoint *endpoint, void *addr, size_t length,
			    unsigned int access);

/* The same on new, zeroed memory, which is freed with the region. Threads: group. */
struct ibv_mr *sve_alloc(struct sve_endpoint *endpoint, size_t length, unsigned int access);

/* Releases one of the endpoint's regions early. Threads: group. */
int sve_deregister(struct sve_endpoint *endpoint, struct ibv_mr *mr);

/* The same three for regions that the group owns. Threads: group. */
struct ibv_mr *sve_group_register(struct sve_group *group, struct ibv_context *device, void *addr,
				  size_t length, unsigned int access);
struct ibv_mr *sve_group_alloc(struct sve_group *group, struct ibv_context *device, size_t length,
			       unsigned int access);
int sve_group_deregister(struct sve_group *group, struct ibv_mr *mr);

/* A part of a region, as a buffer for a request. The device checks the range. Threads: any. */
static inline struct ibv_sge sve_slice(const struct ibv_mr *mr, size_t offset, uint32_t length)
{
	struct ibv_sge buffer = { (uintptr_t)mr->addr + offset, length, mr->lkey };

	return buffer;
}

/* Requests */

enum sve_request_flags {
	/*
	 * No event unless it fails. Its buffer is free once a later request has completed. The
	 * library keeps the send queue from filling with such requests.
	 */
	SVE_UNSIGNALED = 1 << 0,
	SVE_FENCE = 1 << 1,	/* wait for earlier READs and atomics */
	SVE_SOLICITED = 1 << 2, /* mark the peer's completion as solicited */
};

struct sve_request {
	enum sve_op op;
	unsigned int flags; /* enum sve_request_flags; none for a receive */
	void *context;	    /* comes back in the event */
	struct ibv_sge buffer;
	const struct ibv_sge *sg_list; /* used instead of buffer if num_sge is not 0 */
	uint32_t num_sge;
	uint32_t imm;	      /* SEND_IMM and WRITE_IMM: in host order */
	uint64_t remote_addr; /* READ, WRITE and atomics */
	uint32_t rkey;
	uint64_t operand; /* atomics: the value to add, or to swap in */
	uint64_t compare; /* COMPARE_SWAP */
	uint64_t reserved[2];
};

/*
 * Posts one request, without allocating. A refused request has no event. EAGAIN means that the
 * queue is full until events are taken, and ENOTCONN that the state is wrong. Threads: group.
 */
int sve_post(struct sve_endpoint *endpoint, const struct sve_request *request);

/* Short forms of sve_post(). Threads: group. */
int sve_recv(struct sve_endpoint *endpoint, struct ibv_sge buffer, void *context);
int sve_send(struct sve_endpoint *endpoint, struct ibv_sge buffer, void *context);
int sve_read(struct sve_endpoint *endpoint, struct ibv_sge buffer, uint64_t remote_addr,
	     uint32_t rkey, void *context);
int sve_write(struct sve_endpoint *endpoint, struct ibv_sge buffer, uint64_t remote_addr,
	      uint32_t rkey, void *context);

/* Posts a receive to the group's SRQ, which takes the place of sve_recv(). Threads: group. */
int sve_group_recv(struct sve_group *group, struct ibv_context *device, struct ibv_sge buffer,
		   void *context);

/* Prepared calls */

/*
 * Checks and builds a list of receives, or of other requests, to be posted together any number of
 * times. The endpoint owns the call. Threads: group.
 */
struct sve_call *sve_prepare(struct sve_endpoint *endpoint, const struct sve_request *requests,
			     size_t count);

/* The same for receives on the SRQ. The group owns the call. Threads: group. */
struct sve_call *sve_group_prepare(struct sve_group *group, struct ibv_context *device,
				   const struct sve_request *requests, size_t count);

/* The same for sve_poll(). The group owns the call, which keeps "events". Threads: group. */
struct sve_call *sve_prepare_poll(struct sve_group *group, struct sve_event *events, int max,
				  int timeout_ms);

/*
 * Runs the call without allocating, and returns what sve_post() or sve_poll() would. It may be
 * changed, run again or freed while its requests are in flight. Threads: call.
 */
int sve_call_run(struct sve_call *call);

/*
 * How many requests the latest run posted. After a failure it is 0, unless the device refused a
 * request in the middle of the list. Threads: call.
 */
size_t sve_call_posted(const struct sve_call *call);

/*
 * Change request number "index", or its buffer number "sge", for later runs. A refused change
 * changes nothing. Threads: call.
 */
int sve_call_set_buffer(struct sve_call *call, size_t index, size_t sge, struct ibv_sge buffer);
int sve_call_set_length(struct sve_call *call, size_t index, size_t sge, uint32_t length);
int sve_call_set_remote(struct sve_call *call, size_t index, uint64_t remote_addr, uint32_t rkey);
int sve_call_set_imm(struct sve_call *call, size_t index, uint32_t imm);
int sve_call_set_operands(struct sve_call *call, size_t index, uint64_t operand, uint64_t compare);
int sve_call_set_context(struct sve_call *call, size_t index, void *context);

/* Frees a call before its owner does. Threads: call. */
void sve_call_free(struct sve_call *call);

/*
 * Queue pairs without the connection manager
 *
 * These need no group and keep no state. The caller owns every object. Threads: any, for each.
 */

/* Fill it with sve_qp_config_init(), then change what you need. */
struct sve_qp_config {
	/* The port, as it was found. */
	union ibv_gid gid;
	uint16_t lid;
	uint8_t port;
	uint8_t gid_index;
	bool global; /* packets carry a GRH, as RoCE requires */

	/* Named after the fields of struct ibv_qp_attr. */
	enum ibv_mtu path_mtu;	    /* [the port's active MTU] */
	unsigned int access;	    /* [remote READ, WRITE and, if the device has them, atomics] */
	uint32_t psn;		    /* [random] */
	uint32_t qkey;		    /* [0x11111111] */
	uint32_t srq_num;	    /* XRC: passed on to the peer [0] */
	uint16_t pkey_index;	    /* [0] */
	uint8_t timeout;	    /* [14, which is 67 ms] */
	uint8_t retry_cnt;	    /* [7] */
	uint8_t rnr_retry;	    /* [7] */
	uint8_t min_rnr_timer;	    /* [12, which is 0.64 ms] */
	uint8_t max_rd_atomic;	    /* [the device's limit] */
	uint8_t max_dest_rd_atomic; /* [the device's limit] */
	uint8_t sl;		    /* [0] */
	uint8_t traffic_class;	    /* [0] */
	uint8_t hop_limit;	    /* [64] */
	uint64_t reserved[4];
};

/* What the peer needs to reach a QP: 40 bytes in network order, to be sent as they are. */
struct sve_qp_address {
	uint8_t version;
	uint8_t path_mtu;
	uint8_t max_dest_rd_atomic;
	uint8_t reserved[3];
	__be16 lid;
	__be32 qp_num;
	__be32 psn;
	__be32 qkey;
	__be32 srq_num;
	uint8_t gid[16];
};

/* Prefers RoCEv2 over IPv4, then over routable IPv6, and otherwise takes the first GID. */
#define SVE_ANY_GID (-1)

/* Queries a port, numbered from 1, and fills in the defaults. */
int sve_qp_config_init(struct sve_qp_config *config, struct ibv_context *device, uint8_t port,
		       int gid_index);

struct sve_qp_address sve_qp_get_address(const struct ibv_qp *qp,
					 const struct sve_qp_config *config);

/*
 * Take an RC, UC, UD, XRC send or XRC receive QP from any earlier state to the one named. The MTU
 * and the READ depth are the lower of the two ends'. A UD QP needs no peer.
 */
int sve_qp_to_init(struct ibv_qp *qp, const struct sve_qp_config *config);
int sve_qp_to_rtr(struct ibv_qp *qp, const struct sve_qp_config *config,
		  const struct sve_qp_address *peer);
int sve_qp_to_rts(struct ibv_qp *qp, const struct sve_qp_config *config,
		  const struct sve_qp_address *peer);

/* An address handle for UD sends to the peer. The caller destroys it. */
struct ibv_ah *sve_qp_create_ah(struct ibv_pd *pd, const struct sve_qp_config *config,
				const struct sve_qp_address *peer);

#ifdef __cplusplus
}
#endif

#endif
