/* The engine's ways out: one to each slot of this host that it talks to, one to the network. */
#ifndef SV_ENGINE_PATH_H
#define SV_ENGINE_PATH_H

#include "device/qp.h"
#include "link/shm.h"

struct sv_engine;

enum sv_path_kind {
	SV_PATH_RING,
	SV_PATH_NETWORK,
	SV_PATH_DEAD, /* Its process has ended. It lives on while QPs are bound to it. */
};

struct sv_path {
	struct sv_outbox outbox;
	enum sv_path_kind kind;
	bool is_free_ring; /* A ring in which nothing waits for room. */
	uint32_t users;	   /* The bound QPs. */
	struct sv_engine *engine;
	uint64_t sibling; /* The bit of the engine that it leads to, if that is another of ours. */
	struct sv_list node; /* In `ring_paths`. */

	/* While the link is full: */
	struct sv_list stalled_node;
	struct sv_list backlog; /* Our own packets, which go before anything else. */
	uint32_t backlog_count;
	struct sv_list blocked; /* QPs, by ready_node. */
	uint32_t overtakers;	/* Small packets that have passed them. */
	uint32_t wanted;	/* The longest payload that one of them waits to send. */

	/* Datagrams wait only for a ring that moves. */
	struct sv_timer patience;
	uint64_t consumed_before;
	bool stuck;
};

void sv_path_init_all(struct sv_engine *engine);
/* Sees to it that rings which have been used give their memory back once they are idle. */
void sv_path_plan_sweep(struct sv_engine *engine);

/* The path to a slot, connecting on first use. NULL if there is none; `reason` may be NULL. */
struct sv_path *sv_path_to(struct sv_engine *engine, uint16_t slot, struct sv_reason *reason);
/* The same for a QP at the end of a local route, which must be on the device that that names. */
struct sv_path *sv_path_to_qp(struct sv_engine *engine, const struct sv_route *route,
			      uint32_t qp_number, struct sv_reason *reason);
/* Ends a path whose process is gone, or all of them. */
void sv_path_end(struct sv_path *path);
void sv_path_end_all(struct sv_engine *engine);

/* Finds the path of a connected QP that has none yet. `reason` may be NULL. */
bool sv_path_bind(struct sv_engine *engine, struct sv_qp *qp, struct sv_reason *reason);
void sv_path_unbind(struct sv_qp *qp);

/* The window to a destination on the network, shared and counted. NULL if memory is short. */
struct sv_window *sv_path_take_window(struct sv_engine *engine, const union ibv_gid *gid,
				      uint32_t qp_number);
void sv_path_release_window(struct sv_window *window);

/* Sends a packet of our own memory that must not be lost: if the link is full, it is copied. */
void sv_path_send_surely(struct sv_path *path, const struct sv_outgoing *outgoing);
/* The same, past the tap. */
void sv_path_send_untapped(struct sv_path *path, const struct sv_outgoing *outgoing);
/* Whether a QP's burst may try the link: nothing waits that it may not pass, and the tap has room.
 */
bool sv_path_is_open(const struct sv_path *path, uint32_t length);
/* Sends a QP's burst, unless the link is full. */
enum sv_send_result sv_path_send(struct sv_path *path, const struct sv_outgoing *outgoing);
/* The same into a ring that is not stalled. False if nothing was taken. */
bool sv_path_send_short(enum sv_instance in, struct sv_engine *engine, struct sv_path *path,
			const struct sv_outgoing *outgoing);
/* Whether a datagram that does not fit is to be dropped, because the reader has stopped. */
bool sv_path_is_stuck(struct sv_path *path);
/* Has a QP wait for room for a payload: at the front, if that is small and is all it has. */
void sv_path_block(struct sv_path *path, struct sv_qp *qp, uint32_t length);
/* Sends backlogs and wakes blocked QPs wherever there is room again. True if any was. */
bool sv_path_resume_all(struct sv_engine *engine);
/* Has the network's buffered packets sent, now or as soon as the socket has room. */
void sv_path_flush_network(struct sv_engine *engine);

/* Whether a ring ends at the device that a local route names. */
static inline bool sv_path_leads_along(const struct sv_path *path, const struct sv_route *route)
{
	return path->outbox.device == route->flags >> SV_ROUTE_DEVICE_SHIFT;
}

#endif
