#include <arpa/inet.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

/* Plumbing for the programs here. Each forks its own peer, and ends within five seconds. */

#define HELPER static __attribute__((unused))
#define T(ok) ((ok) ? (void)0 : die(#ok, __LINE__))
#define OR(value, fallback) ((value) ? (value) : (fallback))
#define RW (PROT_READ | PROT_WRITE)
#define ANON (MAP_PRIVATE | MAP_ANONYMOUS)
#define ACCESS                                                                       \
	(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | \
	 IBV_ACCESS_REMOTE_ATOMIC)
#define SIGNALED IBV_SEND_SIGNALED
#define MAKE(...) make((struct options){ __VA_ARGS__ })

struct options {
	int depth, cqe, max_inline, more_access, mtu, rd_atomic, dest_rd_atomic, static_rate;
	size_t size;
	bool channel, gid_index_0;
	struct conn *share; /* its buffer and CQ */
};

struct address {
	uint32_t qpn, rkey;
	uint64_t addr;
	union ibv_gid gid;
};

struct conn {
	struct options o;
	uint8_t *buf;
	struct ibv_mr *mr;
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	struct address remote;
};

static bool bug, peer;
static int sock, gid_index, conn_count;
static pid_t child;
static struct ibv_context *ctx;
static struct ibv_pd *pd;
static struct ibv_port_attr port;
static union ibv_gid gid;
static struct conn conns[4];

static void die(const char *what, int line)
{
	fprintf(stderr, "%s: line %d: not true: %s\n", peer ? "peer" : "main", line, what);
	exit(1);
}

HELPER double now(void)
{
	struct timespec t;

	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec + t.tv_nsec / 1e9;
}

HELPER void work(int microseconds)
{
	for (double end = now() + microseconds / 1e6; now() < end;)
		;
}

HELPER bool all(const volatile uint8_t *data, size_t length, uint8_t value)
{
	while (length && data[length - 1] == value)
		length--;
	return !length;
}

HELPER void swap(const void *mine, void *theirs, size_t length)
{
	T(send(sock, mine, length, MSG_NOSIGNAL) == (ssize_t)length);
	T(recv(sock, theirs, length, MSG_WAITALL) == (ssize_t)length);
}

HELPER void meet(void)
{
	char token = 0;

	swap(&token, &token, 1);
}

HELPER void split(int argc, char **argv)
{
	int pair[2];

	if (argc != 2 || (strcmp(argv[1], "bug") != 0 && strcmp(argv[1], "fixed") != 0))
		exit(fprintf(stderr, "usage: %s bug|fixed\n", argv[0]) * 0 + 2);
	bug = !strcmp(argv[1], "bug");
	T(!socketpair(AF_UNIX, SOCK_STREAM, 0, pair) && (child = fork()) >= 0);
	peer = !child;
	sock = pair[peer];
	close(pair[!peer]);
	alarm(5);
}

HELPER void open_device(void)
{
	struct ibv_device **list = ibv_get_device_list(NULL);
	struct ibv_gid_entry entry;

	T(list && list[0] && (ctx = ibv_open_device(list[0])));
	ibv_free_device_list(list);
	T(!ibv_query_port(ctx, 1, &port) && (pd = ibv_alloc_pd(ctx)));
	while (ibv_query_gid_ex(ctx, 1, gid_index, &entry, 0) ||
	       entry.gid_type != IBV_GID_TYPE_ROCE_V2 ||
	       !IN6_IS_ADDR_V4MAPPED((struct in6_addr *)entry.gid.raw))
		T(++gid_index < port.gid_tbl_len);
	gid = entry.gid;
}

HELPER struct conn *make(struct options o)
{
	struct conn *c = &conns[conn_count++];

	if (!ctx)
		open_device();
	o.depth = OR(o.depth, 16);
	o.size = OR(o.size, 65536);
	if (o.share) {
		*c = *o.share;
	} else {
		T((c->buf = mmap(NULL, o.size, RW, ANON, -1, 0)) != MAP_FAILED);
		T(c->mr = ibv_reg_mr(pd, c->buf, o.size, ACCESS | o.more_access));
		T(!o.channel || (c->channel = ibv_create_comp_channel(ctx)));
		T(c->cq = ibv_create_cq(ctx, OR(o.cqe, 8 * o.depth), NULL, c->channel, 0));
	}
	c->o = o;
	struct ibv_qp_init_attr init = {
		.send_cq = c->cq,
		.recv_cq = c->cq,
		.qp_type = IBV_QPT_RC,
		.cap = { o.depth, o.depth, 1, 1, o.max_inline },
	};
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT,
				    .port_num = 1,
				    .qp_access_flags = ACCESS };

	T(c->qp = ibv_create_qp(pd, &init));
	T(!ibv_modify_qp(c->qp, &attr,
			 IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	return c;
}

HELPER struct address address_of(struct conn *c)
{
	return (struct address){ c->qp->qp_num, c->mr->rkey, (uintptr_t)c->buf, gid };
}

HELPER void exchange(struct conn *c)
{
	struct address mine = address_of(c);

	swap(&mine, &c->remote, sizeof(mine));
}

HELPER void bring_up(struct conn *c)
{
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_RTR,
		.path_mtu = OR((enum ibv_mtu)c->o.mtu, port.active_mtu),
		.dest_qp_num = c->remote.qpn,
		.max_dest_rd_atomic = OR(c->o.dest_rd_atomic, 4),
		.min_rnr_timer = 12,
		.timeout = 14,
		.retry_cnt = 6,
		.rnr_retry = 7,
		.max_rd_atomic = OR(c->o.rd_atomic, 4),
		.ah_attr = { .is_global = 1,
			     .port_num = 1,
			     .static_rate = c->o.static_rate,
			     .grh = { .dgid = c->remote.gid,
				      .hop_limit = 64,
				      .sgid_index = c->o.gid_index_0 ? 0 : gid_index } },
	};

	T(!ibv_modify_qp(c->qp, &attr,
			 IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
				 IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
	attr.qp_state = IBV_QPS_RTS;
	T(!ibv_modify_qp(c->qp, &attr,
			 IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
				 IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC));
}

HELPER struct conn *join(struct conn *c)
{
	exchange(c);
	bring_up(c);
	meet();
	return c;
}

HELPER void post(struct conn *c, enum ibv_wr_opcode opcode, uint64_t id, size_t at, size_t length,
		 size_t remote_at, int flags)
{
	struct ibv_sge sge = { (uintptr_t)c->buf + at, length, c->mr->lkey };
	struct ibv_send_wr *bad, wr = {
		.wr_id = id,
		.sg_list = &sge,
		.num_sge = length > 0,
		.opcode = opcode,
		.send_flags = flags,
		.wr.rdma = { c->remote.addr + remote_at, c->remote.rkey },
	};

	if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		wr.wr.atomic.compare_add = 1;
		wr.wr.atomic.rkey = c->remote.rkey;
	}
	T(!ibv_post_send(c->qp, &wr, &bad));
}

HELPER void receive(struct conn *c, uint64_t id, size_t at, size_t length)
{
	struct ibv_sge sge = { (uintptr_t)c->buf + at, length, c->mr->lkey };
	struct ibv_recv_wr *bad, wr = { .wr_id = id, .sg_list = &sge, .num_sge = 1 };

	T(!ibv_post_recv(c->qp, &wr, &bad));
}

HELPER struct ibv_wc any_wc(struct conn *c)
{
	struct ibv_wc wc = { 0 };
	int count;

	for (unsigned turn = 1; !(count = ibv_poll_cq(c->cq, 1, &wc)); turn++)
		if (turn % 1024 == 0)
			sched_yield();
	T(count == 1);
	return wc;
}

HELPER struct ibv_wc good_wc(struct conn *c)
{
	struct ibv_wc wc = any_wc(c);

	T(wc.status == IBV_WC_SUCCESS);
	return wc;
}

HELPER void to_error(struct conn *c)
{
	T(!ibv_modify_qp(c->qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR }, IBV_QP_STATE));
}

HELPER int finish(void)
{
	int status = 0;

	meet();
	for (struct conn *c = conns; c < conns + conn_count; c++)
		T(!c->qp || !ibv_destroy_qp(c->qp));
	for (struct conn *c = conns; c < conns + conn_count; c++)
		T(c->o.share || (!ibv_destroy_cq(c->cq) && (!c->mr || !ibv_dereg_mr(c->mr)) &&
				 (!c->channel || !ibv_destroy_comp_channel(c->channel))));
	T(!ctx || (!ibv_dealloc_pd(pd) && !ibv_close_device(ctx)));
	T(peer || waitpid(child, &status, 0) == child);
	return WIFEXITED(status) ? WEXITSTATUS(status) : 1;
}
