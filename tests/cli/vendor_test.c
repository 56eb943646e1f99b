/* What a program that is linked with libmlx5, libmlx4 and libefa gets from their calls. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <infiniband/efadv.h>
#include <infiniband/mlx4dv.h>
#include <infiniband/mlx5dv.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static struct ibv_context *context;
static struct ibv_pd *pd;
static struct ibv_cq *cq;

static int open_device(void **state)
{
	struct ibv_device **list = ibv_get_device_list(NULL);

	(void)state;
	context = ibv_open_device(list[0]);
	ibv_free_device_list(list);
	pd = ibv_alloc_pd(context);
	cq = ibv_create_cq(context, 4, NULL, NULL, 0);
	return !pd || !cq;
}

static int close_device(void **state)
{
	(void)state;
	return ibv_destroy_cq(cq) || ibv_dealloc_pd(pd) || ibv_close_device(context);
}

static struct ibv_qp *create_qp(enum ibv_qp_type type, struct mlx5dv_qp_init_attr *request)
{
	struct ibv_qp_init_attr_ex attr = {
		.qp_type = type,
		.send_cq = cq,
		.recv_cq = cq,
		.cap = { .max_send_wr = 1, .max_inline_data = 220 },
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.pd = pd,
		.send_ops_flags = IBV_QP_EX_WITH_SEND,
	};

	return mlx5dv_create_qp(context, &attr, request);
}

static void the_mlx5_query_succeeds_and_offers_nothing(void **state)
{
	struct mlx5dv_context answer;

	(void)state;
	memset(&answer, 0xff, sizeof(answer));
	assert_int_equal(mlx5dv_query_device(context, &answer), 0);
	assert_int_equal(answer.flags, 0);
	assert_int_equal(answer.comp_mask, 0);
	assert_false(mlx5dv_is_supported(context->device));
}

static void queues_with_no_vendor_feature_are_made(void **state)
{
	struct mlx5dv_qp_init_attr hint = {
		.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS,
		.create_flags = MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE,
	};
	struct ibv_qp *qp = create_qp(IBV_QPT_UD, &hint);
	struct ibv_cq_ex *other =
		mlx5dv_create_cq(context, &(struct ibv_cq_init_attr_ex){ .cqe = 4 },
				 &(struct mlx5dv_cq_init_attr){ 0 });

	(void)state;
	assert_non_null(qp);
	assert_non_null(ibv_qp_to_qp_ex(qp));
	assert_non_null(other);
	assert_int_equal(ibv_destroy_qp(qp), 0);
	assert_int_equal(ibv_destroy_cq(ibv_cq_ex_to_cq(other)), 0);
}

static void a_vendor_feature_is_refused_and_explained(void **state)
{
	struct mlx5dv_qp_init_attr dc = { .comp_mask = MLX5DV_QP_INIT_ATTR_MASK_DC };
	int log = memfd_create("log", 0);
	int saved = dup(STDERR_FILENO);
	char text[512] = "";

	(void)state;
	dup2(log, STDERR_FILENO);

	struct ibv_qp *qp = create_qp(IBV_QPT_DRIVER, &dc);
	int error = errno;

	dup2(saved, STDERR_FILENO);
	assert_null(qp);
	assert_int_equal(error, EOPNOTSUPP);
	assert_true(pread(log, text, sizeof(text) - 1, 0) > 0);
	assert_non_null(strstr(text, "mlx5dv_create_qp"));
	assert_non_null(strstr(text, "[vendor-api]"));
	close(log);
	close(saved);
}

/* libmlx4 does not ask whose objects it is given. */
static void other_vendors_calls_are_refused(void **state)
{
	struct mlx4dv_cq layout;
	struct mlx4dv_obj object = { .cq = { cq, &layout } };
	struct mlx4dv_context mlx4;
	struct efadv_device_attr efa;

	(void)state;
	assert_int_equal(mlx4dv_init_obj(&object, MLX4DV_OBJ_CQ), EOPNOTSUPP);
	assert_int_equal(mlx4dv_query_device(context, &mlx4), EOPNOTSUPP);
	assert_int_equal(efadv_query_device(context, &efa, sizeof(efa)), EOPNOTSUPP);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_mlx5_query_succeeds_and_offers_nothing),
		cmocka_unit_test(queues_with_no_vendor_feature_are_made),
		cmocka_unit_test(a_vendor_feature_is_refused_and_explained),
		cmocka_unit_test(other_vendors_calls_are_refused),
	};

	return cmocka_run_group_tests(tests, open_device, close_device);
}
