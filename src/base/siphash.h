/* SipHash-2-4 of one word: a hash that cannot be computed without its key. */
#ifndef SV_BASE_SIPHASH_H
#define SV_BASE_SIPHASH_H

#include <stdint.h>

static inline void sv_siphash_mix(uint64_t *sum, uint64_t *rotated, unsigned int bits)
{
	*sum += *rotated;
	*rotated = (*rotated << bits | *rotated >> (64 - bits)) ^ *sum;
}

static inline void sv_siphash_rounds(uint64_t v[4], unsigned int count)
{
	while (count--) {
		sv_siphash_mix(&v[0], &v[1], 13);
		sv_siphash_mix(&v[2], &v[3], 16);
		v[0] = v[0] << 32 | v[0] >> 32;
		sv_siphash_mix(&v[0], &v[3], 21);
		sv_siphash_mix(&v[2], &v[1], 17);
		v[2] = v[2] << 32 | v[2] >> 32;
	}
}

static inline uint64_t sv_siphash(const uint64_t key[2], uint64_t word)
{
	const uint64_t blocks[] = { word, (uint64_t)sizeof(word) << 56 };
	uint64_t v[] = { key[0] ^ 0x736f6d6570736575, key[1] ^ 0x646f72616e646f6d,
			 key[0] ^ 0x6c7967656e657261, key[1] ^ 0x7465646279746573 };

	for (int i = 0; i < 2; i++) {
		v[3] ^= blocks[i];
		sv_siphash_rounds(v, 2);
		v[0] ^= blocks[i];
	}
	v[2] ^= 0xff;
	sv_siphash_rounds(v, 4);
	return v[0] ^ v[1] ^ v[2] ^ v[3];
}

#endif
