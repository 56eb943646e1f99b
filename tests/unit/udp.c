/* The UDP link by itself, on lo: trains, the fallback, the IP header's fields and the pool. */
#include <poll.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmocka.h>

#include "base/guard.h"
#include "link/udp_pool.h"
#include "link/udp_receive.h"
#include "link/udp_send.h"

enum {
	ROW = 9,
	QP_NUMBER = ROW * SV_ROW_SIZE << SV_SLOT_SHIFT | 5,
	MAX_ARRIVALS = 256,
	PATIENCE_MS = 30000,
};

static const union ibv_gid ipv4_loopback = { .raw = { [10] = 0xff, 0xff, 127, 0, 0, 1 } };
static const union ibv_gid ipv6_loopback = { .raw = { [15] = 1 } };

static struct sv_device device;
static struct sv_shard shard;
static struct sv_registry registry;
static struct sv_udp_pool pool;
static struct sv_udp_sender sender;
static struct sv_udp_receiver receiver;
static struct sv_route route;
static uint8_t source[SV_MAX_BURST];

static struct {
	unsigned int count;
	unsigned int datagrams;
	unsigned int congested;
	struct sv_packet packets[MAX_ARRIVALS];
	struct sv_route route;
	size_t size;
	uint8_t bytes[2 * SV_MAX_BURST];
} got;

static void arrive(struct sv_udp_receiver *from, const struct sv_udp_arrival *arrival)
{
	const struct sv_incoming *incoming = &arrival->incoming;

	(void)from;
	got.packets[got.count++] = incoming->packet;
	got.congested += (arrival->incoming.route->traffic_class & SV_ECN_MASK) == SV_ECN_CONGESTED;
	got.route = *incoming->route;
	memcpy(got.bytes + got.size, incoming->payload, incoming->packet.length);
	got.size += incoming->packet.length;
}

static int open_link(void **state)
{
	(void)state;
	device = (struct sv_device){
		.port = { .netdev = "lo",
			  .ifindex = SV_LOOPBACK_IFINDEX,
			  .gids = { { .gid = ipv4_loopback, .valid = true },
				    { .gid = ipv6_loopback, .valid = true } } },
	};
	route = (struct sv_route){ .sgid = ipv4_loopback, .dgid = ipv4_loopback };
	memset(&got, 0, sizeof(got));
	for (size_t i = 0; i < sizeof(source); i++)
		source[i] = (uint8_t)(i * 7 + i / 251);
	sv_users_init(&device.config.users);
	sv_registry_init(&registry, &device.config);
	shard = (struct sv_shard){ .device = &device };
	sv_udp_receiver_init(&receiver, &shard, arrive);
	sv_udp_sender_open(&sender, &shard);
	return sv_udp_pool_open(&pool, &device.config, &device.port, &registry);
}

static int close_link(void **state)
{
	(void)state;
	sv_udp_sender_close(&sender);
	sv_udp_pool_close(&pool);
	return 0;
}

static struct sv_outgoing message(uint8_t opcode, uint32_t length, uint8_t mtu_shift)
{
	return (struct sv_outgoing){
		.packet = { opcode, .mtu_shift = mtu_shift, .dest_qp = QP_NUMBER,
			    .length = length },
		.route = &route,
		.may_fault = true,
		.iov_count = 1,
		.iov = { { source, length } },
	};
}

static void post(struct sv_outgoing outgoing)
{
	assert_int_equal(sv_udp_send(&sender, &outgoing), SV_SEND_DONE);
}

static void expect_packets(int fd, unsigned int count)
{
	assert_true(sv_udp_flush(&sender));
	while (got.count < count) {
		assert_int_equal(poll(&(struct pollfd){ fd, POLLIN, 0 }, 1, PATIENCE_MS), 1);
		got.datagrams += sv_udp_receive(&receiver, fd);
		assert_int_equal(shard.counters[SV_COUNTER_BAD_ICRC], 0);
	}
	assert_int_equal(got.count, count);
}

static void a_burst_arrives_as_packets_at_every_mtu(void **state)
{
	const uint32_t length = SV_MAX_BURST - 3;

	(void)state;
	for (uint8_t shift = 8; shift <= 12; shift++) {
		struct sv_outgoing write = message(SV_OP_WRITE_ONLY_IMM, length, shift);
		unsigned int count = sv_packet_count(&write.packet);

		memset(&got, 0, sizeof(got));
		post(write);
		expect_packets(pool.sockets[ROW], count);
		assert_int_equal(got.size, length);
		assert_memory_equal(got.bytes, source, length);
		assert_int_equal(got.packets[0].opcode, SV_OP_WRITE_FIRST);
		assert_int_equal(got.packets[count - 1].opcode, SV_OP_WRITE_LAST_IMM);
		assert_int_equal(got.packets[count - 1].psn, count - 1);
	}
}

static void consecutive_messages_and_a_closing_ack_share_a_train(void **state)
{
	(void)state;
	for (int i = 0; i < 10; i++)
		post(message(SV_OP_SEND_ONLY, 64, 0));
	post(message(SV_OP_ACK, 0, 0));
	expect_packets(pool.sockets[ROW], 11);
	assert_int_equal(got.datagrams, 1);
}

static void packets_go_singly_once_the_kernel_refuses_a_train(void **state)
{
	(void)state;
	post(message(SV_OP_SEND_ONLY, 40 * 1024, 10));
	/* A socket without checksums cannot segment. */
	assert_true(sv_udp_set_option(sender.sources[SV_UDP_SOURCE_IPV4][ROW].fd, SOL_SOCKET,
				      SO_NO_CHECK, 1));
	expect_packets(pool.sockets[ROW], 40);
	post(message(SV_OP_SEND_ONLY, 2048, 10));
	expect_packets(pool.sockets[ROW], 42);
	assert_int_equal(got.datagrams, 42);
	assert_memory_equal(got.bytes, source, 40 * 1024);
}

static void the_ip_header_follows_the_route(void **state)
{
	(void)state;
	route.dgid.raw[15] = 77;
	route.traffic_class = 0x68;
	route.hop_limit = 17;
	post(message(SV_OP_SEND_ONLY, 5, 0));
	expect_packets(pool.sockets[ROW], 1);
	assert_memory_equal(&got.route, &route, sizeof(route));

	route = (struct sv_route){ route.dgid, route.sgid, .hop_limit = 3 };
	post(message(SV_OP_SEND_ONLY, 5, 0));
	expect_packets(pool.sockets[ROW], 2);
	assert_memory_equal(&got.route, &route, sizeof(route));

	if (access("/proc/net/if_inet6", F_OK))
		skip();
	route.sgid = route.dgid = ipv6_loopback;
	route.traffic_class = 0x20;
	route.flow_label = 0x12345;
	post(message(SV_OP_SEND_ONLY, 3000, 10));
	expect_packets(pool.sockets[ROW], 5);
	assert_memory_equal(&got.route, &route, sizeof(route));
}

static void the_ip_header_is_right_while_a_new_one_becomes_the_usual(void **state)
{
	(void)state;
	for (unsigned int i = 0; i < 60; i++) {
		route.traffic_class = (uint8_t)(i / 20 % 2 * 0x62);
		route.hop_limit = (uint8_t)(5 + i / 20);
		post(message(SV_OP_SEND_ONLY, 5, 0));
		expect_packets(pool.sockets[ROW], i + 1);
		assert_memory_equal(&got.route, &route, sizeof(route));
	}
}

static void a_cnp_is_as_a_nic_sends_it_and_all_else_has_migreq(void **state)
{
	const uint8_t cnp[28] = { 0x81,
				  0,
				  0xff,
				  0xff,
				  0x40,
				  QP_NUMBER >> 16 & 0xff,
				  QP_NUMBER >> 8 & 0xff,
				  QP_NUMBER & 0xff };
	struct sv_outgoing notification = message(SV_OP_CNP, 0, 0);

	(void)state;
	post(message(SV_OP_SEND_ONLY, 2048, 10));
	expect_packets(pool.sockets[ROW], 2);
	assert_true(got.packets[0].flags & got.packets[1].flags & SV_PACKET_MIGRATED);

	notification.packet.pkey = SV_DEFAULT_PKEY;
	post(notification);
	expect_packets(pool.sockets[ROW], 3);
	assert_int_equal(receiver.messages[0].msg_len, sizeof(cnp) + SV_ICRC_SIZE);
	assert_memory_equal(receiver.buffers[0], cnp, sizeof(cnp));
}

static void a_mark_or_a_nearly_full_socket_is_congestion_to_senders_that_heed_ecn(void **state)
{
	(void)state;
	assert_true(sv_udp_set_option(pool.sockets[ROW], SOL_SOCKET, SO_RCVBUF, 64 * 1024));
	for (int ecn = 0; ecn <= SV_ECN_MASK; ecn++) {
		memset(&got, 0, sizeof(got));
		route.traffic_class = (uint8_t)ecn;
		post(message(SV_OP_SEND_ONLY, 4, 0));
		expect_packets(pool.sockets[ROW], 1);
		assert_int_equal(got.congested, ecn == SV_ECN_CONGESTED);

		for (int i = 0; i < MAX_ARRIVALS - 1; i++) {
			post(message(SV_OP_SEND_ONLY, 4, 0));
			assert_true(sv_udp_flush(&sender));
		}
		got.congested = 0;
		sv_udp_receive(&receiver, pool.sockets[ROW]);
		assert_int_equal(got.congested, ecn ? SV_UDP_BATCH : 0);
		sv_udp_drain(&receiver, pool.sockets[ROW]);
	}
}

static void a_payload_is_gathered_from_its_pieces(void **state)
{
	struct sv_outgoing send = message(SV_OP_SEND_ONLY, 1500, 8);
	const uint8_t zeroes[700] = { 0 };

	(void)state;
	send.iov_count = 4;
	send.iov[0] = (struct iovec){ source, 300 };
	send.iov[1] = (struct iovec){ NULL, 0 };
	send.iov[2] = (struct iovec){ SV_IOV_VOID, 700 };
	send.iov[3] = (struct iovec){ source + 1000, 500 };
	post(send);
	expect_packets(pool.sockets[ROW], 6);
	assert_memory_equal(got.bytes, source, 300);
	assert_memory_equal(got.bytes + 300, zeroes, 700);
	assert_memory_equal(got.bytes + 1000, source + 1000, 500);
}

static void nothing_is_sent_of_a_burst_that_cannot_be_read(void **state)
{
	struct sv_outgoing send = message(SV_OP_SEND_ONLY, 4096, 10);
	void *hole = mmap(NULL, 1024, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	(void)state;
	sv_guard_install();
	send.iov_count = 2;
	send.iov[0].iov_len = 3072;
	send.iov[1] = (struct iovec){ hole, 1024 };
	post(message(SV_OP_SEND_ONLY, 1024, 0));
	assert_int_equal(sv_udp_send(&sender, &send), SV_SEND_FAULT);
	post(message(SV_OP_SEND_ONLY, 8, 0));
	expect_packets(pool.sockets[ROW], 2);
	assert_int_equal(got.size, 1024 + 8);
	munmap(hole, 1024);
}

static void a_link_on_lo_sends_only_to_its_own_addresses(void **state)
{
	(void)state;
	device.port.gids[1].valid = false;
	route.sgid = route.dgid = ipv6_loopback;
	post(message(SV_OP_SEND_ONLY, 2048, 10));
	assert_int_equal(sender.count, 0);
	assert_int_equal(shard.counters[SV_COUNTER_SEND_DISCARDS], 2);
}

static void *serve_one_newcomer(void *unused)
{
	poll(&(struct pollfd){ pool.listener, POLLIN, 0 }, 1, PATIENCE_MS);
	sv_udp_pool_serve(&pool, &registry);
	return unused;
}

static void a_newcomer_keeps_the_steering_when_the_founder_leaves(void **state)
{
	struct sv_udp_pool joined;
	pthread_t founder;

	(void)state;
	assert_int_equal(pthread_create(&founder, NULL, serve_one_newcomer, NULL), 0);
	assert_int_equal(sv_udp_pool_open(&joined, &device.config, &device.port, &registry), 0);
	pthread_join(founder, NULL);
	sv_udp_pool_close(&pool);
	pool = joined;
	for (uint32_t row = 0; row < 256; row++) {
		struct sv_outgoing send = message(SV_OP_SEND_ONLY, 4, 0);

		send.packet.dest_qp = row << 16 | 1;
		post(send);
		expect_packets(pool.sockets[row % 255 ? (row - 1) % SV_UDP_ROWS + 1 : 0], row + 1);
	}
}

static void *close_soon(void *old)
{
	usleep(20000);
	sv_udp_pool_close(old);
	return NULL;
}

static void a_new_pool_waits_for_the_sockets_of_a_dying_one(void **state)
{
	struct sv_udp_pool old = pool;
	pthread_t dying;

	(void)state;
	close(old.listener);
	old.listener = -1;
	assert_int_equal(pthread_create(&dying, NULL, close_soon, &old), 0);
	assert_int_equal(sv_udp_pool_open(&pool, &device.config, &device.port, &registry), 0);
	pthread_join(dying, NULL);
	post(message(SV_OP_SEND_ONLY, 4, 0));
	expect_packets(pool.sockets[ROW], 1);
}

#define LINK_TEST(name) cmocka_unit_test_setup_teardown(name, open_link, close_link)

int main(void)
{
	const struct CMUnitTest tests[] = {
		LINK_TEST(nothing_is_sent_of_a_burst_that_cannot_be_read),
		LINK_TEST(a_burst_arrives_as_packets_at_every_mtu),
		LINK_TEST(consecutive_messages_and_a_closing_ack_share_a_train),
		LINK_TEST(packets_go_singly_once_the_kernel_refuses_a_train),
		LINK_TEST(the_ip_header_follows_the_route),
		LINK_TEST(the_ip_header_is_right_while_a_new_one_becomes_the_usual),
		LINK_TEST(a_cnp_is_as_a_nic_sends_it_and_all_else_has_migreq),
		LINK_TEST(a_mark_or_a_nearly_full_socket_is_congestion_to_senders_that_heed_ecn),
		LINK_TEST(a_payload_is_gathered_from_its_pieces),
		LINK_TEST(a_link_on_lo_sends_only_to_its_own_addresses),
		LINK_TEST(a_newcomer_keeps_the_steering_when_the_founder_leaves),
		LINK_TEST(a_new_pool_waits_for_the_sockets_of_a_dying_one),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
