/* A signal that was held interrupts exactly when the kernel would have interrupted a read. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "base/signals.h"

static volatile sig_atomic_t handled;

static void handle(int number)
{
	(void)number;
	handled++;
}

static bool held_signal_interrupts(void (*handler)(int number), int flags)
{
	const struct sigaction action = { .sa_handler = handler, .sa_flags = flags };
	sigset_t saved;

	handled = 0;
	assert_int_equal(sigaction(SIGURG, &action, NULL), 0);
	sv_signals_hold(&saved);
	assert_int_equal(raise(SIGURG), 0);
	assert_int_equal(handled, 0);

	bool interrupts = sv_signals_would_interrupt(&saved);

	sv_signals_release(&saved);
	return interrupts;
}

static void a_handler_interrupts_unless_it_restarts(void **state)
{
	(void)state;
	assert_true(held_signal_interrupts(handle, 0));
	assert_int_equal(handled, 1);
	assert_false(held_signal_interrupts(handle, SA_RESTART));
	assert_int_equal(handled, 1);
}

static void a_signal_without_a_handler_does_not_interrupt(void **state)
{
	(void)state;
	assert_false(held_signal_interrupts(SIG_IGN, 0));
	assert_false(held_signal_interrupts(SIG_DFL, 0));
}

static void a_signal_that_the_program_blocks_stays_pending(void **state)
{
	sigset_t only;

	(void)state;
	sigemptyset(&only);
	sigaddset(&only, SIGURG);
	sigprocmask(SIG_BLOCK, &only, NULL);

	assert_false(held_signal_interrupts(handle, 0));
	assert_int_equal(handled, 0);
	sigprocmask(SIG_UNBLOCK, &only, NULL);
	assert_int_equal(handled, 1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_handler_interrupts_unless_it_restarts),
		cmocka_unit_test(a_signal_without_a_handler_does_not_interrupt),
		cmocka_unit_test(a_signal_that_the_program_blocks_stays_pending),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
