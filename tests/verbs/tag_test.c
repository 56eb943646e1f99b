/* Tag matching: the order of matches, unexpected messages, and rendezvous done by the device. */
#include <endian.h>
#include <infiniband/tm_types.h>
#include <string.h>

#include "support/pair.h"

#define EXACT UINT64_MAX
#define MAX_TAGS 10000
#define BATCH 50
#define APP_CONTEXT 0x1234abcd
#define OPERATION_ID 0x09
#define MIB ((uint32_t)1 << 20)
#define DELIVERED (IBV_WC_TM_MATCH | IBV_WC_TM_DATA_VALID)
#define HEADER_SIZE ((uint32_t)sizeof(struct ibv_tmh))

/* The requester sends tagged messages to the responder, whose QP is on a tag-matching SRQ. */
struct matcher {
	struct side side;
	struct ibv_cq_ex *cq;
};

struct tagged_wc {
	uint64_t wr_id;
	enum ibv_wc_status status;
	enum ibv_wc_opcode opcode;
	unsigned int flags;
	uint32_t length;
	struct ibv_wc_tm_info info;
};

struct rendezvous {
	struct ibv_tmh tmh;
	struct ibv_rvh rvh;
};

static void create_matching_srq(struct matcher *matcher, uint32_t tags)
{
	struct side *side = &matcher->side;
	struct ibv_cq_init_attr_ex cq = {
		.cqe = 256, .wc_flags = IBV_WC_EX_WITH_BYTE_LEN | IBV_WC_EX_WITH_TM_INFO
	};
	struct ibv_srq_init_attr_ex srq = {
		.attr = { .max_wr = 64, .max_sge = 1 },
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_CQ |
			     IBV_SRQ_INIT_ATTR_TM,
		.srq_type = IBV_SRQT_TM,
		.pd = side->pd,
		.tm_cap = { .max_num_tags = tags, .max_ops = 64 },
	};

	matcher->cq = must(ibv_create_cq_ex(side->context, &cq));
	srq.cq = ibv_cq_ex_to_cq(matcher->cq);
	side->srq = must(ibv_create_srq_ex(side->context, &srq));
	side_renew_qp(side);
}

static void set_up(struct matcher *matcher, int rank)
{
	side_open(&matcher->side, &(struct side_options){ .size = 2 * (size_t)MIB });
	if (rank == RESPONDER)
		create_matching_srq(matcher, MAX_TAGS);
	side_connect(&matcher->side, peer_other());
}

static struct tagged_wc next_tagged(const struct matcher *matcher)
{
	struct ibv_poll_cq_attr attr = { 0 };
	struct ibv_cq_ex *cq = matcher->cq;
	struct tagged_wc wc;

	eventually(!ibv_start_poll(cq, &attr));
	wc = (struct tagged_wc){ cq->wr_id,
				 cq->status,
				 ibv_wc_read_opcode(cq),
				 ibv_wc_read_wc_flags(cq),
				 ibv_wc_read_byte_len(cq),
				 { 0, 0 } };
	ibv_wc_read_tm_info(cq, &wc.info);
	ibv_end_poll(cq);
	return wc;
}

static struct tagged_wc expect_tagged(const struct matcher *matcher, uint64_t wr_id,
				      enum ibv_wc_opcode opcode, unsigned int flags)
{
	struct tagged_wc wc = next_tagged(matcher);

	assert_int_equal(wc.status, IBV_WC_SUCCESS);
	assert_int_equal(wc.wr_id, wr_id);
	assert_int_equal(wc.opcode, opcode);
	assert_int_equal(wc.flags, flags);
	return wc;
}

static void expect_match(const struct matcher *matcher, uint64_t wr_id, uint64_t tag)
{
	struct tagged_wc wc = expect_tagged(matcher, wr_id, IBV_WC_TM_RECV, DELIVERED);

	assert_int_equal(wc.info.tag, tag);
	assert_int_equal(wc.info.priv, APP_CONTEXT);
}

static int post_operation(const struct matcher *matcher, struct ibv_ops_wr *wr)
{
	struct ibv_ops_wr *bad = NULL;
	int error = ibv_post_srq_ops(matcher->side.srq, wr, &bad);

	assert_ptr_equal(bad, error ? wr : NULL);
	return error;
}

static struct ibv_ops_wr addition(uint64_t wr_id, uint64_t tag, uint64_t mask, struct ibv_sge *sge)
{
	return (struct ibv_ops_wr){
		.wr_id = OPERATION_ID,
		.opcode = IBV_WR_TAG_ADD,
		.tm.add = { .recv_wr_id = wr_id,
			    .sg_list = sge,
			    .num_sge = 1,
			    .tag = tag,
			    .mask = mask },
	};
}

/* Unsignaled, for a buffer at the start of the side's. Returns the handle. */
static uint32_t add_tag(const struct matcher *matcher, uint64_t wr_id, uint64_t tag, uint64_t mask,
			uint32_t size)
{
	struct ibv_sge sge = side_sge(&matcher->side, 0, size);
	struct ibv_ops_wr wr = addition(wr_id, tag, mask, &sge);

	expect_ok(post_operation(matcher, &wr));
	return wr.tm.handle;
}

static struct ibv_tmh header_for(enum ibv_tmh_op opcode, uint64_t tag)
{
	return (struct ibv_tmh){ .opcode = opcode,
				 .app_ctx = htobe32(APP_CONTEXT),
				 .tag = htobe64(tag) };
}

static void post_tagged(const struct side *side, size_t offset, enum ibv_tmh_op opcode,
			uint64_t tag, uint32_t length)
{
	struct ibv_tmh header = header_for(opcode, tag);

	memcpy(side->buffer + offset, &header, sizeof(header));
	fill_pattern(side->buffer + offset + HEADER_SIZE, length, tag);
	post_send(side, IBV_WR_SEND, 1, offset, HEADER_SIZE + length);
}

static void send_tagged(const struct side *side, enum ibv_tmh_op opcode, uint64_t tag,
			uint32_t length)
{
	post_tagged(side, 0, opcode, tag, length);
	expect_success(side->send_cq, 1);
}

static void send_each(const struct side *side, const uint64_t *tags, size_t count)
{
	barrier();
	for (size_t i = 0; i < count; i++)
		send_tagged(side, IBV_TMH_EAGER, tags[i], 8);
}

static void an_eager_message_lands_without_its_header(int rank)
{
	const uint32_t length = (uint32_t)scenario_param();
	struct matcher matcher;
	struct tagged_wc wc;

	set_up(&matcher, rank);
	if (rank == REQUESTER) {
		barrier();
		send_tagged(&matcher.side, IBV_TMH_EAGER, 7, length);
		return;
	}
	add_tag(&matcher, 1, 7, EXACT, length);
	barrier();
	/* A message of several packets reports its match first. */
	wc = next_tagged(&matcher);
	assert_true(wc.flags & IBV_WC_TM_MATCH);
	assert_int_equal(wc.info.tag, 7);
	if (!(wc.flags & IBV_WC_TM_DATA_VALID))
		wc = expect_tagged(&matcher, 1, IBV_WC_TM_RECV, IBV_WC_TM_DATA_VALID);
	assert_int_equal(wc.status, IBV_WC_SUCCESS);
	assert_int_equal(wc.length, length);
	expect_pattern(matcher.side.buffer, length, 7);
}

static void the_earliest_matching_tag_wins_whatever_its_mask(int rank)
{
	static const uint64_t posted[][2] = { { 0x11, EXACT }, { 0x10, 0xf0 },	{ 0x12, EXACT },
					      { 0, 0 },	       { 0x11, EXACT }, { 0x02, 0x0f },
					      { 0x12, EXACT } };
	static const uint64_t sent[] = { 0x12, 0x12, 0x11, 0x11, 0x11, 0x12, 0x12 };
	static const uint64_t winners[] = { 1, 2, 0, 3, 4, 5, 6 };
	struct matcher matcher;

	set_up(&matcher, rank);
	if (rank == REQUESTER) {
		send_each(&matcher.side, sent, COUNT_OF(sent));
		return;
	}
	for (size_t i = 0; i < COUNT_OF(posted); i++)
		add_tag(&matcher, i, posted[i][0], posted[i][1], 8);
	barrier();
	for (size_t i = 0; i < COUNT_OF(sent); i++)
		expect_match(&matcher, winners[i], sent[i]);
}

static void ten_thousand_tags_each_find_their_message(int rank)
{
	struct matcher matcher;

	set_up(&matcher, rank);
	for (uint64_t tag = 0; rank == RESPONDER && tag < MAX_TAGS; tag++)
		add_tag(&matcher, tag, tag << 32, EXACT, 8);
	for (uint64_t end = MAX_TAGS; end; end -= BATCH) {
		barrier();
		for (uint64_t tag = end; rank == REQUESTER && tag-- > end - BATCH;)
			post_tagged(&matcher.side, tag % BATCH * 64, IBV_TMH_EAGER, tag << 32, 8);
		for (uint64_t tag = end; tag-- > end - BATCH;) {
			if (rank == REQUESTER)
				expect_success(matcher.side.send_cq, 1);
			else
				expect_match(&matcher, tag, tag << 32);
		}
	}
}

static void unmatched_messages_arrive_whole_in_plain_receives(int rank)
{
	const struct ibv_tmh header = header_for(IBV_TMH_EAGER, 8);
	struct matcher matcher;

	set_up(&matcher, rank);
	if (rank == REQUESTER) {
		barrier();
		send_tagged(&matcher.side, IBV_TMH_EAGER, 8, 3000);
		send_tagged(&matcher.side, IBV_TMH_NO_TAG, 7, 100);
		send_tagged(&matcher.side, IBV_TMH_EAGER, 7, 8);
		return;
	}
	add_tag(&matcher, 3, 7, EXACT, 8);
	post_recv(&matcher.side, 1, 4096, 4096);
	post_recv(&matcher.side, 2, 8192, 4096);
	barrier();
	assert_int_equal(expect_tagged(&matcher, 1, IBV_WC_TM_RECV, 0).length, HEADER_SIZE + 3000);
	assert_memory_equal(matcher.side.buffer + 4096, &header, sizeof(header));
	expect_pattern(matcher.side.buffer + 4096 + HEADER_SIZE, 3000, 8);
	assert_int_equal(expect_tagged(&matcher, 2, IBV_WC_TM_NO_TAG, 0).length, HEADER_SIZE + 100);
	/* A tag that was in the list before the unexpected message still matches. */
	expect_match(&matcher, 3, 7);
}

static void a_new_tag_matches_only_once_the_counters_agree(int rank)
{
	struct ibv_ops_wr sync = { .wr_id = OPERATION_ID,
				   .opcode = IBV_WR_TAG_SYNC,
				   .flags = IBV_OPS_SIGNALED | IBV_OPS_TM_SYNC,
				   .tm.unexpected_cnt = 2 };
	const uint64_t tag = 7;
	struct matcher matcher;
	struct ibv_ops_wr add;
	struct ibv_sge sge;

	set_up(&matcher, rank);
	if (rank == REQUESTER) {
		for (int i = 0; i < 3; i++)
			send_each(&matcher.side, &tag, 1);
		return;
	}
	post_recv(&matcher.side, 1, 4096, 64);
	post_recv(&matcher.side, 2, 4096, 64);
	barrier();
	expect_tagged(&matcher, 1, IBV_WC_TM_RECV, 0);

	/* Posted as if that message had not been seen: matching it with the next would reorder
	 * them. */
	sge = side_sge(&matcher.side, 0, 8);
	add = addition(3, tag, EXACT, &sge);
	add.flags = IBV_OPS_SIGNALED | IBV_OPS_TM_SYNC;
	expect_ok(post_operation(&matcher, &add));
	expect_tagged(&matcher, OPERATION_ID, IBV_WC_TM_ADD, IBV_WC_TM_SYNC_REQ);
	barrier();
	expect_tagged(&matcher, 2, IBV_WC_TM_RECV, 0);

	expect_ok(post_operation(&matcher, &sync));
	expect_tagged(&matcher, OPERATION_ID, IBV_WC_TM_SYNC, 0);
	barrier();
	expect_match(&matcher, 3, tag);
}

static void a_tag_can_be_deleted_until_it_has_matched(int rank)
{
	struct ibv_ops_wr removal = { .wr_id = OPERATION_ID,
				      .opcode = IBV_WR_TAG_DEL,
				      .flags = IBV_OPS_SIGNALED };
	const uint64_t tag = 7;
	struct matcher matcher;
	uint32_t second;

	set_up(&matcher, rank);
	if (rank == REQUESTER) {
		send_each(&matcher.side, &tag, 1);
		return;
	}
	removal.tm.handle = add_tag(&matcher, 1, tag, EXACT, 8);
	second = add_tag(&matcher, 2, tag, EXACT, 8);
	expect_ok(post_operation(&matcher, &removal));
	expect_tagged(&matcher, OPERATION_ID, IBV_WC_TM_DEL, 0);
	barrier();
	expect_match(&matcher, 2, tag);

	add_tag(&matcher, 3, tag, EXACT, 8);
	removal.tm.handle = second;
	expect_ok(post_operation(&matcher, &removal));
	assert_int_equal(next_tagged(&matcher).status, IBV_WC_TM_ERR);
}

static struct rendezvous request_rendezvous(const struct side *side, uint64_t tag, uint32_t length)
{
	struct rendezvous request = {
		header_for(IBV_TMH_RNDV, tag),
		{ htobe64(side->local.buffer + 4096), htobe32(side->local.rkey), htobe32(length) },
	};
	struct ibv_sge sge = { (uintptr_t)&request, sizeof(request), 0 };
	struct ibv_send_wr wr = side_wr(side, IBV_WR_SEND, 1, &sge, 0);

	wr.send_flags |= IBV_SEND_INLINE;
	post_wr(side, &wr);
	expect_success(side->send_cq, 1);
	return request;
}

static void the_device_reads_a_rendezvous_and_sends_the_fin(int rank)
{
	enum {
		COUNT = 40
	};
	struct matcher matcher;
	struct side *side = &matcher.side;
	struct rendezvous requests[COUNT];
	uint64_t matched = 0, valid = 0;

	set_up(&matcher, rank);
	if (rank == REQUESTER) {
		fill_pattern(side->buffer + 4096, MIB, 1);
		barrier();
		for (uint64_t i = 0; i < COUNT; i++) {
			post_recv(side, i, i * 64, 64);
			requests[i] = request_rendezvous(side, i, MIB);
			requests[i].tmh.opcode = IBV_TMH_FIN;
		}
		for (uint64_t i = 0; i < COUNT; i++) {
			assert_int_equal(expect_success(side->recv_cq, i).byte_len,
					 sizeof(requests[i]));
			assert_memory_equal(side->buffer + i * 64, &requests[i],
					    sizeof(requests[i]));
		}
		barrier();
		return;
	}
	for (uint64_t i = 0; i < COUNT; i++)
		add_tag(&matcher, i, i, EXACT, MIB);
	barrier();
	/* All of it happens while this process calls no verb. */
	barrier();
	while (valid < COUNT) {
		struct tagged_wc wc = next_tagged(&matcher);

		assert_int_equal(wc.status, IBV_WC_SUCCESS);
		assert_true(wc.flags == IBV_WC_TM_MATCH || wc.flags == IBV_WC_TM_DATA_VALID);
		assert_int_equal(wc.wr_id, wc.flags == IBV_WC_TM_MATCH ? matched++ : valid++);
		assert_true(valid <= matched);
	}
	expect_pattern(side->buffer, MIB, 1);
	expect_no_wc(side->send_cq);
}

static void a_rendezvous_too_large_for_its_buffer_is_left_to_software(int rank)
{
	struct rendezvous request;
	struct matcher matcher;
	struct tagged_wc wc;

	set_up(&matcher, rank);
	if (rank == REQUESTER) {
		post_recv(&matcher.side, 2, 0, 64);
		barrier();
		request = request_rendezvous(&matcher.side, 7, 1001);
		peer_send(RESPONDER, &request, sizeof(request));
		expect_no_wc(matcher.side.recv_cq);
		return;
	}
	add_tag(&matcher, 1, 7, EXACT, 1000);
	barrier();
	wc = next_tagged(&matcher);
	assert_int_equal(wc.wr_id, 1);
	assert_int_equal(wc.status, IBV_WC_TM_RNDV_INCOMPLETE);
	peer_receive(REQUESTER, &request, sizeof(request));
	assert_memory_equal(matcher.side.buffer, &request, sizeof(request));
	assert_int_equal(qp_query(matcher.side.qp).qp_state, IBV_QPS_RTS);
}

static void a_rendezvous_that_cannot_be_read_ends_in_error(int rank)
{
	struct matcher matcher;
	struct tagged_wc wc;

	set_up(&matcher, rank);
	if (rank == REQUESTER) {
		matcher.side.local.rkey ^= 1;
		barrier();
		request_rendezvous(&matcher.side, 7, 1000);
		return;
	}
	add_tag(&matcher, 1, 7, EXACT, 1000);
	barrier();
	expect_tagged(&matcher, 1, IBV_WC_TM_RECV, IBV_WC_TM_MATCH);
	wc = next_tagged(&matcher);
	assert_int_equal(wc.wr_id, 1);
	assert_int_not_equal(wc.status, IBV_WC_SUCCESS);
}

static void the_list_has_a_limit_and_only_a_matching_srq_has_one(void)
{
	struct matcher matcher;
	struct ibv_ops_wr wr;
	struct ibv_sge sge;

	side_open(&matcher.side, &(struct side_options){ .srq = true });
	sge = side_sge(&matcher.side, 0, 8);
	wr = addition(1, 7, EXACT, &sge);
	expect_errno(post_operation(&matcher, &wr), EINVAL);

	create_matching_srq(&matcher, 4);
	for (int i = 0; i < 4; i++)
		expect_ok(post_operation(&matcher, &wr));
	expect_errno(post_operation(&matcher, &wr), ENOMEM);
}

static void a_count_without_the_sync_flag_is_ignored(int rank)
{
	struct ibv_ops_wr sync = { .wr_id = OPERATION_ID,
				   .opcode = IBV_WR_TAG_SYNC,
				   .flags = IBV_OPS_SIGNALED,
				   .tm.unexpected_cnt = 1 };
	const uint64_t tag = 7;
	struct matcher matcher;

	set_up(&matcher, rank);
	if (rank == REQUESTER) {
		for (int i = 0; i < 2; i++)
			send_each(&matcher.side, &tag, 1);
		return;
	}
	post_recv(&matcher.side, 1, 4096, 64);
	barrier();
	expect_tagged(&matcher, 1, IBV_WC_TM_RECV, 0);
	expect_ok(post_operation(&matcher, &sync));
	expect_tagged(&matcher, OPERATION_ID, IBV_WC_TM_SYNC, IBV_WC_TM_SYNC_REQ);
	sync.flags |= IBV_OPS_TM_SYNC;
	expect_ok(post_operation(&matcher, &sync));
	expect_tagged(&matcher, OPERATION_ID, IBV_WC_TM_SYNC, 0);

	struct ibv_sge sge = side_sge(&matcher.side, 0, 8);
	struct ibv_ops_wr add = addition(3, tag, EXACT, &sge);

	add.flags = IBV_OPS_SIGNALED;
	add.tm.unexpected_cnt = 99;
	expect_ok(post_operation(&matcher, &add));
	expect_tagged(&matcher, OPERATION_ID, IBV_WC_TM_ADD, 0);
	barrier();
	expect_match(&matcher, 3, tag);
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		SCENARIO_WITH(an_eager_message_lands_without_its_header, 2, 0),
		SCENARIO_WITH(an_eager_message_lands_without_its_header, 2, 100),
		SCENARIO_WITH(an_eager_message_lands_without_its_header, 2, 100000),
		SCENARIO(the_earliest_matching_tag_wins_whatever_its_mask, 2),
		SCENARIO(ten_thousand_tags_each_find_their_message, 2),
		SCENARIO(unmatched_messages_arrive_whole_in_plain_receives, 2),
		SCENARIO(a_new_tag_matches_only_once_the_counters_agree, 2),
		SCENARIO(a_tag_can_be_deleted_until_it_has_matched, 2),
		SCENARIO(the_device_reads_a_rendezvous_and_sends_the_fin, 2),
		SCENARIO(a_rendezvous_too_large_for_its_buffer_is_left_to_software, 2),
		SCENARIO(a_rendezvous_that_cannot_be_read_ends_in_error, 2),
		SOLO(the_list_has_a_limit_and_only_a_matching_srq_has_one),
		SCENARIO(a_count_without_the_sync_flag_is_ignored, 2),
	};

	return RUN_SCENARIOS(scenarios, argc, argv);
}
