#include "ucma/channel.h"

#include <signal.h>
#include <stdlib.h>

#include "ucma/id.h"

/* More than the tokens that a socket's buffer holds. */
#define DRAIN_SIZE 1024
#define READER_GRACE (20 * SV_MILLISECOND)
/* A thread that is there to read events will surely be back, even under valgrind. */
#define EVENT_THREAD_GRACE SV_SECOND

static void on_ready(struct sv_watch *watch)
{
	sv_ucma_channel_check(sv_container_of(watch, struct sv_ucma_channel, watch));
}

/* The program's end comes first, so that it has the lowest free number, as open() promises. */
static int open_ends(int flags, int ends[2])
{
	if (socketpair(AF_UNIX,
		       SOCK_STREAM | SOCK_CLOEXEC | (flags & O_NONBLOCK ? SOCK_NONBLOCK : 0), 0,
		       ends))
		return errno;
	ends[1] = sv_fd_own(ends[1]);
	if (ends[1] < 0) {
		sv_fd_close(&ends[0]);
		return errno;
	}
	if (!(flags & O_CLOEXEC))
		syscall(SYS_fcntl, ends[0], F_SETFD, 0);
	return 0;
}

static int connect_channel(struct sv_ucma_channel *channel, int flags, int *fd)
{
	int ends[2];
	int error = open_ends(flags, ends);

	if (error)
		return error;
	channel->watch = (struct sv_watch){ .fd = ends[1], .ready = on_ready };
	error = sv_watcher_add(&channel->ucma->engine->watcher, &channel->watch);
	if (error) {
		sv_fd_close(&ends[0]);
		sv_fd_close(&ends[1]);
		return error;
	}
	channel->our_end = sv_socket_of(ends[1]);
	channel->key.inode = sv_socket_inode(ends[0]);
	*fd = ends[0];
	return 0;
}

int sv_ucma_channel_open(struct sv_engine *engine, int flags, struct sv_ucma_key *key, int *fd)
{
	int error = sv_ucma_attach_all(engine->process);

	if (error)
		return error;

	struct sv_ucma *ucma = engine->process->ucma;
	struct sv_ucma_channel *channel = calloc(1, sizeof(*channel));

	error = channel ? sv_table_reserve(&ucma->channels) : ENOMEM;
	if (channel && !error) {
		channel->ucma = ucma;
		error = connect_channel(channel, flags, fd);
	}
	if (!channel || error) {
		free(channel);
		return sv_refuse_errno(ucma->log, error, "open an event channel");
	}
	sv_list_init(&channel->ids);
	sv_list_init(&channel->events);
	do
		channel->key.number = ++ucma->last_channel;
	while (!sv_table_insert(&ucma->channels, channel->key.number, channel));
	*key = channel->key;
	return 0;
}

struct sv_ucma_channel *sv_ucma_channel_find(const struct sv_engine *engine, struct sv_ucma_key key)
{
	struct sv_ucma *ucma = engine->process->ucma;
	struct sv_ucma_channel *channel = ucma ? sv_table_find(&ucma->channels, key.number) : NULL;

	return channel && channel->key.inode == key.inode ? channel : NULL;
}

void sv_ucma_channel_check(struct sv_ucma_channel *channel)
{
	char unhooked[DRAIN_SIZE];

	if (sv_socket_is_open(&channel->our_end)) {
		/* Bytes arrive only from a call that the hooks do not see, and are no command. */
		ssize_t size = sv_fd_receive(channel->our_end.fd, unhooked, sizeof(unhooked));

		if (size > 0)
			sv_count(&channel->ucma->engine->shard, SV_COUNTER_CM_BAD_COMMANDS);
		if (size > 0 || (size < 0 && errno == EAGAIN))
			return;
	}
	sv_ucma_channel_close(channel);
}

void sv_ucma_channel_close(struct sv_ucma_channel *channel)
{
	struct sv_ucma *ucma = channel->ucma;

	sv_watcher_remove(&ucma->engine->watcher, &channel->watch);
	sv_socket_close(&channel->our_end);
	while (!sv_list_is_empty(&channel->ids))
		sv_ucma_id_destroy(
			sv_container_of(sv_list_pop(&channel->ids), struct sv_ucma_id, node));
	sv_table_remove(&ucma->channels, channel->key.number);
	free(channel);
}

void sv_ucma_channel_enqueue(struct sv_ucma_channel *channel, struct sv_ucma_event *event)
{
	sv_list_remove(&event->node);
	sv_list_append(&channel->events, &event->node);
	/* A token for each event, for edge-triggered epoll. A full buffer is readable anyway. */
	if (sv_socket_is_open(&channel->our_end))
		sv_fd_send(channel->our_end.fd, "", 1);
}

struct sv_ucma_event *sv_ucma_post(struct sv_ucma_id *id, enum sv_ucma_event_type type, int status)
{
	struct sv_ucma_event *event = calloc(1, sizeof(*event));

	if (!event)
		return NULL;
	sv_list_init(&event->node);
	event->id = id;
	event->response.uid = id->uid;
	event->response.id = id->handle;
	event->response.event = type;
	event->response.status = (uint32_t)status;
	id->events_queued++;
	sv_ucma_channel_enqueue(id->channel, event);
	return event;
}

void sv_ucma_channel_settle(const struct sv_ucma_channel *channel, int fd)
{
	char tokens[DRAIN_SIZE];

	if (sv_list_is_empty(&channel->events))
		while (sv_fd_receive(fd, tokens, sizeof(tokens)) == sizeof(tokens))
			continue;
}

void sv_ucma_channel_note_command(struct sv_ucma_channel *channel)
{
	if (channel->waiter && channel->waiter != channel->event_thread &&
	    channel->waiter != gettid())
		channel->event_thread = channel->waiter;
}

bool sv_ucma_channel_expects_reader(const struct sv_ucma_channel *channel)
{
	uint64_t grace =
		channel->reader == channel->event_thread ? EVENT_THREAD_GRACE : READER_GRACE;

	return channel->reader && channel->reader != gettid() &&
	       sv_now() - channel->read_at < grace && tgkill(getpid(), channel->reader, 0) == 0;
}

int sv_ucma_channel_wait(int fd)
{
	char token;
	ssize_t size = recv(fd, &token, 1, MSG_PEEK);

	if (size < 0 && errno == EBADF)
		pause();
	if (size < 0)
		return errno;
	/* Our end has been closed behind our back. */
	return size ? 0 : ENODEV;
}
