/* The named causes of refusals and error completions. */
#ifndef SV_EXPLAIN_CAUSE_H
#define SV_EXPLAIN_CAUSE_H

enum sv_cause {
	SV_CAUSE_NONE = 0,
#define CAUSE(constant, number, name, error, fix) SV_CAUSE_##constant = (number),
#include "explain/cause_table.h"
#undef CAUSE
};

#define SV_CAUSE_LIMIT 256

struct sv_cause_info {
	const char *name;
	const char *fix;
	int error;
};

/* Never NULL: a number that is not in the table is described as "unknown". */
const struct sv_cause_info *sv_cause_info(unsigned int cause);

#endif
