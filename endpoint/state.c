#include "state.h"

#include "notify.h"

#include <errno.h>

void sv_endpoint_establish(struct sve_endpoint *endpoint)
{
	endpoint->state = SVE_STATE_CONNECTED;
	endpoint->deadline = 0;
	if (!endpoint->awaited)
		sv_notify_endpoint(endpoint, &endpoint->connected_record, SVE_EVENT_CONNECTED);
	endpoint->awaited = false;
	pthread_cond_broadcast(&endpoint->group->state_changed);
}

void sv_endpoint_end(struct sve_endpoint *endpoint, int error, const char *format, ...)
{
	va_list args;

	if (endpoint->state >= SVE_STATE_DISCONNECTED)
		return;
	va_start(args, format);
	sv_failure_format(&endpoint->reason, error, format, args);
	va_end(args);
	endpoint->reason.error = error;
	endpoint->ended_in = endpoint->state;
	endpoint->state = SVE_STATE_DISCONNECTED;
	endpoint->deadline = 0;
	STAILQ_INSERT_TAIL(&endpoint->group->disconnecting, endpoint, disconnecting_link);
	pthread_cond_broadcast(&endpoint->group->state_changed);
}

void sv_endpoint_end_with_failure(struct sve_endpoint *endpoint)
{
	const struct sv_failure *failure = sv_last_failure();

	sv_endpoint_end(endpoint, failure->error, "%s", failure->message);
}

int sv_endpoint_refuse(const struct sve_endpoint *endpoint, const char *action)
{
	static const char *const states[] = {
		[SVE_STATE_RESOLVED] = "is a client that has not connected yet",
		[SVE_STATE_REQUESTED] = "is a request that has not been accepted yet",
		[SVE_STATE_CONNECTING] = "is still connecting",
		[SVE_STATE_CONNECTED] = "is connected",
		[SVE_STATE_CLOSED] = "is closed",
	};

	if (endpoint->state == SVE_STATE_DISCONNECTED)
		return sv_fail(ENOTCONN, "cannot %s: %s", action, endpoint->reason.message);
	return sv_fail(endpoint->state == SVE_STATE_CONNECTED ? EISCONN : ENOTCONN,
		       "cannot %s: the endpoint %s", action, states[endpoint->state]);
}
