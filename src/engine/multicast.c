#include "engine/multicast.h"

#include "base/descriptor.h"
#include "engine/engine.h"
#include "engine/network.h"

#define MEMBERS "multicast-member"
#define SENDERS "multicast-sender"

void sv_multicast_init(struct sv_multicast *multicast)
{
	*multicast = (struct sv_multicast){ .member_fd = -1, .sender_fd = -1 };
}

void sv_multicast_close(struct sv_multicast *multicast)
{
	sv_fd_close(&multicast->member_fd);
	sv_fd_close(&multicast->sender_fd);
	multicast->members_known = false;
}

static int become_member(struct sv_engine *engine)
{
	struct sv_multicast *multicast = &engine->multicast;
	struct sv_slot_set senders;

	if (multicast->member_fd >= 0)
		return 0;
	multicast->member_fd =
		sv_registry_hold(&engine->registry, MEMBERS "/%u", engine->shard.slot);
	if (multicast->member_fd >= 0 &&
	    sv_registry_scan(&engine->registry, SENDERS, true, &senders) >= 0)
		return 0;
	sv_fd_close(&multicast->member_fd);
	return sv_refuse_errno(&engine->device->log, errno, "join the group");
}

int sv_multicast_join(struct sv_engine *engine, const union ibv_gid *group)
{
	int error = become_member(engine);

	return error || !engine->network ? error : sv_network_join(engine, group);
}

void sv_multicast_leave(struct sv_engine *engine, const union ibv_gid *group)
{
	if (engine->network)
		sv_network_leave(engine, group);
	if (sv_list_is_empty(&engine->shard.groups))
		sv_fd_close(&engine->multicast.member_fd);
}

static void find_members(struct sv_engine *engine)
{
	struct sv_multicast *multicast = &engine->multicast;
	int saved = errno;

	if (multicast->sender_fd < 0) {
		multicast->sender_fd =
			sv_registry_hold(&engine->registry, SENDERS "/%u", engine->shard.slot);
		multicast->members_known = false;
	}
	for (int i = 0; i < SV_SLOT_LIMIT && sv_fd_receive(multicast->sender_fd, NULL, 0) >= 0; i++)
		multicast->members_known = false;
	if (!multicast->members_known)
		multicast->members_known = sv_registry_scan(&engine->registry, MEMBERS, false,
							    &multicast->members) >= 0;
	errno = saved;
}

/* Lists the paths to this host's members, or returns the one that must make room first. */
static struct sv_path *list_local_paths(struct sv_engine *engine, uint32_t length,
					struct sv_path **paths, unsigned int *count)
{
	struct sv_slot_set *members = &engine->multicast.members;

	find_members(engine);
	for (uint8_t slot = 1; slot < SV_SLOT_LIMIT; slot++) {
		struct sv_path *path = members->has[slot] ? sv_path_to(engine, slot, NULL) : NULL;

		if (!path)
			continue;
		if (sv_path_is_open(path) && sv_ring_has_room(&path->outbox.writer, length, false))
			paths[(*count)++] = path;
		else if (sv_path_is_stuck(path))
			sv_count(&engine->shard, SV_COUNTER_SEND_DISCARDS);
		else
			return path;
	}
	return NULL;
}

SV_NOINLINE enum sv_send_result sv_multicast_send(struct sv_engine *engine,
						  const struct sv_outgoing *outgoing,
						  struct sv_path **full)
{
	bool on_network = engine->network && sv_network_carries_group(engine, outgoing->route);
	struct sv_path *paths[SV_SLOT_LIMIT];
	unsigned int count = 0;
	enum sv_send_result result = SV_SEND_DONE;

	if (!(on_network && engine->device->config.no_shm) &&
	    (*full = list_local_paths(engine, outgoing->packet.length, paths, &count)))
		return SV_SEND_FULL;
	/* Only the network can still be full, so it goes first. */
	if (on_network &&
	    (result = sv_path_send(&engine->network_path, outgoing)) != SV_SEND_DONE) {
		*full = &engine->network_path;
		return result;
	}
	for (unsigned int i = 0; i < count && result != SV_SEND_FAULT; i++) {
		result = sv_path_send(paths[i], outgoing);
		/* The earlier copies have filled the tap. Another try would repeat them. */
		if (result == SV_SEND_FULL)
			sv_count(&engine->shard, SV_COUNTER_SEND_DISCARDS);
	}
	return result == SV_SEND_FAULT ? SV_SEND_FAULT : SV_SEND_DONE;
}
