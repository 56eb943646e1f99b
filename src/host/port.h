/* The device's one port as this host shapes it: its interface, addresses, state and MTU. */
#ifndef SV_HOST_PORT_H
#define SV_HOST_PORT_H

#include "config/config.h"

struct sv_gid_entry {
	union ibv_gid gid;
	bool valid;
	bool roce_v1; /* Only its type differs from the RoCE v2 entry of the same address. */
};

struct sv_port {
	char netdev[IF_NAMESIZE];
	uint32_t ifindex;
	bool active;
	enum ibv_mtu active_mtu;
	__be64 guid; /* Never zero; the same for every process with these settings. */
	/* At least one entry is always empty. */
	struct sv_gid_entry gids[SV_MAX_GIDS];
};

/*
 * Reads the host's interfaces. `port` is all zeroes, or an earlier reading: an address that is
 * still there then keeps its index. False, with the reason, if the settings name no such interface
 * or address; `port` is then unchanged.
 */
bool sv_port_read(struct sv_port *port, const struct sv_config *config, struct sv_reason *reason);

/* The GUIDs that the device shows: those of the settings, or else the port's. */
__be64 sv_port_node_guid(const struct sv_port *port, const struct sv_config *config);
__be64 sv_port_system_guid(const struct sv_port *port, const struct sv_config *config);

/* The type of an entry that is in use. */
enum ibv_gid_type sv_port_gid_type(const struct sv_port *port, const struct sv_config *config,
				   unsigned int index);

/* The GID by which messages name the port: its first, and link-local only if all are. */
const union ibv_gid *sv_port_address(const struct sv_port *port);

/* With the network off: the index of the further device that has a GID in any process, or 0. */
unsigned int sv_port_device_of_gid(const union ibv_gid *gid);

/* The index of a GID in the table, or -1. Of two entries with that GID, it is the RoCE v2 one. */
int sv_port_find_gid(const struct sv_port *port, const union ibv_gid *gid);

#endif
