/* The reader's side of a journal: makes the file for one run, and turns its entries into JSON. */
#ifndef SV_RUNNER_JOURNAL_FILE_H
#define SV_RUNNER_JOURNAL_FILE_H

#include <jansson.h>
#include <limits.h>

#include "explain/journal.h"

struct sv_journal_file {
	struct sv_journal *journal;
	char path[PATH_MAX];
};

/* The set-up calls that are made at one place. */
struct sv_call_site {
	uint64_t key;
	uint64_t count;
};

/* False after a complaint. */
bool sv_journal_file_create(struct sv_journal_file *file);
void sv_journal_file_remove(struct sv_journal_file *file);

/* Adds a list to `run` for each kind of entry. Returns whether any finding fails the run. */
bool sv_journal_file_read(const struct sv_journal_file *file, json_t *run);

/* In the order of their first calls. The caller frees them. */
size_t sv_journal_file_sites(const struct sv_journal_file *file, struct sv_call_site **sites);

#endif
