/*
 * Contexts, and what all verbs share.
 *
 * Unless its comment says otherwise, a function in this room runs between sv_call_begin() and
 * sv_call_end(), so under all the locks, and returns 0 or an errno that it has explained.
 */
#ifndef SV_VERBS_CONTEXT_H
#define SV_VERBS_CONTEXT_H

#include <infiniband/verbs.h>

#include "engine/engine.h"

struct sv_context {
	struct sv_list node;	    /* Once it is closed, in one of the device's lists of those. */
	struct sv_engine *engine;   /* Its device's first. */
	struct sv_file *file;	    /* NULL once it is closed. */
	struct verbs_context verbs; /* Ends with the ibv_context. */
};

/* `cmd_fd` is -1 to open the device, or a duplicate of another context's to import that. */
int sv_context_open(struct sv_engine *engine, int cmd_fd, struct sv_context **opened);
/* The opening of the device that a descriptor stands for, or NULL. */
struct sv_file *sv_context_find_file(const struct sv_device *device, int cmd_fd);
/* The last context of a file takes its objects along. The struct stays, to refuse later verbs. */
int sv_context_close(struct sv_context *context);
/* In a forked child, which holds the lock: stops sharing descriptors with the parent. */
void sv_contexts_forked(struct sv_device *device);

static inline struct sv_context *sv_context_of(struct ibv_context *context)
{
	return sv_container_of(context, struct sv_context, verbs.context);
}

static inline struct sv_device *sv_device_of(struct ibv_context *context)
{
	return sv_context_of(context)->engine->device;
}

static inline struct sv_log *sv_log_of(struct ibv_context *context)
{
	return &sv_device_of(context)->log;
}

static inline bool sv_context_is_closed(struct ibv_context *context)
{
	return !sv_context_of(context)->file;
}

/* Refuses a verb on a closed context or on one of its objects. It need not be in a sv_call. */
#define sv_refuse_closed(device, verb)                                              \
	sv_refusal(sv_explain(&(device)->log, SV_LOG_WARN, SV_CAUSE_CONTEXT_CLOSED, \
			      "%s: the context has been closed", verb))

/* Another thread may close the context whenever a verb releases the lock. */
static inline int sv_require_open(struct ibv_context *context)
{
	struct sv_device *device = sv_device_of(context);

	return sv_context_is_closed(context) ? sv_refuse_closed(device, device->log.verb) : 0;
}

#endif
