/* What becomes of a finding: it is allowed or counted, and goes to the log and the journal. */
#ifndef SV_CHECK_REPORT_H
#define SV_CHECK_REPORT_H

#include "check/origin.h"
#include "config/allowance.h"
#include "device/device.h"

#define SV_MAX_SITES 3

/* Under the checker's lock. */
struct sv_reporter {
	struct sv_symbols symbols;
	struct sv_allowances shipped;
	void *sightings; /* A tree of tsearch(): each finding that was made, by its first site. */
	unsigned int errors;
};

/* A place in the program that has a part in a finding. */
struct sv_site {
	const char *action; /* Such as "posted". NULL ends a list. */
	struct sv_origin origin;
};

/* The sites of a finding. The first is the one to mend. */
struct sv_sites {
	struct sv_site list[SV_MAX_SITES];
};

#define SV_SITES(...) ((struct sv_sites){ { __VA_ARGS__ } })

/* It loads a library, so no lock may be held. */
void sv_reporter_init(struct sv_reporter *reporter);
/* A child answers for its own findings only. */
void sv_reporter_forked(struct sv_reporter *reporter);

/* Such as "the QP was created", at the object's origin. */
struct sv_site sv_creation_of(const struct sv_object *object);

/* Whether a rule accepts the finding at that place. */
bool sv_check_allows(struct sv_device *device, enum sv_finding_id id, struct sv_origin origin);

/*
 * Logs "check: TEXT; ACTION at PLACE...; FIX [NAME]", once for each finding and first site, unless
 * a rule allows it. The journal counts every time. Keeps errno.
 */
SV_PRINTF(4)
void sv_check_report(struct sv_device *device, enum sv_finding_id id, struct sv_sites sites,
		     const char *format, ...);

#endif
