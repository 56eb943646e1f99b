/*
 * Litmus tests of ordering and timing. Each is a short program with an outcome that the rules allow
 * if it is careless, and forbid if it is careful. The first must appear under its quirk, and the
 * second under none.
 */
#include <stdio.h>
#include <stdlib.h>

#include "support/pair.h"

enum {
	ROUNDS = 24,
	DATA = 0,
	SOURCE = 4096,
	FLAG = 8192,
	NOTE = 12288,
	LENGTH = 256,
	LAST_WORD = DATA + LENGTH - sizeof(uint64_t),
};

struct world {
	struct side a, b;
	struct side a2, b2; /* A second connection, on the same CQs and buffers. */
	uint64_t value;	    /* New in each round. */
	bool careful;
};

struct litmus {
	const char *quirk;
	bool (*shows)(struct world *world);
	int access;
};

static void post(const struct side *side, enum ibv_wr_opcode opcode, size_t from, size_t to,
		 uint32_t length, unsigned int flags)
{
	struct ibv_sge sge = side_sge(side, from, length);
	struct ibv_send_wr wr = side_wr(side, opcode, 0, &sge, to);

	wr.send_flags |= flags;
	post_wr(side, &wr);
}

static void finish(struct ibv_cq *cq, unsigned int count)
{
	while (count--)
		expect_success(cq, 0);
}

static bool has_value(const struct world *world, const struct side *side, size_t offset)
{
	return load_word(side->buffer + offset) == world->value;
}

static void write_data(const struct world *world)
{
	post(&world->a, IBV_WR_RDMA_WRITE, SOURCE, DATA, LENGTH, 0);
}

static void announce(const struct side *from, const struct side *to)
{
	post_recv(to, 0, NOTE, 64);
	post(from, IBV_WR_SEND, SOURCE, 0, 8, 0);
	finish(to->recv_cq, 1);
}

static bool read_sees_a_later_write(struct world *world)
{
	post(&world->a, IBV_WR_RDMA_READ, DATA, DATA, LENGTH, 0);
	post(&world->a, IBV_WR_RDMA_WRITE, SOURCE, DATA, LENGTH,
	     world->careful ? IBV_SEND_FENCE : 0);
	finish(world->a.send_cq, 2);
	return has_value(world, &world->a, DATA);
}

static bool note_comes_before_data(struct world *world)
{
	write_data(world);
	if (world->careful)
		announce(&world->a, &world->b);
	else
		announce(&world->a2, &world->b2);

	bool shows = !has_value(world, &world->b, DATA);

	finish(world->a.send_cq, 2);
	return shows;
}

static bool flag_comes_before_data(struct world *world)
{
	write_data(world);
	if (world->careful) {
		announce(&world->a, &world->b);
	} else {
		post(&world->a, IBV_WR_RDMA_WRITE, SOURCE, FLAG, 8, 0);
		eventually(has_value(world, &world->b, FLAG));
	}

	bool shows = !has_value(world, &world->b, DATA);

	finish(world->a.send_cq, 2);
	return shows;
}

static bool tail_comes_before_head(struct world *world)
{
	write_data(world);
	if (world->careful)
		announce(&world->a, &world->b);
	eventually(has_value(world, &world->b, LAST_WORD));

	bool shows = !has_value(world, &world->b, DATA);

	finish(world->a.send_cq, 1 + world->careful);
	return shows;
}

static bool completion_comes_before_data(struct world *world)
{
	write_data(world);
	if (world->careful)
		post(&world->a, IBV_WR_RDMA_READ, NOTE, FLAG, 8, 0);
	finish(world->a.send_cq, 1 + world->careful);
	return !has_value(world, &world->b, DATA);
}

static bool a_later_store_is_sent(struct world *world)
{
	post(&world->a, IBV_WR_RDMA_WRITE, SOURCE, DATA, LENGTH,
	     world->careful ? IBV_SEND_INLINE : 0);
	store_word(world->a.buffer + SOURCE, 0);
	announce(&world->a, &world->b);
	finish(world->a.send_cq, 2);
	return !has_value(world, &world->b, DATA);
}

/* The SEND behind the READ has arrived, and was fenced only in the careful program. */
static uint64_t word_read_when_the_peer_knows(struct world *world)
{
	store_word(world->b.buffer + DATA, world->value);
	post(&world->a, IBV_WR_RDMA_READ, DATA, DATA, LENGTH, 0);
	announce(&world->a, &world->b);
	if (world->careful)
		finish(world->a.send_cq, 1);
	else
		sleep_ms(2);

	uint64_t word = load_word(world->a.buffer + DATA);

	finish(world->a.send_cq, 2 - world->careful);
	return word;
}

static bool read_data_is_missing(struct world *world)
{
	return word_read_when_the_peer_knows(world) != world->value;
}

static bool read_buffer_holds_garbage(struct world *world)
{
	return word_read_when_the_peer_knows(world) > world->value;
}

static bool answer_completes_first(struct world *world)
{
	struct ibv_wc wc;

	post_recv(&world->a, 0, NOTE, 64);
	announce(&world->a, &world->b);
	post(&world->b, IBV_WR_SEND, SOURCE, 0, 8, 0);
	finish(world->a.recv_cq, 1);

	bool shows = !world->careful && ibv_poll_cq(world->a.send_cq, 1, &wc) == 0;

	finish(world->a.send_cq, shows || world->careful);
	finish(world->b.send_cq, 1);
	return shows;
}

static bool one_poll_misses_a_completion(struct world *world)
{
	struct ibv_wc wc;

	write_data(world);
	if (world->careful) {
		/* Within one queue the order holds. */
		post_send(&world->a, IBV_WR_RDMA_WRITE, 1, FLAG, 8);
		wc = next_wc(world->a.send_cq);
		next_wc(world->a.send_cq);
		return wc.wr_id != 0;
	}
	eventually(has_value(world, &world->b, DATA));

	bool shows = ibv_poll_cq(world->a.send_cq, 1, &wc) == 0;

	finish(world->a.send_cq, shows);
	return shows;
}

static const struct litmus tests[] = {
	{ "write-passes-read", read_sees_a_later_write, 0 },
	{ "qp-passes-qp", note_comes_before_data, 0 },
	{ "receive-passes-send", answer_completes_first, 0 },
	{ "relaxed-ordering", flag_comes_before_data, FULL_ACCESS | IBV_ACCESS_RELAXED_ORDERING },
	{ "unordered-bytes", tail_comes_before_head, 0 },
	{ "write-passes-write", flag_comes_before_data, 0 },
	{ "ack-passes-data", completion_comes_before_data, 0 },
	{ "late-start", a_later_store_is_sent, 0 },
	{ "late-data", read_data_is_missing, 0 },
	{ "buffer-garbage", read_buffer_holds_garbage, 0 },
	{ "late-completion", one_poll_misses_a_completion, 0 },
};

static void build(struct world *world, const char *quirks, int access)
{
	assert_int_equal(setenv("SOFTVERBS_STRICT", quirks, 1), 0);
	assert_int_equal(setenv("SOFTVERBS_SEED", "1", 1), 0);
	side_open(&world->a, NULL);
	side_open(&world->b, &(struct side_options){ .access = access });
	side_join(&world->a, &world->b);
	world->a2 = side_sibling(&world->a);
	world->b2 = side_sibling(&world->b);
	side_join(&world->a2, &world->b2);
}

static bool play(struct world *world, const struct litmus *litmus)
{
	world->value++;
	for (size_t at = 0; at < LENGTH; at += sizeof(uint64_t))
		store_word(world->a.buffer + SOURCE + at, world->value);
	return litmus->shows(world);
}

/* A quirk strikes less as a QP ages, and load can hide a strike. So each batch has new QPs. */
static void the_allowed_outcome_appears(void)
{
	const struct litmus *litmus = &tests[scenario_param()];

	for (unsigned int batch = 0; batch < 8; batch++) {
		struct world world = { .careful = false };

		build(&world, litmus->quirk, litmus->access);
		for (unsigned int round = 0; round < ROUNDS; round++)
			if (play(&world, litmus))
				return;
	}
	peer_fail("%s never showed", litmus->quirk);
}

static void the_forbidden_outcome_never_does(void)
{
	const struct litmus *litmus = &tests[scenario_param()];
	struct world world = { .careful = true };

	build(&world, "all,-bare-device", litmus->access);
	for (unsigned int round = 0; round < ROUNDS; round++)
		if (play(&world, litmus))
			peer_fail("%s showed in a careful program", litmus->quirk);
}

/* What UCX and NCCL rely on. */
static void writes_land_in_order_by_default(void)
{
	struct world world = { .careful = false };

	build(&world, "default", 0);
	for (unsigned int round = 0; round < ROUNDS; round++) {
		assert_false(play(&world, &(struct litmus){ .shows = flag_comes_before_data }));
		assert_false(play(&world, &(struct litmus){ .shows = tail_comes_before_head }));
	}
}

int main(int argc, char **argv)
{
	struct scenario scenarios[2 * COUNT_OF(tests) + 1] = { SOLO(
		writes_land_in_order_by_default) };
	static char names[COUNT_OF(scenarios)][64];

	for (size_t i = 1; i < COUNT_OF(scenarios); i++) {
		int index = (int)(i - 1) / 2;

		(void)snprintf(names[i], sizeof(names[i]), "%s/%s", i % 2 ? "allowed" : "forbidden",
			       tests[index].quirk);
		scenarios[i] = (struct scenario){
			.name = names[i],
			.play_alone = i % 2 ? the_allowed_outcome_appears
					    : the_forbidden_outcome_never_does,
			.peers = 1,
			.param = index,
		};
	}
	return RUN_SCENARIOS(scenarios, argc, argv);
}
