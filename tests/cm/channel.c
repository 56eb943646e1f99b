/* The event channel's descriptor: waiting on it, and the hooks' care for all other descriptors. */
#include <fcntl.h>
#include <linux/netlink.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cm/ids.h"
#include "cm/stopped_clock.h"

/* Queues one ADDR_RESOLVED. */
static struct rdma_cm_id *cause_event(struct rdma_event_channel *channel)
{
	struct rdma_cm_id *id = new_id(channel, RDMA_PS_TCP);

	expect_cm_ok(rdma_resolve_addr(id, NULL, address(LOCALHOST, PORT), RESOLVE_TIMEOUT_MS));
	return id;
}

static void it_is_readable_exactly_while_events_wait(int rank)
{
	enum {
		COUNT = 1000
	}; /* More than a socket's buffer holds tokens. */
	struct rdma_event_channel *channel = new_channel();
	static struct rdma_cm_id *ids[COUNT];

	(void)rank;
	for (int i = 0; i < COUNT; i++) {
		expect_cm_ok(rdma_create_id(channel, &ids[i], NULL, RDMA_PS_TCP));
		expect_cm_ok(rdma_resolve_addr(ids[i], NULL, address(LOCALHOST, PORT), 1));
	}
	for (int i = 0; i < COUNT; i++) {
		assert_true(becomes_readable(channel->fd, 0));
		if (i % 2 == 0)
			assert_ptr_equal(expect_cm_event(channel, ADDR_RESOLVED).cm.id, ids[i]);
		expect_cm_ok(rdma_destroy_id(ids[i]));
	}
	assert_false(becomes_readable(channel->fd, 0));
}

static void edge_triggered_epoll_hears_of_each_event(int rank)
{
	struct rdma_event_channel *channel = new_channel();
	struct epoll_event event = { .events = EPOLLIN | EPOLLET };
	int epoll = epoll_create1(0);

	(void)rank;
	expect_cm_ok(epoll_ctl(epoll, EPOLL_CTL_ADD, channel->fd, &event));
	for (int i = 0; i < 3; i++) {
		assert_int_equal(epoll_wait(epoll, &event, 1, 0), 0);
		cause_event(channel);
		assert_int_equal(epoll_wait(epoll, &event, 1, 0), 1);
	}
}

static void migration_takes_unread_events_along(int rank)
{
	struct rdma_event_channel *to = new_channel();
	struct rdma_cm_id *listener = listen_on(RDMA_PS_TCP, LOCALHOST, PORT);
	struct rdma_event_channel *from = listener->channel;
	struct rdma_cm_id *client = add_qp(route_to(RDMA_PS_TCP, LOCALHOST, PORT));

	(void)rank;
	expect_cm_ok(rdma_connect(client, NULL));
	assert_true(becomes_readable(from->fd, PATIENCE_MS));
	expect_cm_ok(rdma_migrate_id(listener, to));
	assert_false(becomes_readable(from->fd, 0));
	drop_channel(from);
	expect_cm_ok(rdma_accept(add_qp(next_request(to)), NULL));
	expect_cm_event(client->channel, ESTABLISHED);
	expect_cm_event(to, ESTABLISHED);
}

struct waiter {
	pthread_t thread;
	struct rdma_event_channel *channel;
	_Atomic pid_t tid;
	_Atomic int result; /* -1 while it waits, then an errno or 0. */
};

static void *wait_for_event(void *argument)
{
	struct waiter *waiter = argument;
	/* The library's own call would leak its event when cancelled. */
	uint8_t response[512];
	const struct {
		uint32_t command;
		uint16_t in, out;
		uint64_t response;
	} get_event = { 12, sizeof(uint64_t), sizeof(response), (uintptr_t)response };

	waiter->tid = gettid();
	waiter->result = write(waiter->channel->fd, &get_event, sizeof(get_event)) < 0 ? errno : 0;
	return NULL;
}

/* The number of the system call in which the thread sleeps, or -1. */
static long blocked_in(pid_t tid)
{
	char text[64];
	char *end;

	(void)snprintf(text, sizeof(text), "/proc/self/task/%d/syscall", tid);

	FILE *file = fopen(text, "r");

	if (!file)
		return -1;

	bool has_line = fgets(text, sizeof(text), file);
	long number = strtol(text, &end, 10);

	(void)fclose(file);
	return has_line && end != text ? number : -1;
}

static bool awaits_event(const struct waiter *waiter)
{
	return waiter->tid && blocked_in(waiter->tid) == SYS_recvfrom;
}

static void start_waiter(struct waiter *waiter, struct rdma_event_channel *channel)
{
	*waiter = (struct waiter){ .channel = channel, .result = -1 };
	expect_ok(pthread_create(&waiter->thread, NULL, wait_for_event, waiter));
	eventually(awaits_event(waiter));
}

static void ignore(int number)
{
	(void)number;
}

static void a_wait_is_interrupted_by_a_signal(int rank)
{
	struct waiter waiter;

	(void)rank;
	sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = ignore }, NULL);
	start_waiter(&waiter, new_channel());
	eventually(waiter.result != -1 || (pthread_kill(waiter.thread, SIGUSR1), false));
	expect_ok(pthread_join(waiter.thread, NULL));
	assert_int_equal(waiter.result, EINTR);
}

static void a_wait_can_be_cancelled_and_holds_nothing(int rank)
{
	struct rdma_event_channel *channel = new_channel();
	struct waiter waiter;
	void *result;

	(void)rank;
	start_waiter(&waiter, channel);
	expect_ok(pthread_cancel(waiter.thread));
	expect_ok(pthread_join(waiter.thread, &result));
	assert_ptr_equal(result, PTHREAD_CANCELED);
	cause_event(channel);
	expect_cm_event(channel, ADDR_RESOLVED);
}

static void *take_one_event(void *channel)
{
	struct rdma_cm_event *event = NULL;

	return rdma_get_cm_event(channel, &event) || rdma_ack_cm_event(event) ? NULL : channel;
}

/* Where pause() is no system call, libc makes it a ppoll(). */
static bool is_paused(pid_t tid)
{
#ifdef SYS_pause
	return blocked_in(tid) == SYS_pause;
#else
	return blocked_in(tid) == SYS_ppoll;
#endif
}

static atomic_bool event_taken;
static atomic_bool closing;
static atomic_bool closed;

/* It goes back to its wait only once the main thread's close is waiting for it, or is over. */
static void *take_an_event_and_wait_again(void *argument)
{
	struct waiter *waiter = argument;

	waiter->tid = gettid();
	assert_non_null(take_one_event(waiter->channel));
	event_taken = true;
	eventually(closed || (closing && blocked_in(getpid()) == SYS_clock_nanosleep));
	return wait_for_event(waiter);
}

/* Closes so long after another thread took an event. Returns its next wait's errno, or -1. */
static int close_under_a_reader(bool is_event_thread, unsigned int delay_ms)
{
	struct rdma_event_channel *channel = new_channel();
	struct waiter waiter = { .channel = &(struct rdma_event_channel){ dup(channel->fd) },
				 .result = -1 };

	stop_clock();
	if (!is_event_thread)
		cause_event(channel);
	expect_ok(pthread_create(&waiter.thread, NULL, take_an_event_and_wait_again, &waiter));
	if (is_event_thread) {
		eventually(awaits_event(&waiter));
		cause_event(channel);
	}
	eventually(event_taken);
	advance_clock(delay_ms);
	closing = true;
	expect_cm_ok(close(waiter.channel->fd));
	closed = true;
	restart_clock();
	eventually(waiter.result != -1 || awaits_event(&waiter) || is_paused(waiter.tid));
	pthread_cancel(waiter.thread);
	expect_ok(pthread_join(waiter.thread, NULL));
	return waiter.result;
}

/* In these two, the parameter is whether the close comes within the time limit. */
static void a_close_lets_the_reading_thread_get_back_to_its_wait(int rank)
{
	(void)rank;
	assert_int_equal(close_under_a_reader(false, scenario_param() ? 19 : 20),
			 scenario_param() ? -1 : EBADF);
}

static void a_close_waits_longer_for_a_thread_that_only_reads_events(int rank)
{
	(void)rank;
	assert_int_equal(close_under_a_reader(true, scenario_param() ? 999 : 1000),
			 scenario_param() ? -1 : EBADF);
}

/* On one processor, and behind all other threads, the waiter wakes to a channel that is gone. */
static void a_wait_outlasts_a_close_that_takes_its_event_away(int rank)
{
	static struct rdma_cm_id *volatile id;
	struct waiter waiter;
	cpu_set_t here;

	(void)rank;
	CPU_ZERO(&here);
	CPU_SET(sched_getcpu(), &here);
	expect_ok(sched_setaffinity(0, sizeof(here), &here));
	start_waiter(&waiter, new_channel());
	expect_ok(pthread_setschedparam(waiter.thread, SCHED_IDLE, &(struct sched_param){ 0 }));
	id = cause_event(waiter.channel);
	peer_cancel_deferred(id);
	peer_cancel_deferred(waiter.channel);

	expect_cm_ok(close(waiter.channel->fd));
	sleep_ms(50);

	/* It still waits, or it was quick enough to take the event. */
	assert_true(waiter.result == -1 || waiter.result == 0);
	pthread_cancel(waiter.thread);
	expect_ok(pthread_join(waiter.thread, NULL));
}

static void each_of_several_waiters_gets_one_event(int rank)
{
	struct rdma_event_channel *channel = new_channel();
	pthread_t threads[4];
	void *result;

	(void)rank;
	for (size_t i = 0; i < COUNT_OF(threads); i++)
		expect_ok(pthread_create(&threads[i], NULL, take_one_event, channel));
	for (size_t i = 0; i < COUNT_OF(threads); i++)
		cause_event(channel);
	for (size_t i = 0; i < COUNT_OF(threads); i++) {
		expect_ok(pthread_join(threads[i], &result));
		assert_ptr_equal(result, channel);
	}
	assert_false(becomes_readable(channel->fd, 0));
}

static bool port_is_free(void)
{
	struct rdma_cm_id *id = new_id(NULL, RDMA_PS_TCP);
	bool bound = rdma_bind_addr(id, address(LOCALHOST, PORT)) == 0;

	drop_id(id);
	return bound;
}

/* Leaves the library's objects behind, as a program that closes the descriptor itself does. */
static int listening_descriptor(void)
{
	static struct rdma_cm_id *volatile listener;

	listener = listen_on(RDMA_PS_TCP, LOCALHOST, PORT);
	peer_cancel_deferred(listener);
	peer_cancel_deferred(listener->channel);
	return listener->channel->fd;
}

static void closing_its_last_copy_destroys_its_ids(int rank)
{
	int fd = listening_descriptor();
	int copy = dup(fd);

	(void)rank;
	expect_cm_ok(close(fd));
	assert_false(port_is_free());
	expect_cm_ok(close(copy));
	assert_true(port_is_free());
}

static void a_copy_is_the_same_channel(int rank)
{
	struct rdma_event_channel *channel = new_channel();
	struct stat status;
	int original = channel->fd;

	(void)rank;
	cause_event(channel);
	channel->fd = dup2(original, 200);
	expect_cm_ok(close(original));
	expect_cm_ok(fstat(channel->fd, &status));
	assert_true(S_ISCHR(status.st_mode));
	expect_cm_event(channel, ADDR_RESOLVED);
}

enum replacement {
	DUP2,
	CLOSE_RANGE
};

static void a_socket_that_takes_its_number_is_left_alone(int rank)
{
	int fd = listening_descriptor();
	struct stat status;
	char text[32] = "";
	int ends[2];

	(void)rank;
	expect_cm_ok(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
	if (scenario_param() == DUP2) {
		assert_int_equal(dup2(ends[0], fd), fd);
	} else {
		expect_cm_ok(close_range((unsigned int)fd, (unsigned int)fd, 0));
		assert_int_equal(fcntl(ends[0], F_DUPFD, fd), fd);
	}
	assert_int_equal(write(fd, "not a command", 14), 14);
	assert_int_equal(read(ends[1], text, sizeof(text)), 14);
	assert_string_equal(text, "not a command");
	expect_cm_ok(fstat(fd, &status));
	assert_true(S_ISSOCK(status.st_mode));
	eventually(port_is_free());
	expect_cm_ok(close(fd));
}

static void expect_clean_exit(pid_t child)
{
	int status = -1;

	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
}

static void a_vfork_child_s_close_does_not_reach_the_parent(int rank)
{
	struct rdma_event_channel *channel = new_channel();

	(void)rank;
	cause_event(channel);

	/* NOLINTBEGIN(clang-analyzer-unix.Vfork): this is what process launchers do. */
	pid_t child = vfork();

	if (child == 0)
		_exit(close(channel->fd) || dup2(STDERR_FILENO, channel->fd) < 0);
	/* NOLINTEND(clang-analyzer-unix.Vfork) */
	expect_clean_exit(child);
	expect_cm_event(channel, ADDR_RESOLVED);
}

static void a_forked_child_has_its_own_channels_and_none_of_the_ports(int rank)
{
	struct rdma_cm_id *listener = listen_on(RDMA_PS_TCP, LOCALHOST, PORT);
	struct rdma_event_channel *channel = listener->channel;
	pid_t child = fork();

	(void)rank;
	if (child == 0) {
		struct rdma_cm_id *id;

		expect_cm_errno(rdma_create_id(channel, &id, NULL, RDMA_PS_TCP), EACCES);
		id = add_qp(route_to(RDMA_PS_TCP, LOCALHOST, PORT));
		expect_cm_ok(rdma_connect(id, NULL));
		assert_int_equal(expect_cm_event(id->channel, REJECTED).cm.status, 28);
		eventually(port_is_free());
		_exit(0);
	}
	expect_cm_ok(rdma_reject(next_request(channel), NULL, 0));
	drop_id(listener);
	expect_clean_exit(child);
}

static int handler_fd;
static volatile sig_atomic_t handled;
static volatile sig_atomic_t handler_failed;

static void use_descriptors(int number)
{
	int saved = errno;
	int copy = dup(handler_fd);
	struct stat status;

	(void)number;
	if (write(copy, "x", 1) != 1 || fstat(copy, &status) || close(copy))
		handler_failed = 1;
	handled++;
	errno = saved;
}

static void a_signal_handler_can_use_descriptors_during_any_call(int rank)
{
	const struct itimerval often = { { 0, 100 }, { 0, 100 } };

	(void)rank;
	handler_fd = open("/dev/null", O_WRONLY);
	sigaction(SIGALRM,
		  &(struct sigaction){ .sa_handler = use_descriptors, .sa_flags = SA_RESTART },
		  NULL);
	expect_cm_ok(setitimer(ITIMER_REAL, &often, NULL));
	while (handled < 1000) {
		struct rdma_cm_id *id = new_id(NULL, RDMA_PS_TCP);

		expect_cm_ok(rdma_resolve_addr(id, NULL, address(LOCALHOST, PORT), 1));
		drop_id(id);
	}
	expect_cm_ok(setitimer(ITIMER_REAL, &(struct itimerval){ 0 }, NULL));
	assert_false(handler_failed);
}

static void only_the_kernel_s_rdma_netlink_is_hidden(int rank)
{
	(void)rank;
	expect_cm_errno(socket(AF_NETLINK, SOCK_RAW, NETLINK_RDMA), EPROTONOSUPPORT);
	expect_cm_ok(close(socket(AF_NETLINK, SOCK_RAW, NETLINK_ROUTE)));
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		SCENARIO(it_is_readable_exactly_while_events_wait, 1),
		SCENARIO(edge_triggered_epoll_hears_of_each_event, 1),
		SCENARIO(migration_takes_unread_events_along, 1),
		SCENARIO(a_wait_is_interrupted_by_a_signal, 1),
		SCENARIO(a_wait_can_be_cancelled_and_holds_nothing, 1),
		SCENARIO_WITH(a_close_lets_the_reading_thread_get_back_to_its_wait, 1, true),
		SCENARIO_WITH(a_close_lets_the_reading_thread_get_back_to_its_wait, 1, false),
		SCENARIO_WITH(a_close_waits_longer_for_a_thread_that_only_reads_events, 1, true),
		SCENARIO_WITH(a_close_waits_longer_for_a_thread_that_only_reads_events, 1, false),
		SCENARIO(a_wait_outlasts_a_close_that_takes_its_event_away, 1),
		SCENARIO(each_of_several_waiters_gets_one_event, 1),
		SCENARIO(closing_its_last_copy_destroys_its_ids, 1),
		SCENARIO(a_copy_is_the_same_channel, 1),
		SCENARIO_WITH(a_socket_that_takes_its_number_is_left_alone, 1, DUP2),
		SCENARIO_WITH(a_socket_that_takes_its_number_is_left_alone, 1, CLOSE_RANGE),
		SCENARIO(a_vfork_child_s_close_does_not_reach_the_parent, 1),
		SCENARIO(a_forked_child_has_its_own_channels_and_none_of_the_ports, 1),
		SCENARIO(a_signal_handler_can_use_descriptors_during_any_call, 1),
		SCENARIO(only_the_kernel_s_rdma_netlink_is_hidden, 1),
	};

	return RUN_SCENARIOS(scenarios, argc, argv);
}
