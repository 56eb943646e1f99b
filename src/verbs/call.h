/* The frame around every verb but those of the data path. */
#ifndef SV_VERBS_CALL_H
#define SV_VERBS_CALL_H

#include "engine/engine.h"

struct sv_call {
	struct sv_engine *engine;
	const char *verb;
	uint32_t last_handle; /* The device's, when the verb began. */
	bool is_reentry;
	int cancel_state;
	int saved_errno;
};

/* Takes all the locks. If it returns an errno the verb must not run, but sv_call_end() is still
 * due. */
int sv_call_begin(struct sv_call *call, struct sv_engine *engine, const char *verb);
/* Releases all the locks, and returns `error`, which is also left in errno unless it is 0. */
int sv_call_end(struct sv_call *call, int error);

#endif
