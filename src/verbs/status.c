#include "verbs/status.h"

#include <stdio.h>

#include "base/descriptor.h"
#include "device/ah.h"
#include "ucma/listing.h"

/* The process's name is its main thread's, and this is not that thread. */
static void read_name(char name[SV_REPORT_WORD])
{
	int fd = (int)syscall(SYS_openat, AT_FDCWD, "/proc/self/comm", O_RDONLY | O_CLOEXEC);
	ssize_t size = sv_fd_read(fd, name, SV_REPORT_WORD);

	sv_fd_close(&fd);
	if (size > 0)
		name[size - 1] = '\0';
	else
		(void)snprintf(name, SV_REPORT_WORD, "%s", program_invocation_short_name);
}

/* Only what lasts: a QP that is making progress always waits for something. */
static const char *obstacle_of(const struct sv_qp *qp)
{
	if (qp->sq.done == qp->sq.posted)
		return qp->sq.in_use && qp->sq.in_use == qp->attr.cap.max_send_wr
			       ? "a completion to be polled, with a full queue"
			       : "";
	if (qp->requester.setbacks.rnr_waited)
		return "the peer to post a receive (RNR)";
	if (qp->state == IBV_QPS_SQD)
		return "the QP to leave SQD";
	if (qp->requester.setbacks.probing || qp->requester.setbacks.retries)
		return "an ACK that is overdue";
	return "";
}

static uint32_t handle_of(const struct sv_pd *pd)
{
	return pd ? pd->domain->object.handle : 0;
}

static void report_qp(struct sv_report *report, const struct sv_qp *qp)
{
	const struct sv_recv_queue *receives = qp->srq ? &qp->srq->queue : &qp->rq;
	struct sv_qp_record record = {
		.number = qp->number,
		.type = qp->type,
		.state = qp->state,
		.is_connected = qp->type != IBV_QPT_UD && qp->attr.dest_qp_num,
		.peer_number = qp->attr.dest_qp_num,
		.peer_is_local = !sv_route_uses_network(&qp->route, qp->device),
		.peer_gid = qp->route.dgid,
		.sends = qp->sq.posted - qp->sq.done,
		.send_slots = qp->sq.in_use,
		.max_sends = qp->attr.cap.max_send_wr,
		.receives = sv_recv_queue_depth(receives),
		.max_receives = receives->max_wr,
		.send_cq = qp->send_cq ? qp->send_cq->object.handle : 0,
		.recv_cq = qp->recv_cq ? qp->recv_cq->object.handle : 0,
		.srq = qp->srq ? qp->srq->object.handle : 0,
		.retries = qp->counters.retries,
		.rnr_retries = qp->counters.rnr_retries,
		.sent_messages = qp->counters.sent_messages,
		.sent_bytes = qp->counters.sent_bytes,
		.received_messages = qp->counters.received_messages,
		.received_bytes = qp->counters.received_bytes,
		.pd = handle_of(qp->pd),
		.send_psn = qp->requester.next,
		.receive_psn = qp->responder.expected,
	};

	SV_SET_TEXT(record.waiting, obstacle_of(qp));
	if (qp->error) {
		record.error_cause = qp->error->cause;
		SV_SET_TEXT(record.error, qp->error->text);
	}
	SV_REPORT_ADD(report, SV_RECORD_QP, record);
}

static void report_cq(struct sv_report *report, const struct sv_cq *cq)
{
	/* The program acknowledges under a mutex of its own, and may acknowledge too many. */
	uint32_t acknowledged = __atomic_load_n(&cq->ibv.comp_events_completed, __ATOMIC_RELAXED);
	const struct sv_cq_record record = {
		.handle = cq->object.handle,
		.entries = sv_cq_count(cq),
		.capacity = (uint32_t)cq->ibv.cqe,
		.armed = cq->arming != SV_UNARMED,
		.overrun = sv_cq_is_overrun(cq),
		.unacknowledged =
			(uint32_t)SV_MAX((int32_t)(cq->completion_events_read - acknowledged), 0),
		.users = cq->object.users,
	};

	SV_REPORT_ADD(report, SV_RECORD_CQ, record);
}

static void report_file(struct sv_report *report, const struct sv_file *file)
{
	const struct sv_handle_record context = { (uint32_t)file->descriptor_inode,
						  file->contexts };

	SV_REPORT_ADD(report, SV_RECORD_CONTEXT, context);
	sv_list_for_each(pd, &file->objects[SV_OBJECT_PD], struct sv_object, node) {
		const struct sv_handle_record record = { pd->handle, pd->users };

		SV_REPORT_ADD(report, SV_RECORD_PD, record);
	}
	sv_list_for_each(cq, &file->objects[SV_OBJECT_CQ], struct sv_cq, object.node)
		report_cq(report, cq);
	sv_list_for_each(srq, &file->objects[SV_OBJECT_SRQ], struct sv_srq, object.node) {
		const struct sv_srq_record record = {
			srq->object.handle, sv_recv_queue_depth(&srq->queue),
			srq->queue.max_wr,  srq->limit,
			handle_of(srq->pd), srq->type
		};

		SV_REPORT_ADD(report, SV_RECORD_SRQ, record);
	}
	sv_list_for_each(mr, &file->objects[SV_OBJECT_MR], struct sv_mr, object.node) {
		const struct sv_region_record record = {
			mr->key.iova,	   mr->key.length,
			mr->key.value,	   mr->key.access & ~SV_ACCESS_LOCAL,
			mr->object.handle, handle_of(mr->key.domain)
		};

		SV_REPORT_ADD(report, SV_RECORD_REGION, record);
	}
}

static void report_device(struct sv_report *report, const struct sv_device *device)
{
	struct sv_device_record record = {
		.port_active = device->port.active,
		.gid = *sv_port_address(&device->port),
		.is_removed = device->removed,
	};

	SV_SET_TEXT(record.name, device->config.name);
	sv_totals_name(&device->config, record.totals_name);
	sv_process_count(device, record.counters);
	SV_REPORT_ADD(report, SV_RECORD_DEVICE, record);
	sv_for_each_engine(engine, sv_process_of(device))
		if (engine->device == device)
			sv_table_for_each(qp, &engine->shard.qps, struct sv_qp)
				report_qp(report, qp);
	sv_list_for_each(file, &device->files, struct sv_file, node)
		report_file(report, file);
}

static const char *state_of(const struct sv_fault *fault, uint64_t now)
{
	if (sv_fault_is_over(fault, now))
		return "expired";
	return sv_fault_is_in_force(fault, now) ? "active" : "waiting";
}

void sv_status_report_faults(struct sv_report *report, const struct sv_faults *faults)
{
	uint64_t now = sv_now();

	for (uint32_t rest = faults->places; rest;) {
		const struct sv_fault *first = &faults->list[__builtin_ctz(rest)];

		sv_for_each_fault_in(fault, faults, rest)
			if (fault->number < first->number)
				first = fault;
		rest &= ~(1U << (first - faults->list));

		struct sv_fault_record record = { .strikes = first->strikes,
						  .number = first->number,
						  .is_shared = first->is_shared };

		SV_SET_TEXT(record.rule, first->rule.text);
		SV_SET_TEXT(record.state, state_of(first, now));
		SV_REPORT_ADD(report, SV_RECORD_FAULT, record);
	}
}

void sv_status_report(struct sv_report *report, const struct sv_process *process)
{
	struct sv_process_record head = { .time = sv_now(), .pid = (uint32_t)getpid() };

	read_name(head.name);
	SV_REPORT_ADD(report, SV_RECORD_PROCESS, head);
	for (unsigned int i = 0; i < process->device_count; i++)
		report_device(report, process->devices[i]);
	sv_ucma_list(process, report);
	sv_status_report_faults(report, &process->faults);
}
