#include "engine/process.h"

#include <errno.h>
#include <stdlib.h>

#include "engine/engine.h"
#include "engine/receive.h"
#include "engine/tapping.h"
#include "host/totals.h"

#define EXIT_PATIENCE SV_SECOND

static void discard(struct sv_process *process)
{
	sv_for_each_engine(engine, process)
		free(engine);
	for (unsigned int i = 0; i < process->device_count; i++)
		free(process->devices[i]);
	free(process);
}

static bool add_device(struct sv_process *process, const struct sv_config *any,
		       struct sv_reason *reason)
{
	struct sv_device *device = malloc(sizeof(*device));
	struct sv_engine *engine = NULL;

	if (device) {
		sv_device_init(device, any, process->device_count);
		process->devices[process->device_count++] = device;
		device->host_port = &process->devices[0]->port;
		engine = sv_engine_create(process, device);
	}
	if (!engine)
		return sv_because(reason, SV_CAUSE_NO_MEMORY, "there is no memory for the device");
	return sv_port_read(&device->port, &device->config, reason);
}

struct sv_process *sv_process_create(const struct sv_config *config, struct sv_reason *reason)
{
	struct sv_process *process = calloc(1, sizeof(*process));
	bool made = process || sv_because(reason, SV_CAUSE_NO_MEMORY, "there is no memory for it");

	if (!process)
		return NULL;
	process->lock.hides_accesses = true;
	process->has_one_lock = config->network;
	while (made && process->device_count < config->device_count)
		made = add_device(process, config, reason);
	if (!made || !sv_tapping_init(process, reason)) {
		discard(process);
		return NULL;
	}
	sv_log_keep_file(&process->devices[0]->log);
	for (unsigned int i = 1; i < process->device_count; i++)
		process->devices[i]->log.kept_file = process->devices[0]->log.kept_file;
	return process;
}

bool sv_process_is_reentered(const struct sv_process *process)
{
	sv_for_each_engine(engine, process)
		if (sv_lock_is_ours(&engine->own_lock))
			return true;
	return sv_lock_is_ours(&process->lock);
}

SV_COLD int sv_refuse_reentry(struct sv_device *device, const char *verb)
{
	return sv_explain(&device->log, SV_LOG_WARN, SV_CAUSE_REENTERED,
			  "%s: called from a signal handler that has interrupted another verb",
			  verb);
}

static bool has_own_lock(const struct sv_engine *engine)
{
	return sv_engine_guard(engine) == &engine->own_lock;
}

void sv_process_lock(struct sv_process *process)
{
	sv_lock(&process->lock);
	sv_for_each_engine(engine, process)
		if (has_own_lock(engine))
			sv_lock(&engine->own_lock);
}

void sv_process_release(struct sv_process *process)
{
	sv_for_each_engine(engine, process)
		if (sv_lock_is_ours(&engine->own_lock))
			sv_unlock(&engine->own_lock);
	sv_unlock(&process->lock);
}

bool sv_process_lock_until(struct sv_process *process, uint64_t deadline)
{
	if (sv_process_is_reentered(process) || !sv_lock_until(&process->lock, deadline))
		return false;
	sv_for_each_engine(engine, process) {
		if (has_own_lock(engine) && !sv_lock_until(&engine->own_lock, deadline)) {
			sv_process_release(process);
			return false;
		}
	}
	return true;
}

static void flush(struct sv_process *process)
{
	uint64_t due = 0;

	sv_for_each_engine(engine, process) {
		sv_engine_flush(engine);
		due |= engine->siblings_due;
		engine->siblings_due = 0;
	}
	sv_engine_run_siblings(process, due, true);
}

void sv_process_unlock(struct sv_process *process)
{
	flush(process);
	sv_process_release(process);
}

void sv_process_catch_up(struct sv_process *process)
{
	bool any = false;

	sv_for_each_engine(engine, process)
		if (sv_shm_any_input(&engine->shm, true))
			any |= sv_engine_receive_rings(engine);
	if (any)
		flush(process);
}

const char *sv_pause_verb(struct sv_device *device)
{
	const char *verb = device->log.verb;

	device->log.verb = NULL;
	sv_process_unlock(sv_process_of(device));
	return verb;
}

void sv_resume_verb(struct sv_device *device, const char *verb)
{
	sv_process_lock(sv_process_of(device));
	device->log.verb = verb;
}

void sv_process_use_one_lock(struct sv_process *process)
{
	process->has_one_lock = true;
	sv_for_each_engine(engine, process) {
		if (has_own_lock(engine)) {
			atomic_store(&engine->lock, &process->lock);
			sv_unlock(&engine->own_lock);
		}
	}
}

void sv_process_attend(struct sv_device *device)
{
	struct sv_process *process = sv_process_of(device);

	while (process->stopping) {
		const char *verb = sv_pause_verb(device);

		sv_sleep(SV_MILLISECOND / 10);
		sv_resume_verb(device, verb);
	}
	if (!sv_engine_attend(process->engines[0]))
		sv_tapping_start(process);
}

void sv_process_count(const struct sv_device *device, uint64_t counters[SV_COUNTER_COUNT])
{
	memset(counters, 0, SV_COUNTER_COUNT * sizeof(*counters));
	sv_for_each_engine(engine, sv_process_of(device))
		for (size_t i = 0; engine->device == device && i < SV_COUNTER_COUNT; i++)
			counters[i] += engine->shard.counters[i];
}

void sv_process_publish(struct sv_process *process)
{
	sv_for_each_engine(engine, process)
		sv_totals_publish(&engine->device->config, engine->shard.counters,
				  engine->published);
}

static bool has_unsent_packets(const struct sv_process *process)
{
	sv_for_each_engine(engine, process) {
		sv_list_for_each(path, &engine->stalled, struct sv_path, stalled_node)
			if (path->backlog_count || path->kind == SV_PATH_NETWORK)
				return true;
		if (!sv_list_is_empty(&engine->shm.ungreeted))
			return true;
	}
	return false;
}

/* A peer must not fail for want of the ACK of a message that we have taken. */
static void send_the_rest(struct sv_process *process)
{
	uint64_t deadline = sv_now() + EXIT_PATIENCE;

	flush(process);
	sv_for_each_engine(engine, process)
		sv_tap_release_all(&engine->tap);
	flush(process);
	while (has_unsent_packets(process) && sv_now() < deadline) {
		sv_process_unlock(process);
		sv_sleep(SV_MILLISECOND);
		sv_process_lock(process);
		sv_for_each_engine(engine, process)
			sv_engine_progress(engine);
	}
	sv_process_publish(process);
	sv_timeline_file_flush(&process->timeline.file);
}

/* A process that has lost a device waits to be told that it is back. */
static bool is_unused(const struct sv_process *process)
{
	sv_for_each_engine(engine, process)
		if (engine->client || engine->starting || engine->shard.qps.count ||
		    !sv_list_is_empty(&engine->device->files) || engine->device->removed)
			return false;
	return !process->stopping;
}

void sv_process_stop_if_unused(struct sv_process *process)
{
	uint64_t running = 0;

	if (is_unused(process))
		send_the_rest(process);
	if (!is_unused(process))
		return;
	process->stopping = true;
	sv_for_each_engine(engine, process) {
		if (sv_engine_is_running(engine)) {
			running |= engine->bit;
			sv_thread_ask_to_stop(engine);
		}
	}
	sv_process_unlock(process);
	sv_for_each_engine_in(engine, process, running)
		pthread_join(engine->thread.id, NULL);
	sv_process_lock(process);
	sv_for_each_engine_in(engine, process, running)
		sv_engine_close(engine);
	sv_tapping_stop(process);
	sv_rules_leave_board(process);
	process->stopping = false;
}

void sv_process_forked(struct sv_process *process)
{
	sv_lock_forked(&process->lock);
	process->stopping = false;
	process->thread_count = 0;
	sv_for_each_engine(engine, process)
		sv_engine_forked(engine);
	sv_tapping_stop(process);
}

void sv_process_exit(struct sv_process *process)
{
	if (!sv_process_lock_until(process, sv_now() + EXIT_PATIENCE))
		return;
	if (process->devices[0]->pid == getpid()) {
		sv_for_each_engine(engine, process)
			if (engine->client)
				engine->client->exiting(engine->client);
		sv_for_each_engine(engine, process)
			sv_table_for_each(qp, &engine->shard.qps, struct sv_qp)
				sv_timeline_end_requests(&process->timeline, qp);
		send_the_rest(process);
	}
	sv_process_release(process);
}
