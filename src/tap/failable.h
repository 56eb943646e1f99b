/* The calls that a fault can fail, by the names that programs use. */
#ifndef SV_TAP_FAILABLE_H
#define SV_TAP_FAILABLE_H

#include <stdbool.h>
#include <stddef.h>

struct sv_failable {
	const char *name;
	/* The call that it extends, or NULL. The headers choose between such twins unseen. */
	const char *base;
	bool cleans_up; /* It still works on a device that has failed. */
	bool moves_data;
	bool is_common; /* It concerns no device in particular. */
};

extern const struct sv_failable sv_failables[];
extern const size_t sv_failable_count;

/* NULL if there is none. */
const struct sv_failable *sv_failable_find(const char *name);
/* Whether a rule that names one call applies to another. */
bool sv_failable_covers(const struct sv_failable *named, const struct sv_failable *made);

#endif
