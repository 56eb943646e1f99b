/* The quirks of contents, grants and identity: each shows when it is on, and not when it is off. */
#include <linux/capability.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "support/pair.h"

static struct ibv_device_attr query_device(const struct side *side)
{
	struct ibv_device_attr attr;

	expect_ok(ibv_query_device(side->context, &attr));
	return attr;
}

static struct ibv_qp_cap grant(const struct side *side)
{
	struct ibv_qp_init_attr init = { .send_cq = side->send_cq,
					 .recv_cq = side->recv_cq,
					 .qp_type = IBV_QPT_RC,
					 .cap = { 5, 5, 1, 1, 0 } };

	expect_ok(ibv_destroy_qp(must(ibv_create_qp(side->pd, &init))));
	return init.cap;
}

static bool an_old_completion_raises_an_event(struct side *side)
{
	post_recv(side, 1, 0, 64);
	qp_move(side->qp, IBV_QPS_ERR);
	for (int i = 0; i < 16; i++)
		expect_ok(ibv_req_notify_cq(side->recv_cq, 0));
	return becomes_readable(side->channel->fd, 0);
}

static bool a_flush_has_a_length(struct side *side)
{
	post_recv(side, 1, 0, 64);
	qp_move(side->qp, IBV_QPS_ERR);
	return next_wc(side->recv_cq).byte_len > 64;
}

static bool a_write_has_an_immediate(struct side *side)
{
	post_send(side, IBV_WR_RDMA_WRITE, 1, 0, 8);
	return expect_success(side->send_cq, 1).imm_data;
}

static bool a_grh_begins_with_garbage(struct side *side)
{
	side_close(side);
	side_open_looped(side, &(struct side_options){ .type = IBV_QPT_UD });
	post_recv(side, 1, 4096, 128);
	post_send(side, IBV_WR_SEND, 2, 0, 8);
	expect_success(side->recv_cq, 1);
	return load_word(side->buffer + 4096);
}

static bool device_memory_is_dirty(struct side *side)
{
	struct ibv_dm *memory =
		must(ibv_alloc_dm(side->context, &(struct ibv_alloc_dm_attr){ .length = 64 }));
	uint64_t word;

	expect_ok(ibv_memcpy_from_dm(&word, memory, 0, sizeof(word)));
	expect_ok(ibv_free_dm(memory));
	return word;
}

static bool a_completion_outlives_its_qp(struct side *side)
{
	struct ibv_wc wc;

	post_recv(side, 1, 0, 64);
	qp_move(side->qp, IBV_QPS_ERR);
	side_renew_qp(side);
	return ibv_poll_cq(side->recv_cq, 1, &wc) == 1;
}

static bool depths_are_exact(struct side *side)
{
	return grant(side).max_send_wr == 5;
}

static bool no_inline_data_is_granted(struct side *side)
{
	return grant(side).max_inline_data == 0;
}

static bool few_reads_are_offered(struct side *side)
{
	return query_device(side).max_qp_rd_atom == 16;
}

static bool registering_is_limited(struct side *side)
{
	enum {
		SIZE = 16 << 20
	};

	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct none[2] = { 0 };

	assert_int_equal(syscall(SYS_capset, &header, none), 0);
	assert_int_equal(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ 65536, 65536 }), 0);
	return !ibv_reg_mr(side->pd, map_pages(SIZE), SIZE, IBV_ACCESS_LOCAL_WRITE);
}

static bool atomics_are_missing(struct side *side)
{
	return query_device(side).atomic_cap == IBV_ATOMIC_NONE;
}

static bool long_inline_data_is_refused(struct side *side)
{
	struct ibv_qp_init_attr init = { .send_cq = side->send_cq,
					 .recv_cq = side->recv_cq,
					 .qp_type = IBV_QPT_RC,
					 .cap = { 1, 1, 1, 1, 220 } };
	struct ibv_qp *qp = ibv_create_qp(side->pd, &init);

	if (qp)
		expect_ok(ibv_destroy_qp(qp));
	return !qp;
}

static bool atomics_are_the_devices_own(struct side *side)
{
	return query_device(side).atomic_cap == IBV_ATOMIC_HCA;
}

static bool keys_differ(struct side *side)
{
	expect_loop_works(side);
	return side->mr->lkey != side->mr->rkey;
}

static bool gid_0_is_link_local(struct side *side)
{
	return side->local.gid.raw[0] == 0xfe;
}

static bool the_mtu_is_small(struct side *side)
{
	struct ibv_port_attr port;

	expect_ok(ibv_query_port(side->context, 1, &port));
	return port.active_mtu == IBV_MTU_1024;
}

static bool a_wild_rate_is_refused(struct side *side)
{
	struct ibv_ah_attr address = side_attr(side).ah_attr;

	address.static_rate = 99;
	return !ibv_create_ah(side->pd, &address);
}

static const struct {
	const char *name;
	bool (*shows)(struct side *side);
} quirks[] = {
	{ "extra-event", an_old_completion_raises_an_event },
	{ "failed-wc-garbage", a_flush_has_a_length },
	{ "unused-wc-garbage", a_write_has_an_immediate },
	{ "grh-garbage", a_grh_begins_with_garbage },
	{ "device-memory-garbage", device_memory_is_dirty },
	{ "stale-completions", a_completion_outlives_its_qp },
	{ "exact-depths", depths_are_exact },
	{ "exact-sges", no_inline_data_is_granted },
	{ "small-limits", few_reads_are_offered },
	{ "memlock", registering_is_limited },
	{ "bare-device", atomics_are_missing },
	{ "bare-device", long_inline_data_is_refused },
	{ "atomic-hca", atomics_are_the_devices_own },
	{ "distinct-keys", keys_differ },
	{ "link-local-gid", gid_0_is_link_local },
	{ "small-mtu", the_mtu_is_small },
	{ "checked-fields", a_wild_rate_is_refused },
};

enum {
	ON,
	OFF,
	SPARED
};

static void only_the_quirk_shows_it(int rank)
{
	const char *name = quirks[scenario_param()].name;
	char rule[128];
	struct side side;

	(void)snprintf(rule, sizeof(rule), "%s:in=%s", name,
		       rank == SPARED ? program_invocation_short_name : "another");
	assert_int_equal(setenv("SOFTVERBS_ALLOW", rule, 1), 0);
	assert_int_equal(setenv("SOFTVERBS_STRICT", rank == OFF ? "0" : name, 1), 0);
	assert_int_equal(setenv("SOFTVERBS_SEED", "1", 1), 0);
	side_open_looped(&side, &(struct side_options){ .channel = true, .without_inline = true });
	assert_int_equal(quirks[scenario_param()].shows(&side), rank == ON);
}

int main(int argc, char **argv)
{
	struct scenario scenarios[COUNT_OF(quirks)];

	for (size_t i = 0; i < COUNT_OF(quirks); i++)
		scenarios[i] = (struct scenario){ .name = quirks[i].name,
						  .play = only_the_quirk_shows_it,
						  .peers = 3,
						  .param = (int)i };
	return RUN_SCENARIOS(scenarios, argc, argv);
}
