#include "control/target.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "base/descriptor.h"
#include "config/number.h"

#define ANSWER_PATIENCE_MS 5000
#define MOST_KNOCKS 8

int sv_target_number(const char *word)
{
	uint64_t number;
	const char *rest = sv_read_number(word, &number);

	return rest && !*rest && number <= INT_MAX ? (int)number : 0;
}

bool sv_target_end_of(const struct sv_surveyed *process, struct sv_end_record *end)
{
	enum sv_record_type type;
	size_t offset = 0;

	do
		type = sv_report_next(&process->report, &offset, end, sizeof(*end));
	while (type && type != SV_RECORD_END);
	end->error[sizeof(end->error) - 1] = '\0';
	return type && process->presence == SV_ANSWERED;
}

static enum sv_verdict cannot_list(const struct sv_control *control)
{
	return sv_control_fail(control, SV_UNREACHED,
			       "cannot list the processes in " SV_SURVEY_LIST ": %m");
}

static enum sv_verdict explain_absence(const struct sv_control *control, pid_t pid)
{
	if (kill(pid, 0) != 0)
		return sv_control_fail(
			control, SV_UNREACHED, "%s pid %d; `softverbs status` lists the processes",
			errno == ESRCH ? "there is no process with" : "another user owns", pid);
	return sv_control_fail(control, SV_UNREACHED,
			       "pid %d does not have the device open in this network namespace; "
			       "`softverbs status` lists those that do",
			       pid);
}

static enum sv_verdict judge(const struct sv_control *control, const struct sv_surveyed *process,
			     struct sv_end_record *end)
{
	pid_t pid = process->pid;

	if (process->presence == SV_GONE)
		return sv_control_fail(control, SV_UNREACHED, "pid %d has just ended", pid);
	if (process->presence == SV_STOPPED)
		return sv_control_fail(
			control, SV_UNREACHED,
			"pid %d is stopped, so no rule was changed; continue it first", pid);
	if (!sv_target_end_of(process, end))
		return sv_control_fail(control, SV_UNREACHED,
				       "pid %d does not answer, or runs another version", pid);
	return end->error[0] ? sv_control_fail(control, SV_REFUSED, "pid %d: %s", pid, end->error)
			     : SV_DONE;
}

enum sv_verdict sv_target_ask_one(const struct sv_control *control, pid_t pid,
				  const struct sv_question *question, struct sv_survey *survey,
				  struct sv_end_record *end)
{
	if (!sv_survey_ask(survey, pid, question))
		return cannot_list(control);

	enum sv_verdict verdict = survey->count ? judge(control, survey->processes, end)
						: explain_absence(control, pid);

	if (verdict)
		sv_survey_free(survey);
	return verdict;
}

enum sv_verdict sv_target_ask_all(const struct sv_control *control, const struct sv_desk *desk,
				  const struct sv_question *question, struct sv_survey *survey)
{
	return sv_survey_ask_with(survey, &desk->board, question) ? SV_DONE : cannot_list(control);
}

void sv_target_warn_of_missed(const struct sv_control *control, const struct sv_desk *desk,
			      const struct sv_survey *survey)
{
	struct sv_end_record end;

	for (size_t i = 0; i < survey->count; i++) {
		const struct sv_surveyed *process = &survey->processes[i];

		if (process->presence == SV_STOPPED)
			sv_log(control->log, SV_LOG_WARN,
			       "pid %d is stopped; the rules for all change there when it "
			       "continues, "
			       "and its own stay",
			       process->pid);
		else if (process->presence != SV_GONE &&
			 (!sv_target_end_of(process, &end) || !end.can_clear ||
			  end.edition < desk->sheet.edition))
			sv_log(control->log, SV_LOG_WARN,
			       "pid %d does not confirm the change: it does not answer, has no "
			       "descriptors left, or runs an earlier release",
			       process->pid);
	}
}

/* Returns 0 or an errno: ECONNREFUSED if there is no board. */
static int join(struct sv_board *board)
{
	int error = ECONNRESET;

	/* The last holder may leave just then, or the one that takes our call. */
	for (int i = 0; i < MOST_KNOCKS && error == ECONNRESET; i++) {
		int connection = sv_board_knock();

		error = connection < 0 ? errno
				       : sv_board_enter(board, connection, ANSWER_PATIENCE_MS);
		sv_fd_close(&connection);
	}
	return error;
}

enum sv_verdict sv_desk_open(const struct sv_control *control, struct sv_desk **opened,
			     bool may_create)
{
	struct sv_desk *desk = *opened = calloc(1, sizeof(*desk));

	if (!desk)
		return sv_control_fail(control, SV_UNREACHED, "there is no memory left");
	desk->board = SV_NO_BOARD;
	desk->pen = sv_board_take_pen();
	if (desk->pen < 0)
		return sv_control_fail(control, SV_UNREACHED,
				       "another inject or clear is stopped or stuck: %m");
	errno = join(&desk->board);
	if (errno == ECONNREFUSED && !may_create)
		return SV_DONE;
	if (errno == ECONNREFUSED)
		errno = sv_board_create(&desk->board);
	if (errno == EAGAIN)
		return sv_control_fail(control, SV_UNREACHED,
				       "every process that has the rules for all is stopped; "
				       "continue one first");
	if (errno || !sv_board_read(&desk->board, &desk->sheet))
		return sv_control_fail(control, SV_UNREACHED, "cannot reach the rules for all: %m");
	return SV_DONE;
}

void sv_desk_remove(struct sv_desk *desk, uint32_t index)
{
	struct sv_posting *posting = &desk->sheet.postings[index];

	memmove(posting, posting + 1, (--desk->sheet.count - index) * sizeof(*posting));
}

enum sv_verdict sv_desk_commit(const struct sv_control *control, struct sv_desk *desk)
{
	errno = sv_board_write(&desk->board, &desk->sheet);
	return errno ? sv_control_fail(control, SV_UNREACHED, "cannot write the rules for all: %m")
		     : SV_DONE;
}

void sv_desk_close(struct sv_desk *desk)
{
	if (!desk)
		return;
	sv_board_close(&desk->board);
	sv_fd_close(&desk->pen);
	free(desk);
}
