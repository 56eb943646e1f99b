/* What a group holds on each device: a PD, a completion channel, CQs and perhaps an SRQ. */
#ifndef SVE_DEVICE_H
#define SVE_DEVICE_H

#include "objects.h"

/* Finds or opens the group's share of a device. NULL is as for sve_group_pd(). */
struct sv_device *sv_device_get(struct sve_group *group, struct ibv_context *context);

/* After this the device no longer owns the shared receives. Failures become ERROR events. */
void sv_device_destroy_srq(struct sv_device *device);

/* Frees every CQ and device, which must be unused by now. Failures become ERROR events. */
void sv_devices_close(struct sve_group *group);

/* A CQ with room for all the completions of one more endpoint. */
struct sv_cq *sv_cq_with_room(struct sv_device *device);
void sv_cq_attach(struct sv_cq *cq, struct sve_endpoint *endpoint);
void sv_cq_detach(struct sve_endpoint *endpoint);

static inline struct sv_endpoints *sv_cq_bucket(struct sv_cq *cq, uint32_t qp_num)
{
	/* Fibonacci hashing, because devices number their QPs in strides. */
	return &cq->by_qp_num[(uint32_t)(qp_num * UINT32_C(2654435769)) >> cq->hash_shift];
}

static inline struct sve_endpoint *sv_cq_find(struct sv_cq *cq, uint32_t qp_num)
{
	struct sve_endpoint *endpoint = LIST_FIRST(sv_cq_bucket(cq, qp_num));

	while (endpoint && endpoint->qp_num != qp_num)
		endpoint = LIST_NEXT(endpoint, cq_link);
	return endpoint;
}

/* Asks for an event from every CQ that has not been asked. Failures become ERROR events. */
void sv_cqs_arm(struct sve_group *group);

/* Empties the completion channel. Failures become ERROR events. */
void sv_device_take_cq_events(struct sv_device *device);

#endif
