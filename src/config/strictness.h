/* What --strict does to the settings. */
#ifndef SV_CONFIG_STRICTNESS_H
#define SV_CONFIG_STRICTNESS_H

#include "config/config.h"

/*
 * Reads a list of quirks, of families, and of `all`, `default` and `seed`, each of which a minus
 * sign takes away. `1`, or a list that begins by taking away, starts from the seed's choice.
 *
 * It follows --allow and --seed, and precedes --like and --set, which override a quirk's limits.
 */
bool sv_strictness_apply(struct sv_config *config, const char *list, struct sv_reason *reason);

#endif
