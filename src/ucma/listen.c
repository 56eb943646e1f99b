#include "ucma/listen.h"

#include <stdlib.h>

#include "ucma/gsi.h"
#include "ucma/resolve.h"

enum {
	MAX_BACKLOG = 1024 /* Linux's net.rdma_ucm.max_backlog. */
};

void sv_ucma_stop_listening(struct sv_ucma_id *id)
{
	sv_list_remove(&id->listening);
	for (unsigned int i = 0; id->mirrors && i < id->ucma->gsi_count; i++)
		sv_ports_withdraw(&id->mirrors[i]);
	free(id->mirrors);
	id->mirrors = NULL;
}

static int announce(struct sv_gsi *gsi, struct sv_binding *binding)
{
	int error = sv_gsi_become_passive(gsi);

	if (!error)
		error = sv_ports_listen(&gsi->ports, binding, gsi->shard->slot);
	return error ? sv_refuse_errno(gsi->ucma->log, error, "announce the listener") : 0;
}

static bool has_names_of_its_own(const struct sv_gsi *gsi)
{
	for (const struct sv_gsi *earlier = gsi->ucma->gsis; earlier < gsi; earlier++)
		if (sv_gsi_shares_names(earlier, gsi))
			return false;
	return true;
}

/* A device with an address of its own has its own ports, and a wildcard must have it there too. */
static int mirror(struct sv_ucma_id *id)
{
	struct sv_ucma *ucma = id->ucma;
	int error = 0;

	if (ucma->gsi_count == 1 || !sv_gid_is_wildcard(&id->binding.address.gid))
		return 0;
	id->mirrors = calloc(ucma->gsi_count, sizeof(*id->mirrors));
	if (!id->mirrors)
		return sv_refuse_errno(ucma->log, ENOMEM, "announce the listener");
	for (unsigned int i = 1; i < ucma->gsi_count && !error; i++) {
		struct sv_binding *binding = &id->mirrors[i];

		if (!has_names_of_its_own(&ucma->gsis[i]))
			continue;
		binding->address = id->binding.address;
		binding->family_only = id->binding.family_only;
		error = sv_ports_bind(&ucma->gsis[i].ports, binding, true);
		error = error ? sv_ucma_refuse_port(id, &binding->address, error)
			      : announce(&ucma->gsis[i], binding);
	}
	return error;
}

static int announce_listener(struct sv_ucma_id *id)
{
	/* REUSEADDR lets ids share a port only until one of them listens. */
	int error = sv_ucma_rebind(id, false, id->binding.family_only);

	if (error || (error = mirror(id)) ||
	    (error = announce(sv_container_of(id->ports, struct sv_gsi, ports), &id->binding)))
		sv_ucma_stop_listening(id);
	return error;
}

int sv_ucma_listen(struct sv_ucma_call *call)
{
	struct sv_ucma_id *id = call->id;
	const struct sv_address anywhere = sv_address_wildcard(AF_INET, id->port_space);
	uint32_t backlog = call->in.listen.backlog;
	int error = id->state == SV_ID_IDLE ? sv_ucma_bind_to(id, &anywhere) : 0;

	if (error)
		return error;
	if (id->state != SV_ID_BOUND)
		return sv_ucma_refuse_state(id, "new or bound");
	error = announce_listener(id);
	if (error)
		return error;
	id->state = SV_ID_LISTENING;
	id->backlog = backlog && backlog < MAX_BACKLOG ? backlog : MAX_BACKLOG;
	sv_list_append(&call->ucma->listeners, &id->listening);
	return 0;
}
