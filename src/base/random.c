#include "base/random.h"

#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/compiler.h"

/* For a sandbox that forbids getrandom(): numbers that at least differ between processes. */
static void fill_from_clock(struct sv_random *random)
{
	uint64_t state = sv_now() ^ (uint64_t)getpid() << 32 ^ (uintptr_t)random;

	for (size_t i = 0; i < SV_COUNT_OF(random->pool); i++) {
		state = (state ^ state >> 29) * UINT64_C(0x9e3779b97f4a7c15) + 1;
		random->pool[i] = (uint32_t)(state >> 32);
	}
}

uint32_t sv_random_next(struct sv_random *random)
{
	if (!random->left) {
		if (syscall(SYS_getrandom, random->pool, sizeof(random->pool), 0) !=
		    (long)sizeof(random->pool))
			fill_from_clock(random);
		random->left = SV_COUNT_OF(random->pool);
	}
	return random->pool[--random->left];
}
