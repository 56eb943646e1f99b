#include "ucma/ucma.h"

#include <stdlib.h>

#include "config/leniency.h"
#include "ucma/channel.h"
#include "ucma/early.h"
#include "ucma/gsi.h"
#include "ucma/id.h"
#include "ucma/incoming.h"
#include "ucma/listen.h"

struct sv_device *sv_ucma_device_with(const struct sv_ucma *ucma, const union ibv_gid *gid)
{
	struct sv_device *const *devices = ucma->process->devices;

	for (unsigned int i = 1; i < ucma->process->device_count; i++)
		if (sv_port_find_gid(&devices[i]->port, gid) >= 0)
			return devices[i];
	return devices[0];
}

void sv_ucma_tell(struct sv_device *device, enum sv_device_news news)
{
	sv_table_for_each(id, &sv_process_of(device)->ucma->ids, struct sv_ucma_id) {
		if (!id->has_device || id->device != device || !id->uid)
			continue;
		sv_ucma_post(id,
			     news == SV_DEVICE_REMOVED ? SV_UCMA_DEVICE_REMOVAL
						       : SV_UCMA_ADDR_CHANGE,
			     0);
	}
}

static struct sv_gsi *gsi_of(struct sv_engine_client *client)
{
	return sv_container_of(client, struct sv_gsi, client);
}

/* Devices on two interfaces have their names in common, so a datagram may come to the other. */
static void receive(struct sv_engine_client *client, const struct sv_incoming *incoming)
{
	struct sv_gsi *gsi = gsi_of(client);
	struct sv_gsi *owner = gsi;

	if (incoming->route &&
	    sv_port_find_gid(&gsi->engine->device->port, &incoming->route->dgid) < 0)
		owner = sv_gsi_of(gsi->ucma,
				  sv_ucma_device_with(gsi->ucma, &incoming->route->dgid));
	if (!owner->engine || !sv_gsi_shares_names(owner, gsi))
		owner = gsi;
	sv_gsi_receive(owner, incoming);
	if (owner != gsi)
		gsi->engine->siblings_due |= owner->engine->bit;
}

static void peer_gone(struct sv_engine_client *client, uint16_t slot)
{
	sv_gsi_peer_gone(gsi_of(client), slot);
}

static void exiting(struct sv_engine_client *client)
{
	struct sv_gsi *gsi = gsi_of(client);

	/* The ports go first: a peer may bind one as soon as it hears from us. */
	sv_table_for_each(id, &gsi->ucma->ids, struct sv_ucma_id) {
		sv_ucma_stop_listening(id);
		sv_ports_withdraw(&id->binding);
	}
	sv_cm_shut_down(&gsi->cm);
}

void sv_ucma_forked(struct sv_process *process)
{
	struct sv_ucma *ucma = process->ucma;

	if (!ucma)
		return;
	for (struct sv_gsi *gsi = ucma->gsis; gsi < ucma->gsis + ucma->gsi_count; gsi++) {
		if (!gsi->engine)
			continue;
		sv_cm_destroy(&gsi->cm);
		sv_early_drop_all(gsi);
		sv_socket_close(&gsi->passive_name);
	}
	sv_table_for_each(id, &ucma->ids, struct sv_ucma_id)
		id->connection = NULL;
	sv_table_for_each(channel, &ucma->channels, struct sv_ucma_channel) {
		channel->watch.id = 0;
		sv_ucma_channel_close(channel);
	}
	sv_table_free(&ucma->channels);
	sv_table_free(&ucma->ids);
	sv_table_free(&ucma->memberships);
	free(ucma);
	process->ucma = NULL;
}

static void init_gsi(struct sv_ucma *ucma, struct sv_engine *engine)
{
	static const struct sv_cm_ops ops = {
		.send = sv_gsi_send,
		.request = sv_ucma_on_request,
		.report = sv_ucma_on_event,
	};
	struct sv_gsi *gsi = sv_gsi_of(ucma, engine->device);
	struct sv_shard *shard = &engine->shard;
	struct sv_cm *cm = &gsi->cm;

	gsi->client = (struct sv_engine_client){ receive, peer_gone, exiting };
	gsi->ucma = ucma;
	gsi->engine = engine;
	gsi->shard = shard;
	sv_list_init(&gsi->early);
	sv_ports_init(&gsi->ports, &engine->registry, sv_random_next(&shard->random));
	cm->ops = &ops;
	cm->timers = &shard->timers;
	cm->counters = shard->counters;
	cm->guid = be64toh(sv_node_guid(engine->device));
	cm->last_id = (uint32_t)shard->slot << SV_CM_SLOT_SHIFT |
		      sv_random_next(&shard->random) >> (32 - SV_CM_SLOT_SHIFT);
	cm->leaves_drep_to_program =
		!sv_is_lenient(&engine->device->config, SV_LENIENCY_ANSWERED_DISCONNECT);
	cm->epoch = sv_random_next(&shard->random);
	sv_cm_init(cm);
	engine->client = &gsi->client;
}

static unsigned int count_gsis(const struct sv_process *process)
{
	return process->devices[0]->config.network ? process->device_count : 1;
}

static struct sv_ucma *create(struct sv_process *process)
{
	struct sv_ucma *ucma = calloc(1, sizeof(*ucma) + count_gsis(process) * sizeof(*ucma->gsis));

	if (!ucma)
		return NULL;
	ucma->process = process;
	ucma->engine = process->engines[0];
	ucma->log = &process->devices[0]->log;
	ucma->gsi_count = count_gsis(process);
	sv_list_init(&ucma->listeners);
	return ucma;
}

int sv_ucma_attach(struct sv_engine *engine)
{
	struct sv_process *process = engine->process;
	int error = sv_engine_start(engine);

	if (error || engine->client)
		return error;
	if (!process->ucma && !(process->ucma = create(process)))
		return sv_refuse_errno(&engine->device->log, ENOMEM,
				       "start the connection manager");
	init_gsi(process->ucma, engine);
	return 0;
}

int sv_ucma_attach_all(struct sv_process *process)
{
	int error = 0;

	for (unsigned int i = 0; i < count_gsis(process) && !error; i++)
		error = sv_ucma_attach(sv_first_engine(process->devices[i]));
	return error;
}
