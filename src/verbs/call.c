#include "verbs/call.h"

#include <errno.h>

#include "engine/receive.h"

int sv_call_begin(struct sv_call *call, struct sv_engine *engine, const char *verb)
{
	*call = (struct sv_call){ .engine = engine, .verb = verb, .saved_errno = errno };
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &call->cancel_state);
	sv_engine_lock(engine);
	/* A NIC would have dealt with all that has arrived before this verb changes anything. */
	if (sv_shm_any_input(&engine->shm, true)) {
		sv_engine_receive_rings(engine);
		sv_engine_finish_work(engine);
	}
	engine->device.log.verb = verb;
	return 0;
}

int sv_call_end(struct sv_call *call, int error)
{
	call->engine->device.log.verb = NULL;
	sv_engine_unlock(call->engine);
	pthread_setcancelstate(call->cancel_state, NULL);
	errno = error ? error : call->saved_errno;
	return error;
}
