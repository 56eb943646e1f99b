#include "transport/congestion.h"

#include "base/clock.h"
#include "base/compiler.h"

#define FIRST_WINDOW (16.0 * 1024)
#define LARGEST_WINDOW (2.0 * 1024 * 1024 * 1024)
#define REDUCTION 0.75
/* A window that has been doubling is up to twice too large. */
#define DEEPEST_REDUCTION 0.5

/* So much of a round trip is the hosts' own work, during which packets lie in their buffers. */
#define HOST_TIME (100 * SV_MICROSECOND)
/* On a shorter path, bursts are too small to be worth a timer, except right after a loss. */
#define PACED_FROM (50 * SV_MICROSECOND)
#define LONGEST_BURST SV_MILLISECOND
/* Less than this would mistake a thread that is waking up for a loss. */
#define LEAST_PATIENCE (500 * SV_MICROSECOND)

enum {
	SMALLEST_PACKET = 256,
	STEP_DIVISOR = 48,
	FEW_PACKETS = 32,
};

void sv_congestion_init(struct sv_congestion *congestion, uint32_t buffer)
{
	*congestion = (struct sv_congestion){
		.window = FIRST_WINDOW,
		.threshold = LARGEST_WINDOW,
		.start_gain = 2,
		.packet = SMALLEST_PACKET,
		.buffer = SV_MAX(buffer, (uint32_t)FIRST_WINDOW),
	};
}

void sv_congestion_allow_packet(struct sv_congestion *congestion, uint32_t size)
{
	congestion->packet = SV_MAX(congestion->packet, size);
	congestion->window = SV_MAX(congestion->window, size);
}

/*
 * What a round adds to a window. As in CUBIC, that depends on the time since the last reduction, so
 * senders that share a link converge, and a window of any size recovers in reasonable time.
 */
static double step_after(const struct sv_congestion *congestion, double window, double rounds)
{
	return SV_MIN((1 + rounds * rounds) / STEP_DIVISOR * congestion->packet + window / 200,
		      window / 4);
}

/* A queue of this much is one that a reduction empties. */
static uint64_t with_short_queue(const struct sv_round_trip *rtt)
{
	return rtt->least + rtt->least / 4;
}

/* A window may exceed the receiver's buffer only while the excess is on the wire. */
static double ceiling(const struct sv_congestion *congestion)
{
	const struct sv_round_trip *rtt = &congestion->rtt;

	if (rtt->least <= HOST_TIME)
		return congestion->buffer;
	if (rtt->latest > with_short_queue(rtt))
		return SV_MAX(congestion->buffer, congestion->window);
	return LARGEST_WINDOW;
}

void sv_congestion_acknowledge(struct sv_congestion *congestion, uint64_t now, uint32_t bytes,
			       bool is_in_use)
{
	congestion->longest_silence =
		SV_MAX(congestion->longest_silence, now - congestion->heard_at);
	congestion->heard_at = now;
	if (!is_in_use)
		return;

	double grown = congestion->window < congestion->threshold
			       ? congestion->window + (congestion->start_gain - 1) * bytes
			       : sv_congestion_grown(congestion, congestion->window,
						     congestion->quiet_rounds, bytes);

	congestion->window = SV_MIN(grown, ceiling(congestion));
}

static void reduce(struct sv_congestion *congestion, uint64_t now, double factor)
{
	if (now < congestion->recovers_until)
		return;
	congestion->window =
		SV_MAX(congestion->window * SV_MAX(factor, DEEPEST_REDUCTION), congestion->packet);
	congestion->threshold = congestion->window;
	congestion->quiet_rounds = 0;
	/* Other senders hear of the same overflow up to a round trip later. */
	congestion->recovers_until = now + 2 * sv_congestion_round_trip(congestion);
	congestion->round_began = now;
}

/* As RFC 6298 does. */
static void average(struct sv_round_trip *rtt, uint64_t sample)
{
	if (!rtt->least) {
		*rtt = (struct sv_round_trip){ sample, sample, sample, sample / 2 };
		return;
	}

	uint64_t error = SV_MAX(sample, rtt->smoothed) - SV_MIN(sample, rtt->smoothed);

	rtt->variation = (3 * rtt->variation + error) / 4;
	rtt->smoothed = (7 * rtt->smoothed + sample) / 8;
	rtt->least = SV_MIN(rtt->least, sample);
	rtt->latest = sample;
}

void sv_congestion_sample(struct sv_congestion *congestion, uint64_t now, uint64_t sent_at,
			  uint64_t tolerance)
{
	struct sv_round_trip *rtt = &congestion->rtt;

	average(rtt, SV_MAX(now - sent_at, 1));
	/* A queue shows two rounds late, and this round trip cannot afford to grow fourfold. */
	congestion->start_gain = rtt->latest > tolerance ? 1.5 : 2;
	if (sent_at < congestion->round_began)
		return;

	uint64_t longest = SV_MAX(tolerance, with_short_queue(rtt));
	/* A peer that was descheduled answers all at once, and a slow link little by little. */
	bool was_draining = rtt->latest > congestion->longest_silence + tolerance / 8;

	congestion->round_began = now;
	congestion->longest_silence = 0;
	congestion->quiet_rounds++;
	if (rtt->latest > longest && was_draining)
		reduce(congestion, now, SV_MIN(REDUCTION, (double)longest / (double)rtt->latest));
	else if (rtt->latest > with_short_queue(rtt) && congestion->window > congestion->buffer)
		reduce(congestion, now,
		       SV_MAX(congestion->buffer / congestion->window,
			      (double)rtt->least / (double)rtt->latest));
}

void sv_congestion_guess(struct sv_congestion *congestion, uint64_t round_trip)
{
	struct sv_round_trip *rtt = &congestion->rtt;

	/* It doubles until some packet is given the time to be answered. */
	if (rtt->least)
		return;
	rtt->smoothed = SV_MIN(SV_MAX(round_trip, 2 * rtt->smoothed), SV_SECOND);
	rtt->variation = rtt->smoothed / 2;
}

void sv_congestion_lose(struct sv_congestion *congestion, uint64_t now, bool is_tail)
{
	bool is_starting = congestion->window < congestion->threshold;

	/* With a few packets on a short path, a timer would cost more than another loss. */
	congestion->has_overflowed = congestion->rtt.least >= PACED_FROM ||
				     congestion->window > FEW_PACKETS * (double)congestion->packet;
	reduce(congestion, now, is_starting ? 1 / congestion->start_gain : REDUCTION);
	/* A repeat must not meet the queue that has just overflowed: no NAK would tell of its loss.
	 */
	congestion->tokens = is_tail || !congestion->has_overflowed ? congestion->packet
								    : -congestion->window / 16;
	congestion->tokens_at = now;
	if (is_tail)
		congestion->window = congestion->packet;
}

uint64_t sv_congestion_round_trip(const struct sv_congestion *congestion)
{
	return SV_MAX(congestion->rtt.smoothed, congestion->rtt.latest);
}

uint64_t sv_congestion_patience(const struct sv_congestion *congestion)
{
	uint64_t round_trip = sv_congestion_round_trip(congestion);

	if (!round_trip)
		return 0;
	return SV_MAX(round_trip + SV_MAX(4 * congestion->rtt.variation, round_trip / 2),
		      LEAST_PATIENCE);
}

uint64_t sv_congestion_pace(struct sv_congestion *congestion, uint64_t now, bool has_waited,
			    uint64_t *wait)
{
	const struct sv_round_trip *rtt = &congestion->rtt;
	bool is_recovering = now < congestion->recovers_until;

	if (!rtt->least ||
	    (rtt->least < PACED_FROM && !(is_recovering && congestion->has_overflowed)))
		return UINT64_MAX;

	/* After a loss, the queue is full of packets that will be discarded: do not outrun it. */
	double gain = is_recovering				   ? 1
		      : congestion->window < congestion->threshold ? congestion->start_gain
								   : 1.25;
	double rate = gain * congestion->window / (double)SV_MIN(rtt->smoothed, 2 * rtt->latest);
	double burst =
		SV_MAX(SV_MIN(congestion->window / 32, rate * LONGEST_BURST), congestion->packet);
	double most = has_waited ? SV_MAX(congestion->window, burst)
				 : SV_MAX(2 * burst, congestion->tokens);

	congestion->tokens =
		SV_MIN(congestion->tokens + rate * (double)(now - congestion->tokens_at), most);
	congestion->tokens_at = now;
	if (congestion->tokens >= congestion->packet)
		return (uint64_t)congestion->tokens;
	*wait = (uint64_t)((burst - congestion->tokens) / rate) + 1;
	return 0;
}

void sv_congestion_spend(struct sv_congestion *congestion, uint32_t bytes)
{
	congestion->tokens = SV_MAX(congestion->tokens - bytes, -congestion->window / 2);
}

double sv_congestion_reduced(const struct sv_congestion *congestion, double window)
{
	return SV_MAX(window * REDUCTION, congestion->packet);
}

double sv_congestion_grown(const struct sv_congestion *congestion, double window, double rounds,
			   uint32_t bytes)
{
	return window + step_after(congestion, window, rounds) * bytes / window;
}
