/* What the project asks of the compiler beyond C11. */
#ifndef SV_BASE_COMPILER_H
#define SV_BASE_COMPILER_H

#include <stddef.h>
#include <stdint.h>

#define sv_likely(condition) __builtin_expect(!!(condition), 1)
#define sv_unlikely(condition) __builtin_expect(!!(condition), 0)

#define SV_EXPORT __attribute__((visibility("default")))
#define SV_COLD __attribute__((cold, noinline))
#define SV_NOINLINE __attribute__((noinline))
/* Inlines all that a function calls, across files with LTO, down to what is SV_NOINLINE or cold. */
#define SV_FLATTEN __attribute__((flatten, noinline))
#define SV_INLINE inline __attribute__((always_inline))
#define SV_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

#define SV_CACHE_LINE 64
#define SV_COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define SV_MIN(a, b) ((a) < (b) ? (a) : (b))
#define SV_MAX(a, b) ((a) > (b) ? (a) : (b))
#define SV_ALIGN_UP(value, unit) (((value) + (unit)-1) / (unit) * (unit))

#define sv_container_of(pointer, type, member) \
	((type *)(void *)((char *)(pointer)-offsetof(type, member)))

/* Begins to take a cache line away from other cores. Any address is harmless. */
static inline void sv_prefetch_for_write(uintptr_t address)
{
#ifdef __x86_64__
	/* The builtin would fetch for reading only, unless the whole build assumed newer
	 * processors. */
	__asm__ volatile("prefetchw (%0)" : : "r"(address));
#else
	__builtin_prefetch((const void *)address, 1);
#endif
}

/* Tells the processor that this is a spin loop. */
static inline void sv_cpu_relax(void)
{
#if defined(__x86_64__) || defined(__i386__)
	__builtin_ia32_pause();
#elif defined(__aarch64__)
	__asm__ volatile("yield");
#endif
}

#endif
