/* Multicast groups: which of a shard's QPs are attached to which address. */
#ifndef SV_DEVICE_GROUP_H
#define SV_DEVICE_GROUP_H

#include "device/shard.h"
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

static inline struct sv_group *sv_group_find(const struct sv_shard *shard, const union ibv_gid *gid)
{
	sv_list_for_each(group, &shard->groups, struct sv_group, node)
		if (sv_gid_equal(&group->gid, gid))
			return group;
	return NULL;
}

#endif
