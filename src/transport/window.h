/* Flow control over the network: QPs that talk to one process take turns in one window. */
#ifndef SV_TRANSPORT_WINDOW_H
#define SV_TRANSPORT_WINDOW_H

#include "device/qp.h"

/* The most data that one READ request asks for, so that its response fits the window. */
#define SV_WINDOW_READ_SIZE (64U * 1024)

void sv_window_init(struct sv_window *window, uint32_t limit);

/*
 * How many bytes the QP may send now: at least `least`, or 0, and then it is woken in its turn.
 * Everything is counted in whole path MTUs, since a socket's buffer fills by packets.
 */
uint32_t sv_window_room(struct sv_qp *qp, uint32_t least);
/* The QP has used its turn, or needs none. Recounts what it has in flight. */
void sv_window_end_turn(struct sv_qp *qp);
/* Recounts after the QP's PSNs have moved. */
void sv_window_recount(struct sv_qp *qp);

/* Gives back the QP's share. */
void sv_window_leave(struct sv_qp *qp);

void sv_window_grow(struct sv_window *window, uint32_t acknowledged);
/* `certain`: a live peer showed the loss, so more are likely. */
void sv_window_shrink(struct sv_window *window, bool certain);

#endif
