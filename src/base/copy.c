#include "base/copy.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

enum {
	LOOP_FROM = 2048
};

#ifdef __x86_64__
static bool is_amd(void)
{
	return __builtin_cpu_is("amd");
}

/* Returns how much it copied. The end is left to memcpy, where a program's ASan sees it. */
static __attribute__((target("avx2"))) size_t copy_forward(uint8_t *to, const uint8_t *from,
							   size_t size)
{
	size_t at = 0;

	for (; at + SV_CACHE_LINE < size; at += SV_CACHE_LINE) {
		__m256i low = _mm256_loadu_si256((const void *)(from + at));
		__m256i high = _mm256_loadu_si256((const void *)(from + at + sizeof(low)));

		_mm256_storeu_si256((void *)(to + at), low);
		_mm256_storeu_si256((void *)(to + at + sizeof(low)), high);
	}
	return at;
}
#else
static bool is_amd(void)
{
	return false;
}
#endif

/*
 * For long copies glibc uses the string instruction, or runs backward. On AMD processors either
 * can move lines between cores at half the speed of a plain loop.
 */
SV_NOINLINE void sv_copy_long(uint8_t *to, const uint8_t *from, size_t size)
{
	size_t done = 0;

#ifdef __x86_64__
	if (size > LOOP_FROM && is_amd() && __builtin_cpu_supports("avx2"))
		done = copy_forward(to, from, size);
#endif
	memcpy(to + done, from + done, size - done);
}

bool sv_copy_may_gain_past_cache(void)
{
	return is_amd();
}

void sv_copy_past_cache(uint8_t *to, const uint8_t *from, size_t size)
{
#ifdef __x86_64__
	for (; size >= SV_CACHE_LINE;
	     size -= SV_CACHE_LINE, to += SV_CACHE_LINE, from += SV_CACHE_LINE) {
#pragma GCC unroll 4
		for (size_t at = 0; at < SV_CACHE_LINE; at += sizeof(__m128i))
			_mm_stream_si128((void *)(to + at),
					 _mm_loadu_si128((const void *)(from + at)));
	}
	/* A release store does not order these. */
	_mm_sfence();
#endif
	memcpy(to, from, size);
}
