#include "support/pair.h"

#define PROBE_ID 0x9e0be

void pair_open(struct side *side)
{
	side_open_connected(side, &(struct side_options){ .type = scenario_param() });
}

struct ibv_qp_attr pair_prepare(struct side *side, const struct side_options *options)
{
	side_open(side, options);
	side_meet(side, peer_other());
	return side_attr(side);
}

void pair_connect(struct side *side, const struct ibv_qp_attr *attr)
{
	side_connect_with(side, peer_other(), attr);
}

void pair_open_hastily(struct side *side, const struct side_options *options)
{
	struct ibv_qp_attr attr = pair_prepare(side, options);

	attr.timeout = HASTY_TIMEOUT;
	pair_connect(side, &attr);
}

void pair_reconnect(struct side *side)
{
	qp_move(side->qp, IBV_QPS_RESET);
	if (side->xrc_qp)
		qp_move(side->xrc_qp, IBV_QPS_RESET);
	/* Far from the old sequence, so that a straggler cannot pass for a new packet. */
	side->local.psn = (side->local.psn + 0x100000) & 0xffffff;
	side_connect(side, peer_other());
}

struct side pair_within(const struct side *side)
{
	struct side ends[] = { side_sibling(side), side_sibling(side) };

	for (size_t i = 0; i < COUNT_OF(ends); i++) {
		struct ibv_qp_attr attr;

		ends[i].remote = ends[1 - i].local;
		attr = side_attr(&ends[i]);
		qp_advance(ends[i].qp, &attr, IBV_QPS_RTS);
	}
	return ends[0];
}

struct ibv_qp *responding_qp(const struct side *side)
{
	return side->xrc_qp ? side->xrc_qp : side->qp;
}

uint32_t receive_header_size(const struct side *side)
{
	return side->options.type == IBV_QPT_UD ? GRH_SIZE : 0;
}

static void send_pattern(const struct side *side, size_t offset, uint32_t length)
{
	struct ibv_wc wc;

	fill_pattern(side->buffer + offset, length, length);
	post_send(side, IBV_WR_SEND, PROBE_ID, offset, length);
	wc = expect_success(side->send_cq, PROBE_ID);
	assert_int_equal(wc.opcode, IBV_WC_SEND);
	assert_int_equal(wc.qp_num, side->qp->qp_num);
}

static void await_pattern(const struct side *side, uint32_t length)
{
	uint32_t header = receive_header_size(side);
	struct ibv_wc wc = expect_success(side->recv_cq, PROBE_ID);

	assert_int_equal(wc.opcode, IBV_WC_RECV);
	assert_int_equal(wc.byte_len, header + length);
	assert_int_equal(wc.qp_num, responding_qp(side)->qp_num);
	assert_int_equal(wc.wc_flags, header ? IBV_WC_GRH : 0);
	expect_pattern(side->buffer + header, length, length);
}

void expect_send_works(const struct side *side, uint32_t length)
{
	if (peer_rank() == REQUESTER) {
		barrier();
		send_pattern(side, 0, length);
	} else {
		post_recv(side, PROBE_ID, 0, receive_header_size(side) + length);
		barrier();
		await_pattern(side, length);
	}
}

void expect_loop_works(const struct side *side)
{
	const uint32_t length = 100;

	fill_bytes(side->buffer, GRH_SIZE + length, 0);
	post_recv(side, PROBE_ID, 0, GRH_SIZE + length);
	send_pattern(side, 256, length);
	await_pattern(side, length);
}
