/* UD: the header before the payload, address handles, Q_Keys, size limits and multicast. */
#include <arpa/inet.h>
#include <netinet/ip.h>
#include <string.h>

#include "support/pair.h"

#define MULTICAST_QPN 0xffffff

static const struct side_options datagram = { .type = IBV_QPT_UD };
static const union ibv_gid group = { .raw = { [10] = 0xff, 0xff, 239, 1, 2, 3 } };

static uint16_t ones_complement_sum(const struct iphdr *header)
{
	uint16_t words[sizeof(*header) / 2];
	uint32_t sum = 0;

	memcpy(words, header, sizeof(words));
	for (size_t i = 0; i < COUNT_OF(words); i++)
		sum += words[i];
	while (sum >> 16)
		sum = (sum & 0xffff) + (sum >> 16);
	return (uint16_t)sum;
}

static void a_true_ipv4_header_precedes_the_payload(int rank)
{
	/* IP, UDP, BTH, DETH, the payload and the ICRC. */
	const uint16_t packet_length = 20 + 8 + 12 + 8 + 100 + 4;
	struct side side;
	struct ibv_qp_attr attr = pair_prepare(&side, &datagram);
	struct iphdr header;
	struct ibv_wc wc;

	attr.ah_attr.grh.traffic_class = 0x28;
	attr.ah_attr.grh.hop_limit = 33;
	pair_connect(&side, &attr);
	post_recv(&side, 1, 0, 200);
	barrier();
	if (rank == REQUESTER) {
		post_send(&side, IBV_WR_SEND, 2, 1024, 100);
		return;
	}
	wc = expect_success(side.recv_cq, 1);
	assert_int_equal(wc.src_qp, side.remote.qp_num);
	assert_int_equal(wc.pkey_index, 0);
	/* As Mellanox NICs mark RoCEv2 over IPv4. UCX depends on it. */
	assert_int_equal(wc.sl, 2);
	memcpy(&header, side.buffer + GRH_SIZE - sizeof(header), sizeof(header));
	assert_int_equal(header.version, 4);
	assert_int_equal(header.ihl, 5);
	assert_int_equal(header.tos, 0x28);
	assert_int_equal(header.ttl, 33);
	assert_int_equal(header.protocol, IPPROTO_UDP);
	assert_int_equal(ntohs(header.tot_len), packet_length);
	assert_memory_equal(&header.saddr, side.remote.gid.raw + 12, 4);
	assert_memory_equal(&header.daddr, side.local.gid.raw + 12, 4);
	assert_int_equal(ones_complement_sum(&header), 0xffff);
}

static int ipv6_loopback_index(void)
{
	struct ibv_context *context = open_device();
	union ibv_gid gid;

	for (int index = 0; !ibv_query_gid(context, 1, index, &gid); index++)
		if (!memcmp(&gid, &in6addr_loopback, sizeof(gid)))
			return index;
	peer_skip("lo has no IPv6 address");
}

static void an_ipv6_header_precedes_the_payload(int rank)
{
	const struct side_options options = { .type = IBV_QPT_UD,
					      .gid_index = ipv6_loopback_index() };
	struct ibv_grh header;
	struct side side;

	side_open_connected(&side, &options);
	expect_send_works(&side, 100);
	if (rank == REQUESTER)
		return;
	memcpy(&header, side.buffer, sizeof(header));
	assert_int_equal(ntohl(header.version_tclass_flow) >> 28, 6);
	assert_int_equal(ntohs(header.paylen), 8 + 12 + 8 + 100 + 4);
	assert_int_equal(header.next_hdr, IPPROTO_UDP);
	assert_int_equal(header.hop_limit, 64);
	assert_memory_equal(&header.sgid, &side.remote.gid, sizeof(header.sgid));
	assert_memory_equal(&header.dgid, &side.local.gid, sizeof(header.dgid));
}

static void a_server_answers_strangers_from_their_completions(int rank)
{
	struct side side;

	side_open_looped(&side, &datagram);
	for (uint64_t id = 1; id < (uint64_t)peer_count(); id++)
		post_recv(&side, id, id * 1024, 1024);
	if (rank != 0) {
		peer_receive(0, &side.remote, sizeof(side.remote));
		store_word(side.buffer, (uint64_t)rank);
		post_send(&side, IBV_WR_SEND, 1, 0, 8);
		assert_int_equal(expect_success(side.recv_cq, 1).src_qp, side.remote.qp_num);
		assert_int_equal(load_word(side.buffer + 1024 + GRH_SIZE), rank);
		return;
	}
	for (int client = 1; client < peer_count(); client++)
		peer_send(client, &side.local, sizeof(side.local));
	for (uint64_t id = 1; id < (uint64_t)peer_count(); id++) {
		struct ibv_wc wc = expect_success(side.recv_cq, id);
		void *header = side.buffer + id * 1024;

		side.ah = must(ibv_create_ah_from_wc(side.pd, &wc, header, 1));
		side.remote.qp_num = wc.src_qp;
		post_send(&side, IBV_WR_SEND, id, id * 1024 + GRH_SIZE, 8);
		expect_success(side.send_cq, id);
		expect_ok(ibv_destroy_ah(side.ah));
	}
}

static void send_with_qkey(const struct side *side, uint32_t qkey, uint32_t length)
{
	struct ibv_sge sge = side_sge(side, 0, length);
	struct ibv_send_wr wr = side_wr(side, IBV_WR_SEND, 1, &sge, 0);

	wr.wr.ud.remote_qkey = qkey;
	post_wr(side, &wr);
	expect_success(side->send_cq, 1);
}

static void a_wrong_qkey_is_dropped_and_counted(int rank)
{
	struct ibv_port_attr port;
	struct side side;

	side_open_connected(&side, &datagram);
	post_recv(&side, 1, 1024, 1024);
	barrier();
	if (rank == REQUESTER) {
		send_with_qkey(&side, SIDE_QKEY + 1, 10);
		/* The top bit stands for the sending QP's own Q_Key. */
		send_with_qkey(&side, 0x80000000, 20);
		return;
	}
	assert_int_equal(expect_success(side.recv_cq, 1).byte_len, GRH_SIZE + 20);
	expect_ok(ibv_query_port(side.context, 1, &port));
	assert_int_equal(port.qkey_viol_cntr, 1);
}

static void datagrams_to_nobody_still_complete(int rank)
{
	struct side side;
	uint32_t right;

	side_open_connected(&side, &datagram);
	right = side.remote.qp_num;
	if (rank == REQUESTER) {
		side.remote.qp_num = right ^ 0x4000;
		send_with_qkey(&side, SIDE_QKEY, 8);
		side.remote.qp_num = right ^ 0x010000;
		send_with_qkey(&side, SIDE_QKEY, 8);
		side.remote.qp_num = right;
	}
	expect_send_works(&side, 100);
}

static void a_datagram_beyond_the_mtu_is_not_sent(void)
{
	struct ibv_send_wr *bad;
	struct ibv_send_wr wr;
	struct ibv_sge sge;
	struct side side;
	int error;

	side_open_looped(&side, &datagram);
	post_recv(&side, 1, 8192, 8192);
	sge = side_sge(&side, 0, 4097);
	wr = side_wr(&side, IBV_WR_SEND, 2, &sge, 0);

	error = ibv_post_send(side.qp, &wr, &bad);

	if (error)
		expect_errno(error, EINVAL);
	else
		expect_wc(side.send_cq, 2, IBV_WC_LOC_LEN_ERR);
	expect_no_wc(side.recv_cq);
}

static void expect_oversized_dropped(int rank, const struct side_options *options)
{
	uint32_t header = options->type == IBV_QPT_UD ? GRH_SIZE : 0;
	struct side side;

	side_open_connected(&side, options);
	fill_pattern(side.buffer + 8192, 4096, 1);
	if (rank == RESPONDER)
		post_recv(&side, 1, 0, header + 2999);
	barrier();
	if (rank == REQUESTER) {
		for (uint32_t length = 3000; length >= 2999; length--) {
			post_send(&side, IBV_WR_SEND, 2, 8192, length);
			expect_success(side.send_cq, 2);
		}
		return;
	}
	assert_int_equal(expect_success(side.recv_cq, 1).byte_len, header + 2999);
	expect_pattern(side.buffer + header, 2999, 1);
	expect_filled(side.buffer + header + 2999, 8, 0);
	expect_log("[receive-too-small]");
	expect_state(side.qp, IBV_QPS_RTS);
	expect_no_event(side.context);
}

/* In these two, the parameter is the QP's type. */
static void an_oversized_message_costs_neither_the_receive_nor_the_qp(int rank)
{
	expect_oversized_dropped(rank, &(struct side_options){ .type = scenario_param() });
}

static void an_oversized_message_takes_nothing_of_an_srq(int rank)
{
	expect_oversized_dropped(rank,
				 &(struct side_options){ .type = scenario_param(), .srq = true });
}

static void an_address_handle_needs_a_global_route(void)
{
	struct ibv_ah_attr good, wrong;
	struct side side;

	side_open_looped(&side, &datagram);
	good = side_attr(&side).ah_attr;

	wrong = good;
	wrong.is_global = 0;
	expect_refused(ibv_create_ah(side.pd, &wrong), EINVAL);
	expect_log("is_global");
	wrong = good;
	wrong.port_num = 2;
	expect_refused(ibv_create_ah(side.pd, &wrong), EINVAL);
	wrong = good;
	wrong.grh.sgid_index = 255;
	assert_null(ibv_create_ah(side.pd, &wrong));
}

static void aim_at_group(struct side *side)
{
	struct ibv_ah_attr attr = side_attr(side).ah_attr;

	attr.grh.dgid = group;
	side->ah = must(ibv_create_ah(side->pd, &attr));
	side->remote.qp_num = MULTICAST_QPN;
}

static void multicast_reaches_each_member_once(int rank)
{
	struct side side;

	side_open_looped(&side, &datagram);
	aim_at_group(&side);
	for (uint64_t id = 1; id <= 4; id++)
		post_recv(&side, id, 1024, 1024);
	/* The sender is a member too; the last peer is not. Attaching twice changes nothing. */
	for (int i = 0; rank != 3 && i <= rank; i++)
		expect_ok(ibv_attach_mcast(side.qp, &group, 0));
	fill_pattern(side.buffer, 100, 1);

	for (uint64_t round = 1; round <= 2; round++) {
		bool member = rank != 3 && !(rank == 2 && round == 2);

		barrier();
		if (rank == 0)
			send_with_qkey(&side, SIDE_QKEY, 100);
		if (member) {
			expect_success(side.recv_cq, round);
			expect_pattern(side.buffer + 1024 + GRH_SIZE, 100, 1);
			assert_memory_equal(side.buffer + 1024 + GRH_SIZE - 4, group.raw + 12, 4);
		}
		barrier();
		expect_no_wc(side.recv_cq);
		if (rank == 2 && round == 1)
			expect_ok(ibv_detach_mcast(side.qp, &group, 0));
	}
}

static void multicast_reaches_every_member_in_one_process(void)
{
	struct ibv_qp_attr attr;
	struct side side, other;
	uint32_t first;

	side_open_looped(&side, &datagram);
	attr = side_attr(&side);
	other = side_sibling(&side);
	qp_advance(other.qp, &attr, IBV_QPS_RTR);
	aim_at_group(&side);
	post_recv(&side, 1, 1024, 1024);
	post_recv(&other, 1, 2048, 1024);
	expect_ok(ibv_attach_mcast(side.qp, &group, 0));
	expect_ok(ibv_attach_mcast(other.qp, &group, 0));

	send_with_qkey(&side, SIDE_QKEY, 8);

	first = expect_success(side.recv_cq, 1).qp_num;
	assert_int_not_equal(expect_success(side.recv_cq, 1).qp_num, first);
}

static void multicast_membership_is_checked(void)
{
	struct side side, connected;

	side_open_looped(&side, &datagram);
	side_open_looped(&connected, NULL);

	expect_errno(ibv_attach_mcast(connected.qp, &group, 0), EINVAL);
	expect_errno(ibv_attach_mcast(side.qp, &side.local.gid, 0), EINVAL);
	expect_errno(ibv_detach_mcast(side.qp, &group, 0), EINVAL);
	expect_ok(ibv_attach_mcast(side.qp, &group, 0));
	expect_errno(ibv_destroy_qp(side.qp), EBUSY);
	expect_ok(ibv_detach_mcast(side.qp, &group, 0));
	side_close(&side);
}

/* Small datagrams still fit a ring for which a stream's large bursts wait. */
static void multicast_behind_a_stream_reaches_each_member_at_most_once(int rank)
{
	enum {
		STREAMED = 1,
		OTHER = 2,
		ROUNDS = 4,
		SIZE = 8 << 20
	};
	struct side side, stream;

	side_open_looped(&side, &datagram);
	aim_at_group(&side);
	for (uint64_t id = 0; id < 2 * ROUNDS; id++)
		post_recv(&side, id, 1024, 1024);
	if (rank != OTHER) {
		side_open(&stream, &(struct side_options){ .size = SIZE });
		side_connect(&stream, STREAMED - rank);
	}
	expect_ok(ibv_attach_mcast(side.qp, &group, 0));
	barrier();
	if (!rank) {
		peer_stop(STREAMED);
		post_send(&stream, IBV_WR_RDMA_WRITE, 1, 0, SIZE);
		for (uint32_t length = 0; length < ROUNDS; length++)
			send_with_qkey(&side, SIDE_QKEY, length);
		peer_continue(STREAMED);
		expect_success(stream.send_cq, 1);
		send_with_qkey(&side, SIDE_QKEY, ROUNDS);
	}
	barrier();
	/* Only the member that was stopped may have missed some. */
	for (uint32_t next = 0; next <= ROUNDS; next++) {
		uint32_t length = next_wc(side.recv_cq).byte_len - GRH_SIZE;

		assert_in_range(length, next, rank == STREAMED ? ROUNDS : next);
		next = length;
	}
	expect_no_wc(side.recv_cq);
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		SCENARIO(a_true_ipv4_header_precedes_the_payload, 2),
		SCENARIO(an_ipv6_header_precedes_the_payload, 2),
		SCENARIO(a_server_answers_strangers_from_their_completions, 4),
		SCENARIO(a_wrong_qkey_is_dropped_and_counted, 2),
		SCENARIO(datagrams_to_nobody_still_complete, 2),
		SOLO(a_datagram_beyond_the_mtu_is_not_sent),
		SCENARIO_WITH(an_oversized_message_costs_neither_the_receive_nor_the_qp, 2,
			      IBV_QPT_UD),
		SCENARIO_WITH(an_oversized_message_costs_neither_the_receive_nor_the_qp, 2,
			      IBV_QPT_UC),
		SCENARIO_WITH(an_oversized_message_takes_nothing_of_an_srq, 2, IBV_QPT_UD),
		SCENARIO_WITH(an_oversized_message_takes_nothing_of_an_srq, 2, IBV_QPT_UC),
		SOLO(an_address_handle_needs_a_global_route),
		SCENARIO(multicast_reaches_each_member_once, 4),
		SOLO(multicast_reaches_every_member_in_one_process),
		SOLO(multicast_membership_is_checked),
		SCENARIO(multicast_behind_a_stream_reaches_each_member_at_most_once, 3),
	};

	return RUN_SCENARIOS(scenarios, argc, argv);
}
