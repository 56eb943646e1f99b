#include "base/lock.h"

#include <errno.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"

enum {
	SPINS = 200
};
/* Bounds the delay from a missed wake-up. */
#define NAP (200 * SV_MICROSECOND)

#define IF_PRESENT __attribute__((weak, visibility("default")))

void __tsan_release(void *address) IF_PRESENT; /* NOLINT */
void AnnotateIgnoreWritesBegin(const char *file, int line) IF_PRESENT;
void AnnotateIgnoreWritesEnd(const char *file, int line) IF_PRESENT;

/* When this library itself is built with the sanitizer, its accesses are what is being checked. */
static bool hides_accesses(const struct sv_lock *lock)
{
#ifdef __SANITIZE_THREAD__
	(void)lock;
	return false;
#else
	return lock->hides_accesses && AnnotateIgnoreWritesBegin;
#endif
}

SV_COLD void sv_lock_announce_taken(struct sv_lock *lock)
{
	__tsan_acquire(lock);
	/* Despite the name, it ignores reads too. */
	if (hides_accesses(lock))
		AnnotateIgnoreWritesBegin(__FILE__, __LINE__);
}

SV_COLD void sv_lock_announce_release(struct sv_lock *lock)
{
	if (hides_accesses(lock))
		AnnotateIgnoreWritesEnd(__FILE__, __LINE__);
	__tsan_release(lock);
}

static bool spin(struct sv_lock *lock)
{
	for (int i = 0; i < SPINS; i++) {
		if (!atomic_load_explicit(&lock->held, memory_order_relaxed) && sv_lock_try(lock))
			return true;
		sv_cpu_relax();
	}
	return false;
}

static void nap(struct sv_lock *lock)
{
	struct timespec length = sv_timespec(NAP);
	int saved = errno;

	atomic_store(&lock->sleepers, 1);
	syscall(SYS_futex, &lock->held, FUTEX_WAIT_PRIVATE, 1, &length, NULL, 0);
	errno = saved;
}

SV_NOINLINE bool sv_lock_until(struct sv_lock *lock, uint64_t deadline)
{
	bool taken;

	atomic_fetch_add(&lock->waiters, 1);
	while (!(taken = spin(lock)) && (deadline == SV_NEVER || sv_now() < deadline))
		nap(lock);
	atomic_fetch_sub(&lock->waiters, 1);
	return taken;
}

SV_COLD void sv_lock_wake(struct sv_lock *lock)
{
	int saved = errno;

	atomic_store(&lock->sleepers, 0);
	syscall(SYS_futex, &lock->held, FUTEX_WAKE_PRIVATE, INT32_MAX, NULL, NULL, 0);
	errno = saved;
}
