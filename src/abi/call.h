/* How an entry point runs its verb. */
#ifndef SV_ABI_CALL_H
#define SV_ABI_CALL_H

#include <errno.h>

#include "abi/instance.h"
#include "verbs/call.h"
#include "verbs/context.h"

/* Explains that the object of a verb is NULL, sets errno and returns it. */
int sv_refuse_null(const char *verb);

/* Evaluates `action` as the verb, under the lock, and gives its errno. */
#define SV_CALL_ON(engine, verb, action)                          \
	__extension__({                                           \
		struct sv_call call;                              \
		int refusal = sv_call_begin(&call, engine, verb); \
		sv_call_end(&call, refusal ? refusal : (action)); \
	})

/* The same for a verb on a context, and for one on an object. Either may be NULL, or closed. */
#define SV_CALL(context, verb, action)                                                     \
	((context) ? SV_CALL_ON(sv_context_of(context)->engine, verb,                      \
				(refusal = sv_require_open(context)) ? refusal : (action)) \
		   : sv_refuse_null(verb))
#define SV_CALL_FOR(object, verb, action) SV_CALL((object) ? (object)->context : NULL, verb, action)

/* Each fills in its part of a context's tables of calls. */
void sv_set_memory_calls(struct verbs_context *verbs);
void sv_set_queue_calls(struct verbs_context *verbs);
void sv_set_unsupported_calls(struct verbs_context *verbs);

#endif
