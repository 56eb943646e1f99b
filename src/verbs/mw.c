#include "verbs/mw.h"

#include <errno.h>
#include <stdlib.h>

static int check_type(struct sv_device *device, enum ibv_mw_type type)
{
	unsigned int needed =
		type == IBV_MW_TYPE_1 ? IBV_DEVICE_MEM_WINDOW : IBV_DEVICE_MEM_WINDOW_TYPE_2B;

	if (type != IBV_MW_TYPE_1 && type != IBV_MW_TYPE_2)
		return sv_refuse_loudly(&device->log, SV_CAUSE_BAD_ARGUMENT,
					"the type is %d, not 1 or 2", type);
	if (!(device->config.device.orig_attr.device_cap_flags & needed))
		return sv_refuse(&device->log, SV_CAUSE_UNSUPPORTED,
				 "the device has no windows of type %d", type);
	return 0;
}

int sv_alloc_mw(struct ibv_pd *pd_view, enum ibv_mw_type type, struct ibv_mw **view)
{
	struct ibv_context *context = pd_view->context;
	struct sv_device *device = sv_device_of(context);
	struct sv_pd *pd;
	struct sv_mw *mw;
	int error;

	if ((error = check_type(device, type)) || (error = sv_find_pd(context, pd_view, &pd)) ||
	    (error = sv_new_mw(context, &mw)))
		return error;
	if (sv_key_publish(device, &mw->key)) {
		sv_object_remove(&mw->object);
		free(mw);
		return sv_refuse_errno(&device->log, ENOMEM, "allocate the window");
	}
	/* The data path binds and invalidates it, for any shard to see. */
	sv_process_use_one_lock(sv_process_of(device));
	mw->pd = pd;
	pd->object.users++;
	mw->key.domain = pd->domain;
	mw->key.kind = type == IBV_MW_TYPE_1 ? SV_KEY_WINDOW_1 : SV_KEY_WINDOW_2;
	mw->ibv = (struct ibv_mw){ context, pd_view, mw->key.value, mw->object.handle, type };
	*view = &mw->ibv;
	return 0;
}

void sv_mw_release(struct sv_object *object)
{
	struct sv_mw *mw = sv_container_of(object, struct sv_mw, object);

	sv_mw_unbind(mw);
	sv_key_withdraw(object->file->device, &mw->key);
	mw->pd->object.users--;
	sv_object_remove(object);
	sv_object_free(object, mw);
}

int sv_dealloc_mw(struct ibv_mw *view)
{
	struct sv_mw *mw;
	int error = sv_find_mw(view->context, view, &mw);

	if (!error)
		sv_mw_release(&mw->object);
	return error;
}
