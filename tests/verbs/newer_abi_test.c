/* What a program built on rdma-core 65 calls, reached here without that release's header. */
#include <dlfcn.h>
#include <string.h>

#include "support/pair.h"

enum {
	ACCESS_FLUSH_GLOBAL = 1 << 8,
	ACCESS_FLUSH_PERSISTENT = 1 << 9,
	QP_EX_WITH_FLUSH = 1 << 11,
	WC_FLUSH = 8,
};
enum {
	PLACE_GLOBAL = 1,
	PLACE_PERSISTENT = 2
};
enum {
	SELECT_RANGE,
	SELECT_REGION
};
enum {
	WITH_IOVA = 1 << 0,
	WITH_ADDR = 1 << 1,
	WITH_FD = 1 << 2,
	WITH_BUF = 1 << 5
};

/* struct ibv_mr_init_attr */
struct registration {
	size_t length;
	int access;
	uint64_t comp_mask;
	uint64_t iova;
	void *addr;
	int fd;
	uint64_t fd_offset;
	void *dmah;
	void *buf;
};

typedef struct ibv_mr *reg_mr_ex_fn(struct ibv_pd *, struct registration *);
typedef void *alloc_buf_fn(struct ibv_pd *, size_t, void **);
typedef struct ibv_mr *reg_buf_mr_fn(struct ibv_pd *, void *, void *, size_t, int);
typedef void free_buf_fn(void *);
typedef int export_buf_fn(void *);
typedef void wr_flush_fn(struct ibv_qp_ex *, uint32_t, uint64_t, size_t, uint8_t, uint8_t);

static void *symbol(const char *name, const char *version)
{
	void *library = must(dlopen("libibverbs.so.1", RTLD_NOW));
	void *found = dlvsym(library, name, version);

	if (!found)
		peer_fail("%s", dlerror());
	return found;
}

/* wr_flush is the member that follows wr_atomic_write. */
static wr_flush_fn *flush_of(const struct ibv_qp_ex *qp)
{
	size_t offset = offsetof(struct ibv_qp_ex, wr_atomic_write) + sizeof(qp->wr_atomic_write);
	wr_flush_fn *flush;

	memcpy(&flush, (const char *)qp + offset, sizeof(flush));
	return flush;
}

static void expect_writable_at(struct side *side, const struct ibv_mr *mr, uint64_t iova,
			       const void *memory)
{
	side->remote.buffer = iova;
	side->remote.rkey = mr->rkey;
	fill_pattern(side->buffer, 64, mr->rkey);
	post_send(side, IBV_WR_RDMA_WRITE, 1, 0, 64);
	expect_success(side->send_cq, 1);
	expect_pattern(memory, 64, mr->rkey);
}

static void an_allocated_buffer_can_be_registered_and_used(void)
{
	reg_buf_mr_fn *reg_buf_mr = (reg_buf_mr_fn *)symbol("ibv_reg_buf_mr", "IBVERBS_1.17");
	struct ibv_mr *mr;
	struct side side;
	uint8_t *memory;
	void *handle;

	side_open_looped(&side, NULL);
	memory = must(
		((alloc_buf_fn *)symbol("ibv_alloc_buf", "IBVERBS_1.17"))(side.pd, 10000, &handle));
	expect_refused(reg_buf_mr(must(ibv_alloc_pd(side.context)), handle, memory, 64, 0), EINVAL);
	expect_refused(reg_buf_mr(side.pd, handle, memory + 8, 1 << 20, 0), EINVAL);
	assert_int_equal(
		((export_buf_fn *)symbol("ibv_export_buf_dmabuf_fd", "IBVERBS_1.18"))(handle), -1);
	expect_errno(errno, ENODATA);

	mr = must(reg_buf_mr(side.pd, handle, memory + 9000, 1000, FULL_ACCESS));
	expect_writable_at(&side, mr, (uintptr_t)memory + 9000, memory + 9000);
	expect_ok(ibv_dereg_mr(mr));

	mr = must(((reg_mr_ex_fn *)symbol("ibv_reg_mr_ex", "IBVERBS_1.15"))(
		side.pd, &(struct registration){ 64, FULL_ACCESS, WITH_ADDR | WITH_BUF,
						 .addr = memory, .buf = handle }));
	expect_writable_at(&side, mr, (uintptr_t)memory, memory);
	expect_ok(ibv_dereg_mr(mr));
	((free_buf_fn *)symbol("ibv_free_buf", "IBVERBS_1.17"))(handle);
	side_close(&side);
}

static void a_parent_domain_may_allow_unprotected_memory(void)
{
	enum {
		ALLOW_CC_UNPROTECTED_ALLOC = 1 << 2
	};
	struct ibv_parent_domain_init_attr attr = { .comp_mask = ALLOW_CC_UNPROTECTED_ALLOC };
	struct side side;

	side_open(&side, NULL);
	attr.pd = side.pd;
	expect_ok(ibv_dealloc_pd(must(ibv_alloc_parent_domain(side.context, &attr))));
	attr.comp_mask <<= 1;
	expect_refused(ibv_alloc_parent_domain(side.context, &attr), EINVAL);
}

static void extended_registration_follows_its_mask(void)
{
	reg_mr_ex_fn *reg_mr_ex = (reg_mr_ex_fn *)symbol("ibv_reg_mr_ex", "IBVERBS_1.15");
	struct registration attr = { 4096, FULL_ACCESS, WITH_ADDR, .iova = 0x10000,
				     .addr = map_pages(4096) };
	struct side side;

	side_open_looped(&side, NULL);
	expect_writable_at(&side, must(reg_mr_ex(side.pd, &attr)), (uintptr_t)attr.addr, attr.addr);
	attr.comp_mask = WITH_ADDR | WITH_IOVA;
	expect_writable_at(&side, must(reg_mr_ex(side.pd, &attr)), attr.iova, attr.addr);

	attr.comp_mask = 0;
	expect_refused(reg_mr_ex(side.pd, &attr), EINVAL);
	attr.comp_mask = WITH_ADDR | WITH_FD;
	assert_null(reg_mr_ex(side.pd, &attr));
	attr.comp_mask = WITH_ADDR | UINT64_C(1) << 40;
	assert_null(reg_mr_ex(side.pd, &attr));
}

static void post_flush(const struct side *side, uint64_t wr_id, size_t length, uint8_t type,
		       uint8_t level)
{
	struct ibv_qp_ex *qp = must(ibv_qp_to_qp_ex(side->qp));

	ibv_wr_start(qp);
	qp->wr_id = wr_id;
	qp->wr_flags = IBV_SEND_SIGNALED;
	flush_of(qp)(qp, side->remote.rkey, side->remote.buffer, length, type, level);
	expect_ok(ibv_wr_complete(qp));
}

enum refusal {
	OTHER_PLACEMENT,
	PAST_THE_END
};

static void a_flush_completes_within_its_rights(int rank)
{
	const struct side_options options = { .access = FULL_ACCESS | ACCESS_FLUSH_GLOBAL,
					      .send_ops = QP_EX_WITH_FLUSH };
	struct side side;
	struct ibv_qp_attr attr = pair_prepare(&side, &options);

	attr.qp_access_flags |= ACCESS_FLUSH_GLOBAL | ACCESS_FLUSH_PERSISTENT;
	pair_connect(&side, &attr);
	if (rank == RESPONDER)
		return;
	post_send(&side, IBV_WR_RDMA_WRITE, 1, 0, 50000);
	post_flush(&side, 2, 50000, PLACE_GLOBAL, SELECT_RANGE);
	post_flush(&side, 3, 0, PLACE_GLOBAL, SELECT_REGION);
	if (scenario_param() == OTHER_PLACEMENT)
		post_flush(&side, 4, 8, PLACE_PERSISTENT, SELECT_RANGE);
	else
		post_flush(&side, 4, side.options.size + 1, PLACE_GLOBAL, SELECT_RANGE);

	expect_success(side.send_cq, 1);
	assert_int_equal(expect_success(side.send_cq, 2).opcode, WC_FLUSH);
	assert_int_equal(expect_success(side.send_cq, 3).opcode, WC_FLUSH);
	expect_wc(side.send_cq, 4, IBV_WC_REM_ACCESS_ERR);
}

static void queries_write_exactly_the_size_they_are_given(void)
{
	struct ibv_context *context = open_device();
	struct verbs_context *verbs = must(verbs_get_ctx(context));
	_Alignas(uint64_t) uint8_t answer[1024];

	for (size_t size = 48; size <= 128; size += 8) {
		memset(answer, 0xff, sizeof(answer));
		expect_ok(verbs->query_port(context, 1, (void *)answer, size));
		expect_filled(answer + size, sizeof(answer) - size, 0xff);
	}
	expect_filled(answer + 96, 32, 0);

	memset(answer, 0xff, sizeof(answer));
	expect_ok((ibv_query_port)(context, 1, (void *)answer));
	expect_filled(answer + 48, sizeof(answer) - 48, 0xff);

	expect_ok(verbs->query_device_ex(context, NULL, (void *)answer, 1000));
	expect_filled(answer + 900, 100, 0);
	expect_filled(answer + 1000, sizeof(answer) - 1000, 0xff);
}

static void flush_and_atomic_write_are_advertised(void)
{
	const uint64_t flush_global = UINT64_C(1) << 38, atomic_write = UINT64_C(1) << 40;
	struct ibv_device_attr_ex attr;

	expect_ok(ibv_query_device_ex(open_device(), NULL, &attr));
	assert_int_equal(attr.device_cap_flags_ex,
			 attr.orig_attr.device_cap_flags | flush_global | atomic_write);
}

/* The parameter is the width. */
static void the_ports_speed_is_its_width_times_its_lanes_speed(void)
{
	static const char *const narrow[] = { "env", "SOFTVERBS_SET=active_width=2X", NULL };
	int (*query)(struct ibv_context *, uint32_t, uint64_t *);
	uint64_t speed = 0;

	if (scenario_param() == 2)
		peer_restart_under(narrow);
	query = symbol("ibv_query_port_speed", "IBVERBS_1.16");

	struct ibv_context *context = open_device();

	expect_ok(query(context, 1, &speed));
	assert_int_equal(speed, 250 * scenario_param());
	expect_errno(query(context, 2, &speed), EINVAL);
	expect_errno(query(context, 1, NULL), EINVAL);
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		SOLO(an_allocated_buffer_can_be_registered_and_used),
		SOLO(a_parent_domain_may_allow_unprotected_memory),
		SOLO(extended_registration_follows_its_mask),
		SCENARIO_WITH(a_flush_completes_within_its_rights, 2, OTHER_PLACEMENT),
		SCENARIO_WITH(a_flush_completes_within_its_rights, 2, PAST_THE_END),
		SOLO(queries_write_exactly_the_size_they_are_given),
		SOLO(flush_and_atomic_write_are_advertised),
		SOLO_WITH(the_ports_speed_is_its_width_times_its_lanes_speed, 4),
		SOLO_WITH(the_ports_speed_is_its_width_times_its_lanes_speed, 2),
	};

	return RUN_SCENARIOS(scenarios, argc, argv);
}
