#include "verbs/handle.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

int sv_find(struct ibv_context *context, enum sv_object_type type, const uint32_t *handle,
	    struct sv_object **found)
{
	int error = sv_require_open(context);

	if (error)
		return error;
	if (!handle)
		return sv_refuse_loudly(sv_log_of(context), SV_CAUSE_BAD_OBJECT, "the %s is NULL",
					sv_object_type_name(type));
	*found = sv_object_find(sv_context_of(context)->file, type, *handle);
	if (!*found)
		return sv_refuse_loudly(sv_log_of(context), SV_CAUSE_BAD_HANDLE,
					"this context has no %s with handle %u",
					sv_object_type_name(type), *handle);
	return 0;
}

int sv_find_pd(struct ibv_context *context, const struct ibv_pd *pd, struct sv_pd **found)
{
	const struct sv_file *file = sv_context_of(context)->file;
	struct sv_object *object =
		pd && file ? sv_object_find(file, SV_OBJECT_PARENT_DOMAIN, pd->handle) : NULL;
	int error = object ? 0 : sv_find(context, SV_OBJECT_PD, pd ? &pd->handle : NULL, &object);

	if (!error)
		*found = sv_container_of(object, struct sv_pd, object);
	return error;
}

int sv_find_member(struct ibv_context *context, enum sv_object_type type,
		   const struct sv_object *object)
{
	sv_list_for_each(member, &sv_context_of(context)->file->objects[type], struct sv_object,
			 node)
		if (member == object)
			return 0;
	return sv_refuse_loudly(sv_log_of(context), SV_CAUSE_BAD_OBJECT,
				"the %s is not one of this context", sv_object_type_name(type));
}

int sv_require_unused(const struct sv_object *object)
{
	if (!object->users)
		return 0;
	return sv_refuse(&object->file->device->log, SV_CAUSE_IN_USE,
			 "%s %u is still used by %u other object%s",
			 sv_object_type_name(object->type), object->handle, object->users,
			 object->users == 1 ? "" : "s");
}

int sv_require_within(struct sv_device *device, const char *name, uint64_t value,
		      const char *limit_name, uint64_t limit)
{
	if (value <= limit)
		return 0;
	return sv_refuse(&device->log, SV_CAUSE_OVER_LIMIT,
			 "%s is %" PRIu64 ", and the device's %s is %" PRIu64, name, value,
			 limit_name, limit);
}

int sv_create(struct ibv_context *context, enum sv_object_type type, size_t size, size_t offset,
	      void **created)
{
	int error = sv_require_open(context);

	if (error)
		return error;

	char *memory = calloc(1, size);

	if (!memory)
		return sv_refuse_errno(sv_log_of(context), ENOMEM, "allocate the object");
	error = sv_object_add(sv_context_of(context)->file, (void *)(memory + offset), type);
	if (error)
		free(memory);
	else
		*created = memory;
	return error;
}
