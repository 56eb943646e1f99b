#include "engine/injection.h"

#include <errno.h>
#include <inttypes.h>

#include "engine/engine.h"
#include "explain/names.h"
#include "transport/state.h"

struct sv_reason sv_injection_reason(const struct sv_rule *rule)
{
	struct sv_reason reason;

	sv_reason_set(&reason, SV_CAUSE_INJECTED, "by the fault %s", rule->text);
	return reason;
}

/* `target` is `device`, or NULL if the call concerns none. */
static int strike_call(struct sv_device *device, const struct sv_device *target, const char *name)
{
	struct sv_process *process = sv_process_of(device);
	struct sv_faults *faults = &process->faults;

	if (!sv_faults_fail_calls(faults) && !process->fails_call)
		return 0;

	const struct sv_failable *call = sv_failable_find(name);

	if (!call)
		return 0;
	if (call->is_common)
		target = NULL;
	if ((target ? target->failed : process->outages.all_have_failed) && !call->cleans_up)
		return sv_explain(&device->log, SV_LOG_INFO, SV_CAUSE_DEVICE_FAILED,
				  "%s: the device has %s", name,
				  device->removed ? "been removed" : "failed");
	if (process->fails_call && !call->cleans_up && !call->moves_data &&
	    process->fails_call(device, name))
		return ENOMEM;

	const struct sv_candidate candidate = { .tally = &process->calls,
						.device = target ? target->config.name : NULL,
						.call = call };
	const struct sv_fault *fault = sv_faults_strike_call(faults, &candidate, sv_now());

	if (!fault)
		return 0;
	sv_explain(&device->log, SV_LOG_WARN, SV_CAUSE_INJECTED, "%s: fails with %s, %s", name,
		   sv_errno_name(fault->rule.error), sv_injection_reason(&fault->rule).text);
	sv_timeline_mark(&process->timeline, NULL, SV_MARK_FAULT, "%s", fault->rule.text);
	return fault->rule.error;
}

int sv_injection_strike_call(struct sv_device *device, const char *name)
{
	return strike_call(device, device, name);
}

int sv_injection_strike_common_call(struct sv_process *process, const char *name)
{
	return strike_call(process->devices[0], NULL, name);
}

static void strike_completion(struct sv_engine *engine, struct sv_qp *qp, struct ibv_wc *wc)
{
	struct sv_flow *flow = sv_tap_flow(&engine->tap, qp);
	bool is_receive = wc->opcode & IBV_WC_RECV;

	if (!flow)
		return;

	const struct sv_candidate candidate = { .tally = &flow->tally,
						.device = qp->device->config.name,
						.peer = &qp->route.dgid,
						.is_passive = is_receive };
	const struct sv_fault *fault =
		sv_faults_strike_completion(engine->tap.faults, &candidate, sv_now());

	if (!fault)
		return;

	const struct sv_reason reason = sv_injection_reason(&fault->rule);

	sv_timeline_mark(engine->tap.timeline, qp, SV_MARK_FAULT, "%s", fault->rule.text);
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
	if (qp)
		sv_timeline_complete(engine->tap.timeline, qp, wc);
	sv_log(&device->log, SV_LOG_TRACE, "qp %#x wr %" PRIu64 ": completes with %s%s, %u bytes",
	       wc->qp_num, wc->wr_id, sv_wc_status_name(wc->status),
	       wc->opcode & IBV_WC_RECV ? ", received" : "", wc->byte_len);
}

static void watch_qp(struct sv_qp *qp, enum sv_qp_news news)
{
	sv_timeline_mark_news(&sv_process_of(qp->device)->timeline, qp, news);
}

void sv_injection_init(struct sv_process *process)
{
	process->faults.log = &process->devices[0]->log;
	for (unsigned int i = 0; i < process->device_count; i++) {
		struct sv_device *device = process->devices[i];

		device->watch_completion = watch_completion;
		device->watch_qp = device->config.timeline[0] ? watch_qp : NULL;
	}
}
