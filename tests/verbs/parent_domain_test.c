/* Parent domains: the application's allocator supplies each queue, and gets each one back. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "support/pair.h"

#define MAX_BLOCKS 16

struct allocator {
	pthread_t caller;
	struct ibv_pd *domain;
	void *blocks[MAX_BLOCKS];
	size_t sizes[MAX_BLOCKS];
	uint64_t types[MAX_BLOCKS];
	int given;
	int returned;
	int budget; /* after which it fails */
	bool declines;
};

static void *allocate(struct ibv_pd *pd, void *context, size_t size, size_t alignment,
		      uint64_t type)
{
	struct allocator *allocator = context;
	void *block = NULL;

	assert_ptr_equal(pd, allocator->domain);
	assert_true(pthread_equal(pthread_self(), allocator->caller));
	/* An allocator is application code, which may call verbs. */
	expect_ok(ibv_dealloc_pd(must(ibv_alloc_pd(pd->context))));
	if (allocator->declines)
		return IBV_ALLOCATOR_USE_DEFAULT;
	if (allocator->given == allocator->budget)
		return NULL;
	expect_ok(posix_memalign(&block, alignment, size));
	allocator->sizes[allocator->given] = size;
	allocator->types[allocator->given] = type;
	allocator->blocks[allocator->given++] = memset(block, 0, size);
	return block;
}

static void take_back(struct ibv_pd *pd, void *context, void *block, uint64_t type)
{
	struct allocator *allocator = context;
	int i = 0;

	assert_ptr_equal(pd, allocator->domain);
	assert_true(pthread_equal(pthread_self(), allocator->caller));
	expect_ok(ibv_dealloc_pd(must(ibv_alloc_pd(pd->context))));
	while (allocator->blocks[i] != block)
		assert_true(++i < allocator->given);
	assert_int_equal(type, allocator->types[i]);
	allocator->blocks[i] = NULL;
	allocator->returned++;
	free(block);
}

static struct ibv_pd *create_parent_domain(const struct side *side, struct allocator *allocator,
					   struct ibv_td *td)
{
	struct ibv_parent_domain_init_attr attr = {
		.pd = side->pd,
		.td = td,
		.comp_mask = IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS |
			     IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT,
		.alloc = allocate,
		.free = take_back,
		.pd_context = allocator,
	};

	allocator->caller = pthread_self();
	allocator->domain = must(ibv_alloc_parent_domain(side->context, &attr));
	return allocator->domain;
}

static bool some_block_holds(const struct allocator *allocator, int first, int end, uint64_t value)
{
	for (int i = first; i < end; i++)
		if (memmem(allocator->blocks[i], allocator->sizes[i], &value, sizeof(value)))
			return true;
	return false;
}

static void the_allocator_supplies_the_queues_and_gets_them_back(void)
{
	const uint64_t wr_id = UINT64_C(0x1122334455667788);
	struct allocator allocator = { .budget = MAX_BLOCKS, .declines = scenario_param() };
	struct ibv_cq_init_attr_ex cq = { .cqe = 8, .comp_mask = IBV_CQ_INIT_ATTR_MASK_PD };
	struct ibv_srq_init_attr srq = { .attr = { 8, 1, 0 } };
	struct ibv_td_init_attr td_attr = { 0 };
	struct side side, child;
	int after_cq, after_srq;
	struct ibv_td *td;

	side_open(&side, NULL);
	td = must(ibv_alloc_td(side.context, &td_attr));
	child = side;
	child.pd = cq.parent_domain = create_parent_domain(&side, &allocator, td);
	child.recv_cq = ibv_cq_ex_to_cq(must(ibv_create_cq_ex(side.context, &cq)));
	after_cq = allocator.given;
	child.srq = must(ibv_create_srq(child.pd, &srq));
	after_srq = allocator.given;
	child = side_sibling(&child);
	side_loop(&child);

	/* The region belongs to the underlying PD, which is interchangeable with its parent domain.
	 */
	post_recv(&child, wr_id, 0, 8);
	post_send(&child, IBV_WR_SEND, wr_id, 8, 8);
	expect_success(child.send_cq, wr_id);
	expect_success(child.recv_cq, wr_id);
	if (!allocator.declines) {
		assert_true(some_block_holds(&allocator, 0, after_cq, wr_id));
		assert_true(some_block_holds(&allocator, after_cq, after_srq, wr_id));
		assert_true(some_block_holds(&allocator, after_srq, allocator.given, wr_id));
	}
	expect_ok(ibv_resize_cq(child.recv_cq, 100));

	expect_errno(ibv_dealloc_td(td), EBUSY);
	expect_ok(ibv_destroy_qp(child.qp));
	expect_ok(ibv_destroy_srq(child.srq));
	expect_errno(ibv_dealloc_pd(child.pd), EBUSY);
	expect_ok(ibv_destroy_cq(child.recv_cq));
	assert_int_equal(allocator.returned, allocator.given);
	expect_ok(ibv_dealloc_pd(child.pd));
	expect_ok(ibv_dealloc_td(td));
	side_close(&side);
}

static void a_failing_allocator_fails_the_creation_and_loses_nothing(void)
{
	struct ibv_qp_init_attr init = { .qp_type = IBV_QPT_RC, .cap = { 8, 8, 1, 1, 0 } };
	struct allocator allocator = { 0 };
	struct ibv_qp *qp;
	struct side side;

	side_open(&side, NULL);
	create_parent_domain(&side, &allocator, NULL);
	init.send_cq = init.recv_cq = side.send_cq;
	for (int allowance = 0; !(qp = ibv_create_qp(allocator.domain, &init));) {
		expect_errno(errno, ENOMEM);
		assert_int_equal(allocator.returned, allocator.given);
		allocator.budget = allocator.given + ++allowance;
		assert_true(allocator.budget <= MAX_BLOCKS);
	}
	assert_int_not_equal(allocator.budget, 0);
	expect_ok(ibv_destroy_qp(qp));
	assert_int_equal(allocator.returned, allocator.given);
	expect_ok(ibv_dealloc_pd(allocator.domain));
}

int main(int argc, char **argv)
{
	enum {
		OWN_MEMORY,
		USE_DEFAULT
	};
	static const struct scenario scenarios[] = {
		SOLO_WITH(the_allocator_supplies_the_queues_and_gets_them_back, OWN_MEMORY),
		SOLO_WITH(the_allocator_supplies_the_queues_and_gets_them_back, USE_DEFAULT),
		SOLO(a_failing_allocator_fails_the_creation_and_loses_nothing),
	};

	return RUN_SCENARIOS(scenarios, argc, argv);
}
