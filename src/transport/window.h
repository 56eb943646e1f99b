/*
 * The QPs that talk to one process over the network take turns in one congestion window.
 *
 * A small message may go ahead of the line. A QP that gets no answer gives back its part of the
 * window, and sends one packet at a time outside it. Its silence counts as congestion only once it
 * is answered again, since until then its peer may be dead. A congestion notification narrows only
 * the QP that it names.
 *
 * Everything is counted in whole path MTUs, since a socket's buffer fills by packets.
 */
#ifndef SV_TRANSPORT_WINDOW_H
#define SV_TRANSPORT_WINDOW_H

#include "device/qp.h"
#include "transport/congestion.h"

struct sv_window {
	struct sv_congestion congestion;
	struct sv_shard *shard;
	uint64_t in_flight;
	uint32_t caution; /* Acknowledged bytes to go until the last loss is forgotten. */
	uint8_t stalls; /* Checks in a row that found every QP silent. It then holds one packet. */
	bool is_paced;	/* The first in line waits for `pace_timer`. */
	struct sv_list waiting; /* QPs that found it closed, oldest first. */
	struct sv_list flying;	/* QPs that have a part of `in_flight`. */
	struct sv_timer pace_timer;
	struct sv_timer stall_timer;
};

/* `buffer` is how much the receiver's socket can be trusted to hold. */
void sv_window_init(struct sv_window *window, struct sv_shard *shard, uint32_t buffer);
/* Once every QP has left. */
void sv_window_close(struct sv_window *window);
/* Gives back the QP's part, and forgets what was known of it. */
void sv_window_leave(struct sv_qp *qp);

/* How many packets one READ request of a WQE of so many should cover, as a power of two. */
unsigned int sv_window_read_shift(const struct sv_qp *qp, uint32_t packets);
/*
 * How many bytes the QP may send now, of the `left` that its message has: at least `least`, or 0,
 * and then it is woken in its turn.
 */
uint32_t sv_window_room(struct sv_qp *qp, uint32_t least, uint32_t left);
/* Whether a burst that does not end its message should ask for an ACK. */
bool sv_window_wants_ack(const struct sv_qp *qp, uint32_t length);
/* The QP has sent a burst that takes `count` PSNs, perhaps for the first time. */
void sv_window_sent(struct sv_qp *qp, const struct sv_packet *packet, uint32_t count,
		    bool is_fresh);
/* The QP needs no turn, or has gone back. Recounts what it has in flight. */
void sv_window_end_turn(struct sv_qp *qp);

/* The QP's oldest PSN has moved on by `count`. `overtakes`: past what a retry has sent again. */
void sv_window_acknowledged(struct sv_qp *qp, uint32_t count, bool overtakes);
/* These come before the QP goes back: after a NAK for a loss, an RNR NAK, and silence. */
void sv_window_lost(struct sv_qp *qp);
void sv_window_refused(struct sv_qp *qp);
void sv_window_timed_out(struct sv_qp *qp);
/* A congestion notification has named the QP, or a response to it was marked. */
void sv_window_slow_down(struct sv_qp *qp);

static inline uint64_t sv_shard_now(struct sv_shard *shard)
{
	return shard->messenger->now(shard);
}

#endif
