/* Completion queues and their events: polling, arming, resizing, overrun and acknowledgement. */
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>

#include "support/pair.h"

static const struct side_options with_channel = { .channel = true };

static void take_cq_event(const struct side *side, const struct ibv_cq *expected)
{
	struct ibv_cq *cq = NULL;
	void *context = NULL;

	assert_true(becomes_readable(side->channel->fd, PATIENCE_MS));
	expect_ok(ibv_get_cq_event(side->channel, &cq, &context));
	assert_ptr_equal(cq, expected);
	assert_ptr_equal(context, expected->cq_context);
}

static void expect_cq_event(const struct side *side, struct ibv_cq *cq)
{
	take_cq_event(side, cq);
	ibv_ack_cq_events(cq, 1);
}

static void expect_no_cq_event(const struct side *side)
{
	assert_false(becomes_readable(side->channel->fd, QUIET_MS));
}

/* In ERR each receive completes as it is posted, which fills a CQ with no waiting. */
static void open_flushing(struct side *side, const struct side_options *options)
{
	side_open_looped(side, options);
	qp_move(side->qp, IBV_QPS_ERR);
}

static void arming_gives_one_event_for_a_later_completion(void)
{
	struct side side;

	open_flushing(&side, &with_channel);
	side.recv_cq->cq_context = &side;
	post_recv(&side, 1, 0, 8);
	expect_wc(side.recv_cq, 1, IBV_WC_WR_FLUSH_ERR);
	expect_ok(ibv_req_notify_cq(side.recv_cq, 0));
	expect_ok(ibv_req_notify_cq(side.recv_cq, 0));
	expect_no_cq_event(&side);

	post_recv(&side, 2, 0, 8);
	post_recv(&side, 3, 0, 8);

	expect_cq_event(&side, side.recv_cq);
	expect_no_cq_event(&side);
	side_close(&side);
}

static void sleeping_peers_wake_each_other(int rank)
{
	struct side side;

	side_open_connected(&side, &with_channel);
	post_recv(&side, 0, 0, 8);
	expect_ok(ibv_req_notify_cq(side.recv_cq, 0));
	barrier();
	for (uint64_t round = 0; round < 500; round++) {
		struct ibv_cq *cq;
		void *context;

		if (rank == REQUESTER)
			post_send(&side, IBV_WR_SEND, round, 8, 8);
		expect_ok(ibv_get_cq_event(side.channel, &cq, &context));
		ibv_ack_cq_events(cq, 1);
		expect_ok(ibv_req_notify_cq(cq, 0));
		expect_success(side.recv_cq, round);
		post_recv(&side, round + 1, 0, 8);
		if (rank == RESPONDER)
			post_send(&side, IBV_WR_SEND, round, 8, 8);
		expect_success(side.send_cq, round);
	}
}

static void a_send_completion_wakes_its_sender(int rank)
{
	struct side side;

	side_open_connected(&side, &with_channel);
	for (uint64_t round = 0; rank == REQUESTER && round < 100; round++) {
		expect_ok(ibv_req_notify_cq(side.send_cq, 0));
		post_send(&side, round % 2 ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ, round, 0, 50000);
		expect_cq_event(&side, side.send_cq);
		expect_success(side.send_cq, round);
	}
}

static void solicited_only_ignores_other_messages(int rank)
{
	struct side side;

	side_open_connected(&side,
			    &(struct side_options){ .type = scenario_param(), .channel = true });
	if (rank == REQUESTER) {
		struct ibv_sge sge = side_sge(&side, 0, 3000);
		struct ibv_send_wr wr = side_wr(&side, IBV_WR_SEND, 1, &sge, 0);

		barrier();
		post_wr(&side, &wr);
		barrier();
		wr.send_flags |= IBV_SEND_SOLICITED;
		post_wr(&side, &wr);
		return;
	}
	post_recv(&side, 1, 0, 4096);
	post_recv(&side, 2, 0, 4096);
	expect_ok(ibv_req_notify_cq(side.recv_cq, 1));
	barrier();
	expect_success(side.recv_cq, 1);
	expect_no_cq_event(&side);
	barrier();
	expect_cq_event(&side, side.recv_cq);
	expect_success(side.recv_cq, 2);
}

static void an_error_counts_as_solicited(void)
{
	struct side side;

	open_flushing(&side, &with_channel);
	expect_ok(ibv_req_notify_cq(side.recv_cq, 1));
	post_recv(&side, 1, 0, 8);
	expect_cq_event(&side, side.recv_cq);
}

static void arming_for_all_outranks_solicited_only(void)
{
	struct side side;

	side_open_looped(&side, &with_channel);
	for (int solicited_first = 0; solicited_first < 2; solicited_first++) {
		expect_ok(ibv_req_notify_cq(side.recv_cq, solicited_first));
		expect_ok(ibv_req_notify_cq(side.recv_cq, !solicited_first));
		expect_loop_works(&side);
		expect_cq_event(&side, side.recv_cq);
	}
}

static void empty_nonblocking_channels_give_eagain(void)
{
	struct ibv_async_event event;
	struct side side;
	struct ibv_cq *cq;
	void *context;

	side_open_looped(&side, &with_channel);
	expect_ok(fcntl(side.channel->fd, F_SETFL, O_NONBLOCK));
	expect_ok(fcntl(side.context->async_fd, F_SETFL, O_NONBLOCK));

	assert_int_equal(ibv_get_cq_event(side.channel, &cq, &context), -1);
	expect_errno(errno, EAGAIN);
	assert_int_equal(ibv_get_async_event(side.context, &event), -1);
	expect_errno(errno, EAGAIN);
}

static void ignore_signal(int number)
{
	(void)number;
}

static void a_signal_interrupts_the_wait_for_an_event(int rank)
{
	struct sigaction action = { .sa_handler = ignore_signal };
	struct side side;
	struct ibv_cq *cq;
	void *context;

	side_open_connected(&side, &with_channel);
	expect_ok(sigaction(SIGUSR1, &action, NULL));
	barrier();
	if (rank == REQUESTER) {
		eventually(!kill(peer_pid(RESPONDER), SIGUSR1) && peer_has_sent(RESPONDER));
		return;
	}
	assert_int_equal(ibv_get_cq_event(side.channel, &cq, &context), -1);
	expect_errno(errno, EINTR);
}

static void *wait_for_async_event(void *context)
{
	struct ibv_async_event event;

	ibv_get_async_event(context, &event);
	return NULL;
}

/* Many programs end their event thread this way. */
static void a_thread_waiting_for_an_event_can_be_cancelled(void)
{
	struct side side;
	pthread_t thread;
	void *result;

	side_open_looped(&side, NULL);
	expect_ok(pthread_create(&thread, NULL, wait_for_async_event, side.context));
	expect_no_wc(side.recv_cq);
	expect_ok(pthread_cancel(thread));
	expect_ok(pthread_join(thread, &result));
	assert_ptr_equal(result, PTHREAD_CANCELED);
	expect_loop_works(&side);
	side_close(&side);
}

static void a_poll_takes_no_more_than_it_asks_for(void)
{
	struct ibv_wc wcs[8];
	struct side side;

	open_flushing(&side, NULL);
	for (uint64_t id = 0; id < 5; id++)
		post_recv(&side, id, 0, 8);

	assert_int_equal(ibv_poll_cq(side.recv_cq, 0, wcs), 0);
	assert_int_equal(ibv_poll_cq(side.recv_cq, 2, wcs), 2);
	assert_int_equal(ibv_poll_cq(side.recv_cq, 6, wcs + 2), 3);
	for (uint64_t id = 0; id < 5; id++)
		assert_int_equal(wcs[id].wr_id, id);
}

static void resizing_keeps_the_completions_in_order(void)
{
	struct side side;
	uint64_t next = 0;

	open_flushing(&side, &(struct side_options){ .depth = 16 });
	/* Leave the contents wrapped around the end of the ring. */
	for (int i = 0; i < side.recv_cq->cqe - 3; i++) {
		post_recv(&side, 0, 0, 8);
		next_wc(side.recv_cq);
	}
	for (uint64_t id = 0; id < 10; id++)
		post_recv(&side, id, 0, 8);

	expect_errno(ibv_resize_cq(side.recv_cq, 9), EINVAL);
	expect_errno(ibv_resize_cq(side.recv_cq, 0), EINVAL);
	expect_errno(ibv_resize_cq(side.recv_cq, INT32_MAX), EINVAL);
	expect_ok(ibv_resize_cq(side.recv_cq, 1000));
	assert_true(side.recv_cq->cqe >= 1000);
	expect_wc(side.recv_cq, next++, IBV_WC_WR_FLUSH_ERR);
	expect_ok(ibv_resize_cq(side.recv_cq, 9));
	while (next < 10)
		expect_wc(side.recv_cq, next++, IBV_WC_WR_FLUSH_ERR);
	expect_no_wc(side.recv_cq);
	expect_no_event(side.context);
}

static void an_overrun_makes_the_cq_unusable(int rank)
{
	struct ibv_wc wcs[128];
	struct side side;
	int capacity;

	side_open_connected(&side, NULL);
	expect_ok(ibv_resize_cq(side.recv_cq, 4));
	capacity = side.recv_cq->cqe;
	assert_in_range(capacity, 4, 60);
	for (int i = 0; rank == RESPONDER && i <= capacity; i++)
		post_recv(&side, 1, 0, 8);
	barrier();
	if (rank == REQUESTER) {
		for (int i = 0; i < capacity; i++) {
			post_send(&side, IBV_WR_SEND, 1, 0, 8);
			expect_success(side.send_cq, 1);
		}
		barrier();
		barrier();
		post_send(&side, IBV_WR_SEND, 2, 0, 8);
		return;
	}
	barrier();
	expect_no_event(side.context);
	barrier();
	expect_event(side.context, IBV_EVENT_CQ_ERR, side.recv_cq);
	expect_event(side.context, IBV_EVENT_QP_FATAL, side.qp);
	expect_state(side.qp, IBV_QPS_ERR);
	expect_log("overrun");
	/* What it held may still be handed out, but then it must fail. */
	if (ibv_poll_cq(side.recv_cq, COUNT_OF(wcs), wcs) >= 0)
		assert_true(ibv_poll_cq(side.recv_cq, COUNT_OF(wcs), wcs) < 0);
	side_close(&side);
}

struct destruction {
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	atomic_bool done;
};

static void *destroy(void *argument)
{
	struct destruction *destruction = argument;

	expect_ok(destruction->cq ? ibv_destroy_cq(destruction->cq)
				  : ibv_destroy_qp(destruction->qp));
	destruction->done = true;
	return NULL;
}

static pthread_t start_blocked_destruction(struct destruction *destruction)
{
	pthread_t thread;

	expect_ok(pthread_create(&thread, NULL, destroy, destruction));
	sleep_ms(QUIET_MS);
	assert_false(destruction->done);
	return thread;
}

static void destroying_a_cq_waits_for_its_events_to_be_acknowledged(void)
{
	struct destruction destruction = { 0 };
	struct side side, bystander;
	pthread_t thread;

	open_flushing(&side, &with_channel);
	expect_ok(ibv_req_notify_cq(side.recv_cq, 0));
	post_recv(&side, 1, 0, 8);
	take_cq_event(&side, side.recv_cq);
	expect_ok(ibv_destroy_qp(side.qp));

	destruction.cq = side.recv_cq;
	thread = start_blocked_destruction(&destruction);
	side_open_looped(&bystander, NULL);
	expect_loop_works(&bystander);
	ibv_ack_cq_events(side.recv_cq, 1);
	expect_ok(pthread_join(thread, NULL));
}

static void destroying_a_qp_waits_for_its_events_to_be_acknowledged(void)
{
	struct destruction destruction = { 0 };
	struct ibv_async_event event;
	struct side side;
	pthread_t thread;

	open_flushing(&side, &(struct side_options){ .srq = true });
	expect_ok(ibv_get_async_event(side.context, &event));
	assert_ptr_equal(event.element.qp, side.qp);

	destruction.qp = side.qp;
	thread = start_blocked_destruction(&destruction);
	ibv_ack_async_event(&event);
	expect_ok(pthread_join(thread, NULL));
}

static void events_that_were_never_read_die_with_their_object(void)
{
	struct side side;

	open_flushing(&side, &(struct side_options){ .srq = true, .channel = true });
	expect_ok(ibv_req_notify_cq(side.send_cq, 0));
	post_send(&side, IBV_WR_SEND, 1, 0, 8);
	assert_true(becomes_readable(side.channel->fd, PATIENCE_MS));
	assert_true(becomes_readable(side.context->async_fd, PATIENCE_MS));

	expect_ok(ibv_destroy_qp(side.qp));
	expect_ok(ibv_destroy_cq(side.send_cq));

	expect_no_cq_event(&side);
	expect_no_event(side.context);
}

static int moderate(struct ibv_cq *cq, uint16_t count, uint16_t period)
{
	return ibv_modify_cq(
		cq, &(struct ibv_modify_cq_attr){ IBV_CQ_ATTR_MODERATE, { count, period } });
}

/* Returns the microseconds from before the first of `count` completions until after the event. */
static int64_t time_event(const struct side *side, int count)
{
	struct timespec start, end;
	struct ibv_cq *cq;
	void *cq_context;

	expect_ok(ibv_req_notify_cq(side->send_cq, 0));
	clock_gettime(CLOCK_MONOTONIC, &start);
	for (int i = 0; i < count; i++) {
		post_send(side, IBV_WR_RDMA_WRITE, 1, 0, 0);
		expect_success(side->send_cq, 1);
	}
	assert_true(becomes_readable(side->channel->fd, PATIENCE_MS));
	clock_gettime(CLOCK_MONOTONIC, &end);
	expect_ok(ibv_get_cq_event(side->channel, &cq, &cq_context));
	ibv_ack_cq_events(cq, 1);
	return (end.tv_sec - start.tv_sec) * 1000000 + (end.tv_nsec - start.tv_nsec) / 1000;
}

static void moderation_holds_an_event_back_for_its_period(void)
{
	struct side side;

	side_open_looped(&side, &(struct side_options){ .channel = true });
	expect_ok(moderate(side.send_cq, 3, 4000));
	for (int round = 0; round < 2; round++)
		assert_true(time_event(&side, 2) >= 4000);
	assert_false(becomes_readable(side.channel->fd, QUIET_MS));
}

static void moderation_raises_the_event_at_its_count(void)
{
	struct side side;

	side_open_looped(&side, &(struct side_options){ .channel = true });
	expect_ok(moderate(side.send_cq, 3, 4000));
	expect_ok(ibv_req_notify_cq(side.send_cq, 0));
	for (int i = 0; i < 3; i++) {
		post_send(&side, IBV_WR_RDMA_WRITE, 1, 0, 0);
		expect_success(side.send_cq, 1);
	}
	assert_true(becomes_readable(side.channel->fd, 0));
}

static void a_cq_can_go_while_it_holds_an_event_back(void)
{
	struct side side, lasting;

	side_open_looped(&lasting, NULL);
	side_open_looped(&side, &(struct side_options){ .channel = true });
	expect_ok(moderate(side.send_cq, 0, 4000));
	expect_ok(ibv_req_notify_cq(side.send_cq, 0));
	post_send(&side, IBV_WR_RDMA_WRITE, 1, 0, 0);
	expect_success(side.send_cq, 1);
	side_close(&side);
	expect_no_wc(lasting.send_cq);
	expect_loop_works(&lasting);
}

static void moderation_has_the_limits_that_are_advertised(void)
{
	struct ibv_context *context = open_device();
	struct ibv_cq *cq = must(ibv_create_cq(context, 1, NULL, NULL, 0));
	struct ibv_device_attr_ex attr;

	expect_ok(ibv_query_device_ex(context, NULL, &attr));
	expect_ok(moderate(cq, attr.cq_mod_caps.max_cq_count, attr.cq_mod_caps.max_cq_period));
	expect_errno(moderate(cq, 1, attr.cq_mod_caps.max_cq_period + 1), EINVAL);
	expect_errno(ibv_modify_cq(cq, &(struct ibv_modify_cq_attr){ .attr_mask = 2 }), EINVAL);
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		SOLO(arming_gives_one_event_for_a_later_completion),
		SCENARIO(sleeping_peers_wake_each_other, 2),
		SCENARIO(a_send_completion_wakes_its_sender, 2),
		FOR_ALL_TYPES(solicited_only_ignores_other_messages),
		SOLO(an_error_counts_as_solicited),
		SOLO(arming_for_all_outranks_solicited_only),
		SOLO(empty_nonblocking_channels_give_eagain),
		SCENARIO(a_signal_interrupts_the_wait_for_an_event, 2),
		SOLO(a_thread_waiting_for_an_event_can_be_cancelled),
		SOLO(a_poll_takes_no_more_than_it_asks_for),
		SOLO(resizing_keeps_the_completions_in_order),
		SCENARIO(an_overrun_makes_the_cq_unusable, 2),
		SOLO(destroying_a_cq_waits_for_its_events_to_be_acknowledged),
		SOLO(destroying_a_qp_waits_for_its_events_to_be_acknowledged),
		SOLO(events_that_were_never_read_die_with_their_object),
		SOLO(moderation_holds_an_event_back_for_its_period),
		SOLO(moderation_raises_the_event_at_its_count),
		SOLO(a_cq_can_go_while_it_holds_an_event_back),
		SOLO(moderation_has_the_limits_that_are_advertised),
	};

	return RUN_SCENARIOS(scenarios, argc, argv);
}
