#include "abi/instance.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "abi/last_thread.h"
#include "check/regions.h"
#include "strict/strict.h"
#include "ucma/ucma.h"
#include "verbs/context.h"
#include "verbs/observer.h"
#include "verbs/request.h"

static struct view {
	struct ibv_device ibv;
	void *provider; /* libmlx5 and libefa read this pointer to tell their own devices. */
	void *reserved[15];
} views[SV_MAX_DEVICES];

static _Atomic(struct sv_process *) instance;
static pthread_mutex_t creation = PTHREAD_MUTEX_INITIALIZER;
static int exit_status = -1; /* Known only with --check. */
/* A signal handler forks from inside a verb. That child gets the device as it is, and locked. */
static _Thread_local bool forks_from_verb __attribute__((tls_model("initial-exec")));

static void before_fork(void)
{
	forks_from_verb = sv_process_is_reentered(instance);
	if (forks_from_verb)
		return;
	sv_process_lock(instance);
	if (instance->devices[0]->strict)
		sv_strict_catch_up(instance->devices[0]->strict);
}

static void in_parent(void)
{
	if (forks_from_verb)
		return;
	if (instance->devices[0]->checker)
		sv_regions_renew_witnesses(instance->devices[0]->checker);
	sv_process_unlock(instance);
}

static void in_child(void)
{
	struct sv_process *process = instance;
	int saved = errno;

	if (forks_from_verb)
		return;
	sv_process_forked(process);
	sv_ucma_forked(process);
	if (process->devices[0]->checker)
		sv_check_forked(process->devices[0]->checker);
	for (unsigned int i = 0; i < process->device_count; i++)
		sv_contexts_forked(process->devices[i]);
	/* That may raise events, so the queues must be the child's own by now. */
	sv_rules_leave_board(process);
	sv_process_release(process);
	sv_last_thread_forked();
	errno = saved;
}

static void note_exit_status(int status, void *argument)
{
	(void)argument;
	exit_status = status & UINT8_MAX;
}

/* The program's exit handlers and destructors have run, so there will be no more findings. */
static void conclude_check(struct sv_process *process)
{
	bool found = false;

	if (!sv_process_lock_until(process, sv_now() + SV_SECOND))
		return;
	for (unsigned int i = 0; i < process->device_count; i++)
		found |= sv_check_exit(process->devices[i]);
	sv_process_release(process);
	if (!found || exit_status != 0)
		return;
	sv_log(&process->devices[0]->log, SV_LOG_WARN,
	       "the exit status is %d, not 0, because of what --check found", SV_CHECK_EXIT_STATUS);
	/* Unlike fflush(), this takes no lock that a blocked reader could hold. */
	fcloseall();
	_exit(SV_CHECK_EXIT_STATUS);
}

__attribute__((destructor)) static void at_exit(void)
{
	if (instance && instance->devices[0]->strict &&
	    sv_process_lock_until(instance, sv_now() + SV_SECOND)) {
		sv_strict_catch_up(instance->devices[0]->strict);
		sv_process_release(instance);
	}
	if (instance)
		sv_process_exit(instance);
	if (instance && instance->devices[0]->checker)
		conclude_check(instance);
}

static void describe(struct ibv_device *view, const struct sv_config *config)
{
	view->node_type = IBV_NODE_CA;
	view->transport_type = IBV_TRANSPORT_IB;
	(void)snprintf(view->name, sizeof(view->name), "%s", config->name);
	(void)snprintf(view->dev_name, sizeof(view->dev_name), "uverbs%u", config->index);
	(void)snprintf(view->dev_path, sizeof(view->dev_path),
		       "/sys/class/infiniband_verbs/uverbs%u", config->index);
	(void)snprintf(view->ibdev_path, sizeof(view->ibdev_path), "/sys/class/infiniband/%s",
		       config->name);
}

static int create(void)
{
	static struct sv_config config;
	struct sv_reason reason;
	struct sv_process *process = NULL;

	if (sv_config_from_environment(&config, &reason))
		process = sv_process_create(&config, &reason);
	if (!process) {
		struct sv_log log = { .level = config.log_level, .file = config.log_file };

		return sv_explain(&log, SV_LOG_WARN, reason.cause, "there is no device: %s",
				  reason.text);
	}
	process->attach_client = sv_ucma_attach;
	process->tell_cm = sv_ucma_tell;
	process->serve_request = sv_request_serve;
	if (sv_observer_start(process) || (config.check && on_exit(note_exit_status, NULL)))
		return ENOMEM;
	for (unsigned int i = 0; i < process->device_count; i++)
		describe(&views[i].ibv, &process->devices[i]->config);
	instance = process;
	sv_last_thread_watch(process);
	return pthread_atfork(before_fork, in_parent, in_child);
}

struct sv_engine *sv_instance(void)
{
	int saved = errno;
	int cancel_state;

	if (instance)
		return instance->engines[0];
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	pthread_mutex_lock(&creation);

	int error = instance ? 0 : create();

	pthread_mutex_unlock(&creation);
	pthread_setcancelstate(cancel_state, NULL);
	errno = error ? error : saved;
	return instance ? instance->engines[0] : NULL;
}

const struct sv_process *sv_instance_if_made(void)
{
	return instance;
}

struct ibv_device *sv_instance_device(unsigned int index)
{
	return &views[index].ibv;
}

struct sv_engine *sv_instance_engine(const struct ibv_device *device)
{
	struct sv_engine *first = sv_instance();

	for (unsigned int i = 1; first && i < instance->device_count; i++)
		if (device == &views[i].ibv)
			return sv_first_engine(instance->devices[i]);
	return first;
}
