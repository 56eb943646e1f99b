/* A limit that was lowered is enforced: the same request works just within it and fails beyond. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

/* Each probe runs in a process of its own, which leaves its objects to the exit. */
static struct ibv_context *context;
static struct ibv_pd *pd;
static struct ibv_cq *cq;
static char buffer[8192];

static struct ibv_qp *qp_with(enum ibv_qp_type type, struct ibv_qp_cap cap)
{
	return ibv_create_qp(pd,
			     &(struct ibv_qp_init_attr){
				     .send_cq = cq, .recv_cq = cq, .cap = cap, .qp_type = type });
}

static struct ibv_qp *small_qp(enum ibv_qp_type type)
{
	return qp_with(type, (struct ibv_qp_cap){ 1, 1, 1, 1, 0 });
}

static struct ibv_srq *srq_with(uint32_t requests, uint32_t sges)
{
	return ibv_create_srq(pd, &(struct ibv_srq_init_attr){ .attr = { requests, sges, 0 } });
}

static struct ibv_ah_attr own_address(void)
{
	struct ibv_ah_attr attr = { .is_global = 1, .port_num = 1, .grh.hop_limit = 1 };

	ibv_query_gid(context, 1, 0, &attr.grh.dgid);
	return attr;
}

static struct ibv_qp *looped_qp(enum ibv_mtu mtu, uint8_t incoming, uint8_t outgoing)
{
	struct ibv_qp *qp = qp_with(IBV_QPT_RC, (struct ibv_qp_cap){ 1, 1, 4, 1, 0 });
	struct ibv_qp_attr attr = {
		.port_num = 1,
		.path_mtu = mtu,
		.dest_qp_num = qp->qp_num,
		.ah_attr = own_address(),
		.qp_access_flags =
			IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC,
		.max_dest_rd_atomic = incoming,
		.max_rd_atomic = outgoing,
	};
	const int masks[] = {
		[IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
		[IBV_QPS_RTR] = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
				IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
		[IBV_QPS_RTS] = IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
				IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC,
	};

	for (attr.qp_state = IBV_QPS_INIT; attr.qp_state <= IBV_QPS_RTS; attr.qp_state++)
		if (ibv_modify_qp(qp, &attr, masks[attr.qp_state] | IBV_QP_STATE))
			return NULL;
	return qp;
}

/* Whether a one-sided request of `sges` pieces, `size` bytes each, is taken and succeeds. */
static bool carries_out(enum ibv_wr_opcode opcode, int sges, uint32_t size)
{
	static uint64_t words[1024];
	struct ibv_qp *qp = looped_qp(IBV_MTU_256, 1, 1);
	struct ibv_mr *mr = ibv_reg_mr(pd, words, sizeof(words),
				       IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
					       IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC);

	if (!qp || !mr)
		return false;

	struct ibv_sge piece = { (uintptr_t)&words[512], size, mr->lkey };
	struct ibv_sge list[] = { piece, piece, piece, piece };
	struct ibv_send_wr wr = { .opcode = opcode,
				  .sg_list = list,
				  .num_sge = sges,
				  .send_flags = IBV_SEND_SIGNALED,
				  .wr.rdma = { (uintptr_t)words, mr->rkey } };
	struct ibv_send_wr *bad;
	struct ibv_wc wc;

	if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
		wr.wr.atomic.rkey = mr->rkey;
	if (ibv_post_send(qp, &wr, &bad))
		return false;
	while (!ibv_poll_cq(cq, 1, &wc))
		;
	return wc.status == IBV_WC_SUCCESS;
}

static bool attaches(int groups, int members)
{
	for (int member = 0; member < members; member++) {
		struct ibv_qp *qp = small_qp(IBV_QPT_UD);

		for (int group = 1; group <= groups; group++)
			if (ibv_attach_mcast(qp,
					     &(union ibv_gid){
						     .raw = { 0xff, 0x0e, [15] = (uint8_t)group } },
					     0))
				return false;
	}
	return true;
}

static struct ibv_srq *tag_list_with(uint32_t tags)
{
	struct ibv_srq_init_attr_ex attr = {
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_CQ |
			     IBV_SRQ_INIT_ATTR_TM,
		.srq_type = IBV_SRQT_TM,
		.pd = pd,
		.cq = cq,
		.attr = { 1, 1, 0 },
		.tm_cap = { tags, 1 },
	};

	return ibv_create_srq_ex(context, &attr);
}

static struct ibv_ah *an_ah(void)
{
	struct ibv_ah_attr attr = own_address();

	return ibv_create_ah(pd, &attr);
}

#define TWICE(call) ((call) ? (call) : NULL)
#define CAP(field, value) qp_with(IBV_QPT_RC, (struct ibv_qp_cap){ .field = (value) })

/* A name, a setting that just allows the request, one that just forbids it, and the request. */
/* clang-format off */
#define PROBES(X)                                                                                  \
	X(qps, "max_qp=2", "max_qp=1", TWICE(small_qp(IBV_QPT_RC)))                                \
	X(send_depth, "max_qp_wr=100", "max_qp_wr=99", CAP(max_send_wr, 100))                      \
	X(receive_depth, "max_qp_wr=100", "max_qp_wr=99", CAP(max_recv_wr, 100))                   \
	X(send_sges, "max_sge=5", "max_sge=4", CAP(max_send_sge, 5))                               \
	X(receive_sges, "max_sge=5", "max_sge=4", CAP(max_recv_sge, 5))                            \
	X(inline_data, "max_inline_data=60", "max_inline_data=59", CAP(max_inline_data, 60))       \
	X(read_sges, "max_sge_rd=3", "max_sge_rd=2", carries_out(IBV_WR_RDMA_READ, 3, 8))          \
	X(message, "max_msg_sz=999", "max_msg_sz=998", carries_out(IBV_WR_RDMA_WRITE, 1, 999))     \
	X(atomics, "atomic_cap=ATOMIC_HCA", "atomic_cap=ATOMIC_NONE",                              \
	  carries_out(IBV_WR_ATOMIC_FETCH_AND_ADD, 1, 8))                                          \
	X(mtu, "max_mtu=1024", "max_mtu=512", looped_qp(IBV_MTU_1024, 1, 1))                       \
	X(reads_in, "max_qp_rd_atom=4", "max_qp_rd_atom=3", looped_qp(IBV_MTU_256, 4, 1))          \
	X(reads_out, "max_qp_init_rd_atom=4", "max_qp_init_rd_atom=3",                             \
	  looped_qp(IBV_MTU_256, 1, 4))                                                            \
	X(cqs, "max_cq=2", "max_cq=1", ibv_create_cq(context, 1, NULL, NULL, 0))                   \
	X(cq_depth, "max_cqe=100", "max_cqe=99", ibv_create_cq(context, 100, NULL, NULL, 0))       \
	X(cq_resize, "max_cqe=100", "max_cqe=99", !ibv_resize_cq(cq, 100))                         \
	X(vectors, "num_comp_vectors=3", "num_comp_vectors=2",                                     \
	  ibv_create_cq(context, 1, NULL, NULL, 2))                                                \
	X(timestamps, "", "completion_timestamp_mask=0",                                           \
	  ibv_create_cq_ex(context, &(struct ibv_cq_init_attr_ex){                                 \
		.cqe = 1, .wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP }))                      \
	X(pds, "max_pd=2", "max_pd=1", ibv_alloc_pd(context))                                      \
	X(ahs, "max_ah=2", "max_ah=1", TWICE(an_ah()))                                             \
	X(regions, "max_mr=2", "max_mr=1", TWICE(ibv_reg_mr(pd, buffer, 1, 0)))                    \
	X(region_size, "max_mr_size=5000", "max_mr_size=4999", ibv_reg_mr(pd, buffer, 5000, 0))    \
	X(paging, "general_odp_caps=1", "general_odp_caps=0",                                      \
	  ibv_reg_mr(pd, buffer, 1, IBV_ACCESS_ON_DEMAND))                                         \
	X(implicit_paging, "", "general_odp_caps=1",                                               \
	  ibv_reg_mr(pd, NULL, SIZE_MAX, IBV_ACCESS_ON_DEMAND))                                    \
	X(windows, "max_mw=2", "max_mw=1", TWICE(ibv_alloc_mw(pd, IBV_MW_TYPE_1)))                 \
	X(type_2_windows, "device_cap_flags=0x1020000", "device_cap_flags=0x20000",                \
	  ibv_alloc_mw(pd, IBV_MW_TYPE_2))                                                         \
	X(device_memory, "max_dm_size=4096", "max_dm_size=4095",                                   \
	  ibv_alloc_dm(context, &(struct ibv_alloc_dm_attr){ .length = 4096 }))                    \
	X(srqs, "max_srq=2", "max_srq=1", TWICE(srq_with(1, 1)))                                   \
	X(srq_depth, "max_srq_wr=100", "max_srq_wr=99", srq_with(100, 1))                          \
	X(srq_sges, "max_srq_sge=5", "max_srq_sge=4", srq_with(1, 5))                              \
	X(srq_resize, "device_cap_flags=0x2000", "device_cap_flags=0",                             \
	  !ibv_modify_srq(srq_with(1, 1), &(struct ibv_srq_attr){ .max_wr = 9 }, IBV_SRQ_MAX_WR))  \
	X(tags, "max_num_tags=9", "max_num_tags=8", tag_list_with(9))                              \
	X(xrc, "device_cap_flags=0x100000", "device_cap_flags=0",                                  \
	  ibv_open_xrcd(context, &(struct ibv_xrcd_init_attr){                                     \
		IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1, O_CREAT }))                 \
	X(groups, "max_mcast_grp=2", "max_mcast_grp=1", attaches(2, 1))                            \
	X(members, "max_mcast_qp_attach=2", "max_mcast_qp_attach=1", attaches(1, 2))               \
	X(attachments, "max_total_mcast_qp_attach=4", "max_total_mcast_qp_attach=3",               \
	  attaches(2, 2))

#define DEFINE(name, allowing, forbidding, request) \
	static bool probe_##name(void) { return request; }
PROBES(DEFINE)

static struct probe {
	const char *name;
	const char *allowing;
	const char *forbidding;
	bool (*request)(void);
} probes[] = {
#define ROW(name, allowing, forbidding, request) { #name, allowing, forbidding, probe_##name },
	PROBES(ROW)
};
/* clang-format on */

enum outcome {
	GRANTED = 10,
	REFUSED,
	NO_DEVICE
};

static enum outcome ask(const struct probe *probe)
{
	struct ibv_device **list = ibv_get_device_list(NULL);

	if (!list || !list[0] || !(context = ibv_open_device(list[0])) ||
	    !(pd = ibv_alloc_pd(context)) || !(cq = ibv_create_cq(context, 4, NULL, NULL, 0)))
		return NO_DEVICE;
	return probe->request() ? GRANTED : REFUSED;
}

/* The library reads its settings on first use, and this process never uses it. */
static int outcome_with(const char *setting, const struct probe *probe)
{
	pid_t child = fork();
	int status = 0;

	if (child == 0) {
		setenv("SOFTVERBS_SET", setting, 1);
		alarm(60);
		_exit(ask(probe));
	}
	assert_int_equal(waitpid(child, &status, 0), child);
	return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

static void the_limit_holds(void **state)
{
	const struct probe *probe = *state;

	assert_int_equal(outcome_with(probe->allowing, probe), GRANTED);
	assert_int_equal(outcome_with(probe->forbidding, probe), REFUSED);
}

int main(void)
{
	struct CMUnitTest tests[sizeof(probes) / sizeof(probes[0])];

	for (size_t i = 0; i < sizeof(probes) / sizeof(probes[0]); i++)
		tests[i] = (struct CMUnitTest){ .name = probes[i].name,
						.test_func = the_limit_holds,
						.initial_state = &probes[i] };
	return cmocka_run_group_tests(tests, NULL, NULL);
}
