#include "check/check.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "check/cq_size.h"
#include "check/landings.h"
#include "check/regions.h"
#include "check/wakeup.h"
#include "explain/journal.h"

#define for_each_object(item, file, type, list) \
	sv_list_for_each(item, &(file)->objects[list], type, object.node)

struct sv_origin sv_check_caller(const struct sv_device *device)
{
	struct sv_origin origin = { NULL };

	if (device->checker)
		sv_origin_take(&device->checker->reporter.symbols, &origin);
	return origin;
}

int sv_check_name_requests(struct sv_object *queue, sv_request_context_fn *context_of,
			   void *library_queue)
{
	struct sv_queue_watch *watch = queue->watch;

	if (watch) {
		watch->context_of = context_of;
		watch->library_queue = library_queue;
	}
	return 0;
}

const char *sv_request_name(const struct sv_object *queue, uint64_t wr_id,
			    struct sv_request_name *name)
{
	const struct sv_queue_watch *watch = queue->watch;
	void *context;

	if (watch && watch->context_of && watch->context_of(watch->library_queue, wr_id, &context))
		(void)snprintf(name->text, sizeof(name->text), "request %#" PRIxPTR,
			       (uintptr_t)context);
	else
		(void)snprintf(name->text, sizeof(name->text), "wr %" PRIu64, wr_id);
	return name->text;
}

bool sv_check_fails_call(struct sv_device *device, const char *name)
{
	return sv_journal_fails_call(
		&device->log, name,
		sv_origin_text(&device->checker->reporter.symbols, sv_check_caller(device)));
}

static bool watch_creation(struct sv_object *object)
{
	object->origin = sv_check_caller(object->file->device);
	if (object->type == SV_OBJECT_QP || object->type == SV_OBJECT_SRQ)
		object->watch = calloc(1, sizeof(struct sv_queue_watch));
	else if (object->type == SV_OBJECT_CQ)
		object->watch = sv_wakeup_watch(sv_container_of(object, struct sv_cq, object));
	else if (object->type == SV_OBJECT_CHANNEL)
		object->watch =
			sv_wakeup_watch_channel(sv_container_of(object, struct sv_channel, object));
	else if (object->type == SV_OBJECT_MR)
		object->watch = sv_region_watch(sv_container_of(object, struct sv_mr, object));
	else
		return true;
	return object->watch;
}

static void watch_removal(struct sv_object *object)
{
	if (object->type == SV_OBJECT_MR) {
		sv_region_forget(sv_container_of(object, struct sv_mr, object));
	} else if (object->type == SV_OBJECT_CQ) {
		sv_check_polling(sv_container_of(object, struct sv_cq, object));
	} else if (object->type == SV_OBJECT_CHANNEL) {
		sv_check_woken(sv_container_of(object, struct sv_channel, object));
	} else {
		sv_check_uncount(object);
		free(((struct sv_queue_watch *)object->watch)->receives.list);
	}
	free(object->watch);
	object->watch = NULL;
}

int sv_check_refuse_destroyed(struct sv_device *device, const struct sv_object *object)
{
	sv_check_report(
		device, SV_FINDING_USE_AFTER_DESTROY,
		SV_SITES({ "used", sv_check_caller(device) }, { "created", object->origin }),
		"the %s has been destroyed", sv_object_type_name(object->type));
	return EINVAL;
}

int sv_check_start(struct sv_device *const *devices, unsigned int count)
{
	struct sv_checker *checker = calloc(1, sizeof(*checker));

	if (!checker)
		return ENOMEM;
	sv_reporter_init(&checker->reporter);
	sv_list_init(&checker->witnessed);
	sv_list_init(&checker->landings);
	sv_list_init(&checker->unnoticed);
	for (unsigned int i = 0; i < count; i++) {
		devices[i]->checker = checker;
		devices[i]->watch_creation = watch_creation;
		devices[i]->watch_removal = watch_removal;
	}
	return 0;
}

void sv_check_forked(struct sv_checker *checker)
{
	sv_reporter_forked(&checker->reporter);
	sv_regions_dismiss_witnesses(checker);
	sv_check_forget_landings(checker, NULL);
	checker->forked = true;
}

static void check_events(const struct sv_object *object, uint32_t number, uint32_t read,
			 uint32_t acknowledged, const char *kind)
{
	/* Some programs acknowledge more than they have read. */
	if ((int32_t)(read - acknowledged) > 0)
		sv_check_report(
			object->file->device, SV_FINDING_UNACKED_EVENTS,
			SV_SITES(sv_creation_of(object)),
			object->type == SV_OBJECT_QP
				? "qp %#x has unacknowledged %s events (%u) as its context closes"
			: object->type == SV_OBJECT_CQ
				? "cq %u has unacknowledged %s events (%u) as its context closes"
				: "srq %u has unacknowledged %s events (%u) as its context closes",
			number, kind, read - acknowledged);
}

static void check_all_events(const struct sv_file *file)
{
	for_each_object(qp, file, struct sv_qp, SV_OBJECT_QP)
		check_events(&qp->object, qp->number, qp->events_read, qp->ibv.events_completed,
			     "asynchronous");
	for_each_object(srq, file, struct sv_srq, SV_OBJECT_SRQ)
		check_events(&srq->object, srq->object.handle, srq->events_read,
			     srq->ibv.events_completed, "asynchronous");
	for_each_object(cq, file, struct sv_cq, SV_OBJECT_CQ) {
		check_events(&cq->object, cq->object.handle, cq->completion_events_read,
			     cq->ibv.comp_events_completed, "completion");
		check_events(&cq->object, cq->object.handle, cq->async_events_read,
			     cq->ibv.async_events_completed, "asynchronous");
	}
}

static void report_leak(const struct sv_object *first, unsigned int count)
{
	const char *type = sv_object_type_name(first->type);

	if (count == 1)
		sv_check_report(first->file->device, SV_FINDING_LEAK,
				SV_SITES(sv_creation_of(first)),
				"leak: one %s outlives its context", type);
	else
		sv_check_report(first->file->device, SV_FINDING_LEAK,
				SV_SITES(sv_creation_of(first)),
				"leak: %u of type %s outlive their context", count, type);
}

/* One line stands for a run of objects that were created at one place. */
static void check_leaks(const struct sv_list *objects)
{
	const struct sv_object *first = NULL;
	unsigned int count = 0;

	sv_list_for_each(object, objects, struct sv_object, node) {
		if (first && memcmp(&first->origin, &object->origin, sizeof(object->origin)) != 0) {
			report_leak(first, count);
			count = 0;
		}
		if (!count++)
			first = object;
	}
	if (first)
		report_leak(first, count);
}

static void check_all_mappings(const struct sv_file *file)
{
	if (file->device->checker->forked)
		return;
	for_each_object(mr, file, struct sv_mr, SV_OBJECT_MR)
		sv_check_mapping(mr);
}

void sv_check_close(const struct sv_file *file)
{
	check_all_mappings(file);
	check_all_events(file);
	for (unsigned int type = 0; type < SV_OBJECT_TYPE_COUNT; type++)
		check_leaks(&file->objects[type]);
}

bool sv_check_exit(struct sv_device *device)
{
	sv_list_for_each(file, &device->files, struct sv_file, node)
		check_all_mappings(file);
	return device->checker->reporter.errors;
}
