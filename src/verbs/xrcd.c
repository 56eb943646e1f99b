#include "verbs/xrcd.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/descriptor.h"

#define LOCK_PATIENCE (5 * SV_SECOND)
#define ANONYMOUS UINT64_MAX

int sv_require_xrc(struct sv_device *device)
{
	if (device->config.device.orig_attr.device_cap_flags & IBV_DEVICE_XRC)
		return 0;
	return sv_refuse(&device->log, SV_CAUSE_UNSUPPORTED, "the device has no XRC");
}

int sv_find_xrcd(struct ibv_context *context, struct ibv_xrcd *view, struct sv_xrcd **found)
{
	if (!view)
		return sv_refuse_loudly(sv_log_of(context), SV_CAUSE_BAD_OBJECT,
					"the XRC domain is missing");
	*found = sv_container_of(view, struct sv_xrcd, ibv);
	return sv_find_member(context, SV_OBJECT_XRCD, &(*found)->object);
}

/* Another opening of the same domain in this process; with `named`, the one that holds its name. */
static struct sv_xrcd *find_twin(const struct sv_device *device, const struct sv_xrcd *xrcd,
				 bool named)
{
	sv_list_for_each(file, &device->files, struct sv_file, node)
		sv_list_for_each(other, &file->objects[SV_OBJECT_XRCD], struct sv_xrcd, object.node)
			if (other != xrcd && sv_xrcd_id_equal(other->id, xrcd->id) &&
			    (!named || other->name_fd >= 0))
				return other;
	return NULL;
}

/* Makes looking for the domain and creating it one step, for O_EXCL. -1 with errno. */
static int lock_family(struct sv_engine *engine, const char *family)
{
	uint64_t deadline = sv_now() + LOCK_PATIENCE;
	int fd;

	while ((fd = sv_registry_hold(&engine->registry, "%s/lock", family)) < 0 &&
	       errno == EADDRINUSE && sv_now() < deadline) {
		const char *verb = sv_pause_verb(engine->device);

		nanosleep(&(struct timespec){ .tv_nsec = 200 * SV_MICROSECOND }, NULL);
		sv_resume_verb(engine->device, verb);
	}
	return fd;
}

static int join_family(struct sv_engine *engine, struct sv_xrcd *xrcd, const char *family,
		       int flags)
{
	struct sv_log *log = &engine->device->log;
	struct sv_slot_set holders;
	int count = sv_registry_scan(&engine->registry, family, false, &holders);

	if (count < 0)
		return sv_refuse_errno(log, errno, "look for the domain");
	if (count && (flags & O_EXCL))
		return sv_refuse(log, SV_CAUSE_EXISTS,
				 "the file has a domain already, and O_EXCL is set");
	if (!count && !(flags & O_CREAT))
		return sv_refuse(log, SV_CAUSE_NO_SUCH_XRCD,
				 "no process has a domain open on the file");
	if (find_twin(engine->device, xrcd, true))
		return 0;
	xrcd->name_fd = sv_registry_hold(&engine->registry, "%s/%u", family, engine->shard.slot);
	return xrcd->name_fd < 0 ? sv_refuse_errno(log, errno, "register the domain") : 0;
}

static int tie_to_file(struct sv_engine *engine, struct sv_xrcd *xrcd, int fd, int flags)
{
	struct stat status;
	char text[48];

	if (fstat(fd, &status))
		return sv_refuse_errno(&engine->device->log, errno, "examine the domain's file");
	xrcd->id = (struct sv_xrcd_id){ status.st_dev, status.st_ino };
	/* Not a duplicate, whose closing would release the program's locks on the file. */
	(void)snprintf(text, sizeof(text), "/proc/self/fd/%d", fd);
	xrcd->inode_fd = sv_fd_own(open(text, O_PATH | O_CLOEXEC));
	(void)snprintf(text, sizeof(text), "xrcd/%" PRIx64 "/%" PRIx64, xrcd->id.device,
		       xrcd->id.inode);

	int lock = lock_family(engine, text);
	int error = lock < 0 ? sv_refuse_errno(&engine->device->log, errno, "lock the domain")
			     : join_family(engine, xrcd, text, flags);

	sv_fd_close(&lock);
	return error;
}

static int check_attributes(struct sv_device *device, const struct ibv_xrcd_init_attr *attr)
{
	if (!attr || attr->comp_mask != (IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS))
		return sv_refuse_loudly(
			&device->log, SV_CAUSE_BAD_ARGUMENT,
			"comp_mask must be IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS");
	if (attr->fd == -1 && !(attr->oflags & O_CREAT))
		return sv_refuse_loudly(&device->log, SV_CAUSE_BAD_ARGUMENT,
					"a domain with no file needs O_CREAT");
	return sv_require_xrc(device);
}

int sv_open_xrcd(struct ibv_context *context, const struct ibv_xrcd_init_attr *attr,
		 struct ibv_xrcd **view)
{
	struct sv_engine *engine = sv_context_of(context)->engine;
	struct sv_random *random = &engine->device->random;
	struct sv_xrcd *xrcd;
	int error;

	if ((error = check_attributes(engine->device, attr)) || (error = sv_engine_start(engine)) ||
	    (error = sv_new_xrcd(context, &xrcd)))
		return error;
	xrcd->ibv.context = context;
	xrcd->name_fd = -1;
	xrcd->inode_fd = -1;
	xrcd->id = (struct sv_xrcd_id){ ANONYMOUS, (uint64_t)sv_random_next(random) << 32 |
							   xrcd->object.handle };
	if (attr->fd != -1 && (error = tie_to_file(engine, xrcd, attr->fd, attr->oflags)))
		sv_xrcd_release(&xrcd->object);
	else
		*view = &xrcd->ibv;
	return error;
}

void sv_xrcd_release(struct sv_object *object)
{
	struct sv_xrcd *xrcd = sv_container_of(object, struct sv_xrcd, object);
	struct sv_xrcd *heir =
		xrcd->name_fd >= 0 ? find_twin(object->file->device, xrcd, false) : NULL;

	if (heir)
		heir->name_fd = xrcd->name_fd;
	else
		sv_fd_close(&xrcd->name_fd);
	sv_fd_close(&xrcd->inode_fd);
	sv_object_remove(object);
	sv_object_free(object, xrcd);
}

int sv_close_xrcd(struct ibv_xrcd *view)
{
	struct sv_xrcd *xrcd;
	int error;

	if (!(error = sv_find_xrcd(view->context, view, &xrcd)) &&
	    !(error = sv_require_unused(&xrcd->object)))
		sv_xrcd_release(&xrcd->object);
	return error;
}
