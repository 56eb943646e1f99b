#include "engine/engine.h"

#include <stdlib.h>

#include "base/descriptor.h"
#include "engine/network.h"
#include "engine/qp.h"
#include "engine/receive.h"
#include "engine/shared_qp.h"
#include "engine/tapping.h"
#include "engine/transmit.h"
#include "transport/transport.h"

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
	uint16_t slot = outbox->slot;

	sv_path_end(sv_container_of(outbox, struct sv_path, outbox));
	engine->multicast.members_known = false;
	sv_transport_peer_gone(&engine->shard, slot);
	sv_shared_qp_peer_gone(engine, slot);
	sv_standby_peer_gone(engine, slot);
	if (engine->client)
		engine->client->peer_gone(engine->client, slot);
}

static void on_request(struct sv_shm *shm)
{
	sv_engine_wake(engine_of(shm));
}

static void init_links(struct sv_engine *engine)
{
	static const struct sv_shm_events events = { on_drain, on_gone, on_request };

	engine->shm.device = engine->device;
	engine->shm.shard = &engine->shard;
	engine->shm.registry = &engine->registry;
	engine->shm.watcher = &engine->watcher;
	engine->shm.events = &events;
	engine->shm.budget = &engine->process->ring_budget;
	sv_shm_init(&engine->shm);
	engine->watcher.fd = -1;
	engine->voucher = -1;
	sv_path_init_all(engine);
	sv_standby_init(&engine->standby);
	sv_multicast_init(&engine->multicast);
	sv_registry_init(&engine->registry, &engine->device->config);
	sv_tapping_init_engine(engine);
}

struct sv_engine *sv_engine_create(struct sv_process *process, struct sv_device *device)
{
	if (process->engine_count == SV_MAX_ENGINES)
		return NULL;

	struct sv_engine *engine = calloc(1, sizeof(*engine));

	if (!engine)
		return NULL;
	engine->process = process;
	engine->device = device;
	engine->bit = UINT64_C(1) << process->engine_count;
	engine->own_lock.hides_accesses = true;
	engine->lock = &process->lock;
	if (!device->first_shard) {
		device->first_shard = &engine->shard;
	} else if (!process->has_one_lock) {
		engine->lock = &engine->own_lock;
		sv_lock(&engine->own_lock);
	}
	sv_shard_init(&engine->shard, device);
	engine->shard.messenger = &sv_engine_messenger;
	engine->thread.kick_fd = -1;
	sv_list_init(&engine->calls);
	init_links(engine);
	process->engines[process->engine_count] = engine;
	process->engine_count++;
	return engine;
}

bool sv_engine_try_lock(struct sv_engine *engine)
{
	struct sv_lock *lock = sv_engine_guard(engine);

	if (!sv_lock_try(lock))
		return false;
	if (lock == sv_engine_guard(engine))
		return true;
	sv_unlock(lock);
	return false;
}

SV_NOINLINE void sv_engine_lock(struct sv_engine *engine)
{
	for (;;) {
		struct sv_lock *lock = sv_engine_guard(engine);

		sv_lock(lock);
		if (lock == sv_engine_guard(engine))
			return;
		sv_unlock(lock);
	}
}

SV_NOINLINE bool sv_engine_wait_for_lock(struct sv_engine *engine)
{
	if (sv_process_is_reentered(engine->process))
		return false;
	sv_engine_lock(engine);
	return true;
}

void sv_engine_close(struct sv_engine *engine)
{
	sv_watcher_close(&engine->watcher);
	sv_thread_forget(&engine->thread);
	sv_path_end_all(engine);
	sv_standby_close(engine);
	sv_multicast_close(&engine->multicast);
	sv_network_stop(engine);
	sv_shm_close(&engine->shm);
	sv_fd_close(&engine->voucher);
	engine->siblings_due = 0;
	engine->to_flush &= SV_FLUSH_TIES;
	atomic_store(&engine->left, sv_engine_left(engine) & SV_LEFT_TIES);
}

int sv_engine_attend(struct sv_engine *engine)
{
	if (sv_engine_is_running(engine))
		return 0;
	for (unsigned int i = 0; i < engine->process->device_count; i++)
		engine->process->devices[i]->pid = getpid();
	sv_registry_vouch(&engine->registry, &engine->voucher);

	int error = sv_watcher_open(&engine->watcher);

	if (!error && engine == engine->process->engines[0])
		error = sv_shm_listen_for_requests(&engine->shm);
	if (!error)
		error = sv_thread_start(engine);
	if (error)
		sv_engine_close(engine);
	return error == EAGAIN ? ENOMEM : error;
}

/* Joining the pool waits for other processes, so it comes first, while nothing depends on us. */
static int start_network(struct sv_engine *engine)
{
	struct sv_device *device = engine->device;
	const struct sv_port port = device->port;
	struct sv_udp_pool pool;

	engine->starting = true;

	const char *verb = sv_pause_verb(device);
	int error = sv_udp_pool_open(&pool, &device->config, &port, &engine->registry);

	sv_resume_verb(device, verb);
	engine->starting = false;
	if (error)
		return sv_udp_pool_refuse(device, error);
	if (!engine->shard.slot && (error = sv_engine_take_slot(engine))) {
		sv_udp_pool_close(&pool);
		return error;
	}
	return sv_network_start(engine, &pool);
}

int sv_engine_start(struct sv_engine *engine)
{
	struct sv_device *device = engine->device;

	if (device->config.network ? engine->network != NULL : engine->shard.slot != 0)
		return 0;
	sv_process_attend(device);
	while (engine->starting) {
		const char *verb = sv_pause_verb(device);

		sv_sleep(SV_MILLISECOND);
		sv_resume_verb(device, verb);
		sv_process_attend(device);
	}

	int error = sv_engine_attend(engine);

	if (error)
		return sv_refuse_errno(&device->log, error, "start the device");
	/* The program may have changed its user since it opened the device. */
	sv_registry_vouch(&engine->registry, &engine->voucher);
	if (device->config.network)
		return engine->network ? 0 : start_network(engine);
	return engine->shard.slot ? 0 : sv_engine_take_slot(engine);
}

void sv_engine_forked(struct sv_engine *engine)
{
	sv_lock_forked(&engine->own_lock);
	engine->device->random = (struct sv_random){ 0 };
	engine->shard.random = (struct sv_random){ 0 };
	engine->client = NULL;
	engine->starting = false;
	engine->event_wait = (struct sv_event_wait){ 0 };
	sv_list_init(&engine->calls);
	if (sv_engine_is_running(engine)) {
		sv_engine_close(engine);
		sv_timers_clear(&engine->shard.timers);
		sv_tap_forked(&engine->tap);
		sv_engine_disown_qps(engine);
	}
	memset(engine->shard.counters, 0, sizeof(engine->shard.counters));
	memset(engine->published, 0, sizeof(engine->published));
}
