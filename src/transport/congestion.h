/*
 * How much to send along one path of a network, how fast, and how long to wait for an answer.
 * It knows nothing of QPs or packets, and is given the time. Sizes are in bytes.
 *
 * The window doubles in each round trip until the first sign of congestion. A loss, or a queue that
 * threatens the ACK timeout, then takes a quarter of it. RoCE repeats all that followed a lost
 * packet, so a loss costs a whole round trip: the window grows back over ten or more.
 */
#ifndef SV_TRANSPORT_CONGESTION_H
#define SV_TRANSPORT_CONGESTION_H

#include <stdbool.h>
#include <stdint.h>

/* All zeroes until the first sample. */
struct sv_round_trip {
	uint64_t least;
	uint64_t latest;
	uint64_t smoothed;
	uint64_t variation;
};

struct sv_congestion {
	double window;
	double threshold; /* Below this, each round multiplies the window by `start_gain`. */
	double start_gain;
	uint32_t packet; /* The least window. */
	uint32_t buffer; /* What may wait in queues: as much as the receiver's socket holds. */
	struct sv_round_trip rtt;

	/* A round ends when something that was sent in it is acknowledged. */
	uint64_t round_began;
	uint64_t heard_at;
	uint64_t longest_silence; /* In this round. */
	uint32_t quiet_rounds;	  /* Since the last reduction. */
	uint64_t recovers_until;  /* Losses before this belong to the last reduction. */
	bool has_overflowed;	  /* The last loss looked like that of a full queue. */

	double tokens; /* What pacing allowed at `tokens_at`. */
	uint64_t tokens_at;
};

void sv_congestion_init(struct sv_congestion *congestion, uint32_t buffer);
/* Makes sure that the window always holds a packet of this size. */
void sv_congestion_allow_packet(struct sv_congestion *congestion, uint32_t size);

/* Only a window that `is_in_use` grows. */
void sv_congestion_acknowledge(struct sv_congestion *congestion, uint64_t now, uint32_t bytes,
			       bool is_in_use);
/* Follows that, for a packet that was sent once. `tolerance` is the longest round trip to cause. */
void sv_congestion_sample(struct sv_congestion *congestion, uint64_t now, uint64_t sent_at,
			  uint64_t tolerance);
/* A packet that was sent several times has been answered, so long after the last. */
void sv_congestion_guess(struct sv_congestion *congestion, uint64_t round_trip);
/* `is_tail`: nothing behind the packet arrived either, so the window starts over. */
void sv_congestion_lose(struct sv_congestion *congestion, uint64_t now, bool is_tail);

/* How long an answer takes, and how long a silence means a loss. 0 until that is known. */
uint64_t sv_congestion_round_trip(const struct sv_congestion *congestion);
uint64_t sv_congestion_patience(const struct sv_congestion *congestion);

/*
 * What pacing lets go now; if that is 0, *wait says when to ask again. `has_waited` says that the
 * caller was told to wait, and is not to lose by having woken late.
 */
uint64_t sv_congestion_pace(struct sv_congestion *congestion, uint64_t now, bool has_waited,
			    uint64_t *wait);
void sv_congestion_spend(struct sv_congestion *congestion, uint32_t bytes);

/* The same rules for a smaller window of the caller's, which congestion notifications bring. */
double sv_congestion_reduced(const struct sv_congestion *congestion, double window);
double sv_congestion_grown(const struct sv_congestion *congestion, double window, double rounds,
			   uint32_t bytes);

#endif
