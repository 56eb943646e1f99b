#include "explain/journal.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/descriptor.h"
#include "base/hash.h"

/* The table of tallies is at most half full. */
#define MAX_PROBES 128

static struct sv_journal *map_file(const char *path)
{
	int fd = (int)syscall(SYS_openat, AT_FDCWD, path, O_RDWR | O_CLOEXEC | O_NONBLOCK);
	struct sv_journal *journal = MAP_FAILED;

	if (fd < 0)
		return NULL;
	errno = EPROTO;
	if (lseek(fd, 0, SEEK_END) == (off_t)sizeof(*journal))
		journal = mmap(NULL, sizeof(*journal), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	sv_fd_close(&fd);
	if (journal == MAP_FAILED)
		return NULL;
	if (journal->magic == SV_JOURNAL_MAGIC && journal->version == SV_JOURNAL_VERSION)
		return journal;
	munmap(journal, sizeof(*journal));
	errno = EPROTO;
	return NULL;
}

void sv_journal_attach(struct sv_log *log)
{
	const char *path = getenv(SV_JOURNAL_VARIABLE);
	int saved = errno;

	if (!path || !*path)
		return;
	log->journal = map_file(path);
	if (log->journal)
		sv_journal_note(log, SV_ENTRY_PROCESS, "", NULL, "uses the device");
	else if (errno == EPROTO)
		sv_log(log, SV_LOG_WARN,
		       "`softverbs test` will not hear from this process: it is of another "
		       "version");
	else
		sv_log(log, SV_LOG_WARN,
		       "`softverbs test` will not hear from this process: cannot open %s: %m",
		       path);
	errno = saved;
}

/* A call's key has no pid, so that it is the same in every run. */
static uint64_t key_of(enum sv_entry_kind kind, const char *name, const char *origin)
{
	const uint64_t parts[] = { kind, kind == SV_ENTRY_CALL ? 0 : (uint64_t)getpid(),
				   sv_hash(name, strlen(name)), sv_hash(origin, strlen(origin)) };
	uint64_t key = sv_hash(parts, sizeof(parts));

	return key ? key : 1;
}

static struct sv_journal_tally *find_tally(struct sv_journal *journal, uint64_t key, bool may_add)
{
	for (unsigned int probe = 0; probe < MAX_PROBES; probe++) {
		struct sv_journal_tally *tally =
			&journal->tallies[((key >> 32) + probe) % SV_COUNT_OF(journal->tallies)];
		uint64_t found = atomic_load(&tally->key);

		if (!found && !may_add)
			return NULL;
		if (!found && atomic_compare_exchange_strong(&tally->key, &found, key))
			return tally;
		if (found == key)
			return tally;
	}
	return NULL;
}

/* The last quarter is kept for what fails a run. */
static bool has_room(struct sv_journal *journal, enum sv_entry_kind kind)
{
	bool fails = kind == SV_ENTRY_ERROR || kind == SV_ENTRY_WARNING;

	return atomic_load(&journal->begun) < SV_JOURNAL_ENTRIES / 4 * (fails ? 4 : 3);
}

SV_COLD uint64_t sv_journal_note(const struct sv_log *log, enum sv_entry_kind kind,
				 const char *name, const char *origin, const char *format, ...)
{
	struct sv_journal *journal = log->journal;

	if (!journal)
		return 0;
	origin = origin ? origin : "";
	atomic_fetch_add(&journal->totals[kind], 1);

	struct sv_journal_tally *tally =
		find_tally(journal, key_of(kind, name, origin), has_room(journal, kind));
	uint64_t count = tally ? atomic_fetch_add(&tally->count, 1) + 1 : 0;
	uint32_t index = count == 1 ? atomic_fetch_add(&journal->begun, 1) : SV_JOURNAL_ENTRIES;

	if (index >= SV_JOURNAL_ENTRIES)
		return count;

	struct sv_entry *entry = &journal->entries[index];
	va_list arguments;
	int saved = errno;

	entry->kind = kind;
	entry->tally = (uint32_t)(tally - journal->tallies);
	entry->pid = getpid();
	(void)snprintf(entry->program, sizeof(entry->program), "%s", program_invocation_short_name);
	(void)snprintf(entry->name, sizeof(entry->name), "%s", name);
	(void)snprintf(entry->origin, sizeof(entry->origin), "%s", origin);
	va_start(arguments, format);
	(void)vsnprintf(entry->text, sizeof(entry->text), format, arguments);
	va_end(arguments);
	/* Release: the reader takes only what is complete. */
	atomic_store_explicit(&entry->complete, true, memory_order_release);
	errno = saved;
	return count;
}

bool sv_journal_fails_call(const struct sv_log *log, const char *name, const char *origin)
{
	uint64_t nth = sv_journal_note(log, SV_ENTRY_CALL, name, origin, "is called");

	if (!nth || nth != log->journal->failing_nth ||
	    key_of(SV_ENTRY_CALL, name, origin) != log->journal->failing_key)
		return false;
	sv_journal_note(log, SV_ENTRY_FAILED_CALL, name, origin, "fails");
	return true;
}
