/*
 * Fuzzes the transport with packets from the network: the responder of each kind of QP, and the
 * completer of a few requests. Every region is an allocation of its own, so ASan sees any access
 * beyond a key's range; the checks here see any beyond its rights. A QP that is
 * local gets the input twice, in the short instances and in the general one, to the same effect.
 *
 * An input is a byte that chooses the QP, then records: a byte of flags, the payload's size in
 * words, and the packet's first bytes.
 */
#include <assert.h>
#include <stdlib.h>

#include "support/instances.h"
#include "transport/retry.h"
#include "transport/state.h"
#include "transport/transport.h"
#include "transport/window.h"
#include "transport/xrc.h"

enum {
	SLOT = SV_ROW_SIZE,
	QP_NUMBER = SLOT << SV_SLOT_SHIFT | 2,
	SRQ_NUMBER = SLOT << SV_SLOT_SHIFT | 3,
	REGION_SIZE = 2048,
	RECEIVES = 4,
	RECEIVE_SIZE = REGION_SIZE / RECEIVES,
	SENDS = 4,
	SEND_WQES = 2 * SV_INTERNAL_WQES,
	STRIDE = 256,
	CQES = 32,
	PATH_MTU = 256,
	RECORD_PREFIX = 2,
	RECORD_BYTES = SV_MAX_HEADER_SIZE + 4,
	PAINT = 0x5a,
};

/* A record's flags. The first five get a packet past checks that chance would rarely pass. */
enum {
	ADDRESS_IT = 1 << 0,
	IN_SEQUENCE = 1 << 1,
	NEAR_MEMORY = 1 << 2,
	TRUE_LENGTH = 1 << 3,
	FULL_PACKET = 1 << 4,
	THEN_TRANSMIT = 1 << 5,
	THEN_WAIT = 1 << 6,
	MARKED = 1 << 7,
};

/* Beside the QP's type, in the first byte. */
enum {
	MATCHES_TAGS = 1 << 2,
	IS_LOCAL = 1 << 3
};

enum region {
	OPEN,
	READ_ONLY,
	LOCAL,
	FOREIGN,
	REGION_COUNT
};

struct fixture {
	struct sv_device device;
	struct sv_shard shard;
	struct sv_file file;
	struct sv_pd pd;
	struct sv_pd foreign_pd;
	struct sv_xrcd xrcd;
	struct sv_cq cq;
	struct sv_srq srq;
	struct sv_qp qp;
	struct sv_window window;
	struct sv_mr regions[REGION_COUNT];
	uint8_t *memory[REGION_COUNT];
	struct driver driver;
	bool is_local;
	uint64_t now;
};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static const struct sv_route route = { .hop_limit = 64 };
static const struct sv_route marked_route = { .traffic_class = SV_ECN_CONGESTED };

static bool tell_nobody(struct sv_shard *shard, uint16_t slot, enum sv_control_opcode opcode,
			const struct iovec *parts, unsigned int count)
{
	(void)shard, (void)slot, (void)opcode, (void)parts, (void)count;
	return false;
}

static bool reach_anybody(struct sv_qp *qp, struct sv_reason *reason)
{
	(void)qp, (void)reason;
	return true;
}

static void tell_no_holder(struct sv_qp *qp, enum ibv_event_type type)
{
	(void)qp, (void)type;
}

static uint64_t now(struct sv_shard *shard)
{
	return sv_container_of(shard, struct fixture, shard)->now;
}

static void *allocate(size_t size)
{
	void *memory = calloc(1, size);

	assert(memory);
	return memory;
}

static void insert(struct sv_table *table, uint32_t id, void *object)
{
	if (sv_table_reserve(table) || !sv_table_insert(table, id, object))
		abort();
}

static void make_regions(struct fixture *f)
{
	static const uint32_t rights[REGION_COUNT] = {
		[OPEN] = SV_ACCESS_REMOTE | SV_ACCESS_FLUSH_GLOBAL | IBV_ACCESS_LOCAL_WRITE,
		[READ_ONLY] = IBV_ACCESS_REMOTE_READ,
		[LOCAL] = IBV_ACCESS_LOCAL_WRITE,
		[FOREIGN] = SV_ACCESS_REMOTE | IBV_ACCESS_LOCAL_WRITE,
	};

	f->pd.domain = &f->pd;
	for (uint32_t i = 0; i < REGION_COUNT; i++) {
		f->memory[i] = allocate(REGION_SIZE);
		f->regions[i].key = (struct sv_key){
			.value = (i + 1) << SV_KEY_TAG_BITS,
			.lkey = (i + 1) << SV_KEY_TAG_BITS,
			.access = rights[i] | SV_ACCESS_LOCAL,
			.domain = i == FOREIGN ? &f->foreign_pd : &f->pd,
			.length = REGION_SIZE,
			.host = (uintptr_t)f->memory[i],
		};
		insert(&f->device.keys, i + 1, &f->regions[i].key);
	}
}

static void make_receives(struct fixture *f, struct sv_recv_queue *queue)
{
	*queue = (struct sv_recv_queue){
		.wqes = allocate((size_t)RECEIVES * STRIDE),
		.mask = RECEIVES - 1,
		.stride = STRIDE,
		.in_use = RECEIVES,
	};
	for (; queue->posted < RECEIVES; queue->posted++) {
		const struct ibv_sge sge = { (uint64_t)queue->posted * RECEIVE_SIZE, RECEIVE_SIZE,
					     f->regions[LOCAL].key.value };

		sv_recv_wqe_fill(sv_recv_queue_at(queue, queue->posted), queue->posted, &sge, 1);
	}
}

static void make_srq(struct fixture *f, enum ibv_srq_type type)
{
	struct ibv_sge sge = { 0, REGION_SIZE, f->regions[LOCAL].key.value };
	struct ibv_ops_wr tag = { .tm.add = { RECEIVES, &sge, 1, .mask = 1 } };

	f->srq = (struct sv_srq){ .device = &f->device,
				  .placement.shard = &f->shard,
				  .type = type,
				  .pd = &f->pd,
				  .cq = &f->cq,
				  .number = SRQ_NUMBER,
				  .xrcd = &f->xrcd,
				  .object.file = &f->file };
	sv_list_init(&f->srq.executors);
	make_receives(f, &f->srq.queue);
	if (type == IBV_SRQT_XRC) {
		insert(&f->shard.srqs, SRQ_NUMBER, &f->srq);
		return;
	}
	if (sv_tag_list_init(&f->srq.tags, 2) || sv_tag_list_add(&f->srq.tags, &tag))
		abort();
	sv_tag_list_synchronize(&f->srq.tags, &tag);
	f->qp.srq = f->qp.executor.srq = &f->srq;
	f->qp.executor.queue = &f->srq.queue;
	sv_qp_set_state(&f->qp, f->qp.state);
}

static void post_sends(struct fixture *f)
{
	static const uint8_t opcodes[SENDS] = { IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ,
						IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WR_SEND };
	struct sv_send_queue *sq = &f->qp.sq;

	for (; sq->posted < SENDS; sq->posted++, sq->in_use++) {
		struct sv_send_wqe *wqe = sv_send_queue_at(sq, sq->posted);

		wqe->wr_id = RECEIVES + 1 + sq->posted;
		wqe->opcode = opcodes[sq->posted];
		wqe->flags = IBV_SEND_SIGNALED;
		wqe->length = wqe->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ? 8
			      : f->is_local				 ? PATH_MTU
									 : 600;
		wqe->sge_count = 1;
		wqe->sge[0] = (struct ibv_sge){ REGION_SIZE - wqe->length, wqe->length,
						f->regions[LOCAL].key.value };
	}
}

static void make_qp(struct fixture *f, enum ibv_qp_type type)
{
	struct sv_qp *qp = &f->qp;

	sv_qp_init(qp, &f->shard, type);
	sv_retry_init(qp);
	qp->number = QP_NUMBER;
	qp->route = route;
	qp->route.flags = f->is_local ? SV_ROUTE_LOCAL : 0;
	qp->attr = (struct ibv_qp_attr){ .path_mtu = IBV_MTU_256,
					 .qp_access_flags = SV_ACCESS_REMOTE,
					 .max_rd_atomic = 2,
					 .max_dest_rd_atomic = 2,
					 .timeout = 14,
					 .retry_cnt = 2,
					 .rnr_retry = 2 };
	qp->window = sv_qp_is_reliable(qp) && !f->is_local ? &f->window : NULL;
	insert(&f->shard.qps, QP_NUMBER, qp);
	sv_qp_enter(qp, IBV_QPS_RTR);
	if (type == IBV_QPT_XRC_RECV)
		return;
	qp->object.file = &f->file;
	qp->domain = qp->pd = &f->pd;
	qp->send_cq = qp->recv_cq = &f->cq;
	qp->sq = (struct sv_send_queue){ allocate((size_t)SEND_WQES * STRIDE), SEND_WQES - 1,
					 .stride = STRIDE };
	qp->executor = (struct sv_executor){ .shard = &f->shard,
					     .receive_domain = &f->pd,
					     .rkey_domain = &f->pd,
					     .queue = &qp->rq,
					     .cq = &f->cq,
					     .qp = qp,
					     .qp_number = QP_NUMBER,
					     .held = allocate(STRIDE) };
	sv_qp_enter(qp, IBV_QPS_RTS);
	if (type == IBV_QPT_RC)
		post_sends(f);
}

static struct fixture *set_up(uint8_t choice)
{
	static const struct sv_messenger messenger = { tell_nobody, reach_anybody, tell_no_holder,
						       now };
	static const enum ibv_qp_type types[] = { IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD,
						  IBV_QPT_XRC_RECV };
	static struct sv_config config;
	enum ibv_qp_type type = types[choice % SV_COUNT_OF(types)];
	struct fixture *f = allocate(sizeof(*f));

	if (!config.name[0])
		sv_config_defaults(&config);
	sv_device_init(&f->device, &config, 0);
	sv_shard_init(&f->shard, &f->device);
	f->device.log.level = SV_LOG_QUIET;
	f->shard.slot = SLOT;
	f->shard.messenger = &messenger;
	f->device.port.active_mtu = IBV_MTU_4096;
	f->is_local = choice & IS_LOCAL;
	f->file.events.fd = -1;
	f->cq = (struct sv_cq){ .placement.shard = &f->shard,
				.entries = allocate(CQES * sizeof(struct sv_cqe)),
				.mask = CQES - 1,
				.capacity = CQES };
	sv_window_init(&f->window, &f->shard, 64 * 1024);
	make_regions(f);
	make_qp(f, type);
	if (type == IBV_QPT_XRC_RECV)
		make_srq(f, IBV_SRQT_XRC);
	else if (type == IBV_QPT_RC && choice & MATCHES_TAGS)
		make_srq(f, IBV_SRQT_TM);
	else
		make_receives(f, &f->qp.rq);
	return f;
}

static void tear_down(struct fixture *f)
{
	sv_qp_abandon(&f->qp, true);
	if (f->srq.type == IBV_SRQT_XRC)
		sv_xrc_release(&f->srq);
	if (f->srq.type == IBV_SRQT_TM)
		sv_tag_list_free(&f->srq.tags);
	sv_event_queue_close(&f->file.events);
	sv_table_free(&f->shard.qps);
	sv_table_free(&f->device.keys);
	sv_table_free(&f->shard.srqs);
	for (int i = 0; i < REGION_COUNT; i++)
		free(f->memory[i]);
	free(f->qp.executor.held);
	free(f->qp.sq.wqes);
	free(f->qp.rq.wqes);
	free(f->srq.queue.wqes);
	free(f->cq.entries);
	free(f);
}

static bool lies_in(const struct fixture *f, enum region region, const struct iovec *piece)
{
	uintptr_t offset = (uintptr_t)piece->iov_base - (uintptr_t)f->memory[region];

	return offset <= REGION_SIZE && piece->iov_len <= REGION_SIZE - offset;
}

static void transmit(struct fixture *f)
{
	struct sv_outgoing outgoing;

	while (driver_next(&f->driver, &f->qp, &outgoing)) {
		if (outgoing.packet.length && (sv_packet_flags(&outgoing.packet) & SV_IS_RESPONSE))
			assert(lies_in(f, OPEN, outgoing.iov) ||
			       lies_in(f, READ_ONLY, outgoing.iov));
		driver_sent(&f->driver, &f->qp, &outgoing);
	}
	driver_take_ack(&f->driver, &f->qp, &outgoing);
}

/* Brings the fields close to what the fixture has, but not always within it. */
static void aim(const struct fixture *f, struct sv_packet *packet, unsigned int flags)
{
	if (flags & ADDRESS_IT) {
		packet->dest_qp = QP_NUMBER;
		packet->srq_number = SRQ_NUMBER;
		packet->pkey = SV_DEFAULT_PKEY;
	}
	if (flags & IN_SEQUENCE)
		packet->psn = sv_packet_flags(packet) & SV_IS_RESPONSE ? f->qp.requester.unacked
								       : f->qp.responder.expected;
	if (flags & NEAR_MEMORY) {
		packet->psn %= 16;
		packet->qkey %= 2;
		packet->rkey = packet->rkey % (REGION_COUNT + 1) << SV_KEY_TAG_BITS;
		packet->va %= REGION_SIZE + 64;
		packet->dma_length %= REGION_SIZE;
	}
	if (flags & TRUE_LENGTH)
		packet->dma_length = packet->length;
}

/* Builds the datagram in an allocation of its exact size. */
static void receive(struct fixture *f, const uint8_t *record)
{
	unsigned int flags = record[0];
	uint8_t opcode = record[RECORD_PREFIX];

	if (flags & ADDRESS_IT && opcode != SV_OP_CNP)
		opcode = f->qp.service | (opcode & ~SV_SERVICE_MASK);

	const struct sv_opcode_info *info = &sv_opcodes[opcode];
	size_t words = flags & FULL_PACKET ? PATH_MTU / 4 : record[1];
	size_t size = SV_MAX(info->header_size, SV_BTH_SIZE) +
		      (info->flags & SV_HAS_PAYLOAD ? 4 * words : 0);
	uint8_t *datagram = allocate(size);
	struct sv_incoming incoming = { .route = flags & MARKED && !f->is_local ? &marked_route
										: &route };

	memset(datagram, PAINT, size);
	memcpy(datagram, record + RECORD_PREFIX, SV_MIN(size, RECORD_BYTES));
	datagram[0] = opcode;
	datagram[1] &= flags & ADDRESS_IT ? 0xf0 : 0xff; /* The version. */
	incoming.payload = sv_packet_decode(&incoming.packet, datagram, size);
	if (incoming.payload) {
		aim(f, &incoming.packet, flags);
		driver_receive(&f->driver, &f->shard, &incoming);
	}
	free(datagram);
}

static void check_outcome(struct fixture *f)
{
	static const uint8_t zeroes[REGION_SIZE];
	uint32_t completed = 0;

	assert(memcmp(f->memory[READ_ONLY], zeroes, REGION_SIZE) == 0);
	assert(memcmp(f->memory[FOREIGN], zeroes, REGION_SIZE) == 0);
	while (sv_cq_count(&f->cq)) {
		uint64_t id = sv_cq_take(&f->cq)->wc.wr_id;

		/* Only a tag, whose id follows the receives', may complete twice. */
		assert(id <= RECEIVES + SENDS && (id == RECEIVES || !(completed >> id & 1)));
		completed |= 1U << id;
	}
}

static void check_agreement(const struct fixture *a, const struct fixture *b)
{
	for (int i = 0; i < REGION_COUNT; i++)
		assert(memcmp(a->memory[i], b->memory[i], REGION_SIZE) == 0);
	assert(sv_cq_count(&a->cq) == sv_cq_count(&b->cq));
	for (uint32_t i = 0; i < sv_cq_count(&a->cq); i++)
		assert(memcmp(&a->cq.entries[i].wc, &b->cq.entries[i].wc,
			      offsetof(struct ibv_wc, dlid_path_bits)) == 0);
	assert(memcmp(a->shard.counters, b->shard.counters, sizeof(a->shard.counters)) == 0);
	assert(a->qp.state == b->qp.state && a->qp.requester.next == b->qp.requester.next &&
	       a->qp.responder.expected == b->qp.responder.expected);
}

static struct fixture *run(const uint8_t *data, size_t size, bool uses_short)
{
	const size_t record_size = RECORD_PREFIX + RECORD_BYTES;
	struct fixture *f = set_up(size ? data[0] : 0);

	f->driver.uses_short = uses_short;
	transmit(f);
	for (size_t at = 1; at + record_size <= size; at += record_size) {
		receive(f, data + at);
		if (data[at] & THEN_TRANSMIT)
			transmit(f);
		sv_timers_stamp(&f->shard.timers, f->now);
		if (data[at] & THEN_WAIT)
			sv_timers_expire(&f->shard.timers, f->now += SV_SECOND);
	}
	return f;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct fixture *f = run(data, size, false);

	if (f->is_local) {
		struct fixture *twin = run(data, size, true);

		check_agreement(f, twin);
		tear_down(twin);
	}
	check_outcome(f);
	tear_down(f);
	return 0;
}
