/* Ending connections, by a call or with the process, and what is left afterwards. */
#include <malloc.h>

#include "cm/ids.h"

enum ending {
	EXITS,
	IS_KILLED
};

static void post_receive(struct rdma_cm_id *id)
{
	expect_cm_ok(rdma_post_recv(id, NULL, mr_of(id)->addr, BUFFER_SIZE, mr_of(id)));
}

static void expect_one_disconnect(struct rdma_cm_id *id)
{
	expect_wc(id->recv_cq, 0, IBV_WC_WR_FLUSH_ERR);
	expect_cm_event(id->channel, TIMEWAIT_EXIT);
	expect_cm_ok(rdma_disconnect(id));
	barrier();
	expect_no_cm_event(id->channel);
}

/* The parameter is the side that begins. */
static void each_side_gets_one_disconnected_and_a_flush(int rank)
{
	struct rdma_cm_id *id = establish(LOCALHOST, NULL);

	post_receive(id);
	barrier();
	if (rank == scenario_param())
		expect_cm_ok(rdma_disconnect(id));
	assert_int_equal(expect_cm_event(id->channel, DISCONNECTED).cm.status, 0);
	if (rank != scenario_param()) {
		assert_int_equal(query_qp(id).qp_state, IBV_QPS_RTS);
		expect_cm_ok(rdma_disconnect(id));
	}
	expect_one_disconnect(id);
}

static void crossed_disconnects_give_one_event_each(int rank)
{
	struct rdma_cm_id *id = establish(LOCALHOST, NULL);

	(void)rank;
	post_receive(id);
	barrier();
	expect_cm_ok(rdma_disconnect(id));
	expect_cm_event(id->channel, DISCONNECTED);
	expect_one_disconnect(id);
}

static void a_disconnect_that_the_program_ignores_is_answered_and_explained(int rank)
{
	struct rdma_cm_id *id = establish(LOCALHOST, NULL);

	if (rank == CLIENT)
		expect_cm_ok(rdma_disconnect(id));
	assert_int_equal(expect_cm_event(id->channel, DISCONNECTED).cm.status, 0);
	if (rank == SERVER)
		expect_log("disconnect-unanswered");
}

static void destroying_an_id_disconnects_it(int rank)
{
	struct rdma_cm_id *id = establish(LOCALHOST, NULL);

	if (rank == CLIENT)
		drop_id(id);
	else
		expect_cm_event(id->channel, DISCONNECTED);
}

static void end_peer(int victim)
{
	barrier();
	if (peer_rank() == victim && scenario_param() == EXITS)
		peer_leave();
	if (peer_rank() == victim)
		peer_await_kill();
	if (scenario_param() == IS_KILLED)
		peer_kill(victim);
}

static void the_end_of_a_server_disconnects_and_frees_its_port(int rank)
{
	struct rdma_cm_id *id = establish(LOCALHOST, NULL);

	(void)rank;
	end_peer(SERVER);
	assert_int_equal(expect_cm_event(id->channel, DISCONNECTED).cm.status, 0);
	listen_on(RDMA_PS_TCP, LOCALHOST, PORT);
	expect_cm_ok(rdma_disconnect(id));
	expect_no_cm_event(id->channel);
}

static void the_end_of_a_client_disconnects(int rank)
{
	struct rdma_cm_id *id = establish(LOCALHOST, NULL);

	(void)rank;
	end_peer(CLIENT);
	assert_ptr_equal(expect_cm_event(id->channel, DISCONNECTED).cm.id, id);
}

static struct rdma_cm_id *deliver_request(int rank)
{
	struct rdma_cm_id *id = rank == SERVER ? listen_on(RDMA_PS_TCP, LOCALHOST, PORT)
					       : route_to(RDMA_PS_TCP, LOCALHOST, PORT);

	barrier();
	if (rank == SERVER)
		return add_qp(next_request(id->channel));
	expect_cm_ok(rdma_connect(add_qp(id), NULL));
	return id;
}

static void the_end_of_a_server_rejects_what_it_had_not_accepted(int rank)
{
	struct rdma_cm_id *id = deliver_request(rank);

	end_peer(SERVER);
	assert_int_equal(expect_cm_event(id->channel, REJECTED).cm.status, 28);
}

static void the_end_of_a_client_rejects_what_it_had_not_confirmed(int rank)
{
	struct rdma_cm_id *id = deliver_request(rank);

	if (rank == SERVER)
		expect_cm_ok(rdma_accept(id, NULL));
	end_peer(CLIENT);
	expect_cm_event(id->channel, REJECTED);
}

static void a_stopped_server_only_delays_its_client(int rank)
{
	struct rdma_cm_id *id = rank == SERVER ? listen_on(RDMA_PS_TCP, LOCALHOST, PORT)
					       : route_to(RDMA_PS_TCP, LOCALHOST, PORT);

	barrier();
	if (rank == SERVER) {
		id = add_qp(next_request(id->channel));
		expect_cm_ok(rdma_accept(id, NULL));
	} else {
		peer_stop(SERVER);
		expect_cm_ok(rdma_connect(add_qp(id), NULL));
		/* Long enough for the request to be sent again. */
		assert_false(becomes_readable(id->channel->fd, 400));
		peer_continue(SERVER);
	}
	expect_cm_event(id->channel, ESTABLISHED);
	pass_message(id);
	expect_no_cm_event(id->channel);
}

static void the_last_message_arrives_ahead_of_the_disconnect(int rank)
{
	struct rdma_cm_id *id = establish(LOCALHOST, NULL);

	if (rank == SERVER)
		post_receive(id);
	barrier();
	if (rank == CLIENT)
		expect_cm_ok(rdma_post_send(id, NULL, mr_of(id)->addr, 100, mr_of(id), 0));
	else
		expect_success(id->recv_cq, 0);
	if (rank == CLIENT)
		expect_cm_event(id->channel, DISCONNECTED);
	expect_cm_ok(rdma_disconnect(id));
	if (rank == CLIENT)
		expect_success(id->send_cq, 0);
}

static size_t allocated_bytes(void)
{
	struct mallinfo2 info = mallinfo2();

	return info.uordblks + info.hblkhd;
}

static void one_cycle(struct rdma_cm_id *listener)
{
	struct rdma_event_channel *channel = new_channel();
	struct rdma_cm_id *id;

	if (listener) {
		id = add_qp(next_request(listener->channel));
		expect_cm_ok(rdma_migrate_id(id, channel));
		expect_cm_ok(rdma_accept(id, NULL));
	} else {
		resolve(id = new_id(channel, RDMA_PS_TCP), LOCALHOST, PORT);
		expect_cm_ok(rdma_connect(add_qp(id), NULL));
	}
	expect_cm_event(channel, ESTABLISHED);
	if (!listener)
		expect_cm_ok(rdma_disconnect(id));
	expect_cm_event(channel, DISCONNECTED);
	drop_id(id);
	drop_channel(channel);
}

static void many_cycles_leak_nothing(int rank)
{
	enum {
		/* mallinfo2() cannot see a sanitizer's heap, so a long run adds nothing there. */
		CYCLES = SANITIZED ? 500 : 10000,
		/* Less than one allocation a cycle. The table of ids may have grown. */
		SLACK = CYCLES * 30,
	};
	struct rdma_cm_id *listener =
		rank == SERVER ? listen_on(RDMA_PS_TCP, LOCALHOST, PORT) : NULL;

	barrier();
	for (int i = 0; i < 100; i++)
		one_cycle(listener);
	barrier();

	unsigned int descriptors = count_descriptors();
	size_t bytes = allocated_bytes();

	barrier();
	for (int i = 0; i < CYCLES; i++)
		one_cycle(listener);
	assert_int_equal(count_descriptors(), descriptors);
	/* The last connections are still in time-wait. */
	if (!SANITIZED)
		eventually(allocated_bytes() < bytes + SLACK);
}

static void ids_that_connect_need_no_descriptor_each(int rank)
{
	enum {
		COUNT = 1000
	};
	struct rdma_event_channel *channel = new_channel();
	unsigned int descriptors = count_descriptors();
	static struct rdma_cm_id *ids[COUNT];
	static uint16_t ports[2][COUNT];
	static bool seen[UINT16_MAX + 1];

	for (int i = 0; i < COUNT; i++) {
		expect_cm_ok(rdma_create_id(channel, &ids[i], NULL, RDMA_PS_TCP));
		resolve(ids[i], LOCALHOST, PORT);
		ports[rank][i] = rdma_get_src_port(ids[i]);
	}
	assert_in_range(count_descriptors() - descriptors, 0, COUNT / 20);
	peer_exchange(peer_other(), ports[rank], ports[!rank], sizeof(ports[0]));
	for (int i = 0; i < 2 * COUNT; i++) {
		assert_false(seen[ports[i % 2][i / 2]]);
		seen[ports[i % 2][i / 2]] = true;
	}
	for (int i = 0; i < COUNT; i++)
		expect_cm_ok(rdma_destroy_id(ids[i]));
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		SCENARIO_WITH(each_side_gets_one_disconnected_and_a_flush, 2, CLIENT),
		SCENARIO_WITH(each_side_gets_one_disconnected_and_a_flush, 2, SERVER),
		SCENARIO(crossed_disconnects_give_one_event_each, 2),
		SCENARIO(a_disconnect_that_the_program_ignores_is_answered_and_explained, 2),
		SCENARIO(destroying_an_id_disconnects_it, 2),
		SCENARIO_WITH(the_end_of_a_server_disconnects_and_frees_its_port, 2, EXITS),
		SCENARIO_WITH(the_end_of_a_server_disconnects_and_frees_its_port, 2, IS_KILLED),
		SCENARIO_WITH(the_end_of_a_client_disconnects, 2, EXITS),
		SCENARIO_WITH(the_end_of_a_client_disconnects, 2, IS_KILLED),
		SCENARIO_WITH(the_end_of_a_server_rejects_what_it_had_not_accepted, 2, EXITS),
		SCENARIO_WITH(the_end_of_a_server_rejects_what_it_had_not_accepted, 2, IS_KILLED),
		SCENARIO_WITH(the_end_of_a_client_rejects_what_it_had_not_confirmed, 2, EXITS),
		SCENARIO_WITH(the_end_of_a_client_rejects_what_it_had_not_confirmed, 2, IS_KILLED),
		SCENARIO(a_stopped_server_only_delays_its_client, 2),
		SCENARIO(the_last_message_arrives_ahead_of_the_disconnect, 2),
		SCENARIO(many_cycles_leak_nothing, 2),
		SCENARIO(ids_that_connect_need_no_descriptor_each, 2),
	};

	return RUN_SCENARIOS(scenarios, argc, argv);
}
