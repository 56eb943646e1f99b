/* The kernel's half of a struct rdma_cm_id: its life, its events and its channel. */
#ifndef SV_UCMA_ID_H
#define SV_UCMA_ID_H

#include "ucma/channel.h"
#include "ucma/neighbour.h"

enum sv_id_state {
	SV_ID_IDLE,
	SV_ID_BOUND,
	SV_ID_RESOLVING, /* It waits for a neighbour to answer. */
	SV_ID_ADDR_RESOLVED,
	SV_ID_ROUTE_RESOLVED,
	SV_ID_LISTENING,
	SV_ID_CONNECTION, /* Its connection has the details. */
};

struct sv_ucma_id {
	struct sv_ucma *ucma;
	struct sv_ucma_channel *channel;
	/* In the channel's ids. Until its request is read, a child belongs to that event instead.
	 */
	struct sv_list node;
	uint32_t handle;
	uint64_t uid; /* The library's name for it. A child has none, and no events, until accepted.
		       */
	uint32_t events_queued;
	uint32_t events_reported;

	enum sv_id_state state;
	uint16_t port_space;
	enum ibv_qp_type qp_type; /* 0 in a listener that takes any. */
	bool has_device;
	struct sv_device *device; /* The first, until it has one. */

	/* Options. Those of the binding are in it. */
	bool ack_timeout_set;
	uint8_t ack_timeout;

	struct sv_binding binding;  /* A child has only the address. */
	struct sv_ports *ports;	    /* Those that the binding is among. */
	struct sv_binding *mirrors; /* A wildcard listener's, by QP 1; or NULL. */
	struct sv_address destination;
	struct sv_route route;
	struct sv_neighbour_wait neighbour;
	enum ibv_mtu mtu;
	uint8_t packet_lifetime;
	uint32_t qkey;

	struct sv_list listening; /* In the listeners. */
	uint32_t backlog;	  /* How many more requests may wait to be read. */
	struct sv_connection *connection;
	struct sv_list memberships;
};

/* One command, read from the program's memory, and room for its response. */
struct sv_ucma_call {
	struct sv_ucma *ucma;
	struct sv_log *log;
	struct sv_ucma_channel *channel;
	int fd;		       /* The program's end of the channel. */
	struct sv_ucma_id *id; /* If the command names one. */
	union sv_ucma_arguments in;
	union sv_ucma_response out;
	/* Finds the channel behind another descriptor. */
	bool (*identify)(int fd, struct sv_ucma_key *key);
};

/* NULL if there is no memory or no free handle. */
struct sv_ucma_id *sv_ucma_id_create(struct sv_ucma_channel *channel, uint16_t port_space,
				     enum ibv_qp_type qp_type);
/* Drops its unread events, with the children that they announce, and ends its connection. */
void sv_ucma_id_destroy(struct sv_ucma_id *id);
/* Unlinks and frees an event that has been read or is no longer wanted. */
void sv_ucma_event_free(struct sv_ucma_event *event);

/* Such as "BOUND", or the state of its connection. */
const char *sv_ucma_id_state_name(const struct sv_ucma_id *id);
/* Refuses a command that needs the id to be as `wanted` says, such as "bound". */
int sv_ucma_refuse_state(const struct sv_ucma_id *id, const char *wanted);

/* Commands, here and in the other headers, return 0 or an errno that has been explained. */
int sv_ucma_create_id(struct sv_ucma_call *call);
int sv_ucma_destroy_id(struct sv_ucma_call *call);
int sv_ucma_migrate_id(struct sv_ucma_call *call);
/* EAGAIN if none waits. */
int sv_ucma_get_event(struct sv_ucma_call *call);
int sv_ucma_write_event(struct sv_ucma_call *call);

#endif
