/* The libc calls that set a signal's action, made to leave the guard before the program's. */
#include <signal.h>

#include "base/fault_signals.h"
#include "shim/next.h"

SV_DECLARE_NEXT(sigaction);

SV_EXPORT int sigaction(int number, const struct sigaction *action, struct sigaction *old)
{
	return sv_fault_signals_exchange(number, action, old)
		       ? 0
		       : SV_NEXT(sigaction)(number, action, old);
}

static bool exchange_handler(int number, sighandler_t handler, int flags, sighandler_t *old)
{
	struct sigaction action = { .sa_handler = handler, .sa_flags = flags };

	if (handler == SIG_ERR || !sv_fault_signals_exchange(number, &action, &action))
		return false;
	*old = action.sa_handler;
	return true;
}

/* These reach the kernel without passing through sigaction(). */
#define SIGNAL_HOOK(name, flags)                                      \
	SV_DECLARE_NEXT(name);                                        \
	SV_EXPORT sighandler_t name(int number, sighandler_t handler) \
	{                                                             \
		sighandler_t old;                                     \
		return exchange_handler(number, handler, flags, &old) \
			       ? old                                  \
			       : SV_NEXT(name)(number, handler);      \
	}

SIGNAL_HOOK(signal, SA_RESTART)
SIGNAL_HOOK(ssignal, SA_RESTART)
SIGNAL_HOOK(sysv_signal, SA_RESETHAND | SA_NODEFER)
/* What strict ISO C makes of signal(). */
SIGNAL_HOOK(__sysv_signal, SA_RESETHAND | SA_NODEFER)
