/*
 * The journal, in which the processes of a command tell `softverbs test` what happened to them.
 *
 * It is a file that each process maps on its first use of the device. So an entry is safe once it
 * is stored, whatever then becomes of the process, its descriptors or its privileges. There is no
 * lock, since a writer may be killed at any instruction, and the reader trusts nothing.
 *
 * Entries of one process that agree in kind, name and origin are one entry with a count.
 */
#ifndef SV_EXPLAIN_JOURNAL_H
#define SV_EXPLAIN_JOURNAL_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "explain/log.h"

/* The file's path. `softverbs test` sets it. */
#define SV_JOURNAL_VARIABLE "SOFTVERBS_JOURNAL"
#define SV_JOURNAL_MAGIC 0x6c6a7673
/* Raised whenever the layout or the meaning of a kind changes. */
#define SV_JOURNAL_VERSION 1
#define SV_JOURNAL_ENTRIES 8192
#define SV_JOURNAL_TALLIES (2 * SV_JOURNAL_ENTRIES)

enum sv_entry_kind {
	/* The checker's findings, named as in finding_table.h. */
	SV_ENTRY_ERROR,
	SV_ENTRY_WARNING,
	SV_ENTRY_LEAK,
	SV_ENTRY_ALLOWED,
	SV_ENTRY_QUIRK,	      /* It was applied; the text says to what. */
	SV_ENTRY_STRIKE,      /* The name is the fault's rule. */
	SV_ENTRY_CALL,	      /* A set-up call, counted over all processes. */
	SV_ENTRY_FAILED_CALL, /* The one that the reader chose to fail. */
	SV_ENTRY_EXPLANATION, /* A line that the log has by default, named by its cause. */
	SV_ENTRY_REFUSAL,     /* One that takes --log info. */
	SV_ENTRY_PROCESS,     /* It uses the device. */
	SV_ENTRY_KIND_COUNT
};

struct sv_entry {
	_Atomic uint32_t complete;
	uint32_t kind;
	uint32_t tally; /* Its index. */
	int32_t pid;
	char program[16];
	char name[160];
	char origin[320];
	char text[512];
};

struct sv_journal {
	/* Set by the reader, before the command starts. */
	uint32_t magic;
	uint32_t version;
	uint32_t wants_calls;
	uint64_t failing_key; /* Of the call that is to fail, the `failing_nth` time. */
	uint64_t failing_nth;

	/* Counts repeats too, and what found no room or was cut short by its writer's death. */
	_Atomic uint64_t totals[SV_ENTRY_KIND_COUNT];
	_Atomic uint32_t
		begun; /* Entries. Writers that race for the last take it past their number. */
	struct sv_journal_tally {
		_Atomic uint64_t key; /* 0 while it is free. */
		_Atomic uint64_t count;
	} tallies[SV_JOURNAL_TALLIES];
	struct sv_entry entries[SV_JOURNAL_ENTRIES];
};

/* Sets log->journal for good, if the process is under `softverbs test`. */
void sv_journal_attach(struct sv_log *log);

/*
 * Does nothing without log->journal. `origin` may be NULL. Returns how many times the entry has
 * now been noted, or 0 if that is unknown. It needs no lock, and keeps errno.
 */
SV_PRINTF(5)
uint64_t sv_journal_note(const struct sv_log *log, enum sv_entry_kind kind, const char *name,
			 const char *origin, const char *format, ...);

static inline bool sv_journal_wants_calls(const struct sv_log *log)
{
	return log->journal && log->journal->wants_calls;
}

/* Notes a set-up call, and returns whether it is the one to fail. */
bool sv_journal_fails_call(const struct sv_log *log, const char *name, const char *origin);

#endif
