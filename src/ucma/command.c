#include "ucma/command.h"

#include "base/guard.h"
#include "ucma/connect.h"
#include "ucma/listen.h"
#include "ucma/multicast.h"
#include "ucma/option.h"
#include "ucma/query.h"
#include "ucma/resolve.h"
#include "verbs/call.h"

/* Where a command's fields lie among its arguments. */
struct command {
	const char *verb;
	int (*run)(struct sv_ucma_call *call);
	void (*on_failure)(struct sv_ucma_call *call); /* Even an injected one. May be NULL. */
	uint16_t size;
	uint16_t min_size; /* Older libraries send less. */
	bool has_id;
	uint16_t id_offset;
	uint16_t response_offset;
	uint16_t response_size; /* 0 if there is none. */
	uint16_t min_response_size;
};

#define MEMBER_SIZE(type, member) sizeof(((type *)0)->member)
#define ARGUMENTS(name)                                     \
	.size = MEMBER_SIZE(union sv_ucma_arguments, name), \
	.min_size = MEMBER_SIZE(union sv_ucma_arguments, name)
/* For arguments that have grown at their end, from the member `added` on. */
#define GROWN_ARGUMENTS(name, added)                        \
	.size = MEMBER_SIZE(union sv_ucma_arguments, name), \
	.min_size = offsetof(union sv_ucma_arguments, name.added)
#define ID(name) .has_id = true, .id_offset = offsetof(union sv_ucma_arguments, name.id)
#define ON_ID(name) ARGUMENTS(name), ID(name)
#define PARTIAL_RESPONSE(name, result, least)                                \
	.response_offset = offsetof(union sv_ucma_arguments, name.response), \
	.response_size = MEMBER_SIZE(union sv_ucma_response, result), .min_response_size = (least)
#define RESPONSE(name, result) \
	PARTIAL_RESPONSE(name, result, MEMBER_SIZE(union sv_ucma_response, result))

static int resolve_service(struct sv_ucma_call *call)
{
	return sv_refuse(call->log, SV_CAUSE_UNSUPPORTED,
			 "there is no subnet administrator to ask");
}

/* clang-format off */
static const struct command commands[] = {
	[RDMA_USER_CM_CMD_CREATE_ID] = { "rdma_create_id", sv_ucma_create_id,
		ARGUMENTS(create_id), RESPONSE(create_id, handle) },
	[RDMA_USER_CM_CMD_DESTROY_ID] = { "rdma_destroy_id", sv_ucma_destroy_id,
		ON_ID(destroy_id), RESPONSE(destroy_id, events_reported) },
	[RDMA_USER_CM_CMD_BIND_IP] = { "rdma_bind_addr", sv_ucma_bind_ip, ON_ID(bind_ip) },
	[RDMA_USER_CM_CMD_BIND] = { "rdma_bind_addr", sv_ucma_bind, ON_ID(bind) },
	[RDMA_USER_CM_CMD_RESOLVE_IP] = { "rdma_resolve_addr", sv_ucma_resolve_ip,
		ON_ID(resolve_ip) },
	[RDMA_USER_CM_CMD_RESOLVE_ADDR] = { "rdma_resolve_addr", sv_ucma_resolve_addr,
		ON_ID(resolve_addr) },
	[RDMA_USER_CM_CMD_RESOLVE_ROUTE] = { "rdma_resolve_route", sv_ucma_resolve_route,
		ON_ID(resolve_route) },
	[RDMA_USER_CM_CMD_QUERY_ROUTE] = { "librdmacm's route query", sv_ucma_query_route,
		ON_ID(query),
		PARTIAL_RESPONSE(query, route, offsetof(union sv_ucma_response, route.ibdev_index)) },
	[RDMA_USER_CM_CMD_QUERY] = { "librdmacm's query", sv_ucma_query,
		ON_ID(query), PARTIAL_RESPONSE(query, address, sizeof(struct sv_ucma_path_response)) },
	[RDMA_USER_CM_CMD_CONNECT] = { "rdma_connect", sv_ucma_connect,
		GROWN_ARGUMENTS(connect, reserved), ID(connect) },
	[RDMA_USER_CM_CMD_LISTEN] = { "rdma_listen", sv_ucma_listen, ON_ID(listen) },
	[RDMA_USER_CM_CMD_ACCEPT] = { "rdma_accept", sv_ucma_accept,
		GROWN_ARGUMENTS(accept, reserved), ID(accept), .on_failure = sv_ucma_accept_failed },
	[RDMA_USER_CM_CMD_REJECT] = { "rdma_reject", sv_ucma_reject, ON_ID(reject) },
	[RDMA_USER_CM_CMD_DISCONNECT] = { "rdma_disconnect", sv_ucma_disconnect,
		ON_ID(disconnect) },
	[RDMA_USER_CM_CMD_INIT_QP_ATTR] = { "rdma_init_qp_attr", sv_ucma_init_qp_attr,
		ON_ID(init_qp_attr), RESPONSE(init_qp_attr, qp_attr) },
	[RDMA_USER_CM_CMD_GET_EVENT] = { "rdma_get_cm_event", sv_ucma_get_event,
		ARGUMENTS(get_event),
		PARTIAL_RESPONSE(get_event, event, offsetof(union sv_ucma_response, event.reserved)) },
	[RDMA_USER_CM_CMD_SET_OPTION] = { "rdma_set_option", sv_ucma_set_option,
		ON_ID(set_option) },
	[RDMA_USER_CM_CMD_NOTIFY] = { "rdma_notify", sv_ucma_notify, ON_ID(notify) },
	[RDMA_USER_CM_CMD_JOIN_IP_MCAST] = { "rdma_join_multicast", sv_ucma_join_ip,
		ON_ID(join_ip), RESPONSE(join_ip, handle) },
	[RDMA_USER_CM_CMD_JOIN_MCAST] = { "rdma_join_multicast", sv_ucma_join,
		ON_ID(join), RESPONSE(join, handle) },
	[RDMA_USER_CM_CMD_LEAVE_MCAST] = { "rdma_leave_multicast", sv_ucma_leave,
		ARGUMENTS(destroy_id), RESPONSE(destroy_id, events_reported) },
	[RDMA_USER_CM_CMD_MIGRATE_ID] = { "rdma_migrate_id", sv_ucma_migrate_id,
		ARGUMENTS(migrate_id), RESPONSE(migrate_id, events_reported) },
	[SV_UCMA_CMD_RESOLVE_IB_SERVICE] = { "rdma_resolve_addrinfo", resolve_service },
	[SV_UCMA_CMD_WRITE_CM_EVENT] = { "rdma_write_cm_event", sv_ucma_write_event,
		ON_ID(write_event) },
};
/* clang-format on */

/* A command that has been read and checked. */
struct request {
	const struct command *command;
	struct iovec response;
};

static int refuse_unreadable(struct sv_ucma_call *call)
{
	return sv_refuse_loudly(call->log, SV_CAUSE_BAD_RANGE, "the command cannot be read");
}

static int read_header(struct sv_ucma_call *call, const void *buffer, size_t size,
		       struct rdma_ucm_cmd_hdr *header)
{
	if (size >= sizeof(*header) && !sv_guard_copy(header, buffer, sizeof(*header)))
		return refuse_unreadable(call);
	if (size < sizeof(*header) || header->in > size - sizeof(*header))
		return sv_refuse_loudly(call->log, SV_CAUSE_BAD_COMMAND,
					"the %zu bytes are not a whole command", size);
	if (header->cmd >= SV_COUNT_OF(commands))
		return sv_refuse(call->log, SV_CAUSE_BAD_COMMAND, "there is no command %u",
				 header->cmd);
	if (!commands[header->cmd].run)
		return sv_refuse(call->log, SV_CAUSE_UNKNOWN_OPTION,
				 "the kernel does not implement command %u", header->cmd);
	return 0;
}

/* Writes to it now, so that a bad pointer cannot lose an event or leak an id later. */
static int find_response(struct sv_ucma_call *call, struct request *request, size_t room)
{
	const struct command *command = request->command;
	uint64_t address;

	if (room < command->min_response_size)
		return sv_refuse_loudly(call->log, SV_CAUSE_NO_ROOM_FOR_RESPONSE,
					"the response needs %u bytes, and has %zu",
					command->min_response_size, room);
	memcpy(&address, (const char *)&call->in + command->response_offset, sizeof(address));
	request->response =
		(struct iovec){ sv_ucma_pointer(address), SV_MIN(room, command->response_size) };
	if (!sv_guard_scatter(&request->response, 1, &call->out))
		return sv_refuse_loudly(call->log, SV_CAUSE_BAD_RANGE,
					"the response cannot be written");
	return 0;
}

static int read_request(struct sv_ucma_call *call, const void *buffer, size_t size,
			struct request *request)
{
	struct rdma_ucm_cmd_hdr header = { 0 };
	int error = read_header(call, buffer, size, &header);

	if (error)
		return error;

	const struct command *command = &commands[header.cmd];

	request->command = command;
	call->log->verb = command->verb;
	if (header.in < command->min_size)
		return sv_refuse_loudly(call->log, SV_CAUSE_BAD_COMMAND,
					"the arguments need %u bytes, and have %u",
					command->min_size, header.in);
	if (!sv_guard_copy(&call->in, (const char *)buffer + sizeof(header),
			   SV_MIN(header.in, command->size)))
		return refuse_unreadable(call);
	return command->response_size ? find_response(call, request, header.out) : 0;
}

static int find_id(struct sv_ucma_call *call, const struct command *command)
{
	uint32_t handle;

	memcpy(&handle, (const char *)&call->in + command->id_offset, sizeof(handle));
	call->id = sv_table_find(&call->ucma->ids, handle);
	if (!call->id || !sv_list_is_linked(&call->id->node))
		return sv_refuse_loudly(call->log, SV_CAUSE_BAD_HANDLE, "there is no id %u",
					handle);
	if (call->id->channel != call->channel)
		return sv_refuse_loudly(call->log, SV_CAUSE_BAD_OBJECT,
					"id %u is on another channel", handle);
	return 0;
}

static int fail(struct sv_ucma_call *call, const struct command *command, int error)
{
	if (command->on_failure)
		command->on_failure(call);
	return error;
}

static int run(struct sv_ucma_call *call, const void *buffer, size_t size, bool *must_wait)
{
	struct request request = { 0 };
	int error = read_request(call, buffer, size, &request);

	if (!error && request.command->has_id)
		error = find_id(call, request.command);
	if (error) {
		sv_count(&call->ucma->engine->shard, SV_COUNTER_CM_BAD_COMMANDS);
		return error;
	}
	if (call->id && call->id->has_device)
		error = sv_injection_strike_call(call->id->device, request.command->verb);
	else
		error = sv_injection_strike_common_call(call->ucma->process, request.command->verb);
	if (error)
		return fail(call, request.command, error);
	if (request.command->run != sv_ucma_get_event)
		sv_ucma_channel_note_command(call->channel);
	if ((error = request.command->run(call)))
		fail(call, request.command, error);
	*must_wait = error == EAGAIN && request.command->run == sv_ucma_get_event &&
		     sv_fd_blocks(call->fd);
	if (*must_wait)
		call->channel->waiter = gettid();
	if (!error && request.response.iov_len &&
	    !sv_guard_scatter(&request.response, 1, &call->out))
		return EFAULT;
	return error;
}

/* By another thread, since the command began. */
static bool was_closed(const struct sv_ucma_file *file)
{
	struct sv_ucma_key key;

	return !file->identify(file->fd, &key) || key.inode != file->key.inode;
}

static int refuse_closed(struct sv_log *log, const struct sv_ucma_file *file)
{
	if (was_closed(file))
		return EBADF;
	return sv_refuse_loudly(log, SV_CAUSE_INHERITED_CHANNEL,
				"descriptor %d is the parent process's event channel", file->fd);
}

static int attempt(struct sv_engine *engine, const struct sv_ucma_file *file, const void *buffer,
		   size_t size, bool *must_wait)
{
	struct sv_ucma_call call;

	/* All of both unions, and their padding, which reaches the program. */
	memset(&call, 0, sizeof(call));
	call.ucma = engine->process->ucma;
	call.log = &engine->device->log;
	call.channel = sv_ucma_channel_find(engine, file->key);
	call.fd = file->fd;
	call.identify = file->identify;
	return call.channel ? run(&call, buffer, size, must_wait) : refuse_closed(call.log, file);
}

int sv_ucma_write(struct sv_engine *engine, const struct sv_ucma_file *file, const void *command,
		  size_t size)
{
	for (bool waited = false;; waited = true) {
		struct sv_call frame;
		bool must_wait = false;
		int error = sv_call_begin(&frame, engine, "rdma_cm");

		if (!error)
			error = attempt(engine, file, command, size, &must_wait);
		/* Only the command has told which call this is. */
		frame.verb = engine->device->log.verb;
		sv_call_end(&frame, error);
		/* The kernel's wait outlasts a close by another thread, until a signal comes. */
		if (waited && error && was_closed(file)) {
			pause();
			return EINTR;
		}
		if (!must_wait || (error = sv_ucma_channel_wait(file->fd)))
			return error;
	}
}
