#include "transport/retry.h"

#include <inttypes.h>

#include "device/ah.h"
#include "transport/probe.h"
#include "transport/state.h"
#include "transport/window.h"

enum {
	RNR_FOR_EVER = 7
};

/* Software is descheduled for longer than the shortest timeouts, which NICs round up too. */
#define LEAST_LOCAL_TIMEOUT SV_MILLISECOND
#define LEAST_NETWORK_TIMEOUT (16 * SV_MILLISECOND)
#define GOLDEN_RATIO 0x9e3779b9U
#define LEAST_RNR_WAIT (50 * SV_MICROSECOND)
#define LONG_RNR_STALL (SV_SECOND / SV_MICROSECOND)

static uint64_t ack_timeout(const struct sv_qp *qp)
{
	return SV_MAX(UINT64_C(4096) << qp->attr.timeout,
		      qp->window ? LEAST_NETWORK_TIMEOUT : LEAST_LOCAL_TIMEOUT);
}

static uint64_t rnr_delay(unsigned int code)
{
	/* In units of 10 us: 1, 2, 3, 4, 6, 8, 12 and so on; code 0 is the longest. */
	unsigned int step = code ? code : 32;
	uint64_t units = step == 1 ? 1 : (uint64_t)(2 + step % 2) << (step / 2 - 1);

	return SV_MAX(units * 10 * SV_MICROSECOND, LEAST_RNR_WAIT);
}

/*
 * Once a network has been seen to lose packets, a lost NAK or a lost last packet would cost a
 * whole timeout. Like a NIC's adaptive retransmission, send again sooner, without counting a retry.
 * So does a QP that has timed out, since eight tries are few for a crowded peer.
 */
static bool retries_early(const struct sv_qp *qp)
{
	return qp->window && (qp->window->caution || qp->requester.setbacks.retries) &&
	       qp->attr.retry_cnt;
}

/* It doubles. */
static uint64_t early_interval(const struct sv_qp *qp)
{
	uint64_t patience = sv_congestion_patience(&qp->window->congestion);

	if (!patience || !qp->window->caution)
		patience = SV_MAX(patience, ack_timeout(qp) / 8);
	return SV_MAX(qp->requester.setbacks.waited, patience);
}

/* Adds up to a quarter: senders that lost their packets together must not repeat them together. */
static uint64_t scatter(const struct sv_qp *qp, uint64_t interval)
{
	uint32_t chance = (qp->number + (uint32_t)sv_shard_now(qp->shard)) * GOLDEN_RATIO;

	return interval + interval / 4 * (chance >> 24) / 256;
}

SV_NOINLINE void sv_retry_start_timer(struct sv_qp *qp)
{
	struct sv_requester *requester = &qp->requester;

	if (!qp->attr.timeout)
		return;
	requester->interval = ack_timeout(qp) - SV_MIN(requester->setbacks.waited, ack_timeout(qp));
	if (retries_early(qp))
		requester->interval = SV_MIN(requester->interval, early_interval(qp));
	if (qp->window && requester->setbacks.rewound)
		requester->interval = scatter(qp, requester->interval);
	requester->progressed = false;
	sv_timer_start(&qp->shard->timers, &requester->timer, requester->interval);
}

/* Goes back to the oldest packet that is not acknowledged. */
static void rewind_requester(struct sv_qp *qp)
{
	struct sv_requester *requester = &qp->requester;

	requester->next = requester->unacked;
	requester->awaited = 0;
	requester->setbacks.rewound = true;
	requester->faulted = false;
	requester->setbacks.probing = false;
	qp->sq.next = qp->sq.done;
	sv_timer_stop(&qp->shard->timers, &requester->timer);
	qp->share.unrequested = 0;
	if (qp->window)
		sv_window_end_turn(qp);
	sv_qp_wake(qp);
}

static void give_up(struct sv_qp *qp, const struct sv_reason *why)
{
	struct sv_reason reason;
	struct sv_gid_text address;

	sv_reason_set(&reason, why ? why->cause : SV_CAUSE_NO_ACK,
		      "no ACK from qp %#x at %s after %u retries%s%s", qp->attr.dest_qp_num,
		      sv_gid_text(&qp->route.dgid, &address), qp->attr.retry_cnt, why ? ": " : "",
		      why ? why->text : "");
	sv_qp_fail_send(qp, IBV_WC_RETRY_EXC_ERR, &reason);
}

static void count_retry(struct sv_qp *qp)
{
	qp->requester.setbacks.retries++;
	qp->requester.setbacks.waited = 0;
	qp->counters.retries++;
	sv_qp_tell(qp, SV_QP_RETRIES);
}

static void retry(struct sv_qp *qp, const struct sv_reason *why)
{
	if (qp->requester.setbacks.retries >= qp->attr.retry_cnt) {
		give_up(qp, why);
		return;
	}
	count_retry(qp);
	rewind_requester(qp);
}

void sv_retry_after_timeout(struct sv_qp *qp, const struct sv_reason *why)
{
	sv_count(qp->shard, SV_COUNTER_ACK_TIMEOUT);
	retry(qp, why);
}

static void retry_after_loss(struct sv_qp *qp, enum sv_counter counter)
{
	struct sv_reason why;

	if (qp->requester.in_rnr_wait)
		return;
	sv_count(qp->shard, counter);
	if (qp->window)
		sv_window_lost(qp);
	sv_reason_set(&why, SV_CAUSE_NO_ACK, "the packet with PSN %#x or its response was lost",
		      qp->requester.unacked);
	retry(qp, &why);
}

SV_COLD void sv_retry_after_sequence_nak(struct sv_qp *qp)
{
	retry_after_loss(qp, SV_COUNTER_SEQUENCE_NAK);
}

/* Every response behind a lost one implies the same NAK, so only the first counts. */
SV_COLD void sv_retry_after_implied_nak(struct sv_qp *qp)
{
	if (!qp->requester.setbacks.rewound)
		retry_after_loss(qp, SV_COUNTER_IMPLIED_NAK);
}

static void note_rnr_wait(struct sv_qp *qp, uint64_t delay)
{
	uint32_t *waited = &qp->requester.setbacks.rnr_waited;

	if (*waited >= LONG_RNR_STALL)
		return;
	*waited += (uint32_t)(delay / SV_MICROSECOND);
	if (*waited >= LONG_RNR_STALL)
		sv_explain(&qp->device->log, SV_LOG_WARN, SV_CAUSE_NO_RECEIVE,
			   "qp %#x wr %" PRIu64 ": stalled by RNR NAKs for over a second: "
			   "qp %#x has no receive posted",
			   qp->number, sv_send_queue_at(&qp->sq, qp->sq.done)->wr_id,
			   qp->attr.dest_qp_num);
}

SV_COLD void sv_retry_after_rnr_nak(struct sv_qp *qp, unsigned int timer_code)
{
	struct sv_requester *requester = &qp->requester;
	struct sv_reason reason;

	if (requester->in_rnr_wait)
		return;
	sv_count(qp->shard, SV_COUNTER_RNR_NAK);
	if (requester->setbacks.rnr_retries >= qp->attr.rnr_retry) {
		sv_reason_set(&reason, SV_CAUSE_NO_RECEIVE,
			      "qp %#x had no receive posted, and rnr_retry is %u",
			      qp->attr.dest_qp_num, qp->attr.rnr_retry);
		sv_qp_fail_send(qp, IBV_WC_RNR_RETRY_EXC_ERR, &reason);
		return;
	}
	if (qp->attr.rnr_retry != RNR_FOR_EVER)
		requester->setbacks.rnr_retries++;
	/* The peer is alive, whatever was lost before. */
	requester->setbacks.retries = 0;
	requester->setbacks.waited = 0;
	qp->counters.rnr_retries++;
	sv_qp_tell(qp, SV_QP_WAITS_FOR_RECEIVE);
	note_rnr_wait(qp, rnr_delay(timer_code));
	if (qp->window)
		sv_window_refused(qp);
	rewind_requester(qp);
	requester->in_rnr_wait = true;
	sv_timer_start(&qp->shard->timers, &requester->timer, rnr_delay(timer_code));
}

static void expire_on_network(struct sv_qp *qp)
{
	struct sv_setbacks *setbacks = &qp->requester.setbacks;

	setbacks->waited += qp->requester.interval;
	if (setbacks->waited < ack_timeout(qp)) {
		sv_count(qp->shard, SV_COUNTER_EARLY_RETRANSMIT);
		sv_qp_tell(qp, SV_QP_RETRIES_EARLY);
		sv_window_timed_out(qp);
		rewind_requester(qp);
	} else if (setbacks->retries + 1 < qp->attr.retry_cnt &&
		   (setbacks->retries + 1U) * ack_timeout(qp) <
			   sv_congestion_round_trip(&qp->window->congestion) / 4 * 5) {
		/* The path is longer than the timeout. That costs a retry, but a repeat is no help.
		 */
		sv_count(qp->shard, SV_COUNTER_ACK_TIMEOUT);
		count_retry(qp);
		sv_retry_start_timer(qp);
	} else {
		sv_window_timed_out(qp);
		sv_retry_after_timeout(qp, NULL);
	}
}

/* Shared memory loses nothing, so ask before counting: the peer may only be stopped. */
static void expire_on_this_host(struct sv_qp *qp)
{
	struct sv_reason why;

	if (!qp->shard->messenger->reach(qp, &why)) {
		sv_retry_after_timeout(qp, &why);
		return;
	}
	sv_probe_send(qp);
	sv_retry_start_timer(qp);
}

/* A NIC's timer does not run for packets that its own slow link has yet to carry. */
static bool waits_for_own_link(const struct sv_qp *qp)
{
	return qp->requester_queued_until &&
	       sv_shard_now(qp->shard) < qp->requester_queued_until + qp->requester.interval;
}

static void expire(struct sv_timer *timer)
{
	struct sv_qp *qp = sv_container_of(timer, struct sv_qp, requester.timer);
	struct sv_requester *requester = &qp->requester;

	if (requester->in_rnr_wait) {
		requester->in_rnr_wait = false;
		sv_qp_wake(qp);
	} else if (requester->unacked == requester->next) {
		return;
	} else if (requester->progressed || waits_for_own_link(qp)) {
		sv_retry_start_timer(qp);
	} else if (qp->window) {
		expire_on_network(qp);
	} else {
		expire_on_this_host(qp);
	}
}

void sv_retry_init(struct sv_qp *qp)
{
	sv_timer_init(&qp->requester.timer, expire);
}
