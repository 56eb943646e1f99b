/* Control verbs find their objects by handle, as the kernel does, and never trust the pointer. */
#ifndef SV_VERBS_HANDLE_H
#define SV_VERBS_HANDLE_H

#include "config/leniency.h"
#include "device/ah.h"
#include "device/qp.h"
#include "verbs/context.h"

/* `handle` points into the program's struct, or is NULL if it passed none. */
int sv_find(struct ibv_context *context, enum sv_object_type type, const uint32_t *handle,
	    struct sv_object **found);
/* Also takes a parent domain. */
int sv_find_pd(struct ibv_context *context, const struct ibv_pd *pd, struct sv_pd **found);

/* For the structs that have no handle field. */
int sv_find_member(struct ibv_context *context, enum sv_object_type type,
		   const struct sv_object *object);

int sv_require_unused(const struct sv_object *object);
/* Refuses a value above the device's limit of that name. */
int sv_require_within(struct sv_device *device, const char *name, uint64_t value,
		      const char *limit_name, uint64_t limit);

/* Allocates a zeroed object with its sv_object at `offset`, and gives it a handle. */
int sv_create(struct ibv_context *context, enum sv_object_type type, size_t size, size_t offset,
	      void **created);

#define SV_DEFINE_CREATE(name, TYPE)                                                             \
	static inline int sv_new_##name(struct ibv_context *context, struct sv_##name **created) \
	{                                                                                        \
		void *memory = NULL;                                                             \
		int error = sv_create(context, SV_OBJECT_##TYPE, sizeof(**created),              \
				      offsetof(struct sv_##name, object), &memory);              \
		*created = memory;                                                               \
		return error;                                                                    \
	}

#define SV_DEFINE_FIND(name, TYPE)                                                                \
	static inline int sv_find_##name(struct ibv_context *context,                             \
					 const struct ibv_##name *view, struct sv_##name **found) \
	{                                                                                         \
		struct sv_object *object;                                                         \
		int error =                                                                       \
			sv_find(context, SV_OBJECT_##TYPE, view ? &view->handle : NULL, &object); \
		if (!error)                                                                       \
			*found = sv_container_of(object, struct sv_##name, object);               \
		return error;                                                                     \
	}

SV_DEFINE_FIND(ah, AH)
SV_DEFINE_FIND(cq, CQ)
SV_DEFINE_FIND(dm, DM)
SV_DEFINE_FIND(mr, MR)
SV_DEFINE_FIND(mw, MW)
SV_DEFINE_FIND(qp, QP)
SV_DEFINE_FIND(srq, SRQ)
SV_DEFINE_CREATE(ah, AH)
SV_DEFINE_CREATE(channel, CHANNEL)
SV_DEFINE_CREATE(cq, CQ)
SV_DEFINE_CREATE(dm, DM)
SV_DEFINE_CREATE(mr, MR)
SV_DEFINE_CREATE(mw, MW)
SV_DEFINE_CREATE(srq, SRQ)
SV_DEFINE_CREATE(td, TD)
SV_DEFINE_CREATE(xrcd, XRCD)
#undef SV_DEFINE_FIND
#undef SV_DEFINE_CREATE

/* Queues are sized in powers of two, as on NICs, and the program is told what it got. */
static inline uint32_t sv_power_of_two(uint32_t least)
{
	return least <= 1 ? 1 : 1U << (32 - __builtin_clz(least - 1));
}

static inline uint32_t sv_granted_depth(const struct sv_device *device, uint32_t asked)
{
	return sv_is_lenient(&device->config, SV_LENIENCY_ROUNDED_DEPTHS) ? sv_power_of_two(asked)
									  : asked;
}

static inline uint32_t sv_granted_sges(const struct sv_device *device, uint32_t asked)
{
	return SV_MAX(asked, (uint32_t)sv_is_lenient(&device->config, SV_LENIENCY_SPARE_SGES));
}

#endif
