/*
 * Shares SIGSEGV and SIGBUS between the guard and the program. The kernel has the guard's handler.
 * The program's actions are kept here, and it sets and reads them as if the kernel had them.
 */
#ifndef SV_BASE_FAULT_SIGNALS_H
#define SV_BASE_FAULT_SIGNALS_H

#include <signal.h>
#include <stdbool.h>

typedef void sv_fault_handler(int number, siginfo_t *info, void *context);

/* Puts the handler before the program's actions. Once per process. */
void sv_fault_signals_take(sv_fault_handler *handler);
/* Whether the kernel calls something else first, as it does ThreadSanitizer's wrapper. */
bool sv_fault_signals_are_wrapped(int number);

/* The rest is safe in a signal handler. */

/* From the handler: does what the kernel would have done had it not been there. */
void sv_fault_signals_pass_on(int number, siginfo_t *info, void *context);
/* Serves the program's sigaction(). False if that is the kernel's to serve. */
bool sv_fault_signals_exchange(int number, const struct sigaction *action, struct sigaction *old);

static inline bool sv_signal_was_sent(const siginfo_t *info)
{
	return info->si_code <= 0;
}

#endif
