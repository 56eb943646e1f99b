#include "explain/cause.h"

#include <errno.h>

static const struct sv_cause_info causes[SV_CAUSE_LIMIT] = {
	[SV_CAUSE_NONE] = { "unknown", "", EIO },
#define CAUSE(constant, number, name, error, fix) [number] = { name, fix, error },
#include "explain/cause_table.h"
#undef CAUSE
};

const struct sv_cause_info *sv_cause_info(unsigned int cause)
{
	return &causes[cause < SV_CAUSE_LIMIT && causes[cause].name ? cause : SV_CAUSE_NONE];
}
