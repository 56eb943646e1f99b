#include "strict/calls.h"

#include <inttypes.h>
#include <linux/capability.h>
#include <sys/resource.h>

#include "check/check.h"
#include "config/leniency.h"
#include "engine/engine.h"
#include "explain/names.h"

/* Long enough for a peer on a loaded machine to have sent. */
#define SLOW_CALL (15 * SV_MILLISECOND)
#define ARMING_STEP (100 * SV_MICROSECOND)

enum {
	SLOW_QPS = 4,
	SEND_FLAGS = IBV_SEND_FENCE | IBV_SEND_SIGNALED | IBV_SEND_SOLICITED | IBV_SEND_INLINE |
		     IBV_SEND_IP_CSUM,
};

static bool may_lock_all(void)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = { 0 };

	return syscall(SYS_capget, &header, sets) == 0 && (sets[0].effective >> CAP_IPC_LOCK & 1);
}

int sv_strict_check_memlock(struct sv_device *device, uint64_t size)
{
	uint64_t total = sv_process_of(device)->pinned_bytes + size;
	struct rlimit limit;

	if (sv_is_lenient(&device->config, SV_LENIENCY_UNCOUNTED_MEMORY) || !size ||
	    getrlimit(RLIMIT_MEMLOCK, &limit) || total <= limit.rlim_cur || may_lock_all())
		return 0;
	sv_strict_note(device, SV_QUIRK_MEMLOCK, sv_check_caller(device),
		       "a region of %" PRIu64 " KiB", size / 1024);
	return sv_refuse_loudly(
		&device->log, SV_CAUSE_MEMLOCK,
		"%" PRIu64 " KiB would be pinned in all, and RLIMIT_MEMLOCK is %" PRIu64 " KiB",
		total / 1024, (uint64_t)limit.rlim_cur / 1024);
}

int sv_strict_check_send(const struct sv_qp *qp, const struct ibv_send_wr *wr)
{
	unsigned int meaningless = wr->send_flags & ~(unsigned int)SEND_FLAGS & UINT16_MAX;

	if (wr->opcode == IBV_WR_RDMA_READ || (sv_wr_infos[wr->opcode].traits & SV_WR_IS_ATOMIC))
		meaningless |= wr->send_flags & IBV_SEND_INLINE;
	if (!meaningless)
		return 0;
	return sv_explain(&qp->device->log, SV_LOG_WARN, SV_CAUSE_BAD_ARGUMENT,
			  "qp %#x wr %" PRIu64 ": the bits %#x of send_flags do not apply to a %s",
			  qp->number, wr->wr_id, meaningless, sv_wr_opcode_name(wr->opcode));
}

static void take_time(struct sv_device *device, uint64_t duration)
{
	int saved = errno;
	const char *verb = sv_pause_verb(device);

	sv_sleep(duration);
	sv_resume_verb(device, verb);
	sv_process_catch_up(sv_process_of(device));
	errno = saved;
}

/* By the order in which the two processes began, which a replay repeats; else by QP number. */
static bool is_slow_end(struct sv_qp *qp, uint32_t peer)
{
	const struct sv_path *path = sv_path_to(sv_engine_of(qp->shard), sv_slot_of(peer), NULL);
	pid_t other =
		path && !path->outbox.is_at_home ? sv_registry_peer_pid(path->outbox.watch.fd) : 0;
	bool is_later = other ? getpid() > other : qp->number > peer;

	return is_later == qp->device->config.seed % 2;
}

/* Both ends have one seed, and if both were slow, neither would be late. So one of them is. */
void sv_strict_before_connecting(struct sv_qp *qp, uint32_t peer)
{
	struct sv_device *device = qp->device;

	if (!sv_has_quirk(&device->config, SV_QUIRK_SLOW_CALLS) || qp->ordinal > SLOW_QPS ||
	    qp->type == IBV_QPT_UD || !is_slow_end(qp, peer))
		return;
	sv_strict_note(device, SV_QUIRK_SLOW_CALLS, sv_check_caller(device), "connecting qp @%u",
		       qp->ordinal);
	take_time(device, SLOW_CALL);
}

void sv_strict_before_receiving(struct sv_qp *qp)
{
	struct sv_device *device = qp->device;

	if (!sv_has_quirk(&device->config, SV_QUIRK_SLOW_CALLS) || qp->ordinal > SLOW_QPS ||
	    qp->rq.posted || !sv_qp_can_receive(qp))
		return;
	device->strict->noted &= ~SV_QUIRK_BIT(SV_QUIRK_SLOW_CALLS);
	sv_strict_note(device, SV_QUIRK_SLOW_CALLS, sv_check_caller(device),
		       "the first receive of qp @%u", qp->ordinal);
	take_time(device, SLOW_CALL);
}

/* Gives a completion the time to slip in behind an empty poll. */
void sv_strict_before_arming(struct sv_cq *cq)
{
	struct sv_device *device = cq->device;

	if (!device->strict || !cq->emptied || cq->arming != SV_UNARMED || !cq->placement.settled)
		return;

	uint64_t delay = sv_strict_delay(device, SV_QUIRK_COMPLETION_BEFORE_ARMING, 0,
					 device->strict->armings++);

	for (uint64_t end = sv_now() + 2 * delay; !sv_cq_count(cq) && sv_now() < end;)
		take_time(device, ARMING_STEP);
	if (delay && sv_cq_count(cq))
		sv_strict_note(device, SV_QUIRK_COMPLETION_BEFORE_ARMING, sv_check_caller(device),
			       "the arming of cq %u", cq->object.handle);
}

/* As mlx5 does for entries that it has not seen polled. The program's next poll takes them. */
void sv_strict_after_arming(struct sv_cq *cq)
{
	struct sv_device *device = cq->device;

	if (!sv_has_quirk(&device->config, SV_QUIRK_EXTRA_EVENT) || cq->arming != SV_ARMED ||
	    !sv_cq_count(cq) ||
	    sv_quirk_draw(SV_QUIRK_EXTRA_EVENT, device->config.seed, device->strict->armings++) % 2)
		return;
	if (!(device->strict->noted & SV_QUIRK_BIT(SV_QUIRK_EXTRA_EVENT)))
		sv_strict_note(device, SV_QUIRK_EXTRA_EVENT, sv_check_caller(device),
			       "the arming of cq %u", cq->object.handle);
	sv_cq_notify(cq);
}
