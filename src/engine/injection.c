#include "engine/injection.h"

#include <errno.h>
#include <inttypes.h>

#include "engine/engine.h"
#include "explain/names.h"
#include "transport/state.h"

static struct sv_reason reason_for(const struct sv_rule *rule)
{
	struct sv_reason reason;

	sv_reason_set(&reason, SV_CAUSE_INJECTED, "by the fault %s", rule->text);
	return reason;
}

int sv_injection_strike_call(struct sv_device *device, const char *name)
{
	struct sv_process *process = sv_process_of(device);
	struct sv_log *log = &device->log;
	struct sv_faults *faults = &process->faults;

	if (!process->injection.device_failed && !sv_faults_have(faults, SV_FAULT_CALL) &&
	    !process->fails_call)
		return 0;

	const struct sv_failable *call = sv_failable_find(name);

	if (!call)
		return 0;
	if (process->injection.device_failed && !call->cleans_up)
		return sv_explain(log, SV_LOG_INFO, SV_CAUSE_DEVICE_FAILED,
				  "%s: the device has failed", name);
	if (process->fails_call && !call->cleans_up && !call->moves_data &&
	    process->fails_call(device, name))
		return ENOMEM;

	const struct sv_fault *fault =
		sv_faults_strike_call(faults, &process->injection.calls, call, sv_now());

	if (!fault)
		return 0;
	sv_explain(log, SV_LOG_WARN, SV_CAUSE_INJECTED, "%s: fails with %s, %s", name,
		   sv_errno_name(fault->rule.error), reason_for(&fault->rule).text);
	return fault->rule.error;
}

static void strike_completion(struct sv_engine *engine, struct sv_qp *qp, struct ibv_wc *wc)
{
	struct sv_flow *flow = sv_tap_flow(&engine->tap, qp);
	bool is_receive = wc->opcode & IBV_WC_RECV;
	const struct sv_fault *fault =
		flow ? sv_faults_strike_completion(engine->tap.faults, &flow->tally, is_receive,
						   sv_now())
		     : NULL;

	if (!fault)
		return;

	const struct sv_reason reason = reason_for(&fault->rule);

	wc->status = (enum ibv_wc_status)fault->rule.status;
	wc->vendor_err = SV_CAUSE_INJECTED;
	sv_count(qp->shard, is_receive ? SV_COUNTER_RESPONDER_ERROR : SV_COUNTER_REQUESTER_ERROR);
	sv_qp_fail_soon(qp, &wc->wr_id, sv_wc_status_name(wc->status), &reason);
}

static void watch_completion(struct sv_shard *shard, struct ibv_wc *wc)
{
	struct sv_engine *engine = sv_engine_of(shard);
	struct sv_device *device = shard->device;
	struct sv_qp *qp = sv_qp_find(shard, wc->qp_num);

	if (qp && wc->status == IBV_WC_SUCCESS &&
	    sv_faults_have(engine->tap.faults, SV_FAULT_COMPLETION)) {
		/* The rest of the batch that held the struck one. */
		if (qp->doomed && qp->error) {
			wc->status = IBV_WC_WR_FLUSH_ERR;
			wc->vendor_err = SV_CAUSE_FLUSHED;
		} else {
			strike_completion(engine, qp, wc);
		}
	}
	sv_log(&device->log, SV_LOG_TRACE, "qp %#x wr %" PRIu64 ": completes with %s%s, %u bytes",
	       wc->qp_num, wc->wr_id, sv_wc_status_name(wc->status),
	       wc->opcode & IBV_WC_RECV ? ", received" : "", wc->byte_len);
}

/* Returns whether there was any. */
static bool fail_qps(struct sv_shard *shard, const struct sv_fault *fault)
{
	const struct sv_rule *rule = &fault->rule;
	const struct sv_reason reason = reason_for(rule);
	bool any = false;

	sv_table_for_each(qp, &shard->qps, struct sv_qp) {
		/* A QP that is still being set up would only refuse its next transition. */
		bool is_ready = qp->state >= IBV_QPS_RTS || qp->type == IBV_QPT_XRC_RECV ||
				qp->responder.expected != (qp->attr.rq_psn & SV_PSN_MASK) ||
				fault->late || rule->after || rule->qp_number;

		if (!sv_qp_can_receive(qp) || !is_ready ||
		    !sv_rule_selects_qp(rule, qp->number, qp->ordinal))
			continue;
		sv_qp_report(qp, IBV_EVENT_QP_FATAL);
		sv_qp_fail(qp, NULL, "QP_FATAL", &reason);
		any = true;
	}
	return any;
}

static void fail_devices(struct sv_process *process, const struct sv_rule *rule)
{
	const struct sv_reason reason = reason_for(rule);

	process->injection.device_failed = true;
	sv_explain(&process->devices[0]->log, SV_LOG_WARN, SV_CAUSE_DEVICE_FAILED,
		   "the device has failed, %s", reason.text);
	for (unsigned int i = 0; i < process->device_count; i++)
		sv_device_announce(process->devices[i], IBV_EVENT_DEVICE_FATAL);
	sv_for_each_engine(engine, process) {
		sv_table_for_each(qp, &engine->shard.qps, struct sv_qp) {
			sv_reason_keep(&qp->error, &reason);
			sv_qp_enter(qp, IBV_QPS_ERR);
		}
	}
}

static bool strike_event(struct sv_process *process, const struct sv_fault *fault)
{
	const struct sv_rule *rule = &fault->rule;
	bool struck = false;

	sv_for_each_engine(engine, process)
		if (!sv_list_is_empty(&engine->device->files))
			struck |=
				rule->kind != SV_FAULT_QP_FATAL || fail_qps(&engine->shard, fault);
	if (struck && rule->kind == SV_FAULT_DEVICE_FATAL && !process->injection.device_failed)
		fail_devices(process, rule);
	return struck;
}

/* `rule` is NULL to restore the port. */
static void cut_port(struct sv_device *device, const struct sv_rule *rule)
{
	struct sv_port port = device->port;
	struct sv_reason ignored;

	if (device->port_cut == (rule != NULL))
		return;
	device->port_cut = rule != NULL;

	bool active = !rule && sv_port_read(&port, &device->config, &ignored) && port.active;

	if (active == device->port.active)
		return;
	device->port.active = active;
	if (rule)
		sv_explain(&device->log, SV_LOG_WARN, SV_CAUSE_INJECTED, "the port is down, %s",
			   reason_for(rule).text);
	else
		sv_log(&device->log, SV_LOG_WARN, "the port is up again");
	sv_device_announce(device, active ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR);
}

void sv_injection_catch_up(struct sv_process *process)
{
	struct sv_faults *faults = &process->faults;
	const struct sv_rule *cut = NULL;
	uint64_t next = SV_NEVER;

	if (!(faults->kinds >> SV_FAULT_PORT_DOWN))
		return;

	uint64_t now = sv_now();

	for (struct sv_fault *fault = faults->list; fault < faults->list + faults->count; fault++) {
		const struct sv_rule *rule = &fault->rule;

		if (!sv_fault_is_event(rule->kind))
			continue;
		if (now < fault->start) {
			next = SV_MIN(next, fault->start - now);
		} else if (!fault->strikes && strike_event(process, fault)) {
			sv_faults_count_strike(faults, fault);
			fault->start = now;
		}
		if (rule->kind != SV_FAULT_PORT_DOWN || !fault->strikes ||
		    now - fault->start > rule->duration)
			continue;
		cut = rule;
		if (rule->duration != SV_NEVER)
			next = SV_MIN(next, fault->start + rule->duration - now);
	}
	for (unsigned int i = 0; i < process->device_count; i++)
		cut_port(process->devices[i], cut);
	if (next != SV_NEVER &&
	    (!process->injection.next_event.running || now + next < process->injection.due)) {
		process->injection.due = now + next;
		sv_timer_start(&process->engines[0]->shard.timers, &process->injection.next_event,
			       next + 1);
	}
}

static void on_timer(struct sv_timer *timer)
{
	struct sv_process *process =
		sv_container_of(timer, struct sv_process, injection.next_event);

	sv_injection_catch_up(process);
	process->engines[0]->siblings_due |= sv_all_engines(process);
}

void sv_injection_init(struct sv_process *process)
{
	sv_timer_init(&process->injection.next_event, on_timer);
	process->faults.log = &process->devices[0]->log;
	for (unsigned int i = 0; i < process->device_count; i++)
		process->devices[i]->watch_completion = watch_completion;
}
