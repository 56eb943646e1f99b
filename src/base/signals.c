#include "base/signals.h"

#include <pthread.h>

void sv_signals_hold(sigset_t *saved)
{
	sigset_t blocked;

	sigfillset(&blocked);
	sigdelset(&blocked, SIGSEGV);
	sigdelset(&blocked, SIGBUS);
	pthread_sigmask(SIG_SETMASK, &blocked, saved);
}

static bool interrupts(int number)
{
	struct sigaction action;

	return !sigaction(number, NULL, &action) && action.sa_handler != SIG_DFL &&
	       action.sa_handler != SIG_IGN && !(action.sa_flags & SA_RESTART);
}

bool sv_signals_would_interrupt(const sigset_t *saved)
{
	sigset_t pending;

	sigpending(&pending);
	for (int number = 1; number < NSIG; number++)
		if (sigismember(&pending, number) == 1 && !sigismember(saved, number) &&
		    interrupts(number))
			return true;
	return false;
}

void sv_signals_release(const sigset_t *saved)
{
	pthread_sigmask(SIG_SETMASK, saved, NULL);
}
