/* Questions about the result of a run, which is kept as the JSON of the report. */
#ifndef SV_RUNNER_RESULT_H
#define SV_RUNNER_RESULT_H

#include <jansson.h>
#include <stdbool.h>

/* Visits the elements of the array `key`, which may be missing. */
#define sv_for_each_in(element, object, key)                                              \
	for (size_t element##_index = 0;                                                  \
	     ((element) = json_array_get(json_object_get(object, key), element##_index)); \
	     element##_index++)

/* These give "", 0 and NULL for what is missing. */
const char *sv_text_in(const json_t *object, const char *key);
long long sv_number_in(const json_t *object, const char *key);
size_t sv_count_in(const json_t *object, const char *key);
json_t *sv_first_in(const json_t *object, const char *key);

/* The first entry of a list that has this name, or NULL. */
json_t *sv_result_entry(const json_t *run, const char *list, const char *name);

bool sv_result_passed(const json_t *run);
bool sv_result_timed_out(const json_t *run);
/* The signal of a crash, which a shell turns into an exit status; or 0. */
int sv_result_crash_signal(const json_t *run);

#endif
