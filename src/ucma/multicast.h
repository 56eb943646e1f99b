/* Joining a group, which only reports how to address it: ibv_attach_mcast() brings its traffic. */
#ifndef SV_UCMA_MULTICAST_H
#define SV_UCMA_MULTICAST_H

#include "ucma/id.h"

struct sv_membership {
	struct sv_list node;
	struct sv_ucma_id *id;
	uint32_t handle;
	uint32_t events_reported;
};

/* Drops the id's memberships, and their unread events. */
void sv_ucma_leave_all(struct sv_ucma_id *id);

int sv_ucma_join_ip(struct sv_ucma_call *call);
int sv_ucma_join(struct sv_ucma_call *call);
int sv_ucma_leave(struct sv_ucma_call *call);

#endif
