/* A memcpy that makes no call for the few bytes that most latency-bound messages carry. */
#ifndef SV_BASE_COPY_H
#define SV_BASE_COPY_H

#include <stdint.h>
#include <string.h>

#include "base/compiler.h"

/* Two moves of `unit` bytes, which may overlap, cover any size from `unit` to twice that. */
static SV_INLINE void sv_copy_ends(uint8_t *to, const uint8_t *from, size_t size, size_t unit)
{
	memcpy(to, from, unit);
	memcpy(to + size - unit, from + size - unit, unit);
}

static SV_INLINE void sv_copy(void *to, const void *from, size_t size)
{
	if (size > 32)
		memcpy(to, from, size);
	else if (size > 16)
		sv_copy_ends(to, from, size, 16);
	else if (size >= 8)
		sv_copy_ends(to, from, size, 8);
	else if (size >= 4)
		sv_copy_ends(to, from, size, 4);
	else if (size >= 2)
		sv_copy_ends(to, from, size, 2);
	else if (size)
		memcpy(to, from, 1);
}

#endif
