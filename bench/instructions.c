/*
 * Messages of 8 bytes for callgrind to count. Two processes take turns, so no poll is empty. In a
 * turn, one takes its two completions, posts a request, and replaces the receive that was used.
 *
 * usage: instructions send|write|read|srq|ud|wr|cq_ex TURNS
 *
 * It dumps the first process's counts after each batch of TURNS.
 */
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <valgrind/callgrind.h>

#include "connection.h"
#include "measure.h"

enum {
	BATCHES = 41,
	DEPTH = 16,
	GRH_SIZE = 40,
	QKEY = 7,
};

static const struct mode {
	const char *name;
	enum ibv_wr_opcode opcode;
	bool srq, datagram, builder, extended_cq;
} modes[] = {
	{ "send", .opcode = IBV_WR_SEND },
	{ "write", .opcode = IBV_WR_RDMA_WRITE },
	{ "read", .opcode = IBV_WR_RDMA_READ },
	{ "srq", IBV_WR_SEND, .srq = true },
	{ "ud", IBV_WR_SEND, .datagram = true },
	{ "wr", IBV_WR_SEND, .builder = true },
	{ "cq_ex", IBV_WR_SEND, .extended_cq = true },
}, *mode = modes;

static struct meeting {
	atomic_uint turn;
	uint32_t qp_numbers[2];
	uint32_t rkeys[2];
} * meeting;

static unsigned int side;
static struct node node;
static struct ibv_cq_ex *cq_ex;
static struct ibv_qp *qp;
static struct ibv_ah *ah;
static struct ibv_mr *landing_mr;
static uint64_t landing[GRH_SIZE / sizeof(uint64_t) + 1];

static void await_turn(void)
{
	while (meeting->turn % 2 != side)
		;
}

static void create_qp(void)
{
	struct ibv_cq_init_attr_ex cq_attr = { .cqe = 2 * DEPTH };
	struct ibv_srq_init_attr srq_attr = { .attr = { .max_wr = DEPTH, .max_sge = 1 } };

	if (mode->extended_cq) {
		cq_ex = ibv_create_cq_ex(node.context, &cq_attr);
		node.cq = ibv_cq_ex_to_cq(cq_ex);
	}

	struct ibv_qp_init_attr_ex attr = {
		.qp_type = mode->datagram ? IBV_QPT_UD : IBV_QPT_RC,
		.send_cq = node.cq,
		.recv_cq = node.cq,
		.srq = mode->srq ? ibv_create_srq(node.pd, &srq_attr) : NULL,
		.cap = { DEPTH, DEPTH, 1, 1, sizeof(node.message) },
		.comp_mask =
			IBV_QP_INIT_ATTR_PD | (mode->builder ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0),
		.pd = node.pd,
		.send_ops_flags = IBV_QP_EX_WITH_SEND,
	};

	qp = ibv_create_qp_ex(node.context, &attr);
	landing_mr = ibv_reg_mr(node.pd, landing, sizeof(landing), NODE_ACCESS);
	REQUIRE(qp && landing_mr);
	meeting->qp_numbers[side] = qp->qp_num;
	meeting->rkeys[side] = landing_mr->rkey;
}

static void start_datagram_qp(void)
{
	static const int masks[] = {
		[IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY,
		[IBV_QPS_RTS] = IBV_QP_SQ_PSN,
	};
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT, .port_num = 1, .qkey = QKEY };
	struct ibv_ah_attr address = { .grh.dgid = node.gid, .is_global = 1, .port_num = 1 };

	for (; attr.qp_state <= IBV_QPS_RTS; attr.qp_state++)
		REQUIRE(ibv_modify_qp(qp, &attr, IBV_QP_STATE | masks[attr.qp_state]) == 0);
	ah = ibv_create_ah(node.pd, &address);
	REQUIRE(ah);
}

static void post_receive(void)
{
	struct ibv_sge sge = { (uintptr_t)landing, sizeof(landing), landing_mr->lkey };
	struct ibv_recv_wr wr = { .sg_list = &sge, .num_sge = 1 }, *bad;

	REQUIRE(!(qp->srq ? ibv_post_srq_recv(qp->srq, &wr, &bad) : ibv_post_recv(qp, &wr, &bad)));
}

static void build_request(struct ibv_qp_ex *builder)
{
	ibv_wr_start(builder);
	builder->wr_flags = IBV_SEND_SIGNALED;
	ibv_wr_send(builder);
	ibv_wr_set_inline_data(builder, &node.message, sizeof(node.message));
	REQUIRE(ibv_wr_complete(builder) == 0);
}

static void post_request(void)
{
	struct ibv_sge sge = { (uintptr_t)&node.message, sizeof(node.message), node.mr->lkey };
	struct ibv_send_wr *bad;
	struct ibv_send_wr wr = {
		.sg_list = &sge,
		.num_sge = 1,
		.opcode = mode->opcode,
		.send_flags = IBV_SEND_SIGNALED | IBV_SEND_INLINE,
		.wr.rdma = { (uintptr_t)landing, meeting->rkeys[!side] },
	};

	if (mode->datagram) {
		wr.wr.ud.ah = ah;
		wr.wr.ud.remote_qpn = meeting->qp_numbers[!side];
		wr.wr.ud.remote_qkey = QKEY;
	}
	REQUIRE(ibv_post_send(qp, &wr, &bad) == 0);
}

static bool take_completion(void)
{
	struct ibv_wc wc;

	if (!cq_ex) {
		int count = ibv_poll_cq(node.cq, 1, &wc);

		REQUIRE(count == 0 || (count == 1 && wc.status == IBV_WC_SUCCESS));
		return count;
	}
	if (ibv_start_poll(cq_ex, &(struct ibv_poll_cq_attr){ 0 }))
		return false;
	REQUIRE(cq_ex->status == IBV_WC_SUCCESS);
	ibv_end_poll(cq_ex);
	return true;
}

static void take_turn(bool is_first)
{
	bool receives = mode->opcode == IBV_WR_SEND && (side || !is_first);

	await_turn();
	for (int due = receives + !is_first; due;)
		due -= take_completion();
	if (mode->builder)
		build_request(ibv_qp_to_qp_ex(qp));
	else
		post_request();
	if (receives)
		post_receive();
	meeting->turn++;
}

static void set_up(void)
{
	node_open(&node);
	await_turn();
	create_qp();
	meeting->turn++;
	await_turn();
	if (mode->datagram)
		start_datagram_qp();
	else
		node_connect_qp(&node, qp, meeting->qp_numbers[!side]);
	for (int i = 0; i < DEPTH; i++)
		post_receive();
	meeting->turn++;
	take_turn(true);
}

int main(int argc, char **argv)
{
	int status = 0;

	REQUIRE(argc == 3);
	while (strcmp(mode->name, argv[1]) != 0)
		REQUIRE(++mode < modes + sizeof(modes) / sizeof(*modes));

	size_t turns = parse_count(argv[2]);

	meeting = mmap(NULL, sizeof(*meeting), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS,
		       -1, 0);
	REQUIRE(meeting != MAP_FAILED);
	side = fork() == 0;
	set_up();
	CALLGRIND_ZERO_STATS;
	CALLGRIND_TOGGLE_COLLECT;
	for (int batch = 0; batch < BATCHES; batch++) {
		for (size_t i = 0; i < turns; i++)
			take_turn(false);
		if (!side) {
			CALLGRIND_DUMP_STATS;
		}
	}
	CALLGRIND_TOGGLE_COLLECT;
	REQUIRE(side || (wait(&status) > 0 && status == 0));
	return EXIT_SUCCESS;
}
