/* Requests, prepared calls and memory, and what closing does to them. */
#include <stdlib.h>
#include <string.h>

#include "fixture.h"

static void a_receive_posted_before_connecting_takes_the_first_message(int rank)
{
	/* With no RNR retries, a receive that came late would fail the send. */
	const struct sve_group_config config = { .rnr_retry_count = SVE_NO_RETRY };
	struct sve_event event;
	struct end end;

	open_end(&end, &config);
	start_connecting(&end);
	succeeds(sve_recv(end.endpoint, sve_slice(end.mr, 0, 100), &end));
	if (rank == SERVER)
		succeeds(sve_accept(end.endpoint, NULL, 0));
	next_event(end.group, SVE_EVENT_CONNECTED, 0);
	fill_pattern(end.bytes + 100, 70, (uint64_t)rank);
	succeeds(sve_send(end.endpoint, sve_slice(end.mr, 100, 70), NULL));

	for (int i = 0; i < 2; i++) {
		assert_int_equal(sve_poll(end.group, &event, 1, PATIENCE_MS), 1);
		assert_int_equal(event.type,
				 event.context ? SVE_EVENT_RECEIVED : SVE_EVENT_COMPLETED);
		assert_int_equal(event.op, event.context ? SVE_OP_RECV : SVE_OP_SEND);
		assert_int_equal(event.length, event.context ? 70 : 0);
		assert_ptr_equal(event.endpoint, end.endpoint);
	}
	expect_pattern(end.bytes, 70, (uint64_t)peer_other());
}

static void run(const struct end *end, struct sve_request request)
{
	request.remote_addr += end->remote_addr;
	request.rkey = end->rkey;
	succeeds(sve_post(end->endpoint, &request));
	assert_int_equal(next_event(end->group, SVE_EVENT_COMPLETED, 0).op, request.op);
}

static void one_sided_requests_reach_the_peers_memory(int rank)
{
	struct end end;

	open_connected(&end, NULL);
	if (rank == SERVER)
		return;

	const struct ibv_sge word = sve_slice(end.mr, 0, 8);

	fill_pattern(end.bytes + 64, 1000, 1);
	succeeds(sve_write(end.endpoint, sve_slice(end.mr, 64, 1000), end.remote_addr + 8, end.rkey,
			   NULL));
	succeeds(sve_read(end.endpoint, sve_slice(end.mr, 2000, 1000), end.remote_addr + 8,
			  end.rkey, NULL));
	assert_int_equal(next_event(end.group, SVE_EVENT_COMPLETED, 0).op, SVE_OP_WRITE);
	assert_int_equal(next_event(end.group, SVE_EVENT_COMPLETED, 0).op, SVE_OP_READ);
	expect_pattern(end.bytes + 2000, 1000, 1);

	run(&end, (struct sve_request){ .op = SVE_OP_FETCH_ADD, .buffer = word, .operand = 5 });
	run(&end, (struct sve_request){
			  .op = SVE_OP_COMPARE_SWAP, .buffer = word, .compare = 5, .operand = 9 });
	assert_int_equal(load_word(end.bytes), 5);
	run(&end, (struct sve_request){ .op = SVE_OP_READ, .flags = SVE_FENCE, .buffer = word });
	assert_int_equal(load_word(end.bytes), 9);
}

static void immediate_data_arrives_in_host_order(int rank)
{
	struct end end;

	open_connected(&end, NULL);
	if (rank == CLIENT) {
		run(&end, (struct sve_request){ .op = SVE_OP_SEND_IMM,
						.flags = SVE_SOLICITED,
						.imm = 0x01020304 });
		run(&end, (struct sve_request){ .op = SVE_OP_WRITE_IMM,
						.buffer = sve_slice(end.mr, 0, 16),
						.imm = 0x01020305 });
		return;
	}
	for (uint32_t i = 0; i < 2; i++) {
		succeeds(sve_recv(end.endpoint, (struct ibv_sge){ 0 }, NULL));

		const struct sve_event event = next_event(end.group, SVE_EVENT_RECEIVED, 0);

		assert_true(event.wc.wc_flags & IBV_WC_WITH_IMM);
		assert_int_equal(event.imm, 0x01020304 + i);
		assert_int_equal(event.length, 16 * i);
	}
}

static void a_small_message_is_copied_at_the_post_and_needs_no_key(int rank)
{
	const struct sve_group_config config = { .max_inline = 32, .max_sge = 2 };
	uint8_t local[32];
	const struct ibv_sge halves[] = { { (uintptr_t)local, 16, 0 },
					  { (uintptr_t)local + 16, 16, 0 } };
	const struct sve_request send = { .op = SVE_OP_SEND, .sg_list = halves, .num_sge = 2 };
	struct end end;

	open_connected(&end, &config);
	if (rank == CLIENT) {
		fill_pattern(local, sizeof(local), 3);
		succeeds(sve_post(end.endpoint, &send));
		fill_bytes(local, sizeof(local), 0);
	}
	barrier();
	if (rank == SERVER) {
		succeeds(sve_recv(end.endpoint, sve_slice(end.mr, 0, 64), NULL));
		assert_int_equal(next_event(end.group, SVE_EVENT_RECEIVED, 0).length, 32);
		expect_pattern(end.bytes, 32, 3);
	}
}

static void a_prepared_list_is_changed_and_run_again(int rank)
{
	struct sve_event events[2];
	struct end end;

	open_connected(&end, NULL);
	if (rank == SERVER)
		return;

	const struct sve_request list[] = { { .op = SVE_OP_WRITE, .flags = SVE_UNSIGNALED },
					    { .op = SVE_OP_READ } };
	struct sve_call *call = made(sve_prepare(end.endpoint, list, 2));
	struct sve_call *poll = made(sve_prepare_poll(end.group, events, 2, PATIENCE_MS));

	for (uint32_t i = 1; i <= 100; i++) {
		fill_pattern(end.bytes, i, i);
		succeeds(sve_call_set_buffer(call, 0, 0, sve_slice(end.mr, 0, i)));
		succeeds(sve_call_set_buffer(call, 1, 0, sve_slice(end.mr, 1000 + i, 0)));
		succeeds(sve_call_set_length(call, 1, 0, i));
		succeeds(sve_call_set_remote(call, 0, end.remote_addr + i, end.rkey));
		succeeds(sve_call_set_remote(call, 1, end.remote_addr + i, end.rkey));
		succeeds(sve_call_set_context(call, 1, end.bytes + i));
		succeeds(sve_call_run(call));
		assert_int_equal(sve_call_posted(call), 2);

		assert_int_equal(sve_call_run(poll), 1);
		assert_int_equal(events[0].type, SVE_EVENT_COMPLETED);
		assert_ptr_equal(events[0].context, end.bytes + i);
		expect_pattern(end.bytes + 1000 + i, i, i);
	}
	sve_call_free(poll);
}

static void prepared_operands_and_immediates_are_changed(int rank)
{
	struct end end;

	open_connected(&end, NULL);

	const struct sve_request receives[] = { { .op = SVE_OP_RECV }, { .op = SVE_OP_RECV } };
	const struct sve_request sends[] = {
		{ .op = SVE_OP_COMPARE_SWAP, .buffer = sve_slice(end.mr, 0, 8) },
		{ .op = SVE_OP_SEND_IMM, .flags = SVE_FENCE | SVE_UNSIGNALED },
	};
	struct sve_call *call =
		made(sve_prepare(end.endpoint, rank == SERVER ? receives : sends, 2));

	if (rank == SERVER) {
		succeeds(sve_call_run(call));
		sve_call_free(call);
		assert_int_equal(next_event(end.group, SVE_EVENT_RECEIVED, 0).imm, 10);
		assert_int_equal(next_event(end.group, SVE_EVENT_RECEIVED, 0).imm, 11);
		assert_int_equal(load_word(end.bytes), 2);
		return;
	}
	succeeds(sve_call_set_remote(call, 0, end.remote_addr, end.rkey));
	for (uint32_t i = 0; i < 2; i++) {
		succeeds(sve_call_set_operands(call, 0, i + 1, i));
		succeeds(sve_call_set_imm(call, 1, 10 + i));
		succeeds(sve_call_run(call));
		next_event(end.group, SVE_EVENT_COMPLETED, 0);
	}
}

static void a_bad_request_is_refused_with_its_cause(int rank)
{
	static const struct ibv_sge two[2];
	static const struct {
		struct sve_request request;
		const char *cause;
	} cases[] = {
		{ { .op = SVE_OP_NONE }, "is not an operation" },
		{ { .op = (enum sve_op)99 }, "99 is not an operation" },
		{ { .op = SVE_OP_SEND, .flags = 0x80 }, "the flags 0x80" },
		{ { .op = SVE_OP_RECV, .flags = SVE_UNSIGNALED }, "a receive cannot have" },
		{ { .op = SVE_OP_SEND, .sg_list = two, .num_sge = 2 }, "max_sge is 1" },
		{ { .op = SVE_OP_SEND, .num_sge = 1 }, "sg_list is NULL" },
		{ { .op = SVE_OP_FETCH_ADD, .buffer.length = 4 }, "8 bytes" },
		{ { .op = SVE_OP_SEND, .reserved = { 0, 1 } }, "reserved" },
	};
	struct end end;

	(void)rank;
	open_connected(&end, NULL);
	for (size_t i = 0; i < COUNT_OF(cases); i++) {
		fails(sve_post(end.endpoint, &cases[i].request), EINVAL, cases[i].cause);
		gives_null(sve_prepare(end.endpoint, &cases[i].request, 1), EINVAL, cases[i].cause);
	}
	fails(sve_group_recv(end.group, NULL, two[0], NULL), EINVAL, "no SRQ");
	no_event(end.group);
}

static void a_bad_list_or_change_is_refused_with_its_cause(int rank)
{
	const struct sve_group_config config = { .send_queue_size = 2 };
	const struct sve_request list[] = { { .op = SVE_OP_FETCH_ADD, .buffer.length = 8 },
					    { .op = SVE_OP_SEND },
					    { .op = SVE_OP_RECV } };
	struct end end;

	(void)rank;
	open_connected(&end, &config);
	gives_null(sve_prepare(end.endpoint, list, 0), EINVAL, "empty");
	gives_null(sve_prepare(end.endpoint, list, 3), EINVAL, "never fit a queue of 2");
	gives_null(sve_prepare(end.endpoint, list + 1, 2), EINVAL, "request 1 is a receive");
	gives_null(sve_prepare_poll(end.group, NULL, 1, 0), EINVAL, "room");

	struct sve_call *call = made(sve_prepare(end.endpoint, list, 2));

	fails(sve_call_set_context(call, 2, NULL), EINVAL, "no request 2");
	fails(sve_call_set_length(call, 1, 1, 8), EINVAL, "no buffer 1");
	fails(sve_call_set_length(call, 0, 0, 4), EINVAL, "8 bytes");
	fails(sve_call_set_remote(call, 1, 0, 0), EINVAL, "no remote address");
	fails(sve_call_set_imm(call, 1, 0), EINVAL, "without immediate data");
	fails(sve_call_set_operands(call, 1, 0, 0), EINVAL, "no operands");
}

static void a_full_queue_takes_nothing_until_an_event_is_taken(int rank)
{
	const struct sve_group_config config = { .send_queue_size = 3, .recv_queue_size = 1 };
	const struct sve_request pair[] = { { .op = SVE_OP_WRITE }, { .op = SVE_OP_WRITE } };
	struct end end;

	open_connected(&end, &config);
	if (rank == SERVER) {
		succeeds(sve_recv(end.endpoint, sve_slice(end.mr, 0, 8), NULL));
		fails(sve_recv(end.endpoint, sve_slice(end.mr, 0, 8), NULL), EAGAIN, "1 of 1");
		return;
	}

	struct sve_call *call = made(sve_prepare(end.endpoint, pair, 2));

	succeeds(sve_call_run(call));
	fails(sve_call_run(call), EAGAIN, "holds 2 of 3");
	assert_int_equal(sve_call_posted(call), 0);
	next_event(end.group, SVE_EVENT_COMPLETED, 0);
	succeeds(sve_call_run(call));
	for (int i = 0; i < 3; i++)
		next_event(end.group, SVE_EVENT_COMPLETED, 0);
	no_event(end.group);
}

static void unsignaled_requests_never_clog_the_queue(int rank)
{
	const struct sve_group_config config = { .send_queue_size = (uint32_t)scenario_param() };
	const struct sve_request write = { .op = SVE_OP_WRITE, .flags = SVE_UNSIGNALED };
	struct sve_event event;
	struct end end;

	open_connected(&end, &config);
	if (rank == SERVER)
		return;
	for (int i = 0; i < 200; i++) {
		struct patience patience = { 0 };

		while (sve_post(end.endpoint, &write)) {
			assert_int_equal(errno, EAGAIN);
			assert_int_equal(sve_poll(end.group, &event, 1, 0), 0);
			assert_true(keep_waiting(&patience));
		}
	}
}

static void a_failed_request_names_its_cause_and_ends_the_connection(int rank)
{
	struct end end;

	open_connected(&end, NULL);
	if (rank == SERVER) {
		next_event(end.group, SVE_EVENT_DISCONNECTED, ECONNRESET);
		return;
	}

	const struct sve_request list[] = {
		{ .op = SVE_OP_WRITE, .flags = SVE_UNSIGNALED },
		{ .op = SVE_OP_WRITE,
		  .flags = SVE_UNSIGNALED,
		  .context = &end,
		  .buffer = sve_slice(end.mr, 0, 8),
		  .remote_addr = end.remote_addr + REGION_SIZE,
		  .rkey = end.rkey },
		{ .op = SVE_OP_SEND },
	};

	succeeds(sve_call_run(made(sve_prepare(end.endpoint, list, 3))));

	const struct sve_event failure = next_event(end.group, SVE_EVENT_FAILED, EACCES);

	assert_ptr_equal(failure.context, &end);
	assert_int_equal(failure.wc.status, IBV_WC_REM_ACCESS_ERR);
	assert_int_equal(next_event(end.group, SVE_EVENT_FAILED, ECANCELED).op, SVE_OP_SEND);
	contains(next_event(end.group, SVE_EVENT_DISCONNECTED, EACCES).message, "a remote buffer");
}

static void a_request_posted_straight_to_the_qp_has_an_event(int rank)
{
	struct ibv_send_wr wr = { .wr_id = 42,
				  .opcode = IBV_WR_RDMA_WRITE,
				  .send_flags = IBV_SEND_SIGNALED };
	struct ibv_send_wr *refused;
	struct end end;

	(void)rank;
	open_connected(&end, NULL);
	expect_ok(ibv_post_send(sve_endpoint_qp(end.endpoint), &wr, &refused));

	const struct sve_event event = next_event(end.group, SVE_EVENT_COMPLETED, 0);

	assert_ptr_equal(event.endpoint, end.endpoint);
	assert_int_equal(event.op, SVE_OP_NONE);
	assert_int_equal(event.wc.wr_id, 42);
}

#define IN_FLIGHT 20

/* The server posts no receive, so the sends stay in flight. Every other one is unsignaled. */
static void post_stuck_work(const struct end *end, int counts[2 * IN_FLIGHT])
{
	for (int i = 0; i < IN_FLIGHT; i++) {
		const struct sve_request send = { .op = SVE_OP_SEND,
						  .flags = i % 2 ? SVE_UNSIGNALED : 0,
						  .context = &counts[i],
						  .buffer = sve_slice(end->mr, 0, 8) };

		succeeds(sve_post(end->endpoint, &send));
		succeeds(sve_recv(end->endpoint, sve_slice(end->mr, 8, 8), &counts[IN_FLIGHT + i]));
	}
}

static void expect_each_once(const int counts[2 * IN_FLIGHT])
{
	for (int i = 0; i < 2 * IN_FLIGHT; i++)
		assert_int_equal(counts[i], 1);
}

static void closing_an_endpoint_flushes_each_request_once(int rank)
{
	int counts[2 * IN_FLIGHT] = { 0 };
	struct end end;

	open_connected(&end, NULL);
	if (rank == SERVER) {
		next_event(end.group, SVE_EVENT_DISCONNECTED, ECONNRESET);
		return;
	}
	post_stuck_work(&end, counts);
	sve_close(end.endpoint);
	sve_close(end.endpoint);
	assert_null(sve_endpoint_qp(end.endpoint));
	fails(sve_send(end.endpoint, sve_slice(end.mr, 0, 8), NULL), ENOTCONN, "is closed");
	gives_null(sve_alloc(end.endpoint, 8, 0), ENOTCONN, "is closed");

	for (int i = 0; i < 2 * IN_FLIGHT; i++)
		++*(int *)next_event(end.group, SVE_EVENT_FAILED, ECANCELED).context;
	assert_ptr_equal(next_event(end.group, SVE_EVENT_CLOSED, 0).endpoint, end.endpoint);
	no_event(end.group);
	expect_each_once(counts);
}

static void count_flush(const struct sve_event *event, void *closed)
{
	if (event->type == SVE_EVENT_FAILED)
		++*(int *)event->context;
	else if (event->type == SVE_EVENT_CLOSED)
		++*(int *)closed;
}

static void closing_a_group_flushes_each_request_once(int rank)
{
	int counts[2 * IN_FLIGHT] = { 0 };
	int closed = 0;
	const struct sve_group_config config = { .handler = count_flush, .handler_arg = &closed };
	struct end end;

	open_connected(&end, &config);
	if (rank == CLIENT)
		post_stuck_work(&end, counts);
	else
		next_event(end.group, SVE_EVENT_DISCONNECTED, ECONNRESET);
	close_group(end.group);
	assert_int_equal(closed, 1);
	if (rank == CLIENT)
		expect_each_once(counts);
}

static void an_unsignaled_success_is_not_flushed_at_close(int rank)
{
	const struct sve_request send = { .op = SVE_OP_SEND, .flags = SVE_UNSIGNALED };
	struct end end;

	open_connected(&end, NULL);
	succeeds(sve_recv(end.endpoint, sve_slice(end.mr, 0, 8), NULL));
	if (rank == CLIENT)
		succeeds(sve_post(end.endpoint, &send));
	next_event(end.group, SVE_EVENT_RECEIVED, 0);
	if (rank == SERVER) {
		succeeds(sve_post(end.endpoint, &send));
		return;
	}
	/* A READ by the program itself shows that the send is done, and tells the library nothing.
	 */
	struct ibv_send_wr read = { .opcode = IBV_WR_RDMA_READ, .send_flags = IBV_SEND_SIGNALED };
	struct ibv_send_wr *refused;

	expect_ok(ibv_post_send(sve_endpoint_qp(end.endpoint), &read, &refused));
	next_event(end.group, SVE_EVENT_COMPLETED, 0);
	sve_close(end.endpoint);
	next_event(end.group, SVE_EVENT_CLOSED, 0);
}

static void a_region_is_released_only_by_its_owner(int rank)
{
	uint8_t local[64];
	struct end end;

	(void)rank;
	open_connected(&end, NULL);

	struct ibv_mr *own = made(sve_register(end.endpoint, local, sizeof(local), ALL_ACCESS));
	struct ibv_mr *shared = made(sve_group_register(end.group, NULL, local, 8, ALL_ACCESS));
	struct ibv_mr *fresh = made(sve_alloc(end.endpoint, 100, 0));

	assert_ptr_equal(own->addr, local);
	expect_filled(fresh->addr, 100, 0);
	fails(sve_group_deregister(end.group, own), ENOENT, "not this group's");
	fails(sve_deregister(end.endpoint, shared), ENOENT, "not this endpoint's");
	succeeds(sve_deregister(end.endpoint, own));
	succeeds(sve_group_deregister(end.group, shared));
	gives_null(sve_alloc(end.endpoint, 0, 0), EINVAL, "0 bytes");
	gives_null(sve_alloc(end.endpoint, SIZE_MAX, 0), ENOMEM, "no memory");
	gives_null(sve_alloc(end.endpoint, 8, IBV_ACCESS_REMOTE_WRITE), EINVAL, "ibv_reg_mr");
}

static void a_finding_gives_the_requests_context(int rank)
{
	struct end end;

	assert_int_equal(setenv("SOFTVERBS_CHECK", "1", 1), 0);
	open_connected(&end, NULL);
	if (rank == CLIENT) {
		succeeds(sve_write(end.endpoint, sve_slice(end.mr, 0, 1000), end.remote_addr,
				   end.rkey, &end));
		fill_pattern(end.bytes, 1000, 1);
		next_event(end.group, SVE_EVENT_COMPLETED, 0);
		expect_log("request %p: the send buffer", (void *)&end);
	}
	barrier();
	peer_vanish();
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		SCENARIO(a_receive_posted_before_connecting_takes_the_first_message, 2),
		SCENARIO(one_sided_requests_reach_the_peers_memory, 2),
		SCENARIO(immediate_data_arrives_in_host_order, 2),
		SCENARIO(a_small_message_is_copied_at_the_post_and_needs_no_key, 2),
		SCENARIO(a_prepared_list_is_changed_and_run_again, 2),
		SCENARIO(prepared_operands_and_immediates_are_changed, 2),
		SCENARIO(a_bad_request_is_refused_with_its_cause, 2),
		SCENARIO(a_bad_list_or_change_is_refused_with_its_cause, 2),
		SCENARIO(a_full_queue_takes_nothing_until_an_event_is_taken, 2),
		SCENARIO_WITH(unsignaled_requests_never_clog_the_queue, 2, 1),
		SCENARIO_WITH(unsignaled_requests_never_clog_the_queue, 2, 40),
		SCENARIO(a_failed_request_names_its_cause_and_ends_the_connection, 2),
		SCENARIO(a_request_posted_straight_to_the_qp_has_an_event, 2),
		SCENARIO(closing_an_endpoint_flushes_each_request_once, 2),
		SCENARIO(closing_a_group_flushes_each_request_once, 2),
		SCENARIO(an_unsignaled_success_is_not_flushed_at_close, 2),
		SCENARIO(a_region_is_released_only_by_its_owner, 2),
		SCENARIO(a_finding_gives_the_requests_context, 2),
	};

	return RUN_SCENARIOS(scenarios, argc, argv);
}
