#include "engine/multicast.h"

#include "base/descriptor.h"
#include "engine/engine.h"
#include "engine/network.h"

#define MEMBERS "multicast-member"
#define SENDERS "multicast-sender"

void sv_multicast_init(struct sv_multicast *multicast)
{
	multicast->member_fd = -1;
	multicast->sender_fd = -1;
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

static void list_members(struct sv_engine *engine)
{
	struct sv_multicast *multicast = &engine->multicast;
	struct sv_slot_set found;

	if (sv_registry_scan(&engine->registry, MEMBERS, false, &found) < 0)
		return;
	multicast->members_known = true;
	multicast->member_count = 0;
	for (uint16_t slot = 0; slot < SV_SLOT_LIMIT; slot++)
		if (found.has[slot])
			multicast->members[multicast->member_count++] = slot;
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
	for (unsigned int i = 0;
	     i < SV_SLOT_LIMIT && sv_fd_receive(multicast->sender_fd, NULL, 0) >= 0; i++)
		multicast->members_known = false;
	if (!multicast->members_known)
		list_members(engine);
	errno = saved;
}

static bool has_room(struct sv_path *path, uint32_t length)
{
	return sv_path_is_open(path, length) &&
	       sv_ring_has_room(&path->outbox.writer, length, false);
}

/* The path to a member on this host that must make room first, or NULL. */
static struct sv_path *find_full_path(struct sv_engine *engine, uint32_t length)
{
	find_members(engine);
	for (unsigned int i = 0; i < engine->multicast.member_count; i++) {
		struct sv_path *path = sv_path_to(engine, engine->multicast.members[i], NULL);

		if (path && !has_room(path, length) && !sv_path_is_stuck(path))
			return path;
	}
	return NULL;
}

SV_NOINLINE enum sv_send_result sv_multicast_send(struct sv_engine *engine,
						  const struct sv_outgoing *outgoing,
						  struct sv_path **full)
{
	bool on_network = engine->network && sv_network_carries_group(engine, outgoing->route);
	bool in_memory = !(on_network && engine->device->config.no_shm);
	enum sv_send_result result = SV_SEND_DONE;

	if (in_memory && (*full = find_full_path(engine, outgoing->packet.length)))
		return SV_SEND_FULL;
	/* Only the network can still be full, so it goes first. */
	if (on_network &&
	    (result = sv_path_send(&engine->network_path, outgoing)) != SV_SEND_DONE) {
		*full = &engine->network_path;
		return result;
	}
	for (unsigned int i = 0;
	     in_memory && i < engine->multicast.member_count && result != SV_SEND_FAULT; i++) {
		struct sv_path *path = engine->paths[engine->multicast.members[i]];

		result = path ? sv_path_send(path, outgoing) : SV_SEND_DONE;
		/* It is stuck, or the earlier copies have filled the tap and must not be repeated.
		 */
		if (result == SV_SEND_FULL)
			sv_count(&engine->shard, SV_COUNTER_SEND_DISCARDS);
	}
	return result == SV_SEND_FAULT ? SV_SEND_FAULT : SV_SEND_DONE;
}
