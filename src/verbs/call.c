#include "verbs/call.h"

#include <errno.h>

#include "engine/receive.h"
#include "verbs/observe.h"

int sv_call_begin(struct sv_call *call, struct sv_engine *engine, const char *verb)
{
	*call = (struct sv_call){ .engine = engine, .verb = verb, .saved_errno = errno };
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &call->cancel_state);
	sv_engine_lock(engine);
	/* A NIC would have dealt with all that has arrived before this verb changes anything. */
	if (sv_shm_any_input(&engine->shm, true)) {
		sv_engine_receive_rings(engine);
		sv_engine_flush(engine);
	}
	engine->device->log.verb = verb;
	call->last_handle = engine->device->last_handle;
	return sv_injection_strike_call(engine, verb);
}

int sv_call_end(struct sv_call *call, int error)
{
	call->engine->device->log.verb = NULL;
	if (sv_device_has_hook(call->engine->device, SV_HOOK_CALLS))
		sv_observe_result(call->engine, call->verb, call->last_handle, error);
	sv_engine_finish(call->engine);
	pthread_setcancelstate(call->cancel_state, NULL);
	errno = error ? error : call->saved_errno;
	return error;
}
