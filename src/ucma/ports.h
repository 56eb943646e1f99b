/*
 * Who has which port, among the processes of this host. Each fact is a name in the registry, so
 * a process that dies frees its ports, and one that is stopped holds up nobody.
 *
 * With PORT standing for "cm/SPACE/NUMBER", and SCOPE for an address or a wildcard:
 *
 *	PORT/SCOPE/x/0        an id is bound there
 *	PORT/SCOPE/s/SEAT     an id is bound there with REUSEADDR
 *	PORT/some4/KIND/SEAT  (or some6) tells wildcards that some address of that family is bound
 *	PORT/SCOPE/SLOT       the process in SLOT listens there
 *	cm/SPACE/block/N      a process hands out 64 ephemeral ports
 *
 * Ids that only connect need no name of their own, and so cost no descriptor.
 */
#ifndef SV_UCMA_PORTS_H
#define SV_UCMA_PORTS_H

#include "base/list.h"
#include "host/registry.h"
#include "ucma/address.h"
#include "ucma/socket.h"

#define SV_PORT_HINTS 64

struct sv_port_block;

/* What one id holds. */
struct sv_binding {
	struct sv_address address;
	bool shared;		     /* REUSEADDR */
	bool family_only;	     /* AFONLY: the IPv6 wildcard leaves IPv4 alone. */
	struct sv_port_block *block; /* If the port is ephemeral. */
	struct sv_socket scope_name;
	struct sv_socket family_name;
	struct sv_socket listener_name;
};

struct sv_ports {
	const struct sv_registry *registry;
	struct sv_list blocks;
	uint32_t cursor;	       /* Where the search for an ephemeral port goes on. */
	uint16_t hints[SV_PORT_HINTS]; /* The slots where listeners were last found. */
};

void sv_ports_init(struct sv_ports *ports, const struct sv_registry *registry, uint32_t seed);

/*
 * Takes the port in the binding's address, or for port 0 chooses one. Returns 0; EADDRINUSE if the
 * same address has it; EADDRNOTAVAIL if either side is a wildcard or no port is free; or the errno
 * of a system call. With `announce` false, a chosen port is kept from other choices only.
 */
int sv_ports_bind(struct sv_ports *ports, struct sv_binding *binding, bool announce);
/* Binds again, with these options. A failure changes nothing. */
int sv_ports_rebind(const struct sv_ports *ports, struct sv_binding *binding, bool shared,
		    bool family_only);
/* Announces the listener of a binding that is not shared. Returns 0 or an errno. */
int sv_ports_listen(const struct sv_ports *ports, struct sv_binding *binding, uint16_t slot);
/* Gives up the binding's names, and keeps its place in a block. */
void sv_ports_withdraw(struct sv_binding *binding);
void sv_ports_release(struct sv_binding *binding);

bool sv_binding_covers(const struct sv_binding *binding, const struct sv_address *destination);
/* The slot of the process that listens for `destination`, or 0. */
uint16_t sv_ports_find_listener(struct sv_ports *ports, const struct sv_address *destination);

#endif
