#include "support/side.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define PORT 1
#define PSN_MASK 0xffffff
/* About a second, so that a busy machine does not use up the retries. */
#define PATIENT_TIMEOUT 18

static void close_context(void *context)
{
	expect_ok(ibv_close_device(context));
}

struct ibv_context *open_device(void)
{
	return open_device_at(0);
}

struct ibv_context *open_device_at(int index)
{
	int count;
	struct ibv_device **devices = must(ibv_get_device_list(&count));
	struct ibv_context *context;

	if (index >= count)
		peer_fail("no RDMA device: run this program under `softverbs run`");
	context = must(ibv_open_device(devices[index]));
	ibv_free_device_list(devices);
	peer_defer(close_context, context);
	return context;
}

void close_device(struct ibv_context *context)
{
	peer_cancel_deferred(context);
	close_context(context);
}

bool over_shared_memory(void)
{
	const char *no_shm = getenv("SOFTVERBS_NO_SHM");

	return !no_shm || !*no_shm || !strcmp(no_shm, "0");
}

void *map_pages(size_t size)
{
	void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	return must(pages == MAP_FAILED ? NULL : pages);
}

static struct side_options with_defaults(const struct side_options *given)
{
	struct side_options options = given ? *given : (struct side_options){ 0 };

	if (!options.type)
		options.type = IBV_QPT_RC;
	if (!options.depth)
		options.depth = 64;
	if (!options.size)
		options.size = 65536;
	if (!options.access)
		options.access = FULL_ACCESS;
	return options;
}

static void create_srq(struct side *side)
{
	struct ibv_srq_init_attr init = {
		.attr = { .max_wr = side->options.depth, .max_sge = SIDE_MAX_SGE },
	};

	side->srq = must(ibv_create_srq(side->pd, &init));
}

static struct ibv_xrcd *open_anonymous_domain(struct ibv_context *context)
{
	struct ibv_xrcd_init_attr init = {
		.comp_mask = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
		.fd = -1,
		.oflags = O_CREAT,
	};

	return must(ibv_open_xrcd(context, &init));
}

static void create_xrc_srq(struct side *side, struct ibv_xrcd *xrcd)
{
	struct ibv_srq_init_attr_ex init = {
		.attr = { .max_wr = side->options.depth, .max_sge = SIDE_MAX_SGE },
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD |
			     IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ,
		.srq_type = IBV_SRQT_XRC,
		.pd = side->pd,
		.xrcd = xrcd,
		.cq = side->recv_cq,
	};

	side->xrcd = xrcd;
	side->srq = must(ibv_create_srq_ex(side->context, &init));
	expect_ok(ibv_get_srq_num(side->srq, &side->local.srq_num));
}

static void create_xrc_receive_qp(struct side *side)
{
	struct ibv_qp_init_attr_ex init = {
		.qp_type = IBV_QPT_XRC_RECV,
		.comp_mask = IBV_QP_INIT_ATTR_XRCD,
		.xrcd = side->xrcd,
	};

	side->xrc_qp = must(ibv_create_qp_ex(side->context, &init));
	side->local.xrc_qp_num = side->xrc_qp->qp_num;
}

static void create_qps(struct side *side)
{
	const struct side_options *options = &side->options;
	struct ibv_qp_init_attr_ex init = {
		.send_cq = side->send_cq,
		.cap = { .max_send_wr = options->depth,
			 .max_send_sge = SIDE_MAX_SGE,
			 .max_inline_data = options->without_inline ? 0 : SIDE_MAX_INLINE },
		.qp_type = options->type,
		.sq_sig_all = options->signal_all,
		.comp_mask = IBV_QP_INIT_ATTR_PD,
		.pd = side->pd,
		.send_ops_flags = options->send_ops,
	};

	if (options->send_ops)
		init.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
	if (side->xrcd) {
		create_xrc_receive_qp(side);
	} else {
		init.recv_cq = side->recv_cq;
		init.srq = side->srq;
		init.cap.max_recv_wr = side->srq ? 0 : options->depth;
		init.cap.max_recv_sge = side->srq ? 0 : SIDE_MAX_SGE;
	}
	side->qp = must(ibv_create_qp_ex(side->context, &init));
	side->local.qp_num = side->qp->qp_num;
	side->local.psn = (side->qp->qp_num * 40503) & PSN_MASK;
}

static void create_cqs(struct side *side)
{
	/* Room for a few siblings. */
	int size = (int)side->options.depth * 4;

	if (side->options.channel)
		side->channel = must(ibv_create_comp_channel(side->context));
	side->send_cq = must(ibv_create_cq(side->context, size, NULL, side->channel, 0));
	side->recv_cq = must(ibv_create_cq(side->context, size, NULL, side->channel, 0));
}

void side_open(struct side *side, const struct side_options *options)
{
	struct ibv_port_attr port;

	memset(side, 0, sizeof(*side));
	side->options = with_defaults(options);
	side->context = open_device_at(side->options.device);
	side->pd = must(ibv_alloc_pd(side->context));
	side->buffer = map_pages(side->options.size);
	side->mr =
		must(ibv_reg_mr(side->pd, side->buffer, side->options.size, side->options.access));
	create_cqs(side);
	if (side->options.type == IBV_QPT_XRC_SEND)
		create_xrc_srq(side, open_anonymous_domain(side->context));
	else if (side->options.srq)
		create_srq(side);
	create_qps(side);

	expect_ok(ibv_query_gid(side->context, PORT, side->options.gid_index, &side->local.gid));
	expect_ok(ibv_query_port(side->context, PORT, &port));
	side->local.lid = port.lid;
	side->local.buffer = (uintptr_t)side->buffer;
	side->local.rkey = side->mr->rkey;
}

void side_join_domain(struct side *side, struct ibv_xrcd *xrcd)
{
	expect_ok(ibv_destroy_qp(side->xrc_qp));
	expect_ok(ibv_destroy_srq(side->srq));
	expect_ok(ibv_close_xrcd(side->xrcd));
	create_xrc_srq(side, xrcd);
	create_xrc_receive_qp(side);
}

void side_renew_qp(struct side *side)
{
	expect_ok(ibv_destroy_qp(side->qp));
	create_qps(side);
}

void side_meet(struct side *side, int rank)
{
	peer_exchange(rank, &side->local, &side->remote, sizeof(side->local));
}

static void make_ready(struct side *side, const struct ibv_qp_attr *attr)
{
	struct ibv_qp_attr own = *attr;

	if (side->xrc_qp) {
		qp_advance(side->xrc_qp, attr, IBV_QPS_RTS);
		own.dest_qp_num = side->remote.xrc_qp_num;
	}
	qp_advance(side->qp, &own, IBV_QPS_RTS);
	if (side->options.type == IBV_QPT_UD && !side->ah)
		side->ah = must(ibv_create_ah(side->pd, &own.ah_attr));
}

void side_connect_with(struct side *side, int rank, const struct ibv_qp_attr *attr)
{
	make_ready(side, attr);
	peer_send_value(rank, side->local.qp_num);
	peer_receive_value(rank);
}

void side_connect(struct side *side, int rank)
{
	struct ibv_qp_attr attr;

	side_meet(side, rank);
	attr = side_attr(side);
	side_connect_with(side, rank, &attr);
}

void side_open_connected(struct side *side, const struct side_options *options)
{
	side_open(side, options);
	side_connect(side, peer_other());
}

static void side_aim(struct side *side, const struct address *remote)
{
	side->remote = *remote;

	struct ibv_qp_attr attr = side_attr(side);

	qp_advance(side->qp, &attr, IBV_QPS_RTS);
	if (side->options.type == IBV_QPT_UD)
		side->ah = must(ibv_create_ah(side->pd, &attr.ah_attr));
}

void side_join(struct side *a, struct side *b)
{
	side_aim(a, &b->local);
	side_aim(b, &a->local);
}

void side_loop(struct side *side)
{
	struct ibv_qp_attr attr;

	side->remote = side->local;
	attr = side_attr(side);
	make_ready(side, &attr);
}

void side_open_looped(struct side *side, const struct side_options *options)
{
	side_open(side, options);
	side_loop(side);
}

struct side side_sibling(const struct side *side)
{
	struct side sibling = *side;

	sibling.ah = NULL;
	create_qps(&sibling);
	return sibling;
}

void side_close(struct side *side)
{
	if (side->qp)
		expect_ok(ibv_destroy_qp(side->qp));
	if (side->xrc_qp)
		expect_ok(ibv_destroy_qp(side->xrc_qp));
	if (side->ah)
		expect_ok(ibv_destroy_ah(side->ah));
	if (side->srq)
		expect_ok(ibv_destroy_srq(side->srq));
	if (side->xrcd)
		expect_ok(ibv_close_xrcd(side->xrcd));
	if (side->send_cq)
		expect_ok(ibv_destroy_cq(side->send_cq));
	if (side->recv_cq)
		expect_ok(ibv_destroy_cq(side->recv_cq));
	if (side->channel)
		expect_ok(ibv_destroy_comp_channel(side->channel));
	if (side->mr)
		expect_ok(ibv_dereg_mr(side->mr));
	if (side->pd)
		expect_ok(ibv_dealloc_pd(side->pd));
	close_device(side->context);
	munmap(side->buffer, side->options.size);
}

struct ibv_qp_attr side_attr(const struct side *side)
{
	return (struct ibv_qp_attr){
		.port_num = PORT,
		.qkey = SIDE_QKEY,
		.qp_access_flags = REMOTE_ACCESS,
		.path_mtu = IBV_MTU_1024,
		.dest_qp_num = side->remote.qp_num,
		.rq_psn = side->remote.psn,
		.sq_psn = side->local.psn,
		.max_rd_atomic = 16,
		.max_dest_rd_atomic = 16,
		.min_rnr_timer = 12,
		.timeout = PATIENT_TIMEOUT,
		.retry_cnt = 7,
		.rnr_retry = 7,
		.ah_attr = { .is_global = 1,
			     .dlid = side->remote.lid,
			     .port_num = PORT,
			     .grh = { .dgid = side->remote.gid,
				      .sgid_index = (uint8_t)side->options.gid_index,
				      .hop_limit = 64 } },
	};
}

int required_mask(enum ibv_qp_type type, enum ibv_qp_state state)
{
	const int port = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT;
	const int path =
		IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
	const int sender = IBV_QP_STATE | IBV_QP_SQ_PSN;
	bool responds = type == IBV_QPT_RC || type == IBV_QPT_XRC_RECV;
	bool retries = type == IBV_QPT_RC || type == IBV_QPT_XRC_SEND;

	switch (state) {
	case IBV_QPS_INIT:
		return port | (type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
	case IBV_QPS_RTR:
		if (type == IBV_QPT_UD)
			return IBV_QP_STATE;
		return responds ? path | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER : path;
	case IBV_QPS_RTS:
		if (retries)
			return sender | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
			       IBV_QP_MAX_QP_RD_ATOMIC;
		return type == IBV_QPT_XRC_RECV ? sender | IBV_QP_TIMEOUT : sender;
	default:
		return IBV_QP_STATE;
	}
}

void qp_advance(struct ibv_qp *qp, const struct ibv_qp_attr *attr, enum ibv_qp_state state)
{
	struct ibv_qp_attr next = *attr;

	for (next.qp_state = qp->state + 1; next.qp_state <= state; next.qp_state++)
		expect_ok(ibv_modify_qp(qp, &next, required_mask(qp->qp_type, next.qp_state)));
}

void qp_move(struct ibv_qp *qp, enum ibv_qp_state state)
{
	struct ibv_qp_attr attr = { .qp_state = state };

	expect_ok(ibv_modify_qp(qp, &attr, IBV_QP_STATE));
}

struct ibv_qp_attr qp_query(struct ibv_qp *qp)
{
	const int everything = (IBV_QP_DEST_QPN << 1) - 1;
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	memset(&attr, 0, sizeof(attr));
	expect_ok(ibv_query_qp(qp, &attr, everything, &init));
	return attr;
}

struct ibv_sge side_sge(const struct side *side, size_t offset, uint32_t length)
{
	return (struct ibv_sge){
		.addr = (uintptr_t)side->buffer + offset,
		.length = length,
		.lkey = side->mr->lkey,
	};
}

struct ibv_send_wr side_wr(const struct side *side, enum ibv_wr_opcode opcode, uint64_t wr_id,
			   struct ibv_sge *sge, size_t remote_offset)
{
	struct ibv_send_wr wr = {
		.wr_id = wr_id,
		.sg_list = sge,
		.num_sge = sge ? 1 : 0,
		.opcode = opcode,
		.send_flags = IBV_SEND_SIGNALED,
		.imm_data = htonl(SIDE_IMMEDIATE),
		.qp_type.xrc.remote_srqn = side->remote.srq_num,
	};

	if (side->options.type == IBV_QPT_UD) {
		wr.wr.ud.ah = side->ah;
		wr.wr.ud.remote_qpn = side->remote.qp_num;
		wr.wr.ud.remote_qkey = SIDE_QKEY;
	} else if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD || opcode == IBV_WR_ATOMIC_CMP_AND_SWP) {
		wr.wr.atomic.remote_addr = side->remote.buffer + remote_offset;
		wr.wr.atomic.rkey = side->remote.rkey;
		wr.wr.atomic.compare_add = 1;
	} else {
		wr.wr.rdma.remote_addr = side->remote.buffer + remote_offset;
		wr.wr.rdma.rkey = side->remote.rkey;
	}
	return wr;
}

void post_wr(const struct side *side, struct ibv_send_wr *wr)
{
	struct ibv_send_wr *bad;

	expect_ok(ibv_post_send(side->qp, wr, &bad));
}

void post_send(const struct side *side, enum ibv_wr_opcode opcode, uint64_t wr_id, size_t offset,
	       uint32_t length)
{
	struct ibv_sge sge = side_sge(side, offset, length);
	struct ibv_send_wr wr = side_wr(side, opcode, wr_id, &sge, offset);

	post_wr(side, &wr);
}

void post_recv_list(const struct side *side, uint64_t wr_id, struct ibv_sge *sges, int count)
{
	struct ibv_recv_wr wr = { .wr_id = wr_id, .sg_list = sges, .num_sge = count };
	struct ibv_recv_wr *bad;

	if (side->srq)
		expect_ok(ibv_post_srq_recv(side->srq, &wr, &bad));
	else
		expect_ok(ibv_post_recv(side->qp, &wr, &bad));
}

void post_recv(const struct side *side, uint64_t wr_id, size_t offset, uint32_t length)
{
	struct ibv_sge sge = side_sge(side, offset, length);

	post_recv_list(side, wr_id, &sge, 1);
}
