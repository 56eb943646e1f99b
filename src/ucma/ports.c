#include "ucma/ports.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "packet/bytes.h"
#include "packet/route.h"

enum {
	/* Later holders of one scope go unnamed, which can only let through a bind that clashes. */
	SEATS = 8,
	EXCLUSIVE = 'x',
	SHARED = 's',

	/* Within Linux's usual range. */
	FIRST_EPHEMERAL = 32768,
	BLOCK_SIZE = 64,
	BLOCKS = 441,
};

enum scope {
	ADDRESS,
	ANY_IPV4,
	ANY_IPV6,
	ANY,
	SOME_IPV4,
	SOME_IPV6,
	SCOPE_COUNT,
};

struct sv_port_block {
	struct sv_list node;
	struct sv_socket name;
	uint64_t first; /* The service id of its first port. */
	uint64_t used;
};

/* The start of a name. */
struct family {
	char text[52];
};

void sv_ports_init(struct sv_ports *ports, const struct sv_registry *registry, uint32_t seed)
{
	*ports = (struct sv_ports){ .registry = registry, .cursor = seed };
	sv_list_init(&ports->blocks);
}

static enum scope wildcard_of(const struct sv_address *address)
{
	return sv_gid_is_ipv4(&address->gid) ? ANY_IPV4 : ANY_IPV6;
}

static enum scope scope_of(const struct sv_binding *binding)
{
	if (!sv_gid_is_wildcard(&binding->address.gid))
		return ADDRESS;
	if (wildcard_of(&binding->address) == ANY_IPV6 && !binding->family_only)
		return ANY;
	return wildcard_of(&binding->address);
}

/* The scopes that a binding clashes with, as bits. */
static unsigned int rivals_of(const struct sv_binding *binding)
{
	unsigned int ipv4 = 1 << ANY_IPV4 | 1 << SOME_IPV4;
	unsigned int ipv6 = 1 << ANY_IPV6 | 1 << SOME_IPV6;

	switch (scope_of(binding)) {
	case ADDRESS:
		return 1 << ANY | 1 << wildcard_of(&binding->address) | 1 << ADDRESS;
	case ANY_IPV4:
		return 1 << ANY | ipv4;
	case ANY_IPV6:
		return 1 << ANY | ipv6;
	default:
		return 1 << ANY | ipv4 | ipv6;
	}
}

/* "PORT/SCOPE", and then "/KIND" unless that is 0. */
static const char *name_family(const struct sv_address *address, enum scope scope, char kind,
			       struct family *family)
{
	static const char *const names[SCOPE_COUNT] = {
		[ANY_IPV4] = "any4",   [ANY_IPV6] = "any6",   [ANY] = "any",
		[SOME_IPV4] = "some4", [SOME_IPV6] = "some6",
	};
	const char suffix[] = { kind ? '/' : 0, kind, 0 };
	char hex[2 * sizeof(address->gid) + 1];

	(void)snprintf(hex, sizeof(hex), "%016" PRIx64 "%016" PRIx64, sv_get64(address->gid.raw),
		       sv_get64(address->gid.raw + 8));
	(void)snprintf(family->text, sizeof(family->text), "cm/%x/%x/%s%s",
		       sv_service_space(address->service_id), sv_service_port(address->service_id),
		       scope == ADDRESS ? hex : names[scope], suffix);
	return family->text;
}

static int hold(const struct sv_ports *ports, const char *family, unsigned int number,
		struct sv_socket *name)
{
	int fd = sv_registry_hold(ports->registry, "%s/%u", family, number);

	if (fd < 0)
		return errno;
	*name = sv_socket_of(fd);
	return 0;
}

static int take_seat(const struct sv_ports *ports, const char *family, struct sv_socket *name)
{
	for (unsigned int seat = 0; seat < SEATS; seat++) {
		int error = hold(ports, family, seat, name);

		if (error != EADDRINUSE)
			return error;
	}
	return 0;
}

static char kind_of(const struct sv_binding *binding)
{
	return binding->shared ? SHARED : EXCLUSIVE;
}

static int clash_in(enum scope scope)
{
	return scope == ADDRESS ? EADDRINUSE : EADDRNOTAVAIL;
}

static int take_names(const struct sv_ports *ports, struct sv_binding *binding)
{
	enum scope scope = scope_of(binding);
	struct family family;

	name_family(&binding->address, scope, kind_of(binding), &family);

	int error = binding->shared ? take_seat(ports, family.text, &binding->scope_name)
				    : hold(ports, family.text, 0, &binding->scope_name);

	if (error || scope != ADDRESS)
		return error == EADDRINUSE ? clash_in(scope) : error;
	scope = sv_gid_is_ipv4(&binding->address.gid) ? SOME_IPV4 : SOME_IPV6;
	return take_seat(ports, name_family(&binding->address, scope, kind_of(binding), &family),
			 &binding->family_name);
}

static int check_rival(const struct sv_ports *ports, const struct sv_binding *binding,
		       enum scope scope, char kind)
{
	struct family family;

	/* Sharers never clash, and the exclusive name of our own scope is ours. */
	if (kind == kind_of(binding) && (binding->shared || scope == scope_of(binding)))
		return 0;

	int seat = sv_registry_find(ports->registry,
				    name_family(&binding->address, scope, kind, &family), SEATS);

	if (seat < 0)
		return errno;
	return seat < SEATS ? clash_in(scope) : 0;
}

/* Names are taken before rivals are sought, so that of two racing binds at most one succeeds. */
static int claim(const struct sv_ports *ports, struct sv_binding *binding)
{
	unsigned int rivals = rivals_of(binding);
	int error = take_names(ports, binding);

	for (enum scope scope = 0; scope < SCOPE_COUNT && !error; scope++)
		if (rivals >> scope & 1 && !(error = check_rival(ports, binding, scope, EXCLUSIVE)))
			error = check_rival(ports, binding, scope, SHARED);
	if (error)
		sv_ports_withdraw(binding);
	return error;
}

static uint64_t bit_of(uint64_t service_id)
{
	return UINT64_C(1) << service_id % BLOCK_SIZE;
}

static int add_block(struct sv_ports *ports, uint64_t service_id, struct sv_port_block **result)
{
	struct sv_port_block *block = calloc(1, sizeof(*block));
	struct family family;

	if (!block)
		return ENOMEM;
	(void)snprintf(family.text, sizeof(family.text), "cm/%x/block",
		       sv_service_space(service_id));

	int error =
		hold(ports, family.text, sv_service_port(service_id) / BLOCK_SIZE, &block->name);

	if (error) {
		free(block);
		return error;
	}
	block->first = service_id - service_id % BLOCK_SIZE;
	sv_list_prepend(&ports->blocks, &block->node);
	*result = block;
	return 0;
}

static void free_if_unused(struct sv_port_block *block)
{
	if (block->used)
		return;
	sv_list_remove(&block->node);
	sv_socket_close(&block->name);
	free(block);
}

static bool is_clash(int error)
{
	return error == EADDRINUSE || error == EADDRNOTAVAIL;
}

/* Tries the block's ports in turn from the cursor, so that a port just freed is the last reused. */
static int choose_in(struct sv_ports *ports, struct sv_port_block *block,
		     struct sv_binding *binding, bool announce)
{
	for (unsigned int i = 0; i < BLOCK_SIZE; i++) {
		uint64_t service_id = block->first + ports->cursor++ % BLOCK_SIZE;

		if (block->used & bit_of(service_id))
			continue;
		binding->address.service_id = service_id;

		int error = announce ? claim(ports, binding) : 0;

		if (!error) {
			block->used |= bit_of(service_id);
			binding->block = block;
		}
		if (!is_clash(error))
			return error;
	}
	return EADDRNOTAVAIL;
}

static int choose(struct sv_ports *ports, struct sv_binding *binding, bool announce)
{
	uint64_t space = binding->address.service_id;
	uint32_t start = ports->cursor / BLOCK_SIZE;
	int error = EADDRNOTAVAIL;

	sv_list_for_each(block, &ports->blocks, struct sv_port_block, node)
		if (block->used != UINT64_MAX &&
		    sv_service_space(block->first) == sv_service_space(space) &&
		    !is_clash(error = choose_in(ports, block, binding, announce)))
			return error;
	for (uint32_t i = 0; i < BLOCKS && is_clash(error); i++) {
		struct sv_port_block *block = NULL;

		error = add_block(
			ports, space + FIRST_EPHEMERAL + (start + i) % BLOCKS * BLOCK_SIZE, &block);
		if (block) {
			error = choose_in(ports, block, binding, announce);
			free_if_unused(block);
		}
	}
	return is_clash(error) ? EADDRNOTAVAIL : error;
}

int sv_ports_bind(struct sv_ports *ports, struct sv_binding *binding, bool announce)
{
	if (!sv_service_port(binding->address.service_id))
		return choose(ports, binding, announce);
	return claim(ports, binding);
}

int sv_ports_rebind(const struct sv_ports *ports, struct sv_binding *binding, bool shared,
		    bool family_only)
{
	if (binding->shared == shared && binding->family_only == family_only)
		return 0;
	sv_ports_withdraw(binding);

	struct sv_binding changed = *binding;

	changed.shared = shared;
	changed.family_only = family_only;

	int error = claim(ports, &changed);

	if (error)
		claim(ports, binding);
	else
		*binding = changed;
	return error;
}

int sv_ports_listen(const struct sv_ports *ports, struct sv_binding *binding, uint16_t slot)
{
	struct family family;

	return hold(ports, name_family(&binding->address, scope_of(binding), 0, &family), slot,
		    &binding->listener_name);
}

void sv_ports_withdraw(struct sv_binding *binding)
{
	sv_socket_close(&binding->listener_name);
	sv_socket_close(&binding->family_name);
	sv_socket_close(&binding->scope_name);
}

void sv_ports_release(struct sv_binding *binding)
{
	sv_ports_withdraw(binding);
	if (!binding->block)
		return;
	binding->block->used &= ~bit_of(binding->address.service_id);
	free_if_unused(binding->block);
	binding->block = NULL;
}

bool sv_binding_covers(const struct sv_binding *binding, const struct sv_address *destination)
{
	enum scope scope = scope_of(binding);

	if (binding->address.service_id != destination->service_id)
		return false;
	if (scope == ADDRESS)
		return sv_gid_equal(&binding->address.gid, &destination->gid);
	return scope == ANY || scope == wildcard_of(destination);
}

static uint16_t find_in(struct sv_ports *ports, const struct sv_address *destination,
			enum scope scope)
{
	uint16_t *hint = &ports->hints[destination->service_id % SV_PORT_HINTS];
	struct family family;

	name_family(destination, scope, EXCLUSIVE, &family);
	if (sv_registry_find(ports->registry, family.text, 1) != 0)
		return 0;
	name_family(destination, scope, 0, &family);
	if (*hint && sv_registry_is_held(ports->registry, "%s/%u", family.text, *hint) > 0)
		return *hint;
	*hint = sv_registry_find_slot(ports->registry, family.text);
	return *hint;
}

uint16_t sv_ports_find_listener(struct sv_ports *ports, const struct sv_address *destination)
{
	const enum scope scopes[] = { ADDRESS, wildcard_of(destination), ANY };
	uint16_t slot = 0;

	/* No id can be bound to a service outside the port spaces. */
	if (destination->service_id > UINT32_MAX)
		return 0;
	for (size_t i = 0; i < SV_COUNT_OF(scopes) && !slot; i++)
		slot = find_in(ports, destination, scopes[i]);
	return slot;
}
