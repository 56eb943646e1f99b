/*
 * A seeded random walk over the verbs, from several threads in several processes, while a director
 * stops and kills them. lane.c holds the model that every completion is checked against.
 *
 * usage: abuse_walk [walk | soak]
 * SOFTVERBS_TEST_SEED chooses the seed. It fixes each thread's choices, though not their
 * interleaving.
 */
#include <fcntl.h>
#include <inttypes.h>
#include <malloc.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "abuse/lane.h"

#define PROCESSES 3
#define THREADS 2
#define DEVICES 2
#define WALKERS (PROCESSES * THREADS)
/* Process 0 is never killed, so that a leak has the whole run to grow. */
#define FIRST_MORTAL 1
#define LEAST_KILLS 5
#define LEAST_SUCCESSES 5000

enum phase {
	WALKING,
	SETTLING,
	LEAVING
};

/* Shared by the director and all processes. Every walker has a lane to every other. */
struct board {
	_Atomic enum phase phase;
	atomic_int settled;
	struct lane_totals totals;
	struct lane_notice notices[WALKERS][WALKERS];
};

struct walker {
	struct board *board;
	const struct side *devices;
	int index;
	unsigned short random[3];
	struct lane lanes[WALKERS - 1];
};

static void seed_generator(unsigned short *random, int stream)
{
	const char *text = getenv("SOFTVERBS_TEST_SEED");
	unsigned long seed = text ? strtoul(text, NULL, 0) : 1;

	random[0] = (unsigned short)stream;
	random[1] = (unsigned short)seed;
	random[2] = (unsigned short)((seed >> 16) + (unsigned long)stream * 40503);
}

/* Control verbs on objects of their own, to shake the tables that the traffic relies on. */
static void churn_objects(const struct walker *walker)
{
	const struct side *side = &walker->lanes[0].side;
	struct ibv_srq_init_attr srq_init = { .attr = { 16, 2, 0 } };
	struct ibv_ah_attr ah_attr = side_attr(side).ah_attr;
	struct ibv_pd *pd = must(ibv_alloc_pd(side->context));
	struct ibv_mr *mr = must(ibv_reg_mr(pd, side->buffer, 4096, IBV_ACCESS_REMOTE_READ));
	/* A window merges the locks of its process's shards, so only one process has any. */
	struct ibv_mw *mw = walker->index / THREADS == PROCESSES - 1
				    ? must(ibv_alloc_mw(pd, IBV_MW_TYPE_2))
				    : NULL;
	struct ibv_srq *srq = must(ibv_create_srq(pd, &srq_init));
	struct ibv_ah *ah = must(ibv_create_ah(pd, &ah_attr));
	struct ibv_async_event event;

	expect_errno(ibv_dealloc_pd(pd), EBUSY);
	expect_ok(ibv_dereg_mr(mr));
	expect_ok(ibv_destroy_ah(ah));
	if (mw)
		expect_ok(ibv_dealloc_mw(mw));
	expect_ok(ibv_destroy_srq(srq));
	expect_ok(ibv_dealloc_pd(pd));

	while (!ibv_get_async_event(side->context, &event)) {
		assert_int_not_equal(event.event_type, IBV_EVENT_CQ_ERR);
		ibv_ack_async_event(&event);
	}
}

/* The device of a walker's end of a lane. Every pairing occurs. */
static int device_between(int walker, int other)
{
	return (walker + other / 2) % DEVICES;
}

static void open_lanes(struct walker *walker)
{
	struct lane *lane = walker->lanes;

	for (int other = 0; other < WALKERS; other++) {
		if (other == walker->index)
			continue;
		lane->own = &walker->board->notices[walker->index][other];
		lane->other = &walker->board->notices[other][walker->index];
		lane->totals = &walker->board->totals;
		lane->random = walker->random;
		lane->side = walker->devices[device_between(walker->index, other)];
		lane->side.remote.gid =
			walker->devices[device_between(other, walker->index)].local.gid;
		lane_open(lane++);
	}
}

static bool settle_lanes(struct walker *walker)
{
	bool settled = true;

	for (size_t i = 0; i < COUNT_OF(walker->lanes); i++)
		settled &= lane_settle(&walker->lanes[i]);
	return settled;
}

static void *walk(void *argument)
{
	struct walker *walker = argument;
	struct board *board = walker->board;

	open_lanes(walker);
	for (unsigned int idle = 0; board->phase == WALKING;) {
		long choice = nrand48(walker->random);

		if (choice % 499 == 0)
			churn_objects(walker);
		idle = lane_step(&walker->lanes[(size_t)choice % COUNT_OF(walker->lanes)])
			       ? 0
			       : idle + 1;
		if (idle % 64 == 63)
			sched_yield();
	}
	eventually(settle_lanes(walker));
	board->settled++;
	eventually(settle_lanes(walker) && board->phase == LEAVING);
	for (size_t i = 0; i < COUNT_OF(walker->lanes); i++)
		lane_close(&walker->lanes[i]);
	return NULL;
}

struct footprint {
	size_t descriptors;
	size_t mappings;
	size_t heap;
};

static struct footprint measure_footprint(void)
{
	struct mallinfo2 heap = mallinfo2();
	struct footprint footprint = { .descriptors = count_descriptors(),
				       .heap = heap.uordblks + heap.hblkhd };
	FILE *maps = must(fopen("/proc/self/maps", "re"));
	char line[512];

	while (fgets(line, sizeof(line), maps))
		footprint.mappings += strstr(line, "/memfd:") != NULL;
	(void)fclose(maps);
	return footprint;
}

/*
 * What remains may be a link each way between each two living shards, but nothing for a dead one.
 * UDP keeps a socket for each of the 64 rows that it has sent to.
 */
static void expect_no_leak(const struct footprint *before)
{
	size_t shards = over_shared_memory() ? THREADS * (WALKERS - 1) : DEVICES;
	size_t links = 2 * shards * shards * PROCESSES;
	size_t kept = 4 * shards + links + (over_shared_memory() ? 0 : 64 * DEVICES);

	eventually(measure_footprint().descriptors <= before->descriptors + kept);
	eventually(measure_footprint().mappings <= before->mappings + links);
	assert_in_range(measure_footprint().heap, 0,
			before->heap + (1 << 20) + shards * 256 * 1024);
}

static _Noreturn void run_process(struct board *board, int index, int stream)
{
	static struct walker walkers[THREADS];
	pthread_t threads[THREADS];
	struct footprint before;
	struct side devices[DEVICES];

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	for (int i = 0; i < DEVICES; i++) {
		side_open(&devices[i], &(struct side_options){ .device = i });
		expect_ok(fcntl(devices[i].context->async_fd, F_SETFL, O_NONBLOCK));
	}
	before = measure_footprint();
	for (int i = 0; i < THREADS; i++) {
		walkers[i] = (struct walker){ .board = board,
					      .devices = devices,
					      .index = index * THREADS + i };
		seed_generator(walkers[i].random, stream * THREADS + i);
		expect_ok(pthread_create(&threads[i], NULL, walk, &walkers[i]));
	}
	for (int i = 0; i < THREADS; i++)
		expect_ok(pthread_join(threads[i], NULL));
	expect_no_leak(&before);
	for (int i = 0; i < DEVICES; i++)
		side_close(&devices[i]);
	exit(EXIT_SUCCESS);
}

struct director {
	struct board *board;
	pid_t processes[PROCESSES];
	int started;
	unsigned short random[3];
};

static void start_process(struct director *director, int index)
{
	pid_t pid = fork();

	assert_return_code(pid, errno);
	if (pid == 0)
		run_process(director->board, index, director->started + 1);
	director->processes[index] = pid;
	director->started++;
}

static void signal_process(const struct director *director, int index, int number)
{
	int status;

	expect_ok(kill(director->processes[index], number));
	assert_return_code(waitpid(director->processes[index], &status, WUNTRACED), errno);
	if (number == SIGSTOP ? !WIFSTOPPED(status)
			      : !WIFSIGNALED(status) || WTERMSIG(status) != number)
		peer_fail("process %d ended by itself, with status %#x", index, status);
}

/* The victim is stopped first, so that the notices can say which connections die with it. */
static void replace_process(struct director *director, int index)
{
	for (int walker = index * THREADS; walker < (index + 1) * THREADS; walker++)
		for (int other = 0; other < WALKERS; other++)
			director->board->notices[walker][other].broken =
				director->board->notices[walker][other].latest;
	signal_process(director, index, SIGKILL);
	start_process(director, index);
}

static void strike(struct director *director)
{
	int index = (int)(nrand48(director->random) % PROCESSES);

	sleep_ms((unsigned int)(nrand48(director->random) % 100));
	signal_process(director, index, SIGSTOP);
	sleep_ms((unsigned int)(nrand48(director->random) % 30));
	if (index >= FIRST_MORTAL && nrand48(director->random) % 3 == 0)
		replace_process(director, index);
	else
		expect_ok(kill(director->processes[index], SIGCONT));
}

static bool has_been_everywhere(const struct director *director)
{
	const struct lane_totals *totals = &director->board->totals;

	return director->started >= PROCESSES + LEAST_KILLS &&
	       totals->successes >= LEAST_SUCCESSES && totals->errors && totals->flushes;
}

/* The parameter is the least duration, in seconds. */
static void direct(void)
{
	struct board *board = mmap(NULL, sizeof(*board), PROT_READ | PROT_WRITE,
				   MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	uint64_t end = now_ms() + (uint64_t)scenario_param() * 1000;
	struct director director = { .board = board };
	int status;

	assert_ptr_not_equal(board, MAP_FAILED);
	/* The walk provokes errors by the thousand. */
	setenv("SOFTVERBS_LOG", "warn", 1);
	setenv("SOFTVERBS_DEVICES", "2", 1);
	seed_generator(director.random, 0);
	for (int index = 0; index < PROCESSES; index++)
		start_process(&director, index);
	while (now_ms() < end || !has_been_everywhere(&director))
		strike(&director);

	board->phase = SETTLING;
	eventually(board->settled == WALKERS);
	board->phase = LEAVING;
	for (int index = 0; index < PROCESSES; index++) {
		assert_return_code(waitpid(director.processes[index], &status, 0), errno);
		assert_int_equal(status, 0);
	}
	printf("%d kills, %" PRIu64 " connected ends, %" PRIu64 " successes, %" PRIu64
	       " errors, %" PRIu64 " flushes\n",
	       director.started - PROCESSES, board->totals.connections, board->totals.successes,
	       board->totals.errors, board->totals.flushes);
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		{ .name = "walk", .play_alone = direct, .peers = 1, .param = 3 },
		{ .name = "soak",
		  .play_alone = direct,
		  .peers = 1,
		  .param = 600,
		  .watchdog_s = 800 },
	};

	return run_scenarios(scenarios, argc > 1 ? COUNT_OF(scenarios) : 1, argc, argv);
}
