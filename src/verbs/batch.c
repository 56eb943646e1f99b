#include "verbs/batch.h"

#include <errno.h>
#include <stdlib.h>

#include "base/copy.h"
#include "engine/engine.h"
#include "verbs/post_send.h"

enum {
	FIRST_CAPACITY = 4,
	FLUSH_LEVEL_SHIFT = 4
};

/* Inline data follows the first SGE, which describes it. */
struct draft {
	struct ibv_send_wr wr;
	struct ibv_sge sge[];
};

struct sv_batch {
	struct sv_lock lock;
	uint32_t count;
	uint32_t capacity;
	uint32_t stride;
	enum sv_cause cause; /* The first mistake, which ibv_wr_complete() reports. */
	const char *mistake;
	uint8_t *drafts;
	struct draft
		*last; /* With no request begun, or after a mistake, one that is never posted. */
};

/* The end of struct ibv_qp_ex in rdma-core 65, which older headers lack in part. */
struct newer_calls {
	void (*wr_abort)(struct ibv_qp_ex *view);
	void (*wr_atomic_write)(struct ibv_qp_ex *view, uint32_t rkey, uint64_t address,
				const void *value);
	void (*wr_flush)(struct ibv_qp_ex *view, uint32_t rkey, uint64_t address, size_t length,
			 uint8_t type, uint8_t level);
};

static_assert(offsetof(struct ibv_qp_ex, wr_abort) + sizeof(struct newer_calls) <=
		      offsetof(struct sv_qp, device),
	      "a QP has room for the newer calls");

static struct sv_qp *qp_of(struct ibv_qp_ex *view)
{
	return sv_container_of(view, struct sv_qp, ex);
}

static struct draft *draft_at(const struct sv_batch *batch, uint32_t index)
{
	return (void *)(batch->drafts + (size_t)index * batch->stride);
}

static SV_COLD void note_mistake(struct sv_batch *batch, enum sv_cause cause, const char *mistake)
{
	if (batch->cause != SV_CAUSE_NONE)
		return;
	batch->cause = cause;
	batch->mistake = mistake;
}

static SV_COLD bool grow(const struct sv_qp *qp, struct sv_batch *batch)
{
	if (batch->count > qp->attr.cap.max_send_wr) {
		note_mistake(batch, SV_CAUSE_QUEUE_FULL, "the batch is longer than max_send_wr");
		return false;
	}

	uint8_t *drafts = realloc(batch->drafts, 2 * (size_t)batch->capacity * batch->stride);

	if (!drafts) {
		note_mistake(batch, SV_CAUSE_NO_MEMORY, "there is no memory for the batch");
		return false;
	}
	batch->drafts = drafts;
	batch->capacity *= 2;
	return true;
}

static SV_INLINE struct ibv_send_wr *begin(struct ibv_qp_ex *view, unsigned int opcode)
{
	struct sv_batch *batch = qp_of(view)->batch;

	if (sv_likely(batch->count < batch->capacity) || grow(qp_of(view), batch))
		batch->last = draft_at(batch, batch->count++);

	struct ibv_send_wr *wr = &batch->last->wr;

	wr->wr_id = view->wr_id;
	wr->opcode = (enum ibv_wr_opcode)opcode;
	wr->send_flags = view->wr_flags & ~(IBV_SEND_INLINE | SV_SEND_BUILT_HERE);
	wr->num_sge = 0;
	wr->imm_data = 0;
	wr->wr.ud.ah = NULL;
	wr->qp_type.xrc.remote_srqn = 0;
	return wr;
}

static SV_INLINE struct ibv_send_wr *begin_rdma(struct ibv_qp_ex *view, unsigned int opcode,
						uint32_t rkey, uint64_t address)
{
	struct ibv_send_wr *wr = begin(view, opcode);

	wr->wr.rdma.remote_addr = address;
	wr->wr.rdma.rkey = rkey;
	return wr;
}

static void begin_atomic(struct ibv_qp_ex *view, unsigned int opcode, uint32_t rkey,
			 uint64_t address, uint64_t compare_add, uint64_t swap)
{
	struct ibv_send_wr *wr = begin(view, opcode);

	wr->wr.atomic.remote_addr = address;
	wr->wr.atomic.rkey = rkey;
	wr->wr.atomic.compare_add = compare_add;
	wr->wr.atomic.swap = swap;
}

static void wr_send(struct ibv_qp_ex *view)
{
	begin(view, IBV_WR_SEND);
}

static void wr_send_imm(struct ibv_qp_ex *view, __be32 immediate)
{
	begin(view, IBV_WR_SEND_WITH_IMM)->imm_data = immediate;
}

static void wr_send_inv(struct ibv_qp_ex *view, uint32_t rkey)
{
	begin(view, IBV_WR_SEND_WITH_INV)->invalidate_rkey = rkey;
}

static void wr_send_tso(struct ibv_qp_ex *view, void *header, uint16_t header_size, uint16_t mss)
{
	(void)header;
	(void)header_size;
	(void)mss;
	begin(view, IBV_WR_TSO);
}

static void wr_local_inv(struct ibv_qp_ex *view, uint32_t rkey)
{
	begin(view, IBV_WR_LOCAL_INV)->invalidate_rkey = rkey;
}

static void wr_rdma_write(struct ibv_qp_ex *view, uint32_t rkey, uint64_t address)
{
	begin_rdma(view, IBV_WR_RDMA_WRITE, rkey, address);
}

static void wr_rdma_write_imm(struct ibv_qp_ex *view, uint32_t rkey, uint64_t address,
			      __be32 immediate)
{
	begin_rdma(view, IBV_WR_RDMA_WRITE_WITH_IMM, rkey, address)->imm_data = immediate;
}

static void wr_rdma_read(struct ibv_qp_ex *view, uint32_t rkey, uint64_t address)
{
	begin_rdma(view, IBV_WR_RDMA_READ, rkey, address);
}

static void wr_atomic_cmp_swp(struct ibv_qp_ex *view, uint32_t rkey, uint64_t address,
			      uint64_t compare, uint64_t swap)
{
	begin_atomic(view, IBV_WR_ATOMIC_CMP_AND_SWP, rkey, address, compare, swap);
}

static void wr_atomic_fetch_add(struct ibv_qp_ex *view, uint32_t rkey, uint64_t address,
				uint64_t add)
{
	begin_atomic(view, IBV_WR_ATOMIC_FETCH_AND_ADD, rkey, address, add, 0);
}

static void wr_bind_mw(struct ibv_qp_ex *view, struct ibv_mw *mw, uint32_t rkey,
		       const struct ibv_mw_bind_info *info)
{
	struct ibv_send_wr *wr = begin(view, IBV_WR_BIND_MW);

	wr->bind_mw.mw = mw;
	wr->bind_mw.rkey = rkey;
	wr->bind_mw.bind_info = *info;
}

static void wr_set_sge(struct ibv_qp_ex *view, uint32_t lkey, uint64_t address, uint32_t length)
{
	struct draft *draft = qp_of(view)->batch->last;

	draft->sge[0] = (struct ibv_sge){ address, length, lkey };
	draft->wr.num_sge = 1;
}

/* A list that is too long is refused, by its count, before anything looks at its entries. */
static void wr_set_sge_list(struct ibv_qp_ex *view, size_t count, const struct ibv_sge *list)
{
	struct draft *draft = qp_of(view)->batch->last;

	for (size_t i = 0; i < SV_MIN(count, qp_of(view)->attr.cap.max_send_sge); i++)
		draft->sge[i] = list[i];
	draft->wr.num_sge = (int)SV_MIN(count, INT32_MAX);
}

/* Likewise data that is too long, by its length. */
static SV_INLINE void set_inline(struct ibv_qp_ex *view, size_t count,
				 const struct ibv_data_buf *list, size_t room)
{
	struct sv_batch *batch = qp_of(view)->batch;
	struct draft *draft = batch->last;
	uint64_t length = 0;

	for (size_t i = 0; i < count && length <= room;
	     length += SV_MIN(list[i].length, INT32_MAX), i++)
		if (list[i].length <= room - length)
			sv_copy((uint8_t *)&draft->sge[1] + length, list[i].addr, list[i].length);
	if (sv_unlikely(batch->count && !(sv_wr_infos[draft->wr.opcode].traits & SV_WR_GATHERS)))
		note_mistake(batch, SV_CAUSE_BAD_OPCODE,
			     "only a SEND or a WRITE takes inline data");
	draft->sge[0].length = (uint32_t)length;
	draft->wr.num_sge = 1;
	draft->wr.send_flags |= IBV_SEND_INLINE;
}

static void wr_set_inline_data_list(struct ibv_qp_ex *view, size_t count,
				    const struct ibv_data_buf *list)
{
	set_inline(view, count, list, qp_of(view)->attr.cap.max_inline_data);
}

static void wr_set_inline_data(struct ibv_qp_ex *view, void *address, size_t length)
{
	set_inline(view, 1, &(struct ibv_data_buf){ address, length },
		   qp_of(view)->attr.cap.max_inline_data);
}

static void wr_atomic_write(struct ibv_qp_ex *view, uint32_t rkey, uint64_t address,
			    const void *value)
{
	begin_rdma(view, SV_WR_ATOMIC_WRITE, rkey, address);
	set_inline(view, 1, &(struct ibv_data_buf){ (void *)value, sizeof(uint64_t) },
		   sizeof(uint64_t));
}

static void wr_flush(struct ibv_qp_ex *view, uint32_t rkey, uint64_t address, size_t length,
		     uint8_t type, uint8_t level)
{
	struct ibv_send_wr *wr = begin_rdma(view, SV_WR_FLUSH, rkey, address);

	if (!type || type > (SV_FLUSH_GLOBAL | SV_FLUSH_PERSISTENT) || level > SV_FLUSH_REGION ||
	    (level == SV_FLUSH_RANGE && length > UINT32_MAX))
		note_mistake(qp_of(view)->batch, SV_CAUSE_BAD_ARGUMENT,
			     "a FLUSH has an unknown type or level, or more than 4 GiB");
	wr->send_flags |= SV_SEND_BUILT_HERE;
	wr->imm_data = (uint32_t)level << FLUSH_LEVEL_SHIFT | type;
	wr_set_sge(view, 0, 0, (uint32_t)length);
}

static void wr_set_ud_addr(struct ibv_qp_ex *view, struct ibv_ah *ah, uint32_t qp_number,
			   uint32_t qkey)
{
	struct ibv_send_wr *wr = &qp_of(view)->batch->last->wr;

	wr->wr.ud.ah = ah;
	wr->wr.ud.remote_qpn = qp_number;
	wr->wr.ud.remote_qkey = qkey;
}

static void wr_set_xrc_srqn(struct ibv_qp_ex *view, uint32_t srq_number)
{
	qp_of(view)->batch->last->wr.qp_type.xrc.remote_srqn = srq_number;
}

static void wr_start(struct ibv_qp_ex *view)
{
	sv_lock(&qp_of(view)->batch->lock);
}

static void wr_abort(struct ibv_qp_ex *view)
{
	struct sv_batch *batch = qp_of(view)->batch;

	batch->count = 0;
	batch->cause = SV_CAUSE_NONE;
	batch->last = draft_at(batch, 0);
	sv_unlock(&batch->lock);
}

static SV_COLD int report_mistake(const struct sv_qp *qp)
{
	struct sv_engine *engine = sv_engine_of(qp->shard);

	sv_engine_lock(engine);

	int error = sv_explain(&qp->device->log, SV_LOG_WARN, qp->batch->cause, "qp %#x: %s",
			       qp->number, qp->batch->mistake);

	sv_engine_finish(engine);
	return error;
}

/* The drafts may have moved as the batch grew, so their pointers are set only now. */
static const struct ibv_send_wr *link_drafts(const struct sv_batch *batch)
{
	struct ibv_send_wr *next = NULL;

	for (uint32_t i = batch->count; i--;) {
		struct draft *draft = draft_at(batch, i);

		draft->wr.next = next;
		draft->wr.sg_list = draft->sge;
		if (draft->wr.send_flags & IBV_SEND_INLINE)
			draft->sge[0].addr = (uintptr_t)&draft->sge[1];
		next = &draft->wr;
	}
	return next;
}

static int wr_complete(struct ibv_qp_ex *view)
{
	struct sv_qp *qp = qp_of(view);
	int error = sv_unlikely(qp->batch->cause != SV_CAUSE_NONE)
			    ? report_mistake(qp)
			    : sv_post_all(qp, link_drafts(qp->batch));

	wr_abort(view);
	if (sv_unlikely(error))
		errno = error;
	return error;
}

static void set_calls(struct ibv_qp_ex *view)
{
	static const struct newer_calls newer = { wr_abort, wr_atomic_write, wr_flush };

	view->wr_atomic_cmp_swp = wr_atomic_cmp_swp;
	view->wr_atomic_fetch_add = wr_atomic_fetch_add;
	view->wr_bind_mw = wr_bind_mw;
	view->wr_local_inv = wr_local_inv;
	view->wr_rdma_read = wr_rdma_read;
	view->wr_rdma_write = wr_rdma_write;
	view->wr_rdma_write_imm = wr_rdma_write_imm;
	view->wr_send = wr_send;
	view->wr_send_imm = wr_send_imm;
	view->wr_send_inv = wr_send_inv;
	view->wr_send_tso = wr_send_tso;
	view->wr_set_ud_addr = wr_set_ud_addr;
	view->wr_set_xrc_srqn = wr_set_xrc_srqn;
	view->wr_set_inline_data = wr_set_inline_data;
	view->wr_set_inline_data_list = wr_set_inline_data_list;
	view->wr_set_sge = wr_set_sge;
	view->wr_set_sge_list = wr_set_sge_list;
	view->wr_start = wr_start;
	view->wr_complete = wr_complete;
	memcpy((char *)qp_of(view) + offsetof(struct ibv_qp_ex, wr_abort), &newer, sizeof(newer));
}

int sv_batch_create(struct sv_qp *qp)
{
	struct sv_batch *batch = calloc(1, sizeof(*batch));

	qp->batch = batch;
	if (batch) {
		batch->capacity = FIRST_CAPACITY;
		batch->stride = (uint32_t)(sizeof(struct draft) + sizeof(struct ibv_sge) +
					   qp->sq.stride - sizeof(struct sv_send_wqe));
		batch->drafts = malloc((size_t)batch->capacity * batch->stride);
		batch->last = (void *)batch->drafts;
	}
	if (!batch || !batch->drafts)
		return sv_refuse_errno(&qp->device->log, ENOMEM, "allocate the QP");
	set_calls(&qp->ex);
	return 0;
}

void sv_batch_destroy(struct sv_qp *qp)
{
	if (!qp->batch)
		return;
	sv_free_later(qp->device, qp->batch->drafts);
	sv_free_later(qp->device, qp->batch);
}
