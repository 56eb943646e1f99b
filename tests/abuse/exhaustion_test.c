/* Running out of anything gives the documented error and a cause, and the device works afterwards.
 */
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/pair.h"

#define DESCRIPTOR_LIMIT 256
#define MIB ((size_t)1 << 20)

struct hoard {
	int descriptors[DESCRIPTOR_LIMIT];
	int count;
};

static void lower_limit(int resource, rlim_t value)
{
	struct rlimit limit;

	expect_ok(getrlimit(resource, &limit));
	limit.rlim_cur = value;
	expect_ok(setrlimit(resource, &limit));
}

static void take_all_descriptors(struct hoard *hoard)
{
	lower_limit(RLIMIT_NOFILE, DESCRIPTOR_LIMIT);
	for (hoard->count = 0; (hoard->descriptors[hoard->count] = dup(STDERR_FILENO)) >= 0;)
		hoard->count++;
	expect_errno(errno, EMFILE);
}

static void release_descriptors(struct hoard *hoard, int count)
{
	while (count-- && hoard->count)
		close(hoard->descriptors[--hoard->count]);
}

/* Repeats a creation, with one more free descriptor each time, until it succeeds. */
#define with_growing_allowance(hoard, result, creation)       \
	do {                                                  \
		take_all_descriptors(hoard);                  \
		while (!((result) = (creation))) {            \
			expect_errno(errno, EMFILE);          \
			expect_log("%s", strerror(EMFILE));   \
			assert_true((hoard)->count > 0);      \
			release_descriptors(hoard, 1);        \
		}                                             \
		release_descriptors(hoard, DESCRIPTOR_LIMIT); \
	} while (0)

static void each_creation_survives_a_lack_of_descriptors(void)
{
	struct ibv_device **devices = must(ibv_get_device_list(NULL));
	struct ibv_qp_init_attr init = { .qp_type = IBV_QPT_RC, .cap = { 1, 1, 1, 1, 0 } };
	struct ibv_comp_channel *channel;
	struct ibv_context *context;
	struct hoard hoard;
	struct ibv_pd *pd;
	struct ibv_mr *mr;
	struct ibv_qp *qp;
	struct side side;

	with_growing_allowance(&hoard, context, ibv_open_device(devices[0]));
	with_growing_allowance(&hoard, channel, ibv_create_comp_channel(context));
	with_growing_allowance(&hoard, pd, ibv_alloc_pd(context));
	with_growing_allowance(&hoard, mr, ibv_reg_mr(pd, &hoard, sizeof(hoard), FULL_ACCESS));
	with_growing_allowance(&hoard, init.send_cq, ibv_create_cq(context, 8, NULL, channel, 0));
	init.recv_cq = init.send_cq;
	with_growing_allowance(&hoard, qp, ibv_create_qp(pd, &init));

	side_open_looped(&side, NULL);
	expect_loop_works(&side);
	expect_ok(ibv_destroy_qp(qp));
	expect_ok(ibv_destroy_cq(init.send_cq));
	expect_ok(ibv_dereg_mr(mr));
	expect_ok(ibv_destroy_comp_channel(channel));
	expect_ok(ibv_close_device(context));
	ibv_free_device_list(devices);
}

static void contexts_give_their_descriptors_back(void)
{
	lower_limit(RLIMIT_NOFILE, DESCRIPTOR_LIMIT);
	for (int i = 0; i < DESCRIPTOR_LIMIT + 50; i++) {
		struct side side;

		side_open_looped(&side, &(struct side_options){ .type = i % 2 ? IBV_QPT_RC
									      : IBV_QPT_XRC_SEND,
								.channel = true });
		expect_loop_works(&side);
		side_close(&side);
	}
}

/* The parameter is the rank that has no descriptor to spare when the first message is sent. */
static void a_first_message_outlasts_a_lack_of_descriptors(int rank)
{
	struct hoard hoard = { .count = 0 };
	struct side side;

	side_open_connected(&side, NULL);
	post_recv(&side, 1, 0, 64);
	if (rank == scenario_param())
		take_all_descriptors(&hoard);
	barrier();
	if (rank == REQUESTER)
		post_send(&side, IBV_WR_SEND, 1, 64, 64);
	barrier();
	for (int i = 0; i < 3; i++) {
		sleep_ms(QUIET_MS);
		release_descriptors(&hoard, 1);
	}
	release_descriptors(&hoard, DESCRIPTOR_LIMIT);
	expect_success(rank == REQUESTER ? side.send_cq : side.recv_cq, 1);
}

static size_t address_space_in_use(void)
{
	int file = open("/proc/self/statm", O_RDONLY | O_CLOEXEC);
	char text[64] = { 0 };

	assert_return_code(read(file, text, sizeof(text) - 1), errno);
	close(file);
	return strtoul(text, NULL, 10) * (size_t)sysconf(_SC_PAGESIZE);
}

enum kind {
	PD,
	MR,
	MW,
	AH,
	CQ,
	SRQ,
	QP
};

static void *create(enum kind kind, const struct side *side, uint32_t size)
{
	struct ibv_qp_init_attr qp = { .send_cq = side->send_cq,
				       .recv_cq = side->recv_cq,
				       .cap = { size, size, 1, 1, 0 },
				       .qp_type = IBV_QPT_RC };
	struct ibv_srq_init_attr srq = { .attr = { size, 1, 0 } };
	struct ibv_ah_attr ah = side_attr(side).ah_attr;

	switch (kind) {
	case PD:
		return ibv_alloc_pd(side->context);
	case MR:
		return ibv_reg_mr(side->pd, side->buffer, size, 0);
	case MW:
		return ibv_alloc_mw(side->pd, IBV_MW_TYPE_1);
	case AH:
		return ibv_create_ah(side->pd, &ah);
	case CQ:
		return ibv_create_cq(side->context, (int)size, NULL, NULL, 0);
	case SRQ:
		return ibv_create_srq(side->pd, &srq);
	default:
		return ibv_create_qp(side->pd, &qp);
	}
}

static int destroy(enum kind kind, void *object)
{
	switch (kind) {
	case PD:
		return ibv_dealloc_pd(object);
	case MR:
		return ibv_dereg_mr(object);
	case MW:
		return ibv_dealloc_mw(object);
	case AH:
		return ibv_destroy_ah(object);
	case CQ:
		return ibv_destroy_cq(object);
	case SRQ:
		return ibv_destroy_srq(object);
	default:
		return ibv_destroy_qp(object);
	}
}

/* Creates objects until one is refused, and destroys them again. Returns how many there were. */
static size_t exhaust(enum kind kind, const struct side *side, uint32_t size, void **objects,
		      size_t room)
{
	size_t count = 0;

	skip_log();
	while ((objects[count] = create(kind, side, size)))
		assert_true(++count < room);
	expect_errno(errno, ENOMEM);
	expect_loop_works(side);
	for (size_t i = 0; i < count; i++)
		expect_ok(destroy(kind, objects[i]));
	return count;
}

static void a_memory_cap_gives_enomem(void)
{
	const size_t room = 4 * MIB;
	void **objects = map_pages(room * sizeof(*objects));
	struct side side;

	if (SANITIZED)
		peer_skip("a sanitizer cannot live under RLIMIT_AS");
	side_open_looped(&side, NULL);
	expect_loop_works(&side);
	lower_limit(RLIMIT_AS, address_space_in_use() + 16 * MIB);
	/* Large queues fail in one place, small objects wherever the heap happens to end. */
	for (uint32_t size = 16000; size; size /= 100)
		exhaust(scenario_param(), &side, size, objects, room);
	lower_limit(RLIMIT_AS, address_space_in_use() + 256 * MIB);
	assert_int_not_equal(count_log_lines("no-memory"), 0);
	expect_ok(destroy(scenario_param(), must(create(scenario_param(), &side, 16000))));
}

static void each_advertised_count_can_be_reached_and_not_passed(void)
{
	/* What the side itself holds. */
	static const int held[] = { [PD] = 1, [MR] = 1, [CQ] = 2, [QP] = 1 };
	struct ibv_device_attr device;
	struct side side;

	peer_restart_under((const char *[]){ must(getenv("SOFTVERBS")), "run", "--set=max_pd=300",
					     "--set=max_mr=301", "--set=max_mw=302",
					     "--set=max_ah=303", "--set=max_cq=304",
					     "--set=max_srq=305", "--", NULL });
	side_open_looped(&side, NULL);
	expect_ok(ibv_query_device(side.context, &device));
	const int limits[] = { device.max_pd, device.max_mr,  device.max_mw, device.max_ah,
			       device.max_cq, device.max_srq, device.max_qp };

	for (enum kind kind = PD; kind <= QP; kind++) {
		size_t room = (size_t)limits[kind] + 1;
		void **objects = map_pages(room * sizeof(*objects));

		for (int round = 0; round < 2; round++) {
			assert_int_equal(exhaust(kind, &side, 1, objects, room),
					 limits[kind] - held[kind]);
			expect_log("too-many-objects");
		}
	}
}

static void device_memory_runs_out(void)
{
	struct ibv_context *context = open_device();
	struct ibv_device_attr_ex device;
	struct ibv_alloc_dm_attr attr = { 0 };
	struct ibv_dm *whole;

	expect_ok(ibv_query_device_ex(context, NULL, &device));
	attr.length = device.max_dm_size + 1;
	expect_refused(ibv_alloc_dm(context, &attr), EINVAL);
	attr.length = device.max_dm_size;
	whole = must(ibv_alloc_dm(context, &attr));
	attr.length = 64;
	expect_refused(ibv_alloc_dm(context, &attr), ENOMEM);
	expect_ok(ibv_free_dm(whole));
	expect_ok(ibv_free_dm(must(ibv_alloc_dm(context, &attr))));
}

static void a_multicast_group_fills_up(void)
{
	static const union ibv_gid group = { .raw = { [10] = 0xff, 0xff, 239, 1, 2, 3 } };
	struct ibv_device_attr device;
	struct side side;

	side_open(&side, &(struct side_options){ .type = IBV_QPT_UD, .depth = 1 });
	expect_ok(ibv_query_device(side.context, &device));
	expect_ok(ibv_attach_mcast(side.qp, &group, 0));
	for (int i = 1; i < device.max_mcast_qp_attach; i++)
		expect_ok(ibv_attach_mcast(side_sibling(&side).qp, &group, 0));

	expect_errno(ibv_attach_mcast(side_sibling(&side).qp, &group, 0), ENOMEM);

	expect_ok(ibv_detach_mcast(side.qp, &group, 0));
	expect_ok(ibv_attach_mcast(side_sibling(&side).qp, &group, 0));
}

/* A process takes its slot with its first QP or, on the network, when it opens the device. */
static int take_slot(void)
{
	struct ibv_context *context = ibv_open_device(must(ibv_get_device_list(NULL))[0]);
	struct ibv_qp_init_attr init = { .qp_type = IBV_QPT_RC };

	if (!context)
		return errno;
	init.send_cq = init.recv_cq = must(ibv_create_cq(context, 1, NULL, NULL, 0));
	return ibv_create_qp(must(ibv_alloc_pd(context)), &init) ? 0 : errno;
}

/* Returns the new process, or 0 if there was no slot for it. */
static pid_t start_slot_holder(void)
{
	int report[2];
	int error = -1;
	pid_t pid;

	expect_ok(pipe(report));
	pid = fork();
	assert_return_code(pid, errno);
	if (pid == 0) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		error = take_slot();
		assert_int_equal(write(report[1], &error, sizeof(error)), sizeof(error));
		peer_await_kill();
	}
	close(report[1]);
	assert_int_equal(read(report[0], &error, sizeof(error)), sizeof(error));
	close(report[0]);
	if (!error)
		return pid;
	expect_errno(error, ENOMEM);
	return 0;
}

static void slots_run_out_and_come_back(void)
{
	if (over_shared_memory())
		peer_skip("it would take 3,810 processes");

	pid_t first = start_slot_holder();
	struct side side;

	for (int i = 1; i < 254; i++)
		assert_int_not_equal(start_slot_holder(), 0);
	assert_int_equal(start_slot_holder(), 0);
	expect_log("no-slot");

	assert_int_not_equal(first, 0);
	expect_ok(kill(first, SIGKILL));
	assert_int_equal(waitpid(first, NULL, 0), first);
	side_open_looped(&side, NULL);
	expect_loop_works(&side);
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		SOLO(each_creation_survives_a_lack_of_descriptors),
		SOLO(contexts_give_their_descriptors_back),
		SCENARIO_WITH(a_first_message_outlasts_a_lack_of_descriptors, 2, REQUESTER),
		SCENARIO_WITH(a_first_message_outlasts_a_lack_of_descriptors, 2, RESPONDER),
		SOLO_WITH(a_memory_cap_gives_enomem, CQ),
		SOLO_WITH(a_memory_cap_gives_enomem, SRQ),
		SOLO_WITH(a_memory_cap_gives_enomem, QP),
		SOLO(each_advertised_count_can_be_reached_and_not_passed),
		SOLO(device_memory_runs_out),
		SOLO(a_multicast_group_fills_up),
		SOLO(slots_run_out_and_come_back),
	};

	return RUN_SCENARIOS(scenarios, argc, argv);
}
