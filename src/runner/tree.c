#include "runner/tree.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/descriptor.h"
#include "cli/command.h"
#include "cli/status_json.h"
#include "cli/text.h"

#define TIME_TO_END (500 * SV_MILLISECOND)
#define TIME_TO_DIE (10 * SV_SECOND)
#define BETWEEN_KILLS (10 * SV_MILLISECOND)
/* Bounds a walk up the parents, which may change under it. */
#define MAX_DEPTH 4096

static _Noreturn void stand_by(pid_t runner, const sigset_t *signals)
{
	int status;

	while (waitpid(runner, &status, WNOHANG) != runner) {
		int number = sigwaitinfo(signals, NULL);

		if (number > 0 && number != SIGCHLD)
			kill(runner, number);
	}
	if (WIFEXITED(status))
		_exit(WEXITSTATUS(status));
	(void)raise(WTERMSIG(status));
	sigprocmask(SIG_UNBLOCK, signals, NULL);
	_exit(SV_EXIT_SIGNALED + WTERMSIG(status));
}

/* A signal that is ignored, as under nohup, stays so. */
static void choose_signals(sigset_t *signals)
{
	static const int interruptions[] = { SIGHUP, SIGINT, SIGQUIT };
	struct sigaction action;

	sigemptyset(signals);
	sigaddset(signals, SIGCHLD);
	sigaddset(signals, SIGTERM);
	for (size_t i = 0; i < SV_COUNT_OF(interruptions); i++)
		if (sigaction(interruptions[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
			sigaddset(signals, interruptions[i]);
}

bool sv_tree_init(struct sv_tree *tree, struct sv_streams *streams)
{
	pid_t caller = getpid();
	sigset_t signals;

	*tree = (struct sv_tree){ .streams = streams };
	choose_signals(&signals);
	(void)signal(SIGCHLD, SIG_DFL);
	sigprocmask(SIG_BLOCK, &signals, &tree->inherited_mask);

	pid_t runner = fork();

	if (runner > 0)
		stand_by(runner, &signals);
	if (runner < 0 ||
	    (tree->signals = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK)) < 0 ||
	    setpgid(0, 0) != 0 || prctl(PR_SET_CHILD_SUBREAPER, 1) != 0 ||
	    prctl(PR_SET_PDEATHSIG, SIGTERM) != 0)
		return sv_fail(false, "cannot watch over the command's processes: %m");
	/* Neither a reader that has left nor a terminal may keep us from cleaning up. */
	sigaddset(&signals, SIGPIPE);
	sigaddset(&signals, SIGTTOU);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	return getppid() == caller;
}

pid_t sv_tree_fork(struct sv_tree *tree)
{
	pid_t child = fork();

	if (child >= 0)
		setpgid(child, child);
	if (child == 0)
		sigprocmask(SIG_SETMASK, &tree->inherited_mask, NULL);
	tree->command = child;
	tree->command_has_ended = false;
	return child;
}

/* Returns whether any process is left. */
static bool reap(struct sv_tree *tree)
{
	struct signalfd_siginfo info;
	int status;
	pid_t pid;

	while (read(tree->signals, &info, sizeof(info)) > 0)
		if (info.ssi_signo != SIGCHLD)
			tree->interruption = (int)info.ssi_signo;
	while ((pid = waitpid(-1, &status, WNOHANG | __WALL)) > 0) {
		if (pid == tree->command && !tree->command_has_ended) {
			tree->command_has_ended = true;
			tree->wait_status = status;
		}
	}
	return pid == 0;
}

bool sv_tree_await_command(struct sv_tree *tree, uint64_t deadline)
{
	while (reap(tree) && !tree->command_has_ended)
		if (tree->interruption || !sv_streams_serve(tree->streams, tree->signals, deadline))
			return false;
	return true;
}

bool sv_tree_await_all(struct sv_tree *tree, uint64_t deadline)
{
	while (reap(tree))
		if (tree->interruption || !sv_streams_serve(tree->streams, tree->signals, deadline))
			return false;
	return true;
}

/* 0 if there is no such process. */
static pid_t parent_of(pid_t pid)
{
	char text[256];

	(void)snprintf(text, sizeof(text), "/proc/%d/stat", pid);

	int fd = open(text, O_RDONLY | O_CLOEXEC);
	ssize_t size = fd < 0 ? 0 : read(fd, text, sizeof(text) - 1);

	sv_fd_close(&fd);
	text[SV_MAX(size, 0)] = '\0';

	/* "PID (NAME) STATE PARENT ..." */
	const char *rest = strrchr(text, ')');

	return rest && strlen(rest) > 4 ? (pid_t)strtol(rest + 4, NULL, 10) : 0;
}

static bool is_descendant(pid_t pid)
{
	for (int depth = 0; pid > 1 && depth < MAX_DEPTH; depth++)
		if ((pid = parent_of(pid)) == getpid())
			return true;
	return false;
}

/* The next process in /proc that is of the tree, or 0. */
static pid_t next_descendant(DIR *processes)
{
	for (const struct dirent *entry; processes && (entry = readdir(processes));) {
		pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);

		if (is_descendant(pid))
			return pid;
	}
	return 0;
}

json_t *sv_tree_list(void)
{
	DIR *processes = opendir("/proc");
	json_t *list = json_array();
	char name[SV_REPORT_WORD];
	char state;

	for (pid_t pid; (pid = next_descendant(processes));)
		if (sv_process_describe(pid, name, &state) && state != 'Z')
			json_array_append_new(list,
					      json_pack("{s:i, s:o, s:s#}", "pid", pid, "name",
							sv_text_json(name, sizeof(name)), "state",
							&state, 1));
	if (processes)
		closedir(processes);
	return list;
}

json_t *sv_tree_status(void)
{
	const struct sv_question question = { .type = SV_ASK_STATUS };
	struct sv_survey survey;
	json_t *document = NULL;

	if (sv_survey_ask(&survey, 0, &question)) {
		for (size_t i = 0; i < survey.count; i++)
			if (!is_descendant(survey.processes[i].pid))
				survey.processes[i].presence = SV_GONE;
		document = sv_status_document(&survey, NULL);
		sv_survey_free(&survey);
	}
	return document;
}

/*
 * The pid of a child that we have not reaped cannot be another's. So only children are signalled,
 * and their children become ours as they die.
 */
static void signal_children(int number)
{
	DIR *processes = opendir("/proc");
	siginfo_t info;

	for (pid_t pid; (pid = next_descendant(processes));)
		if (waitid(P_PID, (id_t)pid, &info, WEXITED | WNOHANG | WNOWAIT | __WALL) == 0)
			kill(pid, number);
	if (processes)
		closedir(processes);
}

/* The same holds of a group while a child is in it. */
static void signal_all(const struct sv_tree *tree, int number)
{
	siginfo_t info;

	if (waitid(P_PGID, (id_t)tree->command, &info, WEXITED | WNOHANG | WNOWAIT | __WALL) == 0)
		kill(-tree->command, number);
	signal_children(number);
}

void sv_tree_end(struct sv_tree *tree)
{
	uint64_t start = sv_now();

	if (!reap(tree))
		return;
	signal_all(tree, SIGTERM);
	while (reap(tree) && sv_streams_serve(tree->streams, tree->signals, start + TIME_TO_END))
		continue;
	while (reap(tree)) {
		if (sv_now() - start > TIME_TO_DIE) {
			sv_complain("a process of the command cannot be killed, and stays");
			return;
		}
		signal_all(tree, SIGKILL);
		sv_streams_serve(tree->streams, tree->signals, sv_now() + BETWEEN_KILLS);
	}
}
