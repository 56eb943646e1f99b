#include "engine/tapping.h"

#include <errno.h>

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

static void deliver_parcel(struct sv_tap *tap, const struct sv_incoming *incoming)
{
	struct sv_engine *engine = engine_of(tap);

	if (engine->process->watch_arrival)
		engine->process->watch_arrival(&engine->shard, incoming);
	sv_engine_deliver_untapped(engine, incoming);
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
	    sv_faults_have(faults, SV_FAULT_PORT_DOWN) || sv_faults_fail_devices(faults) ||
	    device->config.timeline[0])
		hooks |= SV_HOOK_PACKETS;
	if (traces || faults->kinds >> SV_FAULT_CALL || device->config.timeline[0])
		hooks |= SV_HOOK_CALLS;
	if (sv_faults_fail_calls(faults))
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

void sv_tapping_update_hooks(struct sv_process *process)
{
	for (unsigned int i = 0; i < process->device_count; i++)
		update_hooks(process, process->devices[i]);
	/* What a rule that has made way still holds must not be overtaken. */
	if (!sv_faults_touch_packets(&process->faults))
		sv_for_each_engine(engine, process)
			if (engine->tap.held_bytes[false] || engine->tap.held_bytes[true])
				sv_tap_release_all(&engine->tap);
}

void sv_tapping_init_engine(struct sv_engine *engine)
{
	static const struct sv_tap_ops ops = { send_parcel, deliver_parcel, resume_senders };

	sv_tap_init(&engine->tap, &engine->shard);
	engine->tap.ops = &ops;
	engine->tap.devices = engine->process->devices;
	engine->tap.faults = &engine->process->faults;
	engine->tap.capture = &engine->process->capture;
	engine->tap.timeline = &engine->process->timeline;
}

bool sv_tapping_init(struct sv_process *process, struct sv_reason *reason)
{
	process->capture.fd = -1;
	process->timeline.file.fd = -1;
	sv_injection_init(process);
	sv_outage_init(process);
	return sv_rules_init(process, reason);
}

void sv_tapping_start(struct sv_process *process)
{
	struct sv_device *device = process->devices[0];

	if (process->attends)
		return;
	process->attends = true;
	if (device->config.pcap[0] &&
	    (errno = sv_capture_open(&process->capture, device->config.pcap, &device->log, false)))
		sv_log(&device->log, SV_LOG_WARN, "cannot capture to %.600s: %m",
		       device->config.pcap);
	if (device->config.timeline[0])
		sv_timeline_start(&process->timeline, device);
	sv_rules_follow_board(process, true);
	sv_outage_catch_up(process);
}

void sv_tapping_stop(struct sv_process *process)
{
	process->attends = false;
	sv_capture_close(&process->capture);
	sv_timeline_file_close(&process->timeline.file);
	sv_outage_withdraw(process);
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

SV_COLD void sv_tapping_receive(struct sv_engine *engine, const struct sv_incoming *incoming)
{
	const struct sv_inbox *inbox = engine->process->capture.id && incoming->slot
					       ? sv_shm_find_inbox(&engine->shm, incoming->slot)
					       : NULL;

	if (sv_packet_operation(&incoming->packet) == SV_OPERATION_CONTROL)
		deliver_parcel(&engine->tap, incoming);
	else
		sv_tap_receive(&engine->tap, incoming, inbox ? inbox->capture : 0);
}
