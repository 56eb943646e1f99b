#include "engine/path.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>

#include "device/ah.h"
#include "engine/engine.h"
#include "engine/network.h"
#include "engine/tapping.h"
#include "transport/window.h"

#define DATAGRAM_PATIENCE (100 * SV_MILLISECOND)

enum {
	/* A peer that makes us answer without ever reading cannot take all our memory. */
	BACKLOG_LIMIT = 1 << 16,
	/* Resuming tries every blocked QP, so it waits until many small packets fit. */
	ROOM_TO_RESUME = 32 * 1024,
};

struct backlog_packet {
	struct sv_list node;
	struct sv_packet packet;
	struct sv_route route;
	uint32_t src_qp;
	uint8_t payload[];
};

struct shared_window {
	struct sv_window window;
	struct sv_list node;
	union ibv_gid gid;
	uint8_t slot;
	uint32_t users;
};

static uint64_t consumed(const struct sv_path *path)
{
	return atomic_load_explicit(&path->outbox.writer.ring->consumed, memory_order_relaxed);
}

static void wake_blocked(struct sv_path *path)
{
	sv_list_splice(&path->engine->shard.ready, &path->blocked);
	path->wanted = 0;
}

static void lose_patience(struct sv_timer *timer)
{
	struct sv_path *path = sv_container_of(timer, struct sv_path, patience);

	path->stuck = consumed(path) == path->consumed_before;
	if (path->stuck)
		sv_explain(&path->engine->device->log, SV_LOG_WARN, SV_CAUSE_PEER_STALLED,
			   "pid %d has stopped receiving, so datagrams to it are dropped",
			   sv_registry_peer_pid(path->outbox.watch.fd));
	wake_blocked(path);
}

void sv_path_init(struct sv_path *path, struct sv_engine *engine, enum sv_path_kind kind)
{
	*path = (struct sv_path){ .kind = kind, .engine = engine };
	sv_list_init(&path->stalled_node);
	sv_list_init(&path->backlog);
	sv_list_init(&path->blocked);
	sv_timer_init(&path->patience, lose_patience);
}

static void explain_absence(int error, struct sv_reason *reason)
{
	char text[64];

	if (error == ECONNREFUSED)
		sv_reason_set(reason, SV_CAUSE_PEER_GONE,
			      "no process of this user has that QP number; it has ended, or the "
			      "number is wrong");
	else if (error == EACCES)
		sv_reason_set(reason, SV_CAUSE_PEER_REFUSED, "that QP number is another user's");
	else
		sv_reason_set(reason, SV_CAUSE_SYSTEM, "cannot connect to its process: %s",
			      strerror_r(error, text, sizeof(text)));
}

static SV_COLD int connect_path(struct sv_engine *engine, uint8_t slot)
{
	struct sv_path *path = malloc(sizeof(*path));
	int saved = errno;
	int cancel_state;

	if (!path)
		return ENOMEM;
	sv_path_init(path, engine, SV_PATH_RING);
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);

	int error = sv_outbox_open(&path->outbox, &engine->shm, slot);

	pthread_setcancelstate(cancel_state, NULL);
	errno = saved;
	if (error)
		free(path);
	else
		engine->paths[slot] = path;
	return error;
}

SV_NOINLINE struct sv_path *sv_path_to(struct sv_engine *engine, uint8_t slot,
				       struct sv_reason *reason)
{
	int error = ECONNREFUSED;

	if (slot && slot < SV_SLOT_LIMIT && engine->shard.slot &&
	    (engine->paths[slot] || !(error = connect_path(engine, slot))))
		return engine->paths[slot];
	if (reason)
		explain_absence(error, reason);
	return NULL;
}

static void set_stalled(struct sv_path *path, bool stalled)
{
	struct sv_engine *engine = path->engine;

	sv_list_remove(&path->stalled_node);
	if (stalled)
		sv_list_append(&engine->stalled, &path->stalled_node);
	if (path->kind == SV_PATH_RING)
		sv_outbox_want_room(&path->outbox, stalled);
	sv_engine_set_duty(engine, SV_DUTY_STALLED, !sv_list_is_empty(&engine->stalled));
	if (stalled)
		sv_engine_hand_over(engine);
}

static void drop_waiting(struct sv_path *path)
{
	while (!sv_list_is_empty(&path->backlog))
		free(sv_container_of(sv_list_pop(&path->backlog), struct backlog_packet, node));
	path->backlog_count = 0;
	sv_timer_stop(&path->engine->shard.timers, &path->patience);
	wake_blocked(path);
	set_stalled(path, false);
}

void sv_path_end(struct sv_path *path)
{
	struct sv_engine *engine = path->engine;

	path->kind = SV_PATH_DEAD;
	drop_waiting(path);
	if (engine->holder == path)
		sv_engine_set_holder(engine, NULL);
	engine->paths[path->outbox.slot] = NULL;
	sv_outbox_close(&path->outbox);
	if (!path->users)
		free(path);
}

void sv_path_end_all(struct sv_engine *engine)
{
	for (unsigned int slot = 0; slot < SV_SLOT_LIMIT; slot++)
		if (engine->paths[slot])
			sv_path_end(engine->paths[slot]);
	drop_waiting(&engine->network_path);
}

SV_NOINLINE bool sv_path_bind(struct sv_engine *engine, struct sv_qp *qp, struct sv_reason *reason)
{
	if (sv_route_uses_network(&qp->route, engine->device))
		qp->path = &engine->network_path;
	else if (qp->route.flags & SV_ROUTE_LOCAL)
		qp->path = sv_path_to(engine, sv_slot_of(qp->attr.dest_qp_num), reason);
	else if (reason)
		sv_reason_set(reason, SV_CAUSE_NETWORK_OFF,
			      "that address is not this host's, and the network is off");
	if (qp->path)
		qp->path->users++;
	return qp->path;
}

void sv_path_unbind(struct sv_qp *qp)
{
	if (qp->path && !--qp->path->users && qp->path->kind == SV_PATH_DEAD)
		free(qp->path);
	qp->path = NULL;
}

struct sv_window *sv_path_take_window(struct sv_engine *engine, const union ibv_gid *gid,
				      uint32_t qp_number)
{
	sv_list_for_each(known, &engine->windows, struct shared_window, node) {
		if (known->slot == sv_slot_of(qp_number) && sv_gid_equal(&known->gid, gid)) {
			known->users++;
			return &known->window;
		}
	}

	struct shared_window *shared = malloc(sizeof(*shared));

	if (!shared)
		return NULL;
	*shared = (struct shared_window){ .gid = *gid, .slot = sv_slot_of(qp_number), .users = 1 };
	sv_window_init(&shared->window, sv_network_window_limit(engine));
	sv_list_append(&engine->windows, &shared->node);
	return &shared->window;
}

void sv_path_release_window(struct sv_window *window)
{
	struct shared_window *shared = sv_container_of(window, struct shared_window, window);

	if (--shared->users)
		return;
	sv_list_remove(&shared->node);
	free(shared);
}

/* Nobody polls for these, so their receiver's thread must be woken. */
static bool is_one_sided(const struct sv_packet *packet)
{
	return (sv_packet_flags(packet) & SV_IS_ONE_SIDED) || packet->dest_qp == SV_GSI_QPN;
}

static SV_INLINE enum sv_send_result send_on_ring(struct sv_path *path,
						  const struct sv_outgoing *outgoing, bool urgent)
{
	struct sv_engine *engine = path->engine;
	enum sv_send_result result = sv_ring_write(&path->outbox.writer, outgoing, urgent);

	if (sv_unlikely(result != SV_SEND_DONE))
		return result;
	sv_outbox_announce(&path->outbox, is_one_sided(&outgoing->packet));
	if (engine->holder == path)
		sv_engine_set_holder(engine, NULL);
	if (sv_unlikely(path->outbox.is_loop))
		engine->chores |= SV_CHORE_LOOP;
	return result;
}

static SV_INLINE enum sv_send_result transmit(struct sv_path *path,
					      const struct sv_outgoing *outgoing, bool urgent)
{
	enum sv_send_result result = SV_SEND_DONE;

	if (sv_likely(path->kind == SV_PATH_RING)) {
		result = send_on_ring(path, outgoing, urgent);
	} else if (path->kind == SV_PATH_NETWORK) {
		path->engine->chores |= SV_CHORE_FLUSH;
		result = sv_network_send(path->engine, outgoing);
	}
	if (result == SV_SEND_DONE)
		sv_engine_count_sent(path->engine, &outgoing->packet);
	return result;
}

bool sv_path_is_open(const struct sv_path *path)
{
	return !path->backlog_count && sv_list_is_empty(&path->blocked) &&
	       !(sv_device_has_hook(path->engine->device, SV_HOOK_PACKETS) &&
		 sv_tap_is_full(&path->engine->tap));
}

enum sv_send_result sv_path_send(struct sv_path *path, const struct sv_outgoing *outgoing)
{
	if (sv_unlikely(!sv_path_is_open(path)))
		return SV_SEND_FULL;
	if (sv_device_has_hook(path->engine->device, SV_HOOK_PACKETS))
		return sv_tapping_send(path, outgoing);
	return transmit(path, outgoing, false);
}

static SV_COLD void add_to_backlog(struct sv_path *path, const struct sv_outgoing *outgoing)
{
	struct backlog_packet *copy = path->backlog_count < BACKLOG_LIMIT
					      ? malloc(sizeof(*copy) + outgoing->packet.length)
					      : NULL;

	if (!copy) {
		sv_count(&path->engine->shard, SV_COUNTER_SEND_DISCARDS);
		return;
	}
	copy->packet = outgoing->packet;
	copy->route = outgoing->route ? *outgoing->route : (struct sv_route){ 0 };
	copy->src_qp = outgoing->src_qp;
	sv_guard_gather(copy->payload, outgoing->iov, outgoing->iov_count);
	sv_list_append(&path->backlog, &copy->node);
	path->backlog_count++;
	set_stalled(path, true);
}

void sv_path_send_untapped(struct sv_path *path, const struct sv_outgoing *outgoing)
{
	if (path->backlog_count || transmit(path, outgoing, true) == SV_SEND_FULL)
		add_to_backlog(path, outgoing);
}

SV_NOINLINE void sv_path_send_surely(struct sv_path *path, const struct sv_outgoing *outgoing)
{
	if (sv_device_has_hook(path->engine->device, SV_HOOK_PACKETS))
		sv_tapping_send(path, outgoing);
	else
		sv_path_send_untapped(path, outgoing);
}

static bool send_backlog(struct sv_path *path)
{
	while (path->backlog_count) {
		struct backlog_packet *first =
			sv_list_first(&path->backlog, struct backlog_packet, node);
		const struct sv_outgoing outgoing = {
			.packet = first->packet,
			.route = &first->route,
			.src_qp = first->src_qp,
			.iov_count = 1,
			.iov = { { first->payload, first->packet.length } },
		};

		if (transmit(path, &outgoing, true) == SV_SEND_FULL)
			return false;
		sv_list_pop(&path->backlog);
		path->backlog_count--;
		free(first);
	}
	return true;
}

SV_NOINLINE bool sv_path_is_stuck(struct sv_path *path)
{
	if (path->kind != SV_PATH_RING)
		return false;
	if (path->stuck && consumed(path) == path->consumed_before)
		return true;
	path->stuck = false;
	if (!path->patience.running) {
		path->consumed_before = consumed(path);
		sv_timer_start(&path->engine->shard.timers, &path->patience, DATAGRAM_PATIENCE);
	}
	return false;
}

SV_NOINLINE void sv_path_block(struct sv_path *path, struct sv_qp *qp, uint32_t length)
{
	sv_list_remove(&qp->ready_node);
	sv_list_append(&path->blocked, &qp->ready_node);
	path->wanted = SV_MAX(path->wanted, length);
	if (!sv_list_is_linked(&path->stalled_node))
		set_stalled(path, true);
}

static bool has_room(struct sv_path *path)
{
	if (path->kind == SV_PATH_NETWORK)
		return sv_network_flush(path->engine) && send_backlog(path);
	if (send_backlog(path) &&
	    sv_ring_has_room(&path->outbox.writer, SV_MAX(path->wanted, ROOM_TO_RESUME), false))
		return true;
	/* The reader withdraws the request when it answers it. */
	if (!atomic_load_explicit(&path->outbox.writer.ring->wants_room, memory_order_relaxed))
		sv_outbox_want_room(&path->outbox, true);
	return false;
}

bool sv_path_resume_all(struct sv_engine *engine)
{
	bool any = false;

	sv_list_for_each_safe(path, &engine->stalled, struct sv_path, stalled_node) {
		if (has_room(path) && !sv_tap_is_full(&engine->tap)) {
			wake_blocked(path);
			set_stalled(path, false);
			any = true;
		}
	}
	return any;
}

void sv_path_flush_network(struct sv_engine *engine)
{
	if (!sv_network_flush(engine))
		set_stalled(&engine->network_path, true);
}
