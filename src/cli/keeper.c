#include "cli/keeper.h"

#include <poll.h>
#include <stdlib.h>
#include <sys/inotify.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "base/compiler.h"
#include "base/descriptor.h"

/* The kernel reports a close just before it drops the closer's locks, so look again later. */
#define SECOND_LOOK_MS 100

enum {
	CLOSES,
	COMMAND
};

static void keep(const struct sv_keeper *keeper, int file, int closes, int command)
{
	struct pollfd waits[] = {
		[CLOSES] = { closes, POLLIN, 0 }, [COMMAND] = { command, POLLIN, 0 }
	};
	char events[1024];
	int woken = 0;

	do {
		woken = poll(waits, SV_COUNT_OF(waits), woken ? SECOND_LOOK_MS : -1);
		if (waits[CLOSES].revents && read(closes, events, sizeof(events)) < 0)
			return;
		if (waits[COMMAND].revents)
			waits[COMMAND].fd = -1;
		keeper->mend(file);
	} while (woken >= 0 && (waits[COMMAND].fd >= 0 || keeper->is_in_use(file)));
	keeper->mend(file);
}

static _Noreturn void become_keeper(const struct sv_keeper *keeper, const char *path, int command)
{
	if (dup2(command, STDIN_FILENO) != STDIN_FILENO)
		_exit(EXIT_FAILURE);
	closefrom(STDIN_FILENO + 1);

	int file = open(path, O_RDWR);
	int closes = inotify_init();

	prctl(PR_SET_NAME, keeper->name);
	if (file < 0 || closes < 0 || inotify_add_watch(closes, path, IN_CLOSE_WRITE) < 0 ||
	    chdir("/") != 0)
		_exit(EXIT_FAILURE);
	keep(keeper, file, closes, STDIN_FILENO);
	_exit(EXIT_SUCCESS);
}

void sv_keeper_start(const struct sv_keeper *keeper, const char *path)
{
	int command = (int)syscall(SYS_pidfd_open, getpid(), 0);
	pid_t child = command < 0 ? -1 : fork();

	if (child == 0) {
		/* In a session of its own, it outlives a signal to the program's whole group. */
		if (setsid() >= 0 && fork() == 0)
			become_keeper(keeper, path, command);
		_exit(EXIT_SUCCESS);
	}
	if (child > 0)
		waitpid(child, NULL, 0);
	sv_fd_close(&command);
}
