#include "runner/narrow.h"

#include "base/compiler.h"

static unsigned int size_of(uint64_t set)
{
	return (unsigned int)__builtin_popcountll(set);
}

/* One of `parts` shares of nearly equal size. */
static uint64_t share(uint64_t set, unsigned int index, unsigned int parts)
{
	unsigned int size = size_of(set);
	uint64_t members = 0;

	for (unsigned int rank = 0; set; rank++, set &= set - 1)
		if (rank * parts / size == index)
			members |= set & -set;
	return members;
}

/* Returns the first remainder that fails when a share is left out, or 0. */
static uint64_t drop_a_share(struct sv_narrowing *narrowing, uint64_t set, unsigned int parts)
{
	for (unsigned int index = parts; index-- && narrowing->tries_left;) {
		uint64_t rest = set & ~share(set, index, parts);

		narrowing->tries_left--;
		if (narrowing->fails(narrowing, rest))
			return rest;
	}
	return 0;
}

uint64_t sv_narrow(struct sv_narrowing *narrowing, uint64_t set)
{
	for (unsigned int parts = 2; size_of(set) > 1;) {
		uint64_t rest = drop_a_share(narrowing, set, parts);

		if (!rest && parts == size_of(set))
			break;
		set = rest ? rest : set;
		parts = SV_MIN(rest ? SV_MAX(parts - 1, 2) : parts * 2, size_of(set));
	}
	return set;
}
