/*
 * The kernel's side of librdmacm: what /dev/infiniband/rdma_cm does. All of it runs on the devices'
 * first engines, and so is guarded by the process's lock.
 */
#ifndef SV_UCMA_UCMA_H
#define SV_UCMA_UCMA_H

#include "cm/cm.h"
#include "engine/client.h"
#include "engine/engine.h"
#include "ucma/ports.h"

/* QP 1 and its CM. With the network on each device has one; else the first device's serves all. */
struct sv_gsi {
	struct sv_engine_client client;
	struct sv_ucma *ucma;
	struct sv_engine *engine; /* NULL until it is attached. */
	struct sv_shard *shard;
	struct sv_list early; /* Requests that wait for a listener. */
	uint32_t early_count;
	struct sv_ports ports;
	struct sv_socket passive_name; /* Says that this process may have requests pending. */
	struct sv_slot_set watched;    /* The processes whose end the engine will report. */
	uint32_t psn;
	struct sv_cm cm;
};

struct sv_ucma {
	struct sv_process *process;
	struct sv_engine *engine; /* The first device's, which watches the channels. */
	struct sv_log *log;

	struct sv_table channels;    /* struct sv_ucma_channel, by number. */
	struct sv_table ids;	     /* struct sv_ucma_id, by handle. */
	struct sv_table memberships; /* struct sv_membership, by handle. */
	struct sv_list listeners;
	uint32_t last_channel;
	uint32_t first_free_id; /* No handle below it is free. */
	uint32_t last_membership;

	unsigned int gsi_count;
	struct sv_gsi gsis[];
};

/* Starts a device's first engine and attaches to it, unless that was done. 0, or refuses the verb.
 */
int sv_ucma_attach(struct sv_engine *engine);
/* The same for every device that has a QP 1. */
int sv_ucma_attach_all(struct sv_process *process);
/* In a forked child, whose engines are closed: closes what it has inherited, and sends nothing. */
void sv_ucma_forked(struct sv_process *process);

/* Gives an event to each id that is bound to the device. */
void sv_ucma_tell(struct sv_device *device, enum sv_device_news news);

/* The device that has a GID; else the first. */
struct sv_device *sv_ucma_device_with(const struct sv_ucma *ucma, const union ibv_gid *gid);

static inline struct sv_gsi *sv_gsi_of(struct sv_ucma *ucma, const struct sv_device *device)
{
	return &ucma->gsis[device->config.index % ucma->gsi_count];
}

static inline __be64 sv_node_guid(const struct sv_device *device)
{
	return sv_port_node_guid(&device->port, &device->config);
}

#endif
