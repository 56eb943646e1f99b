/* Multicast groups: which of this process's QPs are attached to which address. */
#ifndef SV_DEVICE_GROUP_H
#define SV_DEVICE_GROUP_H

#include "device/device.h"
#include "packet/route.h"

struct sv_group {
	struct sv_list node;
	union ibv_gid gid;
	struct sv_list members;
	uint32_t member_count;
};

struct sv_member {
	struct sv_list node;
	struct sv_qp *qp;
};

static inline struct sv_group *sv_group_find(const struct sv_device *device,
					     const union ibv_gid *gid)
{
	sv_list_for_each(group, &device->groups, struct sv_group, node)
		if (sv_gid_equal(&group->gid, gid))
			return group;
	return NULL;
}

#endif
