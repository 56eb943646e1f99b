#include "ucma/listing.h"

#include <stdio.h>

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

/* As enum rdma_cm_state numbers it. */
static uint32_t kernel_state_of(const struct sv_ucma_id *id)
{
	static const uint8_t states[] = {
		[SV_ID_RESOLVING] = 1,	[SV_ID_ADDR_RESOLVED] = 2, [SV_ID_ROUTE_RESOLVED] = 4,
		[SV_ID_CONNECTION] = 5, [SV_ID_BOUND] = 7,	   [SV_ID_LISTENING] = 8,
	};

	return states[id->state];
}

static void add_id(struct sv_report *report, const struct sv_ucma_id *id)
{
	bool is_listener = id->state == SV_ID_LISTENING;
	struct sv_address_text text;
	struct sv_cm_id_record record = {
		.qp_number = id->connection ? id->connection->terms.qp_number : 0,
		.unread_events = id->events_queued,
		.handle = id->handle,
		.port_space = id->port_space,
		.qp_type = id->qp_type,
		.kernel_state = kernel_state_of(id),
	};

	if (id->has_device)
		record.devices = 1U << id->device->config.index;
	else if (is_listener)
		record.devices = UINT32_MAX;
	SV_SET_TEXT(record.state, sv_ucma_id_state_name(id));
	SV_SET_TEXT(record.space, port_space_name(id->port_space));
	SV_SET_TEXT(record.address, sv_address_text(&id->binding.address, &text));
	sv_address_write(&id->binding.address, &record.source, sizeof(record.source));
	if (id->destination.family) {
		SV_SET_TEXT(record.peer, sv_address_text(&id->destination, &text));
		sv_address_write(&id->destination, &record.destination, sizeof(record.destination));
	}
	SV_REPORT_ADD(report, is_listener ? SV_RECORD_LISTENER : SV_RECORD_CONNECTION, record);
}

void sv_ucma_list(const struct sv_process *process, struct sv_report *report)
{
	if (!process->ucma)
		return;
	sv_table_for_each(id, &process->ucma->ids, const struct sv_ucma_id)
		if (id->state != SV_ID_IDLE)
			add_id(report, id);
}
