#include "verbs/range.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

/* MADV_POPULATE_READ and MADV_POPULATE_WRITE, of Linux 5.14. */
enum {
	POPULATE_READ = 22,
	POPULATE_WRITE
};

/* Faulting pages in is the one check whose cost ignores other mappings, but it takes memory. */
#define POPULATE_LIMIT ((size_t)16 << 20)

static uintptr_t page_of(uintptr_t address)
{
	return address & ~((uintptr_t)sysconf(_SC_PAGESIZE) - 1);
}

static bool populate(uintptr_t address, size_t length, bool writable)
{
	return syscall(SYS_madvise, page_of(address), address - page_of(address) + length,
		       writable ? POPULATE_WRITE : POPULATE_READ) == 0;
}

static bool explain_page(uintptr_t address, const char *flaw, struct sv_reason *reason)
{
	return sv_because(reason, SV_CAUSE_BAD_RANGE, "the page at %#" PRIxPTR " is %s",
			  page_of(address), flaw);
}

/* Advances *address over the mappings that allow the access, and names what stopped it. */
static const char *walk_mappings(FILE *maps, uintptr_t *address, uintptr_t end, bool writable)
{
	const char *flaw = "not mapped";
	char *line = NULL;
	size_t room = 0;

	while (*address < end && getline(&line, &room, maps) > 0) {
		char *rest;
		uintptr_t from = strtoul(line, &rest, 16);
		uintptr_t to = strtoul(rest + 1, &rest, 16);

		if (to <= *address)
			continue;
		if (from > *address)
			break;
		if (writable ? rest[2] != 'w' : rest[1] != 'r') {
			flaw = rest[1] == 'r' ? "read-only, and the region is to be writable"
					      : "not accessible";
			break;
		}
		*address = to;
	}
	free(line);
	return flaw;
}

static bool check_mappings(uintptr_t address, size_t length, bool writable,
			   struct sv_reason *reason)
{
	FILE *maps = fopen("/proc/thread-self/maps", "re");
	uintptr_t end = address + length;

	/* Without /proc, msync can at least find holes. The guard catches the rest on use. */
	if (!maps)
		return syscall(SYS_msync, page_of(address), end - page_of(address), MS_ASYNC) ==
			       0 ||
		       explain_page(address, "the start of a range that is not all mapped", reason);

	const char *flaw = walk_mappings(maps, &address, end, writable);

	(void)fclose(maps);
	return address >= end || explain_page(address, flaw, reason);
}

bool sv_range_check(uintptr_t address, size_t length, bool writable, struct sv_reason *reason)
{
	return (length <= POPULATE_LIMIT && populate(address, length, writable)) ||
	       check_mappings(address, length, writable, reason);
}

bool sv_range_prefetch(uintptr_t address, size_t length, bool writable, struct sv_reason *reason)
{
	return populate(address, length, writable) ||
	       check_mappings(address, length, writable, reason);
}
