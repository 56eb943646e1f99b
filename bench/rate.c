/*
 * Small messages in shapes that perftest lacks.
 *
 * usage: rate threads|processes N   SENDs a second from N workers, each with its own CQ and QPs
 *        rate pingpong 0|1|2        a round trip's half; 1 adds an idle armed CQ, and 2 a QP on it
 */
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "connection.h"
#include "measure.h"

enum {
	DEPTH = 64,
	BATCH = 16,
	MESSAGES = 1 << 21,
	ROUND_TRIPS = 200000,
	MOST_WORKERS = 64
};

static struct node shared_node;
static size_t workers;
static struct start {
	atomic_size_t ready;
	_Atomic uint64_t time;
} * start;

static void post_receive(struct ibv_qp *qp, struct ibv_sge *sge)
{
	struct ibv_recv_wr wr = { .sg_list = sge, .num_sge = 1 }, *bad;

	REQUIRE(ibv_post_recv(qp, &wr, &bad) == 0);
}

static void exchange_batch(struct node *node, struct ibv_qp *from, struct ibv_qp *to,
			   struct ibv_sge *sge)
{
	struct ibv_send_wr wr = { .sg_list = sge, .num_sge = 1, .opcode = IBV_WR_SEND }, *bad;
	struct ibv_wc wc[BATCH];

	for (int i = 1; i <= BATCH; i++) {
		wr.send_flags = IBV_SEND_INLINE | (i == BATCH ? IBV_SEND_SIGNALED : 0);
		REQUIRE(ibv_post_send(from, &wr, &bad) == 0);
	}
	for (int left = BATCH + 1; left;) {
		int count = ibv_poll_cq(node->cq, BATCH, wc);

		for (int i = 0; i < count; i++, left--) {
			REQUIRE(wc[i].status == IBV_WC_SUCCESS);
			if (wc[i].opcode == IBV_WC_RECV)
				post_receive(to, sge);
		}
	}
}

static void *stream(void *unused)
{
	struct node node = shared_node;

	node.cq = ibv_create_cq(node.context, 4 * DEPTH, NULL, NULL, 0);
	node.mr = ibv_reg_mr(node.pd, &node.message, sizeof(node.message), IBV_ACCESS_LOCAL_WRITE);
	REQUIRE(node.cq && node.mr);

	struct ibv_sge sge = { (uintptr_t)&node.message, sizeof(node.message), node.mr->lkey };
	struct ibv_qp *from = node_create_qp(&node, DEPTH);
	struct ibv_qp *to = node_create_qp(&node, DEPTH);

	node_connect_qp(&node, from, to->qp_num);
	node_connect_qp(&node, to, from->qp_num);
	for (int i = 0; i < DEPTH; i++)
		post_receive(to, &sge);
	for (start->ready++; start->ready < workers;)
		;
	start->time = now_ns();
	for (int sent = 0; sent < MESSAGES; sent += BATCH)
		exchange_batch(&node, from, to, &sge);
	return unused;
}

static void run_threads(void)
{
	pthread_t threads[MOST_WORKERS];

	node_open(&shared_node);
	for (size_t i = 0; i < workers; i++)
		REQUIRE(pthread_create(&threads[i], NULL, stream, NULL) == 0);
	for (size_t i = 0; i < workers; i++)
		pthread_join(threads[i], NULL);
}

static void run_processes(void)
{
	int status;

	for (size_t i = 0; i < workers; i++) {
		if (fork() == 0) {
			node_open(&shared_node);
			stream(NULL);
			_exit(EXIT_SUCCESS);
		}
	}
	while (wait(&status) > 0)
		REQUIRE(status == 0);
}

static void pingpong(size_t armed)
{
	static uint64_t round_trips[ROUND_TRIPS];
	struct peer peer;

	node_open(&shared_node);
	peer_start(&peer, &shared_node, ROUND_TRIPS);

	struct node idle = shared_node;

	idle.cq = ibv_create_cq(idle.context, 8, NULL, ibv_create_comp_channel(idle.context), 0);
	REQUIRE(idle.cq && (!armed || ibv_req_notify_cq(idle.cq, 0) == 0));
	if (armed > 1)
		node_create_qp(&idle, 1);
	for (size_t i = 0; i < ROUND_TRIPS; i++) {
		uint64_t before = now_ns();

		peer_round_trip(&peer, &shared_node);
		round_trips[i] = now_ns() - before;
	}
	peer_stop(&peer);
	report_latency(round_trips, ROUND_TRIPS);
}

int main(int argc, char **argv)
{
	REQUIRE(argc == 3);
	workers = parse_count(argv[2]);
	if (strcmp(argv[1], "pingpong") == 0) {
		pingpong(workers);
		return EXIT_SUCCESS;
	}
	start = mmap(NULL, sizeof(*start), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		     0);
	REQUIRE(start != MAP_FAILED && workers <= MOST_WORKERS);
	if (strcmp(argv[1], "threads") == 0)
		run_threads();
	else
		run_processes();
	report("millions_per_second",
	       1e3 * MESSAGES * (double)workers / (double)(now_ns() - start->time));
	return EXIT_SUCCESS;
}
