#include "abi/instance.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "check/check.h"
#include "ucma/ucma.h"
#include "verbs/context.h"
#include "verbs/observe.h"

static struct {
	struct ibv_device ibv;
	void *provider; /* libmlx5 and libefa read this pointer to tell their own devices. */
	void *reserved[15];
} device;

static _Atomic(struct sv_engine *) instance;
static pthread_mutex_t creation = PTHREAD_MUTEX_INITIALIZER;
static int exit_status = -1; /* Known only with --check. */

static void before_fork(void)
{
	sv_engine_lock(instance);
}

static void in_parent(void)
{
	sv_engine_finish(instance);
}

static void in_child(void)
{
	int saved = errno;

	sv_engine_forked(instance);
	sv_contexts_forked(instance);
	sv_unlock(&instance->lock);
	errno = saved;
}

static void note_exit_status(int status, void *argument)
{
	(void)argument;
	exit_status = status & UINT8_MAX;
}

/* The program's exit handlers and destructors have run, so there will be no more findings. */
static void conclude_check(struct sv_engine *engine)
{
	if (!sv_lock_until(&engine->lock, sv_now() + SV_SECOND))
		return;

	bool found = sv_check_exit(engine->device);

	sv_unlock(&engine->lock);
	if (!found || exit_status != 0)
		return;
	sv_log(&engine->device->log, SV_LOG_WARN,
	       "the exit status is %d, not 0, because of what --check found", SV_CHECK_EXIT_STATUS);
	/* Unlike fflush(), this takes no lock that a blocked reader could hold. */
	fcloseall();
	_exit(SV_CHECK_EXIT_STATUS);
}

__attribute__((destructor)) static void at_exit(void)
{
	if (instance)
		sv_engine_exit(instance);
	if (instance && instance->device->checker)
		conclude_check(instance);
}

static void describe(const struct sv_config *config)
{
	device.ibv.node_type = IBV_NODE_CA;
	device.ibv.transport_type = IBV_TRANSPORT_IB;
	(void)snprintf(device.ibv.name, sizeof(device.ibv.name), "%s", config->name);
	(void)snprintf(device.ibv.dev_name, sizeof(device.ibv.dev_name), "uverbs0");
	(void)snprintf(device.ibv.dev_path, sizeof(device.ibv.dev_path),
		       "/sys/class/infiniband_verbs/uverbs0");
	(void)snprintf(device.ibv.ibdev_path, sizeof(device.ibv.ibdev_path),
		       "/sys/class/infiniband/%s", config->name);
}

static int create(void)
{
	static struct sv_config config;
	struct sv_reason reason;
	struct sv_engine *engine = NULL;

	if (sv_config_from_environment(&config, &reason))
		engine = sv_engine_create(&config, &reason);
	if (!engine) {
		struct sv_log log = { .level = config.log_level, .file = config.log_file };

		return sv_explain(&log, SV_LOG_WARN, reason.cause, "there is no device: %s",
				  reason.text);
	}
	engine->attach_client = sv_ucma_attach;
	if (sv_observe_init(engine) || (config.check && on_exit(note_exit_status, NULL)))
		return ENOMEM;
	describe(&config);
	instance = engine;
	return pthread_atfork(before_fork, in_parent, in_child);
}

struct sv_engine *sv_instance(void)
{
	int saved = errno;
	int cancel_state;

	if (instance)
		return instance;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	pthread_mutex_lock(&creation);

	int error = instance ? 0 : create();

	pthread_mutex_unlock(&creation);
	pthread_setcancelstate(cancel_state, NULL);
	errno = error ? error : saved;
	return instance;
}

struct ibv_device *sv_instance_device(void)
{
	return sv_instance() ? &device.ibv : NULL;
}
