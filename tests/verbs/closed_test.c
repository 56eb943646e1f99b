/* What a program does with a context, or its objects, after ibv_close_device(). */
#include <fcntl.h>
#include <malloc.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/pair.h"

#define CAUSE "[context-closed]"

/* Each of these also demands a new line in the log. */
#define expect_closed(call) (expect_errno(call, EBADF), expect_log(CAUSE))
#define expect_closed_null(call) (expect_refused(call, EBADF), expect_log(CAUSE))
#define expect_closed_minus_one(call) expect_closed((call) == -1 ? errno : 0)

/* One object of every type. */
struct objects {
	struct side rc, ud, xrc;
	struct ibv_context *context;
	struct ibv_cq_ex *cq;
	struct ibv_qp_ex *qp;
	struct ibv_srq *tag_srq;
	struct ibv_mw *mw;
	struct ibv_dm *dm;
	struct ibv_td *td;
	struct ibv_pd *parent;
};

static void open_objects(struct objects *all)
{
	struct ibv_srq_init_attr_ex tags = {
		.attr = { .max_wr = 4, .max_sge = 1 },
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_CQ |
			     IBV_SRQ_INIT_ATTR_TM,
		.srq_type = IBV_SRQT_TM,
		.tm_cap = { 4, 4 },
	};

	side_open_looped(&all->rc, &(struct side_options){ .channel = true,
							   .send_ops = IBV_QP_EX_WITH_SEND });
	side_open_looped(&all->ud, &(struct side_options){ .type = IBV_QPT_UD, .srq = true });
	side_open_looped(&all->xrc, &(struct side_options){ .type = IBV_QPT_XRC_SEND });
	all->context = all->rc.context;
	all->cq = must(ibv_create_cq_ex(all->context, &(struct ibv_cq_init_attr_ex){ .cqe = 4 }));
	all->qp = must(ibv_qp_to_qp_ex(all->rc.qp));
	tags.pd = all->rc.pd;
	tags.cq = all->rc.recv_cq;
	all->tag_srq = must(ibv_create_srq_ex(all->context, &tags));
	all->mw = must(ibv_alloc_mw(all->rc.pd, IBV_MW_TYPE_1));
	all->dm = must(ibv_alloc_dm(all->context, &(struct ibv_alloc_dm_attr){ .length = 64 }));
	all->td = must(ibv_alloc_td(all->context, &(struct ibv_td_init_attr){ 0 }));
	all->parent = must(ibv_alloc_parent_domain(
		all->context,
		&(struct ibv_parent_domain_init_attr){ .pd = all->rc.pd, .td = all->td }));
	/* Leave completions behind. */
	post_recv(&all->rc, 1, 0, 64);
	post_send(&all->rc, IBV_WR_SEND, 2, 64, 8);
	expect_success(all->rc.recv_cq, 1);
}

static void close_contexts(const struct objects *all)
{
	close_device(all->rc.context);
	close_device(all->ud.context);
	close_device(all->xrc.context);
}

static void try_queries(struct ibv_context *context)
{
	struct ibv_device_attr_ex device;
	struct ibv_async_event event;
	struct ibv_gid_entry entry;
	struct ibv_port_attr port;
	__be16 pkey;

	expect_closed(ibv_query_device(context, &device.orig_attr));
	expect_closed(ibv_query_device_ex(context, NULL, &device));
	expect_closed(ibv_query_port(context, 1, &port));
	expect_closed_minus_one(ibv_query_gid(context, 1, 0, &entry.gid));
	expect_closed(ibv_query_gid_ex(context, 1, 0, &entry, 0));
	expect_closed((int)-ibv_query_gid_table(context, &entry, 1, 0));
	expect_closed_minus_one(ibv_query_pkey(context, 1, 0, &pkey));
	expect_closed_minus_one(ibv_get_pkey_index(context, 1, 0xffff));
	expect_closed(ibv_query_rt_values_ex(context, &(struct ibv_values_ex){ 0 }));
	expect_closed_minus_one(ibv_get_async_event(context, &event));
}

static void try_creations(const struct objects *all)
{
	struct ibv_context *context = all->context;
	struct ibv_pd *pd = all->rc.pd;
	struct ibv_qp_init_attr qp = { .send_cq = all->rc.send_cq,
				       .recv_cq = all->rc.recv_cq,
				       .qp_type = IBV_QPT_RC };

	expect_closed_null(ibv_alloc_pd(context));
	expect_closed_null(ibv_import_pd(context, pd->handle));
	expect_closed_null(ibv_alloc_td(context, &(struct ibv_td_init_attr){ 0 }));
	expect_closed_null(ibv_alloc_parent_domain(
		context, &(struct ibv_parent_domain_init_attr){ .pd = pd }));
	expect_closed_null(ibv_open_xrcd(context, &(struct ibv_xrcd_init_attr){ 0 }));
	expect_closed_null(ibv_alloc_dm(context, &(struct ibv_alloc_dm_attr){ .length = 64 }));
	expect_closed_null(ibv_import_dm(context, all->dm->handle));
	expect_closed_null(ibv_create_comp_channel(context));
	expect_closed_null(ibv_create_cq(context, 1, NULL, NULL, 0));
	expect_closed_null(ibv_create_cq_ex(context, &(struct ibv_cq_init_attr_ex){ .cqe = 1 }));
	expect_closed_null(ibv_open_qp(context, &(struct ibv_qp_open_attr){ 0 }));
	expect_closed_null(ibv_reg_mr(pd, all->rc.buffer, 64, 0));
	expect_closed_null(ibv_import_mr(pd, all->rc.mr->handle));
	expect_closed_null(ibv_alloc_null_mr(pd));
	expect_closed_null(ibv_reg_dm_mr(pd, all->dm, 0, 64, IBV_ACCESS_ZERO_BASED));
	expect_closed_null(ibv_alloc_mw(pd, IBV_MW_TYPE_2));
	expect_closed_null(ibv_create_srq(pd, &(struct ibv_srq_init_attr){ .attr.max_wr = 1 }));
	expect_closed_null(ibv_create_qp(pd, &qp));
	expect_closed_null(ibv_create_ah(pd, &(struct ibv_ah_attr){ .port_num = 1 }));
}

static void try_changes(const struct objects *all)
{
	const union ibv_gid group = { .raw = { 0xff, 0x0e } };
	struct ibv_sge sge = side_sge(&all->rc, 0, 8);
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_ERR };
	struct ibv_srq_attr srq = { 0 };
	struct ibv_qp_init_attr init;
	uint32_t word = 0;

	expect_closed(ibv_modify_qp(all->rc.qp, &attr, IBV_QP_STATE));
	expect_closed(ibv_query_qp(all->xrc.xrc_qp, &attr, IBV_QP_STATE, &init));
	expect_closed(ibv_attach_mcast(all->ud.qp, &group, 0));
	expect_closed(ibv_detach_mcast(all->ud.qp, &group, 0));
	expect_closed(ibv_resize_cq(all->rc.send_cq, 512));
	expect_closed(ibv_modify_cq(all->rc.send_cq, &(struct ibv_modify_cq_attr){ 0 }));
	expect_closed(ibv_modify_srq(all->ud.srq, &srq, IBV_SRQ_LIMIT));
	expect_closed(ibv_query_srq(all->ud.srq, &srq));
	expect_closed(ibv_get_srq_num(all->xrc.srq, &word));
	expect_closed(ibv_memcpy_to_dm(all->dm, 0, &word, sizeof(word)));
	expect_closed(ibv_memcpy_from_dm(&word, all->dm, 0, sizeof(word)));
	expect_closed(ibv_advise_mr(all->rc.pd, IBV_ADVISE_MR_ADVICE_PREFETCH, 0, &sge, 1));
	expect_closed(ibv_rereg_mr(all->rc.mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, 0) ? errno
											     : 0);
}

static void try_data_path(const struct objects *all)
{
	struct ibv_sge sge = side_sge(&all->rc, 0, 8);
	struct ibv_send_wr send = side_wr(&all->rc, IBV_WR_SEND, 1, &sge, 0), *bad_send = NULL;
	struct ibv_recv_wr receive = { .sg_list = &sge, .num_sge = 1 }, *bad_receive = NULL;
	struct ibv_ops_wr sync = { .opcode = IBV_WR_TAG_SYNC }, *bad_sync;
	struct ibv_cq *cq;
	struct ibv_wc wc;
	void *cq_context;

	expect_closed(ibv_post_send(all->rc.qp, &send, &bad_send));
	assert_ptr_equal(bad_send, &send);
	expect_closed(ibv_post_recv(all->rc.qp, &receive, &bad_receive));
	assert_ptr_equal(bad_receive, &receive);
	expect_closed(ibv_post_recv(all->xrc.xrc_qp, &receive, &bad_receive));
	expect_closed(ibv_post_srq_recv(all->ud.srq, &receive, &bad_receive));
	expect_closed(ibv_post_srq_ops(all->tag_srq, &sync, &bad_sync));
	expect_closed(ibv_bind_mw(all->rc.qp, all->mw, &(struct ibv_mw_bind){ 0 }));
	ibv_wr_start(all->qp);
	for (int i = 0; i < 10; i++) {
		ibv_wr_send(all->qp);
		ibv_wr_set_inline_data(all->qp, &wc, 8);
	}
	expect_closed(ibv_wr_complete(all->qp));
	expect_closed(-ibv_poll_cq(all->rc.send_cq, 1, &wc));
	expect_closed(-ibv_poll_cq(all->rc.recv_cq, 1, &wc));
	expect_closed(ibv_start_poll(all->cq, &(struct ibv_poll_cq_attr){ 0 }));
	expect_closed(ibv_req_notify_cq(all->rc.send_cq, 0));
	expect_closed(ibv_req_notify_cq(all->ud.send_cq, 0));
	expect_closed_minus_one(ibv_get_cq_event(all->rc.channel, &cq, &cq_context));
	ibv_ack_cq_events(all->rc.send_cq, 1);
}

static void try_destructions(const struct objects *all)
{
	expect_closed(ibv_destroy_ah(all->ud.ah));
	expect_closed(ibv_destroy_qp(all->rc.qp));
	expect_closed(ibv_destroy_qp(all->xrc.xrc_qp));
	expect_closed(ibv_dealloc_mw(all->mw));
	expect_closed(ibv_destroy_srq(all->ud.srq));
	expect_closed(ibv_dereg_mr(all->rc.mr));
	expect_closed(ibv_destroy_cq(all->rc.send_cq));
	expect_closed(ibv_destroy_cq(ibv_cq_ex_to_cq(all->cq)));
	expect_closed(ibv_destroy_comp_channel(all->rc.channel));
	expect_closed(ibv_free_dm(all->dm));
	expect_closed(ibv_close_xrcd(all->xrc.xrcd));
	expect_closed(ibv_dealloc_pd(all->parent));
	expect_closed(ibv_dealloc_td(all->td));
	expect_closed(ibv_dealloc_pd(all->rc.pd));
	expect_closed_minus_one(ibv_close_device(all->context));
}

static void try_everything(const struct objects *all)
{
	try_queries(all->context);
	try_creations(all);
	try_changes(all);
	try_data_path(all);
	try_destructions(all);
}

/* The second round has new objects where freed memory would have been, and a running engine. */
static void every_verb_is_refused_with_its_cause(void)
{
	struct objects all;
	struct side fresh;

	open_objects(&all);
	close_contexts(&all);
	try_everything(&all);
	side_open_looped(&fresh, NULL);
	try_everything(&all);
	expect_loop_works(&fresh);
	ibv_unimport_dm(all.dm);
}

static void a_forked_child_is_refused_too(void)
{
	bool parent_closes = scenario_param();
	struct objects all;
	int status;

	open_objects(&all);
	if (parent_closes)
		close_contexts(&all);

	pid_t child = fork();

	if (!child) {
		if (!parent_closes)
			close_contexts(&all);
		try_everything(&all);
		_exit(0);
	}
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
	if (!parent_closes)
		expect_loop_works(&all.ud);
	ibv_unimport_dm(all.dm);
}

static void an_open_context_refuses_the_objects_of_a_closed_one(void)
{
	struct ibv_qp_init_attr init = { .qp_type = IBV_QPT_RC };
	struct ibv_send_wr *bad;
	struct objects all;
	struct side ud, rc;

	open_objects(&all);
	close_contexts(&all);
	side_open_looped(&ud, &(struct side_options){ .type = IBV_QPT_UD });
	side_open_looped(&rc, NULL);

	struct ibv_sge sge = side_sge(&ud, 0, 8);
	struct ibv_send_wr wr = side_wr(&ud, IBV_WR_SEND, 1, &sge, 0);
	struct ibv_mw *mw = must(ibv_alloc_mw(rc.pd, IBV_MW_TYPE_1));

	wr.wr.ud.ah = all.ud.ah;
	expect_closed(ibv_post_send(ud.qp, &wr, &bad));
	expect_closed(ibv_bind_mw(rc.qp, all.mw, &(struct ibv_mw_bind){ 0 }));
	expect_closed(ibv_bind_mw(all.rc.qp, mw, &(struct ibv_mw_bind){ 0 }));
	init.send_cq = init.recv_cq = all.rc.send_cq;
	expect_refused(ibv_create_qp(rc.pd, &init), ENOENT);
	expect_refused(ibv_create_cq(rc.context, 1, NULL, all.rc.channel, 0), EINVAL);
	expect_refused(ibv_reg_dm_mr(rc.pd, all.dm, 0, 64, IBV_ACCESS_ZERO_BASED), ENOENT);
	expect_loop_works(&ud);
	expect_loop_works(&rc);
	ibv_unimport_dm(all.dm);
}

/* libibverbs asks the kernel nothing for this. */
static void a_channel_without_cqs_can_still_be_destroyed(void)
{
	struct ibv_context *context = open_device();
	struct ibv_comp_channel *channel = must(ibv_create_comp_channel(context));

	expect_ok(ibv_destroy_cq(must(ibv_create_cq(context, 1, NULL, channel, 0))));
	close_device(context);
	expect_ok(ibv_destroy_comp_channel(channel));
}

static void a_second_close_spares_the_next_context(void)
{
	struct ibv_context *first = open_device();
	struct side side;

	close_device(first);
	side_open_looped(&side, NULL);
	expect_closed_minus_one(ibv_close_device(first));
	assert_int_equal(fcntl(side.context->cmd_fd, F_GETFD), FD_CLOEXEC);
	expect_loop_works(&side);
}

static void closing_an_import_refuses_only_its_own_views(void)
{
	struct side side;

	side_open_looped(&side, NULL);

	struct ibv_context *import = must(ibv_import_device(dup(side.context->cmd_fd)));
	struct ibv_pd *pd = must(ibv_import_pd(import, side.pd->handle));

	expect_ok(ibv_close_device(import));
	expect_closed(ibv_dealloc_pd(pd));
	expect_closed_minus_one(ibv_close_device(import));
	ibv_unimport_pd(pd);
	expect_loop_works(&side);
}

static size_t heap_after_openings(struct ibv_device *device, int count)
{
	for (int i = 0; i < count; i++)
		expect_ok(ibv_close_device(must(ibv_open_device(device))));
	return mallinfo2().uordblks;
}

static void orderly_closes_take_bounded_memory(void)
{
	struct ibv_device *device = open_device()->device;
	size_t before = heap_after_openings(device, 300);

	assert_true(heap_after_openings(device, 1000) <= before + 64 * 1024);
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		SOLO(every_verb_is_refused_with_its_cause),
		SOLO_WITH(a_forked_child_is_refused_too, false),
		SOLO_WITH(a_forked_child_is_refused_too, true),
		SOLO(an_open_context_refuses_the_objects_of_a_closed_one),
		SOLO(a_channel_without_cqs_can_still_be_destroyed),
		SOLO(a_second_close_spares_the_next_context),
		SOLO(closing_an_import_refuses_only_its_own_views),
		SOLO(orderly_closes_take_bounded_memory),
	};

	return RUN_SCENARIOS(scenarios, argc, argv);
}
