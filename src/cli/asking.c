#include "cli/asking.h"

#include <sys/resource.h>

#include "cli/command.h"
#include "cli/owner.h"

bool sv_prepare_to_ask(void)
{
	struct rlimit limit;

	/* There may be hundreds of processes. */
	if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
		limit.rlim_cur = limit.rlim_max;
		setrlimit(RLIMIT_NOFILE, &limit);
	}
	return sv_owner_declare();
}

bool sv_ask_processes(struct sv_survey *survey, pid_t only, const struct sv_question *question)
{
	if (!sv_prepare_to_ask())
		return false;
	return sv_survey_ask(survey, only, question) ||
	       sv_fail(false, "cannot list the processes in " SV_SURVEY_LIST ": %m");
}
