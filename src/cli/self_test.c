/* The self-test of `softverbs doctor`: an ordinary verbs program, in two processes. */
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "cli/doctor.h"

/* The preloaded library defines these. Weak, so that the command needs no libibverbs to start. */
#pragma weak ibv_get_device_list
#pragma weak ibv_free_device_list
#pragma weak ibv_open_device
#pragma weak ibv_close_device
#pragma weak ibv_query_gid
#pragma weak ibv_alloc_pd
#pragma weak ibv_dealloc_pd
#pragma weak ibv_reg_mr
#pragma weak ibv_reg_mr_iova2
#pragma weak ibv_dereg_mr
#pragma weak ibv_create_cq
#pragma weak ibv_destroy_cq
#pragma weak ibv_create_qp
#pragma weak ibv_modify_qp
#pragma weak ibv_destroy_qp
#pragma weak ibv_query_port
#pragma weak ibv_wc_status_str

#define MEASURING_TIME (SV_SECOND / 4)

enum {
	DEADLINE_SECONDS = 60,
	DEPTH = 8,
	SMALL = 8,
	LARGE = 1 << 20,
	MAX_SAMPLES = 1 << 16,
	ADDEND = 7,
	ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |
		 IBV_ACCESS_REMOTE_ATOMIC,
};

/* What each side registers. */
struct memory {
	uint64_t outgoing;
	uint64_t incoming;
	uint64_t counter;
	uint8_t pattern[LARGE];
	uint8_t copy[LARGE];
};

struct address {
	uint64_t memory;
	uint32_t rkey;
	uint32_t qp_num;
};

struct side {
	const struct sv_config *config;
	int channel; /* A socket to the other side. */
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_mr *mr;
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	struct memory *memory;
	struct address remote;
	char failure[128];
};

static bool fail(struct side *side, const char *what, const char *why)
{
	(void)snprintf(side->failure, sizeof(side->failure), "%s: %s", what, why);
	return false;
}

static bool made(struct side *side, const char *call, const void *object)
{
	return object || fail(side, call, strerror(errno));
}

static bool called(struct side *side, const char *call, int error)
{
	return !error || fail(side, call, strerror(error > 0 ? error : errno));
}

static bool open_device(struct side *side)
{
	struct ibv_device **list = ibv_get_device_list ? ibv_get_device_list(NULL) : NULL;
	bool found = list && list[0] && strcmp(list[0]->name, side->config->name) == 0;

	side->context = found ? ibv_open_device(list[0]) : NULL;
	if (list)
		ibv_free_device_list(list);
	if (!found)
		return fail(side, "no device", "LD_PRELOAD had no effect");
	return made(side, "ibv_open_device", side->context);
}

static bool create_objects(struct side *side)
{
	struct ibv_qp_init_attr attr = {
		.qp_type = IBV_QPT_RC,
		.cap = { DEPTH, DEPTH, 1, 1, 0 },
	};

	if (!made(side, "calloc", side->memory = calloc(1, sizeof(*side->memory))) ||
	    !made(side, "ibv_alloc_pd", side->pd = ibv_alloc_pd(side->context)) ||
	    !made(side, "ibv_reg_mr",
		  side->mr = ibv_reg_mr(side->pd, side->memory, sizeof(*side->memory), ACCESS)) ||
	    !made(side, "ibv_create_cq",
		  side->cq = ibv_create_cq(side->context, 2 * DEPTH, NULL, NULL, 0)))
		return false;
	attr.send_cq = attr.recv_cq = side->cq;
	return made(side, "ibv_create_qp", side->qp = ibv_create_qp(side->pd, &attr));
}

static void destroy_objects(struct side *side)
{
	if (side->qp)
		ibv_destroy_qp(side->qp);
	if (side->cq)
		ibv_destroy_cq(side->cq);
	if (side->mr)
		ibv_dereg_mr(side->mr);
	if (side->pd)
		ibv_dealloc_pd(side->pd);
	if (side->context)
		ibv_close_device(side->context);
	free(side->memory);
}

/* Gives our address and takes the other side's, which also makes each wait for the other. */
static bool meet(struct side *side)
{
	struct address local = { (uintptr_t)side->memory, side->mr->rkey, side->qp->qp_num };

	if (send(side->channel, &local, sizeof(local), MSG_NOSIGNAL) == sizeof(local) &&
	    recv(side->channel, &side->remote, sizeof(local), 0) == sizeof(local))
		return true;
	return fail(side, "the second process", "it gave up");
}

static bool move_to(struct side *side, struct ibv_qp_attr *attr, enum ibv_qp_state state, int mask)
{
	attr->qp_state = state;
	return called(side, "ibv_modify_qp", ibv_modify_qp(side->qp, attr, mask | IBV_QP_STATE));
}

static bool connect_qp(struct side *side)
{
	struct ibv_port_attr port;

	if (!called(side, "ibv_query_port", ibv_query_port(side->context, 1, &port)))
		return false;

	struct ibv_qp_attr attr = {
		.port_num = 1,
		.qp_access_flags = ACCESS,
		.path_mtu = port.active_mtu,
		.dest_qp_num = side->remote.qp_num,
		.ah_attr = { .port_num = 1, .dlid = port.lid, .is_global = 1, .grh.hop_limit = 1 },
		.max_rd_atomic = 1,
		.max_dest_rd_atomic = 1,
		.min_rnr_timer = 12,
		.timeout = 18,
		.retry_cnt = 7,
		.rnr_retry = 7,
	};

	return called(side, "ibv_query_gid",
		      ibv_query_gid(side->context, 1, 0, &attr.ah_attr.grh.dgid)) &&
	       move_to(side, &attr, IBV_QPS_INIT,
		       IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS) &&
	       move_to(side, &attr, IBV_QPS_RTR,
		       IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
			       IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER) &&
	       move_to(side, &attr, IBV_QPS_RTS,
		       IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
			       IBV_QP_MAX_QP_RD_ATOMIC);
}

static bool post_receive(struct side *side)
{
	struct ibv_sge sge = { (uintptr_t)&side->memory->incoming, SMALL, side->mr->lkey };
	struct ibv_recv_wr wr = { .sg_list = &sge, .num_sge = 1 };
	struct ibv_recv_wr *bad;

	return called(side, "ibv_post_recv", ibv_post_recv(side->qp, &wr, &bad));
}

/* WRITE and READ aim at the other side's pattern, and an atomic at its counter. */
static bool post(struct side *side, enum ibv_wr_opcode opcode, void *local, uint32_t size)
{
	struct ibv_sge sge = { (uintptr_t)local, size, side->mr->lkey };
	struct ibv_send_wr wr = {
		.opcode = opcode, .sg_list = &sge, .num_sge = 1, .send_flags = IBV_SEND_SIGNALED
	};
	struct ibv_send_wr *bad;

	if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		wr.wr.atomic.remote_addr = side->remote.memory + offsetof(struct memory, counter);
		wr.wr.atomic.rkey = side->remote.rkey;
		wr.wr.atomic.compare_add = ADDEND;
	} else {
		wr.wr.rdma.remote_addr = side->remote.memory + offsetof(struct memory, pattern);
		wr.wr.rdma.rkey = side->remote.rkey;
	}
	return called(side, "ibv_post_send", ibv_post_send(side->qp, &wr, &bad));
}

static bool complete(struct side *side, int count)
{
	struct ibv_wc wc;

	while (count > 0) {
		int polled = ibv_poll_cq(side->cq, 1, &wc);

		if (polled < 0)
			return fail(side, "ibv_poll_cq", "the CQ is broken");
		if (polled && wc.status != IBV_WC_SUCCESS)
			return fail(side, "a request failed", ibv_wc_status_str(wc.status));
		count -= polled;
	}
	return true;
}

static bool set_up(struct side *side)
{
	return open_device(side) && create_objects(side) && meet(side) && connect_qp(side) &&
	       post_receive(side) && meet(side);
}

/* Echoes numbers until a zero comes. From then on the device serves alone, as a NIC would. */
static bool respond(struct side *side)
{
	struct memory *memory = side->memory;
	char end;

	/* After the first number, each comes with the completion of the echo before it. */
	for (int due = 1; complete(side, due); due = 2) {
		memory->outgoing = memory->incoming;
		if (!memory->outgoing)
			return recv(side->channel, &end, 1, 0) == 0;
		if (!post_receive(side) || !post(side, IBV_WR_SEND, &memory->outgoing, SMALL))
			break;
	}
	return false;
}

static int compare_times(const void *a, const void *b)
{
	return (*(const uint64_t *)a > *(const uint64_t *)b) -
	       (*(const uint64_t *)a < *(const uint64_t *)b);
}

static bool time_round_trips(struct side *side, uint64_t *times, size_t *count)
{
	struct memory *memory = side->memory;
	uint64_t now = sv_now();

	for (uint64_t end = now + MEASURING_TIME; now < end && *count < MAX_SAMPLES; ++*count) {
		uint64_t start = now;

		memory->outgoing++;
		if (!post(side, IBV_WR_SEND, &memory->outgoing, SMALL) || !complete(side, 2) ||
		    !post_receive(side))
			return false;
		if (memory->incoming != memory->outgoing)
			return fail(side, "SEND", "the echo differs from the message");
		now = sv_now();
		times[*count] = now - start;
	}
	memory->outgoing = 0;
	return post(side, IBV_WR_SEND, &memory->outgoing, SMALL) && complete(side, 1);
}

static bool test_send(struct side *side)
{
	uint64_t *times = calloc(MAX_SAMPLES, sizeof(*times));
	size_t count = 0;
	bool passed = made(side, "calloc", times) && time_round_trips(side, times, &count);

	if (passed) {
		size_t middle = count / 2;

		qsort(times, count, sizeof(*times), compare_times);
		sv_doctor_report(SV_VERDICT_OK, "SEND latency",
				 "%.2f us at %d bytes (half the median of %zu round trips)",
				 (double)times[middle] / 2 / SV_MICROSECOND, SMALL, count);
	}
	free(times);
	return passed;
}

static bool test_bandwidth(struct side *side, enum ibv_wr_opcode opcode, uint8_t *local,
			   const char *subject)
{
	uint64_t start = sv_now();
	uint64_t count = 0;

	for (; count < DEPTH || sv_now() - start < MEASURING_TIME; count++)
		if ((count >= DEPTH && !complete(side, 1)) || !post(side, opcode, local, LARGE))
			return false;
	if (!complete(side, DEPTH))
		return false;

	double rate = (double)(count * LARGE) / (double)(sv_now() - start);

	if (memcmp(local, side->memory->pattern, LARGE) != 0)
		return fail(side, "READ", "the data differs from what was written");
	sv_doctor_report(SV_VERDICT_OK, subject, "%.2f GB/s at 1 MiB", rate);
	return true;
}

static bool test_atomic(struct side *side)
{
	uint64_t *original = &side->memory->counter;

	if (side->config->device.orig_attr.atomic_cap == IBV_ATOMIC_NONE)
		return true;
	for (uint64_t expected = 0; expected <= ADDEND; expected += ADDEND) {
		if (!post(side, IBV_WR_ATOMIC_FETCH_AND_ADD, original, sizeof(*original)) ||
		    !complete(side, 1))
			return false;
		if (*original != expected)
			return fail(side, "fetch-and-add", "the sum is wrong");
	}
	sv_doctor_report(SV_VERDICT_OK, "atomics", "fetch-and-add gives the right sums");
	return true;
}

static bool initiate(struct side *side)
{
	struct memory *memory = side->memory;

	sv_doctor_report(SV_VERDICT_OK, "connection", "two RC queue pairs on %s",
			 side->config->name);
	for (size_t i = 0; i < LARGE; i++)
		memory->pattern[i] = (uint8_t)(i % 251);
	return test_send(side) &&
	       test_bandwidth(side, IBV_WR_RDMA_WRITE, memory->pattern, "WRITE bandwidth") &&
	       test_bandwidth(side, IBV_WR_RDMA_READ, memory->copy, "READ bandwidth") &&
	       test_atomic(side);
}

static bool play(struct side *side, bool (*part)(struct side *side))
{
	alarm(DEADLINE_SECONDS);

	bool passed = set_up(side) && part(side);

	destroy_objects(side);
	return passed;
}

bool sv_doctor_self_test(const struct sv_config *config)
{
	struct side side = { .config = config };
	pid_t parent = getpid();
	int ends[2];
	pid_t child = socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) == 0 ? fork() : -1;

	if (child < 0) {
		sv_doctor_report(SV_VERDICT_FAIL, "self-test", "cannot start a second process: %m");
		return false;
	}
	side.channel = ends[!child];
	close(ends[!!child]);
	if (!child) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		_exit(getppid() == parent && play(&side, respond) ? EXIT_SUCCESS : EXIT_FAILURE);
	}

	bool passed = play(&side, initiate);

	if (!passed) {
		sv_doctor_report(SV_VERDICT_FAIL, "self-test", "%s", side.failure);
		sv_doctor_advise("`softverbs doctor --log info` names the cause");
		kill(child, SIGKILL);
	}
	close(side.channel);
	waitpid(child, NULL, 0);
	return passed;
}
