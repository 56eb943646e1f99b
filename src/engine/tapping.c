#include "engine/tapping.h"

#include <errno.h>
#include <inttypes.h>

#include "engine/injection.h"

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

static void update_hooks(struct sv_engine *engine)
{
	struct sv_device *device = engine->device;
	const struct sv_faults *faults = &engine->tap.faults;
	bool traces = sv_log_wants(&device->log, SV_LOG_TRACE);
	unsigned int hooks = 0;

	if (device->config.pcap[0] || device->config.check || sv_faults_touch_packets(faults) ||
	    sv_faults_have(faults, SV_FAULT_PORT_DOWN) ||
	    sv_faults_have(faults, SV_FAULT_DEVICE_FATAL))
		hooks |= SV_HOOK_PACKETS;
	if (traces || device->config.check || faults->kinds >> SV_FAULT_CALL)
		hooks |= SV_HOOK_CALLS;
	if (sv_faults_have(faults, SV_FAULT_CALL) || sv_faults_have(faults, SV_FAULT_DEVICE_FATAL))
		hooks |= SV_HOOK_FAILURES;
	atomic_store_explicit(&device->hooks, hooks, memory_order_relaxed);
	sv_list_for_each(file, &device->files, struct sv_file, node)
		sv_list_for_each(cq, &file->objects[SV_OBJECT_CQ], struct sv_cq, object.node)
			sv_cq_follow_hooks(cq);
}

bool sv_tapping_add_faults(struct sv_engine *engine, const char *text, struct sv_rule_error *error)
{
	struct sv_faults *faults = &engine->tap.faults;
	unsigned int first = faults->count;

	if (!sv_faults_add(faults, text, sv_now(), error))
		return false;
	for (unsigned int i = first; i < faults->count; i++)
		faults->list[i].late = engine->shard.qps.count;
	update_hooks(engine);
	sv_injection_catch_up(engine);
	return true;
}

bool sv_tapping_init(struct sv_engine *engine, struct sv_reason *reason)
{
	struct sv_device *device = engine->device;
	const struct sv_config *config = &device->config;
	struct sv_faults *faults = &engine->tap.faults;
	struct sv_rule_error error;

	sv_tap_init(&engine->tap, &engine->shard);
	engine->tap.send = send_parcel;
	engine->tap.relieved = resume_senders;
	sv_injection_init(engine);
	faults->seed = config->has_seed ? config->seed : sv_random_next(&device->random);
	if (!sv_tapping_add_faults(engine, config->faults, &error))
		return sv_because(reason, SV_CAUSE_BAD_CONFIGURATION, "SOFTVERBS_FAULT: %.180s",
				  error.text);
	/* `run` would have chosen a seed, and said so. */
	if (faults->count && !config->has_seed)
		sv_log(&device->log, SV_LOG_WARN, "injecting faults with SOFTVERBS_SEED=%" PRIu64,
		       faults->seed);
	return true;
}

void sv_tapping_start(struct sv_engine *engine)
{
	struct sv_device *device = engine->device;
	struct sv_capture *capture = &engine->tap.capture;

	if (!device->config.pcap[0])
		return;
	errno = sv_capture_open(capture, device->config.pcap, &device->log, false);
	if (errno)
		sv_log(&device->log, SV_LOG_WARN, "cannot capture to %.600s: %m",
		       device->config.pcap);
	engine->shm.capture = capture->id;
	for (unsigned int i = 0; capture->id && i < SV_MAX_GIDS; i++)
		if (device->port.gids[i].valid)
			sv_capture_declare_sender(capture, &device->port.gids[i].gid,
						  engine->shard.slot);
}

void sv_tapping_stop(struct sv_engine *engine)
{
	sv_capture_close(&engine->tap.capture);
	engine->shm.capture = 0;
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
	uint64_t sender_capture = incoming->slot ? engine->shm.inboxes[incoming->slot]->capture : 0;

	if (sv_packet_operation(&incoming->packet) == SV_OPERATION_CONTROL)
		return true;
	if (!sv_tap_receive(&engine->tap, incoming, sender_capture))
		return false;
	if (engine->watch_arrival)
		engine->watch_arrival(&engine->shard, &incoming->packet);
	return true;
}
