#include "engine/engine.h"

#include <stdlib.h>

#include "base/descriptor.h"
#include "engine/network.h"
#include "engine/qp.h"
#include "engine/receive.h"
#include "engine/shared_qp.h"
#include "engine/tapping.h"
#include "engine/transmit.h"
#include "host/totals.h"
#include "transport/transport.h"

#define EXIT_PATIENCE SV_SECOND

/* A whole ring is fewer batches than this, so more can come only from a sender that lives on. */
enum {
	DRAIN_BATCHES = 1024
};

static struct sv_engine *engine_of(struct sv_shm *shm)
{
	return sv_container_of(shm, struct sv_engine, shm);
}

static void on_drain(struct sv_shm *shm, struct sv_inbox *inbox)
{
	for (int i = 0; i < DRAIN_BATCHES && sv_engine_receive_ring(engine_of(shm), inbox); i++)
		;
}

static void on_gone(struct sv_shm *shm, struct sv_outbox *outbox)
{
	struct sv_engine *engine = engine_of(shm);
	uint8_t slot = outbox->slot;

	sv_path_end(sv_container_of(outbox, struct sv_path, outbox));
	engine->multicast.members_known = false;
	sv_transport_peer_gone(&engine->shard, slot);
	sv_shared_qp_peer_gone(engine, slot);
	if (engine->client)
		engine->client->peer_gone(engine->client, slot);
}

static void on_request(struct sv_shm *shm, int file)
{
	struct sv_engine *engine = engine_of(shm);

	if (engine->serve_request)
		engine->serve_request(engine, file);
}

struct sv_engine *sv_engine_create(const struct sv_config *config, struct sv_reason *reason)
{
	static const struct sv_shm_events events = { on_drain, on_gone, on_request };
	struct sv_engine *engine =
		aligned_alloc(SV_RING_APART, SV_ALIGN_UP(sizeof(*engine), SV_RING_APART));

	struct sv_device *device = malloc(sizeof(*device));

	if (!engine || !device) {
		free(engine);
		free(device);
		sv_reason_set(reason, SV_CAUSE_NO_MEMORY, "there is no memory for the device");
		return NULL;
	}
	memset(engine, 0, sizeof(*engine));
	engine->device = device;
	sv_device_init(device, config);
	sv_shard_init(&engine->shard, device);
	device->first_shard = &engine->shard;
	if (!sv_port_read(&engine->device->port, config, reason) ||
	    !sv_tapping_init(engine, reason)) {
		free(engine);
		free(device);
		return NULL;
	}
	engine->lock.hides_accesses = true;
	engine->shard.messenger = &sv_engine_messenger;
	engine->shm.device = device;
	engine->shm.shard = &engine->shard;
	engine->shm.registry = &engine->registry;
	engine->shm.watcher = &engine->watcher;
	engine->shm.events = &events;
	engine->watcher.fd = -1;
	engine->thread.kick_fd = -1;
	sv_list_init(&engine->stalled);
	sv_list_init(&engine->windows);
	sv_list_init(&engine->calls);
	sv_path_init(&engine->network_path, engine, SV_PATH_NETWORK);
	sv_multicast_init(&engine->multicast);
	sv_registry_init(&engine->registry, config);
	return engine;
}

/* Touches nothing that another process shares, so it also serves a forked child. */
static void close_links(struct sv_engine *engine)
{
	sv_watcher_close(&engine->watcher);
	sv_thread_forget(&engine->thread);
	sv_path_end_all(engine);
	sv_multicast_close(&engine->multicast);
	if (engine->network)
		sv_network_stop(engine);
	engine->network = NULL;
	sv_shm_close(&engine->shm);
	sv_tapping_stop(engine);
	engine->shard.slot = 0;
	engine->chores = 0;
	atomic_store(&engine->duties, 0);
}

static bool is_running(const struct sv_engine *engine)
{
	return engine->watcher.fd >= 0;
}

static void wait_until_stopped(struct sv_engine *engine)
{
	while (engine->thread.stopping) {
		sv_unlock(&engine->lock);
		sched_yield();
		sv_engine_lock(engine);
	}
}

/* Returns 0 or an errno. */
static int listen_without_slot(struct sv_engine *engine)
{
	int error = sv_watcher_open(&engine->watcher);

	if (error)
		return error;
	engine->device->pid = getpid();
	sv_registry_init(&engine->registry, &engine->device->config);
	error = sv_shm_open(&engine->shm);
	if (error)
		close_links(engine);
	return error;
}

void sv_engine_attend(struct sv_engine *engine)
{
	wait_until_stopped(engine);
	if (!is_running(engine) && !listen_without_slot(engine) && sv_thread_start(engine))
		close_links(engine);
}

static int take_slot(struct sv_engine *engine)
{
	struct sv_device *device = engine->device;

	engine->shard.last_qp_index = (uint16_t)sv_random_next(&device->random);
	engine->shard.last_srq_index = (uint16_t)sv_random_next(&device->random);
	/* The program may have changed its user since it opened the device. */
	sv_registry_init(&engine->registry, &device->config);

	int error = sv_shm_take_slot(&engine->shm);

	if (!error)
		sv_tapping_start(engine);
	return error;
}

static int open_links(struct sv_engine *engine)
{
	struct sv_device *device = engine->device;
	int error = take_slot(engine);

	if (!error && device->config.network)
		error = sv_network_start(engine);
	if (!error && (error = sv_thread_start(engine)))
		return sv_refuse_errno(&device->log, error == EAGAIN ? ENOMEM : error,
				       "start the device's thread");
	return error;
}

int sv_engine_start(struct sv_engine *engine)
{
	wait_until_stopped(engine);
	if (engine->shard.slot)
		return 0;
	/* With the network on, opening the device has started everything or has failed. */
	if (is_running(engine))
		return take_slot(engine);

	int error = listen_without_slot(engine);

	if (error)
		return sv_refuse_errno(&engine->device->log, error, "start the device");
	error = open_links(engine);
	if (error)
		close_links(engine);
	return error;
}

static bool has_backlog(struct sv_engine *engine)
{
	sv_list_for_each(path, &engine->stalled, struct sv_path, stalled_node)
		if (path->backlog_count || path->kind == SV_PATH_NETWORK)
			return true;
	return false;
}

/* A peer must not fail for want of the ACK of a message that we have taken. */
static void flush_backlogs(struct sv_engine *engine)
{
	uint64_t deadline = sv_now() + EXIT_PATIENCE;

	sv_engine_flush(engine);
	sv_tap_release_all(&engine->tap);
	sv_engine_flush(engine);
	while (has_backlog(engine) && sv_now() < deadline) {
		sv_engine_finish(engine);
		nanosleep(&(struct timespec){ .tv_nsec = SV_MILLISECOND }, NULL);
		sv_engine_lock(engine);
		sv_engine_progress(engine);
	}
	sv_totals_publish(&engine->device->config, engine->shard.counters, engine->published);
}

static bool is_unused(const struct sv_engine *engine)
{
	return is_running(engine) && !engine->thread.stopping && !engine->client &&
	       sv_list_is_empty(&engine->device->files) && !engine->shard.qps.count;
}

void sv_engine_stop_if_unused(struct sv_engine *engine)
{
	if (is_unused(engine))
		flush_backlogs(engine);
	if (!is_unused(engine))
		return;
	sv_thread_stop(engine);
	close_links(engine);
}

void sv_engine_forked(struct sv_engine *engine)
{
	struct sv_engine_client *client = engine->client;

	atomic_store(&engine->lock.waiters, 0);
	engine->device->random = (struct sv_random){ 0 };
	engine->shard.random = (struct sv_random){ 0 };
	engine->client = NULL;
	engine->event_wait = (struct sv_event_wait){ 0 };
	sv_list_init(&engine->calls);
	if (is_running(engine)) {
		close_links(engine);
		sv_timers_clear(&engine->shard.timers);
		sv_tap_forked(&engine->tap);
		sv_engine_disown_qps(engine);
	}
	memset(engine->shard.counters, 0, sizeof(engine->shard.counters));
	memset(engine->published, 0, sizeof(engine->published));
	if (client)
		client->forked(client);
}

void sv_engine_exit(struct sv_engine *engine)
{
	/* A signal handler may be exiting from inside a verb, which then holds the lock for good.
	 */
	if (!sv_lock_until(&engine->lock, sv_now() + EXIT_PATIENCE))
		return;
	if (engine->shard.slot && engine->device->pid == getpid()) {
		if (engine->client)
			engine->client->exiting(engine->client);
		flush_backlogs(engine);
	}
	sv_unlock(&engine->lock);
}
