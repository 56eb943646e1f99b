#include "verbs/context.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/descriptor.h"
#include "check/check.h"
#include "verbs/ah.h"
#include "verbs/cq.h"
#include "verbs/dm.h"
#include "verbs/event.h"
#include "verbs/mr.h"
#include "verbs/mw.h"
#include "verbs/pd.h"
#include "verbs/qp.h"
#include "verbs/srq.h"
#include "verbs/xrcd.h"

/* A context that was closed in good order is remembered until this many more have been. */
enum {
	CLOSED_CONTEXTS_KEPT = 256
};

/* A memfd stands in for the kernel's command descriptor: its inode identifies duplicates. */
static int open_file(struct sv_device *device, int *cmd_fd, struct sv_file **opened)
{
	struct sv_file *file = calloc(1, sizeof(*file));
	struct stat status;

	if (!file)
		return sv_refuse_errno(&device->log, ENOMEM, "allocate a context");
	*cmd_fd = sv_fd_own(memfd_create("softverbs-context", MFD_CLOEXEC));
	if (*cmd_fd < 0 || fstat(*cmd_fd, &status) || sv_event_queue_open(&file->events)) {
		int error = errno;

		sv_fd_close(cmd_fd);
		free(file);
		return sv_refuse_errno(&device->log, error, "open a context's descriptors");
	}
	/* It is the program's to close or pass on, and we never use it. */
	if (sv_fd_protect)
		sv_fd_protect(*cmd_fd, false);
	file->device = device;
	file->descriptor_device = status.st_dev;
	file->descriptor_inode = status.st_ino;
	for (int type = 0; type < SV_OBJECT_TYPE_COUNT; type++)
		sv_list_init(&file->objects[type]);
	sv_list_append(&device->files, &file->node);
	*opened = file;
	return 0;
}

struct sv_file *sv_context_find_file(const struct sv_device *device, int cmd_fd)
{
	struct stat status;

	if (fstat(cmd_fd, &status) == 0)
		sv_list_for_each(file, &device->files, struct sv_file, node)
			if (file->descriptor_device == status.st_dev &&
			    file->descriptor_inode == status.st_ino)
				return file;
	return NULL;
}

static int find_file(struct sv_device *device, int cmd_fd, struct sv_file **found)
{
	if (fcntl(cmd_fd, F_GETFD) < 0)
		return sv_refuse_errno(&device->log, errno, "examine the descriptor");
	*found = sv_context_find_file(device, cmd_fd);
	if (*found)
		return 0;
	return sv_refuse(
		&device->log, SV_CAUSE_UNSUPPORTED,
		"descriptor %d is not the cmd_fd of a context that is open in this process",
		cmd_fd);
}

int sv_context_open(struct sv_engine *engine, int cmd_fd, struct sv_context **opened)
{
	struct sv_device *device = engine->device;
	struct sv_context *context = calloc(1, sizeof(*context));

	if (!context)
		return sv_refuse_errno(&device->log, ENOMEM, "allocate a context");

	int error = cmd_fd < 0 ? open_file(device, &cmd_fd, &context->file)
			       : find_file(device, cmd_fd, &context->file);

	if (error) {
		free(context);
		return error;
	}
	context->engine = engine;
	context->file->contexts++;
	context->verbs.context.cmd_fd = cmd_fd;
	context->verbs.context.async_fd = context->file->events.fd;
	context->verbs.context.num_comp_vectors = (int)device->config.num_comp_vectors;
	pthread_mutex_init(&context->verbs.context.mutex, NULL);
	/* The port's events come from the engine, and a port that is taken should show at once. */
	if (device->config.network && (error = sv_engine_start(engine))) {
		sv_context_close(context);
		return error;
	}
	sv_process_attend(device);
	*opened = context;
	return 0;
}

static void close_file(struct sv_file *file)
{
	static void (*const release[SV_OBJECT_TYPE_COUNT])(struct sv_object *) = {
		[SV_OBJECT_AH] = sv_ah_release,		  [SV_OBJECT_QP] = sv_qp_release,
		[SV_OBJECT_MW] = sv_mw_release,		  [SV_OBJECT_SRQ] = sv_srq_release,
		[SV_OBJECT_MR] = sv_mr_release,		  [SV_OBJECT_CQ] = sv_cq_release,
		[SV_OBJECT_CHANNEL] = sv_channel_release, [SV_OBJECT_DM] = sv_dm_release,
		[SV_OBJECT_XRCD] = sv_xrcd_release,	  [SV_OBJECT_PARENT_DOMAIN] = sv_pd_release,
		[SV_OBJECT_TD] = sv_td_release,		  [SV_OBJECT_PD] = sv_pd_release,
	};

	if (file->device->checker)
		sv_check_close(file);
	file->closing = true;
	for (int type = 0; type < SV_OBJECT_TYPE_COUNT; type++)
		while (!sv_list_is_empty(&file->objects[type]))
			release[type](sv_list_first(&file->objects[type], struct sv_object, node));
	sv_list_remove(&file->node);
	sv_event_queue_close(&file->events);
	free(file);
}

static bool has_objects(const struct sv_file *file)
{
	for (int type = 0; type < SV_OBJECT_TYPE_COUNT; type++)
		if (!sv_list_is_empty(&file->objects[type]))
			return true;
	return false;
}

static void remember_closed(struct sv_device *device, struct sv_context *context)
{
	sv_list_append(&device->closed_contexts, &context->node);
	if (device->closed_context_count < CLOSED_CONTEXTS_KEPT)
		device->closed_context_count++;
	else
		free(sv_container_of(sv_list_pop(&device->closed_contexts), struct sv_context,
				     node));
}

int sv_context_close(struct sv_context *context)
{
	struct sv_engine *engine = context->engine;
	struct sv_file *file = context->file;

	context->file = NULL;
	context->verbs.context.async_fd = -1;
	sv_fd_close(&context->verbs.context.cmd_fd);
	if (has_objects(file))
		sv_list_append(&engine->device->defunct_contexts, &context->node);
	else
		remember_closed(engine->device, context);
	if (!--file->contexts)
		close_file(file);
	sv_process_stop_if_unused(engine->process);
	return 0;
}

void sv_contexts_forked(struct sv_device *device)
{
	sv_list_for_each(file, &device->files, struct sv_file, node) {
		sv_event_queue_unshare(&file->events);
		sv_list_for_each(channel, &file->objects[SV_OBJECT_CHANNEL], struct sv_channel,
				 object.node)
			sv_event_queue_unshare(&channel->events);
		sv_list_for_each(xrcd, &file->objects[SV_OBJECT_XRCD], struct sv_xrcd, object.node)
			sv_fd_close(&xrcd->name_fd);
	}
}
