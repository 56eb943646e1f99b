/*
 * What the machine allows with no protocol at all, between two spinning threads.
 *
 *   floors hop                          a cache line from one core to another
 *   floors ring                         1 MiB messages into a ring and out, by the device's copies
 *   floors udp-latency PID PID ADDRESS  8-byte datagrams between two processes' network namespaces;
 *   floors udp-stream PID PID ADDRESS   trains of 4 KiB datagrams; ADDRESS is in the second one
 */
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <netinet/udp.h>
#include <pthread.h>
#include <sched.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/copy.h"
#include "link/ring.h"
#include "measure.h"

enum {
	HOPS = 100000,
	HOPS_PER_SAMPLE = 100,
	MESSAGE = 1 << 20,
	CHUNK = 32 << 10,
	RING_CHUNKS = SV_RING_LARGE / CHUNK,
	CHUNKS = 20000 * (MESSAGE / CHUNK),
	DATAGRAMS = 50000,
	SEGMENT = 4096,
	TRAIN = 15 * SEGMENT,
	TRAINS = 50000,
	/* So many trains fit Linux's stock socket buffer. */
	TRAINS_IN_FLIGHT = 2,
};

static alignas(128) atomic_uint produced;
static alignas(128) atomic_uint consumed;
static alignas(4096) uint8_t source[MESSAGE], ring[RING_CHUNKS][CHUNK], destination[MESSAGE];
static int near_socket, far_socket;

/* Runs `near` here and `far` in a second thread, and returns the nanoseconds that they took. */
static double run_both(void (*near)(void), void *(*far)(void *))
{
	uint64_t start = now_ns();
	pthread_t thread;

	REQUIRE(pthread_create(&thread, NULL, far, NULL) == 0);
	near();
	pthread_join(thread, NULL);
	return (double)(now_ns() - start);
}

static void await_count(atomic_uint *counter, unsigned int count)
{
	while (atomic_load_explicit(counter, memory_order_acquire) < count)
		;
}

static void publish_count(atomic_uint *counter, unsigned int count)
{
	atomic_store_explicit(counter, count, memory_order_release);
}

static void serve_hops(void)
{
	static uint64_t samples[HOPS / HOPS_PER_SAMPLE];

	for (unsigned int i = 0, sample = 0; i < HOPS; sample++) {
		uint64_t start = now_ns();

		do {
			publish_count(&produced, ++i);
			await_count(&consumed, i);
		} while (i % HOPS_PER_SAMPLE);
		samples[sample] = (now_ns() - start) / HOPS_PER_SAMPLE;
	}
	report_latency(samples, HOPS / HOPS_PER_SAMPLE);
}

static void *return_hops(void *unused)
{
	for (unsigned int i = 1; i <= HOPS; i++) {
		await_count(&produced, i);
		publish_count(&consumed, i);
	}
	return unused;
}

static void fill_ring(void)
{
	struct sv_bulk_writer writer = { 0 };

	memset(source, 1, sizeof(source));
	for (unsigned int i = 0; i < CHUNKS; i++) {
		if (i >= RING_CHUNKS)
			await_count(&consumed, i - RING_CHUNKS + 1);
		sv_bulk_write(&writer, ring[i % RING_CHUNKS],
			      &(struct iovec){ source + (size_t)i * CHUNK % MESSAGE, CHUNK });
		publish_count(&produced, i + 1);
	}
}

static void *drain_ring(void *unused)
{
	for (unsigned int i = 0; i < CHUNKS; i++) {
		await_count(&produced, i + 1);
		sv_copy(destination + (size_t)i * CHUNK % MESSAGE, ring[i % RING_CHUNKS], CHUNK);
		publish_count(&consumed, i + 1);
	}
	REQUIRE(memcmp(source, destination, MESSAGE) == 0);
	return unused;
}

static int socket_beside(const char *pid)
{
	char path[64];
	int namespace, fd;

	snprintf(path, sizeof(path), "/proc/%zu/ns/net", parse_count(pid));
	namespace = open(path, O_RDONLY);
	REQUIRE(namespace >= 0 && setns(namespace, CLONE_NEWNET) == 0);
	close(namespace);
	fd = socket(AF_INET, SOCK_DGRAM, 0);
	REQUIRE(fd >= 0);
	return fd;
}

static void connect_sockets(const char *near_pid, const char *far_pid, const char *far_address)
{
	struct sockaddr_in far = { .sin_family = AF_INET }, near;
	socklen_t length = sizeof(far);

	near_socket = socket_beside(near_pid);
	far_socket = socket_beside(far_pid);
	REQUIRE(inet_pton(AF_INET, far_address, &far.sin_addr) == 1);
	REQUIRE(bind(far_socket, (struct sockaddr *)&far, length) == 0);
	REQUIRE(getsockname(far_socket, (struct sockaddr *)&far, &length) == 0);
	REQUIRE(connect(near_socket, (struct sockaddr *)&far, length) == 0);
	REQUIRE(getsockname(near_socket, (struct sockaddr *)&near, &length) == 0);
	REQUIRE(connect(far_socket, (struct sockaddr *)&near, length) == 0);
}

static size_t poll_socket(int fd, void *buffer, size_t size)
{
	ssize_t length;

	while ((length = recv(fd, buffer, size, MSG_DONTWAIT)) < 0)
		REQUIRE(errno == EAGAIN);
	return length;
}

static void ping(void)
{
	static uint64_t samples[DATAGRAMS];

	for (int i = 0; i < DATAGRAMS; i++) {
		uint64_t start = now_ns();

		REQUIRE(send(near_socket, source, 8, 0) == 8);
		poll_socket(near_socket, source, 8);
		samples[i] = now_ns() - start;
	}
	report_latency(samples, DATAGRAMS);
}

static void *pong(void *unused)
{
	for (int i = 0; i < DATAGRAMS; i++) {
		poll_socket(far_socket, destination, 8);
		REQUIRE(send(far_socket, destination, 8, 0) == 8);
	}
	return unused;
}

static void send_trains(void)
{
	for (unsigned int i = 0; i < TRAINS; i++) {
		if (i >= TRAINS_IN_FLIGHT)
			await_count(&consumed, i - TRAINS_IN_FLIGHT + 1);
		REQUIRE(send(near_socket, source, TRAIN, 0) == TRAIN);
	}
}

static void *receive_trains(void *unused)
{
	for (size_t bytes = 0; bytes < (size_t)TRAINS * TRAIN;) {
		bytes += poll_socket(far_socket, destination, TRAIN);
		publish_count(&consumed, bytes / TRAIN);
	}
	return unused;
}

static double stream_ns(void)
{
	int segment = SEGMENT, on = 1;

	REQUIRE(setsockopt(near_socket, SOL_UDP, UDP_SEGMENT, &segment, sizeof(segment)) == 0);
	REQUIRE(setsockopt(far_socket, SOL_UDP, UDP_GRO, &on, sizeof(on)) == 0);
	return run_both(send_trains, receive_trains);
}

int main(int argc, char **argv)
{
	if (argc == 2 && strcmp(argv[1], "hop") == 0) {
		run_both(serve_hops, return_hops);
	} else if (argc == 2 && strcmp(argv[1], "ring") == 0) {
		report("gigabytes_per_second",
		       (double)CHUNKS * CHUNK / run_both(fill_ring, drain_ring));
	} else if (argc == 5 && strcmp(argv[1], "udp-latency") == 0) {
		connect_sockets(argv[2], argv[3], argv[4]);
		run_both(ping, pong);
	} else if (argc == 5 && strcmp(argv[1], "udp-stream") == 0) {
		connect_sockets(argv[2], argv[3], argv[4]);
		report("gigabytes_per_second", (double)TRAINS * TRAIN / stream_ns());
	} else {
		fputs("usage: floors hop | ring | {udp-latency | udp-stream} PID PID ADDRESS\n",
		      stderr);
		return 2;
	}
	return EXIT_SUCCESS;
}
