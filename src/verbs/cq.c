#include "verbs/cq.h"

#include <stdlib.h>

#include "check/cq_size.h"
#include "engine/placement.h"
#include "verbs/event.h"
#include "verbs/pd.h"

enum {
	TIMESTAMPS =
		IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK,
	KNOWN_FLAGS = IBV_CREATE_CQ_ATTR_SINGLE_THREADED | IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN,
	KNOWN_MASK = IBV_CQ_INIT_ATTR_MASK_FLAGS | IBV_CQ_INIT_ATTR_MASK_PD,
};

static int check_size(struct sv_device *device, int entries)
{
	if (entries < 1)
		return sv_refuse_loudly(&device->log, SV_CAUSE_BAD_ARGUMENT,
					"cqe is %d, and must be at least 1", entries);
	return sv_require_within(device, "cqe", (uint64_t)entries, "max_cqe",
				 (uint64_t)device->config.device.orig_attr.max_cqe);
}

static uint32_t capacity_for(const struct sv_device *device, uint32_t entries)
{
	return SV_MIN(sv_granted_depth(device, entries + 1) - 1,
		      (uint32_t)device->config.device.orig_attr.max_cqe);
}

static uint32_t flags_of(const struct ibv_cq_init_attr_ex *attr)
{
	return attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS ? attr->flags : 0;
}

static int check_attributes(struct ibv_context *context, const struct ibv_cq_init_attr_ex *attr)
{
	struct sv_device *device = sv_device_of(context);

	if (!attr || (attr->comp_mask & ~(uint32_t)KNOWN_MASK))
		return sv_refuse_loudly(&device->log, SV_CAUSE_BAD_ARGUMENT,
					"comp_mask has unknown bits");
	if ((attr->wc_flags & ~(uint64_t)IBV_CREATE_CQ_SUP_WC_FLAGS) ||
	    (flags_of(attr) & ~(uint32_t)KNOWN_FLAGS))
		return sv_refuse(&device->log, SV_CAUSE_UNSUPPORTED,
				 "wc_flags or flags has unknown bits");
	if ((attr->wc_flags & TIMESTAMPS) && !device->config.device.completion_timestamp_mask)
		return sv_refuse(&device->log, SV_CAUSE_UNSUPPORTED,
				 "the device has no timestamps");
	if (attr->comp_vector >= (uint32_t)context->num_comp_vectors)
		return sv_refuse(&device->log, SV_CAUSE_OVER_LIMIT,
				 "comp_vector is %d, and the device has 0 to %d",
				 (int)attr->comp_vector, context->num_comp_vectors - 1);
	if (attr->channel &&
	    sv_context_of(attr->channel->context)->file != sv_context_of(context)->file)
		return sv_refuse_loudly(&device->log, SV_CAUSE_BAD_OBJECT,
					"the channel is another context's, or a closed one's");
	return check_size(device, (int)attr->cqe);
}

static int find_parent_domain(struct ibv_context *context, const struct ibv_cq_init_attr_ex *attr,
			      struct sv_pd **parent)
{
	*parent = NULL;
	if (!(attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_PD))
		return 0;

	int error = sv_find_pd(context, attr->parent_domain, parent);

	if (error || (*parent)->object.type == SV_OBJECT_PARENT_DOMAIN)
		return error;
	return sv_refuse_loudly(sv_log_of(context), SV_CAUSE_BAD_OBJECT,
				"parent_domain is a plain PD");
}

/* Changes nothing on failure. */
static int set_capacity(struct sv_cq *cq, uint32_t entries)
{
	struct sv_device *device = cq->device;
	uint32_t capacity = capacity_for(device, entries);
	uint32_t size = sv_power_of_two(capacity);
	struct sv_buffer buffer;
	int error = sv_buffer_alloc(device, cq->parent_domain, SV_RESOURCE_CQ,
				    size * sizeof(struct sv_cqe), &buffer);

	if (error)
		return error;
	if (sv_cq_is_overrun(cq))
		error = sv_refuse_loudly(&device->log, SV_CAUSE_BAD_STATE, "the CQ has overrun");
	else if (sv_cq_count(cq) > entries)
		error = sv_refuse_loudly(&device->log, SV_CAUSE_BAD_ARGUMENT,
					 "cqe is %u, and the CQ holds %u completions", entries,
					 sv_cq_count(cq));
	if (!error) {
		const struct sv_buffer old = cq->buffer;

		sv_cq_move(cq, buffer.memory, size - 1);
		cq->buffer = buffer;
		cq->capacity = capacity;
		cq->ibv.cqe = (int)capacity;
		buffer = old;
	}
	sv_buffer_free(device, buffer);
	return error;
}

int sv_create_cq(struct ibv_context *context, const struct ibv_cq_init_attr_ex *attr,
		 struct sv_cq **created)
{
	struct sv_pd *parent;
	struct sv_cq *cq;
	int error;

	if ((error = check_attributes(context, attr)) ||
	    (error = find_parent_domain(context, attr, &parent)) ||
	    (error = sv_new_cq(context, &cq)))
		return error;
	cq->ibv.context = context;
	cq->ibv.channel = attr->channel;
	cq->ibv.cq_context = attr->cq_context;
	cq->ibv.handle = cq->object.handle;
	pthread_mutex_init(&cq->ibv.mutex, NULL);
	pthread_cond_init(&cq->ibv.cond, NULL);
	cq->device = sv_device_of(context);
	sv_placement_init(&cq->placement, cq->device);
	cq->timestamps = attr->wc_flags & TIMESTAMPS;
	sv_cq_follow_hooks(cq);
	cq->single_threaded = flags_of(attr) & IBV_CREATE_CQ_ATTR_SINGLE_THREADED;
	cq->ignore_overrun = flags_of(attr) & IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN;
	cq->parent_domain = parent;
	if (parent)
		parent->object.users++;
	if (attr->channel) {
		cq->channel = sv_container_of(attr->channel, struct sv_channel, ibv);
		cq->channel->ibv.refcnt = (int)++cq->channel->object.users;
	}
	error = set_capacity(cq, attr->cqe);
	if (error)
		sv_cq_release(&cq->object);
	else
		*created = cq;
	return error;
}

int sv_resize_cq(struct ibv_cq *view, int entries)
{
	struct sv_cq *cq;
	int error;

	if ((error = sv_find_cq(view->context, view, &cq)) ||
	    (error = check_size(cq->device, entries)))
		return error;
	error = set_capacity(cq, (uint32_t)entries);
	if (!error && cq->device->checker)
		sv_check_cq_size(cq);
	return error;
}

int sv_modify_cq(struct ibv_cq *view, const struct ibv_modify_cq_attr *attr)
{
	struct sv_cq *cq;
	int error = sv_find_cq(view->context, view, &cq);

	if (error)
		return error;
	if (!attr || attr->attr_mask != IBV_CQ_ATTR_MODERATE)
		return sv_refuse_loudly(&cq->device->log, SV_CAUSE_BAD_ARGUMENT,
					"attr_mask must be IBV_CQ_ATTR_MODERATE");
	error = sv_require_within(cq->device, "cq_period", attr->moderate.cq_period,
				  "max_cq_period",
				  cq->device->config.device.cq_mod_caps.max_cq_period);
	if (!error)
		sv_cq_moderate(cq, attr->moderate);
	return error;
}

void sv_cq_release(struct sv_object *object)
{
	struct sv_cq *cq = sv_container_of(object, struct sv_cq, object);

	sv_object_remove(object);
	sv_cq_arm(cq, SV_UNARMED);
	sv_placement_vacate(&cq->placement);
	if (cq->channel) {
		sv_settle_events(object, &cq->channel->events, &cq->completion_events_read,
				 sv_acknowledgements_of(&cq->ibv, comp_events_completed));
		cq->channel->object.users--;
		/* libibverbs counts a CQ until the program destroys it. */
		cq->channel->ibv.refcnt -= !object->file->closing;
	}
	sv_settle_events(object, &object->file->events, &cq->async_events_read,
			 sv_acknowledgements_of(&cq->ibv, async_events_completed));
	sv_buffer_free(cq->device, cq->buffer);
	if (cq->parent_domain)
		cq->parent_domain->object.users--;
	cq->channel = NULL;
	atomic_store_explicit(&cq->overrun, true, memory_order_relaxed);
	sv_object_free(object, cq);
}

int sv_destroy_cq(struct ibv_cq *view)
{
	struct sv_cq *cq;
	int error;

	if (!(error = sv_find_cq(view->context, view, &cq)) &&
	    !(error = sv_require_unused(&cq->object)))
		sv_cq_release(&cq->object);
	return error;
}
