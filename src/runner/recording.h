/* What a run records in files, such as its capture, and what --keep keeps of that. */
#ifndef SV_RUNNER_RECORDING_H
#define SV_RUNNER_RECORDING_H

#include <jansson.h>
#include <stdbool.h>

/* Makes the directory if need be. False after a complaint. */
bool sv_recording_prepare(const char *directory);

/*
 * Sets the variables for one run, whose files are DIRECTORY/STEM.SUFFIX unless the user has named
 * another. With no directory it adds none, and with no stem it takes the user's away.
 */
bool sv_recording_choose(const char *directory, const char *stem);

/* Removes the run's files unless it has failed, and returns the paths of those that stay. */
json_t *sv_recording_settle(const char *directory, const char *stem, bool has_failed);

#endif
