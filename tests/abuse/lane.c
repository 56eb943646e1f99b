#include "abuse/lane.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>

/* The buffer: a counter, then pieces for the peer's WRITEs, for requests and for receives. */
#define PIECE 40960
#define SLOT_AT(n) ((size_t)(1 + (n)) * PIECE)
#define REQUEST_AT(id) SLOT_AT(LANE_SLOTS + (id) % LANE_DEPTH)
#define RECEIVE_AT(id) SLOT_AT(LANE_SLOTS + LANE_DEPTH + (id) % LANE_DEPTH)
#define BUFFER_SIZE SLOT_AT(LANE_SLOTS + 2 * LANE_DEPTH)

#define RECEIVE_MARK (UINT64_C(1) << 63)
#define CQ_SIZE (2 * LANE_DEPTH)

static uint32_t below(const struct lane *lane, uint32_t limit)
{
	return (uint32_t)nrand48(lane->random) % limit;
}

static bool one_in(const struct lane *lane, uint32_t odds)
{
	return below(lane, odds) == 0;
}

/* Both ends derive a message from its number, so a lost, repeated or stale one shows. */
static uint64_t message_seed(uint32_t generation, uint64_t number)
{
	return (uint64_t)generation << 20 ^ number;
}

static uint32_t length_of(uint64_t seed)
{
	uint32_t hash = (uint32_t)(seed * UINT64_C(0x9e3779b97f4a7c15) >> 33);

	return hash / 16 % (hash % 16 == 0 ? PIECE : hash % 16 < 4 ? 3000 : 200);
}

static void announce_break(const struct lane *lane)
{
	lane->own->broken = lane->own->generation;
}

static bool other_has_broken(const struct lane *lane)
{
	return lane->own->paired_with && lane->other->broken >= lane->own->paired_with;
}

static void create_connection(struct lane *lane)
{
	struct side *side = &lane->side;
	struct lane_notice *own = lane->own;
	struct ibv_qp_attr attr = side_attr(side);

	lane->model = (struct lane_model){ .progress_ms = now_ms() };
	store_word(side->buffer, 0);
	side->mr = must(ibv_reg_mr(side->pd, side->buffer, BUFFER_SIZE, FULL_ACCESS));
	side->send_cq = must(ibv_create_cq(side->context, CQ_SIZE, NULL, side->channel, 0));
	side->recv_cq = side->send_cq;
	*side = side_sibling(side);
	qp_advance(side->qp, &attr, IBV_QPS_INIT);

	own->generation = 0;
	own->paired_with = 0;
	own->qp_num = side->qp->qp_num;
	own->psn = side->local.psn =
		one_in(lane, 4) ? 0xffffff - below(lane, 100) : below(lane, 1 << 24);
	own->rkey = side->mr->rkey;
	own->buffer = (uintptr_t)side->buffer;
	own->generation = ++own->latest;
}

static void destroy_connection(struct lane *lane)
{
	announce_break(lane);
	expect_ok(ibv_destroy_qp(lane->side.qp));
	expect_ok(ibv_destroy_cq(lane->side.send_cq));
	expect_ok(ibv_dereg_mr(lane->side.mr));
}

void lane_open(struct lane *lane)
{
	lane->side.options.depth = LANE_DEPTH;
	lane->side.buffer = map_pages(BUFFER_SIZE);
	lane->side.channel = must(ibv_create_comp_channel(lane->side.context));
	expect_ok(fcntl(lane->side.channel->fd, F_SETFL, O_NONBLOCK));
	create_connection(lane);
}

void lane_close(struct lane *lane)
{
	destroy_connection(lane);
	expect_ok(ibv_destroy_comp_channel(lane->side.channel));
	expect_ok(munmap(lane->side.buffer, BUFFER_SIZE));
}

static void try_to_pair(struct lane *lane)
{
	const struct lane_notice *other = lane->other;
	uint32_t generation = other->generation;
	uint32_t partner = other->paired_with;
	struct side *side = &lane->side;
	struct ibv_qp_attr attr;

	side->remote.qp_num = other->qp_num;
	side->remote.psn = other->psn;
	side->remote.rkey = other->rkey;
	side->remote.buffer = other->buffer;
	if (!generation || generation != other->generation || other->broken >= generation ||
	    (partner && partner != lane->own->generation))
		return;

	attr = side_attr(side);
	attr.timeout = 12;
	attr.min_rnr_timer = (uint8_t)(8 + below(lane, 6));
	attr.max_rd_atomic = (uint8_t)(1 + below(lane, 16));
	attr.path_mtu = IBV_MTU_256 + (generation + lane->own->generation) % 5;
	qp_advance(side->qp, &attr, IBV_QPS_RTS);
	lane->own->paired_with = generation;
	lane->totals->connections++;
}

static bool may_send(const struct lane *lane)
{
	return lane->own->paired_with &&
	       (lane->other->paired_with == lane->own->generation || other_has_broken(lane));
}

/* An error that the model did not predict needs an excuse. */
static void check_excuse(const struct lane *lane, const struct ibv_wc *wc)
{
	bool own_doing = lane->own->broken == lane->own->generation;
	bool flushed = wc->status == IBV_WC_WR_FLUSH_ERR;

	if (other_has_broken(lane) || (flushed && own_doing))
		return;
	/* Over UDP, a stopped or starved peer cannot be told from a lost one. */
	if (!over_shared_memory() && (flushed || wc->status == IBV_WC_RETRY_EXC_ERR))
		return;
	peer_fail("qp 0x%x: \"%s\" on a sound connection", wc->qp_num,
		  ibv_wc_status_str(wc->status));
}

static void count_failure(struct lane *lane, const struct ibv_wc *wc)
{
	announce_break(lane);
	if (wc->status == IBV_WC_WR_FLUSH_ERR) {
		lane->totals->flushes++;
	} else {
		assert_int_not_equal(wc->vendor_err, 0);
		lane->totals->errors++;
	}
}

static void check_receive(struct lane *lane, const struct ibv_wc *wc)
{
	struct lane_model *model = &lane->model;
	uint64_t id = model->receives_completed++;
	uint64_t seed = message_seed(lane->own->paired_with, id);

	assert_true(id < model->receives_posted);
	assert_int_equal(wc->wr_id, RECEIVE_MARK | id);
	if (wc->status != IBV_WC_SUCCESS) {
		assert_int_equal(wc->status, IBV_WC_WR_FLUSH_ERR);
		check_excuse(lane, wc);
		count_failure(lane, wc);
		model->receive_failed = true;
		return;
	}
	assert_false(model->receive_failed);
	assert_int_equal(ntohl(wc->imm_data), id);
	assert_int_equal(wc->byte_len, length_of(seed));
	expect_pattern(lane->side.buffer + RECEIVE_AT(id), wc->byte_len, seed);
}

static void retire_successful(struct lane *lane)
{
	uint64_t id = lane->model.completed++;
	const struct lane_request *request = &lane->model.requests[id % LANE_DEPTH];
	const uint8_t *data = lane->side.buffer + REQUEST_AT(id);

	assert_false(lane->model.send_failed);
	assert_int_equal(request->outcome, IBV_WC_SUCCESS);
	if (request->opcode == IBV_WR_RDMA_READ)
		expect_pattern(data, request->length, request->value);
	if (request->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ||
	    request->opcode == IBV_WR_ATOMIC_CMP_AND_SWP)
		assert_int_equal(load_word(data), request->value);
	lane->totals->successes++;
}

static void check_request(struct lane *lane, const struct ibv_wc *wc)
{
	struct lane_model *model = &lane->model;
	const struct lane_request *request = &model->requests[wc->wr_id % LANE_DEPTH];

	assert_true(wc->wr_id >= model->completed && wc->wr_id < model->posted);
	/* Only unsignaled successes pass in silence. */
	while (model->completed < wc->wr_id) {
		assert_false(model->requests[model->completed % LANE_DEPTH].signaled);
		retire_successful(lane);
	}
	if (wc->status == IBV_WC_SUCCESS) {
		assert_true(request->signaled);
		retire_successful(lane);
		return;
	}
	if (model->send_failed)
		assert_int_equal(wc->status, IBV_WC_WR_FLUSH_ERR);
	else if (wc->status != request->outcome)
		check_excuse(lane, wc);
	count_failure(lane, wc);
	model->send_failed = true;
	model->completed++;
}

static bool check_completions(struct lane *lane)
{
	struct lane_model *model = &lane->model;
	struct ibv_wc wcs[8];
	int count = ibv_poll_cq(lane->side.send_cq, 1 + (int)below(lane, COUNT_OF(wcs)), wcs);

	assert_true(count >= 0);
	for (int i = 0; i < count; i++) {
		assert_int_equal(wcs[i].qp_num, lane->side.qp->qp_num);
		if (wcs[i].wr_id & RECEIVE_MARK) {
			check_receive(lane, &wcs[i]);
		} else {
			check_request(lane, &wcs[i]);
			model->progress_ms = now_ms();
		}
	}
	if (model->completed == model->posted)
		model->progress_ms = now_ms();
	else if (now_ms() - model->progress_ms > PATIENCE_MS)
		peer_fail("qp 0x%x hangs", lane->side.qp->qp_num);
	return count > 0;
}

static void post_one_receive(struct lane *lane)
{
	struct lane_model *model = &lane->model;
	uint64_t id = model->receives_posted;

	if (id - model->receives_completed == LANE_DEPTH)
		return;
	post_recv(&lane->side, RECEIVE_MARK | id, RECEIVE_AT(id), PIECE);
	model->receives_posted++;
}

/* Fills in the request's length and expectation, and returns the work request to go with it. */
static struct ibv_send_wr plan(struct lane *lane, struct lane_request *request, uint64_t id)
{
	struct lane_model *model = &lane->model;
	uint8_t *data = lane->side.buffer + REQUEST_AT(id);
	uint32_t slot = below(lane, LANE_SLOTS);
	struct ibv_send_wr wr = side_wr(&lane->side, request->opcode, id, NULL, SLOT_AT(slot));
	uint64_t seed;

	switch (request->opcode) {
	case IBV_WR_SEND_WITH_IMM:
		wr.imm_data = htonl(model->messages_sent);
		seed = message_seed(lane->own->generation, model->messages_sent++);
		request->length = length_of(seed);
		fill_pattern(data, request->length, seed);
		break;
	case IBV_WR_RDMA_WRITE:
		model->slots[slot].seed = seed = below(lane, UINT32_MAX);
		model->slots[slot].length = request->length = length_of(seed);
		fill_pattern(data, request->length, seed);
		if (model->slots[slot].read_until > model->completed)
			wr.send_flags |= IBV_SEND_FENCE;
		break;
	case IBV_WR_RDMA_READ:
		request->value = model->slots[slot].seed;
		request->length = model->slots[slot].length;
		model->slots[slot].read_until = id + 1;
		break;
	default:
		request->length = 8;
		request->value = model->counter++;
		wr.wr.atomic.remote_addr = lane->side.remote.buffer;
		if (request->opcode == IBV_WR_ATOMIC_CMP_AND_SWP)
			wr.wr.atomic.compare_add = request->value;
		wr.wr.atomic.swap = model->counter;
		break;
	}
	return wr;
}

/* Splits a WRITE's or a SEND's data, and now and then spoils a WRITE's key. */
static void vary(struct lane *lane, struct lane_request *request, struct ibv_send_wr *wr)
{
	uint32_t split = below(lane, request->length + 1);

	wr->sg_list[0].length = split;
	wr->sg_list[1] =
		side_sge(&lane->side, REQUEST_AT(wr->wr_id) + split, request->length - split);
	wr->num_sge = 2;
	if (request->opcode == IBV_WR_RDMA_WRITE && split && one_in(lane, 100)) {
		announce_break(lane);
		request->outcome = one_in(lane, 2) ? IBV_WC_REM_ACCESS_ERR : IBV_WC_LOC_PROT_ERR;
		*(request->outcome == IBV_WC_REM_ACCESS_ERR ? &wr->wr.rdma.rkey
							    : &wr->sg_list[0].lkey) ^= 1;
	} else if (request->length <= SIDE_MAX_INLINE && one_in(lane, 2)) {
		wr->send_flags |= IBV_SEND_INLINE;
	}
}

static void post_one_request(struct lane *lane, bool signaled)
{
	static const enum ibv_wr_opcode opcodes[] = {
		IBV_WR_SEND_WITH_IMM,	   IBV_WR_SEND_WITH_IMM, IBV_WR_RDMA_WRITE,
		IBV_WR_RDMA_WRITE,	   IBV_WR_RDMA_READ,	 IBV_WR_ATOMIC_FETCH_AND_ADD,
		IBV_WR_ATOMIC_CMP_AND_SWP,
	};
	struct lane_model *model = &lane->model;
	uint64_t id = model->posted;
	struct lane_request *request = &model->requests[id % LANE_DEPTH];
	struct ibv_sge sges[2];
	struct ibv_send_wr wr;

	if (id - model->completed == LANE_DEPTH || !may_send(lane))
		return;
	*request = (struct lane_request){
		.opcode = opcodes[below(lane, COUNT_OF(opcodes))],
		.signaled = signaled || id - model->completed == LANE_DEPTH - 1,
	};
	wr = plan(lane, request, id);
	sges[0] = side_sge(&lane->side, REQUEST_AT(id), request->length);
	wr.sg_list = sges;
	wr.num_sge = 1;
	if (request->opcode == IBV_WR_SEND_WITH_IMM || request->opcode == IBV_WR_RDMA_WRITE)
		vary(lane, request, &wr);
	if (!request->signaled)
		wr.send_flags &= ~(unsigned int)IBV_SEND_SIGNALED;
	model->posted++;
	post_wr(&lane->side, &wr);
}

static void toggle_pause(struct lane *lane)
{
	struct ibv_qp_attr attr = { .qp_state = lane->model.paused ? IBV_QPS_RTS : IBV_QPS_SQD };

	/* It is refused while the queue is still draining, and once the QP has failed. */
	if (!ibv_modify_qp(lane->side.qp, &attr, IBV_QP_STATE))
		lane->model.paused = !lane->model.paused;
}

static void use_channel(const struct lane *lane)
{
	struct ibv_cq *cq;
	void *context;

	while (!ibv_get_cq_event(lane->side.channel, &cq, &context)) {
		assert_ptr_equal(cq, lane->side.send_cq);
		ibv_ack_cq_events(cq, 1);
	}
	expect_errno(errno, EAGAIN);
	expect_ok(ibv_req_notify_cq(lane->side.send_cq, (int)below(lane, 2)));
}

/* Every request and receive must come back from a QP in ERR. */
static void flush_connection(struct lane *lane)
{
	struct lane_model *model = &lane->model;

	announce_break(lane);
	qp_move(lane->side.qp, IBV_QPS_ERR);
	post_one_request(lane, true);
	eventually(!check_completions(lane) && model->completed == model->posted &&
		   model->receives_completed == model->receives_posted);
}

static bool wants_renewal(const struct lane *lane)
{
	if (lane->model.send_failed || lane->model.receive_failed)
		return one_in(lane, 10);
	/* Linger, so that the device often finds out by itself. */
	if (other_has_broken(lane))
		return one_in(lane, 300);
	return one_in(lane, 5000);
}

bool lane_step(struct lane *lane)
{
	uint32_t choice = below(lane, 100);

	if (wants_renewal(lane)) {
		if (one_in(lane, 2))
			flush_connection(lane);
		destroy_connection(lane);
		create_connection(lane);
	}
	if (!lane->own->paired_with)
		try_to_pair(lane);

	if (choice < 50)
		post_one_request(lane, one_in(lane, 2));
	else if (choice < 85)
		post_one_receive(lane);
	else if (choice < 87)
		use_channel(lane);
	else if (choice < 88)
		expect_ok(ibv_resize_cq(lane->side.send_cq, CQ_SIZE + (int)below(lane, 200)));
	else if (lane->own->paired_with && (lane->model.paused || one_in(lane, 30)))
		toggle_pause(lane);
	return one_in(lane, 2) && check_completions(lane);
}

bool lane_settle(struct lane *lane)
{
	struct lane_model *model = &lane->model;

	if (model->paused)
		toggle_pause(lane);
	if (!model->receive_failed)
		post_one_receive(lane);
	if (model->completed < model->posted &&
	    !model->requests[(model->posted - 1) % LANE_DEPTH].signaled)
		post_one_request(lane, true);
	check_completions(lane);
	return model->completed == model->posted;
}
