/* The calls that a fault can fail, by the names that programs use. */
#ifndef SV_TAP_CALL_H
#define SV_TAP_CALL_H

#include <stdbool.h>
#include <stddef.h>

struct sv_call {
	const char *name;
	/* The call that it extends, or NULL. The headers choose between such twins unseen. */
	const char *base;
	bool cleans_up; /* It still works on a device that has failed. */
};

extern const struct sv_call sv_calls[];
extern const size_t sv_call_count;

/* NULL if there is none. */
const struct sv_call *sv_call_find(const char *name);
/* Whether a rule that names one call applies to another. */
bool sv_call_covers(const struct sv_call *named, const struct sv_call *made);

#endif
