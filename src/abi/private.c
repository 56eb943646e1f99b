/*
 * The private names that vendor libraries import from libibverbs when they load.
 *
 * perftest, pyverbs, UCX and libfabric link libmlx5 and libefa. Those find none of their devices
 * here, so they only register themselves and log. Every stub ignores its arguments, which is why
 * one body can stand for many signatures.
 */
#include <errno.h>
#include <stdbool.h>

#include "base/compiler.h"

static int refuse(void)
{
	errno = EOPNOTSUPP;
	return EOPNOTSUPP;
}

static int refuse_with_minus_one(void)
{
	errno = EOPNOTSUPP;
	return -1;
}

static void *refuse_with_null(void)
{
	errno = EOPNOTSUPP;
	return NULL;
}

static int ignore(void)
{
	return 0;
}

#define STUB(name, body) SV_EXPORT __typeof__(body)(name) __attribute__((alias(#body)))
#define COMMAND(name) STUB(ibv_cmd_##name, refuse)
#define DRIVER(version) STUB(verbs_register_driver_##version, ignore)

SV_EXPORT bool verbs_allow_disassociate_destroy;

STUB(execute_ioctl, refuse);
STUB(ibv_read_ibdev_sysfs_file, refuse_with_minus_one);
STUB(_verbs_init_and_alloc_context, refuse_with_null);
STUB(verbs_open_device, refuse_with_null);
STUB(ibv_dmabuf_heap_alloc, refuse_with_null);
STUB(ibv_dmabuf_heap_cc_shared_init, refuse_with_null);
STUB(__ioctl_final_num_attrs, ignore);
STUB(__verbs_log, ignore);
STUB(verbs_init_cq, ignore);
STUB(verbs_set_ops, ignore);
STUB(verbs_uninit_context, ignore);
STUB(ibv_dmabuf_heap_destroy, ignore);
STUB(ibv_dmabuf_heap_free, ignore);
STUB(ibv_register_driver, ignore);

/* clang-format off */
#define TEN_DRIVERS(tens)                                                                  \
	DRIVER(tens##0); DRIVER(tens##1); DRIVER(tens##2); DRIVER(tens##3); DRIVER(tens##4); \
	DRIVER(tens##5); DRIVER(tens##6); DRIVER(tens##7); DRIVER(tens##8); DRIVER(tens##9)

/* One for each IBVERBS_PRIVATE node in libibverbs.map. */
TEN_DRIVERS(1); TEN_DRIVERS(2); TEN_DRIVERS(3); TEN_DRIVERS(4); TEN_DRIVERS(5); TEN_DRIVERS(6);
TEN_DRIVERS(7); TEN_DRIVERS(8); TEN_DRIVERS(9); TEN_DRIVERS(10); TEN_DRIVERS(11); TEN_DRIVERS(12);

COMMAND(advise_mr); COMMAND(alloc_dm); COMMAND(alloc_dmah); COMMAND(alloc_mw); COMMAND(alloc_pd);
COMMAND(attach_mcast); COMMAND(close_xrcd); COMMAND(create_ah); COMMAND(create_comp_cntr);
COMMAND(create_counters); COMMAND(create_cq); COMMAND(create_cq_ex); COMMAND(create_cq_ex2);
COMMAND(create_flow); COMMAND(create_flow_action_esp); COMMAND(create_qp); COMMAND(create_qp_ex);
COMMAND(create_qp_ex2); COMMAND(create_rwq_ind_table); COMMAND(create_srq); COMMAND(create_srq_ex);
COMMAND(create_wq); COMMAND(dealloc_mw); COMMAND(dealloc_pd); COMMAND(dereg_mr);
COMMAND(destroy_ah); COMMAND(destroy_comp_cntr); COMMAND(destroy_counters); COMMAND(destroy_cq);
COMMAND(destroy_flow); COMMAND(destroy_flow_action); COMMAND(destroy_qp);
COMMAND(destroy_rwq_ind_table); COMMAND(destroy_srq); COMMAND(destroy_wq); COMMAND(detach_mcast);
COMMAND(export_dmabuf_fd); COMMAND(free_dm); COMMAND(free_dmah); COMMAND(get_context);
COMMAND(inc_comp_cntr); COMMAND(inc_err_comp_cntr); COMMAND(modify_cq);
COMMAND(modify_flow_action_esp); COMMAND(modify_qp); COMMAND(modify_qp_ex); COMMAND(modify_srq);
COMMAND(modify_wq); COMMAND(open_qp); COMMAND(open_xrcd); COMMAND(poll_cq); COMMAND(post_recv);
COMMAND(post_send); COMMAND(post_srq_recv); COMMAND(qp_attach_comp_cntr);
COMMAND(query_comp_cntr_caps); COMMAND(query_context); COMMAND(query_device_any); COMMAND(query_mr);
COMMAND(query_port); COMMAND(query_port_speed); COMMAND(query_qp); COMMAND(query_srq);
COMMAND(read_comp_cntr); COMMAND(read_counters); COMMAND(read_err_comp_cntr); COMMAND(reg_dm_mr);
COMMAND(reg_dmabuf_mr); COMMAND(reg_mr); COMMAND(reg_mr_ex); COMMAND(req_notify_cq);
COMMAND(rereg_mr); COMMAND(resize_cq); COMMAND(set_comp_cntr); COMMAND(set_err_comp_cntr);
/* clang-format on */
