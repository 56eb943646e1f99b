#include "runner/journal_file.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/descriptor.h"
#include "base/random.h"
#include "cli/command.h"
#include "cli/text.h"
#include "explain/finding.h"

#define TEXT_OF(array) sv_text_json(array, sizeof(array))

static const struct {
	const char *list;
	const char *severity;
} kinds[SV_ENTRY_KIND_COUNT] = {
	[SV_ENTRY_ERROR] = { "findings", "error" },
	[SV_ENTRY_WARNING] = { "findings", "warning" },
	[SV_ENTRY_LEAK] = { "leaks", NULL },
	[SV_ENTRY_ALLOWED] = { "allowed", NULL },
	[SV_ENTRY_QUIRK] = { "applied_quirks", NULL },
	[SV_ENTRY_STRIKE] = { "strikes", NULL },
	[SV_ENTRY_FAILED_CALL] = { "failed_calls", NULL },
	[SV_ENTRY_EXPLANATION] = { "explanations", NULL },
	[SV_ENTRY_REFUSAL] = { "refusals", NULL },
	[SV_ENTRY_PROCESS] = { "device_users", NULL },
};

static void remove_directory(char *path)
{
	*strrchr(path, '/') = '\0';
	rmdir(path);
}

/*
 * A process of the command may have become another user. So the file is open to whoever knows its
 * name, which is random, in a directory that nobody else can list.
 */
static int create_in(const char *parent, char path[PATH_MAX])
{
	struct sv_random random = { 0 };

	if (!parent || parent[0] != '/' || strlen(parent) > PATH_MAX / 2)
		return -1;

	int length = snprintf(path, PATH_MAX, "%s/softverbs-test-XXXXXX", parent);

	if (!mkdtemp(path))
		return -1;
	chmod(path, S_IRWXU | S_IXGRP | S_IXOTH);
	(void)snprintf(path + length, PATH_MAX - (size_t)length, "/%08x%08x%08x",
		       sv_random_next(&random), sv_random_next(&random), sv_random_next(&random));

	int fd = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0);

	/* With its room taken now, a full disk cannot raise SIGBUS in the program. */
	if (fd >= 0 && fchmod(fd, DEFFILEMODE) == 0 &&
	    (errno = posix_fallocate(fd, 0, sizeof(struct sv_journal))) == 0)
		return fd;

	int error = errno;

	sv_fd_close(&fd);
	unlink(path);
	remove_directory(path);
	errno = error;
	return -1;
}

bool sv_journal_file_create(struct sv_journal_file *file)
{
	const char *parents[] = { getenv("TMPDIR"), "/tmp", "/var/tmp", "/dev/shm" };
	int fd = -1;

	for (size_t i = 0; fd < 0 && i < SV_COUNT_OF(parents); i++)
		fd = create_in(parents[i], file->path);
	if (fd < 0)
		return sv_fail(false, "cannot make a temporary file: %m; set TMPDIR");
	file->journal =
		mmap(NULL, sizeof(*file->journal), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	sv_fd_close(&fd);
	if (file->journal == MAP_FAILED) {
		sv_complain("cannot map %s: %m", file->path);
		sv_journal_file_remove(file);
		return false;
	}
	file->journal->magic = SV_JOURNAL_MAGIC;
	file->journal->version = SV_JOURNAL_VERSION;
	return true;
}

void sv_journal_file_remove(struct sv_journal_file *file)
{
	if (file->journal != MAP_FAILED)
		munmap(file->journal, sizeof(*file->journal));
	unlink(file->path);
	remove_directory(file->path);
}

static uint32_t entry_count(const struct sv_journal *journal)
{
	uint32_t begun = journal->begun;

	return SV_MIN(begun, SV_JOURNAL_ENTRIES);
}

static bool is_whole(const struct sv_entry *entry)
{
	return entry->complete && entry->kind < SV_ENTRY_KIND_COUNT &&
	       entry->tally < SV_JOURNAL_TALLIES;
}

static bool is_named(const struct sv_entry *entry, const char *name)
{
	return strncmp(entry->name, name, sizeof(entry->name)) == 0;
}

/* NULL if there is none. */
static const char *fix_of(const struct sv_entry *entry)
{
	bool is_finding = entry->kind <= SV_ENTRY_ALLOWED;

	for (size_t id = 0; is_finding && id < SV_FINDING_COUNT; id++)
		if (is_named(entry, sv_findings[id].name))
			return sv_findings[id].fix[0] ? sv_findings[id].fix : NULL;
	for (unsigned int cause = 0; cause < SV_CAUSE_LIMIT; cause++) {
		const struct sv_cause_info *info = sv_cause_info(cause);

		if (info->fix[0] && is_named(entry, info->name))
			return info->fix;
	}
	return NULL;
}

static json_t *describe(const struct sv_entry *entry, uint64_t count)
{
	return json_pack("{s:o, s:s*, s:o, s:o?, s:s*, s:i, s:o, s:I}", "name",
			 TEXT_OF(entry->name), "severity", kinds[entry->kind].severity, "text",
			 TEXT_OF(entry->text), "origin",
			 entry->origin[0] ? TEXT_OF(entry->origin) : NULL, "fix",
			 entry->kind == SV_ENTRY_QUIRK ? NULL : fix_of(entry), "pid", entry->pid,
			 "program", TEXT_OF(entry->program), "count", (json_int_t)count);
}

bool sv_journal_file_read(const struct sv_journal_file *file, json_t *run)
{
	const struct sv_journal *journal = file->journal;
	uint64_t findings = journal->totals[SV_ENTRY_ERROR] + journal->totals[SV_ENTRY_WARNING];

	json_object_set_new(run, "finding_count", json_integer((json_int_t)findings));
	for (size_t kind = 0; kind < SV_ENTRY_KIND_COUNT; kind++)
		if (kinds[kind].list)
			json_object_set_new(run, kinds[kind].list, json_array());
	for (uint32_t i = 0; i < entry_count(journal); i++) {
		const struct sv_entry *entry = &journal->entries[i];

		if (is_whole(entry) && kinds[entry->kind].list)
			json_array_append_new(
				json_object_get(run, kinds[entry->kind].list),
				describe(entry, journal->tallies[entry->tally].count));
	}
	return findings;
}

size_t sv_journal_file_sites(const struct sv_journal_file *file, struct sv_call_site **sites)
{
	const struct sv_journal *journal = file->journal;
	uint32_t entries = entry_count(journal);
	size_t count = 0;

	*sites = calloc(entries + 1, sizeof(**sites));
	for (uint32_t i = 0; *sites && i < entries; i++) {
		const struct sv_entry *entry = &journal->entries[i];

		if (is_whole(entry) && entry->kind == SV_ENTRY_CALL)
			(*sites)[count++] =
				(struct sv_call_site){ journal->tallies[entry->tally].key,
						       journal->tallies[entry->tally].count };
	}
	return count;
}
