#include "cli/debugging.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/random.h"
#include "cli/command.h"
#include "cli/environment.h"
#include "cli/keeper.h"
#include "config/option.h"
#include "tap/capture.h"
#include "tap/rule.h"
#include "tap/timeline_file.h"

static bool check_rules(const struct sv_config *config)
{
	struct sv_rule rules[SV_MAX_RULES];
	struct sv_rule_error error;

	return sv_rules_of_settings(rules, config, &error) >= 0 || sv_fail(false, "%s", error.text);
}

/* One seed serves the whole process tree, so that the one that is printed repeats the run. */
static bool settle_seed(const struct sv_config *config, const struct sv_log *log)
{
	struct sv_random random = { 0 };
	char seed[24];

	(void)snprintf(seed, sizeof(seed), "%" PRIu64,
		       config->has_seed ? config->seed : sv_random_next(&random));
	sv_log(log, config->faults[0] || !config->has_seed ? SV_LOG_WARN : SV_LOG_INFO,
	       "%s with seed %s; --seed %s makes the same choices",
	       config->faults[0] ? "injecting faults" : "strict", seed, seed);
	return sv_environment_set(sv_options[SV_OPTION_SEED].variable, seed);
}

static bool refuse_file(const char *option, const char *path, int error)
{
	return sv_fail(false, "--%s: cannot write %.600s: %s", option, path,
		       error == ESPIPE ? "it must be a file, not a pipe or a terminal"
				       : strerror(error));
}

static bool start_capture(const char *path, const struct sv_log *log)
{
	static const struct sv_keeper keeper = { "softverbs-pcap", sv_capture_mend,
						 sv_capture_is_in_use };
	struct sv_capture capture;
	int error = sv_capture_open(&capture, path, log, true);
	bool needs_keeper = capture.regular;

	if (error)
		return refuse_file("pcap", path, error);
	/* The disk is full already, and that has been said. */
	if (capture.fd < 0)
		unsetenv(sv_options[SV_OPTION_PCAP].variable);
	sv_capture_close(&capture);
	if (needs_keeper)
		sv_keeper_start(&keeper, path);
	return true;
}

static bool start_timeline(const char *path)
{
	static const struct sv_keeper keeper = { "softverbs-trace", sv_timeline_file_mend,
						 sv_timeline_file_is_in_use };
	struct sv_timeline_file file;
	int error = sv_timeline_file_open(&file, path, true);

	if (error)
		return refuse_file("timeline", path, error);
	sv_timeline_file_close(&file);
	sv_keeper_start(&keeper, path);
	return true;
}

bool sv_debugging_prepare(const struct sv_config *config)
{
	const struct sv_log log = { .level = config->log_level, .file = config->log_file };

	if (config->timeline[0] && strcmp(config->timeline, config->pcap) == 0)
		return sv_fail(false, "--timeline and --pcap name the same file");
	return check_rules(config) && (!config->timeline[0] || start_timeline(config->timeline)) &&
	       (!config->pcap[0] || start_capture(config->pcap, &log)) &&
	       ((!config->faults[0] && !config->strict) || settle_seed(config, &log));
}
