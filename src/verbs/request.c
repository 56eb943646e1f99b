#include "verbs/request.h"

#include <stdio.h>

#include "base/descriptor.h"
#include "device/ah.h"
#include "engine/tapping.h"
#include "host/report.h"
#include "ucma/listing.h"

#define ADD(report, type, record) sv_report_add(report, type, &(record), sizeof(record))
#define SET_TEXT(array, text) (void)snprintf(array, sizeof(array), "%s", text)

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
	};

	SET_TEXT(record.waiting, obstacle_of(qp));
	if (qp->error) {
		record.error_cause = qp->error->cause;
		SET_TEXT(record.error, qp->error->text);
	}
	ADD(report, SV_RECORD_QP, record);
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
	};

	ADD(report, SV_RECORD_CQ, record);
}

static void report_file(struct sv_report *report, const struct sv_file *file)
{
	sv_list_for_each(cq, &file->objects[SV_OBJECT_CQ], struct sv_cq, object.node)
		report_cq(report, cq);
	sv_list_for_each(srq, &file->objects[SV_OBJECT_SRQ], struct sv_srq, object.node) {
		const struct sv_srq_record record = { srq->object.handle,
						      sv_recv_queue_depth(&srq->queue),
						      srq->queue.max_wr, srq->limit };

		ADD(report, SV_RECORD_SRQ, record);
	}
	sv_list_for_each(mr, &file->objects[SV_OBJECT_MR], struct sv_mr, object.node) {
		const struct sv_region_record record = { mr->key.iova, mr->key.length,
							 mr->key.value,
							 mr->key.access & ~SV_ACCESS_LOCAL };

		ADD(report, SV_RECORD_REGION, record);
	}
}

static void report_cm_id(const struct sv_ucma_entry *entry, void *report)
{
	struct sv_cm_id_record record = {
		.qp_number = entry->qp_number,
		.unread_events = entry->unread_events,
	};

	SET_TEXT(record.state, entry->state);
	SET_TEXT(record.space, entry->port_space);
	SET_TEXT(record.address, entry->address);
	SET_TEXT(record.peer, entry->peer ? entry->peer : "");
	ADD(report, entry->is_listener ? SV_RECORD_LISTENER : SV_RECORD_CONNECTION, record);
}

static void report_device(struct sv_report *report, const struct sv_device *device)
{
	struct sv_device_record record = {
		.port_active = device->port.active,
		.gid = *sv_port_address(&device->port),
	};

	SET_TEXT(record.name, device->config.name);
	sv_process_count(device, record.counters);
	ADD(report, SV_RECORD_DEVICE, record);
	sv_for_each_engine(engine, sv_process_of(device))
		if (engine->device == device)
			sv_table_for_each(qp, &engine->shard.qps, struct sv_qp)
				report_qp(report, qp);
	sv_list_for_each(file, &device->files, struct sv_file, node)
		report_file(report, file);
}

static void report_status(struct sv_report *report, const struct sv_process *process)
{
	const struct sv_faults *faults = &process->faults;
	struct sv_process_record head = { .time = sv_now(), .pid = (uint32_t)getpid() };

	read_name(head.name);
	ADD(report, SV_RECORD_PROCESS, head);
	for (unsigned int i = 0; i < process->device_count; i++)
		report_device(report, process->devices[i]);
	sv_ucma_list(process, report_cm_id, report);
	for (unsigned int i = 0; i < faults->count; i++) {
		struct sv_fault_record record = { .strikes = faults->list[i].strikes };

		SET_TEXT(record.rule, faults->list[i].rule.text);
		ADD(report, SV_RECORD_FAULT, record);
	}
}

static bool has_qp(const struct sv_process *process, uint32_t number)
{
	sv_for_each_engine(engine, process)
		if (sv_qp_find(&engine->shard, number))
			return true;
	return false;
}

static void inject(struct sv_process *process, const char *text, struct sv_end_record *end)
{
	struct sv_rule rules[SV_MAX_RULES];
	struct sv_rule_error error;
	int count = sv_rules_parse(rules, SV_MAX_RULES, text, &error);

	for (int i = 0; i < count; i++) {
		uint32_t number = rules[i].qp_number;

		if (number > SV_GSI_QPN && !has_qp(process, number)) {
			(void)snprintf(end->error, sizeof(end->error),
				       "it has no QP %#x; `softverbs status` lists its QPs",
				       number);
			return;
		}
	}
	if (!sv_tapping_add_faults(process, text, &error))
		SET_TEXT(end->error, error.text);
}

void sv_request_serve(struct sv_process *process, int file)
{
	struct sv_end_record end = { .seed = process->faults.seed };
	struct sv_report report = { 0 };
	struct sv_question question;

	if (!sv_question_take(file, &question))
		return;
	if (question.type == SV_ASK_STATUS)
		report_status(&report, process);
	else if (question.type == SV_ASK_INJECT)
		inject(process, question.rules, &end);
	else
		sv_process_publish(process);
	ADD(&report, SV_RECORD_END, end);
	sv_report_deliver(&report, file);
}
