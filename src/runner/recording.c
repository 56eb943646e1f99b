#include "runner/recording.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/command.h"
#include "cli/environment.h"
#include "cli/text.h"
#include "config/option.h"

static const struct recording {
	enum sv_option_id option;
	const char *suffix;
} recordings[] = {
	{ SV_OPTION_PCAP, "pcap" },
	{ SV_OPTION_TIMELINE, "json" },
};

bool sv_recording_prepare(const char *directory)
{
	char inside[PATH_MAX];

	(void)snprintf(inside, sizeof(inside), "%s/.", directory);
	return ((mkdir(directory, ACCESSPERMS) == 0 || errno == EEXIST) &&
		access(inside, W_OK | X_OK) == 0) ||
	       sv_fail(false, "--keep: cannot write in '%.600s': %m", directory);
}

static void name_file(char path[PATH_MAX], const char *directory, const char *stem,
		      const struct recording *recording)
{
	(void)snprintf(path, PATH_MAX, "%s/%s.%s", directory, stem, recording->suffix);
}

bool sv_recording_choose(const char *directory, const char *stem)
{
	char path[PATH_MAX];
	char absolute[PATH_MAX];
	struct sv_reason reason;

	for (size_t i = 0; i < SV_COUNT_OF(recordings); i++) {
		const char *variable = sv_options[recordings[i].option].variable;

		if (!stem)
			unsetenv(variable);
		if (!stem || !directory || sv_option_value(recordings[i].option))
			continue;
		name_file(path, directory, stem, &recordings[i]);
		if (!sv_absolute_path(absolute, path, &reason))
			return sv_fail(false, "--keep: %s", reason.text);
		if (!sv_environment_set(variable, absolute))
			return false;
	}
	return true;
}

json_t *sv_recording_settle(const char *directory, const char *stem, bool has_failed)
{
	json_t *kept = json_array();
	char path[PATH_MAX];

	for (size_t i = 0; i < SV_COUNT_OF(recordings); i++) {
		if (sv_option_value(recordings[i].option))
			continue;
		name_file(path, directory, stem, &recordings[i]);
		if (has_failed)
			json_array_append_new(kept, sv_text_json(path, sizeof(path)));
		else
			unlink(path);
	}
	return kept;
}
