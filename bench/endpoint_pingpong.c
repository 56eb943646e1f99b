/*
 * An 8-byte SEND ping-pong between two passive groups of libsoftverbs-endpoint.
 *
 *	endpoint_pingpong --listen ADDR:PORT
 *	endpoint_pingpong --connect ADDR:PORT [ITERATIONS]
 *
 * It does what `ib_send_lat -s 8` does: inline, signaled sends, a receive reposted for each
 * message, and one clock reading per round trip. The client prints half the round trip in
 * microseconds; median_us corresponds to t_typical there. The server leaves with its client.
 */
#include <err.h>
#include <errno.h>
#include <softverbs/endpoint.h>
#include <stdlib.h>
#include <string.h>

#include "measure.h"

#define SIZE 8
#define CACHE_LINE 64
#define RECEIVES 16
#define BATCH 4
#define TIMEOUT_MS 10000
#define DEFAULT_ITERATIONS 100000

struct player {
	struct sve_group *group;
	struct sve_call *send;
	struct sve_call *receive;
};

static void check(bool ok)
{
	if (!ok)
		errx(1, "%s", sve_last_error());
}

static void prepare(struct player *player, struct sve_endpoint *endpoint)
{
	struct ibv_mr *mr = sve_alloc(endpoint, CACHE_LINE + SIZE, IBV_ACCESS_LOCAL_WRITE);

	check(mr);

	const struct sve_request send = { .op = SVE_OP_SEND, .buffer = sve_slice(mr, 0, SIZE) };
	const struct sve_request receive = { .op = SVE_OP_RECV,
					     .buffer = sve_slice(mr, CACHE_LINE, SIZE) };

	player->send = sve_prepare(endpoint, &send, 1);
	player->receive = sve_prepare(endpoint, &receive, 1);
	check(player->send && player->receive);
	for (int i = 0; i < RECEIVES; i++)
		check(!sve_call_run(player->receive));
}

/* Returns false if the connection ends first. At most one message is ever on its way. */
static bool await_message(const struct player *player)
{
	struct sve_event events[BATCH];
	bool received = false;

	while (!received) {
		const int count = sve_poll(player->group, events, BATCH, 0);

		check(count >= 0);
		for (int i = 0; i < count; i++) {
			if (events[i].error == ECANCELED || events[i].error == ECONNRESET)
				return false;
			if (events[i].error)
				errx(1, "%s", events[i].message);
			received |= events[i].type == SVE_EVENT_RECEIVED;
		}
	}
	return true;
}

static bool hit(const struct player *player)
{
	return !sve_call_run(player->send) && !sve_call_run(player->receive);
}

static void serve(struct player *player, const char *address)
{
	struct sve_listener *listener = sve_listen(player->group, address, NULL);
	char text[SVE_ADDRESS_SIZE];
	struct sve_event event;

	check(listener && sve_format_address(sve_listener_address(listener), text, sizeof(text)));
	warnx("listening on %s", text);
	check(sve_poll(player->group, &event, 1, -1) == 1);
	if (event.type != SVE_EVENT_CONNECT_REQUEST)
		errx(1, "%s", event.message);
	prepare(player, event.endpoint);
	check(!sve_accept(event.endpoint, NULL, 0));
	sve_listener_close(listener);
	while (await_message(player))
		check(hit(player) || errno == ENOTCONN);
}

static void measure(struct player *player, const char *address, size_t iterations)
{
	struct sve_endpoint *server = sve_resolve(player->group, address, NULL, TIMEOUT_MS);
	uint64_t *times = calloc(iterations, sizeof(*times));

	REQUIRE(times && iterations);
	check(server);
	prepare(player, server);
	check(!sve_connect(server, NULL, 0, TIMEOUT_MS));
	for (uint64_t i = 0, start = now_ns(); i < iterations; i++) {
		check(hit(player));
		if (!await_message(player))
			errx(1, "the server has gone");

		const uint64_t end = now_ns();

		times[i] = end - start;
		start = end;
	}
	report_latency(times, iterations);
	free(times);
}

int main(int argc, char **argv)
{
	const bool server = argc == 3 && !strcmp(argv[1], "--listen");
	const bool client = (argc == 3 || argc == 4) && !strcmp(argv[1], "--connect");
	const struct sve_group_config config = { .busy_poll = true, .max_inline = SIZE };

	if (!server && !client)
		errx(2, "usage: --listen ADDR:PORT, or --connect ADDR:PORT [ITERATIONS]");

	const size_t iterations = argc == 4 ? parse_count(argv[3]) : DEFAULT_ITERATIONS;
	struct player player = { .group = sve_group_create(&config) };

	check(player.group);
	if (server)
		serve(&player, argv[2]);
	else
		measure(&player, argv[2], iterations);
	check(!sve_group_close(player.group));
	return 0;
}
