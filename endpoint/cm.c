#include "cm.h"

#include "endpoint.h"
#include "notify.h"
#include "state.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

/* Events taken at one go, so that a storm of clients cannot hold up completions. */
#define EVENT_BATCH 64
#define LONGEST_STEP_MS 60000

/* Reject reasons of the InfiniBand CM. iWARP reports a negative errno value instead. */
enum {
	REJECT_TIMEOUT = 4,
	REJECT_INVALID_SERVICE_ID = 8,
	REJECT_CONSUMER = 28
};

void sv_cm_set_timeout(struct sve_endpoint *endpoint, int timeout_ms)
{
	endpoint->timeout_ms = timeout_ms;
	if (timeout_ms < 0)
		return;
	endpoint->deadline = sv_deadline_after(timeout_ms);
	sv_notify_at(endpoint->group, endpoint->deadline);
}

int sv_cm_step_timeout(const struct sve_endpoint *endpoint)
{
	return endpoint->timeout_ms > 0 ? endpoint->timeout_ms : LONGEST_STEP_MS;
}

void sv_cm_expire_deadlines(struct sve_group *group)
{
	struct sve_endpoint *endpoint;
	uint64_t expirations;

	if (read(group->timer_fd, &expirations, sizeof(expirations)) < 0)
		return;
	group->timer_deadline = 0;
	/* An answer that came in time counts, however late the program looks for it. */
	sv_cm_take_events(group);

	const uint64_t now = sv_now();

	LIST_FOREACH(endpoint, &group->endpoints, link) {
		if (endpoint->deadline > now)
			sv_notify_at(group, endpoint->deadline);
		else if (endpoint->deadline)
			sv_endpoint_end(endpoint, ETIMEDOUT, "no %s %s within %d ms",
					endpoint->qp ? "answer from" : "route to", endpoint->peer,
					endpoint->timeout_ms);
	}
	sv_finish_disconnects(group);
}

/* The first private data stays, since the program may be reading it. */
static void keep_private_data(struct sve_endpoint *endpoint, const struct rdma_conn_param *param)
{
	if (endpoint->private_data_length || !param->private_data)
		return;
	endpoint->private_data_length = param->private_data_len;
	memcpy(endpoint->private_data, param->private_data, param->private_data_len);
}

static void turn_away(struct sve_group *group, struct rdma_cm_id *id)
{
	sv_fail(sv_last_failure()->error, "a client was turned away: %s", sve_last_error());
	sv_notify_failure(group);
	rdma_reject(id, NULL, 0);
}

static void on_request(struct sve_listener *listener, const struct rdma_cm_event *event)
{
	struct sve_group *group = listener->group;
	struct rdma_cm_id *id = event->id;
	struct sve_endpoint *endpoint = sv_endpoint_new(group, id, &id->route.addr.dst_storage);

	if (!endpoint) {
		turn_away(group, id);
		rdma_destroy_id(id);
		return;
	}
	if (sv_endpoint_create_qp(endpoint)) {
		turn_away(group, id);
		sv_endpoint_discard(endpoint);
		return;
	}
	endpoint->state = SVE_STATE_REQUESTED;
	endpoint->incoming = true;
	endpoint->listener = listener;
	keep_private_data(endpoint, &event->param.conn);
	sv_notify_endpoint(endpoint, &endpoint->request_record, SVE_EVENT_CONNECT_REQUEST);
}

static void on_listener_event(struct sve_listener *listener, const struct rdma_cm_event *event)
{
	char text[SVE_ADDRESS_SIZE] = "";

	if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST) {
		on_request(listener, event);
	} else if (event->event == RDMA_CM_EVENT_DEVICE_REMOVAL) {
		sve_format_address(sve_listener_address(listener), text, sizeof(text));
		sv_fail(ENODEV, "the device of the listener on %s was removed", text);
		sv_notify_failure(listener->group);
	}
}

static void end_with_status(struct sve_endpoint *endpoint, int status, int fallback,
			    const char *what)
{
	sv_fail_call(status < 0 ? -status : fallback, "%s %s", what, endpoint->peer);
	sv_endpoint_end_with_failure(endpoint);
}

static void on_address_resolved(struct sve_endpoint *endpoint)
{
	if (rdma_resolve_route(endpoint->id, sv_cm_step_timeout(endpoint)))
		end_with_status(endpoint, -errno, EHOSTUNREACH, "no route to");
}

static void on_route_resolved(struct sve_endpoint *endpoint)
{
	endpoint->deadline = 0;
	if (sv_endpoint_create_qp(endpoint))
		sv_endpoint_end_with_failure(endpoint);
	pthread_cond_broadcast(&endpoint->group->state_changed);
}

static void on_rejected(struct sve_endpoint *endpoint, const struct rdma_cm_event *event)
{
	const char *peer = endpoint->peer;

	if (endpoint->incoming) {
		sv_endpoint_end(endpoint, ECONNABORTED, "%s withdrew its request", peer);
		return;
	}
	keep_private_data(endpoint, &event->param.conn);
	if (event->status == REJECT_INVALID_SERVICE_ID)
		sv_endpoint_end(endpoint, ECONNREFUSED, "nothing listens on %s", peer);
	else if (event->status == REJECT_CONSUMER || event->status < 0)
		sv_endpoint_end(endpoint, ECONNREFUSED, "%s rejected the connection", peer);
	else
		sv_endpoint_end(endpoint,
				event->status == REJECT_TIMEOUT ? ETIMEDOUT : ECONNREFUSED,
				"the connection manager at %s rejected the request with reason %d",
				peer, event->status);
}

static void on_live_endpoint_event(struct sve_endpoint *endpoint, const struct rdma_cm_event *event)
{
	switch (event->event) {
	case RDMA_CM_EVENT_ADDR_RESOLVED:
		on_address_resolved(endpoint);
		break;
	case RDMA_CM_EVENT_ROUTE_RESOLVED:
		on_route_resolved(endpoint);
		break;
	case RDMA_CM_EVENT_ESTABLISHED:
		if (!endpoint->incoming)
			keep_private_data(endpoint, &event->param.conn);
		if (endpoint->state == SVE_STATE_CONNECTING)
			sv_endpoint_establish(endpoint);
		break;
	case RDMA_CM_EVENT_ADDR_ERROR:
		end_with_status(endpoint, event->status, EHOSTUNREACH, "no RDMA device reaches");
		break;
	case RDMA_CM_EVENT_ROUTE_ERROR:
		end_with_status(endpoint, event->status, EHOSTUNREACH, "no route to");
		break;
	case RDMA_CM_EVENT_UNREACHABLE:
		end_with_status(endpoint, event->status, EHOSTUNREACH, "no answer from");
		break;
	case RDMA_CM_EVENT_CONNECT_ERROR:
		end_with_status(endpoint, 0, ECONNABORTED, "cannot complete the connection with");
		break;
	case RDMA_CM_EVENT_REJECTED:
		on_rejected(endpoint, event);
		break;
	case RDMA_CM_EVENT_DISCONNECTED:
		sv_endpoint_end(endpoint, ECONNRESET,
				"%s closed the connection, or its process ended", endpoint->peer);
		break;
	case RDMA_CM_EVENT_DEVICE_REMOVAL:
		sv_endpoint_end(endpoint, ENODEV, "the device that reaches %s was removed",
				endpoint->peer);
		break;
	default:
		break;
	}
}

static void on_endpoint_event(struct sve_endpoint *endpoint, const struct rdma_cm_event *event)
{
	/* A handshake that this end has given up must not leave the peer waiting. */
	if (event->event == RDMA_CM_EVENT_CONNECT_ERROR)
		rdma_reject(endpoint->id, NULL, 0);
	if (endpoint->state < SVE_STATE_DISCONNECTED)
		on_live_endpoint_event(endpoint, event);
	else if (event->event == RDMA_CM_EVENT_ESTABLISHED)
		rdma_disconnect(endpoint->id);
}

/* Acknowledges the event first, because destroying an id waits for that. */
static void dispatch(struct rdma_cm_event *original)
{
	const struct rdma_cm_id *id = original->listen_id ? original->listen_id : original->id;
	const struct sv_id_owner *owner = id->context;
	struct rdma_cm_event event = *original;
	uint8_t private_data[UINT8_MAX];

	if (event.param.conn.private_data)
		event.param.conn.private_data = memcpy(private_data, event.param.conn.private_data,
						       event.param.conn.private_data_len);
	rdma_ack_cm_event(original);

	if (owner->listener)
		on_listener_event(owner->listener, &event);
	else
		on_endpoint_event(owner->endpoint, &event);
}

void sv_cm_take_events(struct sve_group *group)
{
	struct rdma_cm_event *event;

	for (int i = 0; i < EVENT_BATCH; i++) {
		if (rdma_get_cm_event(group->cm_channel, &event)) {
			if (errno != EAGAIN && errno != EINTR) {
				sv_fail_call(errno, "rdma_get_cm_event");
				sv_notify_failure(group);
			}
			return;
		}
		dispatch(event);
		sv_finish_disconnects(group);
	}
}
