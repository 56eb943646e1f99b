/* The findings that a user accepts, and quirks to spare a program: the rules of --allow. */
#ifndef SV_CONFIG_ALLOWANCE_H
#define SV_CONFIG_ALLOWANCE_H

#include <stdio.h>

#include "config/quirk.h"
#include "explain/finding.h"
#include "explain/log.h"

#define SV_MAX_ALLOWANCES 256
#define SV_ALLOWANCE_FILE_VERSION "1"
/* The finding of the rule `all`. */
#define SV_ANY_FINDING SV_FINDING_COUNT

struct sv_allowance {
	uint8_t finding;  /* enum sv_finding_id, or SV_ANY_FINDING. Unused if there is a quirk. */
	uint8_t quirk;	  /* enum sv_quirk_id, or SV_QUIRK_COUNT. */
	char library[62]; /* Empty for anywhere. For a quirk it is the program. */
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

/* The quirks that the rules turn off in the program with this name. */
uint64_t sv_allowances_spare(const struct sv_allowances *set, const char *program);

/* In the form that sv_allowances_add() takes. */
void sv_allowances_write(const struct sv_allowances *set, FILE *stream);

#endif
