#include "base/fault_signals.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/compiler.h"

/* Signal dispositions belong to the process, so this state cannot live in a device. */
static sv_fault_handler *our_handler;
static __typeof__(&sigaction) next_sigaction; /* Past our own hook. */
/* 0 until the signals are taken. A child of vfork() shares this memory, but not the actions. */
static _Atomic pid_t owner;
/* Guards the program's actions. It is held with every signal blocked, so handlers may take it. */
static atomic_flag busy = ATOMIC_FLAG_INIT;
static struct sigaction programs_segv;
static struct sigaction programs_bus;

static struct sigaction *programs_action(int number)
{
	return number == SIGSEGV ? &programs_segv : &programs_bus;
}

static void lock(sigset_t *saved)
{
	sigset_t all;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, saved);
	while (atomic_flag_test_and_set(&busy))
		sched_yield();
}

static void unlock(const sigset_t *mask)
{
	atomic_flag_clear(&busy);
	pthread_sigmask(SIG_SETMASK, mask, NULL);
}

static bool has_handler(const struct sigaction *action)
{
	return action->sa_handler != SIG_DFL && action->sa_handler != SIG_IGN;
}

/* Only the kernel can switch stacks and restart calls, so ours carries the program's flags. */
static void stand_before(int number, const struct sigaction *action)
{
	const int kernels = SA_ONSTACK | SA_RESTART;
	const struct sigaction ours = {
		.sa_sigaction = our_handler,
		.sa_flags = SA_SIGINFO | SA_NODEFER |
			    (has_handler(action) ? action->sa_flags & kernels : kernels),
	};

	*programs_action(number) = *action;
	next_sigaction(number, &ours, NULL);
}

static void in_child(void)
{
	atomic_flag_clear(&busy);
	owner = getpid();
}

void sv_fault_signals_take(sv_fault_handler *handler)
{
	static const int numbers[] = { SIGSEGV, SIGBUS };
	struct sigaction action;
	sigset_t saved;

	our_handler = handler;
	next_sigaction = (__typeof__(next_sigaction))dlsym(RTLD_NEXT, "sigaction");
	pthread_atfork(NULL, NULL, in_child);
	lock(&saved);
	owner = getpid();
	for (size_t i = 0; i < SV_COUNT_OF(numbers); i++)
		if (!next_sigaction(numbers[i], NULL, &action))
			stand_before(numbers[i], &action);
	unlock(&saved);
}

bool sv_fault_signals_are_wrapped(int number)
{
	struct {
		sv_fault_handler *handler;
		unsigned long flags_restorer_and_mask[4];
	} kernels = { 0 };

	syscall(SYS_rt_sigaction, number, NULL, &kernels, NSIG / 8);
	return kernels.handler != our_handler;
}

void sv_fault_signals_pass_on(int number, siginfo_t *info, void *context)
{
	sigset_t mask;

	lock(&mask);

	const struct sigaction action = *programs_action(number);

	if (has_handler(&action)) {
		if (action.sa_flags & SA_RESETHAND)
			programs_action(number)->sa_handler = SIG_DFL;
		sigorset(&mask, &mask, &action.sa_mask);
		if (!(action.sa_flags & SA_NODEFER))
			sigaddset(&mask, number);
	}
	unlock(&mask);
	if (has_handler(&action) && (action.sa_flags & SA_SIGINFO)) {
		action.sa_sigaction(number, info, context);
	} else if (has_handler(&action)) {
		action.sa_handler(number);
	} else if (action.sa_handler == SIG_DFL || !sv_signal_was_sent(info)) {
		/* A real fault repeats on return, and then leaves its core where it happened. */
		next_sigaction(number, &(struct sigaction){ .sa_handler = SIG_DFL }, NULL);
		if (sv_signal_was_sent(info))
			(void)raise(number);
	}
}

bool sv_fault_signals_exchange(int number, const struct sigaction *action, struct sigaction *old)
{
	if ((number != SIGSEGV && number != SIGBUS) || !owner || owner != getpid())
		return false;

	/* The program's memory may fault, so it is not touched under the lock. */
	const struct sigaction wanted = action ? *action : (struct sigaction){ 0 };
	struct sigaction current;
	sigset_t saved;

	lock(&saved);

	/* What has displaced us by a raw system call is the program's action, and may chain to us.
	 */
	bool in_place =
		!next_sigaction(number, NULL, &current) && current.sa_sigaction == our_handler;

	current = *programs_action(number);
	if (in_place && action && wanted.sa_sigaction != our_handler)
		stand_before(number, &wanted);
	unlock(&saved);
	if (in_place && old)
		*old = current;
	return in_place;
}
