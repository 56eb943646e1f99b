/* Whether the program sleeps on a CQ that holds a completion for which no event will come. */
#ifndef SV_CHECK_WAKEUP_H
#define SV_CHECK_WAKEUP_H

#include "check/check.h"

/* These make the object's `watch`, or give NULL. */
void *sv_wakeup_watch(struct sv_cq *cq);
void *sv_wakeup_watch_channel(struct sv_channel *channel);

/* After a CQ is armed. */
void sv_check_arming(struct sv_cq *cq);
/* The program has taken an entry, or the CQ is going. */
void sv_check_polling(struct sv_cq *cq);
/* Before the program reads a channel. */
void sv_check_waiting(const struct sv_channel *channel);
/* The program has taken an event, or the channel is going. */
void sv_check_woken(const struct sv_channel *channel);

#endif
