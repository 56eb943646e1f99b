#include "base/lock.h"

#include <errno.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/guard.h"

enum {
	SPINS = 200
};
/* Bounds the delay from a missed wake-up. A crowd of waiters shares one such alarm between them. */
#define NAP (200 * SV_MICROSECOND)

void __tsan_release(void *address) __attribute__((weak, visibility("default"))); /* NOLINT */

SV_COLD void sv_lock_announce_taken(struct sv_lock *lock)
{
	__tsan_acquire(lock);
	if (lock->hides_accesses)
		sv_guard_hide_accesses(true);
}

SV_COLD void sv_lock_announce_release(struct sv_lock *lock)
{
	if (lock->hides_accesses)
		sv_guard_hide_accesses(false);
	__tsan_release(lock);
}

static bool spin(struct sv_lock *lock)
{
	for (int i = 0; i < SPINS; i++) {
		if (!sv_lock_is_held(lock) && sv_lock_try(lock))
			return true;
		sv_cpu_relax();
	}
	return false;
}

static void nap(struct sv_lock *lock)
{
	struct timespec length = sv_timespec(NAP * atomic_load(&lock->waiters));
	int saved = errno;

	atomic_store(&lock->sleepers, 1);
	if (sv_lock_is_held(lock))
		syscall(SYS_futex, &lock->sleepers, FUTEX_WAIT_PRIVATE, 1, &length, NULL, 0);
	errno = saved;
}

SV_NOINLINE bool sv_lock_until(struct sv_lock *lock, uint64_t deadline)
{
	bool taken;
	bool slept = false;

	atomic_fetch_add(&lock->waiters, 1);
	while (!(taken = spin(lock)) && (deadline == SV_NEVER || sv_now() < deadline)) {
		nap(lock);
		slept = true;
	}
	/* A release wakes one sleeper, who sees to it that the next release wakes another. */
	if (atomic_fetch_sub(&lock->waiters, 1) > 1 && slept)
		atomic_store(&lock->sleepers, 1);
	return taken;
}

SV_COLD void sv_lock_wake(struct sv_lock *lock)
{
	int saved = errno;

	atomic_store(&lock->sleepers, 0);
	syscall(SYS_futex, &lock->sleepers, FUTEX_WAKE_PRIVATE, 1, NULL, NULL, 0);
	errno = saved;
}
