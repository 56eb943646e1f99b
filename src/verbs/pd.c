#include "verbs/pd.h"

#include <errno.h>
#include <stdlib.h>

#include "device/newer.h"
#include "engine/placement.h"

enum {
	MAPPED_FROM = 8192,
	COLOURS = 61
};

static int make_pd_view(struct ibv_context *context, const struct sv_pd *pd, struct ibv_pd **view)
{
	*view = malloc(sizeof(**view));
	if (!*view)
		return sv_refuse_errno(sv_log_of(context), ENOMEM, "allocate the PD");
	**view = (struct ibv_pd){ .context = context, .handle = pd->object.handle };
	return 0;
}

static int create(struct ibv_context *context, enum sv_object_type type, struct sv_pd **created)
{
	void *memory;
	int error = sv_create(context, type, sizeof(struct sv_pd), offsetof(struct sv_pd, object),
			      &memory);

	if (error)
		return error;

	struct sv_pd *pd = memory;

	pd->domain = pd;
	error = make_pd_view(context, pd, &pd->view);
	if (error)
		sv_pd_release(&pd->object);
	else
		*created = pd;
	return error;
}

int sv_alloc_pd(struct ibv_context *context, struct ibv_pd **view)
{
	struct sv_pd *pd;
	int error = create(context, SV_OBJECT_PD, &pd);

	if (!error)
		*view = pd->view;
	return error;
}

static int check_parent(struct ibv_context *context, const struct ibv_parent_domain_init_attr *attr)
{
	/* The last only permits what a device that needs no DMA bouncing has no use for. */
	const uint32_t known = IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS |
			       IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT |
			       SV_PARENT_DOMAIN_ALLOW_CC_UNPROTECTED_ALLOC;

	if (!attr || (attr->comp_mask & ~known))
		return sv_refuse_loudly(sv_log_of(context), SV_CAUSE_BAD_ARGUMENT,
					"attr is missing, or its comp_mask has bits beyond %#x",
					known);
	if ((attr->comp_mask & IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS) &&
	    (!attr->alloc || !attr->free))
		return sv_refuse_loudly(sv_log_of(context), SV_CAUSE_BAD_ARGUMENT,
					"the allocators need both alloc and free");
	if (!attr->td)
		return 0;
	return sv_find_member(context, SV_OBJECT_TD,
			      &sv_container_of(attr->td, struct sv_td, ibv)->object);
}

int sv_alloc_parent_domain(struct ibv_context *context,
			   const struct ibv_parent_domain_init_attr *attr, struct ibv_pd **view)
{
	struct sv_pd *base;
	struct sv_pd *parent;
	int error;

	if ((error = check_parent(context, attr)) ||
	    (error = sv_find_pd(context, attr->pd, &base)) ||
	    (error = create(context, SV_OBJECT_PARENT_DOMAIN, &parent)))
		return error;
	parent->domain = base->domain;
	parent->domain->object.users++;
	if (attr->td) {
		parent->td = sv_container_of(attr->td, struct sv_td, ibv);
		parent->td->object.users++;
	}
	if (attr->comp_mask & IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS) {
		parent->attr.alloc = attr->alloc;
		parent->attr.free = attr->free;
	}
	if (attr->comp_mask & IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT)
		parent->attr.pd_context = attr->pd_context;
	*view = parent->view;
	return 0;
}

int sv_import_pd(struct ibv_context *context, uint32_t handle, struct ibv_pd **view)
{
	struct sv_pd *pd;
	int error = sv_find_pd(context, &(struct ibv_pd){ .handle = handle }, &pd);

	return error ? error : make_pd_view(context, pd->domain, view);
}

void sv_pd_release(struct sv_object *object)
{
	struct sv_pd *pd = sv_container_of(object, struct sv_pd, object);

	if (pd->domain != pd)
		pd->domain->object.users--;
	if (pd->td)
		pd->td->object.users--;
	sv_object_remove(object);
	free(pd);
}

int sv_dealloc_pd(struct ibv_pd *view)
{
	struct sv_pd *pd;
	int error;

	if ((error = sv_find_pd(view->context, view, &pd)) ||
	    (error = sv_require_unused(&pd->object)))
		return error;
	sv_pd_release(&pd->object);
	free(view);
	return 0;
}

int sv_alloc_td(struct ibv_context *context, const struct ibv_td_init_attr *attr,
		struct ibv_td **view)
{
	struct sv_td *td;

	if (!attr || attr->comp_mask)
		return sv_refuse_loudly(sv_log_of(context), SV_CAUSE_BAD_ARGUMENT,
					"comp_mask must be 0");

	int error = sv_new_td(context, &td);

	if (error)
		return error;
	td->ibv.context = context;
	sv_placement_init(&td->placement, sv_device_of(context));
	*view = &td->ibv;
	return 0;
}

void sv_td_release(struct sv_object *object)
{
	struct sv_td *td = sv_container_of(object, struct sv_td, object);

	sv_placement_vacate(&td->placement);
	sv_object_remove(object);
	sv_object_free(object, td);
}

int sv_dealloc_td(struct ibv_td *view)
{
	struct sv_object *object = &sv_container_of(view, struct sv_td, ibv)->object;
	int error;

	if (!(error = sv_find_member(view->context, SV_OBJECT_TD, object)) &&
	    !(error = sv_require_unused(object)))
		sv_td_release(object);
	return error;
}

/*
 * malloc() would touch a page of each queue for its header. A queue starts at a line that depends
 * on its handle, or all would compete for the same few places in the cache.
 */
static bool map_buffer(struct sv_device *device, size_t size, struct sv_buffer *buffer)
{
	size_t offset = (size_t)(device->last_handle % COLOURS) * SV_CACHE_LINE;
	uint8_t *block = sv_arena_alloc(&device->arena, offset + size, &buffer->slab);

	buffer->memory = block ? block + offset : NULL;
	return block;
}

int sv_buffer_alloc(struct sv_device *device, struct sv_pd *pd, enum sv_resource_type type,
		    size_t size, struct sv_buffer *buffer)
{
	size = SV_ALIGN_UP(SV_MAX(size, 1), SV_CACHE_LINE);
	*buffer = (struct sv_buffer){ .resource_type = type };
	if (pd && pd->attr.alloc) {
		const char *verb = sv_pause_verb(device);
		void *memory =
			pd->attr.alloc(pd->view, pd->attr.pd_context, size, SV_CACHE_LINE, type);

		sv_resume_verb(device, verb);
		if (!memory)
			return sv_refuse(&device->log, SV_CAUSE_NO_MEMORY,
					 "the parent domain's allocator refused %zu bytes", size);
		if (memory != IBV_ALLOCATOR_USE_DEFAULT) { /* NOLINT(performance-no-int-to-ptr) */
			buffer->memory = memory;
			buffer->supplier = pd;
			pd->object.users++;
			return 0;
		}
	}
	if (size < MAPPED_FROM || !map_buffer(device, size, buffer))
		buffer->memory = aligned_alloc(SV_CACHE_LINE, size);
	return buffer->memory ? 0 : sv_refuse_errno(&device->log, ENOMEM, "allocate the queue");
}

void sv_buffer_free(struct sv_device *device, struct sv_buffer buffer)
{
	struct sv_pd *pd = buffer.supplier;

	if (!pd) {
		if (buffer.slab)
			sv_arena_free(&device->arena, buffer.slab, buffer.memory);
		else
			free(buffer.memory);
		return;
	}
	/* A program that closes its context over live queues may have let its allocator go too. */
	if (!pd->object.file->closing) {
		const char *verb = sv_pause_verb(device);

		pd->attr.free(pd->view, pd->attr.pd_context, buffer.memory, buffer.resource_type);
		sv_resume_verb(device, verb);
	}
	pd->object.users--;
}
