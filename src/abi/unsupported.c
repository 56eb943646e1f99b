/* The entry points of what the device lacks. Each answers EOPNOTSUPP and says so. */
#include "abi/call.h"
#include "abi/newer.h"

static int refuse(const char *verb, const char *feature)
{
	struct sv_engine *engine = sv_instance();

	if (!engine)
		return errno = EOPNOTSUPP;
	return SV_CALL_ON(engine, verb,
			  sv_refuse(&engine->device->log, SV_CAUSE_UNSUPPORTED,
				    "the device has no %s", feature));
}

/* Its manual page has an errno of its own for a buffer that is no dma-buf, as none of ours is. */
int sv_abi_export_buf_dmabuf_fd(void) SV_SYMBOL(ibv_export_buf_dmabuf_fd);
SV_EXPORT int sv_abi_export_buf_dmabuf_fd(void)
{
	refuse("ibv_export_buf_dmabuf_fd", "dma-buf");
	errno = ENODATA;
	return -1;
}

/* librdmacm calls these two on every connection, so their refusal explains nothing. */
int sv_abi_query_ece(void) SV_SYMBOL(ibv_query_ece);
SV_EXPORT int sv_abi_query_ece(void)
{
	return errno = EOPNOTSUPP;
}

int sv_abi_set_ece(void) SV_SYMBOL(ibv_set_ece);
SV_EXPORT int sv_abi_set_ece(void)
{
	return errno = EOPNOTSUPP;
}

/* None of them looks at its arguments, so one prototype serves under each symbol. */
#define UNSUPPORTED(symbol, feature, type, failure)   \
	type sv_abi_##symbol(void) SV_SYMBOL(symbol); \
	SV_EXPORT type sv_abi_##symbol(void)          \
	{                                             \
		refuse(#symbol, feature);             \
		return failure;                       \
	}

/* clang-format off */
UNSUPPORTED(ibv_reg_dmabuf_mr, "dma-buf", void *, NULL)
UNSUPPORTED(ibv_dm_export_dmabuf_fd, "dma-buf", int, -1)
UNSUPPORTED(ibv_alloc_dmah, "DMA handles", void *, NULL)
UNSUPPORTED(ibv_dealloc_dmah, "DMA handles", int, errno)
UNSUPPORTED(_ibv_query_comp_cntr_caps, "completion counters", int, errno) /* NOLINT */
UNSUPPORTED(ibv_create_comp_cntr, "completion counters", void *, NULL)
UNSUPPORTED(ibv_destroy_comp_cntr, "completion counters", int, errno)
UNSUPPORTED(ibv_set_comp_cntr, "completion counters", int, errno)
UNSUPPORTED(ibv_set_err_comp_cntr, "completion counters", int, errno)
UNSUPPORTED(ibv_inc_comp_cntr, "completion counters", int, errno)
UNSUPPORTED(ibv_inc_err_comp_cntr, "completion counters", int, errno)
UNSUPPORTED(ibv_read_comp_cntr, "completion counters", int, errno)
UNSUPPORTED(ibv_read_err_comp_cntr, "completion counters", int, errno)
UNSUPPORTED(ibv_qp_attach_comp_cntr, "completion counters", int, errno)

/* The header's inline calls would answer for a missing entry too, but without a word. */
#define UNSUPPORTED_CALL(verb, feature, type, failure, First, Second) \
	static type verb(First first, Second second)                  \
	{                                                             \
		(void)first;                                          \
		(void)second;                                         \
		refuse("ibv_" #verb, feature);                        \
		return failure;                                       \
	}

UNSUPPORTED_CALL(create_flow, "flow steering", struct ibv_flow *, NULL,
		 struct ibv_qp *, struct ibv_flow_attr *)
UNSUPPORTED_CALL(create_flow_action_esp, "flow steering", struct ibv_flow_action *, NULL,
		 struct ibv_context *, struct ibv_flow_action_esp_attr *)
UNSUPPORTED_CALL(create_counters, "flow counters", struct ibv_counters *, NULL,
		 struct ibv_context *, struct ibv_counters_init_attr *)
UNSUPPORTED_CALL(create_wq, "RSS work queues", struct ibv_wq *, NULL,
		 struct ibv_context *, struct ibv_wq_init_attr *)
UNSUPPORTED_CALL(create_rwq_ind_table, "RSS", struct ibv_rwq_ind_table *, NULL,
		 struct ibv_context *, struct ibv_rwq_ind_table_init_attr *)
UNSUPPORTED_CALL(modify_qp_rate_limit, "packet pacing", int, errno,
		 struct ibv_qp *, struct ibv_qp_rate_limit_attr *)
/* clang-format on */

void sv_set_unsupported_calls(struct verbs_context *verbs)
{
	verbs->ibv_create_flow = create_flow;
	verbs->create_flow_action_esp = create_flow_action_esp;
	verbs->create_counters = create_counters;
	verbs->create_wq = create_wq;
	verbs->create_rwq_ind_table = create_rwq_ind_table;
	verbs->modify_qp_rate_limit = modify_qp_rate_limit;
}
