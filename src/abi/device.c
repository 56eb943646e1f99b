/* The entry points for the device, its contexts, its port and its events. */
#include <stdlib.h>

#include "abi/call.h"
#include "abi/newer.h"
#include "verbs/event.h"
#include "verbs/query.h"

#undef ibv_query_port

/* The part of struct ibv_port_attr that callers of the exported ibv_query_port() have. */
#define OLD_PORT_ATTR_SIZE offsetof(struct ibv_port_attr, port_cap_flags2)

/* As sysfs numbers them. */
enum sysfs_gid_type {
	SYSFS_GID_IB_OR_ROCE_V1,
	SYSFS_GID_ROCE_V2
};

/* Private to rdma-core, whose librdmacm and tools call it. */
int ibv_query_gid_type(struct ibv_context *context, uint8_t port, unsigned int index,
		       enum sysfs_gid_type *type);

SV_COLD int sv_refuse_null(const char *verb)
{
	struct sv_engine *engine = sv_instance();

	if (engine)
		SV_CALL_ON(engine, verb,
			   sv_refuse_loudly(&engine->device->log, SV_CAUSE_BAD_OBJECT,
					    "its object is NULL"));
	return errno = EINVAL;
}

static int make_list(struct sv_device *device, struct ibv_device ***list, int *count)
{
	struct sv_process *process = sv_process_of(device);

	*list = calloc(process->device_count + 1, sizeof(struct ibv_device *));
	if (!*list)
		return sv_refuse_errno(&device->log, ENOMEM, "allocate the list");

	bool may_lack_one = !process->attends && sv_rules_may_remove_devices(process);

	if (may_lack_one)
		sv_process_attend(device);
	for (unsigned int i = 0; i < process->device_count; i++)
		if (!process->devices[i]->removed)
			(*list)[(*count)++] = sv_instance_device(i);
	if (may_lack_one)
		sv_process_stop_if_unused(process);
	return 0;
}

SV_EXPORT struct ibv_device **ibv_get_device_list(int *num_devices)
{
	struct sv_engine *engine = sv_instance();
	struct ibv_device **list = NULL;
	int count = 0;

	if (engine)
		SV_CALL_ON(engine, __func__, make_list(engine->device, &list, &count));
	if (num_devices)
		*num_devices = count;
	return list;
}

SV_EXPORT void ibv_free_device_list(struct ibv_device **list)
{
	free(list);
}

SV_EXPORT const char *ibv_get_device_name(struct ibv_device *device)
{
	return device ? device->name : NULL;
}

/* An index is the kernel's, and would send callers to netlink. */
SV_EXPORT int ibv_get_device_index(struct ibv_device *device)
{
	(void)device;
	return -1;
}

SV_EXPORT __be64 ibv_get_device_guid(struct ibv_device *device)
{
	struct sv_engine *engine = device ? sv_instance_engine(device) : NULL;

	if (!engine || !sv_engine_enter(engine))
		return 0;

	__be64 guid = sv_port_node_guid(&engine->device->port, &engine->device->config);

	sv_engine_finish(engine);
	return guid;
}

static int query_device_ex(struct ibv_context *context,
			   const struct ibv_query_device_ex_input *input,
			   struct ibv_device_attr_ex *attr, size_t size)
{
	(void)input;
	return SV_CALL(context, "ibv_query_device_ex",
		       sv_query_device(sv_device_of(context), attr, size));
}

static int query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr,
		      size_t size)
{
	return SV_CALL(context, "ibv_query_port",
		       sv_query_port(sv_device_of(context), port, attr, size));
}

static int query_rt_values(struct ibv_context *context, struct ibv_values_ex *values)
{
	return SV_CALL(context, "ibv_query_rt_values_ex",
		       sv_query_clock(sv_device_of(context), values));
}

SV_EXPORT int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *device_attr)
{
	return SV_CALL(context, __func__,
		       sv_query_device(sv_device_of(context), device_attr, sizeof(*device_attr)));
}

SV_EXPORT int ibv_query_port(struct ibv_context *context, uint8_t port_num,
			     struct _compat_ibv_port_attr *port_attr)
{
	return query_port(context, port_num, (struct ibv_port_attr *)port_attr, OLD_PORT_ATTR_SIZE);
}

SV_EXPORT int sv_abi_query_port_speed(struct ibv_context *context, uint32_t port, uint64_t *speed)
{
	return SV_CALL(context, "ibv_query_port_speed",
		       sv_query_port_speed(sv_device_of(context), port, speed));
}

static struct ibv_context *open_context(struct sv_engine *engine, const char *verb, int cmd_fd)
{
	struct sv_context *context = NULL;

	if (!engine || SV_CALL_ON(engine, verb, sv_context_open(engine, cmd_fd, &context)) ||
	    !context)
		return NULL;

	struct verbs_context *verbs = &context->verbs;

	verbs->sz = sizeof(*verbs);
	verbs->context.device = sv_instance_device(engine->device->config.index);
	verbs->context.abi_compat = __VERBS_ABI_IS_EXTENDED; /* NOLINT(performance-no-int-to-ptr) */
	verbs->context.ops._compat_query_device = ibv_query_device;
	verbs->context.ops._compat_query_port = ibv_query_port;
	verbs->query_device_ex = query_device_ex;
	verbs->query_port = query_port;
	verbs->query_rt_values = query_rt_values;
	sv_set_memory_calls(verbs);
	sv_set_queue_calls(verbs);
	sv_set_unsupported_calls(verbs);
	return &verbs->context;
}

SV_EXPORT struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	if (device)
		return open_context(sv_instance_engine(device), __func__, -1);
	sv_refuse_null(__func__);
	return NULL;
}

static struct sv_engine *engine_of_descriptor(int cmd_fd)
{
	struct sv_engine *found = sv_instance();

	if (!found || !sv_engine_enter(found))
		return found;

	struct sv_engine *first = found;

	for (unsigned int i = 1; i < first->process->device_count; i++)
		if (sv_context_find_file(first->process->devices[i], cmd_fd))
			found = sv_first_engine(first->process->devices[i]);
	sv_engine_finish(first);
	return found;
}

SV_EXPORT struct ibv_context *ibv_import_device(int cmd_fd)
{
	return open_context(engine_of_descriptor(cmd_fd), __func__,
			    cmd_fd < 0 ? INT32_MAX : cmd_fd);
}

SV_EXPORT int ibv_close_device(struct ibv_context *context)
{
	return SV_CALL(context, __func__, sv_context_close(sv_context_of(context))) ? -1 : 0;
}

SV_EXPORT int ibv_query_gid(struct ibv_context *context, uint8_t port_num, int index,
			    union ibv_gid *gid)
{
	struct ibv_gid_entry entry = { 0 };

	if (SV_CALL(gid ? context : NULL, __func__,
		    sv_peek_gid(sv_device_of(context), port_num, (uint32_t)index, &entry)) ||
	    !gid)
		return -1;
	*gid = entry.gid;
	return 0;
}

SV_EXPORT int ibv_query_gid_type(struct ibv_context *context, uint8_t port, unsigned int index,
				 enum sysfs_gid_type *type)
{
	struct ibv_gid_entry entry = { 0 };

	if (SV_CALL(context, __func__, sv_peek_gid(sv_device_of(context), port, index, &entry)))
		return -1;
	*type = entry.gid_type == IBV_GID_TYPE_ROCE_V2 ? SYSFS_GID_ROCE_V2
						       : SYSFS_GID_IB_OR_ROCE_V1;
	return 0;
}

static int check_gid_query(struct ibv_context *context, const void *entry, uint32_t flags,
			   size_t size)
{
	if (entry && !flags && size >= sizeof(struct ibv_gid_entry))
		return 0;
	return sv_refuse_loudly(sv_log_of(context), SV_CAUSE_BAD_ARGUMENT,
				"flags must be 0, and there must be room for an entry");
}

/* NOLINTNEXTLINE(bugprone-reserved-identifier): the name is libibverbs' own. */
SV_EXPORT int _ibv_query_gid_ex(struct ibv_context *context, uint32_t port_num, uint32_t gid_index,
				struct ibv_gid_entry *entry, uint32_t flags, size_t entry_size)
{
	int error;

	return SV_CALL(context, "ibv_query_gid_ex",
		       (error = check_gid_query(context, entry, flags, entry_size))
			       ? error
			       : sv_query_gid(sv_device_of(context), port_num, gid_index, entry));
}

/* NOLINTNEXTLINE(bugprone-reserved-identifier): likewise. */
SV_EXPORT ssize_t _ibv_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries,
				       size_t max_entries, uint32_t flags, size_t entry_size)
{
	size_t count = 0;
	int error;

	error = SV_CALL(context, "ibv_query_gid_table",
			(error = check_gid_query(context, entries, flags, entry_size))
				? error
				: sv_query_gid_table(sv_device_of(context), entries, max_entries,
						     entry_size, &count));
	return error ? -error : (ssize_t)count;
}

SV_EXPORT int ibv_query_pkey(struct ibv_context *context, uint8_t port_num, int index, __be16 *pkey)
{
	return SV_CALL(context, __func__,
		       sv_query_pkey(sv_device_of(context), port_num, index, pkey))
		       ? -1
		       : 0;
}

SV_EXPORT int ibv_get_pkey_index(struct ibv_context *context, uint8_t port_num, __be16 pkey)
{
	return SV_CALL(context, __func__, sv_find_pkey(sv_device_of(context), port_num, pkey)) ? -1
											       : 0;
}

SV_EXPORT int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
	int error = context && event ? sv_get_async_event(sv_context_of(context), event)
				     : sv_refuse_null(__func__);

	if (!error)
		return 0;
	errno = error;
	return -1;
}

SV_EXPORT void ibv_ack_async_event(struct ibv_async_event *event)
{
	if (event)
		sv_ack_async_event(event);
}
