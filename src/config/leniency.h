/* Where the device is kinder than a NIC, so that some program passes, and the quirk that ends it.
 */
#ifndef SV_CONFIG_LENIENCY_H
#define SV_CONFIG_LENIENCY_H

#include "config/config.h"

enum sv_leniency_id {
	SV_LENIENCY_EARLY_REQUEST,
	SV_LENIENCY_CLOSING_GRACE,
	SV_LENIENCY_ANSWERED_DISCONNECT,
	SV_LENIENCY_PACED_POLLS,
	SV_LENIENCY_EQUAL_KEYS,
	SV_LENIENCY_ROUNDED_DEPTHS,
	SV_LENIENCY_SPARE_SGES,
	SV_LENIENCY_SPARE_READS,
	SV_LENIENCY_PURGED_COMPLETIONS,
	SV_LENIENCY_UNCOUNTED_MEMORY,
	SV_LENIENCY_COUNT
};

struct sv_leniency {
	const char *name;
	enum sv_quirk_id ended_by;
	const char *behaviour;
	const char *reason;
};

extern const struct sv_leniency sv_leniencies[SV_LENIENCY_COUNT];

static inline bool sv_is_lenient(const struct sv_config *config, enum sv_leniency_id id)
{
	return sv_likely(!config->quirks) || !sv_has_quirk(config, sv_leniencies[id].ended_by);
}

#endif
