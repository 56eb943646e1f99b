/* How the device's costs grow with peers, queue pairs and regions. Usage: scale MEASUREMENT N */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "allocations.h"
#include "connection.h"
#include "measure.h"

enum {
	WARM_UP = 1000,
	ROUND_TRIPS = 200000,
	FOOTPRINT_QPS = 10000,
	REGISTRATIONS = 10000,
};

static void start_warm_peer(struct peer *peer, struct node *node, size_t round_trips)
{
	peer_start(peer, node, WARM_UP + round_trips);
	for (int i = 0; i < WARM_UP; i++)
		peer_round_trip(peer, node);
}

/* Ping-pong with one peer, beside others that each exchanged a message and fell silent. */
static void latency_beside_idle_peers(struct node *node, size_t count)
{
	struct peer active, *idle = calloc(count + 1, sizeof(*idle));
	static uint64_t samples[ROUND_TRIPS];

	REQUIRE(idle);
	for (size_t i = 0; i < count; i++) {
		peer_start(&idle[i], node, 1);
		peer_round_trip(&idle[i], node);
	}
	start_warm_peer(&active, node, ROUND_TRIPS);
	for (size_t i = 0; i < ROUND_TRIPS; i++) {
		uint64_t start = now_ns();

		peer_round_trip(&active, node);
		samples[i] = now_ns() - start;
	}
	report_latency(samples, ROUND_TRIPS);
	peer_stop(&active);
	for (size_t i = 0; i < count; i++)
		peer_stop(&idle[i]);
	free(idle);
}

static void allocations_in_round_trips(struct node *node, size_t count)
{
	struct peer peer;
	unsigned long before;

	start_warm_peer(&peer, node, count);
	before = allocations_so_far();
	for (size_t i = 0; i < count; i++)
		peer_round_trip(&peer, node);
	report("allocations", (double)(allocations_so_far() - before));
	peer_stop(&peer);
}

static void cpu_while_idle(struct node *node, size_t seconds)
{
	struct peer peer;
	uint64_t start, cpu;

	start_warm_peer(&peer, node, 0);
	start = now_ns();
	cpu = cpu_ns();
	sleep(seconds);
	report("cpu_percent", 100.0 * (double)(cpu_ns() - cpu) / (double)(now_ns() - start));
	peer_stop(&peer);
}

static void connect_qps(struct node *node, size_t count, uint32_t depth)
{
	for (size_t i = 0; i < count; i += 2) {
		struct ibv_qp *first = node_create_qp(node, depth);
		struct ibv_qp *second = node_create_qp(node, depth);

		node_connect_qp(node, first, second->qp_num);
		node_connect_qp(node, second, first->qp_num);
	}
}

/* The first QPs, which also start the device's thread, stay outside both measurements. */
static void time_to_connect(struct node *node, size_t count)
{
	uint64_t start;

	connect_qps(node, 2, 1);
	start = now_ns();
	connect_qps(node, count, 64);
	report("milliseconds", (double)(now_ns() - start) / 1e6);
}

static void memory_per_idle_qp(struct node *node, size_t depth)
{
	long before;

	connect_qps(node, 2, 1);
	before = resident_bytes();
	connect_qps(node, FOOTPRINT_QPS, depth);
	report("bytes", (double)(resident_bytes() - before) / FOOTPRINT_QPS);
}

static struct ibv_mr *register_page(struct node *node)
{
	static char page[4096];
	struct ibv_mr *mr = ibv_reg_mr(node->pd, page, sizeof(page), IBV_ACCESS_LOCAL_WRITE);

	REQUIRE(mr);
	return mr;
}

static void time_to_register(struct node *node, size_t existing)
{
	uint64_t start;

	for (size_t i = 0; i < existing; i++)
		register_page(node);
	start = now_ns();
	for (int i = 0; i < REGISTRATIONS; i++)
		REQUIRE(ibv_dereg_mr(register_page(node)) == 0);
	report("microseconds", (double)(now_ns() - start) / 1e3 / REGISTRATIONS);
}

static const struct {
	const char *name;
	const char *parameter;
	void (*measure)(struct node *node, size_t parameter);
} measurements[] = {
	{ "latency", "IDLE_PEERS", latency_beside_idle_peers },
	{ "allocations", "ROUND_TRIPS", allocations_in_round_trips },
	{ "idle", "SECONDS", cpu_while_idle },
	{ "connect", "QPS", time_to_connect },
	{ "footprint", "QUEUE_DEPTH", memory_per_idle_qp },
	{ "register", "EXISTING_REGIONS", time_to_register },
};

int main(int argc, char **argv)
{
	size_t count = sizeof(measurements) / sizeof(*measurements);
	static struct node node;

	for (size_t i = 0; argc == 3 && i < count; i++) {
		if (strcmp(argv[1], measurements[i].name) == 0) {
			node_open(&node);
			measurements[i].measure(&node, parse_count(argv[2]));
			return EXIT_SUCCESS;
		}
	}
	for (size_t i = 0; i < count; i++)
		fprintf(stderr, "usage: scale %s %s\n", measurements[i].name,
			measurements[i].parameter);
	return 2;
}
