#include "ucma/id.h"

#include <stdlib.h>

#include "ucma/listen.h"
#include "ucma/multicast.h"

enum {
	/* librdmacm indexes an array by handle. */
	HANDLE_LIMIT = 65536,
	/* Linux's values for RoCE: an ACK timeout of 0.54 s. */
	PACKET_LIFETIME = 16,
	HOP_LIMIT = 64,
};

/* Gives the lowest free handle, which keeps the library's array small. */
static bool assign_handle(struct sv_ucma *ucma, struct sv_ucma_id *id)
{
	if (sv_table_reserve(&ucma->ids))
		return false;
	while (ucma->first_free_id < HANDLE_LIMIT) {
		id->handle = ucma->first_free_id++;
		if (sv_table_insert(&ucma->ids, id->handle, id))
			return true;
	}
	return false;
}

struct sv_ucma_id *sv_ucma_id_create(struct sv_ucma_channel *channel, uint16_t port_space,
				     enum ibv_qp_type qp_type)
{
	struct sv_ucma_id *id = malloc(sizeof(*id));

	if (!id)
		return NULL;
	*id = (struct sv_ucma_id){
		.ucma = channel->ucma,
		.channel = channel,
		.device = channel->ucma->process->devices[0],
		.ports = &channel->ucma->gsis[0].ports,
		.port_space = port_space,
		.qp_type = qp_type,
		.route.hop_limit = HOP_LIMIT,
		.packet_lifetime = PACKET_LIFETIME,
		.qkey = SV_UCMA_QKEY,
	};
	if (!assign_handle(channel->ucma, id)) {
		free(id);
		return NULL;
	}
	sv_list_init(&id->listening);
	sv_list_init(&id->memberships);
	sv_list_append(&channel->ids, &id->node);
	return id;
}

void sv_ucma_event_free(struct sv_ucma_event *event)
{
	event->id->events_queued--;
	sv_list_remove(&event->node);
	free(event);
}

static void free_id(struct sv_ucma_id *id)
{
	struct sv_ucma *ucma = id->ucma;

	/* The port goes first: the peer may want it as soon as it hears from us. */
	sv_ucma_stop_listening(id);
	sv_neighbour_cancel(&id->neighbour);
	sv_ports_release(&id->binding);
	if (id->connection)
		sv_cm_release(id->connection);
	sv_list_remove(&id->node);
	sv_table_remove(&ucma->ids, id->handle);
	ucma->first_free_id = SV_MIN(ucma->first_free_id, id->handle);
	free(id);
}

void sv_ucma_id_destroy(struct sv_ucma_id *id)
{
	sv_ucma_leave_all(id);
	sv_list_for_each_safe(event, &id->channel->events, struct sv_ucma_event, node) {
		if (!id->events_queued)
			break;
		if (event->id != id)
			continue;
		if (event->child)
			free_id(event->child);
		sv_ucma_event_free(event);
	}
	free_id(id);
}

const char *sv_ucma_id_state_name(const struct sv_ucma_id *id)
{
	static const char *const names[] = {
		[SV_ID_IDLE] = "IDLE",
		[SV_ID_BOUND] = "BOUND",
		[SV_ID_RESOLVING] = "RESOLVING",
		[SV_ID_ADDR_RESOLVED] = "ADDR_RESOLVED",
		[SV_ID_ROUTE_RESOLVED] = "ROUTE_RESOLVED",
		[SV_ID_LISTENING] = "LISTENING",
	};

	return id->connection ? sv_cm_state_name(id->connection->state) : names[id->state];
}

int sv_ucma_refuse_state(const struct sv_ucma_id *id, const char *wanted)
{
	return sv_refuse(id->ucma->log, SV_CAUSE_BAD_STATE, "the id is in %s, and must be %s",
			 sv_ucma_id_state_name(id), wanted);
}

int sv_ucma_create_id(struct sv_ucma_call *call)
{
	const struct rdma_ucm_create_id *in = &call->in.create_id;
	enum ibv_qp_type qp_type = in->qp_type;

	if (in->ps == RDMA_PS_TCP)
		qp_type = IBV_QPT_RC;
	else if (in->ps == RDMA_PS_UDP || in->ps == RDMA_PS_IPOIB)
		qp_type = IBV_QPT_UD;
	else if (in->ps != RDMA_PS_IB)
		return sv_refuse_loudly(call->log, SV_CAUSE_BAD_ARGUMENT, "%#x is not a port space",
					in->ps);

	struct sv_ucma_id *id = sv_ucma_id_create(call->channel, in->ps, qp_type);

	if (!id)
		return sv_refuse_loudly(call->log, SV_CAUSE_TOO_MANY_OBJECTS,
					"there is no room for more than the %u ids that exist",
					call->ucma->ids.count);
	id->uid = in->uid;
	call->out.handle = id->handle;
	return 0;
}

int sv_ucma_destroy_id(struct sv_ucma_call *call)
{
	call->out.events_reported = call->id->events_reported;
	sv_ucma_id_destroy(call->id);
	sv_ucma_channel_settle(call->channel, call->fd);
	return 0;
}

static void join_channel(struct sv_ucma_id *id, struct sv_ucma_channel *channel)
{
	sv_list_remove(&id->node);
	sv_list_append(&channel->ids, &id->node);
	id->channel = channel;
}

/* Takes the id's unread events along, in order, and the children that they announce. */
static void move(struct sv_ucma_id *id, struct sv_ucma_channel *to)
{
	sv_list_for_each_safe(event, &id->channel->events, struct sv_ucma_event, node) {
		if (event->id != id)
			continue;
		sv_ucma_channel_enqueue(to, event);
		if (event->child)
			event->child->channel = to;
	}
	join_channel(id, to);
}

int sv_ucma_migrate_id(struct sv_ucma_call *call)
{
	const struct rdma_ucm_migrate_id *in = &call->in.migrate_id;
	struct sv_ucma_id *id = sv_table_find(&call->ucma->ids, in->id);
	struct sv_ucma_key key;

	if (!id || !call->identify((int)in->fd, &key))
		return sv_refuse_loudly(call->log, SV_CAUSE_BAD_HANDLE,
					"there is no id %u, or descriptor %u is no event channel",
					in->id, in->fd);

	struct sv_ucma_channel *from = id->channel;

	if (sv_ucma_channel_find(call->ucma->engine, key) != from || !sv_list_is_linked(&id->node))
		return sv_refuse_loudly(call->log, SV_CAUSE_BAD_OBJECT,
					"id %u is not on descriptor %u", in->id, in->fd);
	if (from != call->channel) {
		move(id, call->channel);
		sv_ucma_channel_settle(from, (int)in->fd);
	}
	call->out.events_reported = id->events_reported;
	return 0;
}

int sv_ucma_get_event(struct sv_ucma_call *call)
{
	struct sv_ucma_channel *channel = call->channel;

	if (sv_list_is_empty(&channel->events)) {
		channel->reader = 0;
		sv_ucma_channel_settle(channel, call->fd);
		return EAGAIN;
	}

	struct sv_ucma_event *event = sv_list_first(&channel->events, struct sv_ucma_event, node);

	channel->waiter = 0;
	channel->reader = gettid();
	channel->read_at = sv_now();
	call->out.event = event->response;
	event->id->events_reported++;
	if (event->membership)
		event->membership->events_reported++;
	if (event->child) {
		join_channel(event->child, channel);
		event->id->backlog++;
	}
	sv_ucma_event_free(event);
	sv_ucma_channel_settle(channel, call->fd);
	return 0;
}

int sv_ucma_write_event(struct sv_ucma_call *call)
{
	const struct sv_ucma_write_event *in = &call->in.write_event;

	if (in->event != SV_UCMA_USER && in->event != SV_UCMA_INTERNAL)
		return sv_refuse_loudly(call->log, SV_CAUSE_BAD_ARGUMENT,
					"a program cannot write event %u", in->event);

	struct sv_ucma_event *event = sv_ucma_post(call->id, in->event, (int)in->status);

	if (!event)
		return sv_refuse_errno(call->log, ENOMEM, "queue the event");
	memcpy(&event->response.param, &in->argument, sizeof(in->argument));
	return 0;
}
