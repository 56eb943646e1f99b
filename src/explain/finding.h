/* The named findings of the misuse checker. */
#ifndef SV_EXPLAIN_FINDING_H
#define SV_EXPLAIN_FINDING_H

enum sv_finding_id {
#define FINDING(constant, ...) SV_FINDING_##constant,
#include "explain/finding_table.h"
#undef FINDING
	SV_FINDING_COUNT
};

enum sv_severity {
	SV_SEVERITY_ERROR,   /* Fails `softverbs run --check` and `softverbs test`. */
	SV_SEVERITY_WARNING, /* Legal but risky: fails `softverbs test` only. */
	SV_SEVERITY_LEAK,    /* Fails nothing. */
	SV_SEVERITY_COUNT
};

struct sv_finding {
	const char *name;
	enum sv_severity severity;
	const char *meaning;
	const char *fix; /* May be empty. */
};

extern const struct sv_finding sv_findings[SV_FINDING_COUNT];
/* Such as "warning". */
extern const char *const sv_severity_names[SV_SEVERITY_COUNT];

/* SV_FINDING_COUNT if no finding has the name, in either case. */
enum sv_finding_id sv_finding_find(const char *name);

#endif
