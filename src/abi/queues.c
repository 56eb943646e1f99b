/* The entry points for CQs, channels, SRQs, QPs and address handles. */
#include "abi/call.h"
#include "abi/newer.h"
#include "verbs/ah.h"
#include "verbs/cq.h"
#include "verbs/event.h"
#include "verbs/poll_cq.h"
#include "verbs/post_recv.h"
#include "verbs/post_send.h"
#include "verbs/qp.h"
#include "verbs/srq.h"

int sv_abi_query_qp_data_in_order(void) SV_SYMBOL(ibv_query_qp_data_in_order);

SV_EXPORT struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
	struct ibv_comp_channel *channel = NULL;

	SV_CALL(context, __func__, sv_create_channel(context, &channel));
	return channel;
}

SV_EXPORT int ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
	if (!channel)
		return sv_refuse_null(__func__);
	return SV_CALL_ON(sv_context_of(channel->context)->engine, __func__,
			  sv_destroy_channel(channel));
}

SV_EXPORT int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq,
			       void **cq_context)
{
	int error = channel && cq && cq_context
			    ? sv_get_cq_event(sv_container_of(channel, struct sv_channel, ibv), cq)
			    : sv_refusal(sv_refuse_null(__func__));

	if (error) {
		errno = error;
		return -1;
	}
	*cq_context = (*cq)->cq_context;
	return 0;
}

SV_EXPORT void ibv_ack_cq_events(struct ibv_cq *cq, unsigned int nevents)
{
	if (cq)
		sv_ack_cq_events(cq, nevents);
}

SV_EXPORT struct ibv_cq *ibv_create_cq(struct ibv_context *context, int cqe, void *cq_context,
				       struct ibv_comp_channel *channel, int comp_vector)
{
	const struct ibv_cq_init_attr_ex attr = {
		.cqe = (uint32_t)cqe,
		.cq_context = cq_context,
		.channel = channel,
		.comp_vector = (uint32_t)comp_vector,
	};
	struct sv_cq *cq = NULL;

	SV_CALL(context, __func__, sv_create_cq(context, &attr, &cq));
	return cq ? &cq->ibv : NULL;
}

static struct ibv_cq_ex *create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr)
{
	struct sv_cq *cq = NULL;

	SV_CALL(context, "ibv_create_cq_ex", sv_create_cq(context, attr, &cq));
	if (!cq)
		return NULL;
	sv_cq_extend(cq);
	return &cq->ex;
}

SV_EXPORT int ibv_resize_cq(struct ibv_cq *cq, int cqe)
{
	return SV_CALL_FOR(cq, __func__, sv_resize_cq(cq, cqe));
}

static int modify_cq(struct ibv_cq *cq, struct ibv_modify_cq_attr *attr)
{
	return SV_CALL_FOR(cq, "ibv_modify_cq", sv_modify_cq(cq, attr));
}

SV_EXPORT int ibv_destroy_cq(struct ibv_cq *cq)
{
	return SV_CALL_FOR(cq, __func__, sv_destroy_cq(cq));
}

SV_EXPORT struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *srq_init_attr)
{
	struct ibv_srq *srq = NULL;

	if (!srq_init_attr) {
		sv_refuse_null(__func__);
		return NULL;
	}

	struct ibv_srq_init_attr_ex attr = {
		.srq_context = srq_init_attr->srq_context,
		.attr = srq_init_attr->attr,
		.comp_mask = IBV_SRQ_INIT_ATTR_PD,
		.pd = pd,
	};

	if (!SV_CALL_FOR(pd, __func__, sv_create_srq(pd->context, &attr, &srq)))
		srq_init_attr->attr = attr.attr;
	return srq;
}

static struct ibv_srq *create_srq_ex(struct ibv_context *context, struct ibv_srq_init_attr_ex *attr)
{
	struct ibv_srq *srq = NULL;

	SV_CALL(context, "ibv_create_srq_ex", sv_create_srq(context, attr, &srq));
	return srq;
}

SV_EXPORT int ibv_modify_srq(struct ibv_srq *srq, struct ibv_srq_attr *srq_attr, int srq_attr_mask)
{
	return SV_CALL_FOR(srq, __func__,
			   sv_modify_srq(srq, srq_attr, (unsigned int)srq_attr_mask));
}

SV_EXPORT int ibv_query_srq(struct ibv_srq *srq, struct ibv_srq_attr *srq_attr)
{
	return SV_CALL_FOR(srq, __func__, sv_query_srq(srq, srq_attr));
}

static int get_srq_num(struct ibv_srq *srq, uint32_t *number)
{
	return SV_CALL_FOR(srq, "ibv_get_srq_num", sv_get_srq_num(srq, number));
}

SV_EXPORT int ibv_destroy_srq(struct ibv_srq *srq)
{
	return SV_CALL_FOR(srq, __func__, sv_destroy_srq(srq));
}

SV_EXPORT struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
	struct ibv_qp_init_attr_ex attr = { .comp_mask = IBV_QP_INIT_ATTR_PD, .pd = pd };
	struct ibv_qp *qp = NULL;

	if (!qp_init_attr) {
		sv_refuse_null(__func__);
		return NULL;
	}
	/* The extended attributes begin with the plain ones. */
	memcpy(&attr, qp_init_attr, offsetof(struct ibv_qp_init_attr_ex, comp_mask));
	if (!SV_CALL_FOR(pd, __func__, sv_create_qp(pd->context, &attr, &qp)))
		qp_init_attr->cap = attr.cap;
	return qp;
}

static struct ibv_qp *create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr)
{
	struct ibv_qp *qp = NULL;

	SV_CALL(context, "ibv_create_qp_ex", sv_create_qp(context, attr, &qp));
	return qp;
}

static struct ibv_qp *open_qp(struct ibv_context *context, struct ibv_qp_open_attr *attr)
{
	struct ibv_qp *qp = NULL;

	SV_CALL(context, "ibv_open_qp", sv_open_qp(context, attr, &qp));
	return qp;
}

SV_EXPORT struct ibv_qp_ex *ibv_qp_to_qp_ex(struct ibv_qp *qp)
{
	struct sv_qp *own = qp ? sv_container_of(qp, struct sv_qp, ibv) : NULL;

	return own && own->batch ? &own->ex : NULL;
}

SV_EXPORT int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask)
{
	return SV_CALL_FOR(qp, __func__, sv_modify_qp(qp, attr, (unsigned int)attr_mask));
}

/* The mask is only a hint, and all attributes cost no more than one. */
SV_EXPORT int ibv_query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask,
			   struct ibv_qp_init_attr *init_attr)
{
	(void)attr_mask;
	return SV_CALL_FOR(qp, __func__, sv_query_qp(qp, attr, init_attr));
}

/* Only the last 64 bytes of a WRITE land in order, which is less than this can promise. */
SV_EXPORT int sv_abi_query_qp_data_in_order(void)
{
	return 0;
}

SV_EXPORT int ibv_destroy_qp(struct ibv_qp *qp)
{
	struct sv_engine *engine = qp ? NULL : sv_instance();

	/* No warning: rdma_destroy_qp() passes on the NULL of an id without one, as in qperf. */
	if (engine)
		return SV_CALL_ON(
			engine, __func__,
			sv_refuse(&engine->device->log, SV_CAUSE_BAD_OBJECT, "the QP is NULL"));
	return SV_CALL_FOR(qp, __func__, sv_destroy_qp(qp));
}

SV_EXPORT struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
	struct ibv_ah *ah = NULL;

	SV_CALL_FOR(pd, __func__, sv_create_ah(pd, attr, &ah));
	return ah;
}

SV_EXPORT int ibv_init_ah_from_wc(struct ibv_context *context, uint8_t port_num, struct ibv_wc *wc,
				  struct ibv_grh *grh, struct ibv_ah_attr *ah_attr)
{
	return SV_CALL(context, __func__,
		       sv_ah_attr_from_wc(sv_device_of(context), port_num, wc, grh, ah_attr))
		       ? -1
		       : 0;
}

SV_EXPORT struct ibv_ah *ibv_create_ah_from_wc(struct ibv_pd *pd, struct ibv_wc *wc,
					       struct ibv_grh *grh, uint8_t port_num)
{
	struct ibv_ah_attr attr;

	if (ibv_init_ah_from_wc(pd ? pd->context : NULL, port_num, wc, grh, &attr))
		return NULL;
	return ibv_create_ah(pd, &attr);
}

SV_EXPORT int ibv_destroy_ah(struct ibv_ah *ah)
{
	return SV_CALL_FOR(ah, __func__, sv_destroy_ah(ah));
}

SV_EXPORT int ibv_attach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
	return SV_CALL_FOR(qp, __func__, sv_attach_mcast(qp, gid, lid));
}

/* A group is known by its GID alone. */
SV_EXPORT int ibv_detach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
	(void)lid;
	return SV_CALL_FOR(qp, __func__, sv_detach_mcast(qp, gid));
}

void sv_set_queue_calls(struct verbs_context *verbs)
{
	verbs->context.ops.poll_cq = sv_poll_cq;
	verbs->context.ops.req_notify_cq = sv_req_notify_cq;
	verbs->context.ops.post_send = sv_post_send;
	verbs->context.ops.post_recv = sv_post_recv;
	verbs->context.ops.post_srq_recv = sv_post_srq_recv;
	verbs->context.ops.bind_mw = sv_bind_mw;
	verbs->post_srq_ops = sv_post_srq_ops;
	verbs->create_cq_ex = create_cq_ex;
	verbs->modify_cq = modify_cq;
	verbs->create_srq_ex = create_srq_ex;
	verbs->get_srq_num = get_srq_num;
	verbs->create_qp_ex = create_qp_ex;
	verbs->open_qp = open_qp;
}
