#include "engine/outage.h"

#include "engine/engine.h"
#include "transport/state.h"

/* The rules that hold a device in each condition, or NULL. */
struct causes {
	const struct sv_rule *cut;
	const struct sv_rule *failure;
	const struct sv_rule *removal;
};

static bool selects(const struct sv_rule *rule, const struct sv_device *device)
{
	return sv_rule_selects_device(rule, device->config.name);
}

/* Returns whether there was any. */
static bool fail_qps(struct sv_shard *shard, const struct sv_fault *fault)
{
	const struct sv_rule *rule = &fault->rule;
	const struct sv_reason reason = sv_injection_reason(rule);
	bool any = false;

	sv_table_for_each(qp, &shard->qps, struct sv_qp) {
		/* A QP that is still being set up would only refuse its next transition. */
		bool is_ready = qp->state >= IBV_QPS_RTS || qp->type == IBV_QPT_XRC_RECV ||
				qp->responder.expected != (qp->attr.rq_psn & SV_PSN_MASK) ||
				fault->late || rule->after || rule->qp_number;

		if (!sv_qp_can_receive(qp) || !is_ready ||
		    !sv_rule_selects_qp(rule, qp->number, qp->ordinal) ||
		    !sv_rule_selects_peer(rule, &qp->route.dgid))
			continue;
		sv_qp_report(qp, IBV_EVENT_QP_FATAL);
		sv_qp_fail(qp, NULL, "QP_FATAL", &reason);
		any = true;
	}
	return any;
}

static void change_address(struct sv_device *device, const struct sv_rule *rule)
{
	sv_explain(&device->log, SV_LOG_WARN, SV_CAUSE_INJECTED, "%s's address has changed, %s",
		   device->config.name, sv_injection_reason(rule).text);
	sv_device_announce(device, IBV_EVENT_GID_CHANGE);
	if (sv_process_of(device)->ucma)
		sv_process_of(device)->tell_cm(device, SV_DEVICE_READDRESSED);
}

/* False if nothing is there to be struck yet. What lasts is done by the caller. */
static bool strike(struct sv_process *process, const struct sv_fault *fault)
{
	const struct sv_rule *rule = &fault->rule;
	bool struck = rule->kind == SV_FAULT_DEVICE_REMOVAL ||
		      (fault->is_shared && rule->kind != SV_FAULT_QP_FATAL);

	sv_for_each_engine(engine, process) {
		struct sv_device *device = engine->device;

		if (!selects(rule, device) || sv_list_is_empty(&device->files))
			continue;
		struck |= rule->kind != SV_FAULT_QP_FATAL || fail_qps(&engine->shard, fault);
		if (rule->kind == SV_FAULT_ADDR_CHANGE && engine == sv_first_engine(device))
			change_address(device, rule);
	}
	return struck;
}

static void fail_device(struct sv_device *device, const struct sv_rule *rule)
{
	const struct sv_reason reason = sv_injection_reason(rule);

	sv_explain(&device->log, SV_LOG_WARN, SV_CAUSE_DEVICE_FAILED, "%s: the device has %s, %s",
		   device->config.name, device->removed ? "been removed" : "failed", reason.text);
	sv_device_announce(device, IBV_EVENT_DEVICE_FATAL);
	sv_for_each_engine(engine, sv_process_of(device)) {
		if (engine->device != device)
			continue;
		sv_table_for_each(qp, &engine->shard.qps, struct sv_qp) {
			sv_reason_keep(&qp->error, &reason);
			sv_qp_enter(qp, IBV_QPS_ERR);
		}
	}
}

/* `rule` is NULL to restore the port. */
static void cut_port(struct sv_device *device, const struct sv_rule *rule)
{
	struct sv_port port = device->port;
	struct sv_reason ignored;

	device->port_cut = rule != NULL;

	bool active = !rule && sv_port_read(&port, &device->config, &ignored) && port.active;

	if (active == device->port.active)
		return;
	device->port.active = active;
	sv_outage_publish(device);
	if (rule)
		sv_explain(&device->log, SV_LOG_WARN, SV_CAUSE_INJECTED, "%s: the port is down, %s",
			   device->config.name, sv_injection_reason(rule).text);
	else
		sv_log(&device->log, SV_LOG_WARN, "%s: the port is up again", device->config.name);
	sv_timeline_mark(&sv_process_of(device)->timeline, NULL, SV_MARK_STATE, "%s is %s",
			 device->config.name, active ? "ACTIVE" : "DOWN");
	sv_device_announce(device, active ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR);
}

static void bring_about(struct sv_device *device, const struct causes *causes)
{
	const struct sv_rule *failure = causes->removal ? causes->removal : causes->failure;
	bool leaves = causes->removal && !device->removed;
	bool fails = failure && !device->failed;

	device->removed = causes->removal != NULL;
	device->failed = failure != NULL;
	if (device->port_cut != (causes->cut != NULL))
		cut_port(device, causes->cut);
	sv_outage_publish(device);
	if (leaves && sv_process_of(device)->ucma)
		sv_process_of(device)->tell_cm(device, SV_DEVICE_REMOVED);
	if (fails)
		fail_device(device, failure);
}

/* Strikes if a period has begun, and returns whether it did. */
static bool begin_round(struct sv_process *process, struct sv_fault *fault, uint64_t now)
{
	const struct sv_rule *rule = &fault->rule;
	uint64_t round = rule->period ? (now - fault->start) / rule->period + 1 : 1;

	if (fault->rounds >= round || !strike(process, fault))
		return false;
	/* The rules of all processes keep one time. */
	if (!fault->rounds && !fault->is_shared) {
		fault->start = now;
		round = 1;
	}
	fault->rounds = round;
	sv_faults_count_strike(&process->faults, fault);
	sv_timeline_mark(&process->timeline, NULL, SV_MARK_FAULT, "%s", rule->text);
	return true;
}

static void blame(struct sv_process *process, const struct sv_rule *rule, struct causes *causes)
{
	process->outages.all_have_failed |= rule->kind == SV_FAULT_DEVICE_FATAL && !rule->device[0];
	for (unsigned int i = 0; i < process->device_count; i++) {
		if (!selects(rule, process->devices[i]))
			continue;
		if (rule->kind == SV_FAULT_PORT_DOWN)
			causes[i].cut = rule;
		else if (rule->kind == SV_FAULT_DEVICE_FATAL)
			causes[i].failure = rule;
		else if (rule->kind == SV_FAULT_DEVICE_REMOVAL)
			causes[i].removal = rule;
	}
}

void sv_outage_settle(struct sv_process *process)
{
	struct sv_outages *outages = &process->outages;
	struct causes causes[SV_MAX_DEVICES] = { 0 };
	uint64_t next = SV_NEVER;
	uint64_t now = sv_now();

	outages->all_have_failed = false;
	sv_for_each_fault(fault, &process->faults) {
		if (!sv_fault_is_event(fault->rule.kind))
			continue;
		if (now < fault->start) {
			next = SV_MIN(next, fault->start - now);
			continue;
		}

		bool begins = begin_round(process, fault, now);
		bool is_in_force = fault->rounds && sv_fault_is_in_force(fault, now);

		/* A spell that ended before we looked still shows, for a moment. */
		if (begins || is_in_force)
			blame(process, &fault->rule, causes);
		next = begins && !is_in_force
			       ? 0
			       : SV_MIN(next,
					sv_rule_next_change(&fault->rule, now - fault->start));
	}
	for (unsigned int i = 0; i < process->device_count; i++)
		bring_about(process->devices[i], &causes[i]);
	if (next != SV_NEVER && (!outages->next_change.running || now + next < outages->due)) {
		outages->due = now + next;
		sv_timer_start(&process->engines[0]->shard.timers, &outages->next_change, next + 1);
	}
}

void sv_outage_catch_up(struct sv_process *process)
{
	if (process->faults.kinds >> SV_FAULT_PORT_DOWN)
		sv_outage_settle(process);
}

void sv_outage_publish(struct sv_device *device)
{
	struct sv_process *process = sv_process_of(device);

	if (process->attends &&
	    sv_notice_set(&process->outages.notices[device->config.index], &device->config,
			  !device->port.active, device->removed))
		sv_count(device->first_shard, SV_COUNTER_LINK_DOWNED);
}

void sv_outage_withdraw(struct sv_process *process)
{
	for (unsigned int i = 0; i < process->device_count; i++)
		sv_notice_withdraw(&process->outages.notices[i]);
}

static void on_timer(struct sv_timer *timer)
{
	struct sv_process *process = sv_container_of(timer, struct sv_process, outages.next_change);

	sv_outage_settle(process);
	process->engines[0]->siblings_due |= sv_all_engines(process);
}

void sv_outage_init(struct sv_process *process)
{
	sv_timer_init(&process->outages.next_change, on_timer);
}
