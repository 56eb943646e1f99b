#include "verbs/srq.h"

#include <errno.h>
#include <stdlib.h>

#include "check/cq_size.h"
#include "engine/placement.h"
#include "engine/qp.h"
#include "transport/xrc.h"
#include "verbs/event.h"
#include "verbs/pd.h"
#include "verbs/xrcd.h"

struct dependencies {
	struct sv_pd *pd;
	struct sv_cq *cq;
	struct sv_xrcd *xrcd;
};

static enum ibv_srq_type type_of(const struct ibv_srq_init_attr_ex *attr)
{
	return attr->comp_mask & IBV_SRQ_INIT_ATTR_TYPE ? attr->srq_type : IBV_SRQT_BASIC;
}

static int check_depth(struct sv_device *device, uint32_t max_wr)
{
	if (!max_wr)
		return sv_refuse_loudly(&device->log, SV_CAUSE_BAD_ARGUMENT, "max_wr is 0");
	return sv_require_within(device, "max_wr", max_wr, "max_srq_wr",
				 (uint64_t)device->config.device.orig_attr.max_srq_wr);
}

static int check_tag_limits(struct sv_device *device, const struct ibv_tm_cap *asked)
{
	const struct ibv_tm_caps *limits = &device->config.device.tm_caps;
	int error;

	if (!limits->max_num_tags)
		return sv_refuse(&device->log, SV_CAUSE_UNSUPPORTED,
				 "the device has no tag matching");
	if (!asked->max_num_tags || !asked->max_ops)
		return sv_refuse_loudly(&device->log, SV_CAUSE_BAD_ARGUMENT,
					"max_num_tags or max_ops is 0");
	error = sv_require_within(device, "max_num_tags", asked->max_num_tags, "limit",
				  limits->max_num_tags);
	return error ? error
		     : sv_require_within(device, "max_ops", asked->max_ops, "limit",
					 limits->max_ops);
}

static int check_attributes(struct sv_device *device, const struct ibv_srq_init_attr_ex *attr)
{
	static const struct {
		uint32_t mask;
		const char *names;
	} needs[] = {
		[IBV_SRQT_BASIC] = { IBV_SRQ_INIT_ATTR_PD, "a PD" },
		[IBV_SRQT_XRC] = { IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_CQ |
					   IBV_SRQ_INIT_ATTR_XRCD,
				   "a PD, a CQ and an XRC domain" },
		[IBV_SRQT_TM] = { IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_CQ |
					  IBV_SRQ_INIT_ATTR_TM,
				  "a PD, a CQ and tm_cap" },
	};
	int error;

	if (!attr || attr->comp_mask >= IBV_SRQ_INIT_ATTR_RESERVED ||
	    (unsigned int)type_of(attr) >= SV_COUNT_OF(needs))
		return sv_refuse_loudly(&device->log, SV_CAUSE_BAD_ARGUMENT,
					"comp_mask or srq_type is unknown");
	if (needs[type_of(attr)].mask & ~attr->comp_mask)
		return sv_refuse_loudly(&device->log, SV_CAUSE_BAD_ARGUMENT,
					"an SRQ of this type needs %s in comp_mask",
					needs[type_of(attr)].names);
	if ((error = check_depth(device, attr->attr.max_wr)) ||
	    (error = sv_require_within(device, "max_sge", attr->attr.max_sge, "max_srq_sge",
				       (uint64_t)device->config.device.orig_attr.max_srq_sge)))
		return error;
	return type_of(attr) == IBV_SRQT_TM ? check_tag_limits(device, &attr->tm_cap) : 0;
}

static int find_dependencies(struct ibv_context *context, const struct ibv_srq_init_attr_ex *attr,
			     struct dependencies *found)
{
	int error = sv_find_pd(context, attr->pd, &found->pd);

	if (!error && type_of(attr) != IBV_SRQT_BASIC)
		error = sv_find_cq(context, attr->cq, &found->cq);
	if (!error && type_of(attr) == IBV_SRQT_XRC)
		error = sv_find_xrcd(context, attr->xrcd, &found->xrcd);
	return error;
}

/* Keeps the posted receives, and changes nothing on failure. */
static int set_depth(struct sv_srq *srq, uint32_t max_wr)
{
	struct sv_device *device = srq->device;
	struct sv_recv_queue *queue = &srq->queue;
	uint32_t size = sv_power_of_two(max_wr);
	struct sv_buffer buffer;
	int error = sv_buffer_alloc(device, srq->pd, SV_RESOURCE_SRQ, (size_t)size * queue->stride,
				    &buffer);

	if (error)
		return error;
	if (queue->in_use > max_wr) {
		error = sv_refuse_loudly(&device->log, SV_CAUSE_BAD_ARGUMENT,
					 "max_wr is %u, and %u receives are outstanding", max_wr,
					 queue->in_use);
	} else {
		const struct sv_recv_queue old = *queue;
		const struct sv_buffer old_buffer = srq->buffer;

		srq->asked_receives = max_wr;
		queue->wqes = buffer.memory;
		queue->mask = size - 1;
		queue->max_wr = SV_MIN(sv_granted_depth(device, max_wr),
				       (uint32_t)device->config.device.orig_attr.max_srq_wr);
		for (uint32_t i = queue->taken; i != queue->posted; i++)
			memcpy(sv_recv_queue_at(queue, i), sv_recv_queue_at(&old, i),
			       queue->stride);
		srq->buffer = buffer;
		buffer = old_buffer;
	}
	sv_buffer_free(device, buffer);
	return error;
}

static int equip(struct sv_srq *srq, const struct ibv_srq_init_attr_ex *attr)
{
	struct sv_device *device = srq->device;
	int error = set_depth(srq, attr->attr.max_wr);

	if (error)
		return error;
	if (srq->type == IBV_SRQT_TM) {
		srq->tag_limits = attr->tm_cap;
		error = sv_tag_list_init(&srq->tags, attr->tm_cap.max_num_tags);
	} else if (srq->type == IBV_SRQT_XRC) {
		struct sv_shard *shard = srq->placement.shard;

		return sv_engine_number(sv_engine_of(shard), &shard->srqs, &shard->last_srq_index,
					srq, &srq->number);
	}
	return error ? sv_refuse_errno(&device->log, error, "allocate the SRQ") : 0;
}

/* One that has a CQ goes with that at once; a basic one waits for its first QP. */
static int place(struct sv_srq *srq)
{
	const struct sv_tenancy tenancy = { { srq->cq }, srq, srq->pd->td, srq->xrcd != NULL };

	sv_placement_init(&srq->placement, srq->device);
	if (!srq->cq)
		return 0;

	struct sv_engine *engine = sv_placement_choose(srq->device, &tenancy);

	sv_placement_settle(engine, &tenancy);
	return sv_engine_start(engine);
}

int sv_create_srq(struct ibv_context *context, struct ibv_srq_init_attr_ex *attr,
		  struct ibv_srq **view)
{
	struct sv_engine *engine = sv_context_of(context)->engine;
	struct dependencies needed = { 0 };
	struct sv_srq *srq;
	int error;

	if ((error = check_attributes(engine->device, attr)) ||
	    (error = find_dependencies(context, attr, &needed)) ||
	    (error = sv_new_srq(context, &srq)))
		return error;
	srq->ibv.context = context;
	srq->ibv.srq_context = attr->srq_context;
	srq->ibv.pd = attr->pd;
	srq->ibv.handle = srq->object.handle;
	pthread_mutex_init(&srq->ibv.mutex, NULL);
	pthread_cond_init(&srq->ibv.cond, NULL);
	srq->device = engine->device;
	srq->type = type_of(attr);
	srq->queue.max_sge = sv_granted_sges(srq->device, attr->attr.max_sge);
	srq->queue.stride = sv_recv_wqe_size(srq->queue.max_sge);
	sv_list_init(&srq->executors);
	srq->pd = needed.pd;
	srq->pd->object.users++;
	if ((srq->cq = needed.cq))
		srq->cq->object.users++;
	if ((srq->xrcd = needed.xrcd))
		srq->xrcd->object.users++;
	if ((error = place(srq)) || (error = equip(srq, attr))) {
		sv_srq_release(&srq->object);
		return error;
	}
	if (srq->device->checker)
		sv_check_count_srq(srq);
	attr->attr.max_wr = srq->queue.max_wr;
	attr->attr.max_sge = srq->queue.max_sge;
	*view = &srq->ibv;
	return 0;
}

static int check_change(const struct sv_srq *srq, const struct ibv_srq_attr *attr,
			unsigned int mask)
{
	struct sv_device *device = srq->device;

	if (!attr || (mask & ~(unsigned int)(IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT)))
		return sv_refuse_loudly(&device->log, SV_CAUSE_BAD_ARGUMENT,
					"the mask has unknown bits");

	uint32_t depth = mask & IBV_SRQ_MAX_WR ? attr->max_wr : srq->queue.max_wr;

	if ((mask & IBV_SRQ_LIMIT) && attr->srq_limit > depth)
		return sv_refuse_loudly(&device->log, SV_CAUSE_BAD_ATTRIBUTE,
					"srq_limit is %u, above max_wr, %u", attr->srq_limit,
					depth);
	if (!(mask & IBV_SRQ_MAX_WR))
		return 0;
	if (!(device->config.device.orig_attr.device_cap_flags & IBV_DEVICE_SRQ_RESIZE))
		return sv_refuse(&device->log, SV_CAUSE_BAD_ATTRIBUTE,
				 "the device cannot resize an SRQ");
	return check_depth(device, depth);
}

int sv_modify_srq(struct ibv_srq *view, struct ibv_srq_attr *attr, unsigned int mask)
{
	struct sv_srq *srq;
	int error;

	if ((error = sv_find_srq(view->context, view, &srq)) ||
	    (error = check_change(srq, attr, mask)) ||
	    ((mask & IBV_SRQ_MAX_WR) && (error = set_depth(srq, attr->max_wr))))
		return error;
	if (mask & IBV_SRQ_MAX_WR)
		attr->max_wr = srq->queue.max_wr;
	if (mask & IBV_SRQ_LIMIT)
		srq->limit = attr->srq_limit;
	return 0;
}

int sv_query_srq(struct ibv_srq *view, struct ibv_srq_attr *attr)
{
	struct sv_srq *srq;
	int error = sv_find_srq(view->context, view, &srq);

	if (error)
		return error;
	if (!attr)
		return sv_refuse_loudly(&srq->device->log, SV_CAUSE_BAD_ARGUMENT,
					"srq_attr is NULL");
	*attr = (struct ibv_srq_attr){ srq->queue.max_wr, srq->queue.max_sge, srq->limit };
	return 0;
}

int sv_get_srq_num(struct ibv_srq *view, uint32_t *number)
{
	struct sv_srq *srq;
	int error = sv_find_srq(view->context, view, &srq);

	if (error)
		return error;
	if (srq->type != IBV_SRQT_XRC)
		return sv_refuse(&srq->device->log, SV_CAUSE_UNSUPPORTED,
				 "only an XRC SRQ has a number");
	if (!number)
		return sv_refuse_loudly(&srq->device->log, SV_CAUSE_BAD_ARGUMENT,
					"srq_num is NULL");
	*number = srq->number;
	return 0;
}

void sv_srq_release(struct sv_object *object)
{
	struct sv_srq *srq = sv_container_of(object, struct sv_srq, object);

	sv_object_remove(object);
	if (srq->number)
		sv_table_remove(&srq->placement.shard->srqs, srq->number);
	sv_xrc_release(srq);
	sv_placement_vacate(&srq->placement);
	sv_tag_list_free(&srq->tags);
	if (srq->cq) {
		sv_cq_purge_queue(srq->cq, &srq->queue.in_use);
		sv_cq_purge_queue(srq->cq, &srq->tag_operations);
		srq->cq->object.users--;
	}
	if (srq->xrcd)
		srq->xrcd->object.users--;
	sv_settle_events(object, &object->file->events, &srq->events_read,
			 sv_acknowledgements_of(&srq->ibv, events_completed));
	sv_buffer_free(srq->device, srq->buffer);
	srq->pd->object.users--;
	srq->queue.max_wr = 0;
	sv_object_free(object, srq);
}

int sv_destroy_srq(struct ibv_srq *view)
{
	struct sv_srq *srq;
	int error;

	if (!(error = sv_find_srq(view->context, view, &srq)) &&
	    !(error = sv_require_unused(&srq->object)))
		sv_srq_release(&srq->object);
	return error;
}
