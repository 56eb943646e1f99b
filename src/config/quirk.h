/* The quirks of the strict device, and which of them a seed chooses. */
#ifndef SV_CONFIG_QUIRK_H
#define SV_CONFIG_QUIRK_H

#include <assert.h>
#include <stdbool.h>
#include <stdint.h>

enum sv_quirk_id {
#define QUIRK(constant, ...) SV_QUIRK_##constant,
#include "config/quirk_table.h"
#undef QUIRK
	SV_QUIRK_COUNT
};

/* What undefined bytes hold. */
#define SV_GARBAGE 0xa5

/* A set of quirks is a uint64_t of these. */
#define SV_QUIRK_BIT(id) (UINT64_C(1) << (id))
static_assert(SV_QUIRK_COUNT < 64, "a set of quirks is one word");

enum sv_quirk_family {
	SV_FAMILY_ORDER,
	SV_FAMILY_TIME,
	SV_FAMILY_CONTENTS,
	SV_FAMILY_GRANTS,
	SV_FAMILY_IDENTITY,
	SV_FAMILY_COUNT
};

struct sv_quirk {
	const char *name;
	enum sv_quirk_family family;
	bool by_default;  /* Else it is on only when it is named. */
	const char *rule; /* This and the fix are sentences. */
	const char *source;
	const char *nics;
	const char *fix;
};

extern const struct sv_quirk sv_quirks[SV_QUIRK_COUNT];
extern const char *const sv_quirk_families[SV_FAMILY_COUNT];

/* SV_QUIRK_COUNT if no quirk has the name. */
enum sv_quirk_id sv_quirk_find(const char *name);

/* Random bits that depend on nothing but the arguments. */
uint64_t sv_quirk_draw(enum sv_quirk_id id, uint64_t seed, uint64_t occasion);

/*
 * The choice of a seed. Quirks can hide each other, so each default one sits out one seed in four.
 * Any three seeds in a row have them all.
 */
uint64_t sv_quirks_of_seed(uint64_t seed);

#endif
