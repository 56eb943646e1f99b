/*
 * What the device does with packets that no correct peer sends. The peer here is a plain socket on
 * lo, in a namespace of the test's own.
 */
#include <netinet/udp.h>
#include <stdlib.h>
#include <unistd.h>

#include "link/udp_socket.h"
#include "net/hosts.h"
#include "packet/icrc.h"

#define DEVICE "127.0.0.2"
#define PEER "127.0.0.3"
#define STRANGER "127.0.0.4"
#define PEER_QP 0x42
#define FIRST_PSN 0x100
#define SIZE 64
#define PAINT 0x5a

struct mock {
	int fd;
	struct sv_route route;
};

struct datagram {
	size_t size;
	uint8_t bytes[2 * SV_MAX_MTU];
};

static struct mock open_mock(const char *address)
{
	struct mock mock = {
		.fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0),
		.route = { .sgid = gid_from_text(address), .dgid = gid_from_text(DEVICE) },
	};
	union sv_udp_address own = sv_udp_address_of(&mock.route.sgid, SV_ROCE_PORT, 0);

	assert_int_equal(bind(mock.fd, &own.any, sv_udp_address_size(&own)), 0);
	return mock;
}

static void connect_to_mock(struct side *side)
{
	setenv("SOFTVERBS_ADDR", DEVICE, 1);
	side_open(side, NULL);
	side->remote = (struct address){ gid_from_text(PEER), .qp_num = PEER_QP, .psn = FIRST_PSN };

	struct ibv_qp_attr attr = side_attr(side);

	qp_advance(side->qp, &attr, IBV_QPS_RTS);
}

static struct mock set_up(struct side *side)
{
	become_lone_host();
	connect_to_mock(side);
	return open_mock(PEER);
}

static struct sv_packet write_to(const struct address *target, uint32_t psn)
{
	return (struct sv_packet){
		.opcode = SV_OP_WRITE_ONLY,
		.flags = SV_PACKET_ACK_REQUEST,
		.pkey = SV_DEFAULT_PKEY,
		.dest_qp = target->qp_num,
		.psn = psn,
		.va = target->buffer,
		.rkey = target->rkey,
		.dma_length = SIZE,
		.length = SIZE,
	};
}

static void seal(const struct mock *mock, struct datagram *datagram)
{
	sv_icrc_seal(&(struct sv_envelope){ &mock->route, SV_ROCE_PORT, 0x1234 }, datagram->bytes,
		     datagram->size - SV_ICRC_SIZE);
}

static struct datagram encode(const struct mock *mock, struct sv_packet packet)
{
	struct datagram datagram = { .size = sv_packet_wire_size(&packet) };

	memset(datagram.bytes + sv_packet_write_headers(&packet, datagram.bytes), PAINT,
	       packet.length);
	seal(mock, &datagram);
	return datagram;
}

static void transmit(const struct mock *mock, const struct datagram *datagram)
{
	union sv_udp_address to = sv_udp_address_of(&mock->route.dgid, SV_ROCE_PORT, 0);

	assert_int_equal(sendto(mock->fd, datagram->bytes, datagram->size, 0, &to.any,
				sv_udp_address_size(&to)),
			 datagram->size);
}

static void send_packet(const struct mock *mock, struct sv_packet packet)
{
	struct datagram datagram = encode(mock, packet);

	transmit(mock, &datagram);
}

static void expect_answer(const struct mock *mock, uint8_t syndrome, uint32_t psn)
{
	uint8_t bytes[SV_MAX_HEADER_SIZE];
	struct sv_packet answer;

	assert_true(becomes_readable(mock->fd, PATIENCE_MS));
	assert_non_null(sv_packet_decode(&answer, bytes,
					 recv(mock->fd, bytes, sizeof(bytes), 0) - SV_ICRC_SIZE));
	assert_int_equal(answer.opcode, SV_OP_ACK);
	assert_int_equal(answer.dest_qp, PEER_QP);
	assert_int_equal(answer.syndrome, syndrome);
	assert_int_equal(answer.psn, psn);
}

/* Nothing was written or answered, and the QP still takes the packet that it was waiting for. */
static void expect_dropped(const struct side *side, const struct mock *mock, const char *name,
			   uint64_t count)
{
	eventually(counter(name) == count);
	expect_filled(side->buffer, side->options.size, 0);
	send_packet(mock, write_to(&side->local, FIRST_PSN));
	expect_answer(mock, SV_SYNDROME_ACK, FIRST_PSN);
	expect_filled(side->buffer, SIZE, PAINT);
}

static void a_packet_cut_short_anywhere_is_dropped(void)
{
	struct side side;
	struct mock mock = set_up(&side);
	struct datagram datagram = encode(&mock, write_to(&side.local, FIRST_PSN));
	uint64_t sent = datagram.size;

	while (datagram.size--)
		transmit(&mock, &datagram);
	eventually(counter("malformed_pkts") + counter("rx_icrc_errors") == sent);
	expect_dropped(&side, &mock, "udp_rcvd_pkts", sent);
}

static void a_corrupt_packet_is_dropped(void)
{
	struct side side;
	struct mock mock = set_up(&side);
	struct datagram datagram = encode(&mock, write_to(&side.local, FIRST_PSN));

	datagram.bytes[40] ^= 0x10;
	transmit(&mock, &datagram);
	expect_dropped(&side, &mock, "rx_icrc_errors", 1);
	expect_log("from " PEER " to " DEVICE ": its ICRC is wrong");
}

static void nonsense_with_a_right_icrc_is_dropped(void)
{
	static const struct {
		size_t offset;
		uint8_t value;
	} changes[] = {
		{ 0, 0x18 },	    /* A reserved opcode. */
		{ 0, SV_OP_STRAY }, /* One that only this host's processes may send. */
		{ 0, SV_OP_ACK },   /* With a payload. */
		{ 1, 0x01 },	    /* Another version of the transport. */
	};
	struct side side;
	struct mock mock = set_up(&side);
	struct sv_packet huge = write_to(&side.local, FIRST_PSN);

	for (size_t i = 0; i < COUNT_OF(changes); i++) {
		struct datagram datagram = encode(&mock, write_to(&side.local, FIRST_PSN));

		datagram.bytes[changes[i].offset] = changes[i].value;
		seal(&mock, &datagram);
		transmit(&mock, &datagram);
	}
	huge.length = huge.dma_length = SV_MAX_MTU + 4;
	send_packet(&mock, huge);
	expect_dropped(&side, &mock, "malformed_pkts", COUNT_OF(changes) + 1);
}

static void a_packet_for_no_qp_is_dropped(void)
{
	struct side side;
	struct mock mock = set_up(&side);
	const uint32_t numbers[] = { side.local.qp_num ^ 1, 0, 0x000002, 0xff0002, 0xffffff };

	for (size_t i = 0; i < COUNT_OF(numbers); i++) {
		struct sv_packet packet = write_to(&side.local, FIRST_PSN);

		packet.dest_qp = numbers[i];
		send_packet(&mock, packet);
	}
	expect_dropped(&side, &mock, "misaddressed_pkts", COUNT_OF(numbers));
}

static void a_packet_of_another_service_is_dropped(void)
{
	struct side side;
	struct mock mock = set_up(&side);
	struct sv_packet packet = write_to(&side.local, FIRST_PSN);

	packet.opcode |= SV_SERVICE_UC;
	send_packet(&mock, packet);
	expect_dropped(&side, &mock, "misaddressed_pkts", 1);
}

static void a_packet_of_another_partition_is_dropped(void)
{
	struct side side;
	struct mock mock = set_up(&side);
	struct sv_packet packet = write_to(&side.local, FIRST_PSN);

	packet.pkey = 0x8001;
	send_packet(&mock, packet);
	expect_dropped(&side, &mock, "bad_pkey_pkts", 1);
}

static void a_connected_qp_hears_only_its_peers_address(void)
{
	struct side side;
	struct mock mock = set_up(&side);
	struct mock stranger = open_mock(STRANGER);

	send_packet(&stranger, write_to(&side.local, FIRST_PSN));
	expect_dropped(&side, &mock, "misaddressed_pkts", 1);
}

static void a_packet_from_the_future_gets_one_nak(void)
{
	struct side side;
	struct mock mock = set_up(&side);

	send_packet(&mock, write_to(&side.local, FIRST_PSN + 5));
	expect_answer(&mock, SV_SYNDROME_SEQUENCE, FIRST_PSN);
	eventually(counter("out_of_sequence") > 0);
	send_packet(&mock, write_to(&side.local, FIRST_PSN + 6));
	expect_dropped(&side, &mock, "udp_rcvd_pkts", 2);
}

static void a_stale_request_is_acknowledged_but_not_executed(void)
{
	struct side side;
	struct mock mock = set_up(&side);

	send_packet(&mock, write_to(&side.local, FIRST_PSN - 1));
	expect_answer(&mock, SV_SYNDROME_ACK, FIRST_PSN - 1);
	expect_dropped(&side, &mock, "duplicate_request", 1);
}

static void a_response_to_nothing_is_dropped(void)
{
	struct side side;
	struct mock mock = set_up(&side);
	struct sv_packet packet = write_to(&side.local, side.local.psn);

	packet.opcode = SV_OP_READ_RESPONSE_ONLY;
	packet.syndrome = SV_SYNDROME_ACK;
	send_packet(&mock, packet);
	expect_dropped(&side, &mock, "stale_response", 1);
}

static void a_write_longer_than_it_says_is_refused(void)
{
	struct side side;
	struct mock mock = set_up(&side);
	struct sv_packet packet = write_to(&side.local, FIRST_PSN);

	packet.dma_length = SIZE / 2;
	send_packet(&mock, packet);
	expect_answer(&mock, SV_SYNDROME_INVALID_REQUEST, FIRST_PSN);
	expect_filled(side.buffer, side.options.size, 0);
}

/* The kernel steers a train by its first packet. */
static void a_packet_in_another_process_train_is_forwarded(int rank)
{
	struct side side;
	struct address other;

	connect_to_mock(&side);
	peer_exchange(peer_other(), &side.local, &other, sizeof(other));
	if (rank == 0) {
		struct mock mock = open_mock(PEER);
		struct datagram train = encode(&mock, write_to(&side.local, FIRST_PSN));
		struct datagram second = encode(&mock, write_to(&other, FIRST_PSN));

		memcpy(train.bytes + train.size, second.bytes, second.size);
		train.size += second.size;
		assert_true(sv_udp_set_option(mock.fd, SOL_UDP, UDP_SEGMENT, (int)second.size));
		transmit(&mock, &train);
		expect_answer(&mock, SV_SYNDROME_ACK, FIRST_PSN);
		expect_answer(&mock, SV_SYNDROME_ACK, FIRST_PSN);
		assert_int_equal(counter("udp_forwarded_pkts"), 1);
	}
	barrier();
	expect_filled(side.buffer, SIZE, PAINT);
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		SOLO(a_packet_cut_short_anywhere_is_dropped),
		SOLO(a_corrupt_packet_is_dropped),
		SOLO(nonsense_with_a_right_icrc_is_dropped),
		SOLO(a_packet_for_no_qp_is_dropped),
		SOLO(a_packet_of_another_service_is_dropped),
		SOLO(a_packet_of_another_partition_is_dropped),
		SOLO(a_connected_qp_hears_only_its_peers_address),
		SOLO(a_packet_from_the_future_gets_one_nak),
		SOLO(a_stale_request_is_acknowledged_but_not_executed),
		SOLO(a_response_to_nothing_is_dropped),
		SOLO(a_write_longer_than_it_says_is_refused),
		SCENARIO(a_packet_in_another_process_train_is_forwarded, 2),
	};

	return RUN_SCENARIOS(scenarios, argc, argv);
}
