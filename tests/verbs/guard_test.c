/* Registered memory that goes away gives error completions, and leaves real faults to the program.
 */
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/pair.h"

#define SIZE 65536

static sigjmp_buf recovery;
static void *volatile fault_address;

/* Unlike munmap(), this lets no later mapping take the range. */
static void revoke_pages(void *pages, size_t size)
{
	assert_ptr_equal(
		mmap(pages, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
		pages);
}

/* Added to the operation, which is the parameter here and below: a few words are copied apart. */
#define FEW_WORDS 0x100

static enum ibv_wr_opcode operation(void)
{
	return scenario_param() & ~FEW_WORDS;
}

static uint32_t operation_length(void)
{
	if (operation() == IBV_WR_ATOMIC_FETCH_AND_ADD)
		return 8;
	return scenario_param() & FEW_WORDS ? 24 : SIZE;
}

static void expect_survival(void)
{
	struct side fresh;

	side_open_connected(&fresh, NULL);
	expect_send_works(&fresh, 50000);
}

static void lost_local_pages_fail_the_request(int rank)
{
	struct side side;

	side_open_connected(&side, NULL);
	post_recv(&side, 9, 0, SIZE);
	barrier();
	if (rank == REQUESTER) {
		revoke_pages(side.buffer, SIZE);
		post_send(&side, operation(), 1, 0, operation_length());
		expect_wc(side.send_cq, 1, IBV_WC_LOC_PROT_ERR);
		expect_log("LOC_PROT_ERR");
	}
	expect_survival();
}

static void lost_remote_pages_fail_the_request(int rank)
{
	bool receives = operation() == IBV_WR_SEND;
	struct side side;

	side_open_connected(&side, NULL);
	if (rank == RESPONDER) {
		post_recv(&side, 2, 0, SIZE);
		revoke_pages(side.buffer, SIZE);
	}
	barrier();
	if (rank == REQUESTER) {
		post_send(&side, operation(), 1, 0, operation_length());
		expect_wc(side.send_cq, 1, receives ? IBV_WC_REM_OP_ERR : IBV_WC_REM_ACCESS_ERR);
	} else if (receives) {
		expect_wc(side.recv_cq, 2, IBV_WC_LOC_PROT_ERR);
	}
	expect_survival();
}

static void a_truncated_file_fails_the_request(void)
{
	int file = memfd_create("region", MFD_CLOEXEC);
	struct side side;
	void *pages;

	side_open(&side, NULL);
	side = pair_within(&side);
	expect_ok(ftruncate(file, SIZE));
	pages = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
	side.remote.buffer = (uintptr_t)pages;
	side.remote.rkey = must(ibv_reg_mr(side.pd, pages, SIZE, FULL_ACCESS))->rkey;
	expect_ok(ftruncate(file, 0));

	post_send(&side, IBV_WR_RDMA_WRITE, 1, 0, SIZE);

	expect_wc(side.send_cq, 1, IBV_WC_REM_ACCESS_ERR);
}

static void recover(int number, siginfo_t *info, void *context)
{
	(void)context;
	fault_address = info->si_addr;
	siglongjmp(recovery, number);
}

static void expect_own_handler_to_run(volatile uint8_t *forbidden)
{
	fault_address = NULL;
	if (!sigsetjmp(recovery, 1))
		*forbidden = 1;
	assert_ptr_equal(fault_address, forbidden);
}

static void the_program_still_handles_its_own_faults(void)
{
	struct sigaction action = { .sa_sigaction = recover, .sa_flags = SA_SIGINFO };
	struct side side;

	expect_ok(sigaction(SIGSEGV, &action, NULL));
	side_open_looped(&side, NULL);
	revoke_pages(side.buffer, SIZE);
	expect_own_handler_to_run(side.buffer);

	fault_address = NULL;
	post_send(&side, IBV_WR_RDMA_WRITE, 1, 0, 4096);
	expect_wc(side.send_cq, 1, IBV_WC_LOC_PROT_ERR);
	assert_null(fault_address);

	expect_own_handler_to_run(side.buffer + 1);
}

enum death {
	BY_FAULT,
	BY_KILL
};

static void a_program_without_a_handler_still_dies(void)
{
	pid_t child = fork();
	int status;

	if (child == 0) {
		struct side side;

		assert_ptr_not_equal(signal(SIGSEGV, SIG_DFL), SIG_ERR);
		side_open_looped(&side, NULL);
		revoke_pages(side.buffer, SIZE);
		if (scenario_param() == BY_FAULT)
			store_word(side.buffer, 1);
		else
			expect_ok(raise(SIGSEGV));
		_exit(0);
	}
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_true(WIFSIGNALED(status));
	assert_int_equal(WTERMSIG(status), SIGSEGV);
}

#define FOR_EACH_OPERATION(function)                                                            \
	SCENARIO_WITH(function, 2, IBV_WR_SEND), SCENARIO_WITH(function, 2, IBV_WR_RDMA_WRITE), \
		SCENARIO_WITH(function, 2, IBV_WR_RDMA_READ),                                   \
		SCENARIO_WITH(function, 2, IBV_WR_ATOMIC_FETCH_AND_ADD)

static void expect_guard_works(void)
{
	struct side side;

	side_open_looped(&side, NULL);
	revoke_pages(side.buffer, SIZE);
	post_send(&side, IBV_WR_RDMA_WRITE, 1, 0, 4096);
	expect_wc(side.send_cq, 1, IBV_WC_LOC_PROT_ERR);
}

static struct sigaction action_of(int number)
{
	struct sigaction action;

	expect_ok(sigaction(number, NULL, &action));
	return action;
}

static void a_later_handler_gets_the_programs_faults_and_no_others(void)
{
	struct sigaction action = { .sa_sigaction = recover, .sa_flags = SA_SIGINFO };
	const struct sigaction first = action_of(SIGSEGV);
	uint8_t *forbidden = map_pages(SIZE);
	struct sigaction old;

	revoke_pages(forbidden, SIZE);
	sigaddset(&action.sa_mask, SIGUSR1);
	expect_guard_works();

	expect_ok(sigaction(SIGSEGV, &action, &old));
	expect_ok(sigaction(SIGBUS, &action, NULL));

	assert_ptr_equal(old.sa_handler, first.sa_handler);
	action = action_of(SIGSEGV);
	assert_ptr_equal(action.sa_sigaction, recover);
	assert_int_equal(action.sa_flags & (SA_SIGINFO | SA_NODEFER | SA_ONSTACK), SA_SIGINFO);
	assert_true(sigismember(&action.sa_mask, SIGUSR1));
	expect_guard_works();
	a_truncated_file_fails_the_request();
	assert_null(fault_address);
	expect_own_handler_to_run(forbidden);

	expect_ok(sigaction(SIGSEGV, &old, NULL));
	expect_guard_works();
}

static volatile sig_atomic_t signals_seen;

static void count_signal(int number)
{
	(void)number;
	signals_seen++;
}

static void signal_and_its_kin_leave_the_guard_in_place(void)
{
	expect_guard_works();
	assert_ptr_not_equal(signal(SIGSEGV, SIG_IGN), SIG_ERR);
	expect_ok(raise(SIGSEGV));
	expect_guard_works();

	assert_ptr_equal(signal(SIGSEGV, count_signal), SIG_IGN);
	expect_guard_works();
	expect_ok(raise(SIGSEGV));
	assert_int_equal(signals_seen, 1);

	/* This handler serves once. */
	assert_ptr_equal(sysv_signal(SIGSEGV, count_signal), count_signal);
	expect_guard_works();
	expect_ok(raise(SIGSEGV));
	assert_int_equal(signals_seen, 2);
	assert_ptr_equal(action_of(SIGSEGV).sa_handler, SIG_DFL);
	expect_guard_works();
}

static void expect_clean_exit(pid_t child)
{
	int status = -1;

	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
}

static void a_childs_handlers_are_its_own(void)
{
	expect_guard_works();
	assert_ptr_not_equal(signal(SIGSEGV, count_signal), SIG_ERR);

	pid_t child = fork();

	if (child == 0) {
		assert_ptr_equal(signal(SIGSEGV, SIG_DFL), count_signal);
		expect_guard_works();
		_exit(0);
	}
	expect_clean_exit(child);
	/* NOLINTBEGIN(clang-analyzer-*): this is what Python's subprocess module does. */
	child = vfork();
	if (child == 0)
		_exit(signal(SIGSEGV, SIG_DFL) == SIG_ERR);
	/* NOLINTEND(clang-analyzer-*) */
	expect_clean_exit(child);
	assert_ptr_equal(action_of(SIGSEGV).sa_handler, count_signal);
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		FOR_EACH_OPERATION(lost_local_pages_fail_the_request),
		FOR_EACH_OPERATION(lost_remote_pages_fail_the_request),
		SOLO(a_truncated_file_fails_the_request),
		SOLO(the_program_still_handles_its_own_faults),
		SOLO_WITH(a_program_without_a_handler_still_dies, BY_FAULT),
		SOLO_WITH(a_program_without_a_handler_still_dies, BY_KILL),
		SOLO(a_later_handler_gets_the_programs_faults_and_no_others),
		SOLO(signal_and_its_kin_leave_the_guard_in_place),
		SOLO(a_childs_handlers_are_its_own),
	};

	return RUN_SCENARIOS(scenarios, argc, argv);
}
