/*
 * An echo server for any number of clients, in a fixed amount of buffer memory: all of them receive
 * from one shared queue. The group's own thread does the work, until SIGINT or SIGTERM.
 */
#include <err.h>
#include <errno.h>
#include <signal.h>
#include <softverbs/endpoint.h>
#include <stdio.h>
#include <string.h>

#define BUFFERS 64
#define BUFFER_SIZE 4096

struct server {
	struct sve_group *group;
	struct ibv_sge buffers[BUFFERS];
	unsigned long clients;
	unsigned long messages;
};

/* A buffer goes round: the SRQ, a client's send queue, the SRQ. It is each request's context. */
static void recycle(struct server *server, struct ibv_sge *buffer)
{
	if (sve_group_recv(server->group, NULL, *buffer, buffer) && errno != ESHUTDOWN)
		warnx("%s", sve_last_error());
}

static void reply(struct server *server, const struct sve_event *event)
{
	struct ibv_sge *buffer = event->context;
	struct ibv_sge message = *buffer;

	message.length = event->length;
	server->messages++;
	if (sve_send(event->endpoint, message, buffer)) {
		recycle(server, buffer);
		sve_close(event->endpoint);
	}
}

static void on_event(const struct sve_event *event, void *arg)
{
	struct server *server = arg;

	switch (event->type) {
	case SVE_EVENT_CONNECT_REQUEST:
		if (sve_accept(event->endpoint, NULL, 0))
			warnx("%s", sve_last_error());
		break;
	case SVE_EVENT_CONNECTED:
		server->clients++;
		break;
	case SVE_EVENT_RECEIVED:
		reply(server, event);
		break;
	case SVE_EVENT_COMPLETED:
	case SVE_EVENT_FAILED:
		recycle(server, event->context);
		break;
	case SVE_EVENT_DISCONNECTED:
		sve_close(event->endpoint);
		break;
	case SVE_EVENT_ERROR:
		warnx("%s", event->message);
		break;
	default:
		break;
	}
}

static int start(struct server *server, const char *address)
{
	struct ibv_mr *pool = sve_group_alloc(server->group, NULL, (size_t)BUFFERS * BUFFER_SIZE,
					      IBV_ACCESS_LOCAL_WRITE);
	char text[SVE_ADDRESS_SIZE];

	if (!pool)
		return -1;
	for (size_t i = 0; i < BUFFERS; i++) {
		server->buffers[i] = sve_slice(pool, i * BUFFER_SIZE, BUFFER_SIZE);
		if (sve_group_recv(server->group, NULL, server->buffers[i], &server->buffers[i]))
			return -1;
	}

	struct sve_listener *listener = sve_listen(server->group, address, NULL);

	if (!listener || !sve_format_address(sve_listener_address(listener), text, sizeof(text)))
		return -1;
	warnx("listening on %s", text);
	return 0;
}

int main(int argc, char **argv)
{
	struct server server = { 0 };
	const struct sve_group_config config = {
		.active = true,
		.handler = on_event,
		.handler_arg = &server,
		.srq_size = BUFFERS,
		.send_queue_size = BUFFERS,
	};
	sigset_t stop;
	int caught;

	if (argc != 3 || strcmp(argv[1], "--listen") != 0)
		errx(2, "usage: srq_server --listen ADDR:PORT");
	sigemptyset(&stop);
	sigaddset(&stop, SIGINT);
	sigaddset(&stop, SIGTERM);
	sigprocmask(SIG_BLOCK, &stop, NULL);

	server.group = sve_group_create(&config);

	const bool started = server.group && !start(&server, argv[2]);

	if (started)
		sigwait(&stop, &caught);
	if (sve_group_close(server.group) || !started)
		errx(1, "%s", sve_last_error());
	printf("%lu messages from %lu clients\n", server.messages, server.clients);
	return 0;
}
