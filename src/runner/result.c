#include "runner/result.h"

#include <signal.h>
#include <string.h>

#include "cli/command.h"

const char *sv_text_in(const json_t *object, const char *key)
{
	const char *text = json_string_value(json_object_get(object, key));

	return text ? text : "";
}

long long sv_number_in(const json_t *object, const char *key)
{
	return json_integer_value(json_object_get(object, key));
}

size_t sv_count_in(const json_t *object, const char *key)
{
	return json_array_size(json_object_get(object, key));
}

json_t *sv_first_in(const json_t *object, const char *key)
{
	return json_array_get(json_object_get(object, key), 0);
}

json_t *sv_result_entry(const json_t *run, const char *list, const char *name)
{
	json_t *entry;

	sv_for_each_in(entry, run, list)
		if (strcmp(sv_text_in(entry, "name"), name) == 0)
			break;
	return entry;
}

bool sv_result_passed(const json_t *run)
{
	return json_is_true(json_object_get(run, "passed"));
}

bool sv_result_timed_out(const json_t *run)
{
	return strcmp(sv_text_in(run, "ending"), "timeout") == 0;
}

int sv_result_crash_signal(const json_t *run)
{
	int number = (int)(json_object_get(run, "signal")
				   ? sv_number_in(run, "signal")
				   : sv_number_in(run, "exit_status") - SV_EXIT_SIGNALED);

	return number == SIGSEGV || number == SIGBUS || number == SIGABRT || number == SIGFPE ||
			       number == SIGILL || number == SIGTRAP
		       ? number
		       : 0;
}
