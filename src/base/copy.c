#include "base/copy.h"

#ifdef __x86_64__
#include <emmintrin.h>
#endif

/* Below the size from which glibc's memcpy uses the processor's string instruction. */
enum {
	PIECE = 2048
};

static bool is_amd(void)
{
#ifdef __x86_64__
	return __builtin_cpu_is("amd");
#else
	return false;
#endif
}

/* On AMD processors that instruction moves lines between cores at half the speed of a loop. */
SV_NOINLINE void sv_copy_long(uint8_t *to, const uint8_t *from, size_t size)
{
	/* Hidden from the compiler, which would expand a known size to that very instruction. */
	const volatile size_t piece = PIECE;

	for (; size > PIECE && is_amd(); size -= PIECE, to += PIECE, from += PIECE)
		memcpy(to, from, piece);
	memcpy(to, from, size);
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
