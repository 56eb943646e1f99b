#include "verbs/trace.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

#include "explain/names.h"

static void trace_creation(const struct sv_log *log, const char *verb, struct sv_object *object)
{
	if (object->type == SV_OBJECT_QP) {
		const struct sv_qp *qp = sv_container_of(object, struct sv_qp, object);

		sv_log(log, SV_LOG_TRACE, "%s: gives %s qp %#x, for %u sends and %u receives", verb,
		       sv_qp_type_name(qp->type), qp->number, qp->attr.cap.max_send_wr,
		       qp->attr.cap.max_recv_wr);
	} else if (object->type == SV_OBJECT_MR) {
		const struct sv_key *key = &sv_container_of(object, struct sv_mr, object)->key;

		sv_log(log, SV_LOG_TRACE, "%s: gives key %#x, for %" PRIu64 " bytes at %#" PRIx64,
		       verb, key->value, key->length, key->iova);
	} else {
		sv_log(log, SV_LOG_TRACE, "%s: gives %s %u", verb,
		       sv_object_type_name(object->type), object->handle);
	}
}

SV_COLD void sv_trace_result(struct sv_engine *engine, const char *verb, uint32_t last_handle,
			     int error)
{
	struct sv_device *device = engine->device;
	struct sv_object *created = device->last_handle == last_handle + 1
					    ? sv_table_find(&device->objects, device->last_handle)
					    : NULL;

	if (error)
		sv_log(&device->log, SV_LOG_TRACE, "%s: gives %s", verb, sv_errno_name(error));
	else if (created)
		trace_creation(&device->log, verb, created);
	else
		sv_log(&device->log, SV_LOG_TRACE, "%s: done", verb);
	sv_outage_catch_up(engine->process);
}

SV_COLD int sv_trace_call(struct sv_device *device, const char *verb)
{
	struct sv_engine *engine = sv_first_engine(device);

	if (!sv_device_has_hook(device, SV_HOOK_FAILURES))
		return 0;
	if (!sv_engine_enter(engine))
		return errno = sv_refuse_reentry(device, verb);

	int error = sv_injection_strike_call(device, verb);

	sv_engine_finish(engine);
	if (error)
		errno = error;
	return error;
}

static void trace_send(const struct sv_qp *qp, const char *verb, const struct ibv_send_wr *wr)
{
	unsigned int opcode = wr->opcode;
	unsigned int traits = opcode < SV_WR_OPCODE_LIMIT ? sv_wr_infos[opcode].traits : 0;
	char target[64] = "";

	/* The address comes first in both forms of a target. */
	if (traits & SV_WR_HAS_TARGET)
		(void)snprintf(target, sizeof(target), " at %#" PRIx64 " with rkey %#x",
			       wr->wr.rdma.remote_addr,
			       traits & SV_WR_IS_ATOMIC ? wr->wr.atomic.rkey : wr->wr.rdma.rkey);
	else if (qp->type == IBV_QPT_UD)
		(void)snprintf(target, sizeof(target), " to qp %#x", wr->wr.ud.remote_qpn);
	sv_log(&qp->device->log, SV_LOG_TRACE,
	       "%s: qp %#x wr %" PRIu64 ": %s of %" PRIu64 " bytes%s%s%s", verb, qp->number,
	       wr->wr_id, sv_wr_opcode_name(opcode),
	       traits & SV_WR_IS_LOCAL ? 0 : sv_sge_length(wr->sg_list, wr->num_sge), target,
	       wr->send_flags & IBV_SEND_INLINE ? ", inline" : "",
	       (wr->send_flags & IBV_SEND_SIGNALED) || qp->signal_all ? "" : ", unsignaled");
}

static const char *verb_of(const struct ibv_send_wr *wr, bool is_batch)
{
	if (!is_batch)
		return "ibv_post_send";
	if (wr && wr->opcode == IBV_WR_BIND_MW && wr->bind_mw.mw &&
	    wr->bind_mw.mw->type == IBV_MW_TYPE_1)
		return "ibv_bind_mw";
	return "ibv_wr_complete";
}

SV_COLD int sv_trace_sends(struct sv_qp *qp, const struct ibv_send_wr *list, bool is_batch)
{
	const char *verb = verb_of(list, is_batch);
	/* No more than this are looked at, so a list that is a circle ends too. */
	uint32_t most = sv_log_wants(&qp->device->log, SV_LOG_TRACE) ? qp->attr.cap.max_send_wr : 0;

	sv_timeline_post_sends(&sv_process_of(qp->device)->timeline, qp, list);
	for (; list && most; list = list->next, most--)
		trace_send(qp, verb, list);
	return sv_injection_strike_call(qp->device, verb);
}

SV_COLD int sv_trace_receives(struct sv_device *device, bool is_srq, uint32_t number,
			      const struct ibv_recv_wr *list)
{
	const char *verb = is_srq ? "ibv_post_srq_recv" : "ibv_post_recv";
	int most = sv_log_wants(&device->log, SV_LOG_TRACE)
			   ? device->config.device.orig_attr.max_qp_wr
			   : 0;

	for (; list && most; list = list->next, most--)
		sv_log(&device->log, SV_LOG_TRACE,
		       "%s: %s %#x wr %" PRIu64 ": room for %" PRIu64 " bytes", verb,
		       is_srq ? "srq" : "qp", number, list->wr_id,
		       sv_sge_length(list->sg_list, list->num_sge));
	return sv_injection_strike_call(device, verb);
}
