/*
 * Sets up and tears down connections between two processes, one after the other, each with its QPs.
 * Reports their rate and what each process grew by. Usage: cm_rate CYCLES
 */
#include <arpa/inet.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "measure.h"

enum {
	WARM_UP = 1000,
	TIMEOUT_MS = 2000
};

struct side {
	struct rdma_event_channel *channel;
	struct sockaddr_in server;
	struct ibv_cq *cq;
	/* The server's next request, if it arrived while the last connection was closing. */
	struct rdma_cm_id *requested;
};

struct growth {
	long descriptors;
	long bytes;
	uint64_t ns;
};

/* Time-wait exits come on their own schedule, and are passed over. */
static void await_event(struct side *side, enum rdma_cm_event_type wanted)
{
	for (;;) {
		struct rdma_cm_event *event;
		enum rdma_cm_event_type type;

		REQUIRE(rdma_get_cm_event(side->channel, &event) == 0);
		type = event->event;
		if (type == RDMA_CM_EVENT_CONNECT_REQUEST)
			side->requested = event->id;
		rdma_ack_cm_event(event);
		if (type == wanted)
			return;
		REQUIRE(type == RDMA_CM_EVENT_CONNECT_REQUEST ||
			type == RDMA_CM_EVENT_TIMEWAIT_EXIT);
	}
}

static void create_qp(struct side *side, struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr attr = {
		.qp_type = IBV_QPT_RC,
		.cap = { .max_send_wr = 16, .max_recv_wr = 16, .max_send_sge = 1, .max_recv_sge = 1, },
	};

	if (!side->cq)
		side->cq = ibv_create_cq(id->verbs, 32, NULL, NULL, 0);
	REQUIRE(side->cq);
	attr.send_cq = attr.recv_cq = side->cq;
	REQUIRE(rdma_create_qp(id, NULL, &attr) == 0);
}

static void destroy(struct rdma_cm_id *id)
{
	rdma_destroy_qp(id);
	REQUIRE(rdma_destroy_id(id) == 0);
}

static void serve_one(struct side *side)
{
	struct rdma_cm_id *id;

	if (!side->requested)
		await_event(side, RDMA_CM_EVENT_CONNECT_REQUEST);
	id = side->requested;
	side->requested = NULL;
	create_qp(side, id);
	REQUIRE(rdma_accept(id, NULL) == 0);
	await_event(side, RDMA_CM_EVENT_ESTABLISHED);
	await_event(side, RDMA_CM_EVENT_DISCONNECTED);
	REQUIRE(rdma_disconnect(id) == 0);
	destroy(id);
}

static void connect_one(struct side *side)
{
	struct rdma_cm_id *id;

	REQUIRE(rdma_create_id(side->channel, &id, NULL, RDMA_PS_TCP) == 0);
	REQUIRE(rdma_resolve_addr(id, NULL, (struct sockaddr *)&side->server, TIMEOUT_MS) == 0);
	await_event(side, RDMA_CM_EVENT_ADDR_RESOLVED);
	REQUIRE(rdma_resolve_route(id, TIMEOUT_MS) == 0);
	await_event(side, RDMA_CM_EVENT_ROUTE_RESOLVED);
	create_qp(side, id);
	REQUIRE(rdma_connect(id, NULL) == 0);
	await_event(side, RDMA_CM_EVENT_ESTABLISHED);
	REQUIRE(rdma_disconnect(id) == 0);
	await_event(side, RDMA_CM_EVENT_DISCONNECTED);
	destroy(id);
}

static struct growth repeat(void (*cycle)(struct side *), struct side *side, size_t cycles)
{
	struct growth before;

	for (int i = 0; i < WARM_UP; i++)
		cycle(side);
	before = (struct growth){ open_descriptors(), resident_bytes(), now_ns() };
	for (size_t i = 0; i < cycles; i++)
		cycle(side);
	return (struct growth){
		.ns = now_ns() - before.ns,
		.descriptors = open_descriptors() - before.descriptors,
		.bytes = resident_bytes() - before.bytes,
	};
}

/* Writes its address to the client, and at the end its growth. */
static _Noreturn void run_server(int to_client, size_t cycles)
{
	struct side side = { .channel = rdma_create_event_channel() };
	struct rdma_cm_id *listener;
	struct growth growth;
	char end;

	side.server.sin_family = AF_INET;
	side.server.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
	REQUIRE(side.channel && rdma_create_id(side.channel, &listener, NULL, RDMA_PS_TCP) == 0);
	REQUIRE(rdma_bind_addr(listener, (struct sockaddr *)&side.server) == 0);
	REQUIRE(rdma_listen(listener, 16) == 0);
	side.server.sin_port = rdma_get_src_port(listener);
	REQUIRE(write(to_client, &side.server, sizeof(side.server)) == sizeof(side.server));
	growth = repeat(serve_one, &side, cycles);
	REQUIRE(write(to_client, &growth, sizeof(growth)) == sizeof(growth));
	/* Leaving early would close descriptors in the client, and hide as many leaks. */
	REQUIRE(read(to_client, &end, 1) == 0);
	exit(EXIT_SUCCESS);
}

static void run_client(int to_server, size_t cycles)
{
	struct side side = { .channel = rdma_create_event_channel() };
	struct growth own, server;

	REQUIRE(side.channel);
	REQUIRE(read(to_server, &side.server, sizeof(side.server)) == sizeof(side.server));
	own = repeat(connect_one, &side, cycles);
	REQUIRE(read(to_server, &server, sizeof(server)) == sizeof(server));
	report("per_second", (double)cycles * 1e9 / (double)own.ns);
	report("descriptors", (double)(own.descriptors + server.descriptors));
	report("bytes_per_cycle", (double)(own.bytes + server.bytes) / (double)cycles);
}

int main(int argc, char **argv)
{
	int control[2], status;
	size_t cycles;
	pid_t server;

	if (argc != 2) {
		fputs("usage: cm_rate CYCLES\n", stderr);
		return 2;
	}
	cycles = parse_count(argv[1]);
	REQUIRE(cycles > 0 && socketpair(AF_UNIX, SOCK_STREAM, 0, control) == 0);
	server = fork();
	REQUIRE(server >= 0);
	close(control[server == 0 ? 0 : 1]);
	if (server == 0)
		run_server(control[1], cycles);
	run_client(control[0], cycles);
	close(control[0]);
	REQUIRE(waitpid(server, &status, 0) == server && status == 0);
	return EXIT_SUCCESS;
}
