#include "memory.h"

#include "device.h"
#include "notify.h"
#include "state.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* A cache line, which also suits atomics. */
#define ALIGNMENT 64

struct sv_region {
	LIST_ENTRY(sv_region) link;
	struct ibv_mr *mr;
	void *allocation; /* NULL if the memory is the program's */
};

struct region_request {
	void *addr;
	size_t length;
	unsigned int access;
	bool allocate;
};

static int fill_region(struct sv_region *region, struct ibv_pd *pd, struct region_request request)
{
	if (request.allocate) {
		if (!request.length)
			return sv_fail(EINVAL, "cannot allocate a region of 0 bytes");
		if (request.length > PTRDIFF_MAX ||
		    posix_memalign(&region->allocation, ALIGNMENT, request.length))
			return sv_fail(ENOMEM, "no memory for a region of %zu bytes",
				       request.length);
		request.addr = memset(region->allocation, 0, request.length);
	}
	region->mr = ibv_reg_mr(pd, request.addr, request.length, request.access);
	if (!region->mr)
		return sv_fail_call(errno, "ibv_reg_mr of %zu bytes with access %#x",
				    request.length, request.access);
	return 0;
}

static struct ibv_mr *add_region(struct sv_regions *regions, struct ibv_pd *pd,
				 struct region_request request)
{
	struct sv_region *region = calloc(1, sizeof(*region));

	if (!region) {
		sv_fail(ENOMEM, "no memory for a region");
		return NULL;
	}
	if (fill_region(region, pd, request)) {
		free(region->allocation);
		free(region);
		return NULL;
	}
	LIST_INSERT_HEAD(regions, region, link);
	return region->mr;
}

static struct ibv_mr *add_to_endpoint(struct sve_endpoint *endpoint, struct region_request request)
{
	struct ibv_mr *mr = NULL;

	sv_lock(endpoint->group);
	if (endpoint->state == SVE_STATE_CLOSED)
		sv_endpoint_refuse(endpoint, "register memory");
	else
		mr = add_region(&endpoint->regions, endpoint->qp->pd, request);
	sv_unlock(endpoint->group);
	return mr;
}

static struct ibv_mr *add_to_group(struct sve_group *group, struct ibv_context *context,
				   struct region_request request)
{
	sv_lock(group);
	const struct sv_device *device = sv_device_get(group, context);
	struct ibv_mr *mr = device ? add_region(&group->regions, device->pd, request) : NULL;
	sv_unlock(group);
	return mr;
}

struct ibv_mr *sve_register(struct sve_endpoint *endpoint, void *addr, size_t length,
			    unsigned int access)
{
	return add_to_endpoint(endpoint, (struct region_request){ addr, length, access, false });
}

struct ibv_mr *sve_alloc(struct sve_endpoint *endpoint, size_t length, unsigned int access)
{
	return add_to_endpoint(endpoint, (struct region_request){ NULL, length, access, true });
}

struct ibv_mr *sve_group_register(struct sve_group *group, struct ibv_context *device, void *addr,
				  size_t length, unsigned int access)
{
	return add_to_group(group, device, (struct region_request){ addr, length, access, false });
}

struct ibv_mr *sve_group_alloc(struct sve_group *group, struct ibv_context *device, size_t length,
			       unsigned int access)
{
	return add_to_group(group, device, (struct region_request){ NULL, length, access, true });
}

/* Changes nothing if the device refuses, as it does while a window is bound to the region. */
static int release(struct sv_region *region)
{
	int result = ibv_dereg_mr(region->mr);

	if (result)
		return sv_fail_call(sv_verb_error(result), "ibv_dereg_mr");
	LIST_REMOVE(region, link);
	free(region->allocation);
	free(region);
	return 0;
}

static int deregister(struct sve_group *group, struct sv_regions *regions, const struct ibv_mr *mr,
		      const char *owner)
{
	struct sv_region *region;

	sv_lock(group);
	LIST_FOREACH(region, regions, link) {
		if (region->mr == mr)
			break;
	}
	int result =
		region ? release(region) : sv_fail(ENOENT, "the region is not this %s's", owner);
	sv_unlock(group);
	return result;
}

int sve_deregister(struct sve_endpoint *endpoint, struct ibv_mr *mr)
{
	return deregister(endpoint->group, &endpoint->regions, mr, "endpoint");
}

int sve_group_deregister(struct sve_group *group, struct ibv_mr *mr)
{
	return deregister(group, &group->regions, mr, "group");
}

void sv_endpoint_release_regions(struct sve_endpoint *endpoint)
{
	struct sv_region *next;

	for (struct sv_region *region = LIST_FIRST(&endpoint->regions); region; region = next) {
		next = LIST_NEXT(region, link);
		if (release(region)) {
			sv_notify_failure(endpoint->group);
			LIST_REMOVE(region, link);
			LIST_INSERT_HEAD(&endpoint->group->regions, region, link);
		}
	}
}

void sv_group_release_regions(struct sve_group *group)
{
	struct sv_region *next;

	for (struct sv_region *region = LIST_FIRST(&group->regions); region; region = next) {
		next = LIST_NEXT(region, link);
		if (release(region)) {
			/* A peer could still reach the memory, so that is not freed. */
			sv_notify_failure(group);
			LIST_REMOVE(region, link);
			free(region);
		}
	}
}
