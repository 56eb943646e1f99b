#include "host/survey.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/descriptor.h"
#include "host/registry.h"

#define LISTENING_FLAG "00010000"
#define PATIENCE (5 * SV_SECOND)
/* A traced process is seen stopped for moments, and one thread can be stopped alone. */
#define PATIENCE_IF_STOPPED (200 * SV_MILLISECOND)
#define LOOK_EVERY_MS 50

bool sv_process_describe(pid_t pid, char name[SV_REPORT_WORD], char *state)
{
	char text[256];

	(void)snprintf(text, sizeof(text), "/proc/%d/stat", pid);

	int fd = (int)syscall(SYS_openat, AT_FDCWD, text, O_RDONLY | O_CLOEXEC);
	ssize_t size = fd < 0 ? 0 : sv_fd_read(fd, text, sizeof(text) - 1);

	sv_fd_close(&fd);
	text[SV_MAX(size, 0)] = '\0';

	const char *first = strchr(text, '(');
	const char *last = strrchr(text, ')');

	if (!first || !last || !last[1])
		return false;
	(void)snprintf(name, SV_REPORT_WORD, "%.*s", (int)(last - first - 1), first + 1);
	*state = last[2];
	return true;
}

bool sv_process_is_stopped(pid_t pid)
{
	char name[SV_REPORT_WORD];
	char state;

	return pid && sv_process_describe(pid, name, &state) && (state == 'T' || state == 't');
}

/* Connects to the socket on a line of the kernel's list, if it is a process's of ours. */
static int connect_to_listed(const char *line)
{
	struct sv_registry user;
	char flags[16];
	char name[128];

	sv_users_init(&user.users);

	int length = snprintf(user.prefix, sizeof(user.prefix), "softverbs/%u/", user.users.owner);

	if (sscanf(line, "%*s %*s %*s %15s %*s %*s %*s @%127s", flags, name) != 2 ||
	    strcmp(flags, LISTENING_FLAG) != 0 || strncmp(name, user.prefix, (size_t)length) != 0)
		return -1;

	const char *rest = strchr(name + length, '/');

	if (!rest || !sv_registry_names_a_process(rest + 1))
		return -1;
	return sv_registry_connect(&user, "%s", name + length);
}

static bool add_process(struct sv_survey *survey, int connection, pid_t pid)
{
	struct sv_surveyed *larger =
		reallocarray(survey->processes, survey->count + 1, sizeof(*larger));

	if (!larger) {
		close(connection);
		return false;
	}
	survey->processes = larger;
	larger[survey->count++] =
		(struct sv_surveyed){ .pid = pid, .connection = connection, .file = -1 };
	return true;
}

static int by_pid(const void *a, const void *b)
{
	return ((const struct sv_surveyed *)a)->pid - ((const struct sv_surveyed *)b)->pid;
}

static bool is_listed(const struct sv_survey *survey, pid_t pid)
{
	for (size_t i = 0; pid && i < survey->count; i++)
		if (survey->processes[i].pid == pid)
			return true;
	return false;
}

static bool find_processes(struct sv_survey *survey, pid_t only)
{
	FILE *list = fopen(SV_SURVEY_LIST, "re");
	char line[512];
	bool done = list != NULL;

	while (done && fgets(line, sizeof(line), list)) {
		int connection = connect_to_listed(line);

		if (connection < 0)
			continue;

		pid_t pid = sv_registry_peer_pid(connection);

		/* The list can repeat a line while sockets come and go. */
		if ((only && pid != only) || is_listed(survey, pid))
			close(connection);
		else
			done = add_process(survey, connection, pid);
	}
	if (list)
		(void)fclose(list);
	if (survey->count)
		qsort(survey->processes, survey->count, sizeof(*survey->processes), by_pid);
	return done;
}

static bool read_answer(struct sv_surveyed *process)
{
	struct sv_report *report = &process->report;
	const off_t start = sizeof(struct sv_question);
	struct stat file;

	if (fstat(process->file, &file) != 0 || file.st_size <= start)
		return false;
	report->size = (size_t)(file.st_size - start);
	report->bytes = malloc(report->size);
	return report->bytes &&
	       pread(process->file, report->bytes, report->size, start) == (ssize_t)report->size;
}

/* After a hang-up with no answer: a process that is ending has let go of its name. */
static enum sv_presence judge_silence(const struct sv_surveyed *process)
{
	char first;

	return sv_fd_receive(process->connection, &first, 1) < 0 && errno == ECONNRESET
		       ? SV_GONE
		       : SV_UNRESPONSIVE;
}

static void give_up(struct sv_surveyed *process, enum sv_presence presence)
{
	process->presence = presence;
	/* Emptying a memfd cannot fail. */
	syscall(SYS_ftruncate, process->file, (off_t)0);
}

static void look_at(struct sv_surveyed *process, const struct sv_board *board, uint64_t start)
{
	struct pollfd waits[] = { { .fd = process->connection, .events = POLLIN },
				  { .fd = board->door, .events = POLLIN } };
	uint64_t waited = sv_now() - start;
	int patience_ms = waited < PATIENCE_IF_STOPPED || !sv_process_is_stopped(process->pid)
				  ? LOOK_EVERY_MS
				  : 0;

	poll(waits, SV_COUNT_OF(waits), waited < PATIENCE ? patience_ms : 0);
	if (waits[1].revents)
		sv_board_admit(board);
	if (waits[0].revents)
		process->presence = read_answer(process) ? SV_ANSWERED : judge_silence(process);
	else if (!patience_ms)
		give_up(process, SV_STOPPED);
	else if (waited >= PATIENCE)
		give_up(process, SV_UNRESPONSIVE);
}

static bool ask(struct sv_survey *survey, pid_t only, const struct sv_board *board,
		const struct sv_question *question)
{
	*survey = (struct sv_survey){ 0 };
	if (!find_processes(survey, only)) {
		sv_survey_free(survey);
		return false;
	}
	for (size_t i = 0; i < survey->count; i++) {
		struct sv_surveyed *process = &survey->processes[i];

		process->file = sv_question_put(process->connection, question);
		if (process->file >= 0)
			process->presence = SV_WAITED_FOR;
		else
			process->presence =
				errno == EPIPE || errno == ECONNRESET ? SV_GONE : SV_UNRESPONSIVE;
	}

	uint64_t start = sv_now();

	for (size_t i = 0; i < survey->count; i++)
		while (survey->processes[i].presence == SV_WAITED_FOR)
			look_at(&survey->processes[i], board, start);
	return true;
}

bool sv_survey_ask(struct sv_survey *survey, pid_t only, const struct sv_question *question)
{
	return ask(survey, only, &SV_NO_BOARD, question);
}

bool sv_survey_ask_with(struct sv_survey *survey, const struct sv_board *board,
			const struct sv_question *question)
{
	return ask(survey, 0, board, question);
}

void sv_survey_free(struct sv_survey *survey)
{
	for (size_t i = 0; i < survey->count; i++) {
		sv_fd_close(&survey->processes[i].connection);
		sv_fd_close(&survey->processes[i].file);
		free(survey->processes[i].report.bytes);
	}
	free(survey->processes);
	*survey = (struct sv_survey){ 0 };
}
