/*
 * Multicast. On this host a datagram goes to every process that has any group, which keeps it or
 * not; such processes hold a name. A sender holds one too, and is poked when a new one appears, so
 * a datagram that is sent after ibv_attach_mcast() has returned always arrives.
 */
#ifndef SV_ENGINE_MULTICAST_H
#define SV_ENGINE_MULTICAST_H

#include "engine/path.h"
#include "host/registry.h"

struct sv_multicast {
	int member_fd;
	int sender_fd;
	bool members_known;
	unsigned int member_count;
	uint16_t members[SV_SLOT_COUNT];
};

void sv_multicast_init(struct sv_multicast *multicast);
void sv_multicast_close(struct sv_multicast *multicast);

/* For the process's first attachment to a group, and after its last. 0, or refuses the verb. */
int sv_multicast_join(struct sv_engine *engine, const union ibv_gid *group);
void sv_multicast_leave(struct sv_engine *engine, const union ibv_gid *group);

/* To all or to none. On SV_SEND_FULL, *full is the path to wait for. */
enum sv_send_result sv_multicast_send(struct sv_engine *engine, const struct sv_outgoing *outgoing,
				      struct sv_path **full);

#endif
