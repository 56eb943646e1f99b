#include "transport/window.h"

#include "link/link.h"

/* How long others wait for the part of a silent QP: at least; and before any round trip is known.
 */
#define LEAST_STALL (2 * SV_MILLISECOND)
#define FIRST_STALL (10 * SV_MILLISECOND)
/* A queue may hold a quarter of the ACK timeout, within these bounds. */
#define LEAST_TOLERANCE (4 * SV_MILLISECOND)
#define MOST_TOLERANCE (50 * SV_MILLISECOND)

enum {
	CAUTION = 64 * 1024 * 1024,
	LONGEST_READ = 64 * 1024,
	MOST_STALL_DOUBLINGS = 2,
	SMALL_RESERVE = 8, /* Packets beyond the window, at least, for small messages. */
};

static uint32_t bytes_in_flight(const struct sv_qp *qp)
{
	uint64_t packets = sv_psn_span(qp->requester.unacked, qp->requester.next);

	return (uint32_t)SV_MIN(packets << qp->mtu_shift, UINT32_MAX);
}

static uint64_t size_of(const struct sv_window *window)
{
	return window->stalls ? window->congestion.packet : (uint64_t)window->congestion.window;
}

static struct sv_qp *first_waiting(const struct sv_window *window)
{
	if (sv_list_is_empty(&window->waiting))
		return NULL;
	return sv_list_first(&window->waiting, struct sv_qp, share.waiting_node);
}

static uint64_t stall_time(const struct sv_window *window)
{
	uint64_t patience = sv_congestion_patience(&window->congestion);

	return patience ? SV_MAX(2 * patience, LEAST_STALL) : FIRST_STALL;
}

/* Sees to it that the first in line goes on, even if those before it are never answered. */
static void move_line(struct sv_window *window)
{
	struct sv_qp *first = first_waiting(window);

	if (first && window->in_flight < size_of(window))
		sv_qp_wake(first);
}

static void watch_for_stall(struct sv_window *window)
{
	if (!window->stall_timer.running)
		sv_timer_start(&window->shard->timers, &window->stall_timer,
			       stall_time(window) << SV_MIN(window->stalls, MOST_STALL_DOUBLINGS));
}

static void set_charge(struct sv_qp *qp, uint32_t charge)
{
	struct sv_window *window = qp->window;
	struct sv_share *share = &qp->share;

	if (!charge)
		sv_list_remove(&share->flying_node);
	else if (!share->charged)
		sv_list_append(&window->flying, &share->flying_node);
	window->in_flight = window->in_flight - share->charged + charge;
	share->charged = charge;
	move_line(window);
}

void sv_window_end_turn(struct sv_qp *qp)
{
	sv_list_remove(&qp->share.waiting_node);
	set_charge(qp, qp->share.is_silent ? 0 : bytes_in_flight(qp));
}

static void check_for_stall(struct sv_timer *timer)
{
	struct sv_window *window = sv_container_of(timer, struct sv_window, stall_timer);
	uint64_t now = sv_shard_now(window->shard);
	uint64_t patience = stall_time(window);
	bool any = false;

	if (!first_waiting(window))
		return;
	sv_list_for_each_safe(qp, &window->flying, struct sv_qp, share.flying_node) {
		if (now - qp->share.heard_at >= patience) {
			qp->share.is_silent = any = true;
			sv_window_end_turn(qp);
		}
	}
	if (any && now - window->congestion.heard_at >= patience && window->stalls < UINT8_MAX)
		window->stalls++;
	watch_for_stall(window);
}

static void end_pause(struct sv_timer *timer)
{
	move_line(sv_container_of(timer, struct sv_window, pace_timer));
}

void sv_window_init(struct sv_window *window, struct sv_shard *shard, uint32_t buffer)
{
	*window = (struct sv_window){ .shard = shard };
	sv_congestion_init(&window->congestion, buffer);
	sv_list_init(&window->waiting);
	sv_list_init(&window->flying);
	sv_timer_init(&window->pace_timer, end_pause);
	sv_timer_init(&window->stall_timer, check_for_stall);
}

void sv_window_close(struct sv_window *window)
{
	sv_timer_stop(&window->shard->timers, &window->pace_timer);
	sv_timer_stop(&window->shard->timers, &window->stall_timer);
}

void sv_window_leave(struct sv_qp *qp)
{
	sv_list_remove(&qp->share.waiting_node);
	set_charge(qp, 0);
	sv_share_init(&qp->share);
}

/* What the QP may have in flight by itself. */
static uint64_t limit_of(const struct sv_qp *qp)
{
	return qp->share.limit ? (uint64_t)qp->share.limit : UINT64_MAX;
}

unsigned int sv_window_read_shift(const struct sv_qp *qp, uint32_t packets)
{
	uint64_t quarter = SV_MIN(size_of(qp->window), limit_of(qp)) / 4 >> qp->mtu_shift;
	/* The choice lasts as long as the WQE, and the window may grow meanwhile. */
	uint64_t span =
		SV_MIN(SV_MAX(quarter, packets / 64), (uint32_t)LONGEST_READ >> qp->mtu_shift);

	return 63 - (unsigned int)__builtin_clzll(span | 1);
}

static uint32_t wait_in_line(struct sv_qp *qp)
{
	struct sv_window *window = qp->window;

	if (!sv_list_is_linked(&qp->share.waiting_node))
		sv_list_append(&window->waiting, &qp->share.waiting_node);
	if (window->in_flight > qp->share.charged || first_waiting(window) != qp)
		watch_for_stall(window);
	return 0;
}

static bool has_reserve(const struct sv_window *window)
{
	uint64_t size = (uint64_t)window->congestion.window;

	return window->in_flight <
	       size + SV_MAX(size / 4, (uint64_t)SMALL_RESERVE * window->congestion.packet);
}

static uint64_t paced_room(struct sv_window *window)
{
	uint64_t wait;
	uint64_t room = sv_congestion_pace(&window->congestion, sv_shard_now(window->shard),
					   window->is_paced, &wait);

	window->is_paced = !room;
	if (!room && !window->pace_timer.running)
		sv_timer_start(&window->shard->timers, &window->pace_timer, wait);
	return room;
}

static uint32_t find_room(struct sv_qp *qp, uint32_t least, uint32_t left)
{
	struct sv_window *window = qp->window;
	const struct sv_qp *first = first_waiting(window);
	uint64_t own = bytes_in_flight(qp);

	sv_congestion_allow_packet(&window->congestion, 1U << qp->mtu_shift);
	/* Only its own ACK can help it then. */
	if (own && (qp->share.is_silent || own + least > limit_of(qp))) {
		sv_window_end_turn(qp);
		return 0;
	}
	if (qp->share.is_silent || (left <= SV_SMALL_MESSAGE && !own && has_reserve(window)))
		return least;

	uint64_t size = size_of(window);

	if ((first && first != qp) || (window->in_flight && window->in_flight + least > size))
		return wait_in_line(qp);

	uint64_t room = paced_room(window);

	if (!room)
		return wait_in_line(qp);
	room = SV_MIN(room, SV_MIN(size - SV_MIN(size, window->in_flight), limit_of(qp) - own));
	/* Several ACKs in a window keep it moving. */
	room = SV_MIN(room, SV_MIN(size, limit_of(qp)) / 2);
	return (uint32_t)SV_MAX(SV_MIN(room, SV_MAX_BURST), least);
}

/* An eighth of the window, or less for a QP that is held back by itself. */
static uint64_t most_unrequested(const struct sv_qp *qp)
{
	return qp->share.is_silent || qp->share.limit ? 0 : size_of(qp->window) / 8;
}

uint32_t sv_window_room(struct sv_qp *qp, uint32_t least, uint32_t left)
{
	uint32_t room = find_room(qp, least, left);

	if (room || !qp->share.unrequested)
		return room;
	/* It must not wait with packets that nobody will answer, so one more asks for an ACK. */
	qp->share.unrequested = UINT32_MAX;
	return least;
}

bool sv_window_wants_ack(const struct sv_qp *qp, uint32_t length)
{
	const struct sv_qp *first = first_waiting(qp->window);

	return (uint64_t)qp->share.unrequested + length >= most_unrequested(qp) ||
	       (first && (first != qp || qp->share.waiting_node.next != &qp->window->waiting));
}

void sv_window_sent(struct sv_qp *qp, const struct sv_packet *packet, uint32_t count, bool is_fresh)
{
	struct sv_window *window = qp->window;
	struct sv_share *share = &qp->share;
	bool asks = packet->flags & SV_PACKET_ACK_REQUEST;
	bool begins_timing = asks && is_fresh && !share->is_timing;

	share->unrequested = asks ? 0 : share->unrequested + packet->length;
	if (!share->charged || begins_timing) {
		uint64_t now = sv_shard_now(window->shard);

		if (!share->charged)
			share->heard_at = now;
		if (begins_timing) {
			share->timed_at = now;
			share->timed_psn = sv_psn_add(packet->psn, sv_packet_count(packet) - 1);
			share->is_timing = true;
		}
	}
	sv_congestion_spend(&window->congestion, count << qp->mtu_shift);
	sv_window_end_turn(qp);
}

static uint64_t tolerance_of(const struct sv_qp *qp)
{
	uint64_t quarter = qp->attr.timeout ? UINT64_C(1024) << qp->attr.timeout : MOST_TOLERANCE;

	return SV_MIN(SV_MAX(quarter, LEAST_TOLERANCE), MOST_TOLERANCE);
}

static void take_sample(struct sv_qp *qp, uint64_t now, uint32_t count)
{
	struct sv_congestion *congestion = &qp->window->congestion;
	struct sv_share *share = &qp->share;

	if (!share->is_timing || sv_psn_span(share->timed_psn + 1, qp->requester.unacked) >= count)
		return;
	share->is_timing = false;
	sv_congestion_sample(congestion, now, share->timed_at, tolerance_of(qp));
}

/* The answer to a packet that was sent again shows how much had arrived of the first attempt. */
static void judge_timeout(struct sv_qp *qp, uint64_t now, bool overtakes)
{
	qp->share.has_timed_out = false;
	sv_congestion_guess(&qp->window->congestion, now - qp->share.heard_at);
	/* All of it had, or the path is merely longer than the timeout. */
	if (overtakes &&
	    (qp->requester.unacked == qp->requester.fresh || !qp->window->congestion.rtt.least))
		return;
	sv_congestion_lose(&qp->window->congestion, now, !overtakes);
	qp->window->caution = CAUTION;
}

void sv_window_acknowledged(struct sv_qp *qp, uint32_t count, bool overtakes)
{
	struct sv_window *window = qp->window;
	struct sv_congestion *congestion = &window->congestion;
	struct sv_share *share = &qp->share;
	uint32_t bytes = (uint32_t)SV_MIN((uint64_t)count << qp->mtu_shift, UINT32_MAX);
	uint64_t now = sv_shard_now(window->shard);

	window->stalls = 0;
	window->caution -= SV_MIN(window->caution, bytes);
	share->is_silent = false;
	if (share->has_timed_out)
		judge_timeout(qp, now, overtakes);
	share->heard_at = now;
	sv_congestion_acknowledge(congestion, now, bytes,
				  first_waiting(window) ||
					  2 * (double)window->in_flight >= congestion->window);
	take_sample(qp, now, count);
	if (share->limit) {
		double rounds =
			(double)(now - share->slowed_at) / (double)(congestion->rtt.smoothed + 1);

		share->limit = sv_congestion_grown(congestion, share->limit, rounds, bytes);
		if (share->limit >= congestion->window)
			share->limit = 0;
	}
	set_charge(qp, bytes_in_flight(qp));
}

void sv_window_lost(struct sv_qp *qp)
{
	struct sv_window *window = qp->window;

	sv_congestion_lose(&window->congestion, sv_shard_now(window->shard), false);
	window->caution = CAUTION;
	window->stalls = 0;
	/* The repeat was lost too, and the retries are few. */
	qp->share.is_silent = qp->requester.setbacks.rewound;
	qp->share.is_timing = false;
}

void sv_window_refused(struct sv_qp *qp)
{
	qp->window->stalls = 0;
	qp->share.is_timing = false;
}

void sv_window_timed_out(struct sv_qp *qp)
{
	qp->share.is_silent = true;
	qp->share.has_timed_out = true;
	qp->share.is_timing = false;
}

void sv_window_slow_down(struct sv_qp *qp)
{
	const struct sv_congestion *congestion = &qp->window->congestion;
	struct sv_share *share = &qp->share;
	uint64_t now = sv_shard_now(qp->shard);
	double limit = SV_MIN((double)limit_of(qp), congestion->window);

	/* A queue takes a round trip to shrink, and its last marks another to come. */
	if (share->limit && now - share->slowed_at < 2 * congestion->rtt.smoothed)
		return;
	share->slowed_at = now;
	share->limit = sv_congestion_reduced(congestion,
					     SV_MIN(limit, SV_MAX(bytes_in_flight(qp), limit / 2)));
}
