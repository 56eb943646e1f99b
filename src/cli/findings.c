#include "cli/findings.h"

#include <stdlib.h>

#include "cli/command.h"
#include "cli/environment.h"
#include "config/option.h"
#include "config/suppressions.h"

int sv_findings_print_help(void)
{
	printf("A finding is a mistake that --check reports. An error fails `run --check` and "
	       "`test`,\na warning fails only `test`, and a leak fails neither.\n\n"
	       "  --allow FINDING             accept it anywhere\n"
	       "  --allow FINDING:in=LIBRARY  only in calls through that library or program\n"
	       "  --allow all:in=LIBRARY      accept any finding there\n"
	       "  --allow QUIRK:in=PROGRAM    turn a quirk off in that program\n"
	       "  --allow none                drop the rules that ship with softverbs\n"
	       "  --allow-file FILE           a rule on each line; # starts a comment\n\n");
	for (enum sv_finding_id id = 0; id < SV_FINDING_COUNT; id++)
		printf("  %s (%s)\n      %s\n", sv_findings[id].name,
		       sv_severity_names[sv_findings[id].severity], sv_findings[id].meaning);
	printf("\n%s", sv_shipped_suppressions);
	return EXIT_SUCCESS;
}

void sv_findings_print_names(void)
{
	for (enum sv_severity severity = 0; severity < SV_SEVERITY_COUNT; severity++) {
		(void)fprintf(stderr, "  %ss:", sv_severity_names[severity]);
		for (enum sv_finding_id id = 0; id < SV_FINDING_COUNT; id++)
			if (sv_findings[id].severity == severity)
				(void)fprintf(stderr, " %s", sv_findings[id].name);
		(void)fputc('\n', stderr);
	}
}

bool sv_findings_export_file(const char *path)
{
	struct sv_allowances set = { 0 };
	struct sv_reason reason;
	char *list = NULL;
	size_t size;

	if (!sv_allowances_add_file(&set, path, &reason)) {
		sv_complain("--allow-file %.600s: %s", path, reason.text);
		if (reason.cause == SV_CAUSE_NOT_FOUND)
			sv_findings_print_names();
		return false;
	}

	FILE *stream = open_memstream(&list, &size);

	if (stream)
		sv_allowances_write(&set, stream);

	bool done = stream && fclose(stream) == 0
			    ? sv_environment_append(sv_options[SV_OPTION_ALLOW].variable, ";", list)
			    : sv_fail(false, "--allow-file: %m");

	free(list);
	return done;
}

bool sv_findings_export_variable(void)
{
	const char *path = sv_option_value(SV_OPTION_ALLOW_FILE);

	if (path && !sv_findings_export_file(path))
		return false;
	unsetenv(sv_options[SV_OPTION_ALLOW_FILE].variable);
	return true;
}
