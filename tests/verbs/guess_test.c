/* The engine bets on a program's next step. Here programs form a habit, and then break it. */
#include <fcntl.h>

#include "support/pair.h"

enum {
	ROUNDS = 12,
	SHORT_WAITS = 1100, /* More than the engine ever asks for. */
	EXCHANGES = 200,
	LATE_MS = 3
};

static const struct side_options with_channel = { .channel = true };

static void await_receive(const struct side *side, enum ibv_wc_status status)
{
	struct ibv_cq *cq;
	void *context;

	expect_ok(ibv_get_cq_event(side->channel, &cq, &context));
	assert_ptr_equal(cq, side->recv_cq);
	ibv_ack_cq_events(cq, 1);
	expect_wc(cq, 1, status);
}

static void expect_a_receive(const struct side *side)
{
	expect_ok(ibv_req_notify_cq(side->recv_cq, 0));
	post_recv(side, 1, 0, 8);
}

/* In ERR a receive completes as it is posted, so no wait for its event is long. */
static void get_used_to_short_waits(void)
{
	struct side side;

	side_open_looped(&side, &with_channel);
	qp_move(side.qp, IBV_QPS_ERR);
	for (int i = 0; i < SHORT_WAITS; i++) {
		expect_a_receive(&side);
		await_receive(&side, IBV_WC_WR_FLUSH_ERR);
	}
	side_close(&side);
}

static void a_late_message_wakes_a_thread_used_to_short_waits(int rank)
{
	struct side side;

	side_open_connected(&side, &with_channel);
	for (int round = 0; round < ROUNDS; round++) {
		if (rank == RESPONDER) {
			get_used_to_short_waits();
			expect_a_receive(&side);
		}
		barrier();
		if (rank == RESPONDER) {
			await_receive(&side, IBV_WC_SUCCESS);
		} else {
			sleep_ms(LATE_MS);
			post_send(&side, IBV_WR_SEND, 2, 0, 8);
			expect_success(side.send_cq, 2);
		}
	}
}

static void a_process_is_served_after_its_last_wait_for_an_event(int rank)
{
	struct side side;

	side_open_connected(&side, &with_channel);
	expect_a_receive(&side);
	for (int round = 0; round < ROUNDS; round++) {
		barrier();
		for (int i = 0; i < EXCHANGES; i++) {
			if (rank == REQUESTER)
				post_send(&side, IBV_WR_SEND, 2, 8, 8);
			await_receive(&side, IBV_WC_SUCCESS);
			expect_a_receive(&side);
			if (rank == RESPONDER)
				post_send(&side, IBV_WR_SEND, 2, 8, 8);
			expect_success(side.send_cq, 2);
		}
		if (rank == REQUESTER) {
			post_send(&side, IBV_WR_RDMA_READ, 3, 16, 8);
			expect_success(side.send_cq, 3);
		}
	}
}

static void a_nonblocking_channel_gives_eagain_after_short_waits(void)
{
	struct side side;
	struct ibv_cq *cq;
	void *context;

	side_open_looped(&side, &with_channel);
	expect_ok(fcntl(side.channel->fd, F_SETFL, O_NONBLOCK));
	get_used_to_short_waits();
	expect_a_receive(&side);

	assert_int_equal(ibv_get_cq_event(side.channel, &cq, &context), -1);
	expect_errno(errno, EAGAIN);
	side_close(&side);
}

static void write_number(const struct side *side, uint32_t length, uint64_t number)
{
	struct ibv_sge sge = side_sge(side, length, length);
	struct ibv_send_wr wr = side_wr(side, IBV_WR_RDMA_WRITE, number, &sge, 0);

	memcpy(side->buffer + 2 * (size_t)length - sizeof(number), &number, sizeof(number));
	post_wr(side, &wr);
	expect_success(side->send_cq, number);
}

static void await_number(const struct side *side, uint32_t length, uint64_t number)
{
	struct patience patience = { 0 };

	for (unsigned int spins = 1; load_word(side->buffer + length - 8) != number; spins++)
		if (spins % 1024 == 0)
			assert_true(keep_waiting(&patience));
}

static void a_write_completes_when_the_usual_answer_stays_away(int rank)
{
	const uint32_t length = (uint32_t)scenario_param();
	struct side side;
	uint64_t number = 0;

	side_open_connected(&side, &(struct side_options){ .size = 2 * (size_t)length });
	for (int round = 0; round < ROUNDS / 4; round++) {
		for (int left = EXCHANGES; left--;) {
			number++;
			if (rank == REQUESTER) {
				write_number(&side, length, number);
				if (left)
					await_number(&side, length, number);
			} else {
				await_number(&side, length, number);
				if (left)
					write_number(&side, length, number);
			}
		}
		barrier();
	}
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		SCENARIO(a_late_message_wakes_a_thread_used_to_short_waits, 2),
		SCENARIO(a_process_is_served_after_its_last_wait_for_an_event, 2),
		SOLO(a_nonblocking_channel_gives_eagain_after_short_waits),
		SCENARIO_WITH(a_write_completes_when_the_usual_answer_stays_away, 2, 8),
		SCENARIO_WITH(a_write_completes_when_the_usual_answer_stays_away, 2, 100000),
	};

	return RUN_SCENARIOS(scenarios, argc, argv);
}
