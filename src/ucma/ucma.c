#include "ucma/ucma.h"

#include <stdlib.h>

#include "ucma/channel.h"
#include "ucma/early.h"
#include "ucma/gsi.h"
#include "ucma/id.h"
#include "ucma/incoming.h"

static struct sv_ucma *ucma_of(struct sv_engine_client *client)
{
	return sv_container_of(client, struct sv_ucma, client);
}

static void receive(struct sv_engine_client *client, const struct sv_incoming *incoming)
{
	sv_gsi_receive(ucma_of(client), incoming);
}

static void peer_gone(struct sv_engine_client *client, uint8_t slot)
{
	sv_gsi_peer_gone(ucma_of(client), slot);
}

static void exiting(struct sv_engine_client *client)
{
	struct sv_ucma *ucma = ucma_of(client);

	/* The ports go first: a peer may bind one as soon as it hears from us. */
	sv_table_for_each(id, &ucma->ids, struct sv_ucma_id) {
		sv_list_remove(&id->listening);
		sv_ports_withdraw(&id->binding);
	}
	sv_cm_shut_down(&ucma->cm);
}

static void forked(struct sv_engine_client *client)
{
	struct sv_ucma *ucma = ucma_of(client);

	/* The connections and the channels' sockets are still the parent's, so nothing is sent. */
	sv_cm_destroy(&ucma->cm);
	sv_early_drop_all(ucma);
	sv_table_for_each(id, &ucma->ids, struct sv_ucma_id)
		id->connection = NULL;
	sv_table_for_each(channel, &ucma->channels, struct sv_ucma_channel) {
		channel->watch.id = 0;
		sv_ucma_channel_close(channel);
	}
	sv_socket_close(&ucma->passive_name);
	sv_table_free(&ucma->channels);
	sv_table_free(&ucma->ids);
	sv_table_free(&ucma->memberships);
	free(ucma);
}

static void init_cm(struct sv_ucma *ucma)
{
	static const struct sv_cm_ops ops = {
		.send = sv_gsi_send,
		.request = sv_ucma_on_request,
		.report = sv_ucma_on_event,
	};
	struct sv_cm *cm = &ucma->cm;

	cm->ops = &ops;
	cm->timers = &ucma->shard->timers;
	cm->counters = ucma->shard->counters;
	cm->guid = be64toh(sv_ucma_node_guid(ucma));
	cm->last_id = (uint32_t)ucma->shard->slot << SV_CM_SLOT_SHIFT |
		      sv_random_next(&ucma->shard->random) >> (32 - SV_CM_SLOT_SHIFT);
	cm->epoch = sv_random_next(&ucma->shard->random);
	sv_cm_init(cm);
}

int sv_ucma_attach(struct sv_engine *engine)
{
	struct sv_device *device = engine->device;

	if (engine->client)
		return 0;

	int error = sv_engine_start(engine);

	if (error)
		return error;

	struct sv_ucma *ucma = calloc(1, sizeof(*ucma));

	if (!ucma)
		return sv_refuse_errno(&device->log, ENOMEM, "start the connection manager");
	ucma->client = (struct sv_engine_client){
		.receive = receive,
		.peer_gone = peer_gone,
		.exiting = exiting,
		.forked = forked,
	};
	ucma->engine = engine;
	ucma->device = device;
	ucma->shard = &engine->shard;
	ucma->log = &device->log;
	sv_list_init(&ucma->listeners);
	sv_list_init(&ucma->early);
	sv_ports_init(&ucma->ports, &engine->registry, sv_random_next(&ucma->shard->random));
	init_cm(ucma);
	engine->client = &ucma->client;
	return 0;
}
