/*
 * A mutex whose release is a plain store.
 *
 * An atomic release would stall until the packet just written had reached the other core. The
 * price is that a wake-up can be missed, so a waiter sleeps only briefly before it looks again.
 */
#ifndef SV_BASE_LOCK_H
#define SV_BASE_LOCK_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/compiler.h"

/* All zeroes is an open lock. */
struct sv_lock {
	_Atomic uintptr_t owner; /* A thread, or 0. */
	_Atomic uint32_t waiters;
	_Atomic uint32_t sleepers; /* The futex. */
	/* What its holder does is a NIC's work, which a program's ThreadSanitizer would not see. */
	bool hides_accesses;
};

/* Defined in a program built with ThreadSanitizer, which must be told of this lock. */
void __tsan_acquire(void *address) __attribute__((weak, visibility("default"))); /* NOLINT */

void sv_lock_announce_taken(struct sv_lock *lock);
void sv_lock_announce_release(struct sv_lock *lock);
/* Waits for the lock until `deadline` (see base/clock.h); false if that passed. */
bool sv_lock_until(struct sv_lock *lock, uint64_t deadline);
void sv_lock_wake(struct sv_lock *lock);

/* A forked child's thread keeps the value of the thread that forked. */
static inline uintptr_t sv_this_thread(void)
{
#if defined(__clang__) || __GNUC__ >= 11
	return (uintptr_t)__builtin_thread_pointer();
#else
	return (uintptr_t)pthread_self();
#endif
}

/* For a caller that has seen that there is no sanitizer to tell. */
static inline bool sv_lock_try_untold(struct sv_lock *lock)
{
	uintptr_t nobody = 0;

	return atomic_compare_exchange_strong_explicit(&lock->owner, &nobody, sv_this_thread(),
						       memory_order_acquire, memory_order_relaxed);
}

/* Releases a lock that was taken only just now, and wakes nobody. */
static inline void sv_lock_back_out(struct sv_lock *lock)
{
	atomic_store_explicit(&lock->owner, 0, memory_order_release);
}

static inline void sv_unlock_untold(struct sv_lock *lock)
{
	sv_lock_back_out(lock);
	if (sv_unlikely(atomic_load_explicit(&lock->sleepers, memory_order_relaxed)))
		sv_lock_wake(lock);
}

static inline bool sv_lock_try(struct sv_lock *lock)
{
	if (!sv_lock_try_untold(lock))
		return false;
	if (sv_unlikely(__tsan_acquire))
		sv_lock_announce_taken(lock);
	return true;
}

static inline void sv_lock(struct sv_lock *lock)
{
	if (sv_unlikely(!sv_lock_try(lock)))
		sv_lock_until(lock, UINT64_MAX);
}

static inline void sv_unlock(struct sv_lock *lock)
{
	if (sv_unlikely(__tsan_acquire))
		sv_lock_announce_release(lock);
	sv_unlock_untold(lock);
}

static inline bool sv_lock_is_held(const struct sv_lock *lock)
{
	return atomic_load_explicit(&lock->owner, memory_order_relaxed);
}

/* For a caller that has not taken it: a signal handler has interrupted the code that did. */
static inline bool sv_lock_is_ours(const struct sv_lock *lock)
{
	return atomic_load_explicit(&lock->owner, memory_order_relaxed) == sv_this_thread();
}

static inline bool sv_lock_is_wanted(const struct sv_lock *lock)
{
	return atomic_load_explicit(&lock->waiters, memory_order_relaxed);
}

/* In a forked child, which has none of the threads that waited. */
static inline void sv_lock_forked(struct sv_lock *lock)
{
	atomic_store(&lock->waiters, 0);
}

#endif
