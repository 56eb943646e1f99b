/*
 * What the device takes from a sender that behaves as a NIC does: single packets with no UDP
 * checksum, at a set rate, with no window, going back after a NAK or a timeout. The receiver has
 * the socket buffer that Linux ships. With `ecn`, the sender halves its rate for a CNP, as DCQCN
 * does.
 *
 * usage: windowless GIGABITS plain|ecn      on a device with the address 127.0.0.2
 */
#include <netinet/udp.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "connection.h"
#include "link/udp_socket.h"
#include "measure.h"
#include "packet/icrc.h"

#define DURATION SV_SECOND
#define ACK_TIMEOUT (16 * SV_MILLISECOND)
#define RATE_PERIOD (300 * SV_MICROSECOND)

enum {
	STOCK_BUFFER = 212992,
	BATCH = 16,
	ACK_INTERVAL = 16,
	MOST_DESCRIPTORS = 4096,
	SENDER_QP = 0x42,
};

static struct sv_route route;
static struct sv_packet write_packet;
static int sender;

static struct flow {
	uint64_t acknowledged;
	uint64_t next;
	uint64_t sent;
	uint64_t heard_at;
	double rate; /* Packets in a nanosecond. */
	uint64_t rate_set_at;
} flow;

static void shrink_buffers(void)
{
	for (int fd = 0; fd < MOST_DESCRIPTORS; fd++)
		sv_udp_set_option(fd, SOL_SOCKET, SO_RCVBUF, STOCK_BUFFER);
}

static void set_up(bool ecn)
{
	static uint8_t target[SV_MAX_MTU];
	struct node node;

	node_open(&node);
	route.dgid = route.sgid = node.gid;
	route.sgid.raw[15]++;

	struct ibv_mr *mr = ibv_reg_mr(node.pd, target, sizeof(target), NODE_ACCESS);
	struct ibv_qp *qp = node_create_qp(&node, 1);
	union sv_udp_address own = sv_udp_address_of(&route.sgid, SV_ROCE_PORT, 0);

	REQUIRE(mr);
	node.gid = route.sgid;
	node.mtu = IBV_MTU_4096;
	node_connect_qp(&node, qp, SENDER_QP);
	shrink_buffers();
	write_packet = (struct sv_packet){ SV_OP_WRITE_ONLY,	   .pkey = SV_DEFAULT_PKEY,
					   .dest_qp = qp->qp_num,  .length = sizeof(target),
					   .rkey = mr->rkey,	   .dma_length = sizeof(target),
					   .va = (uintptr_t)target };
	sender = socket(AF_INET, SOCK_DGRAM | SOCK_NONBLOCK, 0);
	REQUIRE(bind(sender, &own.any, sv_udp_address_size(&own)) == 0 &&
		sv_udp_set_option(sender, SOL_SOCKET, SO_NO_CHECK, 1) &&
		sv_udp_set_option(sender, SOL_IP, IP_TOS, ecn ? SV_ECN_CAPABLE : 0));
}

static void send_batch(void)
{
	static uint8_t datagrams[BATCH][SV_MAX_HEADER_SIZE + SV_MAX_MTU + SV_ICRC_SIZE];
	union sv_udp_address to = sv_udp_address_of(&route.dgid, SV_ROCE_PORT, 0);
	struct mmsghdr messages[BATCH];
	struct iovec bodies[BATCH];

	for (int i = 0; i < BATCH; i++) {
		write_packet.psn = flow.next++ & SV_PSN_MASK;
		write_packet.flags = flow.next % ACK_INTERVAL ? 0 : SV_PACKET_ACK_REQUEST;
		bodies[i] = (struct iovec){ datagrams[i], sv_packet_wire_size(&write_packet) };
		sv_packet_write_headers(&write_packet, datagrams[i]);
		sv_icrc_seal(
			&(struct sv_envelope){ &route, SV_ROCE_PORT, (uint16_t)(flow.sent + i) },
			datagrams[i], bodies[i].iov_len - SV_ICRC_SIZE);
		messages[i].msg_hdr = (struct msghdr){ &to, sv_udp_address_size(&to), &bodies[i],
						       .msg_iovlen = 1 };
	}
	REQUIRE(sendmmsg(sender, messages, BATCH, 0) == BATCH);
	flow.sent += BATCH;
}

static void take_answer(const struct sv_packet *answer, uint64_t now)
{
	if (answer->opcode == SV_OP_CNP) {
		if (now - flow.rate_set_at > RATE_PERIOD / 4) {
			flow.rate /= 2;
			flow.rate_set_at = now;
		}
		return;
	}

	bool is_nak = answer->syndrome == SV_SYNDROME_SEQUENCE;

	REQUIRE(is_nak || answer->syndrome == SV_SYNDROME_ACK);
	flow.acknowledged += sv_psn_span((uint32_t)flow.acknowledged, answer->psn + !is_nak);
	flow.heard_at = now;
	if (is_nak || flow.next < flow.acknowledged)
		flow.next = flow.acknowledged;
}

int main(int argc, char **argv)
{
	REQUIRE(argc == 3);

	double line_rate = (double)parse_count(argv[1]) / 8 / SV_MAX_MTU;

	set_up(strcmp(argv[2], "ecn") == 0);

	uint64_t start = now_ns();
	uint64_t due = start;

	flow = (struct flow){ .heard_at = start, .rate = line_rate };
	for (uint64_t now = start; now < start + DURATION; now = now_ns()) {
		uint8_t bytes[SV_MAX_HEADER_SIZE];
		struct sv_packet answer;

		for (ssize_t size; (size = recv(sender, bytes, sizeof(bytes), 0)) > 0;) {
			REQUIRE(sv_packet_decode(&answer, bytes, (size_t)size - SV_ICRC_SIZE));
			take_answer(&answer, now);
		}
		if (now - flow.heard_at > ACK_TIMEOUT) {
			flow.next = flow.acknowledged;
			flow.heard_at = now;
		}
		if (now - flow.rate_set_at > RATE_PERIOD) {
			flow.rate = SV_MIN(flow.rate + line_rate / 16, line_rate);
			flow.rate_set_at = now;
		}
		if (now >= due) {
			send_batch();
			due = now + (uint64_t)(BATCH / SV_MAX(flow.rate, line_rate / 64));
		}
	}
	report("gigabits_per_second", (double)flow.acknowledged * 8 * SV_MAX_MTU / DURATION);
	report("offered_gigabits_per_second", (double)flow.sent * 8 * SV_MAX_MTU / DURATION);
	report("repeated_percent", 100 - 100.0 * (double)flow.acknowledged / (double)flow.sent);
	return EXIT_SUCCESS;
}
