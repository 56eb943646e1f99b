#include "abi/last_thread.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "base/descriptor.h"
#include "base/signals.h"

#define LOOK_INTERVAL (20 * SV_MILLISECOND)

enum {
	MAIN_HAS_LEFT = 1,
	HAS_PROCESS = 2
};

static const struct sv_process *watched;
static _Atomic unsigned int conditions;
static pthread_key_t main_key;
static bool has_key;
static sigset_t main_mask;

/* The directory has a link for each thread, with the dead main thread, and two more. */
static bool only_ours_remain(void)
{
	unsigned int ours = watched->thread_count;
	struct stat tasks;

	return syscall(SYS_newfstatat, AT_FDCWD, "/proc/self/task", &tasks, 0) == 0 &&
	       tasks.st_nlink <= ours + 4 && ours == watched->thread_count;
}

static void *watch(void *unused)
{
	pthread_setname_np(pthread_self(), "softverbs");
	while (!only_ours_remain())
		sv_sleep(LOOK_INTERVAL);
	/* What libc would have done as the program's last thread ended. */
	sv_signals_release(&main_mask);
	exit(EXIT_SUCCESS);
	return unused;
}

static void note(unsigned int condition)
{
	unsigned int before = atomic_fetch_or(&conditions, condition);
	pthread_t thread;
	sigset_t saved;

	if ((before & condition) || (before | condition) != (MAIN_HAS_LEFT | HAS_PROCESS))
		return;
	sv_signals_hold(&saved);
	if (pthread_create(&thread, NULL, watch, NULL) == 0)
		pthread_detach(thread);
	sv_signals_release(&saved);
}

static void on_main_exit(void *unused)
{
	(void)unused;
	pthread_sigmask(SIG_SETMASK, NULL, &main_mask);
	note(MAIN_HAS_LEFT);
}

__attribute__((constructor)) static void mark_main_thread(void)
{
	has_key = has_key || pthread_key_create(&main_key, on_main_exit) == 0;
	if (has_key && gettid() == getpid())
		pthread_setspecific(main_key, &main_key);
}

void sv_last_thread_watch(const struct sv_process *process)
{
	watched = process;
	note(HAS_PROCESS);
}

void sv_last_thread_forked(void)
{
	conditions = HAS_PROCESS;
	mark_main_thread();
}
