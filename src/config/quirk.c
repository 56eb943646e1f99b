#include "config/quirk.h"

#include <string.h>

#include "base/hash.h"

enum {
	SEEDS_IN_A_ROUND = 4
};

const struct sv_quirk sv_quirks[SV_QUIRK_COUNT] = {
#define DEFAULT true
#define NAMED false
#define QUIRK(constant, name, family, ...) { name, SV_FAMILY_##family, __VA_ARGS__ },
#include "config/quirk_table.h"
#undef QUIRK
#undef NAMED
#undef DEFAULT
};

const char *const sv_quirk_families[SV_FAMILY_COUNT] = { "Order", "Time", "Contents", "Grants",
							 "Identity" };

enum sv_quirk_id sv_quirk_find(const char *name)
{
	enum sv_quirk_id id = 0;

	while (id < SV_QUIRK_COUNT && strcmp(name, sv_quirks[id].name) != 0)
		id++;
	return id;
}

/* SplitMix64's finaliser. */
static uint64_t mix(uint64_t bits)
{
	bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
	bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
	return bits ^ bits >> 31;
}

uint64_t sv_quirk_draw(enum sv_quirk_id id, uint64_t seed, uint64_t occasion)
{
	return mix(mix(sv_hash(sv_quirks[id].name, strlen(sv_quirks[id].name)) + seed) + occasion);
}

uint64_t sv_quirks_of_seed(uint64_t seed)
{
	uint64_t quirks = 0;

	for (enum sv_quirk_id id = 0; id < SV_QUIRK_COUNT; id++) {
		uint64_t rest = sv_quirk_draw(id, seed / SEEDS_IN_A_ROUND, 0) % SEEDS_IN_A_ROUND;

		if (sv_quirks[id].by_default && rest != seed % SEEDS_IN_A_ROUND)
			quirks |= SV_QUIRK_BIT(id);
	}
	return quirks;
}
