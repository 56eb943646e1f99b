#include "cli/status_json.h"

#include <string.h>

#include "base/clock.h"
#include "cli/text.h"
#include "explain/names.h"
#include "packet/route.h"

#define TEXT_OF(array) sv_text_json(array, sizeof(array))

static void set_number(json_t *object, const char *key, uint64_t value)
{
	json_object_set_new(object, key, json_integer((json_int_t)SV_MIN(value, INT64_MAX)));
}

/* Copies a field of a record under its own name. */
#define COPY_NUMBER(object, record, field) set_number(object, #field, (record)->field)

static void set_handle(json_t *object, const char *key, uint32_t handle)
{
	json_object_set_new(object, key, handle ? json_integer(handle) : json_null());
}

static json_t *address_of(const union ibv_gid *gid)
{
	struct sv_gid_text text;

	return json_string(sv_gid_text(gid, &text));
}

static void describe_process(json_t *process, const struct sv_process_record *record)
{
	if (json_is_null(json_object_get(process, "pid")))
		set_number(process, "pid_in_its_namespace", record->pid);
	json_object_set_new(process, "name", TEXT_OF(record->name));
	json_object_set_new(process, "time", json_real((double)record->time / SV_SECOND));
}

static json_t *describe_device(const union sv_any_record *record)
{
	const struct sv_device_record *device = &record->device;
	json_t *counters = json_object();

	for (enum sv_counter counter = 0; counter < SV_COUNTER_COUNT; counter++)
		set_number(counters, sv_counter_name(counter), device->counters[counter]);
	return json_pack("{s:o, s:o, s:s, s:o}", "device", TEXT_OF(device->name), "address",
			 address_of(&device->gid), "port",
			 device->is_removed    ? "REMOVED"
			 : device->port_active ? "ACTIVE"
					       : "DOWN",
			 "counters", counters);
}

static json_t *describe_qp(const union sv_any_record *record)
{
	const struct sv_qp_record *qp = &record->qp;
	json_t *object = json_pack("{s:i, s:s, s:s, s:n, s:n, s:n}", "qp_num", (int)qp->number,
				   "type", sv_qp_type_name(qp->type), "state",
				   sv_qp_state_name(qp->state), "peer", "waiting", "last_error");

	if (qp->is_connected)
		json_object_set_new(object, "peer",
				    json_pack("{s:i, s:o, s:s}", "qp_num", (int)qp->peer_number,
					      "address", address_of(&qp->peer_gid), "link",
					      qp->peer_is_local ? "shm" : "udp"));
	if (qp->waiting[0])
		json_object_set_new(object, "waiting", TEXT_OF(qp->waiting));
	if (qp->error_cause)
		json_object_set_new(object, "last_error",
				    json_pack("{s:s, s:o}", "cause",
					      sv_cause_info(qp->error_cause)->name, "text",
					      TEXT_OF(qp->error)));
	COPY_NUMBER(object, qp, sends);
	COPY_NUMBER(object, qp, send_slots);
	COPY_NUMBER(object, qp, max_sends);
	COPY_NUMBER(object, qp, receives);
	COPY_NUMBER(object, qp, max_receives);
	set_handle(object, "send_cq", qp->send_cq);
	set_handle(object, "recv_cq", qp->recv_cq);
	set_handle(object, "srq", qp->srq);
	COPY_NUMBER(object, qp, retries);
	COPY_NUMBER(object, qp, rnr_retries);
	COPY_NUMBER(object, qp, sent_messages);
	COPY_NUMBER(object, qp, sent_bytes);
	COPY_NUMBER(object, qp, received_messages);
	COPY_NUMBER(object, qp, received_bytes);
	return object;
}

static json_t *describe_cq(const union sv_any_record *record)
{
	const struct sv_cq_record *cq = &record->cq;

	return json_pack("{s:i, s:i, s:i, s:b, s:b, s:i}", "handle", (int)cq->handle, "entries",
			 (int)cq->entries, "capacity", (int)cq->capacity, "armed", (int)cq->armed,
			 "overrun", (int)cq->overrun, "unacknowledged_events",
			 (int)cq->unacknowledged);
}

static json_t *describe_srq(const union sv_any_record *record)
{
	json_t *object = json_object();

	COPY_NUMBER(object, &record->srq, handle);
	COPY_NUMBER(object, &record->srq, receives);
	COPY_NUMBER(object, &record->srq, max_receives);
	COPY_NUMBER(object, &record->srq, limit);
	return object;
}

static json_t *describe_region(const union sv_any_record *record)
{
	json_t *object = json_object();
	struct sv_names names;

	COPY_NUMBER(object, &record->region, key);
	/* As text, since a reader may keep only 53 bits of a number. */
	json_object_set_new(object, "address",
			    json_sprintf("%#llx", (unsigned long long)record->region.address));
	COPY_NUMBER(object, &record->region, length);
	json_object_set_new(object, "access",
			    json_string(sv_access_names(record->region.access, &names)));
	return object;
}

static json_t *describe_listener(const union sv_any_record *record)
{
	const struct sv_cm_id_record *id = &record->id;

	return json_pack("{s:o, s:o, s:i}", "address", TEXT_OF(id->address), "port_space",
			 TEXT_OF(id->space), "unread_events", (int)id->unread_events);
}

static json_t *describe_connection(const union sv_any_record *record)
{
	const struct sv_cm_id_record *id = &record->id;
	json_t *object = describe_listener(record);

	json_object_set_new(object, "state", TEXT_OF(id->state));
	json_object_set_new(object, "peer", id->peer[0] ? TEXT_OF(id->peer) : json_null());
	set_handle(object, "qp_num", id->qp_number);
	return object;
}

static json_t *describe_fault(const union sv_any_record *record)
{
	const struct sv_fault_record *fault = &record->fault;
	json_t *object = json_pack("{s:o, s:o, s:b}", "rule", TEXT_OF(fault->rule), "state",
				   TEXT_OF(fault->state), "all", (int)fault->is_shared);

	COPY_NUMBER(object, fault, number);
	COPY_NUMBER(object, fault, strikes);
	return object;
}

static const struct {
	const char *key;
	json_t *(*describe)(const union sv_any_record *record);
} lists[SV_RECORD_END] = {
	[SV_RECORD_QP] = { "qps", describe_qp },
	[SV_RECORD_CQ] = { "cqs", describe_cq },
	[SV_RECORD_SRQ] = { "srqs", describe_srq },
	[SV_RECORD_REGION] = { "regions", describe_region },
	[SV_RECORD_LISTENER] = { "listeners", describe_listener },
	[SV_RECORD_CONNECTION] = { "connections", describe_connection },
	[SV_RECORD_FAULT] = { "faults", describe_fault },
	[SV_RECORD_DEVICE] = { "devices", describe_device },
};

static void add_record(json_t *process, enum sv_record_type type, const union sv_any_record *record)
{
	const json_t *devices = json_object_get(process, "devices");
	json_t *device = json_array_get(devices, json_array_size(devices) - 1);
	json_t *object = lists[type].describe(record);

	if (type <= SV_RECORD_REGION)
		json_object_set(object, "device", json_object_get(device, "device"));
	json_array_append_new(json_object_get(process, lists[type].key), object);
}

static json_t *describe(const struct sv_surveyed *surveyed)
{
	static const char *const states[] = { [SV_ANSWERED] = "running",
					      [SV_STOPPED] = "stopped",
					      [SV_UNRESPONSIVE] = "unresponsive" };
	char name[SV_REPORT_WORD] = "";
	char state;
	union sv_any_record record;
	enum sv_record_type type;
	size_t offset = 0;

	sv_process_describe(surveyed->pid, name, &state);

	json_t *process = json_pack("{s:o, s:o, s:s}", "pid",
				    surveyed->pid ? json_integer(surveyed->pid) : json_null(),
				    "name", TEXT_OF(name), "state", states[surveyed->presence]);

	for (type = SV_RECORD_QP; type < SV_RECORD_END; type++)
		json_object_set_new(process, lists[type].key, json_array());
	while ((type = sv_report_next(&surveyed->report, &offset, &record, sizeof(record)))) {
		if (type == SV_RECORD_PROCESS)
			describe_process(process, &record.process);
		else if (type < SV_RECORD_END)
			add_record(process, type, &record);
	}
	/* The process itself has the first device's keys. */
	json_object_update(process, json_array_get(json_object_get(process, "devices"), 0));
	return process;
}

/* The element with the same `key` as `model`. The search starts where it is likely to be. */
static const json_t *find_alike(const json_t *array, const json_t *model, const char *key,
				size_t *hint)
{
	size_t count = json_array_size(array);

	for (size_t i = 0; i < count; i++) {
		const json_t *element = json_array_get(array, (*hint + i) % count);

		if (json_equal(json_object_get(element, key), json_object_get(model, key))) {
			*hint += i + 1;
			return element;
		}
	}
	return NULL;
}

static double growth(const json_t *now, const json_t *before, const char *key)
{
	return json_number_value(json_object_get(now, key)) -
	       json_number_value(json_object_get(before, key));
}

static void add_rates(json_t *process, const json_t *before)
{
	static const char *const totals[] = { "sent_messages", "sent_bytes", "received_messages",
					      "received_bytes" };
	double seconds = json_object_get(before, "time") ? growth(process, before, "time") : 0;
	size_t hint = 0;
	size_t index;
	json_t *qp;

	json_array_foreach(json_object_get(process, "qps"), index, qp)
	{
		const json_t *old = find_alike(json_object_get(before, "qps"), qp, "qp_num", &hint);
		json_t *rates = json_object();

		for (size_t i = 0; i < SV_COUNT_OF(totals); i++) {
			double rate = seconds > 0 ? growth(qp, old, totals[i]) / seconds : 0;

			set_number(rates, totals[i], rate > 0 ? (uint64_t)(rate + 0.5) : 0);
		}
		json_object_set_new(qp, "per_second", rates);
	}
}

json_t *sv_status_document(const struct sv_survey *survey, const json_t *earlier)
{
	json_t *processes = json_array();
	size_t hint = 0;

	for (size_t i = 0; i < survey->count; i++) {
		if (survey->processes[i].presence == SV_GONE)
			continue;

		json_t *process = describe(&survey->processes[i]);

		add_rates(process,
			  find_alike(json_object_get(earlier, "processes"), process, "pid", &hint));
		json_array_append_new(processes, process);
	}
	return json_pack("{s:o}", "processes", processes);
}
