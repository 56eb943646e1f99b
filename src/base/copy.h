/* The memcpy for payloads: no call for a few bytes, and quick between cores for many. */
#ifndef SV_BASE_COPY_H
#define SV_BASE_COPY_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "base/compiler.h"

void sv_copy_long(uint8_t *to, const uint8_t *from, size_t size);
/* Writes to memory and leaves nothing in the cache. `to` starts a cache line. */
void sv_copy_past_cache(uint8_t *to, const uint8_t *from, size_t size);
/* Whether this is a kind of processor on which that has been seen to help. */
bool sv_copy_may_gain_past_cache(void);

/* Two moves of `unit` bytes, which may overlap, cover any size from `unit` to twice that. */
static SV_INLINE void sv_copy_ends(uint8_t *to, const uint8_t *from, size_t size, size_t unit)
{
	memcpy(to, from, unit);
	memcpy(to + size - unit, from + size - unit, unit);
}

static SV_INLINE void sv_copy(void *to, const void *from, size_t size)
{
	if (size >= 8 && size <= 16)
		sv_copy_ends(to, from, size, 8);
	else if (size > 32)
		sv_copy_long(to, from, size);
	else if (size > 16)
		sv_copy_ends(to, from, size, 16);
	else if (size >= 4)
		sv_copy_ends(to, from, size, 4);
	else if (size >= 2)
		sv_copy_ends(to, from, size, 2);
	else if (size)
		memcpy(to, from, 1);
}

#endif
