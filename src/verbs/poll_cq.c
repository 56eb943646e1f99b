#include "verbs/poll_cq.h"

#include <errno.h>

#include "check/check.h"
#include "engine/poll.h"
#include "verbs/context.h"
#include "verbs/observer.h"
#include "verbs/trace.h"

static struct sv_cq *cq_of(struct ibv_cq_ex *view)
{
	return sv_container_of(view, struct sv_cq, ex);
}

static SV_COLD int refuse_defunct(const struct sv_cq *cq, const char *verb)
{
	return cq->object.destroyed ? sv_check_refuse_destroyed(cq->device, &cq->object)
				    : sv_refuse_closed(cq->device, verb);
}

/* A defunct CQ counts as overrun, so that a poll has one case to look for. Needs the lock. */
static SV_COLD int refuse_poll(struct sv_cq *cq, const char *verb)
{
	return cq->object.defunct ? refuse_defunct(cq, verb) : EOVERFLOW;
}

static SV_INLINE bool needs_to_receive(struct sv_engine *engine, struct sv_cq *cq, uint32_t wanted)
{
	return sv_cq_count(cq) < wanted && sv_poll_has_work(engine, cq);
}

static SV_INLINE bool has_news(const struct sv_cq *cq)
{
	return sv_cq_count(cq) || sv_unlikely(sv_cq_is_overrun(cq));
}

/* Takes the lock, and receives if need be. False if there is nothing to poll, and no lock. */
static SV_INLINE bool begin_poll(struct sv_engine *engine, struct sv_cq *cq, uint32_t wanted,
				 bool receives)
{
	if ((!receives && !has_news(cq)) || sv_unlikely(!sv_engine_enter(engine)))
		return false;
	/* Its first QP has just been made, so it is empty. */
	if (sv_unlikely(cq->placement.shard != &engine->shard)) {
		sv_engine_finish(engine);
		return false;
	}
	if (receives || sv_unlikely(sv_reply_is_expected(&engine->reply_wait)))
		sv_poll_receive(engine, cq, wanted);
	return true;
}

/* The same for a CQ that has entries, when they are all that the poll needs. */
static SV_INLINE bool begin_brief_poll(struct sv_engine *engine, const struct sv_cq *cq,
				       struct sv_lock **lock)
{
	if (!sv_engine_enter_briefly(engine, lock))
		return false;
	if (sv_likely(cq->placement.shard == &engine->shard && !sv_cq_is_overrun(cq) &&
		      sv_cq_count(cq) && !sv_reply_is_expected(&engine->reply_wait)))
		return true;
	sv_lock_back_out(*lock);
	return false;
}

/* At least one. */
static SV_INLINE int take(struct sv_cq *cq, int count, struct ibv_wc *wc, bool observed)
{
	int taken = 0;

	do
		wc[taken] = observed ? sv_observer_take(cq).wc : sv_cq_take(cq)->wc;
	while (sv_unlikely(++taken < count) && sv_cq_count(cq));
	return taken;
}

static SV_INLINE int poll_cq(struct sv_cq *cq, int count, struct ibv_wc *wc, bool receives,
			     bool observed)
{
	struct sv_engine *engine = sv_engine_of(cq->placement.shard);
	int taken = 0;

	if (begin_poll(engine, cq, (uint32_t)count, receives)) {
		if (sv_unlikely(sv_cq_is_overrun(cq)))
			taken = -refuse_poll(cq, "ibv_poll_cq");
		else if (count > 0 && sv_cq_count(cq))
			taken = take(cq, count, wc, observed);
		sv_engine_finish(engine);
	}
	if (!taken)
		sv_poll_found_nothing(engine);
	return taken;
}

static SV_FLATTEN int poll_receiving(struct sv_cq *cq, int count, struct ibv_wc *wc)
{
	return poll_cq(cq, count, wc, true, false);
}

static SV_NOINLINE int poll_taking(struct sv_cq *cq, int count, struct ibv_wc *wc)
{
	return poll_cq(cq, count, wc, false, false);
}

static SV_INLINE int poll_briefly(struct sv_cq *cq, int count, struct ibv_wc *wc,
				  struct sv_engine *engine)
{
	struct sv_lock *lock;

	if (sv_unlikely(count <= 0 || !begin_brief_poll(engine, cq, &lock)))
		return poll_taking(cq, count, wc);

	int taken = take(cq, count, wc, false);

	sv_unlock_untold(lock);
	return taken;
}

static SV_COLD void note_poll(struct sv_cq *cq, int wanted, int taken)
{
	atomic_store_explicit(&cq->emptied, taken < wanted, memory_order_relaxed);
	if (taken > 0)
		sv_log(&cq->device->log, SV_LOG_TRACE, "ibv_poll_cq: takes %d", taken);
}

static SV_COLD int poll_observed(struct sv_cq *cq, int count, struct ibv_wc *wc)
{
	struct sv_engine *engine = sv_engine_of(cq->placement.shard);
	int error = sv_trace_call(cq->device, "ibv_poll_cq");
	int taken = error ? -error
			  : poll_cq(cq, count, wc, needs_to_receive(engine, cq, (uint32_t)count),
				    sv_device_has_hook(cq->device, SV_HOOK_OBSERVER));

	note_poll(cq, count, taken);
	return taken;
}

static SV_NOINLINE int poll_at_hand(struct sv_cq *cq, int count, struct ibv_wc *wc,
				    struct sv_engine *engine)
{
	return poll_briefly(cq, count, wc, engine);
}

static SV_NOINLINE int poll_looking(struct sv_cq *cq, int count, struct ibv_wc *wc,
				    struct sv_engine *engine)
{
	if (sv_poll_has_work(engine, cq))
		return poll_receiving(cq, count, wc);
	if (has_news(cq))
		return poll_at_hand(cq, count, wc, engine);
	sv_poll_found_nothing(engine);
	return 0;
}

int sv_poll_cq(struct ibv_cq *view, int count, struct ibv_wc *wc)
{
	struct sv_cq *cq = sv_container_of(view, struct sv_cq, ibv);
	struct sv_engine *engine = sv_engine_of(cq->placement.shard);

	if (sv_device_has_hook(cq->device, SV_HOOK_CALLS))
		return poll_observed(cq, count, wc);
	if (sv_cq_count(cq) < (uint32_t)count)
		return poll_looking(cq, count, wc, engine);
	return poll_briefly(cq, count, wc, engine);
}

int sv_req_notify_cq(struct ibv_cq *view, int solicited_only)
{
	struct sv_cq *cq = sv_container_of(view, struct sv_cq, ibv);
	int error = sv_device_has_hook(cq->device, SV_HOOK_CALLS)
			    ? sv_trace_call(cq->device, "ibv_req_notify_cq")
			    : 0;

	if (error || (!view->channel && !sv_cq_is_overrun(cq)))
		return error;

	struct sv_engine *engine = sv_engine_enter_placed(&cq->placement);

	if (sv_unlikely(!engine))
		return sv_refuse_reentry(cq->device, "ibv_req_notify_cq");

	enum sv_arming arming = solicited_only ? SV_ARMED_SOLICITED : SV_ARMED;

	if (cq->channel && sv_device_has_hook(cq->device, SV_HOOK_OBSERVER))
		sv_observer_arm(engine, cq, arming);
	else if (sv_likely(cq->channel))
		sv_poll_arm(engine, cq, arming);
	else if (cq->object.defunct)
		error = refuse_defunct(cq, "ibv_req_notify_cq");
	sv_engine_finish(engine);
	return error;
}

static SV_INLINE void show(struct sv_cq *cq, const struct sv_cqe *cqe)
{
	cq->current = *cqe;
	cq->ex.status = cqe->wc.status;
	cq->ex.wr_id = cqe->wc.wr_id;
}

static SV_INLINE int poll_one(struct sv_cq *cq, bool receives, bool observed)
{
	struct sv_engine *engine = sv_engine_of(cq->placement.shard);
	int error = 0;

	if (!begin_poll(engine, cq, 1, receives))
		return ENOENT;
	if (sv_unlikely(sv_cq_is_overrun(cq))) {
		error = refuse_poll(cq, "ibv_start_poll");
	} else if (!sv_cq_count(cq)) {
		error = ENOENT;
	} else if (observed) {
		const struct sv_cqe cqe = sv_observer_take(cq);

		show(cq, &cqe);
	} else {
		show(cq, sv_cq_take(cq));
	}
	sv_engine_finish(engine);
	return error;
}

static SV_FLATTEN int poll_one_receiving(struct sv_cq *cq)
{
	return poll_one(cq, true, false);
}

static SV_NOINLINE int poll_one_taking(struct sv_cq *cq)
{
	return poll_one(cq, false, false);
}

static SV_COLD int poll_one_observed(struct sv_cq *cq)
{
	int error = poll_one(cq, needs_to_receive(sv_engine_of(cq->placement.shard), cq, 1),
			     sv_device_has_hook(cq->device, SV_HOOK_OBSERVER));

	note_poll(cq, 1, !error);
	return error;
}

static SV_INLINE int next_poll(struct ibv_cq_ex *view)
{
	struct sv_cq *cq = cq_of(view);
	struct sv_engine *engine = sv_engine_of(cq->placement.shard);

	if (sv_device_has_hook(cq->device, SV_HOOK_CALLS))
		return poll_one_observed(cq);
	if (needs_to_receive(engine, cq, 1))
		return poll_one_receiving(cq);
	if (!has_news(cq))
		return ENOENT;

	struct sv_lock *lock;

	if (sv_unlikely(!begin_brief_poll(engine, cq, &lock)))
		return poll_one_taking(cq);
	show(cq, sv_cq_take(cq));
	sv_unlock_untold(lock);
	return 0;
}

static void end_poll(struct ibv_cq_ex *view)
{
	if (!cq_of(view)->single_threaded)
		sv_unlock(&cq_of(view)->poll_lock);
}

static int start_poll(struct ibv_cq_ex *view, struct ibv_poll_cq_attr *attr)
{
	struct sv_cq *cq = cq_of(view);

	if (sv_unlikely(attr && attr->comp_mask))
		return EINVAL;

	int error = sv_device_has_hook(cq->device, SV_HOOK_CALLS)
			    ? sv_trace_call(cq->device, "ibv_start_poll")
			    : 0;

	if (sv_unlikely(error))
		return error;
	if (!cq->single_threaded)
		sv_lock(&cq->poll_lock);
	error = next_poll(view);

	/* The program calls ibv_end_poll() only after a success. */
	if (error) {
		end_poll(view);
		sv_poll_found_nothing(sv_engine_of(cq->placement.shard));
	}
	return error;
}

#define DEFINE_READER(type, name, value)                          \
	static type read_##name(struct ibv_cq_ex *view)           \
	{                                                         \
		const struct sv_cqe *cqe = &cq_of(view)->current; \
		return value;                                     \
	}

DEFINE_READER(enum ibv_wc_opcode, opcode, cqe->wc.opcode)
DEFINE_READER(uint32_t, vendor_err, cqe->wc.vendor_err)
DEFINE_READER(uint32_t, byte_len, cqe->wc.byte_len)
DEFINE_READER(__be32, imm_data, cqe->wc.imm_data)
DEFINE_READER(uint32_t, qp_num, cqe->wc.qp_num)
DEFINE_READER(uint32_t, src_qp, cqe->wc.src_qp)
DEFINE_READER(unsigned int, wc_flags, cqe->wc.wc_flags)
DEFINE_READER(uint32_t, slid, cqe->wc.slid)
DEFINE_READER(uint8_t, sl, cqe->wc.sl)
DEFINE_READER(uint8_t, dlid_path_bits, cqe->wc.dlid_path_bits)
DEFINE_READER(uint64_t, completion_ts, cqe->timestamp)
DEFINE_READER(uint64_t, completion_wallclock_ns, cqe->timestamp + cq_of(view)->wallclock_offset)

/* Only raw-packet QPs, which the device lacks, strip VLANs or tag flows. */
static uint16_t read_cvlan(struct ibv_cq_ex *view)
{
	(void)view;
	return 0;
}

static uint32_t read_flow_tag(struct ibv_cq_ex *view)
{
	(void)view;
	return 0;
}

static void read_tm_info(struct ibv_cq_ex *view, struct ibv_wc_tm_info *info)
{
	info->tag = cq_of(view)->current.tag;
	info->priv = cq_of(view)->current.tag_context;
}

void sv_cq_extend(struct sv_cq *cq)
{
	struct ibv_cq_ex *view = &cq->ex;

	cq->wallclock_offset = sv_clock_read(CLOCK_REALTIME) - sv_now();
	view->start_poll = start_poll;
	view->next_poll = next_poll;
	view->end_poll = end_poll;
	view->read_opcode = read_opcode;
	view->read_vendor_err = read_vendor_err;
	view->read_byte_len = read_byte_len;
	view->read_imm_data = read_imm_data;
	view->read_qp_num = read_qp_num;
	view->read_src_qp = read_src_qp;
	view->read_wc_flags = read_wc_flags;
	view->read_slid = read_slid;
	view->read_sl = read_sl;
	view->read_dlid_path_bits = read_dlid_path_bits;
	view->read_completion_ts = read_completion_ts;
	view->read_completion_wallclock_ns = read_completion_wallclock_ns;
	view->read_cvlan = read_cvlan;
	view->read_flow_tag = read_flow_tag;
	view->read_tm_info = read_tm_info;
}
