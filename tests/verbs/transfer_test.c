/* Every operation moves the right bytes, in order, on every QP type that has it. */
#include <arpa/inet.h>
#include <string.h>

#include "support/pair.h"

#define GUARD 0x5a

/* Around the word, the inline limit, the path MTU and the shared-memory burst. */
static const uint32_t lengths[] = { 0,	  1,	2,    3,    7,	  8,	 63,	64,    65,   257,
				    1023, 1024, 1025, 2048, 4097, 32767, 32768, 32769, 60001 };

static void sends_of_every_length_arrive(int rank)
{
	uint32_t limit = scenario_param() == IBV_QPT_UD ? 4096 : UINT32_MAX;
	struct side side;

	pair_open(&side);
	for (size_t i = 0; i < COUNT_OF(lengths) && lengths[i] <= limit; i++) {
		uint8_t *beyond = side.buffer + receive_header_size(&side) + lengths[i];

		fill_bytes(beyond, 8, GUARD);
		expect_send_works(&side, lengths[i]);
		if (rank == RESPONDER)
			expect_filled(beyond, 8, GUARD);
	}
	side_close(&side);
}

static void a_send_carries_immediate_data(int rank)
{
	struct side side;
	struct ibv_wc wc;

	pair_open(&side);
	if (rank == RESPONDER)
		post_recv(&side, 1, 0, 4096);
	barrier();
	if (rank == REQUESTER) {
		post_send(&side, IBV_WR_SEND_WITH_IMM, 2, 0, 3000);
		assert_int_equal(expect_success(side.send_cq, 2).opcode, IBV_WC_SEND);
		return;
	}
	wc = expect_success(side.recv_cq, 1);
	assert_int_equal(wc.opcode, IBV_WC_RECV);
	assert_int_equal(wc.byte_len, receive_header_size(&side) + 3000);
	assert_true(wc.wc_flags & IBV_WC_WITH_IMM);
	assert_int_equal(ntohl(wc.imm_data), SIDE_IMMEDIATE);
}

static void writes_of_every_length_and_alignment_arrive(int rank)
{
	struct side side;

	pair_open(&side);
	for (size_t i = 0; i < COUNT_OF(lengths); i++) {
		size_t offset = 8 + i;

		if (rank == REQUESTER) {
			fill_pattern(side.buffer + offset, lengths[i], i);
			barrier();
			post_send(&side, IBV_WR_RDMA_WRITE, 1, offset, lengths[i]);
			post_send(&side, IBV_WR_SEND, 2, 0, 0);
			assert_int_equal(expect_success(side.send_cq, 1).opcode, IBV_WC_RDMA_WRITE);
			expect_success(side.send_cq, 2);
			continue;
		}
		fill_bytes(side.buffer, offset + lengths[i] + 8, GUARD);
		post_recv(&side, 3, 0, 0);
		barrier();
		expect_success(side.recv_cq, 3);
		expect_filled(side.buffer, offset, GUARD);
		expect_pattern(side.buffer + offset, lengths[i], i);
		expect_filled(side.buffer + offset + lengths[i], 8, GUARD);
	}
}

static void a_write_with_immediate_consumes_a_receive_untouched(int rank)
{
	struct side side;
	struct ibv_wc wc;

	pair_open(&side);
	if (rank == REQUESTER) {
		fill_pattern(side.buffer + 4096, 5000, 1);
		barrier();
		post_send(&side, IBV_WR_RDMA_WRITE_WITH_IMM, 1, 4096, 5000);
		assert_int_equal(expect_success(side.send_cq, 1).opcode, IBV_WC_RDMA_WRITE);
		return;
	}
	fill_bytes(side.buffer, 16, GUARD);
	post_recv(&side, 2, 0, 16);
	barrier();
	wc = expect_success(side.recv_cq, 2);
	assert_int_equal(wc.opcode, IBV_WC_RECV_RDMA_WITH_IMM);
	assert_int_equal(wc.byte_len, 5000);
	assert_int_equal(wc.wc_flags, IBV_WC_WITH_IMM);
	assert_int_equal(ntohl(wc.imm_data), SIDE_IMMEDIATE);
	expect_filled(side.buffer, 16, GUARD);
	expect_pattern(side.buffer + 4096, 5000, 1);
}

/* The responder sits in the closing barrier throughout, here and in the tests of atomics. */
static void reads_finish_while_the_target_calls_no_verb(int rank)
{
	struct side side;

	pair_open(&side);
	if (rank == RESPONDER)
		fill_pattern(side.buffer + 3, 65000, 1);
	barrier();
	for (size_t i = 0; rank == REQUESTER && i < COUNT_OF(lengths); i++) {
		struct ibv_wc wc;

		fill_bytes(side.buffer, lengths[i] + 11, GUARD);
		post_send(&side, IBV_WR_RDMA_READ, i, 3, lengths[i]);
		wc = expect_success(side.send_cq, i);
		assert_int_equal(wc.opcode, IBV_WC_RDMA_READ);
		assert_int_equal(wc.byte_len, lengths[i]);
		expect_filled(side.buffer, 3, GUARD);
		expect_pattern(side.buffer + 3, lengths[i], 1);
		expect_filled(side.buffer + 3 + lengths[i], 8, GUARD);
	}
}

static void a_write_lands_while_the_target_calls_no_verb(int rank)
{
	struct side side;

	pair_open(&side);
	/* A target that has just been polling must be served after it stops, too. */
	for (uint64_t round = 1; round <= 50; round++) {
		if (rank == REQUESTER) {
			barrier();
			store_word(side.buffer, round);
			post_send(&side, IBV_WR_RDMA_WRITE, round, 0, 8);
			expect_success(side.send_cq, round);
		} else {
			struct ibv_wc wc;

			assert_int_equal(ibv_poll_cq(side.recv_cq, 1, &wc), 0);
			barrier();
			eventually(load_word(side.buffer) == round);
		}
	}
}

static uint64_t run_atomic(const struct side *side, enum ibv_wr_opcode opcode, uint64_t compare_add,
			   uint64_t swap)
{
	struct ibv_sge sge = side_sge(side, 64, 8);
	struct ibv_send_wr wr = side_wr(side, opcode, 1, &sge, 8);
	struct ibv_wc wc;

	wr.wr.atomic.compare_add = compare_add;
	wr.wr.atomic.swap = swap;
	post_wr(side, &wr);
	wc = expect_success(side->send_cq, 1);
	assert_int_equal(wc.opcode,
			 opcode == IBV_WR_ATOMIC_CMP_AND_SWP ? IBV_WC_COMP_SWAP : IBV_WC_FETCH_ADD);
	assert_int_equal(wc.byte_len, 8);
	return load_word(side->buffer + 64);
}

static void atomics_return_the_old_value(int rank)
{
	const uint64_t start = UINT64_C(0x01020304ffffffff);
	struct side side;

	pair_open(&side);
	store_word(side.buffer + 8, start);
	barrier();
	if (rank == REQUESTER) {
		assert_int_equal(run_atomic(&side, IBV_WR_ATOMIC_FETCH_AND_ADD, 2, 0), start);
		assert_int_equal(run_atomic(&side, IBV_WR_ATOMIC_CMP_AND_SWP, start, 7), start + 2);
		assert_int_equal(run_atomic(&side, IBV_WR_ATOMIC_CMP_AND_SWP, start + 2, 9),
				 start + 2);
		assert_int_equal(run_atomic(&side, IBV_WR_ATOMIC_FETCH_AND_ADD, UINT64_MAX, 0), 9);
	}
	barrier();
	if (rank == RESPONDER)
		assert_int_equal(load_word(side.buffer + 8), 8);
}

static void atomics_from_several_processes_each_count_once(int rank)
{
	enum {
		ROUNDS = 20,
		BATCH = 50
	};
	uint64_t previous = 0;
	struct side side;

	side_open(&side, NULL);
	if (rank == 0) {
		for (int other = 1; other < peer_count(); other++) {
			struct side sibling = side_sibling(&side);

			side_connect(&sibling, other);
		}
		barrier();
		assert_int_equal(load_word(side.buffer), (peer_count() - 1) * ROUNDS * BATCH);
		return;
	}
	side_connect(&side, 0);
	for (int round = 0; round < ROUNDS; round++) {
		for (size_t i = 0; i < BATCH; i++) {
			struct ibv_sge sge = side_sge(&side, i * 8, 8);
			struct ibv_send_wr wr =
				side_wr(&side, IBV_WR_ATOMIC_FETCH_AND_ADD, i, &sge, 0);

			post_wr(&side, &wr);
		}
		for (size_t i = 0; i < BATCH; i++) {
			expect_success(side.send_cq, i);
			assert_true(load_word(side.buffer + i * 8) + 1 > previous);
			previous = load_word(side.buffer + i * 8) + 1;
		}
	}
	barrier();
}

/* Pieces of these sizes, 4096 bytes apart and in descending order of address. */
static int scatter(const struct side *side, struct ibv_sge *sges, const uint32_t *sizes, int count)
{
	for (int i = 0; i < count; i++)
		sges[i] = side_sge(side, (size_t)(count - i) * 4096 + (size_t)i, sizes[i]);
	return count;
}

static void copy_pieces(const struct side *side, const struct ibv_sge *sges, int count,
			uint8_t *flat, bool to_pieces)
{
	for (int i = 0; i < count; flat += sges[i++].length) {
		uint8_t *piece = side->buffer + (sges[i].addr - side->local.buffer);

		memcpy(to_pieces ? piece : flat, to_pieces ? flat : piece, sges[i].length);
	}
}

static void a_send_is_gathered_and_scattered(int rank)
{
	static const uint32_t gathered[] = { 1, 1500, 0, 7, 1024, 468 };
	static const uint32_t scattered[] = { 13, 0, 1011, 1, 2500 };
	struct ibv_sge sges[SIDE_MAX_SGE];
	uint8_t flat[4096];
	struct side side;
	int count;

	pair_open(&side);
	if (rank == REQUESTER) {
		struct ibv_send_wr wr = side_wr(&side, IBV_WR_SEND, 1, sges, 0);

		wr.num_sge = scatter(&side, sges, gathered, COUNT_OF(gathered));
		fill_pattern(flat, 3000, 1);
		copy_pieces(&side, sges, wr.num_sge, flat, true);
		barrier();
		post_wr(&side, &wr);
		expect_success(side.send_cq, 1);
		return;
	}
	count = scatter(&side, sges, scattered, COUNT_OF(scattered));
	post_recv_list(&side, 2, sges, count);
	barrier();
	assert_int_equal(expect_success(side.recv_cq, 2).byte_len,
			 receive_header_size(&side) + 3000);
	copy_pieces(&side, sges, count, flat, false);
	expect_pattern(flat + receive_header_size(&side), 3000, 1);
}

static void a_write_gathers_and_a_read_scatters(int rank)
{
	static const uint32_t gathered[] = { 3, 4000, 0, 61, 936 };
	static const uint32_t scattered[] = { 1024, 1, 0, 2047, 1000, 900, 20, 8 };
	struct ibv_sge sges[SIDE_MAX_SGE];
	struct ibv_send_wr wr;
	uint8_t flat[5000];
	struct side side;

	pair_open(&side);
	if (rank == RESPONDER) {
		barrier();
		expect_pattern(side.buffer + 5, sizeof(flat), 1);
		return;
	}
	wr = side_wr(&side, IBV_WR_RDMA_WRITE, 1, sges, 5);
	wr.num_sge = scatter(&side, sges, gathered, COUNT_OF(gathered));
	fill_pattern(flat, sizeof(flat), 1);
	copy_pieces(&side, sges, wr.num_sge, flat, true);
	post_wr(&side, &wr);
	expect_success(side.send_cq, 1);

	wr.opcode = IBV_WR_RDMA_READ;
	wr.num_sge = scatter(&side, sges, scattered, COUNT_OF(scattered));
	post_wr(&side, &wr);
	expect_success(side.send_cq, 1);
	memset(flat, 0, sizeof(flat));
	copy_pieces(&side, sges, wr.num_sge, flat, false);
	expect_pattern(flat, sizeof(flat), 1);
	barrier();
}

static void inline_data_is_taken_at_the_post_and_needs_no_key(int rank)
{
	uint8_t data[SIDE_MAX_INLINE];
	struct ibv_sge sges[] = { { (uintptr_t)data, 100, 0xdead },
				  { (uintptr_t)data + 100, sizeof(data) - 100, 0 } };
	bool reliable = scenario_param() == IBV_QPT_RC || scenario_param() == IBV_QPT_XRC_SEND;
	struct ibv_send_wr wr;
	struct side side;

	pair_open(&side);
	if (rank == RESPONDER) {
		/* A reliable send has to be repeated after its buffer has changed. */
		if (reliable)
			barrier();
		post_recv(&side, 2, 0, 1024);
		if (!reliable)
			barrier();
		expect_success(side.recv_cq, 2);
		expect_pattern(side.buffer + receive_header_size(&side), sizeof(data), 1);
		return;
	}
	fill_pattern(data, sizeof(data), 1);
	wr = side_wr(&side, IBV_WR_SEND, 1, sges, 0);
	wr.num_sge = 2;
	wr.send_flags |= IBV_SEND_INLINE;
	if (!reliable)
		barrier();
	post_wr(&side, &wr);
	fill_bytes(data, sizeof(data), 0);
	if (reliable) {
		expect_no_wc(side.send_cq);
		barrier();
	}
	expect_success(side.send_cq, 1);
}

static void a_fenced_write_sends_what_the_read_before_it_fetched(int rank)
{
	struct ibv_send_wr read, write;
	struct ibv_sge sge;
	struct side side;

	pair_open(&side);
	if (rank == RESPONDER) {
		fill_pattern(side.buffer, 30000, 1);
		barrier();
		barrier();
		expect_pattern(side.buffer + 32768, 30000, 1);
		return;
	}
	sge = side_sge(&side, 0, 30000);
	read = side_wr(&side, IBV_WR_RDMA_READ, 1, &sge, 0);
	write = side_wr(&side, IBV_WR_RDMA_WRITE, 2, &sge, 32768);
	write.send_flags |= IBV_SEND_FENCE;
	read.next = &write;
	barrier();
	post_wr(&side, &read);
	expect_success(side.send_cq, 1);
	expect_success(side.send_cq, 2);
	barrier();
}

static void a_read_sees_the_write_before_it(int rank)
{
	struct side side;

	pair_open(&side);
	for (uint64_t round = 0; rank == REQUESTER && round < 20; round++) {
		struct ibv_sge sge = side_sge(&side, 32768, 20000);
		struct ibv_send_wr read = side_wr(&side, IBV_WR_RDMA_READ, 2, &sge, 0);

		fill_pattern(side.buffer, 20000, round);
		post_send(&side, IBV_WR_RDMA_WRITE, 1, 0, 20000);
		post_wr(&side, &read);
		expect_success(side.send_cq, 1);
		expect_success(side.send_cq, 2);
		expect_pattern(side.buffer + 32768, 20000, round);
	}
}

static void zero_length_operations_need_no_key(int rank)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ,
						      IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WR_SEND };
	struct side side;

	pair_open(&side);
	side.remote.rkey = 0;
	side.remote.buffer = 0;
	for (size_t i = 0; rank == REQUESTER && i < COUNT_OF(opcodes); i++) {
		struct ibv_send_wr wr = side_wr(&side, opcodes[i], i, NULL, 0);

		post_wr(&side, &wr);
		expect_success(side.send_cq, i);
	}
	for (uint64_t i = 0; rank == RESPONDER && i < 2; i++) {
		post_recv_list(&side, i, NULL, 0);
		assert_int_equal(expect_success(side.recv_cq, i).byte_len, 0);
	}
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		FOR_ALL_TYPES(sends_of_every_length_arrive),
		FOR_ALL_TYPES(a_send_carries_immediate_data),
		FOR_CONNECTED(writes_of_every_length_and_alignment_arrive),
		FOR_CONNECTED(a_write_with_immediate_consumes_a_receive_untouched),
		FOR_RELIABLE(reads_finish_while_the_target_calls_no_verb),
		FOR_CONNECTED(a_write_lands_while_the_target_calls_no_verb),
		FOR_RELIABLE(atomics_return_the_old_value),
		SCENARIO(atomics_from_several_processes_each_count_once, 4),
		FOR_ALL_TYPES(a_send_is_gathered_and_scattered),
		FOR_RELIABLE(a_write_gathers_and_a_read_scatters),
		FOR_ALL_TYPES(inline_data_is_taken_at_the_post_and_needs_no_key),
		FOR_RELIABLE(a_fenced_write_sends_what_the_read_before_it_fetched),
		FOR_RELIABLE(a_read_sees_the_write_before_it),
		FOR_RELIABLE(zero_length_operations_need_no_key),
	};

	return RUN_SCENARIOS(scenarios, argc, argv);
}
