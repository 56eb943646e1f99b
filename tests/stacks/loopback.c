#include "loopback.h"

#include <infiniband/verbs.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define REQUIRE(condition) ((condition) ? (void)0 : give_up(#condition))

enum {
	SIZE = 1 << 16,
	ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE
};

static _Noreturn void give_up(const char *condition)
{
	perror(condition);
	exit(EXIT_FAILURE);
}

static struct ibv_context *open_device(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context;

	REQUIRE(devices && devices[0]);
	context = ibv_open_device(devices[0]);
	REQUIRE(context);
	ibv_free_device_list(devices);
	return context;
}

static void move_to(struct ibv_qp *qp, enum ibv_qp_state state, int mask)
{
	struct ibv_qp_attr attr = {
		.qp_state = state,
		.qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
		.port_num = 1,
		.ah_attr = { .is_global = 1, .port_num = 1, .grh.hop_limit = 1 },
		.path_mtu = IBV_MTU_1024,
		.dest_qp_num = qp->qp_num,
		.timeout = 18,
		.retry_cnt = 7,
	};

	REQUIRE(ibv_query_gid(qp->context, 1, 0, &attr.ah_attr.grh.dgid) == 0);
	REQUIRE(ibv_modify_qp(qp, &attr, IBV_QP_STATE | mask) == 0);
}

static struct ibv_qp *connect_to_self(struct ibv_pd *pd, struct ibv_cq *cq)
{
	struct ibv_qp_init_attr attr = {
		.qp_type = IBV_QPT_RC,
		.send_cq = cq,
		.recv_cq = cq,
		.cap = { .max_send_wr = 1, .max_send_sge = 1 },
		.sq_sig_all = 1,
	};
	struct ibv_qp *qp = ibv_create_qp(pd, &attr);

	REQUIRE(qp);
	move_to(qp, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
	move_to(qp, IBV_QPS_RTR,
		IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
			IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
	move_to(qp, IBV_QPS_RTS,
		IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
			IBV_QP_MAX_QP_RD_ATOMIC);
	return qp;
}

/* WRITEs the first half of the region onto the second. */
static enum ibv_wc_status write_half(struct ibv_qp *qp, struct ibv_mr *mr)
{
	struct ibv_sge sge = { (uintptr_t)mr->addr, SIZE, mr->lkey };
	struct ibv_send_wr *bad, wr = {
		.sg_list = &sge,
		.num_sge = 1,
		.opcode = IBV_WR_RDMA_WRITE,
		.wr.rdma = { sge.addr + SIZE, mr->rkey },
	};
	struct ibv_wc wc;
	int count;

	REQUIRE(ibv_post_send(qp, &wr, &bad) == 0);
	while ((count = ibv_poll_cq(qp->send_cq, 1, &wc)) == 0)
		;
	REQUIRE(count == 1);
	return wc.status;
}

struct watcher {
	const volatile char *target;
	atomic_bool has_looked;
};

/* To ThreadSanitizer the relaxed flag orders nothing, so it would see a race with our copy. */
static void *watch_target(void *argument)
{
	struct watcher *watcher = argument;

	REQUIRE(watcher->target[0] == 0);
	atomic_store_explicit(&watcher->has_looked, true, memory_order_relaxed);
	return NULL;
}

/* Another thread reads the target first, as one that polls on memory would. */
static void write_watched(struct ibv_qp *qp, struct ibv_mr *mr)
{
	struct watcher watcher = { .target = (char *)mr->addr + SIZE };
	pthread_t thread;

	REQUIRE(pthread_create(&thread, NULL, watch_target, &watcher) == 0);
	while (!atomic_load_explicit(&watcher.has_looked, memory_order_relaxed))
		sched_yield();
	REQUIRE(write_half(qp, mr) == IBV_WC_SUCCESS);
	REQUIRE(pthread_join(thread, NULL) == 0);
}

void loopback_write(bool unmap_target)
{
	char *source =
		mmap(NULL, 2 * SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct ibv_context *context = open_device();
	struct ibv_pd *pd = ibv_alloc_pd(context);
	struct ibv_cq *cq = ibv_create_cq(context, 1, NULL, NULL, 0);
	struct ibv_qp *qp;
	struct ibv_mr *mr;

	REQUIRE(source != MAP_FAILED && pd && cq);
	mr = ibv_reg_mr(pd, source, 2 * SIZE, ACCESS);
	REQUIRE(mr);
	qp = connect_to_self(pd, cq);
	memset(source, 0x5a, SIZE);

	if (unmap_target) {
		/* The range stays reserved, or a later mapping could land there and take the WRITE.
		 */
		REQUIRE(mmap(source + SIZE, SIZE, PROT_NONE,
			     MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED);
		REQUIRE(write_half(qp, mr) != IBV_WC_SUCCESS);
	} else {
		write_watched(qp, mr);
		REQUIRE(memcmp(source, source + SIZE, SIZE) == 0);
	}

	REQUIRE(ibv_destroy_qp(qp) == 0 && ibv_destroy_cq(cq) == 0 && ibv_dereg_mr(mr) == 0);
	REQUIRE(ibv_dealloc_pd(pd) == 0 && ibv_close_device(context) == 0);
	munmap(source, 2 * SIZE);
}
