/* The findings that a user accepts: the rules of --allow, and of suppression files. */
#ifndef SV_CONFIG_ALLOWANCE_H
#define SV_CONFIG_ALLOWANCE_H

#include <stdio.h>

#include "explain/finding.h"
#include "explain/log.h"

#define SV_MAX_ALLOWANCES 256
#define SV_ALLOWANCE_FILE_VERSION "1"
/* The finding of the rule `all`. */
#define SV_ANY_FINDING SV_FINDING_COUNT

struct sv_allowance {
	uint8_t finding;  /* enum sv_finding_id, or SV_ANY_FINDING. */
	char library[63]; /* Empty for anywhere. */
};

/* All zeroes is an empty set. */
struct sv_allowances {
	bool without_shipped; /* The rule `none` was given. */
	unsigned int count;
	struct sv_allowance rules[SV_MAX_ALLOWANCES];
};

/* Each adds rules, or returns false with the reason: SV_CAUSE_NOT_FOUND for an unknown finding. */

/* Rules with commas or semicolons between them. */
bool sv_allowances_add(struct sv_allowances *set, const char *list, struct sv_reason *reason);
/* The text of a suppression file. */
bool sv_allowances_add_lines(struct sv_allowances *set, const char *text, struct sv_reason *reason);
bool sv_allowances_add_file(struct sv_allowances *set, const char *path, struct sv_reason *reason);

/* In the form that sv_allowances_add() takes. */
void sv_allowances_write(const struct sv_allowances *set, FILE *stream);

#endif
