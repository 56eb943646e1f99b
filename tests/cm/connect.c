/* Setting up connections: addresses, parameters, private data, rejections and kinds of id. */
#include <arpa/inet.h>
#include <infiniband/ib.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>

#include "cm/ids.h"
#include "cm/stopped_clock.h"

enum {
	CONNECT_DATA = 56,
	ACCEPT_DATA = 196,
	REJECT_DATA = 148,
	NO_LISTENER = 8,
	STALE_CONNECTION = 10,
	CONSUMER_REJECT = 28,
};

/* What the server binds, and what the client asks for. */
static const char *const hosts[][2] = {
	{ LOCALHOST, LOCALHOST }, { "0.0.0.0", LOCALHOST }, { "0.0.0.0", "127.0.1.1" },
	{ "::1", "::1" },	  { "::", "::1" },	    { "::", LOCALHOST },
};

static struct rdma_cm_id *request_from(int rank, struct rdma_conn_param *param)
{
	struct rdma_cm_id *id = rank == SERVER ? listen_on(RDMA_PS_TCP, LOCALHOST, PORT)
					       : add_qp(route_to(RDMA_PS_TCP, LOCALHOST, PORT));

	barrier();
	if (rank == CLIENT)
		expect_cm_ok(rdma_connect(id, param));
	return id;
}

static void both_ends_know_both_addresses(int rank)
{
	const char *bound = hosts[scenario_param()][0];
	const char *host = hosts[scenario_param()][1];
	struct rdma_cm_id *id;

	if (rank == SERVER) {
		struct rdma_cm_id *listener = listen_on(RDMA_PS_TCP, bound, 0);
		uint16_t port = ntohs(rdma_get_src_port(listener));

		peer_send_value(CLIENT, port);

		struct event request = expect_cm_event(listener->channel, CONNECT_REQUEST);

		assert_ptr_equal(request.cm.listen_id, listener);
		id = add_qp(request.cm.id);
		expect_address(rdma_get_local_addr(id), host, port);
		expect_address(rdma_get_peer_addr(id), host, (uint16_t)peer_receive_value(CLIENT));
		expect_cm_ok(rdma_accept(id, NULL));
	} else {
		id = add_qp(route_to(RDMA_PS_TCP, host, (uint16_t)peer_receive_value(SERVER)));
		assert_in_range(ntohs(rdma_get_src_port(id)), 32768, 60999);
		peer_send_value(SERVER, ntohs(rdma_get_src_port(id)));
		expect_cm_ok(rdma_connect(id, NULL));
	}
	expect_cm_event(id->channel, ESTABLISHED);
	assert_int_equal(id->route.num_paths, 1);
	assert_int_equal(id->route.path_rec->mtu, query_qp(id).path_mtu);
	pass_message(id);
}

static void expect_padded(const struct event *event, size_t size, size_t padded)
{
	assert_int_equal(event->cm.param.conn.private_data_len, padded);
	expect_pattern(event->data, size, padded);
	expect_filled(event->data + size, padded - size, 0);
}

static void private_data_arrives_padded_and_more_is_refused(int rank)
{
	size_t room = rank == SERVER ? ACCEPT_DATA : CONNECT_DATA;
	size_t spare = (size_t)scenario_param();
	uint8_t data[255];
	struct rdma_conn_param param = { .private_data = data, .private_data_len = room + 1 };
	struct event event;

	fill_pattern(data, sizeof(data), room);
	if (rank == SERVER) {
		event = expect_cm_event(request_from(rank, NULL)->channel, CONNECT_REQUEST);
		expect_padded(&event, CONNECT_DATA - spare, CONNECT_DATA);
		param.private_data_len = room - spare;
		expect_cm_ok(rdma_accept(add_qp(event.cm.id), &param));
		expect_cm_event(event.cm.id->channel, ESTABLISHED);
		return;
	}

	struct rdma_cm_id *id = add_qp(route_to(RDMA_PS_TCP, LOCALHOST, PORT));

	barrier();
	expect_cm_errno(rdma_connect(id, &param), EINVAL);
	param.private_data_len = room - spare;
	expect_cm_ok(rdma_connect(id, &param));
	event = expect_cm_event(id->channel, ESTABLISHED);
	expect_padded(&event, ACCEPT_DATA - spare, ACCEPT_DATA);
}

static void a_rejection_has_status_28_and_its_data(int rank)
{
	struct rdma_cm_id *id = request_from(rank, NULL);
	uint8_t data[REJECT_DATA + 1];

	if (rank == SERVER) {
		id = next_request(id->channel);
		fill_pattern(data, sizeof(data), REJECT_DATA);
		expect_cm_errno(rdma_reject(id, data, REJECT_DATA + 1), EINVAL);
		expect_cm_ok(rdma_reject(id, data, 10));
		expect_cm_errno(rdma_reject(id, NULL, 0), EINVAL);
		return;
	}

	struct event event = expect_cm_event(id->channel, REJECTED);

	assert_int_equal(event.cm.status, CONSUMER_REJECT);
	expect_padded(&event, 10, REJECT_DATA);
	expect_state(id->qp, IBV_QPS_ERR);
}

static void expect_no_listener(const char *host, uint16_t port)
{
	struct rdma_cm_id *id = add_qp(route_to(RDMA_PS_TCP, host, port));

	expect_cm_ok(rdma_connect(id, NULL));
	assert_int_equal(expect_cm_event(id->channel, REJECTED).cm.status, NO_LISTENER);
	expect_log(":%u: nobody listens there", port);
}

static void no_listener_gives_status_8(int rank)
{
	if (rank == SERVER) {
		struct rdma_cm_id *v6_only = new_id(new_channel(), RDMA_PS_TCP);

		listen_on(RDMA_PS_TCP, "127.0.0.5", PORT);
		listen_on(RDMA_PS_UDP, LOCALHOST, PORT);
		expect_cm_ok(
			rdma_bind_addr(new_id(NULL, RDMA_PS_TCP), address(LOCALHOST, PORT + 1)));
		set_flag(v6_only, RDMA_OPTION_ID_AFONLY, 1);
		expect_cm_ok(rdma_bind_addr(v6_only, address("::", PORT + 2)));
		expect_cm_ok(rdma_listen(v6_only, 1));
	}
	barrier();
	for (uint16_t i = 0; rank == CLIENT && i < 4; i++)
		expect_no_listener(LOCALHOST, PORT + i);
}

static void a_request_waits_a_moment_for_its_listener(int rank)
{
	struct rdma_cm_id *id = add_qp(route_to(RDMA_PS_TCP, LOCALHOST, PORT));

	(void)rank;
	stop_clock();
	expect_cm_ok(rdma_connect(id, NULL));
	expect_no_cm_event(id->channel);
	advance_clock(100);

	struct rdma_cm_id *listener = listen_on(RDMA_PS_TCP, LOCALHOST, PORT);

	restart_clock();
	assert_non_null(next_request(listener->channel));
}

static void the_rnr_count_governs_the_peer_and_depths_are_swapped(int rank)
{
	struct rdma_conn_param param[] = {
		[SERVER] = { .responder_resources = 4, .initiator_depth = 1, .rnr_retry_count = 2 },
		[CLIENT] = { .responder_resources = 3,
			     .initiator_depth = 5,
			     .retry_count = 6,
			     .rnr_retry_count = 200 },
	};
	struct rdma_cm_id *id = request_from(rank, &param[CLIENT]);

	if (rank == SERVER) {
		struct event request = expect_cm_event(id->channel, CONNECT_REQUEST);

		assert_int_equal(request.cm.param.conn.responder_resources, 5);
		assert_int_equal(request.cm.param.conn.initiator_depth, 3);
		id = add_qp(request.cm.id);
		expect_cm_ok(rdma_accept(id, &param[SERVER]));
	}
	expect_cm_event(id->channel, ESTABLISHED);

	struct ibv_qp_attr attr = query_qp(id);

	assert_int_equal(attr.rnr_retry, rank == SERVER ? 7 : 2);
	assert_int_equal(attr.retry_cnt, 6);
	assert_int_equal(attr.max_rd_atomic, rank == SERVER ? 1 : 4);
	assert_int_equal(attr.max_dest_rd_atomic, rank == SERVER ? 4 : 1);
}

static void the_client_s_options_shape_both_qps(int rank)
{
	struct rdma_cm_id *id;
	uint8_t tos = 0x28;
	uint8_t timeout = 20;

	if (rank == SERVER) {
		id = add_qp(next_request(request_from(rank, NULL)->channel));
		expect_cm_ok(rdma_accept(id, NULL));
	} else {
		id = new_id(new_channel(), RDMA_PS_TCP);
		expect_cm_errno(rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &tos, 4),
				EINVAL);
		expect_cm_errno(rdma_set_option(id, RDMA_OPTION_ID, 99, &tos, 1), ENOSYS);
		expect_cm_ok(rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &tos, 1));
		expect_cm_ok(rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT,
					     &timeout, 1));
		resolve(id, LOCALHOST, PORT);
		barrier();
		expect_cm_ok(rdma_connect(add_qp(id), NULL));
	}
	expect_cm_event(id->channel, ESTABLISHED);
	assert_int_equal(query_qp(id).ah_attr.grh.traffic_class, tos);
	assert_int_equal(query_qp(id).timeout, timeout);
}

static void a_given_path_replaces_route_resolution(int rank)
{
	struct ibv_path_data path = {
		.flags = IBV_PATH_FLAG_GMP | IBV_PATH_FLAG_PRIMARY | IBV_PATH_FLAG_BIDIRECTIONAL,
		.path = { .mtu = IBV_MTU_512, .packetlifetime = 18 },
	};
	struct rdma_cm_id *id;

	if (rank == SERVER) {
		id = add_qp(next_request(request_from(rank, NULL)->channel));
		expect_cm_ok(rdma_accept(id, NULL));
	} else {
		id = new_id(new_channel(), RDMA_PS_TCP);
		expect_cm_ok(
			rdma_resolve_addr(id, NULL, address(LOCALHOST, PORT), RESOLVE_TIMEOUT_MS));
		expect_cm_event(id->channel, ADDR_RESOLVED);
		expect_cm_ok(rdma_set_option(id, RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, &path,
					     sizeof(path)));
		expect_cm_event(id->channel, ROUTE_RESOLVED);
		barrier();
		expect_cm_ok(rdma_connect(add_qp(id), NULL));
	}
	expect_cm_event(id->channel, ESTABLISHED);
	assert_int_equal(query_qp(id).path_mtu, IBV_MTU_512);
	assert_int_equal(query_qp(id).timeout, 19);
	pass_message(id);
}

static void ready_own_qp(struct rdma_cm_id *id, struct ibv_qp *qp)
{
	for (enum ibv_qp_state state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++) {
		struct ibv_qp_attr attr = { .qp_state = state };
		int mask;

		expect_cm_ok(rdma_init_qp_attr(id, &attr, &mask));
		expect_ok(ibv_modify_qp(qp, &attr, mask));
	}
}

/* With a parameter, the server learns of the connection from data, ahead of the RTU. */
static void a_program_can_drive_its_own_qp(int rank)
{
	struct rdma_cm_id *id = rank == SERVER ? next_request(request_from(rank, NULL)->channel)
					       : route_to(RDMA_PS_TCP, LOCALHOST, PORT);
	struct ibv_qp *qp = add_qp(id)->qp;
	struct rdma_conn_param param = { .qp_num = qp->qp_num, .retry_count = 7 };

	id->qp = NULL;
	if (rank == SERVER) {
		ready_own_qp(id, qp);
		expect_cm_ok(rdma_accept(id, &param));
		if (scenario_param())
			expect_cm_ok(rdma_notify(id, IBV_EVENT_COMM_EST));
		peer_send_value(CLIENT, qp->qp_num);
		expect_cm_event(id->channel, ESTABLISHED);
		expect_cm_errno(rdma_notify(id, IBV_EVENT_COMM_EST), EISCONN);
	} else {
		barrier();
		expect_cm_ok(rdma_connect(id, &param));
		assert_int_equal(
			expect_cm_event(id->channel, CONNECT_RESPONSE).cm.param.conn.qp_num,
			peer_receive_value(SERVER));
		ready_own_qp(id, qp);
		expect_cm_ok(rdma_establish(id));
	}
	id->qp = qp;
	pass_message(id);
	expect_no_cm_event(id->channel);
}

static void requests_beyond_the_backlog_wait_their_turn(int rank)
{
	enum {
		COUNT = 5
	};
	struct rdma_event_channel *channel = new_channel();

	if (rank == SERVER) {
		struct rdma_cm_id *listener = new_id(channel, RDMA_PS_TCP);

		expect_cm_ok(rdma_bind_addr(listener, address(LOCALHOST, PORT)));
		expect_cm_ok(rdma_listen(listener, COUNT - 2));
		barrier();
		expect_log("the backlog is full");
		for (int i = 0; i < COUNT; i++)
			expect_cm_ok(rdma_reject(next_request(channel), NULL, 0));
		return;
	}

	struct rdma_cm_id *ids[COUNT];

	for (int i = 0; i < COUNT; i++)
		resolve(ids[i] = new_id(channel, RDMA_PS_TCP), LOCALHOST, PORT);
	barrier();
	for (int i = 0; i < COUNT; i++)
		expect_cm_ok(rdma_connect(add_qp(ids[i]), NULL));
	for (int i = 0; i < COUNT; i++)
		assert_int_equal(expect_cm_event(channel, REJECTED).cm.status, CONSUMER_REJECT);
}

static void destroying_a_listener_rejects_its_unread_requests(int rank)
{
	struct rdma_cm_id *id = request_from(rank, NULL);
	struct rdma_event_channel *channel = id->channel;

	if (rank == SERVER) {
		assert_true(becomes_readable(channel->fd, PATIENCE_MS));
		drop_id(id);
		assert_false(becomes_readable(channel->fd, 0));
	} else {
		assert_int_equal(expect_cm_event(channel, REJECTED).cm.status, CONSUMER_REJECT);
	}
}

static void a_request_that_was_called_off_cannot_be_accepted(int rank)
{
	struct rdma_cm_id *id = request_from(rank, NULL);

	if (rank == SERVER)
		id = add_qp(next_request(id->channel));
	barrier();
	if (rank == CLIENT) {
		drop_id(id);
		return;
	}
	expect_log("the peer gave up");
	expect_no_cm_event(id->channel);
	expect_cm_errno(rdma_accept(id, NULL), EINVAL);
}

static void a_process_connects_to_itself(int rank)
{
	struct rdma_cm_id *listener = listen_on(RDMA_PS_TCP, "0.0.0.0", PORT);
	struct rdma_cm_id *client = add_qp(route_to(RDMA_PS_TCP, "0.0.0.0", PORT));

	(void)rank;
	expect_cm_ok(rdma_connect(client, NULL));

	struct rdma_cm_id *server = add_qp(next_request(listener->channel));

	expect_cm_ok(rdma_accept(server, NULL));
	expect_cm_event(client->channel, ESTABLISHED);
	assert_ptr_equal(expect_cm_event(listener->channel, ESTABLISHED).cm.id, server);
	assert_int_equal(query_qp(client).dest_qp_num, server->qp->qp_num);
}

static void calls_out_of_order_are_refused(int rank)
{
	struct rdma_cm_id *id = new_id(new_channel(), RDMA_PS_TCP);
	struct rdma_conn_param param = { 0 };

	(void)rank;
	expect_cm_ok(rdma_bind_addr(id, address(LOCALHOST, PORT)));
	expect_cm_errno(rdma_bind_addr(id, address(LOCALHOST, PORT + 1)), EINVAL);
	expect_cm_errno(rdma_resolve_route(id, RESOLVE_TIMEOUT_MS), EINVAL);
	expect_cm_errno(rdma_connect(id, &param), EINVAL);
	expect_log("rdma_connect: the id is in BOUND, and must be in ROUTE_RESOLVED");
	expect_cm_errno(rdma_accept(id, &param), EINVAL);
	expect_cm_errno(rdma_reject(id, NULL, 0), EINVAL);
	expect_cm_errno(rdma_disconnect(id), EINVAL);
	expect_cm_errno(rdma_resolve_addr(id, NULL, address("::1", PORT), RESOLVE_TIMEOUT_MS),
			EINVAL);
	resolve(id, LOCALHOST, PORT);
	expect_cm_errno(rdma_listen(id, 1), EINVAL);
}

static void native_addresses_carry_92_bytes(int rank)
{
	struct sockaddr_ib name = {
		.sib_family = AF_IB,
		.sib_addr.sib_raw = { [10] = 0xff, 0xff, 127, 0, 0, 1 },
		.sib_sid = htobe64(RDMA_IB_PS_IB | PORT),
		.sib_sid_mask = UINT64_MAX,
	};
	struct rdma_cm_id *id = new_id(new_channel(), RDMA_PS_IB);
	uint8_t data[92];

	if (rank == SERVER) {
		expect_cm_ok(rdma_bind_addr(id, (struct sockaddr *)&name));
		expect_cm_ok(rdma_listen(id, 1));
		barrier();

		struct event request = expect_cm_event(id->channel, CONNECT_REQUEST);

		expect_padded(&request, sizeof(data), sizeof(data));
		id = add_qp(request.cm.id);
		expect_cm_ok(rdma_accept(id, NULL));
	} else {
		expect_cm_ok(
			rdma_resolve_addr(id, NULL, (struct sockaddr *)&name, RESOLVE_TIMEOUT_MS));
		expect_cm_event(id->channel, ADDR_RESOLVED);
		expect_cm_ok(rdma_resolve_route(id, RESOLVE_TIMEOUT_MS));
		expect_cm_event(id->channel, ROUTE_RESOLVED);
		fill_pattern(data, sizeof(data), sizeof(data));
		barrier();
		expect_cm_ok(rdma_connect(
			add_qp(id), &(struct rdma_conn_param){ .private_data = data,
							       .private_data_len = sizeof(data),
							       .retry_count = 7 }));
	}
	expect_cm_event(id->channel, ESTABLISHED);
	assert_int_equal(rdma_get_peer_addr(id)->sa_family, AF_IB);
	pass_message(id);
}

/* Polls as DiSNI does, and must then find an event. */
static void poll_for(struct rdma_event_channel *channel)
{
	struct pollfd waiting = { channel->fd, POLLIN, 0 };

	eventually(poll(&waiting, 1, 10) == 1);
}

static void disni_s_pattern_works(int rank)
{
	struct rdma_event_channel *channel = new_channel();
	struct rdma_cm_id *id = new_id(channel, RDMA_PS_TCP);
	struct rdma_cm_event *none;
	struct ibv_device_attr device;

	make_nonblocking(channel->fd);
	expect_cm_errno(rdma_get_cm_event(channel, &none), EAGAIN);
	if (rank == SERVER) {
		expect_cm_ok(rdma_bind_addr(id, address(LOCALHOST, PORT)));
		expect_cm_ok(rdma_listen(id, 10));
	} else {
		resolve(id, LOCALHOST, PORT);
	}
	expect_ok(ibv_query_device(must(id->verbs), &device));

	/* The retry counts stay 0. */
	struct rdma_conn_param param = { .responder_resources = (uint8_t)device.max_qp_rd_atom,
					 .initiator_depth = (uint8_t)device.max_qp_rd_atom };

	barrier();
	if (rank == SERVER) {
		poll_for(channel);
		id = add_qp(next_request(channel));
		fill_pattern(mr_of(id)->addr, BUFFER_SIZE, 2);
		expect_cm_ok(rdma_accept(id, &param));
		peer_send_value(CLIENT, (uintptr_t)mr_of(id)->addr);
		peer_send_value(CLIENT, mr_of(id)->lkey);
	} else {
		expect_cm_ok(rdma_connect(add_qp(id), &param));
	}
	poll_for(channel);
	expect_cm_event(channel, ESTABLISHED);
	if (rank == CLIENT) {
		uint64_t remote = peer_receive_value(SERVER);
		uint32_t lkey = (uint32_t)peer_receive_value(SERVER);
		struct ibv_cq *cq;
		void *context;

		make_nonblocking(id->send_cq_channel->fd);
		expect_ok(ibv_req_notify_cq(id->send_cq, 0));
		expect_cm_ok(rdma_post_read(id, NULL, mr_of(id)->addr, BUFFER_SIZE, mr_of(id), 0,
					    remote, lkey));
		assert_true(becomes_readable(id->send_cq_channel->fd, PATIENCE_MS));
		expect_cm_ok(ibv_get_cq_event(id->send_cq_channel, &cq, &context));
		ibv_ack_cq_events(cq, 1);
		expect_success(cq, 0);
		expect_pattern(mr_of(id)->addr, BUFFER_SIZE, 2);
	}
	barrier();
	pass_message(id);
}

enum accept_failure {
	TOO_MUCH_DATA,
	INJECTED_FAULT
};

static void a_failed_accept_rejects_the_client(int rank)
{
	uint8_t data[ACCEPT_DATA + 1] = { 0 };
	struct rdma_conn_param param = { .private_data = data };

	if (scenario_param() == TOO_MUCH_DATA)
		param.private_data_len = sizeof(data);
	else
		assert_int_equal(setenv("SOFTVERBS_FAULT", "call:verb=rdma_accept,errno=EINVAL", 1),
				 0);

	struct rdma_cm_id *id = request_from(rank, NULL);

	if (rank == CLIENT) {
		assert_int_equal(expect_cm_event(id->channel, REJECTED).cm.status, CONSUMER_REJECT);
		return;
	}
	id = add_qp(next_request(id->channel));
	expect_cm_errno(rdma_accept(id, &param), EINVAL);
	expect_log(scenario_param() == TOO_MUCH_DATA ? "197 bytes of private data are over the 196"
						     : "[injected]");
	expect_cm_errno(rdma_reject(id, NULL, 0), EINVAL);
}

static struct rdma_cm_id *connect_without_qp(uint32_t qp_number)
{
	struct rdma_cm_id *id = route_to(RDMA_PS_TCP, LOCALHOST, PORT);

	expect_cm_ok(rdma_connect(id, &(struct rdma_conn_param){ .qp_num = qp_number }));
	return id;
}

static struct rdma_cm_id *accept_without_qp(const struct rdma_cm_id *listener, uint32_t qp_number)
{
	struct rdma_cm_id *id = next_request(listener->channel);

	expect_cm_ok(rdma_accept(id, &(struct rdma_conn_param){ .qp_num = qp_number }));
	return id;
}

/* Both peers call it, with their own QP's number. Only the server has a listener. */
static struct rdma_cm_id *establish_without_qp(const struct rdma_cm_id *listener,
					       uint32_t qp_number)
{
	struct rdma_cm_id *id =
		listener ? accept_without_qp(listener, qp_number) : connect_without_qp(qp_number);

	if (listener) {
		expect_cm_event(id->channel, ESTABLISHED);
	} else {
		expect_cm_event(id->channel, CONNECT_RESPONSE);
		expect_cm_ok(rdma_establish(id));
	}
	barrier();
	return id;
}

/* The parameter is the rank that offers its QP's number a second time. */
static void a_qp_number_in_a_live_connection_is_stale(int rank)
{
	const uint32_t number = 0x100 * (uint32_t)(rank + 1);
	const bool repeats = rank == scenario_param();
	struct rdma_cm_id *listener =
		rank == SERVER ? listen_on(RDMA_PS_TCP, LOCALHOST, PORT) : NULL;

	barrier();

	struct rdma_cm_id *old = establish_without_qp(listener, number);

	if (rank == CLIENT || repeats) {
		struct rdma_cm_id *id = rank == CLIENT ? connect_without_qp(number + !repeats)
						       : accept_without_qp(listener, number);

		/* The server's ids share a channel, so it also gets this before the disconnection.
		 */
		assert_int_equal(expect_cm_event(id->channel, REJECTED).cm.status,
				 STALE_CONNECTION);
	}
	expect_log("[stale-connection]");
	assert_ptr_equal(expect_cm_event(old->channel, DISCONNECTED).cm.id, old);
	expect_cm_ok(rdma_disconnect(old));
	barrier();
	establish_without_qp(listener, number);
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		SCENARIO_WITH(both_ends_know_both_addresses, 2, 0),
		SCENARIO_WITH(both_ends_know_both_addresses, 2, 1),
		SCENARIO_WITH(both_ends_know_both_addresses, 2, 2),
		SCENARIO_WITH(both_ends_know_both_addresses, 2, 3),
		SCENARIO_WITH(both_ends_know_both_addresses, 2, 4),
		SCENARIO_WITH(both_ends_know_both_addresses, 2, 5),
		SCENARIO_WITH(private_data_arrives_padded_and_more_is_refused, 2, 0),
		SCENARIO_WITH(private_data_arrives_padded_and_more_is_refused, 2, 50),
		SCENARIO(a_rejection_has_status_28_and_its_data, 2),
		SCENARIO(no_listener_gives_status_8, 2),
		SCENARIO(a_request_waits_a_moment_for_its_listener, 1),
		SCENARIO(the_rnr_count_governs_the_peer_and_depths_are_swapped, 2),
		SCENARIO(the_client_s_options_shape_both_qps, 2),
		SCENARIO(a_given_path_replaces_route_resolution, 2),
		SCENARIO_WITH(a_program_can_drive_its_own_qp, 2, false),
		SCENARIO_WITH(a_program_can_drive_its_own_qp, 2, true),
		SCENARIO(requests_beyond_the_backlog_wait_their_turn, 2),
		SCENARIO(destroying_a_listener_rejects_its_unread_requests, 2),
		SCENARIO(a_request_that_was_called_off_cannot_be_accepted, 2),
		SCENARIO(a_process_connects_to_itself, 1),
		SCENARIO(calls_out_of_order_are_refused, 1),
		SCENARIO(native_addresses_carry_92_bytes, 2),
		SCENARIO(disni_s_pattern_works, 2),
		SCENARIO_WITH(a_failed_accept_rejects_the_client, 2, TOO_MUCH_DATA),
		SCENARIO_WITH(a_failed_accept_rejects_the_client, 2, INJECTED_FAULT),
		SCENARIO_WITH(a_qp_number_in_a_live_connection_is_stale, 2, CLIENT),
		SCENARIO_WITH(a_qp_number_in_a_live_connection_is_stale, 2, SERVER),
	};

	return RUN_SCENARIOS(scenarios, argc, argv);
}
