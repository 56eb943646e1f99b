#include "engine/tapping.h"

#include <errno.h>
#include <inttypes.h>

#include "engine/injection.h"
#include "explain/journal.h"

static struct sv_engine *engine_of(struct sv_tap *tap)
{
	return sv_container_of(tap, struct sv_engine, tap);
}

static void send_parcel(struct sv_tap *tap, const struct sv_parcel *parcel)
{
	struct sv_engine *engine = engine_of(tap);
	struct sv_path *path = parcel->slot ? engine->paths[parcel->slot] : &engine->network_path;
	struct sv_outgoing outgoing = {
		.packet = parcel->packet,
		.route = &parcel->route,
		.src_qp = parcel->src_qp,
		.iov_count = 1,
		.iov = { { (void *)parcel->payload, parcel->packet.length } },
	};

	/* Shared memory has no ICRC to spoil, so the receiver is told that it has failed one. */
	if (parcel->slot && (parcel->packet.flags & SV_PACKET_CORRUPT)) {
		outgoing.packet =
			(struct sv_packet){ .opcode = SV_OP_CORRUPT, .pkey = SV_DEFAULT_PKEY };
		outgoing.iov_count = 0;
	}
	/* A packet that was held may have outlived its receiver. */
	if (path)
		sv_path_send_untapped(path, &outgoing);
}

static void resume_senders(struct sv_tap *tap)
{
	sv_path_resume_all(engine_of(tap));
}

static void update_hooks(struct sv_process *process, struct sv_device *device)
{
	const struct sv_faults *faults = &process->faults;
	bool traces = sv_log_wants(&device->log, SV_LOG_TRACE);
	unsigned int hooks = 0;

	if (device->config.pcap[0] || sv_faults_touch_packets(faults) ||
	    sv_faults_have(faults, SV_FAULT_PORT_DOWN) ||
	    sv_faults_have(faults, SV_FAULT_DEVICE_FATAL))
		hooks |= SV_HOOK_PACKETS;
	if (traces || faults->kinds >> SV_FAULT_CALL)
		hooks |= SV_HOOK_CALLS;
	if (sv_faults_have(faults, SV_FAULT_CALL) || sv_faults_have(faults, SV_FAULT_DEVICE_FATAL))
		hooks |= SV_HOOK_FAILURES;
	if (device->config.check || device->config.quirks)
		hooks |= SV_HOOK_OBSERVER | SV_HOOK_PACKETS | SV_HOOK_CALLS;
	if (sv_journal_wants_calls(&device->log))
		hooks |= SV_HOOK_FAILURES;
	if (hooks)
		sv_process_use_one_lock(process);
	atomic_store_explicit(&device->hooks, hooks, memory_order_relaxed);
	sv_list_for_each(file, &device->files, struct sv_file, node)
		sv_list_for_each(cq, &file->objects[SV_OBJECT_CQ], struct sv_cq, object.node)
			sv_cq_follow_hooks(cq);
}

bool sv_tapping_add_faults(struct sv_process *process, const char *text,
			   struct sv_rule_error *error)
{
	struct sv_faults *faults = &process->faults;
	unsigned int first = faults->count;
	bool has_qps = false;

	if (!sv_faults_add(faults, text, sv_now(), error))
		return false;
	sv_for_each_engine(engine, process)
		has_qps |= engine->shard.qps.count;
	for (unsigned int i = first; i < faults->count; i++)
		faults->list[i].late = has_qps;
	for (unsigned int i = 0; i < process->device_count; i++)
		update_hooks(process, process->devices[i]);
	sv_injection_catch_up(process);
	return true;
}

void sv_tapping_init_engine(struct sv_engine *engine)
{
	sv_tap_init(&engine->tap, &engine->shard);
	engine->tap.send = send_parcel;
	engine->tap.relieved = resume_senders;
	engine->tap.faults = &engine->process->faults;
	engine->tap.capture = &engine->process->capture;
}

bool sv_tapping_init(struct sv_process *process, struct sv_reason *reason)
{
	struct sv_device *device = process->devices[0];
	const struct sv_config *config = &device->config;
	struct sv_faults *faults = &process->faults;
	struct sv_rule_error error;

	process->capture.fd = -1;
	sv_injection_init(process);
	faults->seed = config->has_seed ? config->seed : sv_random_next(&device->random);
	if (!sv_tapping_add_faults(process, config->faults, &error))
		return sv_because(reason, SV_CAUSE_BAD_CONFIGURATION, "SOFTVERBS_FAULT: %.180s",
				  error.text);
	/* `run` would have chosen a seed, and said so. */
	if (faults->count && !config->has_seed)
		sv_log(&device->log, SV_LOG_WARN, "injecting faults with SOFTVERBS_SEED=%" PRIu64,
		       faults->seed);
	return true;
}

void sv_tapping_start(struct sv_process *process)
{
	struct sv_device *device = process->devices[0];

	if (!device->config.pcap[0] || process->capture.owner == getpid())
		return;
	errno = sv_capture_open(&process->capture, device->config.pcap, &device->log, false);
	if (errno)
		sv_log(&device->log, SV_LOG_WARN, "cannot capture to %.600s: %m",
		       device->config.pcap);
}

void sv_tapping_add_sender(struct sv_engine *engine, uint16_t slot)
{
	struct sv_capture *capture = &engine->process->capture;
	const struct sv_gid_entry *gids = engine->device->port.gids;

	engine->shm.capture = capture->id;
	for (unsigned int i = 0; capture->id && i < SV_MAX_GIDS; i++)
		if (gids[i].valid)
			sv_capture_declare_sender(capture, &gids[i].gid, slot);
}

SV_COLD enum sv_send_result sv_tapping_send(struct sv_path *path,
					    const struct sv_outgoing *outgoing)
{
	if (path->kind != SV_PATH_DEAD &&
	    sv_packet_operation(&outgoing->packet) != SV_OPERATION_CONTROL)
		return sv_tap_send(&path->engine->tap, outgoing,
				   path->kind == SV_PATH_RING ? path->outbox.slot : 0);
	sv_path_send_untapped(path, outgoing);
	return SV_SEND_DONE;
}

SV_COLD bool sv_tapping_receive(struct sv_engine *engine, const struct sv_incoming *incoming)
{
	const struct sv_inbox *inbox = engine->process->capture.id && incoming->slot
					       ? sv_shm_find_inbox(&engine->shm, incoming->slot)
					       : NULL;

	if (sv_packet_operation(&incoming->packet) != SV_OPERATION_CONTROL &&
	    !sv_tap_receive(&engine->tap, incoming, inbox ? inbox->capture : 0))
		return false;
	if (engine->process->watch_arrival)
		engine->process->watch_arrival(&engine->shard, incoming);
	return true;
}
