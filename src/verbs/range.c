/*
 * Touching every page, as pinning does, would give a large region all its memory at once, and
 * reading /proc/self/maps takes longer with each mapping of the process. But a mapping has one
 * protection, and what lies past the end of its file is its tail. So the last page of each mapping
 * in the range answers for the others.
 *
 * The system calls are raw, since memory hooks such as UCX's take mremap() and madvise() for
 * changes.
 */
#include "verbs/range.h"

#include <errno.h>
#include <inttypes.h>
#include <linux/futex.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

/* MADV_POPULATE_READ and MADV_POPULATE_WRITE, of Linux 5.14. */
enum {
	POPULATE_READ = 22,
	POPULATE_WRITE
};

/* Up to this size, one call checks a range and spares the data path its page faults. */
#define POPULATE_LIMIT ((size_t)16 << 20)

struct probe {
	size_t page; /* Its size. */
	bool writable;
	bool can_populate;
};

/* Holds of every range that begins at `start`, up to some length. */
typedef bool property(const struct probe *probe, uintptr_t start, size_t length);

static bool populate(uintptr_t start, size_t length, bool writable)
{
	return syscall(SYS_madvise, start, length, writable ? POPULATE_WRITE : POPULATE_READ) == 0;
}

/* Without MADV_POPULATE, a futex call reads a word, or atomically ORs it with 0, or gives EFAULT.
 */
static bool allows(const struct probe *probe, uintptr_t page, bool writable)
{
	uint32_t unused = 0;

	if (probe->can_populate)
		return populate(page, probe->page, writable);
	if (writable)
		return syscall(SYS_futex, &unused, FUTEX_WAKE_OP_PRIVATE, 0, 0L, page,
			       FUTEX_OP(FUTEX_OP_OR, 0, FUTEX_OP_CMP_EQ, 0x7ff)) >= 0 ||
		       errno != EFAULT;
	return syscall(SYS_futex, page, FUTEX_CMP_REQUEUE_PRIVATE, 0, 0L, &unused, 0) >= 0 ||
	       errno != EFAULT;
}

static bool ends_well(const struct probe *probe, uintptr_t start, size_t length)
{
	return allows(probe, start + length - probe->page, probe->writable);
}

/*
 * Asks to grow the range in place over the top of the main stack, which must fail. The kernel says
 * EFAULT if the range is not within one mapping, before it finds that there is no room. False also
 * for a mapping that can never grow, as of huge pages.
 */
static bool is_one_mapping(const struct probe *probe, uintptr_t start, size_t length)
{
	uintptr_t stack_top = getauxval(AT_EXECFN) & -probe->page;

	return start && start + length <= stack_top &&
	       syscall(SYS_mremap, start, length, stack_top, 0) < 0 &&
	       (errno == ENOMEM || errno == EAGAIN);
}

/* The greatest length, of at most `most`, that has the property. It takes logarithmic time. */
static size_t longest(property *holds, const struct probe *probe, uintptr_t start, size_t most)
{
	size_t good = 0;
	size_t step = probe->page;

	if (holds(probe, start, most))
		return most;
	for (; step < most - good && holds(probe, start, good + step); step *= 2)
		good += step;
	while ((step /= 2) >= probe->page)
		if (step < most - good && holds(probe, start, good + step))
			good += step;
	return good;
}

static bool is_mapped(uintptr_t start, size_t length)
{
	/* An asynchronous msync() does nothing but look for holes. */
	return syscall(SYS_msync, start, length, MS_ASYNC) == 0 || errno != ENOMEM;
}

/* For a stretch whose mappings are unknown. Returns how much of it is sound. */
static size_t touch_pages(const struct probe *probe, uintptr_t start, size_t length)
{
	size_t good = 0;

	if (probe->can_populate && populate(start, length, probe->writable))
		return length;
	while (good < length && allows(probe, start + good, probe->writable))
		good += probe->page;
	return good;
}

/* Returns the first page that is not sound, or `end`. */
static uintptr_t find_flaw(const struct probe *probe, uintptr_t start, uintptr_t end)
{
	while (start < end) {
		size_t known = longest(is_one_mapping, probe, start, end - start);
		size_t length = known ? known : SV_MIN(end - start, POPULATE_LIMIT);
		size_t good = known ? longest(ends_well, probe, start, length)
				    : touch_pages(probe, start, length);

		start += good;
		if (good < length)
			break;
	}
	return start;
}

static enum sv_range_flaw explain(const struct probe *probe, uintptr_t page,
				  struct sv_reason *reason)
{
	static const char *const texts[] = {
		[SV_RANGE_UNMAPPED] = "not mapped",
		[SV_RANGE_READ_ONLY] = "read-only, and the region is to be writable",
		[SV_RANGE_UNREADABLE] = "not accessible, or past the end of its file",
	};
	enum sv_range_flaw flaw = SV_RANGE_UNMAPPED;

	if (is_mapped(page, probe->page))
		flaw = probe->writable && allows(probe, page, false) ? SV_RANGE_READ_ONLY
								     : SV_RANGE_UNREADABLE;
	sv_reason_set(reason, SV_CAUSE_BAD_RANGE, "the page at %#" PRIxPTR " is %s", page,
		      texts[flaw]);
	return flaw;
}

static enum sv_range_flaw check(uintptr_t address, size_t length, bool writable, bool fault_in,
				struct sv_reason *reason)
{
	struct probe probe = { .page = (size_t)sysconf(_SC_PAGESIZE), .writable = writable };
	uintptr_t start = address & -probe.page;
	uintptr_t end = SV_ALIGN_UP(address + length, probe.page);

	/* The range reaches the last page of all, which is the kernel's. */
	if (end <= start)
		return explain(&probe, -probe.page, reason);
	if (fault_in && populate(start, end - start, writable))
		return SV_RANGE_SOUND;
	/* An empty range fails only if the advice is unknown. */
	probe.can_populate = populate(start, 0, false);
	start = find_flaw(&probe, start, end);
	return start == end ? SV_RANGE_SOUND : explain(&probe, start, reason);
}

enum sv_range_flaw sv_range_check(uintptr_t address, size_t length, bool writable,
				  struct sv_reason *reason)
{
	return check(address, length, writable, length <= POPULATE_LIMIT, reason);
}

enum sv_range_flaw sv_range_prefetch(uintptr_t address, size_t length, bool writable,
				     struct sv_reason *reason)
{
	return check(address, length, writable, true, reason);
}
