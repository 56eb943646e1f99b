#include "verbs/ah.h"

#include <errno.h>
#include <stdlib.h>

#include "device/group.h"
#include "explain/names.h"
#include "verbs/reach.h"

enum {
	FIRST_MULTICAST_LID = 0xc000,
	PERMISSIVE_LID = 0xffff,
	MAX_HOP_LIMIT = 0xff
};

int sv_create_ah(struct ibv_pd *pd_view, const struct ibv_ah_attr *attr, struct ibv_ah **view)
{
	struct ibv_context *context = pd_view->context;
	struct sv_route route;
	struct sv_reason reason;
	struct sv_pd *pd;
	struct sv_ah *ah;
	int error = sv_find_pd(context, pd_view, &pd);

	if (error)
		return error;
	if (!attr)
		return sv_refuse_loudly(sv_log_of(context), SV_CAUSE_BAD_ARGUMENT, "attr is NULL");
	if (!sv_route_resolve(&route, sv_device_of(context), attr, &reason))
		return sv_refuse_loudly(sv_log_of(context), reason.cause, "%s", reason.text);

	/* A datagram keeps the hop limit that it was given. */
	struct ibv_ah_attr copy = *attr;

	if ((error = sv_reach(sv_device_of(context), &copy)) ||
	    (error = sv_find_pd(context, pd_view, &pd)) || (error = sv_new_ah(context, &ah)))
		return error;
	ah->ibv = (struct ibv_ah){ context, pd_view, ah->object.handle };
	ah->route = route;
	ah->pd = pd;
	pd->object.users++;
	*view = &ah->ibv;
	return 0;
}

void sv_ah_release(struct sv_object *object)
{
	struct sv_ah *ah = sv_container_of(object, struct sv_ah, object);

	ah->pd->object.users--;
	sv_object_remove(object);
	sv_object_free(object, ah);
}

int sv_destroy_ah(struct ibv_ah *view)
{
	struct sv_ah *ah;
	int error = sv_find_ah(view->context, view, &ah);

	if (!error)
		sv_ah_release(&ah->object);
	return error;
}

/* A datagram to a group, or to some other loopback address, is answered from a GID of its family.
 */
static int source_index(const struct sv_device *device, const struct sv_route *route)
{
	int index = sv_port_find_gid(&device->port, &route->dgid);

	if (index >= 0 ||
	    !(sv_gid_is_multicast(&route->dgid) || sv_device_owns_gid(device, &route->dgid)))
		return index;
	for (index = 0; index < SV_MAX_GIDS; index++)
		if (device->port.gids[index].valid &&
		    sv_gid_is_ipv4(&device->port.gids[index].gid) == sv_gid_is_ipv4(&route->sgid))
			return index;
	return -1;
}

int sv_ah_attr_from_wc(struct sv_device *device, uint8_t port, const struct ibv_wc *wc,
		       const struct ibv_grh *grh, struct ibv_ah_attr *attr)
{
	struct sv_route route;
	int index;

	if (!wc || !attr)
		return sv_refuse_loudly(&device->log, SV_CAUSE_BAD_ARGUMENT,
					"wc or ah_attr is NULL");
	*attr = (struct ibv_ah_attr){
		.dlid = wc->slid,
		.sl = wc->sl,
		.src_path_bits = wc->dlid_path_bits,
		.port_num = port,
	};
	if (!(wc->wc_flags & IBV_WC_GRH))
		return 0;
	if (!grh || !sv_route_from_grh(&route, (const uint8_t *)grh) ||
	    (index = source_index(device, &route)) < 0)
		return sv_refuse_loudly(&device->log, SV_CAUSE_BAD_ARGUMENT,
					"grh is not the first 40 bytes of a datagram to this port");
	attr->is_global = 1;
	attr->grh = (struct ibv_global_route){ route.sgid, route.flow_label, (uint8_t)index,
					       MAX_HOP_LIMIT, route.traffic_class };
	return 0;
}

static int find_datagram_qp(struct ibv_qp *view, const union ibv_gid *gid, struct sv_qp **qp)
{
	struct sv_log *log = sv_log_of(view->context);
	int error = sv_find_qp(view->context, view, qp);

	if (error)
		return error;
	if ((*qp)->type != IBV_QPT_UD)
		return sv_refuse_loudly(log, SV_CAUSE_BAD_OBJECT,
					"qp %#x is %s, and only UD has multicast", (*qp)->number,
					sv_qp_type_name((*qp)->type));
	if (!gid || !sv_gid_is_multicast(gid))
		return sv_refuse_loudly(log, SV_CAUSE_BAD_ARGUMENT,
					"the GID is not a multicast address");
	return 0;
}

static struct sv_member *find_member(const struct sv_group *group, const struct sv_qp *qp)
{
	if (group)
		sv_list_for_each(member, &group->members, struct sv_member, node)
			if (member->qp == qp)
				return member;
	return NULL;
}

static int check_room(struct sv_device *device, const struct sv_group *group)
{
	const struct ibv_device_attr *limits = &device->config.device.orig_attr;
	const char *limit = NULL;

	if (!group && device->group_count >= (uint32_t)limits->max_mcast_grp)
		limit = "max_mcast_grp";
	else if ((group ? group->member_count : 0) >= (uint32_t)limits->max_mcast_qp_attach)
		limit = "max_mcast_qp_attach";
	else if (device->attachments >= (uint32_t)limits->max_total_mcast_qp_attach)
		limit = "max_total_mcast_qp_attach";
	if (!limit)
		return 0;
	return sv_refuse(&device->log, SV_CAUSE_TOO_MANY_OBJECTS, "the device's %s is reached",
			 limit);
}

static int open_group(struct sv_shard *shard, const union ibv_gid *gid, struct sv_group **opened)
{
	struct sv_device *device = shard->device;
	struct sv_group *group = calloc(1, sizeof(*group));
	int error = group ? sv_multicast_join(sv_engine_of(shard), gid)
			  : sv_refuse_errno(&device->log, ENOMEM, "join the group");

	if (error) {
		free(group);
		return error;
	}
	group->gid = *gid;
	sv_list_init(&group->members);
	sv_list_append(&shard->groups, &group->node);
	device->group_count++;
	*opened = group;
	return 0;
}

int sv_attach_mcast(struct ibv_qp *view, const union ibv_gid *gid, uint16_t lid)
{
	struct sv_device *device = sv_device_of(view->context);
	struct sv_qp *qp;
	int error = find_datagram_qp(view, gid, &qp);

	if (error)
		return error;
	if (qp->inherited)
		return sv_refuse_loudly(&device->log, SV_CAUSE_INHERITED, "qp %#x is the parent's",
					qp->number);
	if (!sv_device_is_roce(device) && (lid < FIRST_MULTICAST_LID || lid == PERMISSIVE_LID))
		return sv_refuse_loudly(&device->log, SV_CAUSE_BAD_ARGUMENT,
					"%#x is not a multicast LID", lid);

	struct sv_group *group = sv_group_find(qp->shard, gid);

	if (find_member(group, qp) || (error = check_room(device, group)))
		return error;

	struct sv_member *member = malloc(sizeof(*member));

	if (!member)
		return sv_refuse_errno(&device->log, ENOMEM, "join the group");
	if (!group && (error = open_group(qp->shard, gid, &group))) {
		free(member);
		return error;
	}
	member->qp = qp;
	sv_list_append(&group->members, &member->node);
	group->member_count++;
	device->attachments++;
	qp->attachments++;
	return 0;
}

static bool detach(struct sv_group *group, struct sv_qp *qp)
{
	struct sv_member *member = find_member(group, qp);

	if (!member)
		return false;
	sv_list_remove(&member->node);
	free(member);
	qp->attachments--;
	qp->device->attachments--;
	if (--group->member_count)
		return true;
	sv_list_remove(&group->node);
	qp->device->group_count--;
	sv_multicast_leave(sv_engine_of(qp->shard), &group->gid);
	free(group);
	return true;
}

int sv_detach_mcast(struct ibv_qp *view, const union ibv_gid *gid)
{
	struct sv_gid_text text;
	struct sv_qp *qp;
	int error = find_datagram_qp(view, gid, &qp);

	if (error || detach(sv_group_find(qp->shard, gid), qp))
		return error;
	return sv_refuse(&qp->device->log, SV_CAUSE_NOT_FOUND, "qp %#x is not attached to %s",
			 qp->number, sv_gid_text(gid, &text));
}

void sv_detach_all(struct sv_qp *qp)
{
	if (qp->attachments)
		sv_list_for_each_safe(group, &qp->shard->groups, struct sv_group, node)
			detach(group, qp);
}
