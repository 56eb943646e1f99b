#include "base/spare_stack.h"

#include <signal.h>
#include <stdbool.h>
#include <sys/mman.h>
#include <ucontext.h>

#include "base/signals.h"

enum {
	STACK_SIZE = 2 * 1024 * 1024
};

/* Not swapcontext(), of which AddressSanitizer warns the program. */
static void call_on(void *stack, void (*body)(void *argument), void *argument)
{
	volatile bool called = false;
	ucontext_t caller;
	ucontext_t callee;

	getcontext(&callee);
	callee.uc_stack = (stack_t){ .ss_sp = stack, .ss_size = STACK_SIZE };
	callee.uc_link = &caller;
	makecontext(&callee, (void (*)(void))body, 1, argument); /* glibc passes a pointer whole. */
	getcontext(&caller);
	if (!called) {
		called = true;
		setcontext(&callee);
	}
}

void sv_call_on_spare_stack(void (*body)(void *argument), void *argument)
{
	void *stack = mmap(NULL, STACK_SIZE, PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK | MAP_NORESERVE, -1, 0);
	sigset_t saved;

	if (stack == MAP_FAILED)
		return;
	sv_signals_hold(&saved);
	call_on(stack, body, argument);
	sv_signals_release(&saved);
	munmap(stack, STACK_SIZE);
}
