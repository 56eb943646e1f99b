#include "transport/execute.h"

#include <endian.h>
#include <inttypes.h>

#include "device/observer.h"
#include "transport/tag_match.h"

enum {
	ORDERED_TAIL = 64,
	ATOMIC_SIZE = 8,
	FLUSH_TYPE_MASK = 0xf,
	FLUSH_LEVEL_SHIFT = 4
};

/* An SRQ may be in another PD than its QP. Its PD governs the receives, and the QP's the rkeys. */
static SV_INLINE struct sv_accessor accessor(const struct sv_executor *executor, uint32_t rights,
					     const char *what)
{
	const struct sv_pd *domain =
		rights & SV_ACCESS_LOCAL ? executor->receive_domain : executor->rkey_domain;

	return (struct sv_accessor){ executor->shard->device, domain, executor->qp_number, rights,
				     what };
}

/* Between messages, only UC and tag matching hold a receive. */
static SV_INLINE enum sv_holding holding_in(enum sv_instance in, const struct sv_executor *executor)
{
	return sv_is_short(in) ? SV_HOLDS_NOTHING : (enum sv_holding)executor->holding;
}

static SV_INLINE bool has_receive(enum sv_instance in, const struct sv_executor *executor)
{
	return holding_in(in, executor) != SV_HOLDS_NOTHING || sv_recv_queue_depth(executor->queue);
}

const struct sv_recv_wqe *sv_executor_take(enum sv_instance in, struct sv_executor *executor)
{
	struct sv_recv_queue *queue = executor->queue;

	if (sv_unlikely(holding_in(in, executor) != SV_HOLDS_NOTHING))
		return executor->held;
	if (sv_unlikely(!sv_recv_queue_depth(queue)))
		return NULL;

	const struct sv_recv_wqe *wqe = sv_recv_queue_at(queue, queue->taken++);

	if (executor->srq)
		sv_srq_check_limit(executor->srq);
	return wqe;
}

void sv_executor_hold(struct sv_executor *executor, const struct sv_recv_wqe *wqe,
		      enum sv_holding what)
{
	memcpy(executor->held, wqe, sv_recv_wqe_size(wqe->sge_count));
	executor->holding = what;
}

static SV_INLINE struct sv_cqe *begin_completion(enum sv_instance in, struct sv_executor *executor,
						 const struct sv_recv_wqe *wqe)
{
	struct sv_cqe *cqe = sv_cq_reserve(executor->cq);
	bool tagged = holding_in(in, executor) == SV_HOLDS_TAG;

	if (!sv_is_short(in))
		executor->holding = SV_HOLDS_NOTHING;
	if (sv_unlikely(!cqe)) {
		executor->queue->in_use -= !tagged;
		return NULL;
	}
	cqe->wc.wr_id = wqe->wr_id;
	cqe->wc.opcode = IBV_WC_RECV;
	cqe->wc.qp_num = executor->qp_number;
	cqe->in_use = &executor->queue->in_use;
	cqe->slots = !tagged;
	return cqe;
}

struct sv_cqe *sv_executor_finish(enum sv_instance in, struct sv_executor *executor,
				  const struct sv_recv_wqe *wqe, struct sv_verdict *verdict)
{
	struct sv_cqe *cqe = begin_completion(in, executor, wqe);

	if (sv_unlikely(!cqe))
		(void)sv_reject(verdict, SV_RESPONDER_FAULT, SV_CAUSE_CQ_OVERRUN,
				"the receive CQ has overrun");
	return cqe;
}

SV_COLD void sv_executor_fail_receive(struct sv_executor *executor, const struct sv_recv_wqe *wqe,
				      enum ibv_wc_status status, enum sv_cause cause)
{
	struct sv_cqe *cqe = begin_completion(SV_GENERAL, executor, wqe);

	if (!cqe)
		return;
	cqe->wc.status = status;
	cqe->wc.vendor_err = cause;
	sv_cq_commit(executor->cq, cqe, true);
}

void sv_executor_flush_held(struct sv_executor *executor)
{
	if (executor->holding != SV_HOLDS_NOTHING)
		sv_executor_fail_receive(executor, executor->held, IBV_WC_WR_FLUSH_ERR,
					 SV_CAUSE_FLUSHED);
}

void sv_executor_drop_held(struct sv_executor *executor)
{
	if (executor->holding == SV_HOLDS_RECEIVE)
		executor->queue->in_use--;
	executor->holding = SV_HOLDS_NOTHING;
}

/* The verdict already has its reason. */
static SV_COLD bool fail_with_receive(struct sv_executor *executor, const struct sv_recv_wqe *wqe,
				      enum ibv_wc_status status, enum sv_outcome outcome,
				      struct sv_verdict *verdict)
{
	verdict->outcome = outcome;
	verdict->status = status;
	verdict->wr_id = wqe->wr_id;
	sv_executor_fail_receive(executor, wqe, status, verdict->reason.cause);
	return false;
}

static SV_COLD bool refuse_length(struct sv_executor *executor, const struct sv_recv_wqe *wqe,
				  uint64_t needed, struct sv_verdict *verdict)
{
	sv_reason_set(&verdict->reason, SV_CAUSE_RECEIVE_TOO_SMALL,
		      "a SEND needs at least %" PRIu64 " bytes, and the receive has %u", needed,
		      wqe->length);
	if (!executor->qp || sv_qp_is_reliable(executor->qp))
		return fail_with_receive(executor, wqe, IBV_WC_LOC_LEN_ERR, SV_INVALID_REQUEST,
					 verdict);
	/* UC drops the message, and keeps the receive for the next. */
	sv_count(executor->shard, SV_COUNTER_OVERSIZED);
	if (executor->holding == SV_HOLDS_NOTHING)
		sv_executor_hold(executor, wqe, SV_HOLDS_RECEIVE);
	verdict->outcome = SV_INVALID_REQUEST;
	return false;
}

static SV_COLD bool fail_placing(struct sv_executor *executor, const struct sv_recv_wqe *wqe,
				 bool is_unmapped, struct sv_verdict *verdict)
{
	if (is_unmapped)
		sv_reason_set(&verdict->reason, SV_CAUSE_UNMAPPED,
			      "the receive names registered memory that is no longer writable");
	return fail_with_receive(executor, wqe, IBV_WC_LOC_PROT_ERR, SV_RESPONDER_FAULT, verdict);
}

static SV_INLINE bool place(enum sv_instance in, struct sv_executor *executor,
			    const struct sv_recv_wqe *wqe, uint32_t offset, const uint8_t *data,
			    uint32_t length, struct iovec *iov, struct sv_verdict *verdict)
{
	const struct sv_accessor who =
		accessor(executor, SV_ACCESS_LOCAL | IBV_ACCESS_LOCAL_WRITE, "the receive");
	int count = sv_key_map(in, &who, wqe->sge, offset, length, iov, &verdict->reason);

	if (sv_likely(count >= 0 &&
		      sv_land(in, (struct sv_landing){ executor->shard->device, executor->qp,
						       SV_LANDS_RECEIVE, iov, (unsigned int)count,
						       .data = data })))
		return true;
	fail_placing(executor, wqe, count >= 0, verdict);
	return false;
}

static SV_NOINLINE bool place_in_list(struct sv_executor *executor, const struct sv_recv_wqe *wqe,
				      uint32_t offset, const uint8_t *data, uint32_t length,
				      struct sv_verdict *verdict)
{
	struct iovec iov[SV_MAX_SGE];

	if (sv_unlikely((uint64_t)offset + length > wqe->length))
		return refuse_length(executor, wqe, (uint64_t)offset + length, verdict);
	return place(SV_GENERAL, executor, wqe, offset, data, length, iov, verdict);
}

bool sv_executor_place(enum sv_instance in, struct sv_executor *executor,
		       const struct sv_recv_wqe *wqe, uint32_t offset, const uint8_t *data,
		       uint32_t length, struct sv_verdict *verdict)
{
	struct iovec piece;

	if (sv_is_short(in) &&
	    sv_likely(wqe->sge_count && sv_first_sge_holds(wqe->sge, offset, length)))
		return place(in, executor, wqe, offset, data, length, &piece, verdict);
	return place_in_list(executor, wqe, offset, data, length, verdict);
}

static SV_COLD bool invalidate(struct sv_executor *executor, const struct sv_recv_wqe *wqe,
			       uint32_t rkey, struct sv_verdict *verdict)
{
	const struct sv_accessor who = accessor(executor, 0, "SEND_WITH_INV");
	struct sv_mw *mw = sv_mw_to_invalidate(&who, rkey, &verdict->reason);

	if (!mw)
		return fail_with_receive(executor, wqe, IBV_WC_LOC_ACCESS_ERR, SV_ACCESS_VIOLATION,
					 verdict);
	sv_mw_unbind(mw);
	return true;
}

static SV_INLINE void complete_message(enum sv_instance in, struct sv_executor *executor,
				       const struct sv_recv_wqe *wqe,
				       const struct sv_packet *packet, struct sv_verdict *verdict)
{
	unsigned int flags = sv_flags_in(in, packet);
	struct sv_cqe *cqe = sv_executor_finish(in, executor, wqe, verdict);

	if (sv_unlikely(!cqe))
		return;
	if (!sv_is_short(in) || sv_operation_in(in, packet) != SV_OPERATION_SEND)
		cqe->wc.opcode = (enum ibv_wc_opcode)executor->wc_opcode;
	cqe->wc.byte_len = sv_is_short(in) ? packet->length : executor->offset;
	if (flags & SV_HAS_IMM) {
		cqe->wc.wc_flags = IBV_WC_WITH_IMM;
		cqe->wc.imm_data = htobe32(packet->immediate);
	} else if (flags & SV_HAS_IETH) {
		cqe->wc.wc_flags = IBV_WC_WITH_INV;
		cqe->wc.invalidated_rkey = packet->immediate;
	}
	if (!sv_is_short(in) && sv_unlikely(executor->wc_opcode == IBV_WC_TM_RECV))
		sv_tag_describe(executor, cqe);
	sv_cq_commit(executor->cq, cqe, packet->flags & SV_PACKET_SOLICITED);
}

static void execute_send(enum sv_instance in, struct sv_executor *executor,
			 const struct sv_packet *packet, const uint8_t *payload,
			 struct sv_verdict *verdict)
{
	unsigned int flags = sv_flags_in(in, packet);
	const struct sv_recv_wqe *wqe = executor->held;
	uint32_t offset = flags & SV_IS_FIRST ? 0 : executor->offset;
	uint32_t skip = 0;

	if (flags & SV_IS_FIRST) {
		if (!sv_is_short(in))
			executor->wc_opcode = IBV_WC_RECV;
		if (!sv_is_short(in) &&
		    sv_unlikely(executor->srq && executor->srq->type == IBV_SRQT_TM)) {
			if (!(wqe = sv_tag_match(executor, packet, payload, &skip, verdict)))
				return;
		} else if (sv_unlikely(!has_receive(in, executor))) {
			verdict->outcome = SV_NO_RECEIVE;
			return;
		} else {
			wqe = sv_executor_take(in, executor);
		}
	}
	if (sv_unlikely(!sv_executor_place(in, executor, wqe, offset, payload + skip,
					   packet->length - skip, verdict)))
		return;
	if (!sv_is_short(in))
		executor->offset = offset + packet->length - skip;
	if (!(flags & SV_IS_LAST)) {
		if (executor->holding == SV_HOLDS_NOTHING)
			sv_executor_hold(executor, wqe, SV_HOLDS_RECEIVE);
	} else if (!(flags & SV_HAS_IETH) ||
		   invalidate(executor, wqe, packet->immediate, verdict)) {
		complete_message(in, executor, wqe, packet, verdict);
	}
}

static SV_INLINE bool translate(const struct sv_accessor *who, uint32_t rkey, uint64_t va,
				uint64_t length, void **host, struct sv_verdict *verdict)
{
	if (sv_likely(sv_key_translate(who, rkey, va, length, host, &verdict->reason)))
		return true;
	verdict->outcome = SV_ACCESS_VIOLATION;
	return false;
}

static SV_COLD bool reject_unmapped(const char *what, struct sv_verdict *verdict)
{
	return sv_reject(verdict, SV_ACCESS_VIOLATION, SV_CAUSE_UNMAPPED,
			 "%s reaches registered memory that is no longer writable", what);
}

/* Checks all that is left of the WRITE, so nothing lands of one that is out of bounds. */
static bool write_payload(enum sv_instance in, const struct sv_executor *executor,
			  const uint8_t *payload, uint32_t length, bool has_immediate,
			  struct sv_verdict *verdict)
{
	const struct sv_accessor who = accessor(executor, IBV_ACCESS_REMOTE_WRITE, "WRITE");
	uint32_t left = executor->length - executor->offset;
	uint32_t after = left - length;
	void *host;

	if (!translate(&who, executor->rkey, executor->va + executor->offset, left, &host, verdict))
		return false;
	return sv_unlikely(host == SV_IOV_VOID) ||
	       sv_land(in, (struct sv_landing){ executor->shard->device, executor->qp,
						SV_LANDS_WRITE, &(struct iovec){ host, length }, 1,
						payload, executor->rkey,
						ORDERED_TAIL - SV_MIN(after, ORDERED_TAIL), !after,
						has_immediate }) ||
	       reject_unmapped(who.what, verdict);
}

/* UC drops a bad WRITE and keeps its receive. */
static SV_COLD void fail_write_with_immediate(struct sv_executor *executor,
					      struct sv_verdict *verdict)
{
	if (!executor->qp || sv_qp_is_reliable(executor->qp))
		fail_with_receive(executor, sv_executor_take(SV_GENERAL, executor),
				  IBV_WC_LOC_ACCESS_ERR, SV_ACCESS_VIOLATION, verdict);
}

static void execute_write(enum sv_instance in, struct sv_executor *executor,
			  const struct sv_packet *packet, const uint8_t *payload,
			  struct sv_verdict *verdict)
{
	unsigned int flags = sv_flags_in(in, packet);

	if (flags & SV_IS_FIRST) {
		executor->va = packet->va;
		executor->rkey = packet->rkey;
		executor->length = packet->dma_length;
		executor->offset = 0;
	}

	uint32_t left = executor->length - executor->offset;

	if (sv_unlikely(flags & SV_IS_LAST ? packet->length != left : packet->length >= left)) {
		(void)sv_reject(verdict, SV_INVALID_ACCESS, SV_CAUSE_BAD_LENGTH,
				"%s has %u bytes where %u of the WRITE are left",
				sv_opcode_name(packet->opcode), packet->length, left);
		return;
	}
	if ((flags & SV_HAS_IMM) && !has_receive(in, executor)) {
		verdict->outcome = SV_NO_RECEIVE;
		return;
	}
	/* An empty WRITE names no memory, so its key is not checked. */
	if (left &&
	    !write_payload(in, executor, payload, packet->length, flags & SV_HAS_IMM, verdict)) {
		if (flags & SV_HAS_IMM)
			fail_write_with_immediate(executor, verdict);
		return;
	}
	executor->offset += packet->length;
	if (flags & SV_HAS_IMM) {
		executor->wc_opcode = IBV_WC_RECV_RDMA_WITH_IMM;
		complete_message(in, executor, sv_executor_take(in, executor), packet, verdict);
	}
}

static bool check_read(const struct sv_executor *executor, const struct sv_packet *packet,
		       struct sv_verdict *verdict)
{
	const struct sv_accessor who = accessor(executor, IBV_ACCESS_REMOTE_READ, "READ");
	uint32_t limit = executor->shard->device->config.port.max_msg_sz;
	void *host;

	if (packet->dma_length > limit)
		return sv_reject(verdict, SV_INVALID_ACCESS, SV_CAUSE_MESSAGE_TOO_LONG,
				 "READ asks for %u bytes, and max_msg_sz is %u", packet->dma_length,
				 limit);
	return !packet->dma_length ||
	       translate(&who, packet->rkey, packet->va, packet->dma_length, &host, verdict);
}

static bool apply_atomic(const struct sv_packet *packet, const uint8_t *payload, void *word,
			 uint64_t *original)
{
	switch (sv_packet_operation(packet)) {
	case SV_OPERATION_FETCH_ADD:
		return sv_guard_fetch_add(word, packet->swap_add, original);
	case SV_OPERATION_COMPARE_SWAP:
		return sv_guard_compare_swap(word, packet->compare, packet->swap_add, original);
	default:
		return sv_guard_write(word, payload, ATOMIC_SIZE, ATOMIC_SIZE);
	}
}

static SV_NOINLINE bool execute_atomic(const struct sv_executor *executor,
				       const struct sv_packet *packet, const uint8_t *payload,
				       struct sv_verdict *verdict)
{
	enum sv_operation operation = sv_packet_operation(packet);
	const struct sv_accessor who =
		accessor(executor, sv_operation_rights(operation), sv_operation_name(operation));
	void *word = NULL;

	if (operation == SV_OPERATION_ATOMIC_WRITE &&
	    (packet->length != ATOMIC_SIZE || packet->dma_length != ATOMIC_SIZE))
		return sv_reject(verdict, SV_INVALID_ACCESS, SV_CAUSE_ATOMIC_LENGTH,
				 "ATOMIC_WRITE has %u bytes, not 8", packet->length);
	if (packet->va % ATOMIC_SIZE == 0 &&
	    !translate(&who, packet->rkey, packet->va, ATOMIC_SIZE, &word, verdict))
		return false;
	if (word == SV_IOV_VOID)
		return sv_reject(verdict, SV_ACCESS_VIOLATION, SV_CAUSE_NO_RIGHTS,
				 "%s uses the null region's key, %#x", who.what, packet->rkey);
	if (!word || (uintptr_t)word % ATOMIC_SIZE)
		return sv_reject(verdict, SV_INVALID_ACCESS, SV_CAUSE_MISALIGNED,
				 "%s at address %#" PRIx64 " is not aligned to 8 bytes", who.what,
				 packet->va);
	if (executor->qp && sv_device_has_hook(who.device, SV_HOOK_OBSERVER) &&
	    who.device->observer->apply_atomic(executor->qp, packet, word, &verdict->original))
		return true;
	return apply_atomic(packet, payload, word, &verdict->original) ||
	       reject_unmapped(who.what, verdict);
}

/* Earlier WRITEs were ordinary stores, so a fence makes them visible to every processor. */
static SV_NOINLINE void execute_flush(const struct sv_executor *executor,
				      const struct sv_packet *packet, struct sv_verdict *verdict)
{
	const struct sv_key *key = sv_key_find(executor->shard->device, packet->rkey);
	bool whole = key && packet->flush >> FLUSH_LEVEL_SHIFT == SV_FLUSH_REGION;
	uint32_t rights = packet->flush & SV_FLUSH_PERSISTENT ? SV_ACCESS_FLUSH_PERSISTENT : 0;
	void *host;

	if ((packet->flush & FLUSH_TYPE_MASK) != SV_FLUSH_PERSISTENT)
		rights |= SV_ACCESS_FLUSH_GLOBAL;

	const struct sv_accessor who = accessor(executor, rights, "FLUSH");

	if (translate(&who, packet->rkey, whole ? key->iova : packet->va,
		      whole ? key->length : packet->dma_length, &host, verdict))
		atomic_thread_fence(memory_order_seq_cst);
}

void sv_execute(enum sv_instance in, struct sv_executor *executor, const struct sv_packet *packet,
		const uint8_t *payload, struct sv_verdict *verdict)
{
	enum sv_operation operation = sv_operation_in(in, packet);

	if (operation == SV_OPERATION_SEND)
		execute_send(in, executor, packet, payload, verdict);
	else if (operation == SV_OPERATION_WRITE)
		execute_write(in, executor, packet, payload, verdict);
	else if (operation == SV_OPERATION_READ)
		check_read(executor, packet, verdict);
	else if (operation == SV_OPERATION_FLUSH)
		execute_flush(executor, packet, verdict);
	else
		execute_atomic(executor, packet, payload, verdict);
}
