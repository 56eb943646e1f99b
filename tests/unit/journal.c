/* The journal keeps what any process notes, however it ends, and however much the others note. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "explain/journal.h"

static struct sv_log attach(uint32_t version)
{
	const uint32_t header[] = { SV_JOURNAL_MAGIC, version };
	struct sv_log log = { .level = SV_LOG_QUIET };
	int fd = memfd_create("journal", 0);
	char path[32];

	assert_int_equal(write(fd, header, sizeof(header)), sizeof(header));
	assert_int_equal(ftruncate(fd, sizeof(struct sv_journal)), 0);
	(void)snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	setenv(SV_JOURNAL_VARIABLE, path, 1);
	sv_journal_attach(&log);
	close(fd);
	return log;
}

static const struct sv_entry *last_entry(const struct sv_log *log)
{
	return &log->journal->entries[log->journal->begun - 1];
}

static void an_entry_outlives_a_killed_process(void **state)
{
	const struct sv_log log = attach(SV_JOURNAL_VERSION);
	pid_t child = fork();

	(void)state;
	if (child == 0) {
		sv_journal_note(&log, SV_ENTRY_ERROR, "name", "main (a.c:1)", "wr %d", 7);
		(void)raise(SIGKILL);
	}
	assert_int_equal(waitpid(child, NULL, 0), child);
	assert_true(last_entry(&log)->complete);
	assert_int_equal(last_entry(&log)->pid, child);
	assert_string_equal(last_entry(&log)->origin, "main (a.c:1)");
	assert_string_equal(last_entry(&log)->text, "wr 7");
}

static void repeats_are_counted_and_keep_the_first_text(void **state)
{
	const struct sv_log log = attach(SV_JOURNAL_VERSION);

	(void)state;
	assert_int_equal(sv_journal_note(&log, SV_ENTRY_QUIRK, "name", "here", "first"), 1);
	assert_int_equal(sv_journal_note(&log, SV_ENTRY_QUIRK, "name", "here", "second"), 2);
	assert_string_equal(last_entry(&log)->text, "first");
	assert_int_equal(sv_journal_note(&log, SV_ENTRY_QUIRK, "name", "there", "third"), 1);
}

static void a_flood_leaves_room_for_errors_and_is_counted(void **state)
{
	const struct sv_log log = attach(SV_JOURNAL_VERSION);
	char origin[16];

	(void)state;
	for (int i = 0; i < 2 * SV_JOURNAL_TALLIES; i++) {
		(void)snprintf(origin, sizeof(origin), "%d", i);
		sv_journal_note(&log, SV_ENTRY_LEAK, "leak", origin, "a leak");
	}
	sv_journal_note(&log, SV_ENTRY_ERROR, "name", NULL, "an error");
	assert_string_equal(last_entry(&log)->text, "an error");
	assert_int_equal(log.journal->totals[SV_ENTRY_LEAK], 2 * SV_JOURNAL_TALLIES);
}

static void a_quiet_log_still_tells_the_journal(void **state)
{
	struct sv_log log = attach(SV_JOURNAL_VERSION);

	(void)state;
	log.verb = "ibv_reg_mr";
	sv_refuse_at(&log, SV_LOG_INFO, SV_CAUSE_NO_MEMORY, "no room");
	assert_int_equal(last_entry(&log)->kind, SV_ENTRY_REFUSAL);
	assert_string_equal(last_entry(&log)->text, "ibv_reg_mr: no room");
}

static void another_version_is_left_alone(void **state)
{
	(void)state;
	assert_null(attach(SV_JOURNAL_VERSION + 1).journal);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(an_entry_outlives_a_killed_process),
		cmocka_unit_test(repeats_are_counted_and_keep_the_first_text),
		cmocka_unit_test(a_flood_leaves_room_for_errors_and_is_counted),
		cmocka_unit_test(a_quiet_log_still_tells_the_journal),
		cmocka_unit_test(another_version_is_left_alone),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
