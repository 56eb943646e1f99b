/*
 * The responder's execution half: checks keys, finds the receive, copies and completes. It knows
 * nothing of PSNs, and runs in the process that owns the memory.
 */
#ifndef SV_TRANSPORT_EXECUTE_H
#define SV_TRANSPORT_EXECUTE_H

#include "device/qp.h"

enum sv_outcome {
	SV_EXECUTED,
	SV_NO_RECEIVE,
	SV_INVALID_REQUEST,
	SV_INVALID_ACCESS, /* An invalid request that the specification reports as an access error.
			    */
	SV_ACCESS_VIOLATION,
	SV_RESPONDER_FAULT,
	SV_OUTCOME_COUNT,
};

struct sv_verdict {
	uint32_t outcome;
	uint32_t status; /* Not IBV_WC_SUCCESS if a receive, `wr_id`, has completed with the error.
			  */
	uint64_t original; /* An atomic's result. */
	uint64_t wr_id;
	struct sv_reason reason; /* Set for an error. */
};

static inline void sv_verdict_init(struct sv_verdict *verdict)
{
	verdict->outcome = SV_EXECUTED;
	verdict->status = IBV_WC_SUCCESS;
	verdict->original = 0;
}

/* Fills in a verdict for an error, and gives false. */
#define sv_reject(verdict, how, ...) \
	((verdict)->outcome = (how), sv_because(&(verdict)->reason, __VA_ARGS__))

/* What a QP's and a key's access flags must both allow. */
static inline uint32_t sv_operation_rights(enum sv_operation operation)
{
	static const uint8_t rights[SV_OPERATION_CONTROL + 1] = {
		[SV_OPERATION_WRITE] = IBV_ACCESS_REMOTE_WRITE,
		[SV_OPERATION_READ] = IBV_ACCESS_REMOTE_READ,
		[SV_OPERATION_COMPARE_SWAP] = IBV_ACCESS_REMOTE_ATOMIC,
		[SV_OPERATION_FETCH_ADD] = IBV_ACCESS_REMOTE_ATOMIC,
		[SV_OPERATION_ATOMIC_WRITE] = IBV_ACCESS_REMOTE_WRITE,
	};

	return rights[operation];
}

/* Executes a request packet that is in sequence. A READ is only checked. */
void sv_execute(enum sv_instance in, struct sv_executor *executor, const struct sv_packet *packet,
		const uint8_t *payload, struct sv_verdict *verdict);

/* The parts of that, for datagrams and tag matching. */

/* The receive for a new message, or NULL. It stays valid until the lock is released. */
const struct sv_recv_wqe *sv_executor_take(enum sv_instance in, struct sv_executor *executor);
/* Keeps a receive for the packets to come. */
void sv_executor_hold(struct sv_executor *executor, const struct sv_recv_wqe *wqe,
		      enum sv_holding what);
/* Copies into a receive at `offset`. On failure, completes it with the error, unless UC drops. */
bool sv_executor_place(enum sv_instance in, struct sv_executor *executor,
		       const struct sv_recv_wqe *wqe, uint32_t offset, const uint8_t *data,
		       uint32_t length, struct sv_verdict *verdict);
/* Begins the completion of a receive and lets go of it. NULL, with a verdict, on an overrun. */
struct sv_cqe *sv_executor_finish(enum sv_instance in, struct sv_executor *executor,
				  const struct sv_recv_wqe *wqe, struct sv_verdict *verdict);
void sv_executor_fail_receive(struct sv_executor *executor, const struct sv_recv_wqe *wqe,
			      enum ibv_wc_status status, enum sv_cause cause);

/* The message in progress will not be finished: flush its receive, or drop it silently. */
void sv_executor_flush_held(struct sv_executor *executor);
void sv_executor_drop_held(struct sv_executor *executor);

#endif
