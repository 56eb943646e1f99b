#include "ucma/multicast.h"

#include <stdlib.h>

#include "ucma/resolve.h"

/* Groups are told apart by GID, so on an InfiniBand port all share the first multicast LID. */
#define MULTICAST_LID 0xc000

static void describe_group(const struct sv_ucma_id *id, const union ibv_gid *group,
			   struct rdma_ucm_ud_param *param)
{
	const struct sv_device *device = id->device;
	struct sv_route route = id->route;
	int like = sv_ucma_first_gid_like(device, group);

	route.dgid = *group;
	if (sv_gid_is_ipv4(group) != sv_gid_is_ipv4(&route.sgid) && like >= 0)
		route.sgid = device->port.gids[like].gid;
	sv_ucma_fill_ah(id->device, &route, &param->ah_attr);
	if (!sv_device_is_roce(device))
		param->ah_attr.dlid = MULTICAST_LID;
	param->qp_num = SV_MULTICAST_QPN;
	param->qkey = id->qkey;
}

static int add_membership(struct sv_ucma_call *call, const union ibv_gid *group, uint64_t uid)
{
	struct sv_ucma *ucma = call->ucma;
	struct sv_membership *membership = calloc(1, sizeof(*membership));
	struct sv_ucma_event *event = NULL;

	if (membership && !sv_table_reserve(&ucma->memberships))
		event = sv_ucma_post(call->id, SV_UCMA_MULTICAST_JOIN, 0);
	if (!event) {
		free(membership);
		return sv_refuse_errno(call->log, ENOMEM, "join the group");
	}
	membership->id = call->id;
	do
		membership->handle = ++ucma->last_membership;
	while (!sv_table_insert(&ucma->memberships, membership->handle, membership));
	sv_list_append(&call->id->memberships, &membership->node);
	event->membership = membership;
	event->response.uid = uid;
	event->response.id = membership->handle;
	describe_group(call->id, group, &event->response.param.ud);
	call->out.handle = membership->handle;
	return 0;
}

static int join(struct sv_ucma_call *call, const void *sockaddr, size_t size, uint64_t uid)
{
	const struct sv_ucma_id *id = call->id;
	struct sv_address group;

	if (!id->has_device || (id->state != SV_ID_BOUND && id->state != SV_ID_ADDR_RESOLVED))
		return sv_ucma_refuse_state(id,
					    "bound to the device's address, or in ADDR_RESOLVED");
	if (id->qp_type != IBV_QPT_UD)
		return sv_refuse_loudly(call->log, SV_CAUSE_BAD_ARGUMENT,
					"only a UD id can join a group");
	if (!sv_address_read(&group, id->port_space, sockaddr, size) ||
	    !sv_gid_is_multicast(&group.gid))
		return sv_refuse_loudly(call->log, SV_CAUSE_BAD_ARGUMENT,
					"the group is not a multicast address");
	return add_membership(call, &group.gid, uid);
}

int sv_ucma_join_ip(struct sv_ucma_call *call)
{
	const struct rdma_ucm_join_ip_mcast *in = &call->in.join_ip;

	return join(call, &in->addr, sizeof(in->addr), in->uid);
}

int sv_ucma_join(struct sv_ucma_call *call)
{
	const struct rdma_ucm_join_mcast *in = &call->in.join;

	/* A send-only member differs only in that the library does not attach its QP. */
	if (in->join_flags > RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER)
		return sv_refuse_loudly(call->log, SV_CAUSE_BAD_ARGUMENT, "unknown join flags %#x",
					in->join_flags);
	return join(call, &in->addr, in->addr_size, in->uid);
}

static void leave(struct sv_membership *membership)
{
	struct sv_ucma_id *id = membership->id;

	sv_list_for_each_safe(event, &id->channel->events, struct sv_ucma_event, node)
		if (event->membership == membership)
			sv_ucma_event_free(event);
	sv_table_remove(&id->ucma->memberships, membership->handle);
	sv_list_remove(&membership->node);
	free(membership);
}

void sv_ucma_leave_all(struct sv_ucma_id *id)
{
	sv_list_for_each_safe(membership, &id->memberships, struct sv_membership, node)
		leave(membership);
}

int sv_ucma_leave(struct sv_ucma_call *call)
{
	uint32_t handle = call->in.destroy_id.id;
	struct sv_membership *membership = sv_table_find(&call->ucma->memberships, handle);

	if (!membership || membership->id->channel != call->channel)
		return sv_refuse_loudly(call->log, SV_CAUSE_BAD_HANDLE,
					"the channel has no membership %u", handle);
	call->out.events_reported = membership->events_reported;
	leave(membership);
	sv_ucma_channel_settle(call->channel, call->fd);
	return 0;
}
