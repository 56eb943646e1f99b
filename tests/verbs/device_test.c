/* The device, its port and its objects: queries, limits, lifetimes, handles and import. */
#include <fcntl.h>
#include <unistd.h>

#include "support/pair.h"

static void the_device_list_is_stable(void)
{
	int count = 0;
	struct ibv_device **first = must(ibv_get_device_list(&count));
	struct ibv_device **second = must(ibv_get_device_list(NULL));

	assert_int_equal(count, 1);
	assert_null(first[1]);
	assert_ptr_equal(first[0], second[0]);
	assert_string_equal(ibv_get_device_name(first[0]), "soft0");
	assert_int_equal(first[0]->node_type, IBV_NODE_CA);
	assert_int_equal(first[0]->transport_type, IBV_TRANSPORT_IB);
	assert_int_not_equal(ibv_get_device_guid(first[0]), 0);
	ibv_free_device_list(first);
	ibv_free_device_list(second);
}

static void the_limits_are_as_generous_as_hardware(void)
{
	struct ibv_context *context = open_device();
	struct ibv_device_attr_ex extended;
	struct ibv_device_attr attr;

	expect_ok(ibv_query_device(context, &attr));
	assert_int_equal(attr.node_guid, ibv_get_device_guid(context->device));
	assert_int_not_equal(attr.sys_image_guid, 0);
	assert_int_not_equal(attr.vendor_id, 0);
	assert_true(attr.max_qp >= 16000);
	assert_true(attr.max_qp_wr >= 32000);
	assert_true(attr.max_cqe >= 4000000);
	assert_true(attr.max_sge >= 30);
	assert_in_range(attr.max_qp_rd_atom, 16, 254);
	assert_true(attr.max_qp_rd_atom <= attr.max_qp_init_rd_atom);
	assert_int_not_equal(attr.atomic_cap, IBV_ATOMIC_NONE);
	assert_int_equal(attr.phys_port_cnt, 1);
	assert_true(context->num_comp_vectors >= 1);

	expect_ok(ibv_query_device_ex(context, NULL, &extended));
	assert_int_equal(extended.orig_attr.max_qp, attr.max_qp);
	assert_int_equal((uint32_t)extended.device_cap_flags_ex, attr.device_cap_flags);
	assert_int_equal(extended.raw_packet_caps, 0);
	assert_false(attr.device_cap_flags & IBV_DEVICE_MANAGED_FLOW_STEERING);
}

static void the_port_is_an_active_roce_port(void)
{
	struct ibv_context *context = open_device();
	struct ibv_port_attr port;
	__be16 pkey;

	expect_ok(ibv_query_port(context, 1, &port));
	assert_int_equal(port.state, IBV_PORT_ACTIVE);
	assert_int_equal(port.link_layer, IBV_LINK_LAYER_ETHERNET);
	assert_int_equal(port.active_mtu, IBV_MTU_4096);
	assert_int_equal(port.lid, 0);
	assert_true(port.max_msg_sz >= 1U << 30);
	assert_true(port.flags & IBV_QPF_GRH_REQUIRED);
	expect_errno(ibv_query_port(context, 0, &port), EINVAL);
	expect_errno(ibv_query_port(context, 2, &port), EINVAL);

	expect_ok(ibv_query_pkey(context, 1, 0, &pkey));
	assert_int_equal(pkey, 0xffff);
	assert_int_equal(ibv_get_pkey_index(context, 1, pkey), 0);
	assert_int_equal(ibv_get_pkey_index(context, 1, 0x1234), -1);
	assert_int_equal(ibv_query_pkey(context, 1, UINT16_MAX, &pkey), -1);
	assert_int_equal(ibv_query_pkey(context, 1, -1, &pkey), -1);
}

static void the_gid_queries_agree(void)
{
	static const union ibv_gid loopback = { .raw = { [10] = 0xff, 0xff, 127, 0, 0, 1 } };
	struct ibv_context *context = open_device();
	struct ibv_gid_entry table[256], entry;
	struct ibv_port_attr port;
	union ibv_gid gid;
	ssize_t count = ibv_query_gid_table(context, table, COUNT_OF(table), 0);

	expect_ok(ibv_query_port(context, 1, &port));
	assert_in_range(count, 1, port.gid_tbl_len - 1);
	assert_memory_equal(&table[0].gid, &loopback, sizeof(loopback));
	for (ssize_t i = 0; i < count; i++) {
		expect_ok(ibv_query_gid(context, 1, (int)table[i].gid_index, &gid));
		expect_ok(ibv_query_gid_ex(context, 1, table[i].gid_index, &entry, 0));
		assert_memory_equal(&entry, &table[i], sizeof(entry));
		assert_memory_equal(&entry.gid, &gid, sizeof(gid));
		assert_int_equal(entry.gid_type, IBV_GID_TYPE_ROCE_V2);
		assert_int_not_equal(entry.ndev_ifindex, 0);
	}

	expect_errno(ibv_query_gid_ex(context, 1, (uint32_t)port.gid_tbl_len - 1, &entry, 0),
		     ENODATA);
	expect_ok(ibv_query_gid(context, 1, port.gid_tbl_len - 1, &gid));
	expect_filled(&gid, sizeof(gid), 0);
	expect_errno(ibv_query_gid_ex(context, 1, (uint32_t)port.gid_tbl_len, &entry, 0), EINVAL);
	expect_errno(ibv_query_gid_ex(context, 2, 0, &entry, 0), EINVAL);
	expect_errno(ibv_query_gid_ex(context, 1, 0, &entry, 1), EINVAL);
	assert_int_equal(ibv_query_gid(context, 1, -1, &gid), -1);
	assert_true(ibv_query_gid_table(context, table, (size_t)count - 1, 0) < 0);
}

static void each_context_has_descriptors_of_its_own(void)
{
	struct ibv_context *first = open_device();
	struct ibv_context *second = open_device();
	int command = second->cmd_fd;
	int events = second->async_fd;

	assert_int_not_equal(first->cmd_fd, command);
	assert_int_not_equal(first->async_fd, events);
	assert_int_equal(fcntl(command, F_GETFD), FD_CLOEXEC);
	assert_int_equal(fcntl(events, F_GETFD), FD_CLOEXEC);
	close_device(second);
	assert_int_equal(fcntl(command, F_GETFD), -1);
	assert_int_equal(fcntl(events, F_GETFD), -1);
}

#define expect_cap_limit(side, init, field, limit)                                 \
	do {                                                                       \
		struct ibv_qp_init_attr asked = (init);                            \
		asked.cap.field = (uint32_t)(limit) + 1;                           \
		expect_refused(ibv_create_qp((side).pd, &asked), EINVAL);          \
		expect_log(#field);                                                \
		asked.cap.field = (uint32_t)(limit);                               \
		expect_ok(ibv_destroy_qp(must(ibv_create_qp((side).pd, &asked)))); \
		assert_true(asked.cap.field >= (uint32_t)(limit));                 \
	} while (0)

static void a_qp_may_be_as_large_as_advertised_and_no_larger(void)
{
	struct ibv_qp_init_attr init = { .qp_type = IBV_QPT_RC, .cap = { 1, 1, 1, 1, 0 } };
	struct ibv_device_attr device;
	struct side side;

	side_open(&side, NULL);
	expect_ok(ibv_query_device(side.context, &device));
	init.send_cq = init.recv_cq = side.send_cq;

	expect_cap_limit(side, init, max_send_wr, device.max_qp_wr);
	expect_cap_limit(side, init, max_recv_wr, device.max_qp_wr);
	expect_cap_limit(side, init, max_send_sge, device.max_sge);
	expect_cap_limit(side, init, max_recv_sge, device.max_sge);
	init.cap.max_inline_data = 512;
	must(ibv_create_qp(side.pd, &init));
	init.cap.max_inline_data = UINT32_MAX;
	expect_refused(ibv_create_qp(side.pd, &init), EINVAL);
}

static void cqs_and_srqs_may_be_as_large_as_advertised_and_no_larger(void)
{
	struct ibv_context *context = open_device();
	struct ibv_pd *pd = must(ibv_alloc_pd(context));
	struct ibv_srq_init_attr init = { 0 };
	struct ibv_device_attr device;

	expect_ok(ibv_query_device(context, &device));
	expect_refused(ibv_create_cq(context, 0, NULL, NULL, 0), EINVAL);
	expect_refused(ibv_create_cq(context, -1, NULL, NULL, 0), EINVAL);
	expect_refused(ibv_create_cq(context, device.max_cqe + 1, NULL, NULL, 0), EINVAL);
	expect_refused(ibv_create_cq(context, 1, NULL, NULL, -1), EINVAL);
	expect_refused(ibv_create_cq(context, 1, NULL, NULL, context->num_comp_vectors), EINVAL);
	assert_true(must(ibv_create_cq(context, device.max_cqe, NULL, NULL, 0))->cqe >=
		    device.max_cqe);

	init.attr = (struct ibv_srq_attr){ (uint32_t)device.max_srq_wr + 1, 1, 0 };
	expect_refused(ibv_create_srq(pd, &init), EINVAL);
	init.attr = (struct ibv_srq_attr){ 1, (uint32_t)device.max_srq_sge + 1, 0 };
	expect_refused(ibv_create_srq(pd, &init), EINVAL);
	init.attr = (struct ibv_srq_attr){ (uint32_t)device.max_srq_wr,
					   (uint32_t)device.max_srq_sge, 0 };
	must(ibv_create_srq(pd, &init));
}

static void a_qp_needs_its_parts_from_one_context(void)
{
	struct ibv_qp_init_attr init = { .qp_type = IBV_QPT_RC, .cap = { 1, 1, 1, 1, 0 } };
	struct side side, foreign;

	side_open(&side, NULL);
	side_open(&foreign, NULL);

	init.send_cq = side.send_cq;
	expect_refused(ibv_create_qp(side.pd, &init), EINVAL);
	init.recv_cq = foreign.recv_cq;
	assert_null(ibv_create_qp(side.pd, &init));
	init.recv_cq = side.recv_cq;
	init.send_cq = NULL;
	expect_refused(ibv_create_qp(side.pd, &init), EINVAL);
	side_close(&foreign);
	side_close(&side);
}

static void an_object_in_use_cannot_be_destroyed(void)
{
	struct side side;

	side_open_looped(&side, &(struct side_options){
					.type = scenario_param(), .srq = true, .channel = true });

	expect_errno(ibv_dealloc_pd(side.pd), EBUSY);
	expect_log("pd");
	expect_errno(ibv_destroy_cq(side.send_cq), EBUSY);
	expect_errno(ibv_destroy_cq(side.recv_cq), EBUSY);
	expect_errno(ibv_destroy_comp_channel(side.channel), EBUSY);
	if (side.xrcd)
		expect_errno(ibv_close_xrcd(side.xrcd), EBUSY);
	else
		expect_errno(ibv_destroy_srq(side.srq), EBUSY);

	expect_loop_works(&side);
	side_close(&side);
}

static void each_kind_of_object_holds_its_pd(void)
{
	struct ibv_srq_init_attr srq_init = { .attr = { 1, 1, 0 } };
	struct ibv_ah_attr ah_attr;
	struct side side;
	struct ibv_pd *pd;
	void *object;

	side_open_looped(&side, NULL);
	ah_attr = side_attr(&side).ah_attr;
	pd = must(ibv_alloc_pd(side.context));

	object = must(ibv_create_ah(pd, &ah_attr));
	expect_errno(ibv_dealloc_pd(pd), EBUSY);
	expect_ok(ibv_destroy_ah(object));
	object = must(ibv_reg_mr(pd, side.buffer, 1, 0));
	expect_errno(ibv_dealloc_pd(pd), EBUSY);
	expect_ok(ibv_dereg_mr(object));
	object = must(ibv_alloc_mw(pd, IBV_MW_TYPE_1));
	expect_errno(ibv_dealloc_pd(pd), EBUSY);
	expect_ok(ibv_dealloc_mw(object));
	object = must(ibv_create_srq(pd, &srq_init));
	expect_errno(ibv_dealloc_pd(pd), EBUSY);
	expect_ok(ibv_destroy_srq(object));
	expect_ok(ibv_dealloc_pd(pd));
}

#define with_wrong_handle(object, check)      \
	do {                                  \
		(object)->handle ^= 0xbad000; \
		check;                        \
		(object)->handle ^= 0xbad000; \
	} while (0)

static void a_wrong_handle_names_no_object(void)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_ERR };
	struct ibv_srq_attr srq_attr;
	struct side side;

	side_open_looped(&side, &(struct side_options){ .type = IBV_QPT_UD, .srq = true });

	with_wrong_handle(side.qp, expect_errno(ibv_destroy_qp(side.qp), ENOENT));
	with_wrong_handle(side.ah, expect_errno(ibv_destroy_ah(side.ah), ENOENT));
	with_wrong_handle(side.mr, expect_errno(ibv_dereg_mr(side.mr), ENOENT));
	with_wrong_handle(side.srq, expect_errno(ibv_destroy_srq(side.srq), ENOENT));
	with_wrong_handle(side.send_cq, expect_errno(ibv_destroy_cq(side.send_cq), ENOENT));
	with_wrong_handle(side.pd, expect_errno(ibv_dealloc_pd(side.pd), ENOENT));
	with_wrong_handle(side.qp,
			  assert_int_not_equal(ibv_modify_qp(side.qp, &attr, IBV_QP_STATE), 0));
	with_wrong_handle(side.srq, assert_int_not_equal(ibv_query_srq(side.srq, &srq_attr), 0));
	with_wrong_handle(side.pd, assert_null(ibv_reg_mr(side.pd, side.buffer, 1, 0)));

	expect_loop_works(&side);
	side_close(&side);
}

static void closing_a_context_takes_its_qps_off_the_air(int rank)
{
	struct side side, lasting;
	struct ibv_qp_attr attr = pair_prepare(&side, NULL);

	attr.timeout = HASTY_TIMEOUT;
	pair_connect(&side, &attr);
	side_open_connected(&lasting, NULL);
	if (rank == RESPONDER)
		close_device(side.context);
	barrier();
	if (rank == REQUESTER) {
		post_send(&side, IBV_WR_RDMA_WRITE, 1, 0, 8);
		expect_wc(side.send_cq, 1, IBV_WC_RETRY_EXC_ERR);
	}
	expect_send_works(&lasting, 100);
}

static void the_device_can_be_closed_and_opened_again(int rank)
{
	for (uint32_t round = 0; round < 5; round++) {
		struct side side;

		side_open_connected(&side, NULL);
		expect_send_works(&side, 100 + round);
		if (rank == REQUESTER || round % 2)
			side_close(&side);
	}
}

static void imported_objects_are_the_originals(void)
{
	struct ibv_context *context;
	struct side side, imported;

	side_open_looped(&side, NULL);
	imported = side;
	context = must(ibv_import_device(dup(side.context->cmd_fd)));
	imported.pd = must(ibv_import_pd(context, side.pd->handle));
	imported.mr = must(ibv_import_mr(imported.pd, side.mr->handle));
	assert_ptr_equal(imported.pd->context, context);
	assert_int_equal(imported.mr->lkey, side.mr->lkey);
	assert_int_equal(imported.mr->length, side.mr->length);
	assert_null(imported.mr->addr);
	assert_null(ibv_import_mr(imported.pd, side.mr->handle ^ 0xbad000));
	assert_null(ibv_import_device(STDERR_FILENO));

	ibv_unimport_mr(imported.mr);
	expect_loop_works(&side);
	imported.mr = must(ibv_reg_mr(imported.pd, side.buffer, 4096, FULL_ACCESS));
	expect_loop_works(&imported);

	expect_ok(ibv_dereg_mr(imported.mr));
	ibv_unimport_pd(imported.pd);
	expect_ok(ibv_close_device(context));
	expect_loop_works(&side);
	side_close(&side);
}

static void destroying_an_import_destroys_the_original(void)
{
	struct ibv_context *original = open_device();
	struct ibv_context *context = must(ibv_import_device(dup(original->cmd_fd)));
	struct ibv_pd *pd = must(ibv_alloc_pd(original));

	assert_null(ibv_import_pd(open_device(), pd->handle));
	expect_ok(ibv_dealloc_pd(must(ibv_import_pd(context, pd->handle))));

	assert_null(ibv_import_pd(context, pd->handle));
	expect_errno(ibv_dealloc_pd(pd), ENOENT);
	ibv_unimport_pd(pd);
	expect_ok(ibv_close_device(context));
}

static void what_is_out_of_scope_says_so(void)
{
	struct ibv_qp_init_attr raw = { .qp_type = IBV_QPT_RAW_PACKET, .cap = { 1, 1, 1, 1, 0 } };
	struct ibv_flow_attr flow = { .size = sizeof(flow), .port = 1 };
	struct ibv_wq_init_attr wq = { .wq_type = IBV_WQT_RQ, .max_wr = 1, .max_sge = 1 };
	struct side side;

	side_open_looped(&side, &(struct side_options){ .type = IBV_QPT_UD });
	raw.send_cq = raw.recv_cq = wq.cq = side.send_cq;
	wq.pd = side.pd;

	expect_refused(ibv_create_qp(side.pd, &raw), EOPNOTSUPP);
	expect_refused(ibv_create_flow(side.qp, &flow), EOPNOTSUPP);
	expect_refused(ibv_create_wq(side.context, &wq), EOPNOTSUPP);
	expect_refused(ibv_reg_dmabuf_mr(side.pd, 0, 4096, 0, STDERR_FILENO, 0), EOPNOTSUPP);
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		SOLO(the_device_list_is_stable),
		SOLO(the_limits_are_as_generous_as_hardware),
		SOLO(the_port_is_an_active_roce_port),
		SOLO(the_gid_queries_agree),
		SOLO(each_context_has_descriptors_of_its_own),
		SOLO(a_qp_may_be_as_large_as_advertised_and_no_larger),
		SOLO(cqs_and_srqs_may_be_as_large_as_advertised_and_no_larger),
		SOLO(a_qp_needs_its_parts_from_one_context),
		SOLO_WITH(an_object_in_use_cannot_be_destroyed, IBV_QPT_RC),
		SOLO_WITH(an_object_in_use_cannot_be_destroyed, IBV_QPT_XRC_SEND),
		SOLO(each_kind_of_object_holds_its_pd),
		SOLO(a_wrong_handle_names_no_object),
		SCENARIO(closing_a_context_takes_its_qps_off_the_air, 2),
		SCENARIO(the_device_can_be_closed_and_opened_again, 2),
		SOLO(imported_objects_are_the_originals),
		SOLO(destroying_an_import_destroys_the_original),
		SOLO(what_is_out_of_scope_says_so),
	};

	return RUN_SCENARIOS(scenarios, argc, argv);
}
