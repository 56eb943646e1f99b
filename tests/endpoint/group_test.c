/* Groups: their configuration, their thread, their descriptor, and many clients on one. */
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/time.h>

#include "fixture.h"

enum {
	SLEEPING,
	SPINNING
};

static void a_bad_configuration_is_refused_with_its_cause(int rank)
{
	static const struct {
		struct sve_group_config config;
		const char *cause;
	} at_once[] = {
		{ { .active = true }, "needs a handler" },
		{ { .retry_count = 8 }, "retry_count is 8" },
		{ { .rnr_retry_count = -2 }, "rnr_retry_count is -2" },
		{ { .reserved[7] = 1 }, "reserved" },
	}, on_a_device[] = {
		{ { .send_queue_size = UINT32_MAX }, "send_queue_size is 4294967295, but" },
		{ { .recv_queue_size = UINT32_MAX }, "recv_queue_size is" },
		{ { .srq_size = UINT32_MAX }, "srq_size is" },
		{ { .max_sge = 100000 }, "max_sge is 100000" },
		{ { .cq_size = UINT32_MAX }, "allows at most" },
		{ { .cq_size = 8 }, "one endpoint's queues need" },
	};

	(void)rank;
	for (size_t i = 0; i < COUNT_OF(at_once); i++)
		gives_null(sve_group_create(&at_once[i].config), EINVAL, at_once[i].cause);
	for (size_t i = 0; i < COUNT_OF(on_a_device); i++) {
		struct sve_group *group = open_group(&on_a_device[i].config);

		gives_null(sve_listen(group, host_address(0).text, NULL), EINVAL,
			   on_a_device[i].cause);
		gives_null(sve_resolve(group, host_address(1).text, NULL, -1), EINVAL,
			   on_a_device[i].cause);
		no_event(group);
	}
}

static void a_client_that_cannot_be_served_is_turned_away(int rank)
{
	const struct sve_group_config impossible = { .max_inline = 1 << 30 };
	struct end end;

	open_end(&end, rank == SERVER ? &impossible : NULL);
	if (rank == CLIENT) {
		fails(sve_connect(end.endpoint, NULL, 0, PATIENCE_MS), ECONNREFUSED, "rejected");
		return;
	}
	contains(next_event(end.group, SVE_EVENT_ERROR, EINVAL).message, "turned away");
	no_event(end.group);
}

/* Takes one event as a level-triggered event loop would: one poll for each wake-up. */
static struct sve_event next_from_loop(struct sve_group *group)
{
	struct sve_event event;

	do {
		assert_true(becomes_readable(sve_group_fd(group), PATIENCE_MS));
	} while (!sve_poll(group, &event, 1, 0));
	return event;
}

static void the_descriptor_reports_every_kind_of_event(int rank)
{
	struct sve_event event;
	struct end end;

	open_end(&end, NULL);
	if (rank == CLIENT) {
		succeeds(sve_connect(end.endpoint, NULL, 0, PATIENCE_MS));
		barrier();
		for (int i = 0; i < 3; i++)
			succeeds(sve_send(end.endpoint, sve_slice(end.mr, 0, 8), NULL));
		return;
	}
	end.endpoint = next_from_loop(end.group).endpoint;
	for (int i = 0; i < 3; i++)
		succeeds(sve_recv(end.endpoint, sve_slice(end.mr, 0, 8), NULL));
	succeeds(sve_accept(end.endpoint, NULL, 0));
	assert_int_equal(next_from_loop(end.group).type, SVE_EVENT_CONNECTED);
	assert_int_equal(sve_poll(end.group, &event, 1, 0), 0);
	assert_false(becomes_readable(sve_group_fd(end.group), QUIET_MS));
	barrier();

	for (int i = 0; i < 3; i++)
		assert_int_equal(next_from_loop(end.group).type, SVE_EVENT_RECEIVED);
	assert_int_equal(sve_poll(end.group, &event, 1, 0), 0);
	sve_close(end.endpoint);
	assert_int_equal(next_from_loop(end.group).type, SVE_EVENT_CLOSED);
}

/* More round trips than one batch of acknowledgements, so that closing finds a remainder. */
static void a_passive_group_plays_ping_pong(int rank)
{
	const struct sve_group_config config = { .busy_poll = scenario_param() == SPINNING };
	const struct sve_request send = { .op = SVE_OP_SEND, .flags = SVE_UNSIGNALED };
	struct end end;

	open_connected(&end, &config);
	for (int i = 0; i < 150; i++) {
		succeeds(sve_recv(end.endpoint, sve_slice(end.mr, 0, 8), NULL));
		if (rank == CLIENT)
			succeeds(sve_post(end.endpoint, &send));
		next_event(end.group, SVE_EVENT_RECEIVED, 0);
		if (rank == SERVER)
			succeeds(sve_post(end.endpoint, &send));
	}
	no_event(end.group);
	if (config.busy_poll)
		fails(sve_group_fd(end.group), EINVAL, "without busy_poll");
}

static void ignore_signal(int number)
{
	(void)number;
}

static void a_signal_ends_a_sleeping_poll(int rank)
{
	const struct sigaction action = { .sa_handler = ignore_signal };
	const struct itimerval often = { .it_interval.tv_usec = 5000, .it_value.tv_usec = 5000 };
	struct sve_group *group = open_group(NULL);
	struct sve_event event;

	(void)rank;
	fails(sve_poll(group, &event, 0, 0), EINVAL, "room");
	assert_int_equal(sigaction(SIGALRM, &action, NULL), 0);
	assert_int_equal(setitimer(ITIMER_REAL, &often, NULL), 0);
	fails(sve_poll(group, &event, 1, -1), EINTR, "waiting for events");
	assert_int_equal(setitimer(ITIMER_REAL, &(struct itimerval){ 0 }, NULL), 0);
}

#define SHARED_RECEIVES 32
#define CLIENTS 500

/* An active echo server on an SRQ. A message is one word. */
struct server {
	struct sve_group *group;
	struct ibv_mr *mr;
	pthread_t main_thread;
	atomic_int events[SVE_EVENT_ERROR + 1];
	int returned_buffers;
};

static struct ibv_sge word_at(const struct ibv_mr *mr, const uint64_t *word)
{
	return (struct ibv_sge){ (uintptr_t)word, sizeof(*word), mr->lkey };
}

static void repost(struct server *server, uint64_t *word)
{
	if (sve_group_recv(server->group, NULL, word_at(server->mr, word), word)) {
		assert_int_equal(errno, ESHUTDOWN);
		server->returned_buffers++;
	}
}

static void echo(const struct sve_event *event, void *arg)
{
	struct server *server = arg;

	assert_false(pthread_equal(pthread_self(), server->main_thread));
	if (event->type == SVE_EVENT_CONNECT_REQUEST)
		succeeds(sve_accept(event->endpoint, NULL, 0));
	else if (event->type == SVE_EVENT_RECEIVED)
		succeeds(sve_send(event->endpoint, word_at(server->mr, event->context),
				  event->context));
	else if (event->type == SVE_EVENT_COMPLETED || event->type == SVE_EVENT_FAILED)
		repost(server, event->context);
	else if (event->type == SVE_EVENT_DISCONNECTED)
		sve_close(event->endpoint);
	atomic_fetch_add(&server->events[event->type], 1);
}

static void start_server(struct server *server, bool busy_poll)
{
	const struct sve_group_config config = { .active = true,
						 .busy_poll = busy_poll,
						 .handler = echo,
						 .handler_arg = server,
						 .srq_size = SHARED_RECEIVES };
	struct sve_request receives[SHARED_RECEIVES];
	struct sve_listener *listener;

	server->main_thread = pthread_self();
	server->group = open_group(&config);
	server->mr = made(sve_group_alloc(server->group, NULL, REGION_SIZE, ALL_ACCESS));
	for (int i = 0; i < SHARED_RECEIVES; i++) {
		uint64_t *word = (uint64_t *)server->mr->addr + i;

		receives[i] = (struct sve_request){ .op = SVE_OP_RECV,
						    .context = word,
						    .buffer = word_at(server->mr, word) };
	}
	succeeds(sve_call_run(
		made(sve_group_prepare(server->group, NULL, receives, SHARED_RECEIVES))));
	meet(server->group, &listener);
}

static void serve(int clients, int messages, bool busy_poll)
{
	struct server server = { 0 };
	struct sve_event event;

	start_server(&server, busy_poll);
	fails(sve_poll(server.group, &event, 1, 0), EINVAL, "to its handler");
	barrier();
	eventually(atomic_load(&server.events[SVE_EVENT_CLOSED]) == clients);
	close_group(server.group);
	assert_int_equal(server.events[SVE_EVENT_CONNECTED], clients);
	assert_int_equal(server.events[SVE_EVENT_RECEIVED], messages);
	assert_int_equal(server.events[SVE_EVENT_ERROR], 0);
	assert_int_equal(server.returned_buffers, SHARED_RECEIVES);
}

static void one_group_serves_500_clients_at_once(int rank)
{
	if (rank == SERVER) {
		serve(CLIENTS, CLIENTS, false);
		return;
	}

	struct sve_group *group = open_group(NULL);
	const struct address address = meet(group, NULL);
	struct ibv_mr *mr =
		made(sve_group_alloc(group, NULL, sizeof(uint64_t) * 2 * CLIENTS, ALL_ACCESS));
	uint64_t *out = mr->addr;
	uint64_t *in = out + CLIENTS;
	struct sve_endpoint *clients[CLIENTS];
	struct sve_event events[16];

	for (int i = 0; i < CLIENTS; i++) {
		clients[i] = made(sve_resolve(group, address.text, NULL, PATIENCE_MS));
		succeeds(sve_recv(clients[i], word_at(mr, &in[i]), &clients[i]));
		succeeds(sve_connect_async(clients[i], NULL, 0, -1));
	}
	for (int i = 0; i < CLIENTS; i++)
		next_event(group, SVE_EVENT_CONNECTED, 0);
	for (int i = 0; i < CLIENTS; i++) {
		out[i] = 1000 + (uint64_t)i;
		succeeds(sve_send(clients[i], word_at(mr, &out[i]), &clients[i]));
	}
	for (int left = 2 * CLIENTS; left > 0;) {
		const int count = sve_poll(group, events, COUNT_OF(events), PATIENCE_MS);

		assert_in_range(count, 1, left);
		for (int i = 0; i < count; i++, left--) {
			assert_string_equal(events[i].message, "");
			assert_ptr_equal(events[i].endpoint, *(void **)events[i].context);
		}
	}
	assert_memory_equal(in, out, sizeof(*in) * CLIENTS);
	close_group(group);
	barrier();
}

#define THREADS 4
#define CONNECTIONS_PER_THREAD 5
#define MESSAGES_PER_CONNECTION 10

struct worker {
	pthread_t thread;
	struct sve_group *group;
	const char *address;
	atomic_int completions;
	atomic_int closed;
};

static void tell_worker(const struct sve_event *event, void *arg)
{
	struct worker *worker = event->context;

	(void)arg;
	assert_string_equal(event->message, "");
	atomic_fetch_add(event->type == SVE_EVENT_CLOSED ? &worker->closed : &worker->completions,
			 1);
}

static void *work(void *arg)
{
	struct worker *worker = arg;

	for (int i = 1; i <= CONNECTIONS_PER_THREAD; i++) {
		struct sve_endpoint *endpoint =
			made(sve_resolve(worker->group, worker->address, NULL, PATIENCE_MS));
		struct ibv_mr *mr = made(sve_alloc(endpoint, REGION_SIZE, ALL_ACCESS));
		uint64_t *words = mr->addr;

		sve_endpoint_set_data(endpoint, worker);
		succeeds(sve_connect(endpoint, NULL, 0, PATIENCE_MS));
		for (uint64_t n = 1; n <= MESSAGES_PER_CONNECTION; n++) {
			atomic_store(&worker->completions, 0);
			words[0] = n;
			succeeds(sve_recv(endpoint, word_at(mr, &words[1]), worker));
			succeeds(sve_send(endpoint, word_at(mr, &words[0]), worker));
			eventually(atomic_load(&worker->completions) == 2);
			assert_int_equal(words[1], n);
		}
		sve_close(endpoint);
		eventually(atomic_load(&worker->closed) == i);
	}
	return NULL;
}

static void threads_share_an_active_group(int rank)
{
	const struct sve_group_config config = { .active = true,
						 .busy_poll = scenario_param() == SPINNING,
						 .handler = tell_worker };
	const int connections = THREADS * CONNECTIONS_PER_THREAD;
	struct worker workers[THREADS] = { 0 };

	if (rank == SERVER) {
		serve(connections, connections * MESSAGES_PER_CONNECTION, config.busy_poll);
		return;
	}

	struct sve_group *group = open_group(&config);
	const struct address address = meet(group, NULL);

	for (int i = 0; i < THREADS; i++) {
		workers[i].group = group;
		workers[i].address = address.text;
		expect_ok(pthread_create(&workers[i].thread, NULL, work, &workers[i]));
	}
	for (int i = 0; i < THREADS; i++)
		expect_ok(pthread_join(workers[i].thread, NULL));
	close_group(group);
	barrier();
}

struct redialer {
	struct sve_group *group;
	struct address address;
	atomic_bool done;
};

static void redial(const struct sve_event *event, void *arg)
{
	struct redialer *redialer = arg;

	if (event->type != SVE_EVENT_DISCONNECTED)
		return;
	fails(sve_group_close(redialer->group), EDEADLK, "own handler");

	struct sve_endpoint *endpoint =
		made(sve_resolve(redialer->group, redialer->address.text, NULL, PATIENCE_MS));

	succeeds(sve_connect(endpoint, NULL, 0, PATIENCE_MS));
	fails(sve_recv(endpoint, (struct ibv_sge){ 0 }, NULL), EINVAL, "has an SRQ");
	atomic_store(&redialer->done, true);
}

static void a_handler_may_make_calls_that_wait(int rank)
{
	struct redialer redialer = { 0 };
	const struct sve_group_config config = {
		.active = true, .handler = redial, .handler_arg = &redialer, .srq_size = 1
	};

	if (rank == SERVER) {
		serve(1, 0, false);
		return;
	}
	redialer.group = open_group(&config);
	redialer.address = meet(redialer.group, NULL);
	sve_disconnect(made(sve_resolve(redialer.group, redialer.address.text, NULL, -1)));
	eventually(atomic_load(&redialer.done));
	barrier();
	close_group(redialer.group);
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		SCENARIO(a_bad_configuration_is_refused_with_its_cause, 1),
		SCENARIO(a_client_that_cannot_be_served_is_turned_away, 2),
		SCENARIO(the_descriptor_reports_every_kind_of_event, 2),
		SCENARIO_WITH(a_passive_group_plays_ping_pong, 2, SLEEPING),
		SCENARIO_WITH(a_passive_group_plays_ping_pong, 2, SPINNING),
		SCENARIO(a_signal_ends_a_sleeping_poll, 1),
		SCENARIO(one_group_serves_500_clients_at_once, 2),
		SCENARIO_WITH(threads_share_an_active_group, 2, SLEEPING),
		SCENARIO_WITH(threads_share_an_active_group, 2, SPINNING),
		SCENARIO(a_handler_may_make_calls_that_wait, 2),
	};

	return RUN_SCENARIOS(scenarios, argc, argv);
}
