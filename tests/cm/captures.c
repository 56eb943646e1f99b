/* The CM against the datagrams that Linux's own sent, byte for byte. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

#include "cm/cm.h"
#include "explain/counter.h"
#include "wire/capture.h"

enum {
	MAX_DATAGRAMS = 8,
	RPING_PORT = 7174,
	TCP_SPACE = 0x106,
	UDP_SPACE = 0x111,
	LINUX_EPOCH = 2,
};

struct exchange {
	size_t count;
	uint8_t datagrams[MAX_DATAGRAMS][SV_MAD_SIZE];
	struct sv_mad mads[MAX_DATAGRAMS];
	struct sv_cm_path to_server;
	struct sv_cm_path to_client;
};

/* One CM, which plays one side of a capture. */
static struct sv_cm cm;
static struct sv_timers timers;
static uint64_t counters[SV_COUNTER_COUNT];
static uint8_t last_sent[SV_MAD_SIZE];
static struct sv_connection *requested;
static enum sv_cm_verdict verdict;
static enum sv_cm_event_type last_event;

static void keep(struct sv_cm *sender, const struct sv_cm_path *path, const uint8_t *datagram)
{
	(void)sender;
	(void)path;
	memcpy(last_sent, datagram, SV_MAD_SIZE);
}

static enum sv_cm_verdict take(struct sv_connection *connection, const struct sv_mad *mad)
{
	(void)mad;
	connection->owner = &requested;
	requested = connection;
	return verdict;
}

static void note(struct sv_connection *connection, const struct sv_cm_event *event)
{
	(void)connection;
	last_event = event->type;
}

/* The CM's next connection will have this id. */
static void start_cm(uint32_t id, uint64_t guid)
{
	static const struct sv_cm_ops ops = { keep, take, note };

	sv_timers_init(&timers);
	cm = (struct sv_cm){ .ops = &ops,
			     .timers = &timers,
			     .counters = counters,
			     .guid = guid,
			     .last_id = id - 1,
			     .epoch = LINUX_EPOCH };
	sv_cm_init(&cm);
	verdict = SV_CM_TAKEN;
}

static struct exchange read_exchange(const char *name)
{
	struct capture *capture = capture_read(name);
	const struct sv_route *first = &capture->packets[0].route;
	struct exchange exchange = {
		.to_server.route = { .sgid = first->sgid, .dgid = first->dgid, .hop_limit = 64 },
		.to_client.route = { .sgid = first->dgid, .dgid = first->sgid, .hop_limit = 64 },
	};

	for (size_t i = 0; i < capture->count; i++) {
		const struct captured *captured = &capture->packets[i];
		struct sv_packet packet;
		const uint8_t *payload =
			sv_packet_decode(&packet, captured_bth(captured), captured->size);

		if (packet.dest_qp != SV_GSI_QPN)
			continue;
		assert_in_range(exchange.count, 0, MAX_DATAGRAMS - 1);
		assert_true(sv_mad_decode(&exchange.mads[exchange.count], payload, packet.length));
		memcpy(exchange.datagrams[exchange.count++], payload, SV_MAD_SIZE);
	}
	free(capture);
	return exchange;
}

static void add_ip_header(struct sv_mad *request, const struct sv_route *route, uint16_t port)
{
	sv_ip_header_encode(&(struct sv_ip_header){ route->sgid, route->dgid, port },
			    request->private_data);
}

static void every_datagram_encodes_back_to_its_bytes(void **state)
{
	static const char *const names[] = { "cm-rping.pcap", "cm-rping-ipv6.pcap",
					     "cm-reject-no-listener.pcap", "cm-sidr-udaddy.pcap" };
	size_t total = 0;

	(void)state;
	for (size_t i = 0; i < SV_COUNT_OF(names); i++) {
		const struct exchange exchange = read_exchange(names[i]);

		for (size_t j = 0; j < exchange.count; j++, total++) {
			uint8_t encoded[SV_MAD_SIZE];

			sv_mad_encode(&exchange.mads[j], encoded);
			assert_memory_equal(encoded, exchange.datagrams[j], SV_MAD_SIZE);
		}
	}
	assert_int_equal(total, 14);
}

static void an_ipv6_header_names_both_ends(void **state)
{
	const struct exchange rping = read_exchange("cm-rping-ipv6.pcap");
	struct sv_ip_header header;
	uint8_t encoded[SV_IP_HEADER_SIZE];

	(void)state;
	assert_true(sv_ip_header_decode(&header, rping.mads[0].private_data));
	assert_true(sv_gid_equal(&header.source, &rping.to_server.route.sgid));
	assert_true(sv_gid_equal(&header.destination, &rping.to_server.route.dgid));
	assert_int_equal(header.source_port, 0xb531);
	sv_ip_header_encode(&header, encoded);
	assert_memory_equal(encoded, rping.mads[0].private_data, sizeof(encoded));
}

static void we_send_what_linux_sent_as_the_client(void **state)
{
	struct exchange rping = read_exchange("cm-rping.pcap");
	struct sv_mad req = {
		.service_id = sv_service_id(TCP_SPACE, RPING_PORT),
		.qp_number = 0x1b,
		.psn = 0x4537f3,
		.pkey = SV_DEFAULT_PKEY,
		.responder_resources = 1,
		.initiator_depth = 1,
		.retry_count = 7,
		.rnr_retry_count = 7,
		.local_lid = 0xffff,
		.remote_lid = 0xffff,
		.mtu = IBV_MTU_1024,
		.ack_timeout = 17,
	};

	(void)state;
	start_cm(0x83040f93, 0x505461fffee86e12);
	rping.to_server.route.flow_label = 0x89263;
	add_ip_header(&req, &rping.to_server.route, 0xca03);

	struct sv_connection *connection =
		sv_cm_connect(&cm, &cm, &rping.to_server, IBV_QPT_RC, &req);

	assert_memory_equal(last_sent, rping.datagrams[0], SV_MAD_SIZE);
	sv_cm_receive(&cm, &rping.to_server, &rping.mads[1]);
	assert_int_equal(connection->terms.peer_qp_number, 0x1b);
	assert_true(sv_cm_confirm(connection));
	assert_memory_equal(last_sent, rping.datagrams[2], SV_MAD_SIZE);
	sv_cm_disconnect(connection);
	assert_memory_equal(last_sent, rping.datagrams[3], SV_MAD_SIZE);
	sv_cm_receive(&cm, &rping.to_server, &rping.mads[4]);
	assert_int_equal(last_event, SV_CM_EVENT_DISCONNECTED);
	sv_cm_destroy(&cm);
}

static void we_send_what_linux_sent_as_the_server(void **state)
{
	const struct exchange rping = read_exchange("cm-rping.pcap");
	struct sv_mad rep = { .qp_number = 0x1b,
			      .responder_resources = 1,
			      .initiator_depth = 1,
			      .rnr_retry_count = 7,
			      .ack_delay = 15 };

	(void)state;
	start_cm(0xa2e07dc3, 0x50546dfffe2ab9f4);
	sv_cm_receive(&cm, &rping.to_client, &rping.mads[0]);
	requested->terms.rq_psn = 0xec1a9a;
	assert_true(sv_cm_accept(requested, &rep));
	assert_memory_equal(last_sent, rping.datagrams[1], SV_MAD_SIZE);
	sv_cm_receive(&cm, &rping.to_client, &rping.mads[2]);
	assert_int_equal(last_event, SV_CM_EVENT_ESTABLISHED);
	sv_cm_receive(&cm, &rping.to_client, &rping.mads[3]);
	assert_int_equal(last_event, SV_CM_EVENT_DISCONNECTED);
	sv_cm_disconnect(requested);
	assert_memory_equal(last_sent, rping.datagrams[4], SV_MAD_SIZE);
	sv_cm_destroy(&cm);
}

static void a_side_sends_from_the_psn_that_its_peer_named(void **state)
{
	const struct exchange rping = read_exchange("cm-rping.pcap");
	struct capture *capture = capture_read("cm-rping.pcap");
	const struct captured *first_send = &capture->packets[3];
	struct sv_packet packet;

	(void)state;
	start_cm(rping.mads[0].local_id, 0);

	struct sv_mad req = rping.mads[0];
	struct sv_connection *connection =
		sv_cm_connect(&cm, &cm, &rping.to_server, IBV_QPT_RC, &req);

	sv_cm_receive(&cm, &rping.to_server, &rping.mads[1]);
	assert_non_null(sv_packet_decode(&packet, captured_bth(first_send), first_send->size));
	assert_true(sv_gid_equal(&first_send->route.sgid, &rping.to_server.route.sgid));
	assert_int_equal(connection->terms.sq_psn, packet.psn);
	sv_cm_destroy(&cm);
	free(capture);
}

static void we_reject_as_linux_did_with_no_listener(void **state)
{
	const struct exchange rejected = read_exchange("cm-reject-no-listener.pcap");

	(void)state;
	start_cm(7, 0);
	verdict = SV_CM_NO_LISTENER;
	sv_cm_receive(&cm, &rejected.to_client, &rejected.mads[0]);
	assert_memory_equal(last_sent, rejected.datagrams[1], SV_MAD_SIZE);
	assert_int_equal(cm.connections.count, 0);
	sv_cm_destroy(&cm);
}

static void we_ask_for_and_give_a_ud_service_as_linux_did(void **state)
{
	const struct exchange udaddy = read_exchange("cm-sidr-udaddy.pcap");
	struct sv_mad request = { .service_id = sv_service_id(UDP_SPACE, RPING_PORT),
				  .pkey = SV_DEFAULT_PKEY };

	(void)state;
	start_cm(0x80040f93, 0);
	add_ip_header(&request, &udaddy.to_server.route, 0x89d8);
	sv_cm_connect(&cm, &cm, &udaddy.to_server, IBV_QPT_UD, &request);
	assert_memory_equal(last_sent, udaddy.datagrams[0], SV_MAD_SIZE);
	sv_cm_receive(&cm, &udaddy.to_client, &udaddy.mads[0]);
	assert_true(
		sv_cm_accept(requested, &(struct sv_mad){ .qp_number = 0x1d, .qkey = 0x01234567 }));
	assert_memory_equal(last_sent, udaddy.datagrams[1], SV_MAD_SIZE);
	sv_cm_destroy(&cm);
}

static void a_request_for_what_we_lack_is_rejected_with_the_reason(void **state)
{
	const struct exchange rping = read_exchange("cm-rping.pcap");
	struct sv_mad req = rping.mads[0];
	struct sv_mad rej;

	(void)state;
	start_cm(7, 0);
	req.mtu = 6;
	sv_cm_receive(&cm, &rping.to_client, &req);
	assert_true(sv_mad_decode(&rej, last_sent, SV_MAD_SIZE));
	assert_int_equal(rej.status, SV_REJECT_INVALID_MTU);
	req = rping.mads[0];
	req.transport = 2;
	sv_cm_receive(&cm, &rping.to_client, &req);
	assert_true(sv_mad_decode(&rej, last_sent, SV_MAD_SIZE));
	assert_int_equal(rej.status, SV_REJECT_INVALID_TRANSPORT);
	sv_cm_destroy(&cm);
}

static void only_the_peer_can_end_a_connection(void **state)
{
	const struct exchange rping = read_exchange("cm-rping.pcap");
	struct sv_cm_path stranger = rping.to_client;

	(void)state;
	start_cm(rping.mads[1].local_id, 0);
	sv_cm_receive(&cm, &rping.to_client, &rping.mads[0]);
	sv_cm_accept(requested, &(struct sv_mad){ 0 });
	sv_cm_receive(&cm, &rping.to_client, &rping.mads[2]);
	stranger.route.dgid.raw[15] ^= 0x80;
	sv_cm_receive(&cm, &stranger, &rping.mads[3]);
	assert_int_equal(requested->state, SV_CM_ESTABLISHED);
	sv_cm_destroy(&cm);
}

static void other_management_datagrams_do_not_decode(void **state)
{
	const struct exchange rping = read_exchange("cm-rping.pcap");
	static const size_t offsets[] = { 0, 1, 2, 3, 16, 17 };
	struct sv_mad mad;

	(void)state;
	assert_false(sv_mad_decode(&mad, rping.datagrams[0], SV_MAD_SIZE - 1));
	for (size_t i = 0; i < SV_COUNT_OF(offsets); i++) {
		uint8_t changed[SV_MAD_SIZE];

		memcpy(changed, rping.datagrams[0], sizeof(changed));
		changed[offsets[i]] ^= 0x10;
		assert_false(sv_mad_decode(&mad, changed, sizeof(changed)));
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_datagram_encodes_back_to_its_bytes),
		cmocka_unit_test(an_ipv6_header_names_both_ends),
		cmocka_unit_test(we_send_what_linux_sent_as_the_client),
		cmocka_unit_test(we_send_what_linux_sent_as_the_server),
		cmocka_unit_test(a_side_sends_from_the_psn_that_its_peer_named),
		cmocka_unit_test(we_reject_as_linux_did_with_no_listener),
		cmocka_unit_test(we_ask_for_and_give_a_ud_service_as_linux_did),
		cmocka_unit_test(a_request_for_what_we_lack_is_rejected_with_the_reason),
		cmocka_unit_test(only_the_peer_can_end_a_connection),
		cmocka_unit_test(other_management_datagrams_do_not_decode),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
