#include "tap/failable.h"

#include <string.h>

#include "base/compiler.h"

/* clang-format off */
#define CALL(call) { .name = #call }
#define TWIN(call, of) { .name = #call, .base = #of }
#define DATA(call) { .name = #call, .moves_data = true }
#define CLEAN_UP(call) { .name = #call, .cleans_up = true }

const struct sv_failable sv_failables[] = {
	{ .name = "ibv_get_device_list", .is_common = true }, CALL(ibv_open_device), CALL(ibv_import_device),
	CLEAN_UP(ibv_close_device), CALL(ibv_query_device),
	TWIN(ibv_query_device_ex, ibv_query_device), CALL(ibv_query_port), CALL(ibv_query_gid),
	TWIN(ibv_query_gid_ex, ibv_query_gid), CALL(ibv_query_gid_table), CALL(ibv_query_pkey),
	CALL(ibv_query_port_speed), DATA(ibv_query_rt_values_ex), CLEAN_UP(ibv_get_async_event),

	CALL(ibv_alloc_pd), CLEAN_UP(ibv_dealloc_pd), CALL(ibv_import_pd),
	CALL(ibv_alloc_parent_domain), CALL(ibv_alloc_td), CLEAN_UP(ibv_dealloc_td),
	CALL(ibv_open_xrcd), CLEAN_UP(ibv_close_xrcd),

	CALL(ibv_reg_mr), TWIN(ibv_reg_mr_ex, ibv_reg_mr), TWIN(ibv_reg_buf_mr, ibv_reg_mr),
	CALL(ibv_rereg_mr), CLEAN_UP(ibv_dereg_mr), CALL(ibv_import_mr), CALL(ibv_alloc_null_mr),
	CALL(ibv_advise_mr), CALL(ibv_alloc_mw), CLEAN_UP(ibv_dealloc_mw), DATA(ibv_bind_mw),
	CALL(ibv_alloc_buf), CALL(ibv_alloc_dm), CLEAN_UP(ibv_free_dm), CALL(ibv_import_dm),
	CALL(ibv_reg_dm_mr), DATA(ibv_memcpy_to_dm), DATA(ibv_memcpy_from_dm),

	CALL(ibv_create_comp_channel), CLEAN_UP(ibv_destroy_comp_channel), CALL(ibv_create_cq),
	TWIN(ibv_create_cq_ex, ibv_create_cq), CALL(ibv_resize_cq), CLEAN_UP(ibv_destroy_cq),
	CLEAN_UP(ibv_req_notify_cq), CLEAN_UP(ibv_get_cq_event), CLEAN_UP(ibv_poll_cq),
	{ "ibv_start_poll", "ibv_poll_cq", true, true, false }, CALL(ibv_modify_cq),

	CALL(ibv_create_srq), TWIN(ibv_create_srq_ex, ibv_create_srq), CALL(ibv_modify_srq),
	CALL(ibv_query_srq), CALL(ibv_get_srq_num), CLEAN_UP(ibv_destroy_srq),
	DATA(ibv_post_srq_recv), DATA(ibv_post_srq_ops),

	CALL(ibv_create_qp), TWIN(ibv_create_qp_ex, ibv_create_qp), CALL(ibv_open_qp),
	CALL(ibv_modify_qp), CALL(ibv_query_qp), CLEAN_UP(ibv_destroy_qp), DATA(ibv_post_send),
	{ "ibv_wr_complete", "ibv_post_send", false, true, false }, DATA(ibv_post_recv),

	CALL(ibv_create_ah), DATA(ibv_init_ah_from_wc), CLEAN_UP(ibv_destroy_ah),
	CALL(ibv_attach_mcast), CLEAN_UP(ibv_detach_mcast),

	CALL(rdma_create_event_channel), CALL(rdma_create_id), CLEAN_UP(rdma_destroy_id),
	CALL(rdma_bind_addr), CALL(rdma_resolve_addr), CALL(rdma_resolve_route), CALL(rdma_listen),
	CALL(rdma_connect), CALL(rdma_accept), CLEAN_UP(rdma_reject), CLEAN_UP(rdma_disconnect),
	CALL(rdma_init_qp_attr), CLEAN_UP(rdma_get_cm_event), CALL(rdma_set_option),
	CALL(rdma_notify), CALL(rdma_join_multicast), CLEAN_UP(rdma_leave_multicast),
	CALL(rdma_migrate_id),
};
/* clang-format on */

const size_t sv_failable_count = SV_COUNT_OF(sv_failables);

const struct sv_failable *sv_failable_find(const char *name)
{
	for (size_t i = 0; i < sv_failable_count; i++)
		if (strcmp(name, sv_failables[i].name) == 0)
			return &sv_failables[i];
	return NULL;
}

bool sv_failable_covers(const struct sv_failable *named, const struct sv_failable *made)
{
	return named == made || (made->base && strcmp(made->base, named->name) == 0);
}
