/* A server that sends every message back until it is killed, and its client. */
#include <err.h>
#include <errno.h>
#include <softverbs/endpoint.h>
#include <stdio.h>
#include <string.h>

#define SIZE 4096
#define TIMEOUT_MS 10000

static int on_event(const struct sve_event *event)
{
	struct sve_endpoint *client = event->endpoint;
	struct ibv_mr *mr = event->context;

	switch (event->type) {
	case SVE_EVENT_CONNECT_REQUEST:
		mr = sve_alloc(client, SIZE, IBV_ACCESS_LOCAL_WRITE);
		if (!mr || sve_recv(client, sve_slice(mr, 0, SIZE), mr))
			return -1;
		return sve_accept(client, NULL, 0);
	case SVE_EVENT_RECEIVED:
		return sve_send(client, sve_slice(mr, 0, event->length), mr);
	case SVE_EVENT_COMPLETED:
		return sve_recv(client, sve_slice(mr, 0, SIZE), mr);
	case SVE_EVENT_ERROR:
		warnx("%s", event->message);
		return 0;
	default:
		return event->error ? -1 : 0;
	}
}

static int serve(struct sve_group *group, const char *address)
{
	struct sve_listener *listener = sve_listen(group, address, NULL);
	char text[SVE_ADDRESS_SIZE];
	struct sve_event event;

	if (!listener || !sve_format_address(sve_listener_address(listener), text, sizeof(text)))
		return -1;
	warnx("listening on %s", text);
	while (sve_poll(group, &event, 1, -1) == 1) {
		if (on_event(&event))
			sve_close(event.endpoint);
	}
	return -1;
}

static int ask(struct sve_group *group, const char *address, char *text)
{
	struct sve_endpoint *server = sve_resolve(group, address, NULL, TIMEOUT_MS);
	struct ibv_mr *in = server ? sve_alloc(server, SIZE, IBV_ACCESS_LOCAL_WRITE) : NULL;
	struct ibv_mr *out = in ? sve_register(server, text, strlen(text) + 1, 0) : NULL;
	struct sve_event event = { 0 };

	/* The receive is posted first, so that the reply cannot arrive without one. */
	if (!out || sve_recv(server, sve_slice(in, 0, SIZE), NULL) ||
	    sve_connect(server, NULL, 0, TIMEOUT_MS) ||
	    sve_send(server, sve_slice(out, 0, (uint32_t)strlen(text)), NULL))
		return -1;
	while (event.type != SVE_EVENT_RECEIVED) {
		if (sve_poll(group, &event, 1, TIMEOUT_MS) != 1)
			errx(1, "no reply from %s", address);
		if (event.error && event.error != ECANCELED)
			errx(1, "%s", event.message);
	}
	if (printf("%.*s\n", (int)event.length, (char *)in->addr) < 0 || fflush(stdout))
		err(1, "cannot print the reply");
	return 0;
}

int main(int argc, char **argv)
{
	const bool listening = argc == 3 && !strcmp(argv[1], "--listen");

	if (!listening && (argc != 4 || strcmp(argv[1], "--connect") != 0))
		errx(2, "usage: echo --listen ADDR:PORT, or echo --connect ADDR:PORT TEXT");
	if (!listening && strlen(argv[3]) > SIZE)
		errx(2, "TEXT is longer than %d bytes", SIZE);

	struct sve_group *group = sve_group_create(NULL);
	int failed = !group || (listening ? serve(group, argv[2]) : ask(group, argv[2], argv[3]));

	if (sve_group_close(group) || failed)
		errx(1, "%s", sve_last_error());
	return 0;
}
