/* Every kind of memory region: plain, iova, zero-based, changed, null, on the device, on demand. */
#include <sys/mman.h>
#include <unistd.h>

#include "support/pair.h"

#define GUARD 0x5a

static size_t page_size(void)
{
	return (size_t)sysconf(_SC_PAGESIZE);
}

/* On QPs of its own: one operation between a local range and a remote one. */
static void run(const struct side *side, enum ibv_wr_opcode opcode, struct ibv_sge local,
		uint64_t address, uint32_t rkey, enum ibv_wc_status status)
{
	struct side aimed = pair_within(side);
	struct ibv_send_wr wr;

	aimed.remote.buffer = address;
	aimed.remote.rkey = rkey;
	wr = side_wr(&aimed, opcode, 1, &local, 0);
	post_wr(&aimed, &wr);
	expect_wc(side->send_cq, 1, status);
}

static void registration_checks_the_rights(void)
{
	struct side side;

	side_open(&side, NULL);
	expect_refused(ibv_reg_mr(side.pd, side.buffer, 64, IBV_ACCESS_REMOTE_WRITE), EINVAL);
	expect_log("LOCAL_WRITE");
	expect_refused(ibv_reg_mr(side.pd, side.buffer, 64, IBV_ACCESS_REMOTE_ATOMIC), EINVAL);
	expect_refused(ibv_reg_mr(side.pd, side.buffer, 64, 1 << 19), EINVAL);
	must(ibv_reg_mr(side.pd, side.buffer, 64, IBV_ACCESS_REMOTE_READ));
	/* A device may ignore any bit of the optional range. */
	must(ibv_reg_mr(side.pd, side.buffer, 64, IBV_ACCESS_RELAXED_ORDERING | 1 << 25));
}

static void registration_checks_the_pages(void)
{
	const size_t page = page_size();
	uint8_t *pages = map_pages(5 * page);
	struct side side;

	side_open(&side, NULL);
	expect_ok(mprotect(pages + page, page, PROT_READ));
	expect_ok(mprotect(pages + 2 * page, page, PROT_NONE));
	expect_ok(munmap(pages + 3 * page, page));

	expect_refused(ibv_reg_mr(side.pd, pages, page + 1, IBV_ACCESS_LOCAL_WRITE), EFAULT);
	expect_refused(ibv_reg_mr(side.pd, pages, 2 * page + 1, 0), EFAULT);
	expect_refused(ibv_reg_mr(side.pd, pages + 4 * page - 1, 2, 0), EFAULT);
	expect_refused(ibv_reg_mr(side.pd, NULL, 64, 0), EFAULT);
	assert_null(ibv_reg_mr(side.pd, pages, SIZE_MAX, 0));
	must(ibv_reg_mr(side.pd, pages, page, FULL_ACCESS));
	must(ibv_reg_mr(side.pd, pages, 2 * page, IBV_ACCESS_REMOTE_READ));
	expect_filled(pages, 2 * page, 0);
}

static void an_empty_region_must_lie_inside_a_page(void)
{
	struct ibv_mr *mr;
	struct side side;

	side_open(&side, NULL);
	expect_refused(ibv_reg_mr(side.pd, side.buffer, 0, FULL_ACCESS), EINVAL);
	expect_refused(ibv_reg_mr(side.pd, (void *)16, 0, FULL_ACCESS), EFAULT);
	mr = must(ibv_reg_mr(side.pd, side.buffer + 16, 0, FULL_ACCESS));
	run(&side, IBV_WR_RDMA_WRITE, side_sge(&side, 0, 0), (uintptr_t)mr->addr, mr->rkey,
	    IBV_WC_SUCCESS);
	run(&side, IBV_WR_RDMA_WRITE, side_sge(&side, 0, 1), (uintptr_t)mr->addr, mr->rkey,
	    IBV_WC_REM_ACCESS_ERR);
}

static void a_key_is_not_soon_reused(void)
{
	uint32_t keys[200];
	struct side side;

	side_open(&side, NULL);
	for (size_t i = 0; i < COUNT_OF(keys); i++) {
		struct ibv_mr *mr = must(ibv_reg_mr(side.pd, side.buffer, 64, FULL_ACCESS));

		keys[i] = mr->rkey;
		expect_ok(ibv_dereg_mr(mr));
		for (size_t earlier = 0; earlier < i; earlier++)
			assert_int_not_equal(keys[earlier], keys[i]);
	}
}

static void identical_processes_get_different_keys(int rank)
{
	struct side side;

	pair_prepare(&side, NULL);
	if (rank == REQUESTER)
		assert_int_not_equal(side.local.rkey, side.remote.rkey);
}

static void a_region_is_addressed_by_its_iova(void)
{
	const uint64_t iova = scenario_param() ? 0 : UINT64_C(0x7700000000000);
	struct ibv_mr *mr;
	struct side side;
	uint8_t *region;

	side_open(&side, NULL);
	region = map_pages(4096);
	mr = must(scenario_param()
			  ? ibv_reg_mr(side.pd, region, 4096, FULL_ACCESS | IBV_ACCESS_ZERO_BASED)
			  : ibv_reg_mr_iova(side.pd, region, 4096, iova, FULL_ACCESS));
	assert_ptr_equal(mr->addr, region);
	fill_pattern(side.buffer, 96, 1);

	run(&side, IBV_WR_RDMA_WRITE, side_sge(&side, 0, 96), iova + 4000, mr->rkey,
	    IBV_WC_SUCCESS);
	expect_pattern(region + 4000, 96, 1);
	run(&side, IBV_WR_RDMA_WRITE, (struct ibv_sge){ iova + 4000, 96, mr->lkey },
	    side.local.buffer + 512, side.mr->rkey, IBV_WC_SUCCESS);
	expect_pattern(side.buffer + 512, 96, 1);
	run(&side, IBV_WR_RDMA_WRITE, side_sge(&side, 0, 97), iova + 4000, mr->rkey,
	    IBV_WC_REM_ACCESS_ERR);
	run(&side, IBV_WR_RDMA_WRITE, side_sge(&side, 0, 8), (uintptr_t)region, mr->rkey,
	    IBV_WC_REM_ACCESS_ERR);
}

static void reregistration_changes_range_rights_and_pd(void)
{
	const int writable = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;
	uint8_t *first = map_pages(4096);
	uint8_t *second = map_pages(4096);
	struct ibv_pd *other;
	struct ibv_sge sge;
	struct ibv_mr *mr;
	struct side side;

	side_open(&side, NULL);
	other = must(ibv_alloc_pd(side.context));
	sge = side_sge(&side, 0, 64);
	fill_pattern(side.buffer, 64, 1);
	mr = must(ibv_reg_mr(side.pd, first, 4096, IBV_ACCESS_REMOTE_READ));

	expect_ok(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, writable));
	run(&side, IBV_WR_RDMA_WRITE, sge, (uintptr_t)first, mr->rkey, IBV_WC_SUCCESS);
	run(&side, IBV_WR_RDMA_READ, sge, (uintptr_t)first, mr->rkey, IBV_WC_REM_ACCESS_ERR);

	expect_ok(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, second, 64, 0));
	assert_ptr_equal(mr->addr, second);
	assert_int_equal(mr->length, 64);
	run(&side, IBV_WR_RDMA_WRITE, sge, (uintptr_t)first, mr->rkey, IBV_WC_REM_ACCESS_ERR);
	run(&side, IBV_WR_RDMA_WRITE, sge, (uintptr_t)second, mr->rkey, IBV_WC_SUCCESS);
	expect_pattern(second, 64, 1);

	assert_int_equal(ibv_rereg_mr(mr, 1 << 10, NULL, NULL, 0, 0), IBV_REREG_MR_ERR_INPUT);
	expect_ok(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_PD, other, NULL, 0, 0));
	assert_ptr_equal(mr->pd, other);
	run(&side, IBV_WR_RDMA_WRITE, sge, (uintptr_t)second, mr->rkey, IBV_WC_REM_ACCESS_ERR);
	expect_errno(ibv_dealloc_pd(other), EBUSY);

	assert_true(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0,
				 IBV_ACCESS_REMOTE_WRITE) < 0);
	expect_ok(ibv_dereg_mr(mr));
	expect_ok(ibv_dealloc_pd(other));
}

static void the_null_region_reads_zeros_and_discards_writes(int rank)
{
	struct ibv_sge sges[3];
	struct ibv_send_wr wr;
	struct side side;

	side_open_connected(&side, NULL);
	fill_bytes(side.buffer, 60000, rank == REQUESTER ? 1 : GUARD);
	for (size_t i = 0; i < COUNT_OF(sges); i++)
		sges[i] = side_sge(&side, i * 20000, 20000);
	sges[rank].lkey = must(ibv_alloc_null_mr(side.pd))->lkey;
	if (rank == REQUESTER) {
		wr = side_wr(&side, IBV_WR_SEND, 1, sges, 0);
		wr.num_sge = 3;
		post_wr(&side, &wr);
		expect_success(side.send_cq, 1);
		return;
	}
	post_recv_list(&side, 2, sges, 3);
	assert_int_equal(expect_success(side.recv_cq, 2).byte_len, 60000);
	expect_filled(side.buffer, 20000, 0);
	expect_filled(side.buffer + 20000, 20000, GUARD);
	expect_filled(side.buffer + 40000, 20000, 1);
}

static void the_null_regions_lkey_serves_peers_but_no_atomic(void)
{
	struct ibv_mr *null;
	struct side side;

	side_open(&side, NULL);
	null = must(ibv_alloc_null_mr(side.pd));
	assert_int_equal(null->length, SIZE_MAX);
	run(&side, IBV_WR_RDMA_READ, (struct ibv_sge){ 0, 50000, null->lkey }, side.local.buffer,
	    side.mr->rkey, IBV_WC_SUCCESS);
	fill_bytes(side.buffer, 50000, GUARD);
	run(&side, IBV_WR_RDMA_WRITE, side_sge(&side, 0, 50000), side.local.buffer + 50000 / 4,
	    null->lkey, IBV_WC_SUCCESS);
	expect_filled(side.buffer + 50000, 50000 / 4, 0);
	run(&side, IBV_WR_RDMA_READ, side_sge(&side, 0, 50000), side.local.buffer, null->lkey,
	    IBV_WC_SUCCESS);
	expect_filled(side.buffer, 50000, 0);
	run(&side, IBV_WR_ATOMIC_FETCH_AND_ADD, side_sge(&side, 0, 8), side.local.buffer,
	    null->lkey, IBV_WC_REM_ACCESS_ERR);
	run(&side, IBV_WR_RDMA_READ, side_sge(&side, 0, 8), 0, null->rkey, IBV_WC_REM_ACCESS_ERR);
	assert_int_equal(ibv_rereg_mr(null, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, FULL_ACCESS),
			 IBV_REREG_MR_ERR_INPUT);
	expect_ok(ibv_dereg_mr(null));
}

static void device_memory_is_reached_by_copy_and_by_key(void)
{
	const unsigned int access = FULL_ACCESS | IBV_ACCESS_ZERO_BASED;
	struct ibv_alloc_dm_attr attr = { .length = 4096, .log_align_req = 6 };
	uint8_t copy[256];
	struct ibv_dm *dm;
	struct ibv_mr *mr;
	struct side side;

	side_open(&side, NULL);
	dm = must(ibv_alloc_dm(side.context, &attr));
	expect_refused(ibv_reg_dm_mr(side.pd, dm, 1024, 1024, FULL_ACCESS), EINVAL);
	expect_refused(ibv_reg_dm_mr(side.pd, dm, 4000, 1024, access), EINVAL);
	mr = must(ibv_reg_dm_mr(side.pd, dm, 1024, 1024, access));

	fill_pattern(copy, sizeof(copy), 1);
	expect_ok(ibv_memcpy_to_dm(dm, 1024 + 8, copy, sizeof(copy)));
	run(&side, IBV_WR_RDMA_READ, side_sge(&side, 0, sizeof(copy)), 8, mr->rkey, IBV_WC_SUCCESS);
	expect_pattern(side.buffer, sizeof(copy), 1);
	fill_pattern(side.buffer, sizeof(copy), 2);
	run(&side, IBV_WR_RDMA_WRITE, side_sge(&side, 0, sizeof(copy)), 768, mr->rkey,
	    IBV_WC_SUCCESS);
	expect_ok(ibv_memcpy_from_dm(copy, dm, 1024 + 768, sizeof(copy)));
	expect_pattern(copy, sizeof(copy), 2);

	expect_errno(ibv_memcpy_to_dm(dm, 4000, copy, sizeof(copy)), EFAULT);
	expect_errno(ibv_memcpy_from_dm(copy, dm, UINT64_MAX - 7, 16), EFAULT);
	expect_errno(ibv_free_dm(dm), EBUSY);
	expect_ok(ibv_dereg_mr(mr));
	expect_ok(ibv_free_dm(dm));
}

static void imported_device_memory_is_the_original(void)
{
	struct ibv_alloc_dm_attr attr = { .length = 64 };
	struct ibv_context *original = open_device();
	struct ibv_context *context = must(ibv_import_device(dup(original->cmd_fd)));
	struct ibv_dm *dm = must(ibv_alloc_dm(original, &attr));
	struct ibv_dm *imported = must(ibv_import_dm(context, dm->handle));
	uint64_t word = 42;

	expect_ok(ibv_memcpy_to_dm(imported, 8, &word, sizeof(word)));
	ibv_unimport_dm(imported);
	word = 0;
	expect_ok(ibv_memcpy_from_dm(&word, dm, 8, sizeof(word)));
	assert_int_equal(word, 42);
	expect_ok(ibv_free_dm(dm));
	expect_ok(ibv_close_device(context));
}

static void an_on_demand_region_follows_the_mapping(void)
{
	const size_t page = page_size();
	uint8_t *pages = map_pages(2 * page);
	struct ibv_sge sge;
	struct ibv_mr *mr;
	struct side side;

	side_open(&side, NULL);
	sge = side_sge(&side, 0, 64);
	fill_pattern(side.buffer, 64, 1);
	expect_ok(mprotect(pages, 2 * page, PROT_NONE));
	mr = must(ibv_reg_mr(side.pd, pages, 2 * page, FULL_ACCESS | IBV_ACCESS_ON_DEMAND));

	assert_ptr_equal(mmap(pages, page, PROT_READ | PROT_WRITE,
			      MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
			 pages);
	run(&side, IBV_WR_RDMA_WRITE, sge, (uintptr_t)pages, mr->rkey, IBV_WC_SUCCESS);
	expect_pattern(pages, 64, 1);
	run(&side, IBV_WR_RDMA_WRITE, sge, (uintptr_t)pages + page, mr->rkey,
	    IBV_WC_REM_ACCESS_ERR);
}

static void an_implicit_region_covers_the_address_space(void)
{
	static uint8_t in_data[64];
	struct ibv_device_attr_ex device;
	uint8_t on_stack[64];
	struct ibv_mr *mr;
	struct side side;

	side_open(&side, NULL);
	expect_ok(ibv_query_device_ex(side.context, NULL, &device));
	assert_true(device.odp_caps.general_caps & IBV_ODP_SUPPORT_IMPLICIT);
	mr = must(ibv_reg_mr(side.pd, NULL, SIZE_MAX, FULL_ACCESS | IBV_ACCESS_ON_DEMAND));
	fill_pattern(on_stack, sizeof(on_stack), 1);

	run(&side, IBV_WR_RDMA_WRITE, (struct ibv_sge){ (uintptr_t)on_stack, 64, mr->lkey },
	    (uintptr_t)in_data, mr->rkey, IBV_WC_SUCCESS);
	expect_pattern(in_data, sizeof(in_data), 1);
	run(&side, IBV_WR_RDMA_READ, side_sge(&side, 0, 64), 64, mr->rkey, IBV_WC_REM_ACCESS_ERR);
}

static void advice_brings_pages_in_and_is_checked(void)
{
	const enum ibv_advise_mr_advice for_writing = IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE;
	const size_t page = page_size();
	uint8_t *pages = map_pages(2 * page);
	struct ibv_sge sge = { (uintptr_t)pages, (uint32_t)page, 0 };
	unsigned char resident = 0;
	struct side side;

	side_open(&side, NULL);
	sge.lkey = must(ibv_reg_mr(side.pd, pages, page, FULL_ACCESS | IBV_ACCESS_ON_DEMAND))->lkey;
	expect_ok(ibv_advise_mr(side.pd, for_writing, IBV_ADVISE_MR_FLAG_FLUSH, &sge, 1));
	expect_ok(mincore(pages, page, &resident));
	assert_true(resident & 1);

	expect_errno(ibv_advise_mr(side.pd, for_writing, 1 << 5, &sge, 1), EINVAL);
	expect_errno(ibv_advise_mr(side.pd, (enum ibv_advise_mr_advice)99, 0, &sge, 1), EOPNOTSUPP);
	sge.length++;
	expect_errno(ibv_advise_mr(side.pd, for_writing, IBV_ADVISE_MR_FLAG_FLUSH, &sge, 1),
		     EFAULT);
	sge.lkey = must(ibv_reg_mr(side.pd, pages, 2 * page, IBV_ACCESS_ON_DEMAND))->lkey;
	expect_errno(ibv_advise_mr(side.pd, for_writing, IBV_ADVISE_MR_FLAG_FLUSH, &sge, 1), EPERM);
	sge = side_sge(&side, 0, 64);
	assert_int_not_equal(ibv_advise_mr(side.pd, for_writing, IBV_ADVISE_MR_FLAG_FLUSH, &sge, 1),
			     0);
}

int main(int argc, char **argv)
{
	enum {
		GIVEN_IOVA,
		ZERO_BASED
	};
	static const struct scenario scenarios[] = {
		SOLO(registration_checks_the_rights),
		SOLO(registration_checks_the_pages),
		SOLO(an_empty_region_must_lie_inside_a_page),
		SOLO(a_key_is_not_soon_reused),
		SCENARIO(identical_processes_get_different_keys, 2),
		SOLO_WITH(a_region_is_addressed_by_its_iova, GIVEN_IOVA),
		SOLO_WITH(a_region_is_addressed_by_its_iova, ZERO_BASED),
		SOLO(reregistration_changes_range_rights_and_pd),
		SCENARIO(the_null_region_reads_zeros_and_discards_writes, 2),
		SOLO(the_null_regions_lkey_serves_peers_but_no_atomic),
		SOLO(device_memory_is_reached_by_copy_and_by_key),
		SOLO(imported_device_memory_is_the_original),
		SOLO(an_on_demand_region_follows_the_mapping),
		SOLO(an_implicit_region_covers_the_address_space),
		SOLO(advice_brings_pages_in_and_is_checked),
	};

	return RUN_SCENARIOS(scenarios, argc, argv);
}
