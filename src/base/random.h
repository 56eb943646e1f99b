/* Unpredictable numbers from the kernel, fetched in batches. */
#ifndef SV_BASE_RANDOM_H
#define SV_BASE_RANDOM_H

#include <stdint.h>

/* All zeroes is an empty pool. A forked child must zero its copy. */
struct sv_random {
	uint32_t pool[64];
	uint32_t left;
};

uint32_t sv_random_next(struct sv_random *random);

#endif
