/*
 * Uses every verb that the library calls, twice over, for faults_test.py to make one fail.
 *
 * A round stops at its first failure, closes its groups and prints "ok" or the failure. The program
 * itself fails if a request does not get exactly one event, or an endpoint no CLOSED, or if
 * nothing happens for too long. Its last line is the number of descriptors that are left.
 */
#include <err.h>
#include <poll.h>
#include <stdio.h>

#include "fixture.h"

#define SIZE 64
#define RECEIVES 3
#define MAX_REQUESTS 16

struct round {
	struct sve_group *groups[2];
	struct ibv_mr *regions[2];
	int open_endpoints;
	int posted;
	int events[MAX_REQUESTS]; /* of each request that was posted */
	bool done;
	char failure[300];
};

static void note(struct round *round, int error, const char *message)
{
	if (!error || !message[0])
		errx(1, "a failure has errno %d and the message \"%s\"", error, message);
	if (!round->failure[0])
		snprintf(round->failure, sizeof(round->failure), "errno %d: %s", error, message);
}

static bool ok(struct round *round, bool succeeded)
{
	if (!succeeded)
		note(round, errno, sve_last_error());
	return succeeded;
}

static void *next_context(struct round *round, int offset)
{
	return &round->events[round->posted + offset];
}

static bool post(struct round *round, struct sve_endpoint *endpoint, enum sve_op op, int side)
{
	const struct sve_request request = { .op = op,
					     .context = next_context(round, 0),
					     .buffer = sve_slice(round->regions[side], 0, SIZE) };

	if (!ok(round, !sve_post(endpoint, &request)))
		return false;
	round->posted++;
	return true;
}

static void count(const struct sve_event *event, void *arg)
{
	struct round *round = arg;

	if (event->op != SVE_OP_NONE)
		++*(int *)event->context;
	else if (event->type == SVE_EVENT_CONNECT_REQUEST)
		round->open_endpoints++;
	else if (event->type == SVE_EVENT_CLOSED)
		round->open_endpoints--;
	else if (event->type == SVE_EVENT_ERROR)
		note(round, event->error, event->message);
}

static void on_event(struct round *round, int side, const struct sve_event *event)
{
	count(event, round);
	if (event->error && event->error != ECANCELED)
		note(round, event->error, event->message);
	else if (event->type == SVE_EVENT_CONNECT_REQUEST)
		ok(round, !sve_accept(event->endpoint, NULL, 0));
	else if (event->type == (side == CLIENT ? SVE_EVENT_CONNECTED : SVE_EVENT_RECEIVED))
		post(round, event->endpoint, SVE_OP_SEND, side);
	else if (event->type == SVE_EVENT_RECEIVED)
		round->done = true;
}

static void run_event_loop(struct round *round)
{
	struct pollfd fds[] = { { .fd = sve_group_fd(round->groups[SERVER]), .events = POLLIN },
				{ .fd = sve_group_fd(round->groups[CLIENT]), .events = POLLIN } };
	struct sve_event event;

	while (!round->done && !round->failure[0]) {
		if (poll(fds, COUNT_OF(fds), PATIENCE_MS) <= 0)
			errx(1, "nothing happened");
		for (int side = SERVER; side <= CLIENT; side++) {
			while (fds[side].revents && !round->failure[0] &&
			       sve_poll(round->groups[side], &event, 1, 0) == 1)
				on_event(round, side, &event);
		}
	}
}

static bool open_side(struct round *round, int side)
{
	const struct sve_group_config config = { .handler = count,
						 .handler_arg = round,
						 .srq_size = side == SERVER ? RECEIVES : 0 };

	round->groups[side] = sve_group_create(&config);
	if (round->groups[side])
		round->regions[side] = sve_group_alloc(round->groups[side], NULL, SIZE, ALL_ACCESS);
	return ok(round, round->regions[side]);
}

static struct sve_listener *start_server(struct round *round)
{
	struct sve_group *group = round->groups[SERVER];
	struct sve_request receives[RECEIVES];

	for (int i = 0; i < RECEIVES; i++)
		receives[i] = (struct sve_request){ .op = SVE_OP_RECV,
						    .context = next_context(round, i),
						    .buffer = sve_slice(round->regions[SERVER], 0,
									SIZE) };

	struct sve_call *call = sve_group_prepare(group, NULL, receives, RECEIVES);
	const bool posted = ok(round, call && !sve_call_run(call));

	round->posted += call ? (int)sve_call_posted(call) : 0;
	return posted ? sve_listen(group, host_address(0).text, NULL) : NULL;
}

static bool start_client(struct round *round, const struct sve_listener *listener)
{
	const struct address address = address_of(sve_listener_address(listener));
	struct sve_endpoint *endpoint =
		sve_resolve(round->groups[CLIENT], address.text, NULL, PATIENCE_MS);

	if (!ok(round, endpoint))
		return false;
	round->open_endpoints++;
	for (int i = 0; i < RECEIVES; i++) {
		if (!post(round, endpoint, SVE_OP_RECV, CLIENT))
			return false;
	}
	return ok(round, sve_alloc(endpoint, SIZE, 0) && !sve_connect_async(endpoint, NULL, 0, -1));
}

static void echo_once(struct round *round)
{
	const struct sve_listener *listener =
		open_side(round, SERVER) && open_side(round, CLIENT) ? start_server(round) : NULL;

	if (ok(round, listener) && start_client(round, listener))
		run_event_loop(round);
}

static void connect_without_cm(struct round *round, struct ibv_qp *qp)
{
	struct sve_qp_config config;

	if (!ok(round, !sve_qp_config_init(&config, qp->context, 1, SVE_ANY_GID)))
		return;

	const struct sve_qp_address self = sve_qp_get_address(qp, &config);
	struct ibv_ah *ah = NULL;

	if (!sve_qp_to_rts(qp, &config, &self))
		ah = sve_qp_create_ah(qp->pd, &config, &self);
	if (ok(round, ah))
		ibv_destroy_ah(ah);
}

static void use_own_qp(struct round *round)
{
	struct ibv_pd *pd = round->regions[CLIENT]->pd;
	struct ibv_cq *cq = ibv_create_cq(pd->context, 1, NULL, NULL, 0);
	struct ibv_qp_init_attr init = { .send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RC };
	struct ibv_qp *qp = cq ? ibv_create_qp(pd, &init) : NULL;

	if (qp)
		connect_without_cm(round, qp);
	if (!qp || ibv_destroy_qp(qp))
		note(round, EIO, "the workload's own QP");
	if (cq && ibv_destroy_cq(cq))
		note(round, EIO, "the workload's own CQ");
}

static void play_round(void)
{
	struct round round = { 0 };

	echo_once(&round);
	if (!round.failure[0])
		use_own_qp(&round);
	ok(&round, !sve_group_close(round.groups[CLIENT]));
	ok(&round, !sve_group_close(round.groups[SERVER]));

	for (int i = 0; i < MAX_REQUESTS; i++) {
		if (round.events[i] != (i < round.posted))
			errx(1, "request %d of %d had %d events", i, round.posted, round.events[i]);
	}
	if (round.open_endpoints)
		errx(1, "%d endpoints had no CLOSED event", round.open_endpoints);
	puts(round.failure[0] ? round.failure : "ok");
}

int main(void)
{
	play_round();
	warnx("second round");
	play_round();
	printf("%u\n", count_descriptors());
	return 0;
}
