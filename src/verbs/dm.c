#include "verbs/dm.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

/* NICs copy in words of this size. */
enum {
	COPY_UNIT = 4,
	MAX_LOG_ALIGNMENT = 20
};

static int make_view(struct ibv_context *context, const struct sv_dm *dm, struct ibv_dm **view)
{
	*view = malloc(sizeof(**view));
	if (!*view)
		return sv_refuse_errno(sv_log_of(context), ENOMEM, "allocate device memory");
	**view = (struct ibv_dm){
		.context = context,
		.comp_mask = IBV_DM_MASK_HANDLE,
		.handle = dm->object.handle,
	};
	return 0;
}

static int check_request(struct sv_device *device, const struct ibv_alloc_dm_attr *attr)
{
	uint64_t size = device->config.device.max_dm_size;

	if (!size)
		return sv_refuse(&device->log, SV_CAUSE_UNSUPPORTED,
				 "the device has no memory of its own");
	if (!attr || attr->comp_mask || !attr->length || attr->log_align_req > MAX_LOG_ALIGNMENT)
		return sv_refuse_loudly(
			&device->log, SV_CAUSE_BAD_ARGUMENT,
			"it needs a length, a comp_mask of 0 and a log_align_req of at most %d",
			MAX_LOG_ALIGNMENT);
	if (attr->length <= size && attr->length > size - device->device_memory_used)
		return sv_refuse(&device->log, SV_CAUSE_TOO_MANY_OBJECTS,
				 "only %" PRIu64 " bytes of the device's max_dm_size are free",
				 size - device->device_memory_used);
	return sv_require_within(device, "length", attr->length, "max_dm_size", size);
}

int sv_alloc_dm(struct ibv_context *context, const struct ibv_alloc_dm_attr *attr,
		struct ibv_dm **view)
{
	struct sv_device *device = sv_device_of(context);
	struct sv_dm *dm;
	int error;

	if ((error = check_request(device, attr)) || (error = sv_new_dm(context, &dm)))
		return error;

	size_t alignment = SV_MAX((size_t)1 << attr->log_align_req, SV_CACHE_LINE);

	dm->length = attr->length;
	device->device_memory_used += dm->length;
	dm->memory = aligned_alloc(alignment, SV_ALIGN_UP(dm->length, alignment));
	error = dm->memory ? make_view(context, dm, view)
			   : sv_refuse_errno(&device->log, ENOMEM, "allocate device memory");
	if (error)
		sv_dm_release(&dm->object);
	else
		memset(dm->memory,
		       sv_has_quirk(&device->config, SV_QUIRK_DEVICE_MEMORY_GARBAGE) ? SV_GARBAGE
										     : 0,
		       dm->length);
	return error;
}

int sv_import_dm(struct ibv_context *context, uint32_t handle, struct ibv_dm **view)
{
	struct sv_dm *dm;
	int error = sv_find_dm(context, &(struct ibv_dm){ .handle = handle }, &dm);

	return error ? error : make_view(context, dm, view);
}

void sv_dm_release(struct sv_object *object)
{
	struct sv_dm *dm = sv_container_of(object, struct sv_dm, object);

	object->file->device->device_memory_used -= dm->length;
	sv_object_remove(object);
	free(dm->memory);
	free(dm);
}

int sv_free_dm(struct ibv_dm *view)
{
	struct sv_dm *dm;
	int error;

	if ((error = sv_find_dm(view->context, view, &dm)) ||
	    (error = sv_require_unused(&dm->object)))
		return error;
	sv_dm_release(&dm->object);
	free(view);
	return 0;
}

static int locate(struct ibv_dm *view, uint64_t offset, size_t length, uint8_t **memory)
{
	struct sv_dm *dm;
	int error = sv_find_dm(view->context, view, &dm);

	if (error)
		return error;
	if (offset > dm->length || length > dm->length - offset)
		return sv_refuse_loudly(sv_log_of(view->context), SV_CAUSE_BAD_RANGE,
					"%zu bytes at offset %" PRIu64
					" do not fit %zu bytes of device memory",
					length, offset, dm->length);
	if (offset % COPY_UNIT || length % COPY_UNIT)
		return sv_refuse_loudly(sv_log_of(view->context), SV_CAUSE_BAD_ARGUMENT,
					"offset %" PRIu64 " and length %zu must be multiples of %d",
					offset, length, COPY_UNIT);
	*memory = dm->memory + offset;
	return 0;
}

int sv_copy_to_dm(struct ibv_dm *view, uint64_t offset, const void *from, size_t length)
{
	uint8_t *memory;
	int error = locate(view, offset, length, &memory);

	if (!error && length)
		memcpy(memory, from, length);
	return error;
}

int sv_copy_from_dm(void *to, struct ibv_dm *view, uint64_t offset, size_t length)
{
	uint8_t *memory;
	int error = locate(view, offset, length, &memory);

	if (!error && length)
		memcpy(to, memory, length);
	return error;
}
