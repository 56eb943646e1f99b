/*
 * Runs the steps that its arguments name, and says so after each:
 *   write      a WRITE that succeeds
 *   unmapped   a WRITE into memory that is gone
 *   reuse      a WRITE, after which another thread gets the numbers of the device's descriptors
 *   crash      the program's own invalid access
 */
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "loopback.h"

static void crash(void)
{
	volatile char *forbidden = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	*forbidden = 1;
}

/* ThreadSanitizer sees no order in a relaxed flag, and does not see a timer being made. */
static void *use_free_descriptors(void *flag)
{
	int timers[64];

	while (!atomic_load_explicit((atomic_bool *)flag, memory_order_relaxed))
		sched_yield();
	for (size_t i = 0; i < sizeof(timers) / sizeof(*timers); i++)
		timers[i] = timerfd_create(CLOCK_MONOTONIC, 0);
	for (size_t i = 0; i < sizeof(timers) / sizeof(*timers); i++)
		if (close(timers[i]))
			abort();
	return NULL;
}

static void reuse_descriptors(void)
{
	static atomic_bool written;
	pthread_t thread;

	if (pthread_create(&thread, NULL, use_free_descriptors, &written))
		abort();
	loopback_write(false);
	atomic_store_explicit(&written, true, memory_order_relaxed);
	pthread_join(thread, NULL);
}

int main(int argc, char **argv)
{
	for (int i = 1; i < argc; i++) {
		if (strcmp(argv[i], "crash") == 0)
			crash();
		else if (strcmp(argv[i], "reuse") == 0)
			reuse_descriptors();
		else
			loopback_write(strcmp(argv[i], "unmapped") == 0);
		printf("done: %s\n", argv[i]);
		fflush(stdout);
	}
	return 0;
}
