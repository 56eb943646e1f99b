/* Keeping the program's signals away from a thread while it does the device's work. */
#ifndef SV_BASE_SIGNALS_H
#define SV_BASE_SIGNALS_H

#include <signal.h>
#include <stdbool.h>

/* Blocks all but the faults that base/guard.h needs, and gives the mask to restore. */
void sv_signals_hold(sigset_t *saved);
/* Whether one that has been held would have ended a blocking read with EINTR. */
bool sv_signals_would_interrupt(const sigset_t *saved);
void sv_signals_release(const sigset_t *saved);

#endif
