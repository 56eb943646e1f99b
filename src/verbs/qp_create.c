#include <errno.h>
#include <inttypes.h>

#include "check/cq_size.h"
#include "engine/placement.h"
#include "engine/qp.h"
#include "engine/shared_qp.h"
#include "explain/names.h"
#include "strict/strict.h"
#include "transport/tag_match.h"
#include "verbs/batch.h"
#include "verbs/pd.h"
#include "verbs/qp.h"
#include "verbs/xrcd.h"

enum {
	SUPPORTED_MASK = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_XRCD |
			 IBV_QP_INIT_ATTR_CREATE_FLAGS | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
};

struct dependencies {
	struct sv_pd *pd;
	struct sv_cq *send_cq;
	struct sv_cq *recv_cq;
	struct sv_srq *srq;
};

static bool has_own_receives(const struct ibv_qp_init_attr_ex *attr)
{
	return attr->qp_type != IBV_QPT_XRC_SEND && !attr->srq;
}

static int check_send_ops(struct sv_device *device, const struct ibv_qp_init_attr_ex *attr)
{
	uint64_t left =
		attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS ? attr->send_ops_flags : 0;

	for (size_t i = 0; i < SV_WR_OPCODE_LIMIT; i++)
		if (sv_wr_opcode_is_allowed(device, attr->qp_type, (unsigned int)i))
			left &= ~(uint64_t)sv_wr_infos[i].send_ops_flag;
	if (!left || attr->qp_type == IBV_QPT_XRC_RECV)
		return 0;
	return sv_refuse(&device->log, SV_CAUSE_UNSUPPORTED,
			 "a %s QP cannot do the operations %#" PRIx64 " of send_ops_flags",
			 sv_qp_type_name(attr->qp_type), left);
}

static int check_kind(struct sv_device *device, const struct ibv_qp_init_attr_ex *attr)
{
	if (!attr)
		return sv_refuse_loudly(&device->log, SV_CAUSE_BAD_ARGUMENT,
					"the attributes are NULL");
	if (attr->qp_type == IBV_QPT_RAW_PACKET || attr->qp_type == IBV_QPT_DRIVER)
		return sv_refuse(&device->log, SV_CAUSE_UNSUPPORTED,
				 "the device has no raw-packet or driver QPs");
	if (sv_qp_type_name(attr->qp_type)[0] == '?')
		return sv_refuse_loudly(&device->log, SV_CAUSE_BAD_ARGUMENT,
					"qp_type %d is unknown", attr->qp_type);
	if (attr->comp_mask & ~(uint32_t)SUPPORTED_MASK)
		return sv_refuse(
			&device->log, SV_CAUSE_UNSUPPORTED,
			"the device has no TSO or RSS, nor anything for bits %#x of comp_mask",
			attr->comp_mask & ~(uint32_t)SUPPORTED_MASK);
	if ((attr->comp_mask & IBV_QP_INIT_ATTR_CREATE_FLAGS) && attr->create_flags)
		return sv_refuse(&device->log, SV_CAUSE_UNSUPPORTED,
				 "the device has none of create_flags %#x", attr->create_flags);

	int error = attr->qp_type >= IBV_QPT_XRC_SEND ? sv_require_xrc(device) : 0;

	return error ? error : check_send_ops(device, attr);
}

static int check_capacity(struct sv_device *device, const struct ibv_qp_init_attr_ex *attr)
{
	const struct ibv_device_attr *limits = &device->config.device.orig_attr;
	const struct ibv_qp_cap *cap = &attr->cap;
	uint32_t receives = has_own_receives(attr);
	const struct {
		const char *name;
		uint32_t value;
		const char *limit_name;
		uint32_t limit;
	} sizes[] = {
		{ "max_send_wr", cap->max_send_wr, "max_qp_wr", (uint32_t)limits->max_qp_wr },
		{ "max_recv_wr", cap->max_recv_wr * receives, "max_qp_wr",
		  (uint32_t)limits->max_qp_wr },
		{ "max_send_sge", cap->max_send_sge, "max_sge", (uint32_t)limits->max_sge },
		{ "max_recv_sge", cap->max_recv_sge * receives, "max_sge",
		  (uint32_t)limits->max_sge },
		{ "max_inline_data", cap->max_inline_data, "limit",
		  device->config.max_inline_data },
	};
	int error = 0;

	for (size_t i = 0; i < SV_COUNT_OF(sizes) && !error; i++)
		error = sv_require_within(device, sizes[i].name, sizes[i].value,
					  sizes[i].limit_name, sizes[i].limit);
	return error;
}

static int find_receive_side(struct ibv_context *context, const struct ibv_qp_init_attr_ex *attr,
			     struct dependencies *found)
{
	int error = sv_find_cq(context, attr->recv_cq, &found->recv_cq);

	if (error || !attr->srq || (error = sv_find_srq(context, attr->srq, &found->srq)))
		return error;
	if (found->srq->type == IBV_SRQT_XRC ||
	    (found->srq->type == IBV_SRQT_TM && attr->qp_type != IBV_QPT_RC))
		return sv_refuse_loudly(sv_log_of(context), SV_CAUSE_BAD_OBJECT,
					"a %s QP cannot use an SRQ of that type",
					sv_qp_type_name(attr->qp_type));
	return 0;
}

static int find_dependencies(struct ibv_context *context, const struct ibv_qp_init_attr_ex *attr,
			     struct dependencies *found)
{
	int error = sv_find_pd(context, attr->comp_mask & IBV_QP_INIT_ATTR_PD ? attr->pd : NULL,
			       &found->pd);

	if (!error)
		error = sv_find_cq(context, attr->send_cq, &found->send_cq);
	if (!error && attr->qp_type != IBV_QPT_XRC_SEND)
		error = find_receive_side(context, attr, found);
	return error;
}

static uint32_t depth_for(const struct sv_device *device, uint32_t asked)
{
	return asked ? SV_MIN(sv_granted_depth(device, asked),
			      (uint32_t)device->config.device.orig_attr.max_qp_wr)
		     : 0;
}

/* Inline data shares a WQE's room with the scatter/gather list, so it is at least that large. */
static struct ibv_qp_cap capacity_for(const struct sv_device *device,
				      const struct ibv_qp_init_attr_ex *attr)
{
	struct ibv_qp_cap cap = {
		.max_send_wr = depth_for(device, attr->cap.max_send_wr),
		.max_send_sge = sv_granted_sges(device, attr->cap.max_send_sge),
	};
	uint32_t room =
		SV_MAX(attr->cap.max_inline_data, cap.max_send_sge * sizeof(struct ibv_sge));

	cap.max_inline_data =
		SV_MIN(SV_ALIGN_UP(room, sizeof(uint64_t)), device->config.max_inline_data);
	if (!sv_is_lenient(&device->config, SV_LENIENCY_SPARE_SGES))
		cap.max_inline_data = attr->cap.max_inline_data;
	if (has_own_receives(attr)) {
		cap.max_recv_wr = depth_for(device, attr->cap.max_recv_wr);
		cap.max_recv_sge = sv_granted_sges(device, attr->cap.max_recv_sge);
	}
	return cap;
}

/* One buffer holds the send queue, the receive queue and room for a receive in progress. */
static int allocate_queues(struct sv_qp *qp)
{
	const struct ibv_qp_cap *cap = &qp->attr.cap;
	bool matches_tags = qp->srq && qp->srq->type == IBV_SRQT_TM;
	size_t room =
		SV_MAX(cap->max_inline_data, SV_MAX(cap->max_send_sge, 1) * sizeof(struct ibv_sge));
	uint32_t held_sges =
		qp->srq ? SV_MAX(qp->srq->queue.max_sge, SV_MAX_TM_SGE) : cap->max_recv_sge;

	if (matches_tags)
		room = SV_MAX(room, SV_RENDEZVOUS_WQE_ROOM);
	qp->sq.mask = sv_power_of_two(cap->max_send_wr + (matches_tags ? SV_INTERNAL_WQES : 0)) - 1;
	qp->sq.stride = (uint32_t)SV_ALIGN_UP(sizeof(struct sv_send_wqe) + room, sizeof(uint64_t));
	qp->rq.mask = sv_power_of_two(cap->max_recv_wr) - 1;
	qp->rq.stride = sv_recv_wqe_size(cap->max_recv_sge);
	qp->rq.max_wr = cap->max_recv_wr;
	qp->rq.max_sge = cap->max_recv_sge;

	size_t sq_size = (size_t)(qp->sq.mask + 1) * qp->sq.stride;
	size_t rq_size = (size_t)(qp->rq.mask + 1) * qp->rq.stride;
	int error = sv_buffer_alloc(qp->device, qp->pd, SV_RESOURCE_QP,
				    sq_size + rq_size + sv_recv_wqe_size(held_sges), &qp->buffer);

	if (error)
		return error;
	qp->sq.wqes = qp->buffer.memory;
	qp->rq.wqes = qp->sq.wqes + sq_size;
	qp->executor.held = (void *)(qp->rq.wqes + rq_size);
	return 0;
}

static void attach(struct sv_qp *qp, const struct dependencies *needed)
{
	qp->pd = needed->pd;
	qp->domain = qp->pd->domain;
	qp->pd->object.users++;
	qp->send_cq = needed->send_cq;
	qp->send_cq->object.users++;
	if ((qp->recv_cq = needed->recv_cq))
		qp->recv_cq->object.users++;
	if ((qp->srq = needed->srq))
		qp->srq->object.users++;
	qp->executor = (struct sv_executor){
		.shard = qp->shard,
		.receive_domain = qp->srq ? qp->srq->pd->domain : qp->domain,
		.rkey_domain = qp->domain,
		.queue = qp->srq ? &qp->srq->queue : &qp->rq,
		.srq = qp->srq,
		.cq = qp->srq && qp->srq->cq ? qp->srq->cq : qp->recv_cq,
		.qp = qp,
	};
	qp->ibv.send_cq = &qp->send_cq->ibv;
	qp->ibv.recv_cq = qp->recv_cq ? &qp->recv_cq->ibv : NULL;
	qp->ibv.srq = qp->srq ? &qp->srq->ibv : NULL;
}

static int allocate(struct ibv_context *context, struct sv_engine *engine, enum ibv_qp_type type,
		    void *qp_context, struct sv_qp **allocated)
{
	void *memory;
	int error = sv_create(context, SV_OBJECT_QP, sizeof(struct sv_qp),
			      offsetof(struct sv_qp, object), &memory);

	if (error)
		return error;

	struct sv_qp *qp = memory;

	sv_qp_init(qp, &engine->shard, type);
	qp->ibv.context = context;
	qp->ibv.qp_context = qp_context;
	qp->ibv.handle = qp->object.handle;
	qp->ibv.qp_type = type;
	pthread_mutex_init(&qp->ibv.mutex, NULL);
	pthread_cond_init(&qp->ibv.cond, NULL);
	*allocated = qp;
	return 0;
}

static int finish(struct sv_qp *qp, int error, struct ibv_qp **view)
{
	if (error) {
		sv_qp_release(&qp->object);
		return error;
	}
	qp->ibv.qp_num = qp->number;
	if (qp->device->checker)
		sv_check_count_qp(qp);
	*view = &qp->ibv;
	return 0;
}

static int allocate_handle(struct ibv_context *context, struct ibv_xrcd *xrcd_view,
			   void *qp_context, struct sv_qp **handle)
{
	struct sv_xrcd *xrcd;
	int error;

	if ((error = sv_find_xrcd(context, xrcd_view, &xrcd)) ||
	    (error = allocate(context, sv_context_of(context)->engine, IBV_QPT_XRC_RECV, qp_context,
			      handle)))
		return error;
	(*handle)->is_handle = true;
	(*handle)->xrcd = xrcd;
	(*handle)->xrcd_id = xrcd->id;
	xrcd->object.users++;
	return 0;
}

static int create_shared(struct ibv_context *context, const struct ibv_qp_init_attr_ex *attr,
			 struct ibv_qp **view)
{
	struct sv_qp *handle;
	int error = allocate_handle(context,
				    attr->comp_mask & IBV_QP_INIT_ATTR_XRCD ? attr->xrcd : NULL,
				    attr->qp_context, &handle);

	if (error)
		return error;
	/* The QP has no PD, but librdmacm takes an id's PD back from here. */
	handle->ibv.pd = attr->comp_mask & IBV_QP_INIT_ATTR_PD ? attr->pd : NULL;
	return finish(handle, sv_shared_qp_create(sv_context_of(context)->engine, handle), view);
}

static struct sv_tenancy tenancy_of(const struct dependencies *needed)
{
	return (struct sv_tenancy){
		{ needed->send_cq, needed->recv_cq }, needed->srq, needed->pd->td, false
	};
}

/* Starting an engine may pause the verb, so the objects are looked for again afterwards. */
static int place(struct ibv_context *context, const struct ibv_qp_init_attr_ex *attr,
		 struct dependencies *needed, struct sv_engine **engine)
{
	int error = find_dependencies(context, attr, needed);

	if (error)
		return error;

	struct sv_tenancy tenancy = tenancy_of(needed);

	*engine = sv_placement_choose(sv_device_of(context), &tenancy);
	if ((error = sv_engine_start(*engine)) ||
	    (error = find_dependencies(context, attr, needed)))
		return error;
	tenancy = tenancy_of(needed);
	sv_placement_settle(*engine, &tenancy);
	return 0;
}

int sv_create_qp(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr,
		 struct ibv_qp **view)
{
	struct sv_engine *engine = sv_context_of(context)->engine;
	struct dependencies needed = { 0 };
	struct sv_qp *qp;
	int error;

	if ((error = check_kind(engine->device, attr)))
		return error;
	if (attr->qp_type == IBV_QPT_XRC_RECV)
		return (error = sv_engine_start(engine)) ? error
							 : create_shared(context, attr, view);
	if ((error = check_capacity(engine->device, attr)) ||
	    (error = place(context, attr, &needed, &engine)) ||
	    (error = allocate(context, engine, attr->qp_type, attr->qp_context, &qp)))
		return error;
	attach(qp, &needed);
	qp->ibv.pd = attr->pd;
	qp->signal_all = attr->sq_sig_all;
	qp->asked_sends = attr->cap.max_send_wr;
	qp->asked_receives = has_own_receives(attr) ? attr->cap.max_recv_wr : 0;
	qp->attr.cap = capacity_for(engine->device, attr);
	error = allocate_queues(qp);
	if (!error && (attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS))
		error = sv_batch_create(qp);
	if (!error && qp->device->strict && !sv_strict_add_qp(qp))
		error = sv_refuse_errno(&qp->device->log, ENOMEM, "allocate the QP");
	if (!error && !(error = sv_engine_add_qp(engine, qp)))
		attr->cap = qp->attr.cap;
	return finish(qp, error, view);
}

int sv_open_qp(struct ibv_context *context, const struct ibv_qp_open_attr *attr,
	       struct ibv_qp **view)
{
	const uint32_t needed =
		IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE;
	struct sv_engine *engine = sv_context_of(context)->engine;
	struct ibv_qp_attr current = { 0 };
	struct sv_reason reason;
	struct sv_qp *handle;
	int error;

	if (!attr || (attr->comp_mask & ~(uint32_t)IBV_QP_OPEN_ATTR_CONTEXT) != needed ||
	    attr->qp_type != IBV_QPT_XRC_RECV)
		return sv_refuse_loudly(
			&engine->device->log, SV_CAUSE_BAD_ARGUMENT,
			"comp_mask must name qp_num, xrcd and qp_type, which must be XRC_RECV");
	if ((error = sv_engine_start(engine)) ||
	    (error = allocate_handle(context, attr->xrcd,
				     attr->comp_mask & IBV_QP_OPEN_ATTR_CONTEXT ? attr->qp_context
										: NULL,
				     &handle)))
		return error;
	handle->number = attr->qp_num;
	if (!sv_shared_qp_call(engine, handle, SV_SHARED_OPEN, &current, 0, &reason)) {
		error = sv_refuse(&engine->device->log, reason.cause, "qp %#x: %s", attr->qp_num,
				  reason.text);
		handle->number = 0;
	}
	handle->ibv.state = current.qp_state;
	return finish(handle, error, view);
}
