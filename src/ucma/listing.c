#include "ucma/listing.h"

#include "ucma/id.h"

static const char *port_space_name(uint16_t port_space)
{
	switch (port_space) {
	case RDMA_PS_TCP:
		return "tcp";
	case RDMA_PS_UDP:
		return "udp";
	case RDMA_PS_IB:
		return "ib";
	default:
		return "ipoib";
	}
}

void sv_ucma_list(const struct sv_process *process,
		  void (*visit)(const struct sv_ucma_entry *entry, void *context), void *context)
{
	const struct sv_ucma *ucma = process->ucma;

	if (!ucma)
		return;
	sv_table_for_each(id, &ucma->ids, const struct sv_ucma_id) {
		struct sv_address_text address;
		struct sv_address_text peer;
		const struct sv_ucma_entry entry = {
			.handle = id->handle,
			.is_listener = id->state == SV_ID_LISTENING,
			.state = sv_ucma_id_state_name(id),
			.port_space = port_space_name(id->port_space),
			.address = sv_address_text(&id->binding.address, &address),
			.peer = id->destination.family ? sv_address_text(&id->destination, &peer)
						       : NULL,
			.qp_number = id->connection ? id->connection->terms.qp_number : 0,
			.peer_qp_number = id->connection ? id->connection->terms.peer_qp_number : 0,
			.unread_events = id->events_queued,
		};

		if (id->state != SV_ID_IDLE)
			visit(&entry, context);
	}
}
