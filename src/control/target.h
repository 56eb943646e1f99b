/* What `inject` and `clear` share: reaching one process, or all through the board. */
#ifndef SV_CONTROL_TARGET_H
#define SV_CONTROL_TARGET_H

#include "control/control.h"
#include "host/survey.h"

/* The board while its pen is held. */
struct sv_desk {
	int pen;
	struct sv_board board; /* It may be SV_NO_BOARD. */
	struct sv_sheet sheet;
};

/* Says why, and gives the verdict. */
#define sv_control_fail(control, verdict, ...) \
	(sv_log((control)->log, SV_LOG_WARN, __VA_ARGS__), (verdict))

/* A pid or a rule's number; 0 if the word is neither. */
int sv_target_number(const char *word);

/* False if a process has not answered. */
bool sv_target_end_of(const struct sv_surveyed *process, struct sv_end_record *end);

/* Asks one process. With SV_DONE, the caller frees the survey, in which it is the first. */
enum sv_verdict sv_target_ask_one(const struct sv_control *control, pid_t pid,
				  const struct sv_question *question, struct sv_survey *survey,
				  struct sv_end_record *end);
/* The same for all, who take up the board first. */
enum sv_verdict sv_target_ask_all(const struct sv_control *control, const struct sv_desk *desk,
				  const struct sv_question *question, struct sv_survey *survey);
/* Names the processes of such a survey in which the desk's sheet is not in force. */
void sv_target_warn_of_missed(const struct sv_control *control, const struct sv_desk *desk,
			      const struct sv_survey *survey);

/* `*desk` is to be closed whatever the verdict. */
enum sv_verdict sv_desk_open(const struct sv_control *control, struct sv_desk **desk,
			     bool may_create);
void sv_desk_remove(struct sv_desk *desk, uint32_t index);
enum sv_verdict sv_desk_commit(const struct sv_control *control, struct sv_desk *desk);
void sv_desk_close(struct sv_desk *desk);

#endif
