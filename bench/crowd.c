/*
 * A ping-pong of 8 bytes beside QPs that stream WRITEs to the same peer. All use one CQ.
 *
 * usage: crowd BULK_QPS
 */
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "connection.h"
#include "measure.h"

enum {
	MOST_QPS = 1024,
	WRITE_SIZE = 1 << 20,
	DEPTH = 4,
	WARM_UP = 100,
	ROUND_TRIPS = 400,
};

/* The first QP is the ping-pong's. */
static struct meeting {
	atomic_uint arrivals;
	atomic_bool finished;
	uint32_t rkey;
	uint32_t qp_numbers[2][1 + MOST_QPS];
} * meeting;

static struct node node;
static struct ibv_qp *qps[1 + MOST_QPS];
static struct ibv_mr *bulk_mr;
static uint8_t bulk[WRITE_SIZE];

static void meet(void)
{
	for (unsigned int all = (meeting->arrivals++ | 1) + 1; meeting->arrivals < all;)
		;
}

static void post_write(uint64_t index)
{
	struct ibv_sge sge = { (uintptr_t)bulk, sizeof(bulk), bulk_mr->lkey };
	struct ibv_send_wr *bad;
	struct ibv_send_wr wr = {
		.wr_id = index,
		.sg_list = &sge,
		.num_sge = 1,
		.opcode = IBV_WR_RDMA_WRITE,
		.send_flags = IBV_SEND_SIGNALED,
		.wr.rdma = { (uintptr_t)bulk, meeting->rkey },
	};

	REQUIRE(ibv_post_send(qps[index], &wr, &bad) == 0);
}

/* Keeps the streams going until a message arrives. False if the run ends first. */
static bool await_message(void)
{
	static uint64_t ended[DEPTH * MOST_QPS];
	static size_t ended_count;

	while (!meeting->finished) {
		struct ibv_wc wc;
		int count = ibv_poll_cq(node.cq, 1, &wc);

		REQUIRE(count == 0 || (count == 1 && wc.status == IBV_WC_SUCCESS));
		/* Posting only when the CQ is empty keeps the answer from waiting in there. */
		if (!count && ended_count)
			post_write(ended[--ended_count]);
		if (count && wc.opcode == IBV_WC_RDMA_WRITE)
			ended[ended_count++] = wc.wr_id;
		if (count && wc.opcode == IBV_WC_RECV) {
			node_post_receive(&node, qps[0]);
			return true;
		}
	}
	return false;
}

static void connect_qps(bool is_target, size_t bulk_qps)
{
	node_open(&node);
	bulk_mr = ibv_reg_mr(node.pd, bulk, sizeof(bulk), NODE_ACCESS);
	REQUIRE(bulk_mr);
	if (is_target)
		meeting->rkey = bulk_mr->rkey;
	for (size_t i = 0; i <= bulk_qps; i++) {
		qps[i] = node_create_qp(&node, DEPTH);
		meeting->qp_numbers[is_target][i] = qps[i]->qp_num;
	}
	meet();
	for (size_t i = 0; i <= bulk_qps; i++)
		node_connect_qp(&node, qps[i], meeting->qp_numbers[!is_target][i]);
	node_post_receive(&node, qps[0]);
	meet();
}

int main(int argc, char **argv)
{
	static uint64_t round_trips[WARM_UP + ROUND_TRIPS];
	size_t bulk_qps = argc == 2 ? parse_count(argv[1]) : 0;
	int status;

	meeting = mmap(NULL, sizeof(*meeting), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS,
		       -1, 0);
	REQUIRE(meeting != MAP_FAILED && bulk_qps && bulk_qps <= MOST_QPS);
	if (fork() == 0) {
		connect_qps(true, bulk_qps);
		while (await_message())
			node_post_send(&node, qps[0]);
		return EXIT_SUCCESS;
	}
	connect_qps(false, bulk_qps);
	for (size_t i = 0; i < DEPTH * bulk_qps; i++)
		post_write(1 + i % bulk_qps);
	for (size_t i = 0; i < WARM_UP + ROUND_TRIPS; i++) {
		uint64_t before = now_ns();

		node_post_send(&node, qps[0]);
		await_message();
		round_trips[i] = now_ns() - before;
	}
	meeting->finished = true;
	REQUIRE(wait(&status) > 0 && status == 0);
	report_latency(round_trips + WARM_UP, ROUND_TRIPS);
	return EXIT_SUCCESS;
}
