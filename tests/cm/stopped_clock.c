#include "cm/stopped_clock.h"

#include <stdatomic.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define SECOND INT64_C(1000000000)

/* In nanoseconds. */
static _Atomic int64_t stopped_at; /* 0 while it runs. */
static _Atomic int64_t lead;	   /* Over the kernel's clock. */

static int64_t kernel_time(void)
{
	struct timespec now;

	syscall(SYS_clock_gettime, CLOCK_MONOTONIC, &now);
	return now.tv_sec * SECOND + now.tv_nsec;
}

int clock_gettime(clockid_t clock, struct timespec *time)
{
	if (clock != CLOCK_MONOTONIC)
		return (int)syscall(SYS_clock_gettime, clock, time);

	int64_t now = stopped_at;

	if (!now)
		now = kernel_time() + lead;
	*time = (struct timespec){ now / SECOND, now % SECOND };
	return 0;
}

void stop_clock(void)
{
	stopped_at = kernel_time() + lead;
}

void advance_clock(unsigned int milliseconds)
{
	stopped_at += milliseconds * (SECOND / 1000);
}

void restart_clock(void)
{
	lead = stopped_at - kernel_time();
	stopped_at = 0;
}
