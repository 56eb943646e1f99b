#include "verbs/call.h"

#include <errno.h>

#include "strict/strict.h"
#include "verbs/trace.h"

int sv_call_begin(struct sv_call *call, struct sv_engine *engine, const char *verb)
{
	*call = (struct sv_call){ .engine = engine, .verb = verb, .saved_errno = errno };
	call->is_reentry = sv_process_is_reentered(engine->process);
	if (call->is_reentry)
		return sv_refuse_reentry(engine->device, verb);
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &call->cancel_state);
	sv_process_lock(engine->process);
	sv_process_catch_up(engine->process);
	if (engine->device->strict)
		sv_strict_catch_up(engine->device->strict);
	engine->device->log.verb = verb;
	call->last_handle = engine->device->last_handle;
	return sv_injection_strike_call(engine->device, verb);
}

int sv_call_end(struct sv_call *call, int error)
{
	struct sv_engine *engine = call->engine;

	if (!call->is_reentry) {
		engine->device->log.verb = NULL;
		if (sv_device_has_hook(engine->device, SV_HOOK_CALLS))
			sv_trace_result(engine, call->verb, call->last_handle, error);
		sv_process_unlock(engine->process);
		pthread_setcancelstate(call->cancel_state, NULL);
	}
	errno = error ? error : call->saved_errno;
	return error;
}
