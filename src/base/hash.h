/* FNV-1a, for names that must be the same in every process. It resists no attacker. */
#ifndef SV_BASE_HASH_H
#define SV_BASE_HASH_H

#include <stddef.h>
#include <stdint.h>

static inline uint64_t sv_hash(const void *bytes, size_t size)
{
	uint64_t hash = UINT64_C(0xcbf29ce484222325);

	for (size_t i = 0; i < size; i++) {
		/* The analyser takes the later bytes of an integer for unset. */
		/* NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult) */
		hash = (hash ^ ((const uint8_t *)bytes)[i]) * UINT64_C(0x100000001b3);
	}
	return hash;
}

#endif
