#include "fixture.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct address host_address(unsigned int port)
{
	const char *host = getenv("SOFTVERBS_TEST_HOST");
	struct address address;

	assert_in_range(snprintf(address.text, sizeof(address.text), "%s:%u",
				 host ? host : "127.0.0.1", port),
			1, sizeof(address.text) - 1);
	return address;
}

struct address address_of(const struct sockaddr *address)
{
	struct address result = { "" };

	made(sve_format_address(address, result.text, sizeof(result.text)));
	return result;
}

static void close_deferred(void *group)
{
	succeeds(sve_group_close(group));
}

struct sve_group *open_group(const struct sve_group_config *config)
{
	struct sve_group *group = made(sve_group_create(config));

	peer_defer(close_deferred, group);
	return group;
}

void close_group(struct sve_group *group)
{
	peer_cancel_deferred(group);
	close_deferred(group);
}

struct address meet(struct sve_group *group, struct sve_listener **listener)
{
	struct address address;

	if (peer_rank() != SERVER) {
		peer_receive(SERVER, &address, sizeof(address));
		return address;
	}
	*listener = made(sve_listen(group, host_address(0).text, NULL));
	address = address_of(sve_listener_address(*listener));
	for (int rank = CLIENT; rank < peer_count(); rank++)
		peer_send(rank, &address, sizeof(address));
	return address;
}

void open_end(struct end *end, const struct sve_group_config *config)
{
	*end = (struct end){ .group = open_group(config) };

	const struct address address = meet(end->group, &end->listener);

	if (peer_rank() == CLIENT)
		end->endpoint = made(sve_resolve(end->group, address.text, NULL, PATIENCE_MS));
	end->mr = made(sve_group_alloc(end->group, NULL, REGION_SIZE, ALL_ACCESS));
	end->bytes = end->mr->addr;
	peer_send_value(peer_other(), (uintptr_t)end->bytes);
	peer_send_value(peer_other(), end->mr->rkey);
	end->remote_addr = peer_receive_value(peer_other());
	end->rkey = (uint32_t)peer_receive_value(peer_other());
}

void start_connecting(struct end *end)
{
	if (peer_rank() == SERVER)
		end->endpoint = next_event(end->group, SVE_EVENT_CONNECT_REQUEST, 0).endpoint;
	else
		succeeds(sve_connect_async(end->endpoint, NULL, 0, PATIENCE_MS));
}

void finish_connecting(struct end *end)
{
	if (peer_rank() == SERVER)
		succeeds(sve_accept(end->endpoint, NULL, 0));
	assert_ptr_equal(next_event(end->group, SVE_EVENT_CONNECTED, 0).endpoint, end->endpoint);
	barrier();
}

void open_connected(struct end *end, const struct sve_group_config *config)
{
	open_end(end, config);
	start_connecting(end);
	finish_connecting(end);
}

void call_failed(const char *call, const char *file, int line)
{
	peer_fail_at(file, line, "%s: %s", call, sve_last_error());
}

void succeeds_at(bool ok, const char *call, const char *file, int line)
{
	if (!ok)
		call_failed(call, file, line);
}

void contains_at(const char *string, const char *text, const char *file, int line)
{
	if (!strstr(string, text))
		peer_fail_at(file, line, "\"%s\" does not contain \"%s\"", string, text);
}

void fails_at(bool failed, int error, const char *text, const char *call, const char *file,
	      int line)
{
	if (!failed)
		peer_fail_at(file, line, "%s succeeded", call);
	if (errno != error)
		peer_fail_at(file, line, "%s set errno %d, not %d: %s", call, errno, error,
			     sve_last_error());
	contains_at(sve_last_error(), text, file, line);
}

struct sve_event next_event_at(struct sve_group *group, enum sve_event_type type, int error,
			       const char *file, int line)
{
	struct sve_event event;

	if (sve_poll(group, &event, 1, PATIENCE_MS) != 1)
		peer_fail_at(file, line, "no event of type %d came", type);
	if (event.type != type || event.error != error)
		peer_fail_at(file, line, "expected type %d with error %d, got %d with %d (%s)",
			     type, error, event.type, event.error, event.message);
	if (!error != !event.message[0])
		peer_fail_at(file, line, "error %d has the message \"%s\"", error, event.message);
	return event;
}

void no_event_at(struct sve_group *group, const char *file, int line)
{
	struct sve_event event = { .message = "" };

	if (sve_poll(group, &event, 1, QUIET_MS))
		peer_fail_at(file, line, "unexpected event of type %d (%s)", event.type,
			     event.message);
}
