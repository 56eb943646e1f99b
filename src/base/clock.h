/* Time, in nanoseconds. */
#ifndef SV_BASE_CLOCK_H
#define SV_BASE_CLOCK_H

#include <stdint.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define SV_MICROSECOND UINT64_C(1000)
#define SV_MILLISECOND UINT64_C(1000000)
#define SV_SECOND UINT64_C(1000000000)
#define SV_NEVER UINT64_MAX

static inline uint64_t sv_clock_read(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return (uint64_t)now.tv_sec * SV_SECOND + (uint64_t)now.tv_nsec;
}

static inline uint64_t sv_now(void)
{
	return sv_clock_read(CLOCK_MONOTONIC);
}

static inline struct timespec sv_timespec(uint64_t ns)
{
	return (struct timespec){ (time_t)(ns / SV_SECOND), (long)(ns % SV_SECOND) };
}

/* No cancellation point. A signal may end it early. */
static inline void sv_sleep(uint64_t duration)
{
	const struct timespec length = sv_timespec(duration);

	syscall(SYS_clock_nanosleep, CLOCK_MONOTONIC, 0, &length, NULL);
}

#endif
