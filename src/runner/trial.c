#include "runner/trial.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/descriptor.h"
#include "cli/command.h"
#include "cli/debugging.h"
#include "cli/environment.h"
#include "cli/mount.h"
#include "cli/text.h"
#include "runner/recording.h"
#include "runner/result.h"

/* For a server that sees its client leave, and may yet have a finding to make. */
#define TIME_FOR_STRAGGLERS (2 * SV_SECOND)
#define QUIRK_LIST_SIZE (SV_QUIRK_COUNT * 40)

/* As short as --strict allows. */
static void list_quirks(const struct sv_trial *trial, char list[QUIRK_LIST_SIZE])
{
	size_t used = 0;

	(void)snprintf(list, QUIRK_LIST_SIZE, "%s", trial->quirks ? "seed" : "0");
	if (trial->quirks == sv_quirks_of_seed(trial->seed))
		return;
	for (enum sv_quirk_id id = 0; id < SV_QUIRK_COUNT && used < QUIRK_LIST_SIZE; id++)
		if (trial->quirks & SV_QUIRK_BIT(id))
			used += (size_t)snprintf(list + used, QUIRK_LIST_SIZE - used, "%s%s",
						 used ? "," : "", sv_quirks[id].name);
}

static bool set_option(enum sv_option_id id, const char *value)
{
	return sv_environment_set(sv_options[id].variable, value);
}

static bool set_environment(const struct sv_plan *plan, const struct sv_trial *trial,
			    const char *journal)
{
	char quirks[QUIRK_LIST_SIZE];
	char seed[24];

	list_quirks(trial, quirks);
	(void)snprintf(seed, sizeof(seed), "%" PRIu64, trial->seed);
	if (!trial->quirks)
		unsetenv(sv_options[SV_OPTION_STRICT].variable);
	else if (!set_option(SV_OPTION_STRICT, quirks))
		return false;
	/* The journal has what the log would say, and the runner says it once. */
	if (!sv_option_value(SV_OPTION_LOG) && !sv_option_value(SV_OPTION_LOG_FILE) &&
	    !set_option(SV_OPTION_LOG, "quiet"))
		return false;
	return set_option(SV_OPTION_SEED, seed) && set_option(SV_OPTION_CHECK, "1") &&
	       sv_environment_set(SV_JOURNAL_VARIABLE, journal) &&
	       sv_recording_choose(plan->keep, trial->stem);
}

/* Returns only if it cannot, with the exit status. */
static int become_command(const struct sv_runner *runner, const struct sv_trial *trial,
			  const char *journal)
{
	struct sv_config config;
	struct sv_reason reason;

	if (!set_environment(&runner->plan, trial, journal))
		return EXIT_FAILURE;
	if (!sv_config_from_environment(&config, &reason))
		return sv_fail(SV_EXIT_USAGE, "%s", reason.text);
	if (!sv_debugging_prepare(&config))
		return SV_EXIT_USAGE;
	if (!sv_mount_view(&config))
		return EXIT_FAILURE;
	sv_streams_install(&runner->streams);
	return sv_execute(runner->plan.command);
}

/* Returns 0 once the command is running, or else the exit status. */
static int start(struct sv_runner *runner, const struct sv_trial *trial, const char *journal)
{
	int failure[2];
	int status = 0;

	if (pipe2(failure, O_CLOEXEC) != 0)
		return sv_fail(EXIT_FAILURE, "cannot make a pipe: %m");

	pid_t child = sv_tree_fork(&runner->tree);

	if (child == 0) {
		status = become_command(runner, trial, journal);
		_exit(write(failure[1], &status, sizeof(status)) < 0 ? EXIT_FAILURE : status);
	}
	if (child < 0)
		status = sv_fail(EXIT_FAILURE, "cannot start a process: %m");
	close(failure[1]);
	if (child > 0 && read(failure[0], &status, sizeof(status)) < 0)
		status = sv_fail(EXIT_FAILURE, "cannot tell whether the command started: %m");
	close(failure[0]);
	sv_streams_hand_over(&runner->streams);
	return status;
}

static void describe_ending(json_t *run, int status)
{
	bool exited = WIFEXITED(status);

	json_object_set_new(run, "ending", json_string(exited ? "exit" : "signal"));
	json_object_set_new(run, exited ? "exit_status" : "signal",
			    json_integer(exited ? WEXITSTATUS(status) : WTERMSIG(status)));
}

static json_t *seconds_of(uint64_t duration)
{
	uint64_t milliseconds = duration / SV_MILLISECOND;

	return json_real((double)milliseconds / 1000);
}

static void watch(struct sv_tree *tree, const struct sv_trial *trial, json_t *run)
{
	uint64_t began = sv_now();
	bool ended = sv_tree_await_command(tree, began + trial->time_limit);

	json_object_set_new(run, "seconds", seconds_of(sv_now() - began));
	json_object_set_new(run, "time_limit", seconds_of(trial->time_limit));
	if (ended) {
		describe_ending(run, tree->wait_status);
		if (!sv_tree_await_all(tree, sv_now() + TIME_FOR_STRAGGLERS))
			json_object_set_new(run, "left_running", sv_tree_list());
	} else if (!tree->interruption) {
		json_object_set_new(run, "ending", json_string("timeout"));
		json_object_set_new(run, "left_running", sv_tree_list());
		json_object_set_new(run, "status", sv_tree_status());
	}
}

/* A program may well give up when a call fails, as long as it does not crash or hang. */
static bool has_ended_well(const json_t *run, const struct sv_trial *trial)
{
	if (trial->nth)
		return !sv_result_timed_out(run) && !sv_result_crash_signal(run);
	return json_object_get(run, "exit_status") && sv_number_in(run, "exit_status") == 0;
}

static json_t *describe_trial(const struct sv_trial *trial)
{
	json_t *quirks = json_array();

	for (enum sv_quirk_id id = 0; id < SV_QUIRK_COUNT; id++)
		if (trial->quirks & SV_QUIRK_BIT(id))
			json_array_append_new(quirks, json_string(sv_quirks[id].name));
	/* The seed is text, since a reader may keep only 53 bits of a number. */
	return json_pack("{s:b, s:o, s:o}", "passed", false, "seed",
			 json_sprintf("%" PRIu64, trial->seed), "quirks", quirks);
}

static json_t *run_with(struct sv_runner *runner, struct sv_trial *trial,
			const struct sv_journal_file *file)
{
	json_t *run = describe_trial(trial);

	file->journal->wants_calls = trial->sites || trial->nth;
	file->journal->failing_key = trial->site_key;
	file->journal->failing_nth = trial->nth;
	runner->breakdown = sv_streams_open(&runner->streams, trial->output)
				    ? start(runner, trial, file->path)
				    : EXIT_FAILURE;
	if (!runner->breakdown)
		watch(&runner->tree, trial, run);
	else
		sv_tree_await_all(&runner->tree, sv_now() + TIME_FOR_STRAGGLERS);
	sv_tree_end(&runner->tree);

	json_t *output = sv_streams_close(&runner->streams);
	bool passed = !sv_journal_file_read(file, run) && has_ended_well(run, trial);

	json_object_set_new(run, "passed", json_boolean(passed));
	if (!passed && output)
		json_object_set(run, "output", output);
	json_decref(output);
	if (runner->plan.keep && trial->stem)
		json_object_set_new(run, "kept",
				    sv_recording_settle(runner->plan.keep, trial->stem, !passed));
	if (trial->sites)
		trial->site_count = sv_journal_file_sites(file, trial->sites);
	return run;
}

json_t *sv_trial_run(struct sv_runner *runner, struct sv_trial *trial)
{
	struct sv_journal_file file;

	if (runner->breakdown || runner->tree.interruption)
		return NULL;
	if (!sv_journal_file_create(&file)) {
		runner->breakdown = EXIT_FAILURE;
		return NULL;
	}

	json_t *run = run_with(runner, trial, &file);

	sv_journal_file_remove(&file);
	if (!runner->breakdown && !runner->tree.interruption)
		return run;
	json_decref(run);
	return NULL;
}

json_t *sv_trial_replay(const struct sv_plan *plan, const struct sv_trial *trial)
{
	char quirks[QUIRK_LIST_SIZE];
	char *line = NULL;
	size_t size;
	FILE *out = open_memstream(&line, &size);

	if (!out)
		return NULL;
	list_quirks(trial, quirks);
	(void)fputs("softverbs run --check", out);
	if (trial->quirks)
		(void)fprintf(out, " --strict=%s", quirks);
	if (trial->quirks || plan->config.faults[0])
		(void)fprintf(out, " --seed %" PRIu64, trial->seed);
	(void)fprintf(out, "%s --", plan->flags);
	for (char **word = plan->command; *word; word++) {
		(void)fputc(' ', out);
		sv_text_print_word(out, *word);
	}
	(void)fclose(out);

	json_t *replay = sv_text_json(line, size);

	free(line);
	return replay;
}
