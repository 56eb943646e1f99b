/* A group's life: its configuration, its thread, and the order in which it is taken down. */
#include "call.h"
#include "completion.h"
#include "device.h"
#include "endpoint.h"
#include "listener.h"
#include "memory.h"
#include "notify.h"
#include "progress.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>

#define DEFAULT_QUEUE_SIZE 64
#define MAX_RETRY_COUNT 7

static int settle_retry_count(int *count, const char *field)
{
	if (*count < SVE_NO_RETRY || *count > MAX_RETRY_COUNT)
		return sv_fail(EINVAL, "%s is %d, not 0 to 7 or SVE_NO_RETRY", field, *count);
	if (!*count)
		*count = MAX_RETRY_COUNT;
	return 0;
}

/* Fills in the defaults. Sizes are checked later, against each device. */
static int settle_config(struct sve_group_config *config)
{
	if (sv_check_reserved(config->reserved, sizeof(config->reserved), "sve_group_config"))
		return -1;
	if (config->active && !config->handler)
		return sv_fail(EINVAL, "an active group needs a handler");
	if (!config->send_queue_size)
		config->send_queue_size = DEFAULT_QUEUE_SIZE;
	if (config->srq_size)
		config->recv_queue_size = 0;
	else if (!config->recv_queue_size)
		config->recv_queue_size = DEFAULT_QUEUE_SIZE;
	if (!config->max_sge)
		config->max_sge = 1;
	if (settle_retry_count(&config->retry_count, "retry_count"))
		return -1;
	return settle_retry_count(&config->rnr_retry_count, "rnr_retry_count");
}

static int open_cm_channel(struct sve_group *group)
{
	group->cm_channel = rdma_create_event_channel();
	if (group->cm_channel)
		return sv_notify_watch(group, group->cm_channel->fd, group->cm_channel);
	if (errno == ENODEV)
		return sv_fail(ENODEV, "no RDMA device was found; `softverbs run` provides one");
	return sv_fail_call(errno, "rdma_create_event_channel");
}

/*
 * Ends everything that is in flight and delivers the events. It runs on the thread that calls the
 * handler, so that nothing is closed under the handler's hands.
 */
static void wind_down(struct sve_group *group)
{
	struct sv_device *device;

	sv_listeners_stop(group);
	while (!LIST_EMPTY(&group->endpoints))
		sv_endpoint_close(LIST_FIRST(&group->endpoints));
	SLIST_FOREACH(device, &group->devices, link) {
		sv_device_destroy_srq(device);
		sv_queue_flush(group, &device->shared_receives);
	}
	sv_deliver_remaining(group);
}

static void *thread_main(void *arg)
{
	struct sve_group *group = arg;

	sv_lock(group);
	sv_run_handler(group);
	wind_down(group);
	sv_unlock(group);
	return NULL;
}

/* The program's signals go to its own threads. Faults cannot be blocked to any good end. */
static int start_thread(struct sve_group *group)
{
	static const int faults[] = { SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS };
	sigset_t blocked;
	sigset_t saved;

	sigfillset(&blocked);
	for (size_t i = 0; i < sizeof(faults) / sizeof(faults[0]); i++)
		sigdelset(&blocked, faults[i]);

	pthread_sigmask(SIG_SETMASK, &blocked, &saved);
	sv_lock(group);
	int error = pthread_create(&group->thread, NULL, thread_main, group);
	sv_unlock(group);
	pthread_sigmask(SIG_SETMASK, &saved, NULL);
	return error ? sv_fail_call(error, "cannot start the group's thread") : 0;
}

static void free_group(struct sve_group *group)
{
	if (group->cm_channel)
		rdma_destroy_event_channel(group->cm_channel);
	sv_notify_close(group);
	pthread_cond_destroy(&group->state_changed);
	pthread_mutex_destroy(&group->lock);
	free(group);
}

struct sve_group *sve_group_create(const struct sve_group_config *config)
{
	struct sve_group_config settled = config ? *config : (struct sve_group_config){ 0 };

	if (settle_config(&settled))
		return NULL;

	struct sve_group *group = calloc(1, sizeof(*group));

	if (!group) {
		sv_fail(ENOMEM, "no memory for a group");
		return NULL;
	}
	group->config = settled;
	group->next_wr_id = SV_FIRST_WR_ID;
	pthread_mutex_init(&group->lock, NULL);
	pthread_cond_init(&group->state_changed, NULL);
	TAILQ_INIT(&group->ready);
	STAILQ_INIT(&group->disconnecting);

	if (sv_notify_open(group) || open_cm_channel(group) ||
	    (settled.active && start_thread(group))) {
		free_group(group);
		errno = sv_last_failure()->error;
		return NULL;
	}
	return group;
}

static bool in_handler(const struct sve_group *group)
{
	return group->config.active ? pthread_equal(pthread_self(), group->thread) : group->closing;
}

static void stop(struct sve_group *group)
{
	sv_lock(group);
	group->closing = true;
	sv_notify_wake(group);
	sv_unlock(group);
	if (group->config.active)
		pthread_join(group->thread, NULL);
	else
		wind_down(group);
}

int sve_group_close(struct sve_group *group)
{
	const struct sv_failure earlier = *sv_last_failure();
	const int earlier_errno = errno;

	if (!group)
		return 0;
	if (in_handler(group))
		return sv_fail(EDEADLK, "a group cannot be closed from its own handler");

	stop(group);
	sv_listeners_free(group);
	sv_calls_free(&group->calls);
	sv_group_release_regions(group);
	sv_devices_close(group);

	/* Nobody is left to take an ERROR event, so it becomes the result. */
	const struct sv_failure failure = group->error;

	free_group(group);
	if (failure.error)
		return sv_fail_with(&failure);
	sv_fail_with(&earlier);
	errno = earlier_errno;
	return 0;
}
