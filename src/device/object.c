#include "device/object.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>

#include "device/device.h"

#define LIMIT(field) offsetof(struct ibv_device_attr, field), #field

static const struct {
	const char *name;
	size_t limit_offset;
	const char *limit_name; /* NULL if the device advertises none. */
} types[SV_OBJECT_TYPE_COUNT] = {
	[SV_OBJECT_AH] = { "AH", LIMIT(max_ah) },
	[SV_OBJECT_QP] = { "QP", LIMIT(max_qp) },
	[SV_OBJECT_MW] = { "MW", LIMIT(max_mw) },
	[SV_OBJECT_SRQ] = { "SRQ", LIMIT(max_srq) },
	[SV_OBJECT_MR] = { "MR", LIMIT(max_mr) },
	[SV_OBJECT_CQ] = { "CQ", LIMIT(max_cq) },
	[SV_OBJECT_CHANNEL] = { .name = "completion channel" },
	[SV_OBJECT_DM] = { .name = "device memory" },
	[SV_OBJECT_XRCD] = { .name = "XRC domain" },
	[SV_OBJECT_PARENT_DOMAIN] = { .name = "parent domain" },
	[SV_OBJECT_TD] = { .name = "thread domain" },
	[SV_OBJECT_PD] = { "PD", LIMIT(max_pd) },
};

const char *sv_object_type_name(enum sv_object_type type)
{
	return types[type].name;
}

static uint32_t limit_of(const struct sv_device *device, enum sv_object_type type)
{
	const char *limits = (const char *)&device->config.device.orig_attr;

	if (!types[type].limit_name)
		return INT_MAX;
	return (uint32_t) * (const int *)(const void *)(limits + types[type].limit_offset);
}

int sv_object_add(struct sv_file *file, struct sv_object *object, enum sv_object_type type)
{
	struct sv_device *device = file->device;

	if (device->object_counts[type] >= limit_of(device, type))
		return sv_refuse(&device->log, SV_CAUSE_TOO_MANY_OBJECTS,
				 "this process already has %u, the device's %s",
				 device->object_counts[type], types[type].limit_name);
	if (sv_table_reserve(&device->objects))
		return sv_refuse_errno(&device->log, ENOMEM, "grow the table of handles");
	*object = (struct sv_object){ .file = file, .type = type };
	if (device->checker && !device->watch_creation(object))
		return sv_refuse_errno(&device->log, ENOMEM, "watch the object");
	/* Handles count up, so a stale one stays stale. */
	do
		object->handle = ++device->last_handle & INT_MAX;
	while (!object->handle || !sv_table_insert(&device->objects, object->handle, object));
	sv_list_append(&file->objects[type], &object->node);
	device->object_counts[type]++;
	return 0;
}

void sv_object_remove(struct sv_object *object)
{
	struct sv_device *device = object->file->device;

	if (object->watch)
		device->watch_removal(object);
	sv_table_remove(&device->objects, object->handle);
	sv_list_remove(&object->node);
	device->object_counts[object->type]--;
}

void sv_free_later(struct sv_device *device, void *memory)
{
	if (!device->checker) {
		free(memory);
		return;
	}

	void **oldest =
		&device->quarantine[device->quarantined++ % SV_COUNT_OF(device->quarantine)];

	free(*oldest);
	*oldest = memory;
}

static bool is_on_data_path(enum sv_object_type type)
{
	return type == SV_OBJECT_QP || type == SV_OBJECT_CQ || type == SV_OBJECT_SRQ ||
	       type == SV_OBJECT_AH;
}

void sv_object_free(struct sv_object *object, void *memory)
{
	struct sv_device *device = object->file->device;

	if (object->file->closing) {
		sv_list_append(&device->defunct_objects, &object->node);
	} else if (device->checker && is_on_data_path(object->type)) {
		object->destroyed = true;
		sv_free_later(device, memory);
	} else {
		free(memory);
		return;
	}
	object->defunct = true;
	object->file = NULL;
}

struct sv_object *sv_object_find(const struct sv_file *file, enum sv_object_type type,
				 uint32_t handle)
{
	struct sv_object *object = sv_table_find(&file->device->objects, handle);

	return object && object->file == file && object->type == type ? object : NULL;
}
