/* Beyond plain RC: UD services, multicast, synchronous endpoints, SRQs, UC and XRC. */
#include <stdlib.h>

#include "cm/ids.h"

#define GROUP "239.1.2.3"

enum {
	GRH = 40,
	MESSAGE = 100,
};

static void send_datagram(struct rdma_cm_id *id, struct rdma_ud_param *to)
{
	struct ibv_ah *ah = must(ibv_create_ah(id->pd, &to->ah_attr));

	assert_int_equal(to->qkey, RDMA_UDP_QKEY);
	fill_pattern(mr_of(id)->addr, MESSAGE, 3);
	expect_cm_ok(rdma_post_ud_send(id, NULL, mr_of(id)->addr, MESSAGE, mr_of(id), 0, ah,
				       to->qp_num));
	expect_success(id->send_cq, 0);
	expect_ok(ibv_destroy_ah(ah));
}

static void post_receive(struct rdma_cm_id *id)
{
	expect_cm_ok(rdma_post_recv(id, NULL, mr_of(id)->addr, BUFFER_SIZE, mr_of(id)));
}

static void expect_datagram(struct rdma_cm_id *id)
{
	assert_int_equal(expect_success(id->recv_cq, 0).byte_len, GRH + MESSAGE);
	expect_pattern((uint8_t *)mr_of(id)->addr + GRH, MESSAGE, 3);
}

static void a_ud_service_is_found_with_private_data(int rank)
{
	struct rdma_conn_param param = { .private_data = rank == SERVER ? "pong" : "ping",
					 .private_data_len = 5 };
	struct rdma_cm_id *id = rank == SERVER ? listen_on(RDMA_PS_UDP, LOCALHOST, PORT)
					       : route_to(RDMA_PS_UDP, LOCALHOST, PORT);
	struct event event;

	barrier();
	if (rank == SERVER) {
		event = expect_cm_event(id->channel, CONNECT_REQUEST);
		assert_int_equal(event.cm.param.ud.private_data_len, 180);
		assert_string_equal((char *)event.data, "ping");
		id = add_qp(event.cm.id);
		post_receive(id);
		expect_cm_ok(rdma_accept(id, &param));
		expect_datagram(id);
	} else {
		expect_cm_ok(rdma_connect(add_qp(id), &param));
		event = expect_cm_event(id->channel, ESTABLISHED);
		assert_int_equal(event.cm.param.ud.private_data_len, 136);
		assert_string_equal((char *)event.data, "pong");
		send_datagram(id, &event.cm.param.ud);
	}
}

static void a_ud_service_that_refuses_or_is_absent_is_unreachable(int rank)
{
	struct rdma_cm_id *listener =
		rank == SERVER ? listen_on(RDMA_PS_UDP, LOCALHOST, PORT) : NULL;

	barrier();
	if (listener) {
		expect_cm_ok(rdma_reject(next_request(listener->channel), NULL, 0));
		return;
	}
	for (uint16_t absent = 0; absent < 2; absent++) {
		struct rdma_cm_id *id = add_qp(route_to(RDMA_PS_UDP, LOCALHOST, PORT + absent));

		expect_cm_ok(rdma_connect(id, NULL));
		assert_int_equal(expect_cm_event(id->channel, UNREACHABLE).cm.status,
				 absent ? 1 : 2);
	}
}

static void members_hear_a_send_only_member_until_they_leave(int rank)
{
	struct rdma_cm_id *id = new_id(new_channel(), RDMA_PS_UDP);
	struct rdma_cm_join_mc_attr_ex join = {
		.comp_mask = RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS,
		.join_flags =
			rank ? RDMA_MC_JOIN_FLAG_FULLMEMBER : RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER,
		.addr = address(GROUP, 0),
	};

	expect_cm_ok(rdma_resolve_addr(id, NULL, join.addr, RESOLVE_TIMEOUT_MS));
	expect_cm_event(id->channel, ADDR_RESOLVED);
	expect_cm_ok(rdma_join_multicast_ex(add_qp(id), &join, &join));

	struct event joined = expect_cm_event(id->channel, MULTICAST_JOIN);

	assert_ptr_equal(joined.cm.param.ud.private_data, &join);
	post_receive(id);
	if (rank == 2)
		expect_cm_ok(rdma_leave_multicast(id, join.addr));
	barrier();
	if (rank == 0)
		send_datagram(id, &joined.cm.param.ud);
	if (rank == 1)
		expect_datagram(id);
	barrier();
	expect_no_wc(id->recv_cq);
	if (rank != 2)
		expect_cm_ok(rdma_leave_multicast(id, join.addr));
}

static void a_join_needs_a_ud_id_a_device_and_a_group(int rank)
{
	struct rdma_cm_id *ud = new_id(new_channel(), RDMA_PS_UDP);
	struct rdma_cm_id *rc = new_id(ud->channel, RDMA_PS_TCP);

	(void)rank;
	expect_cm_errno(rdma_join_multicast(ud, address(GROUP, 0), NULL), EINVAL);
	expect_cm_ok(rdma_bind_addr(ud, address(LOCALHOST, 0)));
	expect_cm_ok(rdma_bind_addr(rc, address(LOCALHOST, 0)));
	expect_cm_errno(rdma_join_multicast(rc, address(GROUP, 0), NULL), EINVAL);
	expect_cm_errno(rdma_join_multicast(ud, address(LOCALHOST, 0), NULL), EINVAL);
	/* Leaving takes back a join's unread event. */
	expect_cm_ok(rdma_join_multicast(ud, address(GROUP, 0), NULL));
	expect_cm_ok(rdma_leave_multicast(ud, address(GROUP, 0)));
	assert_false(becomes_readable(ud->channel->fd, 0));
}

static struct rdma_cm_id *create_endpoint(int rank, enum ibv_qp_type type)
{
	struct rdma_addrinfo hints = { .ai_flags = rank == SERVER ? RAI_PASSIVE : 0,
				       .ai_port_space = RDMA_PS_IB,
				       .ai_qp_type = type };
	struct rdma_addrinfo *info = NULL;
	struct rdma_cm_id *id = NULL;

	expect_cm_ok(rdma_getaddrinfo(LOCALHOST, "7471", &hints, &info));
	expect_cm_ok(rdma_create_ep(&id, info, NULL, NULL));
	rdma_freeaddrinfo(info);
	if (rank == SERVER)
		expect_cm_ok(rdma_listen(id, 1));
	barrier();
	return must(id);
}

static struct rdma_cm_id *take_request(struct rdma_cm_id *listener)
{
	struct rdma_cm_id *id = NULL;

	expect_cm_ok(rdma_get_request(listener, &id));
	assert_int_not_equal(must(id)->channel->fd, listener->channel->fd);
	return id;
}

static void add_srq(struct rdma_cm_id *id)
{
	expect_cm_ok(rdma_create_srq(
		id, NULL, &(struct ibv_srq_init_attr){ .attr = { .max_wr = 8, .max_sge = 1 } }));
}

/* The parameter is the QP type. An RC server receives through an SRQ. */
static void synchronous_endpoints_connect_and_disconnect(int rank)
{
	struct rdma_cm_id *endpoint = create_endpoint(rank, scenario_param());
	struct rdma_cm_id *id = rank == SERVER ? take_request(endpoint) : endpoint;
	bool srq = scenario_param() == IBV_QPT_RC;

	if (rank == SERVER) {
		if (srq)
			add_srq(id);
		expect_cm_ok(rdma_accept(add_qp(id), NULL));
	} else {
		expect_cm_ok(rdma_connect(add_qp(id), NULL));
		assert_int_equal(id->event->param.conn.srq, srq);
	}
	pass_message(id);
	barrier();
	expect_cm_ok(rdma_disconnect(id));
	assert_int_equal(id->event->event, RDMA_CM_EVENT_DISCONNECTED);
	drop_id(id);
	if (rank == SERVER)
		drop_id(endpoint);
}

static void an_xrc_initiator_reaches_the_server_s_srq(int rank)
{
	struct rdma_cm_id *endpoint =
		create_endpoint(rank, rank == SERVER ? IBV_QPT_XRC_RECV : IBV_QPT_XRC_SEND);
	struct rdma_cm_id *id = rank == SERVER ? take_request(endpoint) : endpoint;
	uint32_t srq_number;

	if (rank == SERVER) {
		add_srq(id);
		expect_ok(ibv_get_srq_num(id->srq, &srq_number));
		id->context = must(rdma_reg_msgs(id, must(calloc(1, BUFFER_SIZE)), BUFFER_SIZE));
		expect_cm_ok(rdma_create_qp(
			id, NULL, &(struct ibv_qp_init_attr){ .qp_type = IBV_QPT_XRC_RECV }));
		post_receive(id);
		peer_send_value(CLIENT, srq_number);
		expect_cm_ok(rdma_accept(id, NULL));
		assert_int_equal(expect_success(id->recv_cq, 0).byte_len, 0);
	} else {
		struct ibv_send_wr send = { .opcode = IBV_WR_SEND };
		struct ibv_send_wr *bad;

		expect_cm_ok(rdma_connect(add_qp(id), NULL));
		send.qp_type.xrc.remote_srqn = (uint32_t)peer_receive_value(SERVER);
		expect_ok(ibv_post_send(id->qp, &send, &bad));
		expect_success(id->send_cq, 0);
	}
	barrier();
	drop_id(id);
	if (rank == SERVER)
		drop_id(endpoint);
}

static void a_request_for_another_qp_type_is_rejected(int rank)
{
	struct rdma_cm_id *id = create_endpoint(rank, rank == SERVER ? IBV_QPT_RC : IBV_QPT_UC);

	if (rank == SERVER)
		expect_log("rejected a request for UC, because the listener is for RC");
	else
		expect_cm_errno(rdma_connect(add_qp(id), NULL), ECONNREFUSED);
	barrier();
	drop_id(id);
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		SCENARIO(a_ud_service_is_found_with_private_data, 2),
		SCENARIO(a_ud_service_that_refuses_or_is_absent_is_unreachable, 2),
		SCENARIO(members_hear_a_send_only_member_until_they_leave, 3),
		SCENARIO(a_join_needs_a_ud_id_a_device_and_a_group, 1),
		SCENARIO_WITH(synchronous_endpoints_connect_and_disconnect, 2, IBV_QPT_RC),
		SCENARIO_WITH(synchronous_endpoints_connect_and_disconnect, 2, IBV_QPT_UC),
		SCENARIO(an_xrc_initiator_reaches_the_server_s_srq, 2),
		SCENARIO(a_request_for_another_qp_type_is_rejected, 2),
	};

	return RUN_SCENARIOS(scenarios, argc, argv);
}
