#include "strict/gates.h"

#include "base/descriptor.h"
#include "check/report.h"
#include "check/sends.h"
#include "strict/staging.h"

#define STALL (30 * SV_MILLISECOND)
#define ATOMIC_WINDOW (50 * SV_MICROSECOND)
#define PAGE_IS_SHARED (UINT64_C(1) << 61) /* In /proc/self/pagemap. */

enum {
	STALLING_QPS = 4,
	STALL_WITHIN = 16, /* Requests. */
	STALL_EVERY = 1 << 17,
};

static void end_start_delay(struct sv_timer *timer)
{
	sv_qp_wake(sv_container_of(timer, struct sv_strict_qp, start.timer)->qp);
}

static void end_answer_delay(struct sv_timer *timer)
{
	struct sv_strict_qp *state = sv_container_of(timer, struct sv_strict_qp, answer.timer);

	/* What has queued up behind the one that was held goes with it. */
	state->answer.decided = state->qp->responder.replies_made;
	sv_qp_wake(state->qp);
}

void sv_gates_init(struct sv_strict_qp *state)
{
	sv_timer_init(&state->start.timer, end_start_delay);
	sv_timer_init(&state->answer.timer, end_answer_delay);
}

static uint64_t stall(const struct sv_qp *qp, uint32_t number)
{
	const struct sv_config *config = &qp->device->config;

	if (!sv_has_quirk(config, SV_QUIRK_LONG_STALL) || qp->ordinal > STALLING_QPS)
		return 0;

	/* Some one of its very first requests, since a short program has no others. */
	uint64_t draw = sv_quirk_draw(SV_QUIRK_LONG_STALL, config->seed, qp->ordinal);

	return number % STALL_EVERY == (draw % STALL_WITHIN) >> (draw >> 62) ? STALL : 0;
}

static uint64_t choose_start_delay(struct sv_qp *qp, uint32_t number)
{
	uint64_t delay = 0;
	const struct {
		enum sv_quirk_id id;
		uint64_t delay;
	} delays[] = {
		{ SV_QUIRK_LATE_START,
		  sv_strict_delay(qp->device, SV_QUIRK_LATE_START, qp->ordinal, number) },
		{ SV_QUIRK_QP_PASSES_QP,
		  qp->shard->qps.count > 1 || qp->device->config.device_count > 1
			  ? sv_strict_delay(qp->device, SV_QUIRK_QP_PASSES_QP, qp->ordinal, number)
			  : 0 },
		{ SV_QUIRK_LONG_STALL, stall(qp, number) },
	};

	/* A datagram from a buffer that is known to change would be torn, as UCX's are. */
	if (qp->type == IBV_QPT_UD && sv_check_allows(qp->device, SV_FINDING_BUFFER_CHANGED,
						      sv_check_origin_of_send(qp, number)))
		return 0;
	for (size_t i = 0; i < SV_COUNT_OF(delays); i++) {
		if (delays[i].delay)
			sv_strict_note_send(qp, delays[i].id, number);
		delay = SV_MAX(delay, delays[i].delay);
	}
	return delay;
}

bool sv_gates_may_start(struct sv_qp *qp, const struct sv_send_wqe *wqe)
{
	struct sv_strict_qp *state = qp->strict;
	uint32_t number = qp->sq.started;

	if (!state || (wqe->flags & SV_SEND_INTERNAL))
		return true;
	if (state->start.decided != number + 1) {
		uint64_t delay = choose_start_delay(qp, number);

		state->start.decided = number + 1;
		if (delay)
			sv_timer_start(&qp->shard->timers, &state->start.timer, delay);
	}
	if (state->start.timer.running)
		return false;
	if (wqe->flags & IBV_SEND_FENCE)
		sv_staging_land_responses(qp);
	else if (qp->requester.awaited && wqe->opcode != IBV_WR_RDMA_READ &&
		 sv_has_quirk(&qp->device->config, SV_QUIRK_WRITE_PASSES_READ))
		sv_strict_note_send(qp, SV_QUIRK_WRITE_PASSES_READ, number);
	return true;
}

/* A READ takes its data as it is answered, so what comes behind it meanwhile has passed it. */
bool sv_gates_may_answer(struct sv_qp *qp)
{
	struct sv_strict_qp *state = qp->strict;
	uint32_t made = qp->responder.replies_made;

	if (!state)
		return true;
	if (!state->answer.timer.running && state->answer.decided != made) {
		uint64_t delay = SV_MAX(
			sv_strict_delay(qp->device, SV_QUIRK_WRITE_PASSES_READ, qp->ordinal, made),
			sv_strict_delay(qp->device, SV_QUIRK_EXACT_READ_DEPTH, qp->ordinal, made));

		state->answer.decided = made;
		if (delay)
			sv_timer_start(&qp->shard->timers, &state->answer.timer, delay);
	}
	return !state->answer.timer.running;
}

/* Another process's device may use a shared page, and the two stand for one NIC. */
static bool is_private(const void *word)
{
	int saved = errno;
	int fd = (int)syscall(SYS_openat, AT_FDCWD, "/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
	uint64_t page = (uintptr_t)word / (uint64_t)sysconf(_SC_PAGESIZE);
	uint64_t entry = PAGE_IS_SHARED;

	syscall(SYS_pread64, fd, &entry, sizeof(entry), page * sizeof(entry));
	sv_fd_close(&fd);
	errno = saved;
	return !(entry & PAGE_IS_SHARED);
}

bool sv_gates_apply_atomic(struct sv_qp *qp, const struct sv_packet *packet, void *word,
			   uint64_t *original)
{
	enum sv_operation operation = sv_packet_operation(packet);

	if (operation == SV_OPERATION_ATOMIC_WRITE ||
	    !sv_strict_delay(qp->device, SV_QUIRK_ATOMIC_HCA, qp->ordinal,
			     qp->responder.replies_made) ||
	    !sv_guard_fetch_add(word, 0, original) || !is_private(word))
		return false;
	if (operation == SV_OPERATION_COMPARE_SWAP && *original != packet->compare)
		return true;

	uint64_t result = packet->swap_add + (operation == SV_OPERATION_FETCH_ADD ? *original : 0);

	sv_strict_note(qp->device, SV_QUIRK_ATOMIC_HCA, qp->object.origin,
		       "an atomic that qp @%u received", qp->ordinal);
	for (uint64_t end = sv_now() + ATOMIC_WINDOW; sv_now() < end;)
		sv_cpu_relax();
	return sv_guard_write(word, &result, sizeof(result), sizeof(result));
}
