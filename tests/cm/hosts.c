/* Connections between two hosts, where any process of a host may read its CM datagrams. */
#include "net/hosts.h"

#include <stdlib.h>

#include "cm/ids.h"

#define SERVER_IPV4 "10.88.0.1"
#define CLIENT_IPV4 "10.88.0.2"
#define SERVER_IPV6 "fd88::1"

static void disconnect(struct rdma_cm_id *id)
{
	if (peer_rank() % 2 == CLIENT)
		expect_cm_ok(rdma_disconnect(id));
	expect_cm_event(id->channel, DISCONNECTED);
	drop_id(id);
}

static void a_connection_crosses_the_network(int rank)
{
	join_hosts(1500);

	struct rdma_cm_id *id =
		establish(scenario_param() == AF_INET ? SERVER_IPV4 : SERVER_IPV6, NULL);

	if (rank == CLIENT && scenario_param() == AF_INET)
		expect_address(rdma_get_local_addr(id), CLIENT_IPV4, ntohs(rdma_get_src_port(id)));
	assert_int_equal(query_qp(id).path_mtu, IBV_MTU_1024);
	pass_message(id);
	disconnect(id);
}

static void connect_repeatedly(uint16_t port, int count)
{
	struct rdma_cm_id *listener =
		peer_rank() % 2 == SERVER ? listen_on(RDMA_PS_TCP, "0.0.0.0", port) : NULL;

	barrier();
	for (int i = 0; i < count; i++) {
		struct rdma_cm_id *id;

		if (listener) {
			struct rdma_event_channel *own = new_channel();

			id = add_qp(next_request(listener->channel));
			expect_cm_ok(rdma_migrate_id(id, own));
			expect_cm_ok(rdma_accept(id, NULL));
		} else {
			id = add_qp(route_to(RDMA_PS_TCP, SERVER_IPV4, port));
			expect_cm_ok(rdma_connect(id, NULL));
		}

		struct rdma_event_channel *channel = id->channel;

		expect_cm_event(channel, ESTABLISHED);
		disconnect(id);
		drop_channel(channel);
	}
}

/* Ranks 4 and 5 use only verbs, but read their share of the datagrams. */
static void datagrams_find_their_process_among_several(int rank)
{
	struct side bystander;

	join_hosts(1500);
	if (rank < 4) {
		connect_repeatedly((uint16_t)(PORT + rank / 2), 100);
	} else {
		side_open(&bystander, NULL);
		barrier();
	}
}

static void a_host_that_uses_only_verbs_rejects_requests(int rank)
{
	struct side bystander;

	join_hosts(1500);
	if (rank == SERVER)
		side_open(&bystander, NULL);
	barrier();
	if (rank == CLIENT) {
		struct rdma_cm_id *id = add_qp(route_to(RDMA_PS_TCP, SERVER_IPV4, PORT));

		expect_cm_ok(rdma_connect(id, NULL));
		assert_int_equal(expect_cm_event(id->channel, REJECTED).cm.status, 8);
	}
}

static void a_request_that_is_lost_is_sent_again(int rank)
{
	join_hosts(1500);

	struct rdma_cm_id *id = rank == SERVER ? listen_on(RDMA_PS_TCP, SERVER_IPV4, PORT)
					       : route_to(RDMA_PS_TCP, SERVER_IPV4, PORT);

	if (rank == SERVER)
		lose_packets(100);
	barrier();
	if (rank == CLIENT)
		expect_cm_ok(rdma_connect(add_qp(id), NULL));
	barrier();
	if (rank == SERVER) {
		expect_no_cm_event(id->channel);
		stop_losing_packets();
		id = add_qp(next_request(id->channel));
		expect_cm_ok(rdma_accept(id, NULL));
	}
	expect_cm_event(id->channel, ESTABLISHED);
	pass_message(id);
}

static void a_process_that_exits_says_so(int rank)
{
	join_hosts(1500);

	struct rdma_cm_id *id = establish(SERVER_IPV4, NULL);

	if (rank == CLIENT)
		peer_leave();
	expect_cm_event(id->channel, DISCONNECTED);
}

static void loopback_is_this_host_and_binding_it_gives_no_device(int rank)
{
	struct rdma_cm_id *id;

	join_hosts(1500);
	id = listen_on(RDMA_PS_TCP, LOCALHOST, PORT);
	assert_null(id->verbs);
	assert_non_null(listen_on(RDMA_PS_TCP, rank ? CLIENT_IPV4 : SERVER_IPV4, PORT)->verbs);
	expect_cm_ok(rdma_connect(add_qp(route_to(RDMA_PS_TCP, LOCALHOST, PORT)), NULL));
	assert_non_null(next_request(id->channel)->verbs);
}

static void an_address_with_no_route_does_not_resolve(int rank)
{
	(void)rank;
	join_hosts(1500);

	struct rdma_cm_id *id = new_id(new_channel(), RDMA_PS_TCP);

	expect_cm_ok(rdma_resolve_addr(id, NULL, address("192.0.2.1", PORT), RESOLVE_TIMEOUT_MS));
	assert_int_equal(expect_cm_event(id->channel, ADDR_ERROR).cm.status, -ENETUNREACH);
	expect_log("192.0.2.1 cannot be reached");
}

static void an_absent_host_does_not_resolve(int rank)
{
	join_hosts(1500);
	if (rank != CLIENT)
		return;

	struct rdma_cm_id *id = new_id(new_channel(), RDMA_PS_TCP);
	struct rdma_cm_id *abandoned = new_id(id->channel, RDMA_PS_TCP);
	uint64_t start = now_ms();

	expect_cm_ok(rdma_resolve_addr(abandoned, NULL, address("10.88.0.78", PORT), 100));
	expect_cm_ok(rdma_resolve_addr(id, NULL, address("10.88.0.77", PORT), 300));
	drop_id(abandoned);
	assert_int_equal(expect_cm_event(id->channel, ADDR_ERROR).cm.status, -ETIMEDOUT);
	assert_true(now_ms() - start >= 299);
	expect_log("no neighbour answered");
	expect_cm_ok(rdma_resolve_addr(id, NULL, address("10.88.0.2", PORT), RESOLVE_TIMEOUT_MS));
	expect_cm_event(id->channel, ADDR_RESOLVED);
}

static void two_loopback_addresses_are_two_hosts(int rank)
{
	expect_cm_ok(setenv("SOFTVERBS_ADDR", rank == SERVER ? "127.0.0.2" : "127.0.0.3", 1));
	if (rank == CLIENT)
		listen_on(RDMA_PS_TCP, "0.0.0.0", PORT);

	struct rdma_cm_id *id = establish("127.0.0.2", NULL);

	pass_message(id);
	disconnect(id);
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		SCENARIO_WITH(a_connection_crosses_the_network, 2, AF_INET),
		SCENARIO_WITH(a_connection_crosses_the_network, 2, AF_INET6),
		SCENARIO(datagrams_find_their_process_among_several, 6),
		SCENARIO(a_host_that_uses_only_verbs_rejects_requests, 2),
		SCENARIO(a_request_that_is_lost_is_sent_again, 2),
		SCENARIO(a_process_that_exits_says_so, 2),
		SCENARIO(loopback_is_this_host_and_binding_it_gives_no_device, 2),
		SCENARIO(an_address_with_no_route_does_not_resolve, 2),
		SCENARIO(an_absent_host_does_not_resolve, 2),
		SCENARIO(two_loopback_addresses_are_two_hosts, 2),
	};

	return RUN_SCENARIOS(scenarios, argc, argv);
}
