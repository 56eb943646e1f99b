#include "connection.h"

#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "measure.h"

enum {
	PORT = 1,
	PEER_DEPTH = 16,
	CQ_DEPTH = 8192
};

void node_open(struct node *node)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);

	REQUIRE(devices && devices[0]);
	node->context = ibv_open_device(devices[0]);
	REQUIRE(node->context);
	ibv_free_device_list(devices);
	REQUIRE(ibv_query_gid(node->context, PORT, 0, &node->gid) == 0);
	node->mtu = IBV_MTU_1024;
	node->pd = ibv_alloc_pd(node->context);
	node->cq = ibv_create_cq(node->context, CQ_DEPTH, NULL, NULL, 0);
	REQUIRE(node->pd && node->cq);
	node->mr =
		ibv_reg_mr(node->pd, &node->message, sizeof(node->message), IBV_ACCESS_LOCAL_WRITE);
	REQUIRE(node->mr);
}

struct ibv_qp *node_create_qp(struct node *node, uint32_t depth)
{
	struct ibv_qp_init_attr attr = {
		.qp_type = IBV_QPT_RC,
		.send_cq = node->cq,
		.recv_cq = node->cq,
		.cap = { .max_send_wr = depth, .max_recv_wr = depth, .max_send_sge = 1, .max_recv_sge = 1, },
	};
	struct ibv_qp *qp = ibv_create_qp(node->pd, &attr);

	REQUIRE(qp);
	return qp;
}

void node_connect_qp(struct node *node, struct ibv_qp *qp, uint32_t remote_qpn)
{
	static const struct {
		enum ibv_qp_state state;
		int mask;
	} steps[] = {
		{ IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS },
		{ IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
				       IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER },
		{ IBV_QPS_RTS, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
				       IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC },
	};
	struct ibv_qp_attr attr = {
		.port_num = PORT,
		.qp_access_flags = NODE_ACCESS,
		.max_rd_atomic = 1,
		.max_dest_rd_atomic = 1,
		.ah_attr = { .is_global = 1, .port_num = PORT, .grh = { .dgid = node->gid, .hop_limit = 1 }, },
		.path_mtu = node->mtu,
		.dest_qp_num = remote_qpn,
		.min_rnr_timer = 12,
		.timeout = 14,
		.retry_cnt = 7,
		.rnr_retry = 7,
	};

	for (size_t i = 0; i < sizeof(steps) / sizeof(*steps); i++) {
		attr.qp_state = steps[i].state;
		REQUIRE(ibv_modify_qp(qp, &attr, IBV_QP_STATE | steps[i].mask) == 0);
	}
}

static struct ibv_sge message_sge(struct node *node)
{
	return (struct ibv_sge){ (uintptr_t)&node->message, sizeof(node->message), node->mr->lkey };
}

void node_post_receive(struct node *node, struct ibv_qp *qp)
{
	struct ibv_sge sge = message_sge(node);
	struct ibv_recv_wr wr = { .sg_list = &sge, .num_sge = 1 }, *bad;

	REQUIRE(ibv_post_recv(qp, &wr, &bad) == 0);
}

void node_post_send(struct node *node, struct ibv_qp *qp)
{
	struct ibv_sge sge = message_sge(node);
	struct ibv_send_wr wr = {
		.sg_list = &sge,
		.num_sge = 1,
		.opcode = IBV_WR_SEND,
		.send_flags = IBV_SEND_SIGNALED,
	};
	struct ibv_send_wr *bad;

	REQUIRE(ibv_post_send(qp, &wr, &bad) == 0);
}

/* Polls until a message arrives, passing over the completions of sends. */
static void await_message(struct node *node)
{
	for (;;) {
		struct ibv_wc wc;
		int count = ibv_poll_cq(node->cq, 1, &wc);

		REQUIRE(count == 0 || (count == 1 && wc.status == IBV_WC_SUCCESS));
		if (count == 1 && wc.opcode == IBV_WC_RECV)
			return;
	}
}

static uint32_t exchange(int control, uint32_t word)
{
	REQUIRE(write(control, &word, sizeof(word)) == sizeof(word));
	REQUIRE(read(control, &word, sizeof(word)) == sizeof(word));
	return word;
}

/* Returns once both sides are ready to receive. */
static struct ibv_qp *connect_over(int control, struct node *node)
{
	struct ibv_qp *qp = node_create_qp(node, PEER_DEPTH);

	node_connect_qp(node, qp, exchange(control, qp->qp_num));
	for (int i = 0; i < PEER_DEPTH; i++)
		node_post_receive(node, qp);
	exchange(control, 0);
	return qp;
}

static _Noreturn void echo(int control, size_t echoes)
{
	struct node node;
	struct ibv_qp *qp;
	char end;

	node_open(&node);
	qp = connect_over(control, &node);
	for (size_t i = 0; i < echoes; i++) {
		await_message(&node);
		node_post_send(&node, qp);
		node_post_receive(&node, qp);
	}
	REQUIRE(read(control, &end, 1) == 0);
	exit(EXIT_SUCCESS);
}

void peer_start(struct peer *peer, struct node *node, size_t echoes)
{
	int control[2];

	REQUIRE(socketpair(AF_UNIX, SOCK_STREAM, 0, control) == 0);
	peer->pid = fork();
	REQUIRE(peer->pid >= 0);
	close(control[peer->pid == 0 ? 0 : 1]);
	if (peer->pid == 0)
		echo(control[1], echoes);
	peer->control = control[0];
	peer->qp = connect_over(peer->control, node);
}

void peer_round_trip(struct peer *peer, struct node *node)
{
	node_post_send(node, peer->qp);
	await_message(node);
	node_post_receive(node, peer->qp);
}

void peer_stop(struct peer *peer)
{
	int status;

	/* Later children hold this descriptor too, so closing it would not be seen. */
	shutdown(peer->control, SHUT_WR);
	REQUIRE(waitpid(peer->pid, &status, 0) == peer->pid && status == 0);
	close(peer->control);
}
