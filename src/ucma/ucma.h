/*
 * The kernel's side of librdmacm: what /dev/infiniband/rdma_cm does. All of it is guarded by the
 * engine's lock.
 */
#ifndef SV_UCMA_UCMA_H
#define SV_UCMA_UCMA_H

#include "cm/cm.h"
#include "engine/client.h"
#include "engine/engine.h"
#include "ucma/ports.h"

struct sv_ucma {
	struct sv_engine_client client;
	struct sv_engine *engine;
	struct sv_device *device;
	struct sv_shard *shard;
	struct sv_log *log;

	struct sv_table channels;    /* struct sv_ucma_channel, by number. */
	struct sv_table ids;	     /* struct sv_ucma_id, by handle. */
	struct sv_table memberships; /* struct sv_membership, by handle. */
	struct sv_list listeners;
	struct sv_list early; /* Requests that wait for a listener. */
	uint32_t early_count;
	uint32_t last_channel;
	uint32_t first_free_id; /* No handle below it is free. */
	uint32_t last_membership;

	struct sv_ports ports;
	struct sv_socket passive_name; /* Says that this process may have requests pending. */
	struct sv_slot_set watched;    /* The processes whose end the engine will report. */
	uint32_t psn;		       /* Of QP 1. */
	struct sv_cm cm;
};

/* Starts the engine and attaches to it, unless that was done. Returns 0, or refuses the verb. */
int sv_ucma_attach(struct sv_engine *engine);

/* NULL until this process has attached. */
static inline struct sv_ucma *sv_ucma_of(const struct sv_engine *engine)
{
	return engine->client ? sv_container_of(engine->client, struct sv_ucma, client) : NULL;
}

static inline __be64 sv_ucma_node_guid(const struct sv_ucma *ucma)
{
	return sv_port_node_guid(&ucma->device->port, &ucma->device->config);
}

#endif
