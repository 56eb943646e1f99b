/*
 * The vendors' own APIs (mlx5dv, efadv and their like), as a device with none of their features
 * answers them.
 *
 * These definitions come before those of libmlx5 and the others. The libraries' own would refuse
 * without a word, or take our objects for theirs and write past their ends. Only the calls by which
 * a program enters an API are here: the rest need an object that one of these would have made.
 */
#include <infiniband/verbs.h>

#include "abi/call.h"
#include "abi/newer.h"

/* The start of struct mlx5dv_context. Each later field counts only if `comp_mask` names it. */
struct mlx5_capabilities {
	uint8_t version;
	uint64_t flags;
	uint64_t comp_mask;
};

/* The start of struct mlx5dv_qp_init_attr. */
struct mlx5_qp_request {
	uint64_t comp_mask;
	uint32_t create_flags;
};

enum {
	MLX5_QP_HAS_CREATE_FLAGS = 1 << 0,
	/* Whether small payloads travel in the CQE, which ibv_poll_cq() hides. */
	MLX5_QP_SCATTER_TO_CQE_HINTS = 1 << 3 | 1 << 4,
};

/* Programs probe with some calls and carry on; after the others they can seldom do their job. */
#define PROBE SV_LOG_INFO
#define NEED SV_LOG_WARN

static void explain(enum sv_log_level level, const char *name, const char *text)
{
	struct sv_engine *engine = sv_instance();

	if (engine)
		(void)SV_CALL_ON(
			engine, name,
			(sv_refuse_at(&engine->device->log, level, SV_CAUSE_VENDOR_API, "%s", text),
			 0));
}

static void refuse(enum sv_log_level level, const char *name)
{
	explain(level, name, "the device has no vendor's own API, whatever its name and ids");
	errno = EOPNOTSUPP;
}

/* It succeeds because perftest 25.01 calls it on any ConnectX's part id, and ends if it fails. */
int mlx5dv_query_device(struct ibv_context *context, struct mlx5_capabilities *capabilities);
SV_EXPORT int mlx5dv_query_device(struct ibv_context *context,
				  struct mlx5_capabilities *capabilities)
{
	if (!context || !capabilities)
		return sv_refuse_null(__func__);
	explain(PROBE, __func__, "the answer is that the device has none of mlx5's own features");
	*capabilities = (struct mlx5_capabilities){ 0 };
	return 0;
}

static bool is_plain_qp(const struct mlx5_qp_request *request)
{
	return !request || !request->comp_mask ||
	       (request->comp_mask == MLX5_QP_HAS_CREATE_FLAGS &&
		!(request->create_flags & ~MLX5_QP_SCATTER_TO_CQE_HINTS));
}

/* With none of mlx5's features asked for, it is ibv_create_qp_ex(), as it is on a ConnectX. */
struct ibv_qp *mlx5dv_create_qp(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr,
				const struct mlx5_qp_request *request);
SV_EXPORT struct ibv_qp *mlx5dv_create_qp(struct ibv_context *context,
					  struct ibv_qp_init_attr_ex *attr,
					  const struct mlx5_qp_request *request)
{
	if (!context || !attr)
		sv_refuse_null(__func__);
	else if (!is_plain_qp(request))
		refuse(NEED, __func__);
	else
		return ibv_create_qp_ex(context, attr);
	return NULL;
}

/* Likewise. `comp_mask` is the first field of struct mlx5dv_cq_init_attr. */
struct ibv_cq_ex *mlx5dv_create_cq(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr,
				   const uint64_t *comp_mask);
SV_EXPORT struct ibv_cq_ex *mlx5dv_create_cq(struct ibv_context *context,
					     struct ibv_cq_init_attr_ex *attr,
					     const uint64_t *comp_mask)
{
	if (!context || !attr)
		sv_refuse_null(__func__);
	else if (comp_mask && *comp_mask)
		refuse(NEED, __func__);
	else
		return ibv_create_cq_ex(context, attr);
	return NULL;
}

/* None of them looks at its arguments, so one prototype serves under each symbol. */
#define REFUSED(symbol, level, type, failure)            \
	type sv_vendor_##symbol(void) SV_SYMBOL(symbol); \
	SV_EXPORT type sv_vendor_##symbol(void)          \
	{                                                \
		refuse(level, #symbol);                  \
		return failure;                          \
	}
#define GIVES_FALSE(symbol) REFUSED(symbol, PROBE, bool, false)
#define GIVES_NULL(symbol, level) REFUSED(symbol, level, void *, NULL)
#define GIVES_ERRNO(symbol, level) REFUSED(symbol, level, int, EOPNOTSUPP)

/* clang-format off */
GIVES_FALSE(mlx5dv_is_supported)
GIVES_NULL(mlx5dv_open_device, NEED)
GIVES_ERRNO(mlx5dv_init_obj, NEED)
GIVES_ERRNO(mlx5dv_set_context_attr, PROBE)
GIVES_ERRNO(mlx5dv_get_clock_info, PROBE)
GIVES_ERRNO(mlx5dv_get_data_direct_sysfs_path, PROBE)
GIVES_ERRNO(_mlx5dv_query_port, PROBE) /* NOLINT */
GIVES_ERRNO(mlx5dv_query_qp_lag_port, PROBE)
GIVES_ERRNO(mlx5dv_modify_qp_lag_port, NEED)
GIVES_ERRNO(mlx5dv_modify_qp_udp_sport, NEED)
GIVES_ERRNO(mlx5dv_reserved_qpn_alloc, PROBE)
GIVES_ERRNO(mlx5dv_crypto_login, NEED)
GIVES_ERRNO(mlx5dv_devx_general_cmd, PROBE)
GIVES_NULL(mlx5dv_devx_obj_create, NEED)
GIVES_NULL(mlx5dv_devx_alloc_uar, NEED)
GIVES_NULL(mlx5dv_devx_umem_reg, NEED)
GIVES_NULL(mlx5dv_devx_umem_reg_ex, NEED)
GIVES_NULL(mlx5dv_devx_create_event_channel, NEED)
GIVES_NULL(mlx5dv_alloc_dm, NEED)
GIVES_NULL(mlx5dv_create_mkey, NEED)
GIVES_NULL(mlx5dv_create_wq, NEED)
GIVES_NULL(mlx5dv_create_flow_matcher, NEED)
GIVES_NULL(mlx5dv_dr_domain_create, NEED)
GIVES_NULL(mlx5dv_reg_dmabuf_mr, NEED)
GIVES_NULL(mlx5dv_qp_ex_from_ibv_qp_ex, PROBE)

GIVES_ERRNO(mlx4dv_query_device, PROBE)
GIVES_ERRNO(mlx4dv_set_context_attr, PROBE)
GIVES_ERRNO(mlx4dv_init_obj, NEED)
GIVES_NULL(mlx4dv_create_qp, NEED)

GIVES_ERRNO(efadv_query_device, PROBE)
GIVES_ERRNO(efadv_query_ah, PROBE)
GIVES_ERRNO(efadv_query_mr, PROBE)
GIVES_NULL(efadv_create_cq, NEED)
GIVES_NULL(efadv_create_qp_ex, NEED)
GIVES_NULL(efadv_create_driver_qp, NEED)

GIVES_FALSE(hnsdv_is_supported)
GIVES_ERRNO(hnsdv_query_device, PROBE)
GIVES_NULL(hnsdv_create_qp, NEED)

GIVES_ERRNO(manadv_set_context_attr, PROBE)
GIVES_ERRNO(manadv_init_obj, NEED)
/* clang-format on */
