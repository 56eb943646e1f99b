/* The frame around every verb but those of the data path. */
#ifndef SV_VERBS_CALL_H
#define SV_VERBS_CALL_H

#include "engine/engine.h"

struct sv_call {
	struct sv_engine *engine;
	const char *verb;
	uint32_t last_handle; /* The device's, when the verb began. */
	int cancel_state;
	int saved_errno;
};

/* Takes the lock. If it returns an errno the verb must not run, but sv_call_end() is still due. */
int sv_call_begin(struct sv_call *call, struct sv_engine *engine, const char *verb);
/* Releases the lock, and returns `error`, which is also left in errno unless it is 0. */
int sv_call_end(struct sv_call *call, int error);

/* Around anything in a verb that blocks, takes long or runs the program's code. */
static inline const char *sv_call_pause(struct sv_engine *engine)
{
	const char *verb = engine->device->log.verb;

	engine->device->log.verb = NULL;
	sv_engine_finish(engine);
	return verb;
}

static inline void sv_call_resume(struct sv_engine *engine, const char *verb)
{
	sv_engine_lock(engine);
	engine->device->log.verb = verb;
}

#endif
