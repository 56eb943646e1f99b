#include "device.h"

#include "notify.h"

#include <errno.h>
#include <stdlib.h>

#define DEFAULT_CQ_SIZE 4096
/* Acknowledging takes a mutex, so it is done once for this many events. */
#define ACK_BATCH 64

static const char *name_of(const struct sv_device *device)
{
	return ibv_get_device_name(device->context->device);
}

/* The most completions that an endpoint's own queues can leave in a CQ. */
static uint32_t entries_per_endpoint(const struct sve_group_config *config)
{
	return config->send_queue_size + SV_SEND_QUEUE_EXTRA + config->recv_queue_size;
}

static int check_limit(const struct sv_device *device, const char *field, uint64_t value, int limit)
{
	if (limit >= 0 && value <= (uint64_t)limit)
		return 0;
	return sv_fail(EINVAL, "%s is %llu, but %s allows at most %d", field,
		       (unsigned long long)value, name_of(device), limit);
}

static int choose_cq_size(struct sv_device *device, int max_cqe)
{
	const struct sve_group_config *config = &device->group->config;
	const uint64_t least = (uint64_t)config->srq_size + entries_per_endpoint(config);
	uint64_t size = config->cq_size;

	if (!size) {
		size = (uint64_t)config->srq_size + DEFAULT_CQ_SIZE;
		if (size > (uint64_t)max_cqe)
			size = (uint64_t)max_cqe;
		if (size < least)
			size = least;
	}
	if (size < least)
		return sv_fail(EINVAL, "cq_size is %u, but one endpoint's queues need %llu entries",
			       config->cq_size, (unsigned long long)least);
	device->cq_size = (uint32_t)size;
	return check_limit(device, "cq_size", size, max_cqe);
}

static int fit_to_limits(struct sv_device *device)
{
	const struct sve_group_config *config = &device->group->config;
	struct ibv_device_attr attr;
	int result = ibv_query_device(device->context, &attr);

	if (result)
		return sv_fail_call(sv_verb_error(result), "ibv_query_device on %s",
				    name_of(device));
	if (check_limit(device, "send_queue_size", config->send_queue_size,
			attr.max_qp_wr - SV_SEND_QUEUE_EXTRA) ||
	    check_limit(device, "recv_queue_size", config->recv_queue_size, attr.max_qp_wr) ||
	    check_limit(device, "srq_size", config->srq_size, attr.max_srq_wr) ||
	    check_limit(device, "max_sge", config->max_sge, attr.max_sge))
		return -1;
	return choose_cq_size(device, attr.max_cqe);
}

static int open_channel(struct sv_device *device)
{
	device->channel = ibv_create_comp_channel(device->context);
	if (!device->channel)
		return sv_fail_call(errno, "ibv_create_comp_channel on %s", name_of(device));
	return sv_notify_watch(device->group, device->channel->fd, device);
}

static int open_srq(struct sv_device *device)
{
	const struct sve_group_config *config = &device->group->config;
	struct ibv_srq_init_attr init = { .attr = { .max_wr = config->srq_size,
						    .max_sge = config->max_sge } };

	device->srq = ibv_create_srq(device->pd, &init);
	if (!device->srq)
		return sv_fail_call(errno, "ibv_create_srq of %u receives on %s", config->srq_size,
				    name_of(device));
	sv_name_requests(NULL, device->srq, sv_queue_context_of, &device->shared_receives);
	return 0;
}

static int open_resources(struct sv_device *device)
{
	struct sve_group *group = device->group;

	if (fit_to_limits(device) ||
	    sv_queue_init(&device->shared_receives, group->config.srq_size, &group->next_wr_id))
		return -1;
	device->pd = ibv_alloc_pd(device->context);
	if (!device->pd)
		return sv_fail_call(errno, "ibv_alloc_pd on %s", name_of(device));
	if (!group->config.busy_poll && open_channel(device))
		return -1;
	return group->config.srq_size ? open_srq(device) : 0;
}

/* Returns whether the verb succeeded. */
static bool report(struct sv_device *device, const char *verb, int result)
{
	if (result) {
		sv_fail_call(sv_verb_error(result), "%s on %s", verb, name_of(device));
		sv_notify_failure(device->group);
	}
	return !result;
}

void sv_device_destroy_srq(struct sv_device *device)
{
	if (device->srq && report(device, "ibv_destroy_srq", ibv_destroy_srq(device->srq)))
		device->srq = NULL;
}

static void close_device(struct sv_device *device)
{
	sv_device_destroy_srq(device);
	if (device->channel)
		report(device, "ibv_destroy_comp_channel",
		       ibv_destroy_comp_channel(device->channel));
	if (device->pd)
		report(device, "ibv_dealloc_pd", ibv_dealloc_pd(device->pd));
	sv_queue_destroy(&device->shared_receives);
	free(device);
}

static struct sv_device *open_device(struct sve_group *group, struct ibv_context *context)
{
	struct sv_device *device = calloc(1, sizeof(*device));

	if (!device) {
		sv_fail(ENOMEM, "no memory for a device");
		return NULL;
	}
	device->group = group;
	device->context = context;
	if (open_resources(device)) {
		const struct sv_failure failure = *sv_last_failure();

		close_device(device);
		sv_fail_with(&failure);
		return NULL;
	}
	SLIST_INSERT_HEAD(&group->devices, device, link);
	return device;
}

static struct ibv_context *only_device_of_host(void)
{
	int count = 0;
	struct ibv_context **list = rdma_get_devices(&count);
	struct ibv_context *context = list && count == 1 ? list[0] : NULL;

	if (list)
		rdma_free_devices(list);
	if (!count)
		sv_fail(ENODEV, "librdmacm could not open any RDMA device");
	else if (!context)
		sv_fail(EINVAL, "this host has %d RDMA devices, so one must be named", count);
	return context;
}

static struct sv_device *only_device(struct sve_group *group)
{
	struct sv_device *device = SLIST_FIRST(&group->devices);

	if (!device) {
		struct ibv_context *context = only_device_of_host();

		return context ? open_device(group, context) : NULL;
	}
	if (SLIST_NEXT(device, link)) {
		sv_fail(EINVAL, "the group uses several devices, so one must be named");
		return NULL;
	}
	return device;
}

struct sv_device *sv_device_get(struct sve_group *group, struct ibv_context *context)
{
	struct sv_device *device;

	if (group->closing) {
		sv_fail(ESHUTDOWN, "the group is closing");
		return NULL;
	}
	if (!context)
		return only_device(group);
	SLIST_FOREACH(device, &group->devices, link) {
		if (device->context == context)
			return device;
	}
	return open_device(group, context);
}

struct ibv_pd *sve_group_pd(struct sve_group *group, struct ibv_context *device)
{
	sv_lock(group);
	const struct sv_device *found = sv_device_get(group, device);
	sv_unlock(group);
	return found ? found->pd : NULL;
}

void sv_devices_close(struct sve_group *group)
{
	while (!SLIST_EMPTY(&group->cqs)) {
		struct sv_cq *cq = SLIST_FIRST(&group->cqs);

		SLIST_REMOVE_HEAD(&group->cqs, link);
		if (cq->unacked_events)
			ibv_ack_cq_events(cq->cq, cq->unacked_events);
		report(cq->device, "ibv_destroy_cq", ibv_destroy_cq(cq->cq));
		free(cq);
	}
	while (!SLIST_EMPTY(&group->devices)) {
		struct sv_device *device = SLIST_FIRST(&group->devices);

		SLIST_REMOVE_HEAD(&group->devices, link);
		close_device(device);
	}
}

static struct sv_cq *add_cq(struct sv_device *device)
{
	struct sve_group *group = device->group;
	/* Every shared receive may complete on any one CQ. */
	const uint32_t room =
		(device->cq_size - group->config.srq_size) / entries_per_endpoint(&group->config);
	unsigned int hash_bits = 1;

	while (UINT32_C(1) << hash_bits < room)
		hash_bits++;

	struct sv_cq *cq = calloc(1, sizeof(*cq) + (sizeof(cq->by_qp_num[0]) << hash_bits));

	if (!cq) {
		sv_fail(ENOMEM, "no memory for a CQ");
		return NULL;
	}
	cq->cq = ibv_create_cq(device->context, (int)device->cq_size, cq, device->channel, 0);
	if (!cq->cq) {
		sv_fail_call(errno, "ibv_create_cq of %u entries on %s", device->cq_size,
			     name_of(device));
		free(cq);
		return NULL;
	}
	cq->device = device;
	cq->room = room;
	cq->hash_shift = 32 - hash_bits;
	SLIST_INSERT_HEAD(&group->cqs, cq, link);
	/* A sleeping consumer has to come and arm it. */
	if (group->watched)
		sv_notify_wake(group);
	return cq;
}

struct sv_cq *sv_cq_with_room(struct sv_device *device)
{
	struct sv_cq *cq;

	SLIST_FOREACH(cq, &device->group->cqs, link) {
		if (cq->device == device && cq->room)
			return cq;
	}
	return add_cq(device);
}

void sv_cq_attach(struct sv_cq *cq, struct sve_endpoint *endpoint)
{
	endpoint->cq = cq;
	cq->room--;
	LIST_INSERT_HEAD(sv_cq_bucket(cq, endpoint->qp_num), endpoint, cq_link);
}

void sv_cq_detach(struct sve_endpoint *endpoint)
{
	LIST_REMOVE(endpoint, cq_link);
	endpoint->cq->room++;
	endpoint->cq = NULL;
}

void sv_cqs_arm(struct sve_group *group)
{
	struct sv_cq *cq;

	SLIST_FOREACH(cq, &group->cqs, link) {
		if (!cq->armed)
			cq->armed = report(cq->device, "ibv_req_notify_cq",
					   ibv_req_notify_cq(cq->cq, 0));
	}
}

void sv_device_take_cq_events(struct sv_device *device)
{
	struct ibv_cq *fired;
	void *context;

	while (!ibv_get_cq_event(device->channel, &fired, &context)) {
		struct sv_cq *cq = context;

		cq->armed = false;
		if (++cq->unacked_events == ACK_BATCH) {
			ibv_ack_cq_events(fired, ACK_BATCH);
			cq->unacked_events = 0;
		}
	}
	if (errno != EAGAIN)
		report(device, "ibv_get_cq_event", -1);
}
