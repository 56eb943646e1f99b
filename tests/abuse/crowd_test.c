/* Many processes, and many objects. */
#include <grp.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/pair.h"

#define NOBODY 65534
#define MOST_PROCESSES 1024
#define MIB (1024L * 1024)

struct crowd {
	int size;
	int degree; /* Each has a QP to so many on either side of it. */
	int rounds;
	uint32_t length;
	pthread_barrier_t barrier;
	atomic_long peak_bytes;
	atomic_long idle_bytes;
	struct address addresses[];
};

static long shared_memory_in_use(void)
{
	FILE *file = must(fopen("/proc/self/smaps_rollup", "re"));
	char line[128];
	long kib = 0;

	while (fgets(line, sizeof(line), file))
		if (strncmp(line, "Pss_Shmem:", 10) == 0)
			kib = strtol(line + 10, NULL, 10);
	(void)fclose(file);
	return kib * 1024;
}

/* Link 2N leads N + 1 places up the circle, and link 2N + 1 as far down. */
static struct address *address_of(struct crowd *crowd, int member, int link)
{
	return &crowd->addresses[(member + crowd->size) % crowd->size * 2 * crowd->degree + link];
}

static void await_successes(struct ibv_cq *cq, int count)
{
	struct ibv_wc wc;

	while (count) {
		if (ibv_poll_cq(cq, 1, &wc) == 0) {
			sleep_ms(2);
			continue;
		}
		assert_int_equal(wc.status, IBV_WC_SUCCESS);
		count--;
	}
}

static void play_member(struct crowd *crowd, int member)
{
	int links = 2 * crowd->degree;
	struct side *sides = must(calloc((size_t)links, sizeof(*sides)));
	struct side model;

	side_open(&model,
		  &(struct side_options){ .depth = 256, .size = 2 * (size_t)crowd->length });
	model.options.depth = 1;
	for (int link = 0; link < links; link++) {
		sides[link] = side_sibling(&model);
		*address_of(crowd, member, link) = sides[link].local;
	}
	pthread_barrier_wait(&crowd->barrier);
	for (int link = 0; link < links; link++) {
		int distance = (link / 2 + 1) * (link % 2 ? -1 : 1);

		sides[link].remote = *address_of(crowd, member + distance, link ^ 1);
		sides[link].remote.buffer += crowd->length;

		struct ibv_qp_attr attr = side_attr(&sides[link]);

		qp_advance(sides[link].qp, &attr, IBV_QPS_RTS);
	}
	fill_pattern(model.buffer, crowd->length, 1);
	pthread_barrier_wait(&crowd->barrier);
	for (int round = 0; round < crowd->rounds; round++) {
		for (int link = 0; link < links; link++)
			post_send(&sides[link], IBV_WR_RDMA_WRITE, 0, 0, crowd->length);
		await_successes(model.send_cq, links);
	}
	crowd->peak_bytes += shared_memory_in_use();
	pthread_barrier_wait(&crowd->barrier);
	expect_pattern(model.buffer + crowd->length, crowd->length, 1);
	if (crowd->rounds > 1) {
		eventually(shared_memory_in_use() < 2 * MIB);
		crowd->idle_bytes += shared_memory_in_use();
		pthread_barrier_wait(&crowd->barrier);
	}
}

/* As an ordinary user, with the usual limit on descriptors. */
static struct crowd *gather(int size, int degree, int rounds, uint32_t length)
{
	size_t room = sizeof(struct crowd) + (size_t)(2 * size * degree) * sizeof(struct address);
	struct crowd *crowd =
		mmap(NULL, room, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	pthread_barrierattr_t shared;
	int status;

	if (SANITIZED)
		peer_skip("a sanitizer makes so many processes too large");
	*crowd = (struct crowd){
		.size = size, .degree = degree, .rounds = rounds, .length = length
	};
	pthread_barrierattr_init(&shared);
	pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
	expect_ok(pthread_barrier_init(&crowd->barrier, &shared, (unsigned int)size));
	expect_ok(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 1024, 1024 }));
	if (setgroups(0, NULL) == 0 && setgid(NOBODY) == 0)
		expect_ok(setuid(NOBODY));
	prctl(PR_SET_DUMPABLE, 1);
	for (int member = 0; member < size; member++) {
		if (fork() == 0) {
			prctl(PR_SET_PDEATHSIG, SIGKILL);
			play_member(crowd, member);
			_exit(EXIT_SUCCESS);
		}
	}
	for (int member = 0; member < size; member++) {
		assert_return_code(wait(&status), errno);
		assert_int_equal(status, 0);
	}
	return crowd;
}

static void as_many_processes_as_advertised_run_at_once(void)
{
	gather(over_shared_memory() ? MOST_PROCESSES : 250, 1, 1, 8);
}

static void a_crowd_connects_all_to_all(void)
{
	gather(over_shared_memory() ? 251 : 71, over_shared_memory() ? 125 : 35, 1, 8);
}

static void rings_cost_what_they_carry(void)
{
	if (!over_shared_memory())
		peer_skip("the network has no rings");

	const struct crowd *crowd = gather(65, 32, 10, 65536);

	assert_in_range(crowd->peak_bytes, 1, 512 * MIB);
	assert_in_range(crowd->idle_bytes, 0, 128 * MIB);
}

static void the_last_of_max_qp_on_one_cq_works_like_the_first(int rank)
{
	struct ibv_device_attr device;
	struct side side;

	side_open(&side, &(struct side_options){ .depth = 2 });
	expect_ok(ibv_query_device(side.context, &device));
	assert_in_range(device.max_qp, 131072, INT32_MAX);
	for (int count = 1; count < (SANITIZED ? 20000 : device.max_qp); count++) {
		struct side next = side_sibling(&side);

		if (count % 9973 && count != device.max_qp - 1)
			continue;
		side_connect(&next, 1 - rank);
		expect_send_works(&next, 5000);
	}
}

static unsigned int count_mappings(void)
{
	FILE *maps = must(fopen("/proc/self/maps", "re"));
	unsigned int count = 0;

	for (int c; (c = getc(maps)) != EOF;)
		count += c == '\n';
	(void)fclose(maps);
	return count;
}

static void queues_give_their_mappings_back_in_any_order(void)
{
	static struct ibv_cq *cqs[200000];
	struct ibv_context *context = open_device();
	unsigned int before = count_mappings();

	if (SANITIZED)
		peer_skip("a sanitizer has mappings of its own");
	for (size_t i = 0; i < COUNT_OF(cqs); i++)
		cqs[i] = must(ibv_create_cq(context, 128, NULL, NULL, 0));
	for (size_t first = 0; first < 2; first++) {
		for (size_t i = first; i < COUNT_OF(cqs); i += 2)
			expect_ok(ibv_destroy_cq(cqs[i]));
		assert_in_range(count_mappings(), 1, before + (first ? 8 : 4000));
	}
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		SOLO(as_many_processes_as_advertised_run_at_once),
		SOLO(a_crowd_connects_all_to_all),
		SOLO(rings_cost_what_they_carry),
		SCENARIO(the_last_of_max_qp_on_one_cq_works_like_the_first, 2),
		SOLO(queues_give_their_mappings_back_in_any_order),
	};

	return RUN_SCENARIOS(scenarios, argc, argv);
}
