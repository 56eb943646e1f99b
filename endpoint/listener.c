#include "listener.h"

#include "address.h"
#include "device.h"
#include "endpoint.h"

#include <errno.h>
#include <stdlib.h>

/* librdmacm and the kernel read this as the most that they allow. */
#define LARGEST_BACKLOG 0

static int start(struct sve_listener *listener, const char *text)
{
	struct sve_group *group = listener->group;

	if (group->closing)
		return sv_fail(ESHUTDOWN, "the group is closing");
	if (rdma_create_id(group->cm_channel, &listener->id, &listener->owner, RDMA_PS_TCP))
		return sv_fail_call(errno, "rdma_create_id");
	if (rdma_bind_addr(listener->id, (struct sockaddr *)&listener->address) ||
	    rdma_listen(listener->id, LARGEST_BACKLOG))
		return sv_fail_call(errno, "cannot listen on %.100s", text);
	listener->address = listener->id->route.addr.src_storage;

	/* Sizes that the device cannot give are better refused now than at the first client. */
	if (listener->id->verbs && !sv_device_get(group, listener->id->verbs))
		return -1;
	LIST_INSERT_HEAD(&group->listeners, listener, link);
	return 0;
}

struct sve_listener *sve_listen(struct sve_group *group, const char *address, void *context)
{
	struct sockaddr_storage parsed;

	if (sv_address_parse(address, true, &parsed))
		return NULL;

	struct sve_listener *listener = malloc(sizeof(*listener));

	if (!listener) {
		sv_fail(ENOMEM, "no memory for a listener");
		return NULL;
	}
	*listener = (struct sve_listener){
		.group = group, .owner.listener = listener, .context = context, .address = parsed
	};

	sv_lock(group);
	int result = start(listener, address);
	if (result && listener->id)
		rdma_destroy_id(listener->id);
	sv_unlock(group);
	if (!result)
		return listener;
	free(listener);
	errno = sv_last_failure()->error;
	return NULL;
}

static void stop(struct sve_listener *listener)
{
	struct sve_endpoint *next;

	for (struct sve_endpoint *each = LIST_FIRST(&listener->group->endpoints); each;
	     each = next) {
		next = LIST_NEXT(each, link);
		if (each->listener == listener)
			sv_endpoint_discard(each);
	}
	if (listener->id)
		rdma_destroy_id(listener->id);
	listener->id = NULL;
}

void sv_listeners_stop(struct sve_group *group)
{
	struct sve_listener *listener;

	LIST_FOREACH(listener, &group->listeners, link) {
		stop(listener);
	}
}

void sv_listeners_free(struct sve_group *group)
{
	struct sve_listener *next;

	for (struct sve_listener *each = LIST_FIRST(&group->listeners); each; each = next) {
		next = LIST_NEXT(each, link);
		free(each);
	}
}

void sve_listener_close(struct sve_listener *listener)
{
	if (!listener)
		return;
	sv_lock(listener->group);
	stop(listener);
	LIST_REMOVE(listener, link);
	sv_unlock(listener->group);
	free(listener);
}

const struct sockaddr *sve_listener_address(const struct sve_listener *listener)
{
	return (const struct sockaddr *)&listener->address;
}

struct rdma_cm_id *sve_listener_id(const struct sve_listener *listener)
{
	return listener->id;
}
