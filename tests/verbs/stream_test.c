/* Sustained traffic: large messages, deep queues, many QPs, PSN wrap and the order of placement. */
#include <pthread.h>

#include "support/pair.h"

#define MIB ((size_t)1 << 20)

static void large_messages_arrive_intact(int rank)
{
	const uint32_t length = 8 * MIB + 5;
	struct side side;

	side_open_connected(&side,
			    &(struct side_options){ .type = scenario_param(), .size = length });
	expect_send_works(&side, length);
	barrier();
	if (rank == REQUESTER) {
		fill_pattern(side.buffer, length, 2);
		post_send(&side, IBV_WR_RDMA_WRITE, 1, 0, length);
		expect_success(side.send_cq, 1);
		fill_bytes(side.buffer, length, 0);
		post_send(&side, IBV_WR_RDMA_READ, 2, 0, length);
		expect_success(side.send_cq, 2);
	}
	barrier();
	expect_pattern(side.buffer, length, 2);
}

static void both_ends_read_and_write_at_once(int rank)
{
	const uint32_t length = 2 * MIB;
	struct side side;

	/* The parts: what is read, where it is read to, what is written, where it is written to. */
	side_open_connected(&side, &(struct side_options){ .size = 4 * (size_t)length });
	fill_pattern(side.buffer, length, (uint64_t)rank);
	fill_pattern(side.buffer + 2 * (size_t)length, length, (uint64_t)rank + 2);
	barrier();
	for (uint64_t id = 0; id < 8; id++) {
		struct ibv_sge sge = side_sge(&side, (id % 2 ? 2 : 1) * (size_t)length, length);
		struct ibv_send_wr wr =
			id % 2 ? side_wr(&side, IBV_WR_RDMA_WRITE, id, &sge, 3 * (size_t)length)
			       : side_wr(&side, IBV_WR_RDMA_READ, id, &sge, 0);

		post_wr(&side, &wr);
	}
	for (uint64_t id = 0; id < 8; id++)
		expect_success(side.send_cq, id);
	barrier();
	expect_pattern(side.buffer + length, length, (uint64_t)peer_other());
	expect_pattern(side.buffer + 3 * (size_t)length, length, (uint64_t)peer_other() + 2);
}

static void every_path_mtu_works(int rank)
{
	struct side side;
	struct ibv_qp_attr attr = pair_prepare(&side, NULL);

	attr.path_mtu = scenario_param();
	pair_connect(&side, &attr);
	expect_send_works(&side, 50001);
	barrier();
	if (rank == REQUESTER) {
		fill_bytes(side.buffer, 50001, 0);
		post_send(&side, IBV_WR_RDMA_READ, 1, 0, 50001);
		expect_success(side.send_cq, 1);
		expect_pattern(side.buffer, 50001, 50001);
	}
}

/* The parameter is the operation that straddles the wrap. */
static void the_psn_wraps_inside_a_message(int rank)
{
	struct side side;

	side_open(&side, NULL);
	side.local.psn = 0xfffffd;
	side_connect(&side, peer_other());
	if (rank == RESPONDER && scenario_param() == IBV_WR_SEND)
		post_recv(&side, 1, 0, 10000);
	if (rank == (scenario_param() == IBV_WR_RDMA_READ ? RESPONDER : REQUESTER))
		fill_pattern(side.buffer, 10000, 1);
	barrier();
	if (rank == REQUESTER) {
		post_send(&side, scenario_param(), 1, 0, 10000);
		expect_success(side.send_cq, 1);
	} else if (scenario_param() == IBV_WR_SEND) {
		expect_success(side.recv_cq, 1);
	}
	barrier();
	expect_pattern(side.buffer, 10000, 1);
	/* Ten packets of 1024 bytes have gone by. */
	assert_int_equal(rank == REQUESTER ? qp_query(side.qp).sq_psn : qp_query(side.qp).rq_psn,
			 7);
	expect_send_works(&side, 5000);
}

static void mixed_operations_complete_in_order(int rank)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_RDMA_READ, IBV_WR_SEND,
						      IBV_WR_ATOMIC_FETCH_AND_ADD,
						      IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ };
	enum {
		TOTAL = 2000,
		DEPTH = 64
	};
	struct side side;
	struct ibv_qp_attr attr =
		pair_prepare(&side, &(struct side_options){ .type = scenario_param() });

	/* More reads are posted than may be in flight: the rest must wait, not fail. */
	attr.max_rd_atomic = attr.max_dest_rd_atomic = 2;
	pair_connect(&side, &attr);
	if (rank == RESPONDER) {
		for (uint64_t id = 0; id < DEPTH; id++)
			post_recv(&side, id, 32768, 8192);
		for (uint64_t id = 0; id < TOTAL / COUNT_OF(opcodes); id++) {
			expect_success(side.recv_cq, id);
			post_recv(&side, id + DEPTH, 32768, 8192);
		}
		barrier();
		assert_int_equal(load_word(side.buffer), TOTAL / COUNT_OF(opcodes));
		return;
	}
	for (uint64_t id = 0; id < TOTAL + DEPTH; id++) {
		enum ibv_wr_opcode opcode = opcodes[id % COUNT_OF(opcodes)];

		if (id >= DEPTH)
			expect_success(side.send_cq, id - DEPTH);
		if (id < TOTAL && opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
			post_send(&side, opcode, id, 0, 8);
		else if (id < TOTAL)
			post_send(&side, opcode, id, 64, (uint32_t)(id * 37 % 6000));
	}
	barrier();
}

static void many_qps_share_a_link_without_mixing(int rank)
{
	enum {
		QPS = 200,
		LENGTH = 9000
	};
	static struct side siblings[QPS];
	bool seen[QPS] = { false };
	struct side side;

	side_open(&side, &(struct side_options){ .size = (size_t)QPS * LENGTH });
	for (size_t i = 0; i < QPS; i++) {
		siblings[i] = side_sibling(&side);
		side_connect(&siblings[i], peer_other());
		if (rank == RESPONDER)
			post_recv(&siblings[i], i, i * LENGTH, LENGTH);
		else
			fill_pattern(side.buffer + i * LENGTH, LENGTH, i);
	}
	barrier();
	for (size_t i = 0; rank == REQUESTER && i < QPS; i++)
		post_send(&siblings[i], IBV_WR_SEND, i, i * LENGTH, LENGTH);
	for (size_t i = 0; i < QPS; i++) {
		struct ibv_wc wc = next_wc(rank == REQUESTER ? side.send_cq : side.recv_cq);

		assert_int_equal(wc.status, IBV_WC_SUCCESS);
		assert_in_range(wc.wr_id, 0, QPS - 1);
		assert_false(seen[wc.wr_id]);
		seen[wc.wr_id] = true;
		assert_int_equal(wc.qp_num, siblings[wc.wr_id].qp->qp_num);
		expect_pattern(side.buffer + wc.wr_id * LENGTH, LENGTH, wc.wr_id);
	}
}

/* Programs such as ib_write_lat poll on a message's last bytes, then read the rest. */
static void the_end_of_a_write_lands_last(int rank)
{
	const uint32_t length = (uint32_t)scenario_param();
	const uint64_t every_byte = UINT64_C(0x0101010101010101);
	struct side side;
	uint8_t *last;

	side_open_connected(&side, NULL);
	last = side.buffer + length - 8;
	for (uint8_t round = 1; round < 255; round++) {
		struct patience patience = { 0 };
		uint64_t word;

		barrier();
		if (rank == REQUESTER) {
			fill_bytes(side.buffer, length, round);
			post_send(&side, IBV_WR_RDMA_WRITE, 1, 0, length);
			expect_success(side.send_cq, 1);
			continue;
		}
		for (unsigned int spins = 1; (word = load_word(last)) == (round - 1) * every_byte;
		     spins++)
			if (spins % 1024 == 0)
				assert_true(keep_waiting(&patience));
		assert_int_equal(word, round * every_byte);
		for (size_t at = length; at; at -= 8)
			assert_int_equal(load_word(side.buffer + at - 8), word);
	}
}

enum {
	THREADS = 64, /* Enough that many sleep on the device's lock at once. */
	POSTS_PER_THREAD = 250
};

static void *post_numbered_sends(void *argument)
{
	static _Atomic uint64_t next_thread;
	const struct side *side = argument;
	uint64_t thread = next_thread++;

	for (uint64_t i = 0; i < POSTS_PER_THREAD; i++) {
		uint64_t id = thread * POSTS_PER_THREAD + i;
		struct ibv_sge sge = { (uintptr_t)&id, sizeof(id), 0 };
		struct ibv_send_wr wr = side_wr(side, IBV_WR_SEND, id, &sge, 0);

		wr.send_flags |= IBV_SEND_INLINE;
		post_wr(side, &wr);
	}
	return NULL;
}

static void threads_post_to_one_qp(int rank)
{
	enum {
		TOTAL = THREADS * POSTS_PER_THREAD
	};
	uint64_t next[THREADS] = { 0 };
	pthread_t threads[THREADS];
	struct side side;

	side_open_connected(&side,
			    &(struct side_options){ .depth = TOTAL, .size = (size_t)TOTAL * 8 });
	for (uint64_t i = 0; rank == RESPONDER && i < TOTAL; i++)
		post_recv(&side, i, i * 8, 8);
	barrier();
	for (int i = 0; rank == REQUESTER && i < THREADS; i++)
		expect_ok(pthread_create(&threads[i], NULL, post_numbered_sends, &side));
	for (uint64_t i = 0; i < TOTAL; i++) {
		struct ibv_wc wc = next_wc(rank == REQUESTER ? side.send_cq : side.recv_cq);
		uint64_t id = rank == REQUESTER ? wc.wr_id : load_word(side.buffer + i * 8);

		assert_int_equal(wc.status, IBV_WC_SUCCESS);
		assert_in_range(id, 0, TOTAL - 1);
		assert_int_equal(id % POSTS_PER_THREAD, next[id / POSTS_PER_THREAD]++);
	}
	for (int i = 0; rank == REQUESTER && i < THREADS; i++)
		expect_ok(pthread_join(threads[i], NULL));
}

static void a_process_reaches_itself(void)
{
	const uint32_t length = 3 * MIB;
	struct ibv_send_wr wr;
	struct ibv_sge sge;
	struct side side;

	side_open_looped(&side, &(struct side_options){ .type = scenario_param(),
							.size = 2 * (size_t)length });
	expect_loop_works(&side);
	if (scenario_param() == IBV_QPT_RC || scenario_param() == IBV_QPT_XRC_SEND) {
		fill_pattern(side.buffer, length, 1);
		sge = side_sge(&side, length, length);
		wr = side_wr(&side, IBV_WR_RDMA_READ, 1, &sge, 0);
		post_wr(&side, &wr);
		expect_success(side.send_cq, 1);
		expect_pattern(side.buffer + length, length, 1);
	}
	side_close(&side);
}

static void only_signaled_requests_complete(int rank)
{
	struct side side;

	side_open_connected(&side, &(struct side_options){ .signal_all = scenario_param() });
	if (rank == RESPONDER)
		return;
	for (uint64_t id = 1; id <= 1000; id++) {
		struct ibv_sge sge = side_sge(&side, 0, 8);
		struct ibv_send_wr wr = side_wr(&side, IBV_WR_RDMA_WRITE, id, &sge, 0);

		wr.send_flags = id % 50 ? 0 : IBV_SEND_SIGNALED;
		post_wr(&side, &wr);
		if (wr.send_flags || side.options.signal_all)
			expect_success(side.send_cq, id);
	}
	expect_no_wc(side.send_cq);
}

static void as_many_reads_as_advertised_may_be_in_flight(int rank)
{
	struct side side;
	struct ibv_device_attr device;
	struct ibv_qp_attr attr = pair_prepare(&side, &(struct side_options){ .depth = 256 });

	expect_ok(ibv_query_device(side.context, &device));
	attr.max_rd_atomic = attr.max_dest_rd_atomic = (uint8_t)device.max_qp_rd_atom;
	pair_connect(&side, &attr);
	if (rank == RESPONDER)
		fill_pattern(side.buffer, 32768, 5);
	barrier();
	for (uint64_t id = 0; rank == REQUESTER && id < 256; id++)
		post_send(&side, IBV_WR_RDMA_READ, id, 0, 32768);
	for (uint64_t id = 0; rank == REQUESTER && id < 256; id++)
		expect_success(side.send_cq, id);
	expect_pattern(side.buffer, 32768, 5);
	barrier();
}

static void a_small_message_passes_the_streams_of_other_qps(int rank)
{
	enum {
		STREAMS = 100,
		LENGTH = 32 * 1024
	};
	struct side streams[STREAMS];
	struct side side;
	unsigned int before = 0;

	side_open_connected(&side, &(struct side_options){ .depth = 2 * STREAMS });
	post_recv(&side, 0, 0, 8);
	for (struct side *stream = streams; stream < streams + STREAMS; stream++) {
		*stream = side_sibling(&side);
		side_connect(stream, peer_other());
		post_recv(stream, 1, 0, LENGTH);
	}
	barrier();
	if (rank == REQUESTER) {
		peer_stop(RESPONDER);
		for (struct side *stream = streams; stream < streams + STREAMS; stream++)
			post_send(stream, IBV_WR_SEND, 1, 0, LENGTH);
		post_send(&side, IBV_WR_SEND, 0, 0, 8);
		peer_continue(RESPONDER);
	} else {
		while (next_wc(side.recv_cq).wr_id)
			before++;
		assert_in_range(before, 0, STREAMS / 4);
	}
	barrier();
}

static void short_messages_touch_only_their_own_bytes(void)
{
	const size_t target = 4096;
	struct side side;

	side_open_looped(&side, NULL);
	for (uint32_t length = 1; length <= 40; length++) {
		for (size_t at = target + 8; at < target + 16; at++) {
			struct ibv_sge sge = side_sge(&side, 0, length);
			struct ibv_send_wr wr = side_wr(&side, scenario_param(), 1, &sge, at);

			fill_pattern(side.buffer, 64, length);
			fill_bytes(side.buffer + target, 64, 0xee);
			if (wr.opcode == IBV_WR_SEND)
				post_recv(&side, 2, at, 40);
			post_wr(&side, &wr);
			expect_success(side.send_cq, 1);
			if (wr.opcode == IBV_WR_SEND)
				expect_success(side.recv_cq, 2);
			expect_filled(side.buffer + target, at - target, 0xee);
			expect_pattern(side.buffer + at, length, length);
			expect_filled(side.buffer + at + length, 8, 0xee);
		}
	}
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		FOR_RELIABLE(large_messages_arrive_intact),
		SCENARIO(both_ends_read_and_write_at_once, 2),
		SCENARIO_WITH(every_path_mtu_works, 2, IBV_MTU_256),
		SCENARIO_WITH(every_path_mtu_works, 2, IBV_MTU_512),
		SCENARIO_WITH(every_path_mtu_works, 2, IBV_MTU_2048),
		SCENARIO_WITH(every_path_mtu_works, 2, IBV_MTU_4096),
		SCENARIO_WITH(the_psn_wraps_inside_a_message, 2, IBV_WR_SEND),
		SCENARIO_WITH(the_psn_wraps_inside_a_message, 2, IBV_WR_RDMA_WRITE),
		SCENARIO_WITH(the_psn_wraps_inside_a_message, 2, IBV_WR_RDMA_READ),
		FOR_RELIABLE(mixed_operations_complete_in_order),
		SCENARIO(as_many_reads_as_advertised_may_be_in_flight, 2),
		SCENARIO(many_qps_share_a_link_without_mixing, 2),
		SCENARIO_WITH(the_end_of_a_write_lands_last, 2, 64),
		SCENARIO_WITH(the_end_of_a_write_lands_last, 2, 1032),
		SCENARIO_WITH(the_end_of_a_write_lands_last, 2, 40000),
		SCENARIO(a_small_message_passes_the_streams_of_other_qps, 2),
		SOLO_WITH(short_messages_touch_only_their_own_bytes, IBV_WR_SEND),
		SOLO_WITH(short_messages_touch_only_their_own_bytes, IBV_WR_RDMA_WRITE),
		SCENARIO(threads_post_to_one_qp, 2),
		SOLO_WITH(a_process_reaches_itself, IBV_QPT_RC),
		SOLO_WITH(a_process_reaches_itself, IBV_QPT_UC),
		SOLO_WITH(a_process_reaches_itself, IBV_QPT_UD),
		SOLO_WITH(a_process_reaches_itself, IBV_QPT_XRC_SEND),
		SCENARIO_WITH(only_signaled_requests_complete, 2, false),
		SCENARIO_WITH(only_signaled_requests_complete, 2, true),
	};

	return RUN_SCENARIOS(scenarios, argc, argv);
}
