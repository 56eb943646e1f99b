/* Setting connections up, and every way in which they fail or end. */
#include <netinet/in.h>
#include <string.h>
#include <unistd.h>

#include "fixture.h"

static void expect_private_data(const struct sve_endpoint *endpoint, size_t size, uint64_t seed)
{
	size_t length;
	const void *data = sve_endpoint_private_data(endpoint, &length);

	assert_true(length >= size);
	expect_pattern(data, size, seed);
}

static void private_data_travels_both_ways(int rank)
{
	uint8_t data[SVE_MAX_ACCEPT_DATA + 1];
	struct end end;

	open_end(&end, NULL);
	fill_pattern(data, sizeof(data), (uint64_t)rank);
	if (rank == SERVER) {
		start_connecting(&end);
		expect_private_data(end.endpoint, SVE_MAX_CONNECT_DATA, CLIENT);
		fails(sve_accept(end.endpoint, data, sizeof(data)), EMSGSIZE, "the limit is 196");
		succeeds(sve_accept(end.endpoint, data, SVE_MAX_ACCEPT_DATA));
		next_event(end.group, SVE_EVENT_CONNECTED, 0);
		expect_private_data(end.endpoint, SVE_MAX_CONNECT_DATA, CLIENT);
	} else {
		fails(sve_connect(end.endpoint, data, SVE_MAX_CONNECT_DATA + 1, -1), EMSGSIZE,
		      "the limit is 56");
		fails(sve_connect(end.endpoint, NULL, 1, -1), EINVAL, "NULL");
		succeeds(sve_connect(end.endpoint, data, SVE_MAX_CONNECT_DATA, -1));
		expect_private_data(end.endpoint, SVE_MAX_ACCEPT_DATA, SERVER);
		no_event(end.group);
	}
}

static void an_endpoint_tells_its_state_and_addresses(int rank)
{
	struct address theirs;
	struct end end;

	open_end(&end, NULL);
	if (rank == CLIENT)
		assert_int_equal(sve_endpoint_state(end.endpoint), SVE_STATE_RESOLVED);
	start_connecting(&end);
	assert_int_equal(sve_endpoint_state(end.endpoint),
			 rank == SERVER ? SVE_STATE_REQUESTED : SVE_STATE_CONNECTING);
	fails(sve_send(end.endpoint, sve_slice(end.mr, 0, 1), NULL), ENOTCONN, "cannot send");
	finish_connecting(&end);
	assert_int_equal(sve_endpoint_state(end.endpoint), SVE_STATE_CONNECTED);
	fails(sve_connect(end.endpoint, NULL, 0, -1), EISCONN, "is connected");
	fails(sve_accept(end.endpoint, NULL, 0), EISCONN, "is connected");

	const struct address mine = address_of(sve_endpoint_source(end.endpoint));

	peer_exchange(peer_other(), &mine, &theirs, sizeof(mine));
	assert_string_equal(address_of(sve_endpoint_destination(end.endpoint)).text, theirs.text);
	assert_ptr_equal(sve_endpoint_id(end.endpoint)->qp, sve_endpoint_qp(end.endpoint));
	assert_ptr_equal(sve_endpoint_qp(end.endpoint)->pd, sve_group_pd(end.group, NULL));
}

static void events_carry_the_listeners_context_and_the_endpoints_data(int rank)
{
	struct sve_group *group = open_group(NULL);
	int tags[2];
	struct sve_listener *listener = made(sve_listen(group, ":0", &tags[rank]));
	const unsigned int port = ntohs(rdma_get_src_port(sve_listener_id(listener)));
	struct sve_endpoint *client =
		made(sve_resolve(group, host_address(port).text, host_address(7471).text, -1));

	assert_string_equal(address_of(sve_endpoint_source(client)).text, host_address(7471).text);
	succeeds(sve_connect_async(client, NULL, 0, -1));

	const struct sve_event request = next_event(group, SVE_EVENT_CONNECT_REQUEST, 0);

	assert_ptr_equal(request.context, &tags[0]);
	assert_null(sve_endpoint_data(request.endpoint));
	sve_endpoint_set_data(request.endpoint, &tags[1]);
	assert_ptr_equal(sve_endpoint_data(request.endpoint), &tags[1]);
	sve_close(request.endpoint);
	assert_ptr_equal(next_event(group, SVE_EVENT_CLOSED, 0).context, &tags[1]);
	assert_ptr_equal(next_event(group, SVE_EVENT_DISCONNECTED, ECONNREFUSED).endpoint, client);
}

static void a_rejection_carries_its_data_and_flushes_the_receives(int rank)
{
	uint8_t data[SVE_MAX_REJECT_DATA + 1];
	struct end end;

	open_end(&end, NULL);
	if (rank == SERVER) {
		start_connecting(&end);
		fill_pattern(data, sizeof(data), 9);
		fails(sve_reject(end.endpoint, data, sizeof(data)), EMSGSIZE, "the limit is 148");
		succeeds(sve_reject(end.endpoint, data, SVE_MAX_REJECT_DATA));
		next_event(end.group, SVE_EVENT_CLOSED, 0);
		return;
	}
	succeeds(sve_recv(end.endpoint, sve_slice(end.mr, 0, 8), data));
	fails(sve_connect(end.endpoint, NULL, 0, PATIENCE_MS), ECONNREFUSED, "rejected");
	expect_private_data(end.endpoint, SVE_MAX_REJECT_DATA, 9);
	assert_int_equal(sve_endpoint_state(end.endpoint), SVE_STATE_DISCONNECTED);
	assert_ptr_equal(next_event(end.group, SVE_EVENT_FAILED, ECANCELED).context, data);
	no_event(end.group);
}

static void a_port_without_a_listener_refuses(int rank)
{
	struct end end;

	open_end(&end, NULL);
	sve_listener_close(end.listener);
	barrier();
	if (rank == SERVER)
		return;
	fails(sve_connect(end.endpoint, NULL, 0, PATIENCE_MS), ECONNREFUSED, "nothing listens on");
	/* The report of a failure often comes after the clean-up. */
	sve_close(end.endpoint);
	assert_int_equal(errno, ECONNREFUSED);
	contains(sve_last_error(), "nothing listens on");
}

static void an_unanswered_request_times_out(int rank)
{
	struct sve_event event;
	struct end end;

	open_end(&end, NULL);
	if (rank == SERVER) {
		start_connecting(&end);
		barrier();
		barrier();
		/* Whether the acceptance itself fails depends on when the withdrawal arrives. */
		if (sve_accept(end.endpoint, NULL, 0))
			contains(sve_last_error(), "withdr");
		assert_int_equal(sve_poll(end.group, &event, 1, PATIENCE_MS), 1);
		assert_int_equal(event.type, SVE_EVENT_DISCONNECTED);
		contains(event.message, "withdr");
		return;
	}
	if (scenario_param()) {
		succeeds(sve_connect_async(end.endpoint, NULL, 0, 50));
		contains(next_event(end.group, SVE_EVENT_DISCONNECTED, ETIMEDOUT).message, "50 ms");
	} else {
		fails(sve_connect(end.endpoint, NULL, 0, 50), ETIMEDOUT, "within 50 ms");
	}
	barrier();
	sve_close(end.endpoint);
	next_event(end.group, SVE_EVENT_CLOSED, 0);
	barrier();
}

static void an_acceptance_after_the_timeout_connects_neither_end(int rank)
{
	struct sve_event event;
	struct end end;

	open_end(&end, NULL);
	if (rank == CLIENT) {
		fails(sve_connect(end.endpoint, NULL, 0, 10), ETIMEDOUT, "no answer from");
		barrier();
		while (!peer_has_sent(SERVER))
			assert_int_equal(sve_poll(end.group, &event, 1, 1), 0);
		peer_receive_value(SERVER);
		return;
	}
	start_connecting(&end);
	barrier();
	succeeds(sve_accept(end.endpoint, NULL, 0));
	next_event(end.group, SVE_EVENT_DISCONNECTED, ECONNABORTED);
	peer_send_value(CLIENT, 0);
}

static void closing_a_listener_rejects_requests_not_yet_delivered(int rank)
{
	struct end end;

	open_end(&end, NULL);
	if (rank == CLIENT) {
		start_connecting(&end);
		next_event(end.group, SVE_EVENT_DISCONNECTED, ECONNREFUSED);
		return;
	}
	assert_true(becomes_readable(sve_listener_id(end.listener)->channel->fd, PATIENCE_MS));
	/* Waiting for a route takes the request off the channel, without handing it out. */
	made(sve_resolve(end.group, host_address(1).text, NULL, PATIENCE_MS));
	sve_listener_close(end.listener);
	no_event(end.group);
}

static void a_disconnect_follows_the_last_message_and_the_flushes(int rank)
{
	struct end end;

	open_connected(&end, NULL);
	if (rank == CLIENT) {
		barrier();
		succeeds(sve_send(end.endpoint, sve_slice(end.mr, 0, 5), NULL));
		next_event(end.group, SVE_EVENT_COMPLETED, 0);
		sve_disconnect(end.endpoint);
		sve_disconnect(end.endpoint);
		next_event(end.group, SVE_EVENT_DISCONNECTED, 0);
		barrier();
	} else {
		for (int i = 0; i < 2; i++)
			succeeds(sve_recv(end.endpoint, sve_slice(end.mr, 0, 8), NULL));
		barrier();
		barrier();
		assert_int_equal(next_event(end.group, SVE_EVENT_RECEIVED, 0).length, 5);
		next_event(end.group, SVE_EVENT_FAILED, ECANCELED);
		next_event(end.group, SVE_EVENT_DISCONNECTED, ECONNRESET);
	}
	fails(sve_recv(end.endpoint, sve_slice(end.mr, 0, 8), NULL), ENOTCONN,
	      rank == CLIENT ? "this end disconnected" : "closed the connection");
	no_event(end.group);
}

static void a_peers_death_disconnects(int rank)
{
	struct end end;

	open_connected(&end, NULL);
	if (rank == scenario_param())
		peer_await_kill();
	succeeds(sve_recv(end.endpoint, sve_slice(end.mr, 0, 8), NULL));
	peer_kill(peer_other());
	next_event(end.group, SVE_EVENT_FAILED, ECANCELED);
	contains(next_event(end.group, SVE_EVENT_DISCONNECTED, ECONNRESET).message,
		 "its process ended");
}

static void a_malformed_address_is_named(int rank)
{
	static const char *const malformed[] = { "",	  "host",    "::1:80", "[::1]",
						 "[]:80", "[::1:80", "a]:80",  ":80" };
	static const char *const bad_ports[] = { "127.0.0.1:",
						 "127.0.0.1:0",
						 "127.0.0.1:65536",
						 "127.0.0.1:-1",
						 "127.0.0.1: 1",
						 "127.0.0.1:ssh",
						 "127.0.0.1:18446744073709551617" };
	struct sve_group *group = open_group(NULL);
	char huge[3000] = "";

	(void)rank;
	for (size_t i = 0; i < COUNT_OF(malformed); i++)
		gives_null(sve_resolve(group, malformed[i], NULL, -1), EINVAL, "is not HOST:PORT");
	for (size_t i = 0; i < COUNT_OF(bad_ports); i++)
		gives_null(sve_resolve(group, bad_ports[i], NULL, -1), EINVAL, "from 1 to 65535");
	memset(huge, 'x', sizeof(huge) - 3);
	memcpy(huge + sizeof(huge) - 3, ":1", 3);
	gives_null(sve_listen(group, huge, NULL), EINVAL, "is not HOST:PORT");
	gives_null(sve_listen(group, NULL, NULL), EINVAL, "NULL");
	gives_null(sve_listen(group, "\033[2J\n", NULL), EINVAL, "\"?[2J?\"");
	gives_null(sve_resolve(group, "127.0.0.1:1", "nonsense", -1), EINVAL, "\"nonsense\"");
}

static void an_address_that_cannot_be_used_is_named(int rank)
{
	struct sve_group *group = open_group(NULL);
	struct sve_listener *listener;
	const struct address taken = meet(group, &listener);

	(void)rank;
	gives_null(sve_listen(group, taken.text, NULL), EADDRINUSE, taken.text);
	assert_null(sve_listen(group, "192.0.2.1:1", NULL));
	contains(sve_last_error(), "cannot listen on 192.0.2.1:1");
	assert_null(sve_resolve(group, taken.text, "192.0.2.1:0", PATIENCE_MS));
	contains(sve_last_error(), taken.text);
	no_event(group);
}

static void addresses_are_formatted_as_they_are_read(int rank)
{
	const struct sockaddr_in6 ipv6 = { .sin6_family = AF_INET6,
					   .sin6_port = htons(80),
					   .sin6_addr = IN6ADDR_LOOPBACK_INIT };
	const struct sockaddr other = { .sa_family = AF_UNSPEC };
	char text[sizeof("[::1]:80")];

	(void)rank;
	assert_string_equal(sve_format_address((const void *)&ipv6, text, sizeof(text)),
			    "[::1]:80");
	gives_null(sve_format_address((const void *)&ipv6, text, sizeof(text) - 1), ENOSPC, "few");
	gives_null(sve_format_address(&other, text, sizeof(text)), EAFNOSUPPORT, "family");
}

static void refuse_once(void)
{
	struct sve_group *group = open_group(NULL);
	struct sve_endpoint *endpoint = made(sve_resolve(group, host_address(1).text, NULL, -1));

	made(sve_listen(group, host_address(7471).text, NULL));
	made(sve_alloc(endpoint, REGION_SIZE, ALL_ACCESS));
	fails(sve_connect(endpoint, NULL, 0, PATIENCE_MS), ECONNREFUSED, "nothing listens");
	close_group(group);
}

static void failed_connections_leave_no_descriptor_or_port(int rank)
{
	(void)rank;
	/* librdmacm keeps the device open from its first use. */
	refuse_once();

	const unsigned int before = count_descriptors();

	for (int i = 0; i < 5; i++)
		refuse_once();
	eventually(count_descriptors() <= before);
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		SCENARIO(private_data_travels_both_ways, 2),
		SCENARIO(an_endpoint_tells_its_state_and_addresses, 2),
		SCENARIO(events_carry_the_listeners_context_and_the_endpoints_data, 1),
		SCENARIO(a_rejection_carries_its_data_and_flushes_the_receives, 2),
		SCENARIO(a_port_without_a_listener_refuses, 2),
		SCENARIO_WITH(an_unanswered_request_times_out, 2, false),
		SCENARIO_WITH(an_unanswered_request_times_out, 2, true),
		SCENARIO(an_acceptance_after_the_timeout_connects_neither_end, 2),
		SCENARIO(closing_a_listener_rejects_requests_not_yet_delivered, 2),
		SCENARIO(a_disconnect_follows_the_last_message_and_the_flushes, 2),
		SCENARIO_WITH(a_peers_death_disconnects, 2, SERVER),
		SCENARIO_WITH(a_peers_death_disconnects, 2, CLIENT),
		SCENARIO(a_malformed_address_is_named, 1),
		SCENARIO(an_address_that_cannot_be_used_is_named, 1),
		SCENARIO(addresses_are_formatted_as_they_are_read, 1),
		SCENARIO(failed_connections_leave_no_descriptor_or_port, 1),
	};

	return RUN_SCENARIOS(scenarios, argc, argv);
}
