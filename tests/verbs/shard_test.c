/* Which QPs share a shard, as their numbers show, and that nothing else shows it. */
#include <pthread.h>
#include <stdatomic.h>

#include "support/pair.h"

#define SLOT_OF(qp) ((qp)->qp_num >> 12)

/* On the side's PD and buffer, with a CQ of its own unless one is given. */
static struct side on_cqs(const struct side *model, struct ibv_cq *send_cq, struct ibv_cq *recv_cq)
{
	struct side side = *model;

	side.send_cq =
		send_cq ? send_cq : must(ibv_create_cq(side.context, 256, NULL, side.channel, 0));
	side.recv_cq = recv_cq ? recv_cq : side.send_cq;
	return side_sibling(&side);
}

static void expect_apart(const struct side *a, const struct side *b)
{
	if (over_shared_memory())
		assert_int_not_equal(SLOT_OF(a->qp), SLOT_OF(b->qp));
}

static void qps_are_together_if_they_share_a_cq(void)
{
	struct side first;

	side_open(&first, NULL);

	struct side apart = on_cqs(&first, NULL, NULL);
	struct side together = on_cqs(&first, NULL, apart.recv_cq);

	expect_apart(&first, &apart);
	assert_int_equal(SLOT_OF(together.qp), SLOT_OF(apart.qp));
}

static void shards_are_few_and_keep_armed_cqs_apart(void)
{
	struct side first;
	uint32_t slots[200];
	unsigned int distinct = 0;

	side_open(&first, NULL);
	for (size_t i = 0; i < COUNT_OF(slots); i++) {
		size_t same = 0;

		slots[i] = SLOT_OF(on_cqs(&first, NULL, NULL).qp);
		while (slots[same] != slots[i])
			same++;
		distinct += same == i;
	}
	assert_in_range(distinct, 1, 16);
	first.channel = must(ibv_create_comp_channel(first.context));

	struct side armed = on_cqs(&first, NULL, NULL);

	for (size_t i = 0; over_shared_memory() && i < COUNT_OF(slots); i++)
		assert_int_not_equal(SLOT_OF(armed.qp), slots[i]);
}

static void a_thread_domain_names_a_shard(void)
{
	struct side plain;

	side_open(&plain, NULL);

	struct ibv_parent_domain_init_attr attr = {
		.pd = plain.pd,
		.td = must(ibv_alloc_td(plain.context, &(struct ibv_td_init_attr){ 0 })),
	};
	struct side model = plain;

	model.pd = must(ibv_alloc_parent_domain(plain.context, &attr));

	struct side one = on_cqs(&model, NULL, NULL);
	struct side other = on_cqs(&model, NULL, NULL);

	assert_int_equal(SLOT_OF(one.qp), SLOT_OF(other.qp));
	for (int i = 0; i < 40; i++) {
		struct side stranger = on_cqs(&plain, NULL, NULL);

		expect_apart(&one, &stranger);
	}
}

static void a_send_to_another_shard_is_there_when_the_post_returns(void)
{
	struct side from;
	struct ibv_wc wc;

	side_open(&from, NULL);
	if (!over_shared_memory())
		peer_skip("the network has one shard");

	struct side to = on_cqs(&from, NULL, NULL);

	side_join(&from, &to);
	for (uint64_t i = 0; i < 100; i++) {
		post_recv(&to, i, 0, 64);
		post_send(&from, IBV_WR_SEND, i, 64, 64);
		eventually(ibv_poll_cq(from.send_cq, 1, &wc) == 1);
		assert_int_equal(ibv_poll_cq(to.recv_cq, 1, &wc), 1);
	}
}

static void expect_cq_event(const struct side *side, const struct ibv_cq *expected)
{
	struct ibv_cq *cq;
	void *context;

	assert_true(becomes_readable(side->channel->fd, PATIENCE_MS));
	expect_ok(ibv_get_cq_event(side->channel, &cq, &context));
	assert_ptr_equal(cq, expected);
	ibv_ack_cq_events(cq, 1);
}

static void a_qp_may_join_the_cqs_of_two_shards(int rank)
{
	struct side first;

	side_open(&first, NULL);
	first.channel = must(ibv_create_comp_channel(first.context));

	struct side second = on_cqs(&first, NULL, NULL);
	struct side both = on_cqs(&first, first.send_cq, second.recv_cq);

	expect_apart(&first, &second);
	side_connect(&both, 1 - rank);
	for (uint32_t length = 1; length < 50000; length *= 3)
		expect_send_works(&both, length);
	expect_ok(ibv_req_notify_cq(both.recv_cq, 0));
	expect_send_works(&both, 8);
	if (rank == RESPONDER)
		expect_cq_event(&both, both.recv_cq);
}

static void a_cq_that_was_armed_before_its_first_qp_raises_its_event(int rank)
{
	struct side first;

	side_open(&first, NULL);
	first.channel = must(ibv_create_comp_channel(first.context));

	struct ibv_cq *cq = must(ibv_create_cq(first.context, 16, NULL, first.channel, 0));

	expect_ok(ibv_req_notify_cq(cq, 0));

	struct side late = on_cqs(&first, cq, cq);

	side_connect(&late, 1 - rank);
	expect_send_works(&late, 8);
	expect_cq_event(&late, cq);
}

struct writer {
	struct side from;
	struct side to;
	atomic_uint writes;
};

static void *write_until_refused(void *argument)
{
	struct writer *writer = argument;

	fill_bytes(writer->from.buffer, 4096, 0xee);
	do
		post_send(&writer->from, IBV_WR_RDMA_WRITE, 1, 0, 4096);
	while (next_wc(writer->from.send_cq).status == IBV_WC_SUCCESS && ++writer->writes);
	return NULL;
}

/* The parameter says whether a window is allocated meanwhile, which merges the shards' locks. */
static void nothing_lands_after_a_key_is_revoked_on_another_shard(void)
{
	struct writer writers[2] = { 0 };
	pthread_t threads[2];
	struct side model;

	side_open(&model, NULL);
	for (int round = 0; round < 20; round++) {
		uint8_t *target = map_pages(8192);
		struct ibv_mr *mr = must(ibv_reg_mr(model.pd, target, 8192, FULL_ACCESS));

		for (size_t i = 0; i < 2; i++) {
			writers[i] = (struct writer){ on_cqs(&model, NULL, NULL),
						      on_cqs(&model, NULL, NULL), 0 };
			writers[i].from.buffer = map_pages(4096);
			writers[i].from.mr =
				must(ibv_reg_mr(model.pd, writers[i].from.buffer, 4096, 0));
			writers[i].to.local.buffer = (uintptr_t)target + 4096 * i;
			writers[i].to.local.rkey = mr->rkey;
			side_join(&writers[i].from, &writers[i].to);
			expect_ok(pthread_create(&threads[i], NULL, write_until_refused,
						 &writers[i]));
		}
		eventually(writers[0].writes > 20 && writers[1].writes > 20);
		if (scenario_param() && round == 10)
			must(ibv_alloc_mw(model.pd, IBV_MW_TYPE_2));
		expect_ok(ibv_dereg_mr(mr));
		fill_bytes(target, 8192, 0);
		for (size_t i = 0; i < 2; i++) {
			expect_ok(pthread_join(threads[i], NULL));
			expect_ok(ibv_dereg_mr(writers[i].from.mr));
		}
		expect_filled(target, 8192, 0);
	}
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		SOLO(qps_are_together_if_they_share_a_cq),
		SOLO(shards_are_few_and_keep_armed_cqs_apart),
		SOLO(a_thread_domain_names_a_shard),
		SOLO(a_send_to_another_shard_is_there_when_the_post_returns),
		SCENARIO(a_qp_may_join_the_cqs_of_two_shards, 2),
		SCENARIO(a_cq_that_was_armed_before_its_first_qp_raises_its_event, 2),
		SOLO_WITH(nothing_lands_after_a_key_is_revoked_on_another_shard, false),
		SOLO_WITH(nothing_lands_after_a_key_is_revoked_on_another_shard, true),
	};

	return RUN_SCENARIOS(scenarios, argc, argv);
}
