/* Delta debugging: finds few members of a set with which something still fails. */
#ifndef SV_RUNNER_NARROW_H
#define SV_RUNNER_NARROW_H

#include <stdbool.h>
#include <stdint.h>

struct sv_narrowing {
	bool (*fails)(struct sv_narrowing *narrowing, uint64_t set);
	unsigned int tries_left; /* `fails` may clear it. */
};

/*
 * `set` is known to fail, and the empty set to pass. Returns the last set that was seen to fail.
 * Unless the tries ran out, that passed without any one of its members.
 */
uint64_t sv_narrow(struct sv_narrowing *narrowing, uint64_t set);

#endif
