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
#define SWEEP_INTERVAL (500 * SV_MILLISECOND)

enum {
	/* A peer that makes us answer without ever reading cannot take all our memory. */
	BACKLOG_LIMIT = 1 << 16,
	/* Resuming tries every blocked QP, so it waits until many small packets fit. */
	ROOM_TO_RESUME = 32 * 1024,
	/* So many small packets may pass the QPs that wait, before those get a turn. */
	MOST_OVERTAKERS = 32,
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
	unsigned int row;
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
	path->overtakers = 0;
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

static void init_path(struct sv_path *path, struct sv_engine *engine, enum sv_path_kind kind)
{
	*path = (struct sv_path){ .kind = kind,
				  .is_free_ring = kind == SV_PATH_RING,
				  .engine = engine };
	sv_list_init(&path->stalled_node);
	sv_list_init(&path->backlog);
	sv_list_init(&path->blocked);
	sv_timer_init(&path->patience, lose_patience);
}

static void sweep(struct sv_timer *timer)
{
	struct sv_engine *engine = sv_container_of(timer, struct sv_engine, sweep);
	bool any = false;

	sv_list_for_each(path, &engine->ring_paths, struct sv_path, node)
		any |= sv_ring_sweep(&path->outbox.writer);
	engine->packets_at_sweep = engine->shard.counters[SV_COUNTER_SENT_PACKETS];
	if (any)
		sv_timer_start(&engine->shard.timers, timer, SWEEP_INTERVAL);
}

void sv_path_plan_sweep(struct sv_engine *engine)
{
	if (!engine->sweep.running &&
	    engine->packets_at_sweep != engine->shard.counters[SV_COUNTER_SENT_PACKETS])
		sv_timer_start(&engine->shard.timers, &engine->sweep, SWEEP_INTERVAL);
}

void sv_path_init_all(struct sv_engine *engine)
{
	sv_list_init(&engine->ring_paths);
	sv_list_init(&engine->stalled);
	sv_list_init(&engine->windows);
	sv_timer_init(&engine->sweep, sweep);
	init_path(&engine->network_path, engine, SV_PATH_NETWORK);
}

static void explain_absence(int error, struct sv_reason *reason)
{
	char text[64];

	if (error == ECONNREFUSED)
		sv_reason_set(
			reason, SV_CAUSE_PEER_GONE,
			"no process of this user has that QP number; it has ended, the "
			"number is wrong, or it is another user's and both need --share-with");
	else if (error == EPROTO)
		sv_reason_set(reason, SV_CAUSE_PEER_REFUSED,
			      "that QP is in an earlier release of softverbs; use one release, or "
			      "give each its own --addr");
	else if (error == EFBIG)
		sv_reason_set(reason, SV_CAUSE_SYSTEM,
			      "shared memory needs a file of 3 MiB; raise ulimit -f");
	else if (error == EACCES)
		sv_reason_set(reason, SV_CAUSE_PEER_REFUSED,
			      "that QP number is another user's; run both with --share-with");
	else
		sv_reason_set(reason, SV_CAUSE_SYSTEM, "cannot connect to its process: %s",
			      strerror_r(error, text, sizeof(text)));
}

static struct sv_engine *sibling_with(const struct sv_engine *engine, uint16_t slot)
{
	sv_for_each_engine(other, engine->process)
		if (sv_shard_has_slot(&other->shard, slot) &&
		    strcmp(other->registry.prefix, engine->registry.prefix) == 0)
			return other;
	return NULL;
}

static int open_outbox(struct sv_path *path, uint16_t slot)
{
	struct sv_engine *engine = path->engine;
	struct sv_engine *sibling = sibling_with(engine, slot);

	sv_registry_vouch(&engine->registry, &engine->voucher);

	int error = sv_outbox_open(&path->outbox, &engine->shm, slot, sibling);

	if (error == ECONNREFUSED &&
	    sv_registry_has_older_process(&engine->registry, sv_slot_row(slot)))
		error = EPROTO;
	if (error && error != ECONNREFUSED) {
		struct sv_reason reason;

		explain_absence(error, &reason);
		sv_explain(&engine->device->log, SV_LOG_WARN, reason.cause,
			   "cannot reach the QPs from %#x on: %s", (uint32_t)slot << SV_SLOT_SHIFT,
			   reason.text);
	}
	if (!error && sibling && sibling != engine) {
		path->sibling = sibling->bit;
		sibling->has_new_sibling = true;
	}
	return error;
}

static SV_COLD int connect_path(struct sv_engine *engine, uint16_t slot)
{
	struct sv_path *path = malloc(sizeof(*path));
	int saved = errno;
	int cancel_state;

	if (!path)
		return ENOMEM;
	init_path(path, engine, SV_PATH_RING);
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);

	int error = open_outbox(path, slot);

	pthread_setcancelstate(cancel_state, NULL);
	errno = saved;
	if (error) {
		free(path);
		return error;
	}
	engine->paths[slot] = path;
	sv_list_append(&engine->ring_paths, &path->node);
	return 0;
}

SV_NOINLINE struct sv_path *sv_path_to(struct sv_engine *engine, uint16_t slot,
				       struct sv_reason *reason)
{
	int error = ECONNREFUSED;

	if (sv_slot_is_valid(slot) && engine->shard.slot &&
	    (engine->paths[slot] || !(error = connect_path(engine, slot))))
		return engine->paths[slot];
	if (reason)
		explain_absence(error, reason);
	return NULL;
}

struct sv_path *sv_path_to_qp(struct sv_engine *engine, const struct sv_route *route,
			      uint32_t qp_number, struct sv_reason *reason)
{
	struct sv_path *path = sv_path_to(engine, sv_slot_of(qp_number), reason);
	struct sv_gid_text address;

	/* All InfiniBand ports have one LID. */
	if (!path || sv_likely(sv_path_leads_along(path, route)) ||
	    !sv_device_is_roce(engine->device))
		return path;
	if (reason)
		sv_reason_set(reason, SV_CAUSE_WRONG_DEVICE,
			      "that QP is on device %u of its process, and %s is device %d's",
			      path->outbox.device, sv_gid_text(&route->dgid, &address),
			      route->flags >> SV_ROUTE_DEVICE_SHIFT);
	return NULL;
}

static void set_stalled(struct sv_path *path, bool stalled)
{
	struct sv_engine *engine = path->engine;

	sv_list_remove(&path->stalled_node);
	if (stalled)
		sv_list_append(&engine->stalled, &path->stalled_node);
	path->is_free_ring = path->kind == SV_PATH_RING && !stalled;
	if (path->kind == SV_PATH_RING)
		sv_outbox_want_room(&path->outbox, stalled);
	sv_engine_set_left(engine, SV_LEFT_STALLED, !sv_list_is_empty(&engine->stalled));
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
	if (engine->held_ack_path == path)
		sv_engine_set_held_ack(engine, NULL);
	engine->paths[path->outbox.slot] = NULL;
	sv_list_remove(&path->node);
	sv_outbox_close(&path->outbox);
	if (!path->users)
		free(path);
}

void sv_path_end_all(struct sv_engine *engine)
{
	sv_list_for_each_safe(path, &engine->ring_paths, struct sv_path, node)
		sv_path_end(path);
	sv_timer_stop(&engine->shard.timers, &engine->sweep);
	drop_waiting(&engine->network_path);
}

SV_NOINLINE bool sv_path_bind(struct sv_engine *engine, struct sv_qp *qp, struct sv_reason *reason)
{
	if (sv_route_uses_network(&qp->route, engine->device))
		qp->path = &engine->network_path;
	else if (qp->route.flags & SV_ROUTE_LOCAL)
		qp->path = sv_path_to_qp(engine, &qp->route, qp->attr.dest_qp_num, reason);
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
	unsigned int row = sv_slot_row(sv_slot_of(qp_number));

	sv_list_for_each(known, &engine->windows, struct shared_window, node) {
		if (known->row == row && sv_gid_equal(&known->gid, gid)) {
			known->users++;
			return &known->window;
		}
	}

	struct shared_window *shared = malloc(sizeof(*shared));

	if (!shared)
		return NULL;
	*shared = (struct shared_window){ .gid = *gid, .row = row, .users = 1 };
	sv_window_init(&shared->window, &engine->shard, sv_network_window_limit(engine));
	sv_list_append(&engine->windows, &shared->node);
	return &shared->window;
}

void sv_path_release_window(struct sv_window *window)
{
	struct shared_window *shared = sv_container_of(window, struct shared_window, window);

	if (--shared->users)
		return;
	sv_window_close(window);
	sv_list_remove(&shared->node);
	free(shared);
}

/* Nobody polls for these, so their receiver's thread must be woken. */
static SV_INLINE bool is_one_sided(enum sv_instance in, const struct sv_packet *packet)
{
	return (sv_flags_in(in, packet) & SV_IS_ONE_SIDED) ||
	       (!sv_is_short(in) && packet->dest_qp == SV_GSI_QPN);
}

static SV_INLINE enum sv_send_result send_on_ring(enum sv_instance in, struct sv_engine *engine,
						  struct sv_path *path,
						  const struct sv_outgoing *outgoing, bool urgent)
{
	enum sv_send_result result = sv_ring_write(in, &path->outbox.writer, outgoing, urgent);

	if (sv_unlikely(result != SV_SEND_DONE))
		return result;
	sv_outbox_announce(&path->outbox, is_one_sided(in, &outgoing->packet),
			   sv_flags_in(in, &outgoing->packet) & SV_IS_LAST);
	if (engine->held_ack_path == path)
		sv_engine_set_held_ack(engine, NULL);
	if (sv_unlikely(path->outbox.is_at_home)) {
		engine->to_flush |= path->outbox.is_loop ? SV_FLUSH_LOOP : 0;
		engine->siblings_due |= path->sibling;
	}
	return result;
}

static SV_INLINE enum sv_send_result transmit(struct sv_path *path,
					      const struct sv_outgoing *outgoing, bool urgent)
{
	enum sv_send_result result = SV_SEND_DONE;

	if (sv_likely(path->kind == SV_PATH_RING)) {
		result = send_on_ring(SV_GENERAL, path->engine, path, outgoing, urgent);
	} else if (path->kind == SV_PATH_NETWORK) {
		path->engine->to_flush |= SV_FLUSH_NETWORK;
		result = sv_network_send(path->engine, outgoing);
	}
	if (result == SV_SEND_DONE)
		sv_engine_count_sent(path->engine, &outgoing->packet);
	return result;
}

static bool may_overtake(const struct sv_path *path, uint32_t length)
{
	return length <= SV_SMALL_MESSAGE && path->overtakers < MOST_OVERTAKERS;
}

bool sv_path_is_open(const struct sv_path *path, uint32_t length)
{
	return !path->backlog_count &&
	       (sv_list_is_empty(&path->blocked) || may_overtake(path, length)) &&
	       !(sv_device_has_hook(path->engine->device, SV_HOOK_PACKETS) &&
		 sv_tap_is_full(&path->engine->tap));
}

enum sv_send_result sv_path_send(struct sv_path *path, const struct sv_outgoing *outgoing)
{
	if (sv_unlikely(!sv_path_is_open(path, outgoing->packet.length)))
		return SV_SEND_FULL;
	path->overtakers += !sv_list_is_empty(&path->blocked);
	if (sv_device_has_hook(path->engine->device, SV_HOOK_PACKETS))
		return sv_tapping_send(path, outgoing);
	return transmit(path, outgoing, false);
}

bool sv_path_send_short(enum sv_instance in, struct sv_engine *engine, struct sv_path *path,
			const struct sv_outgoing *outgoing)
{
	if (sv_unlikely(send_on_ring(in, engine, path, outgoing, false) != SV_SEND_DONE))
		return false;
	sv_engine_count_sent(engine, &outgoing->packet);
	return true;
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
	if (may_overtake(path, length) && qp->sq.posted - qp->sq.done <= 1)
		sv_list_prepend(&path->blocked, &qp->ready_node);
	else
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
