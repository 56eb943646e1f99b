#include "base/witness.h"

#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>

#include "base/compiler.h"
#include "base/descriptor.h"

enum {
	POPULATE_WRITE = 23, /* MADV_POPULATE_WRITE, of Linux 5.14. */
	/* Another thread may be writing to the page, so a difference must last so many looks. */
	LOOKS = 24,
};

static size_t page_size(void)
{
	return (size_t)sysconf(_SC_PAGESIZE);
}

static void *pointer(uintptr_t address)
{
	return (void *)address; /* NOLINT(performance-no-int-to-ptr) */
}

bool sv_witness_take(struct sv_witness *witness, uintptr_t start, size_t length)
{
	size_t page = page_size();
	size_t pages = (start % page + length + page - 1) / page;
	unsigned int count = (unsigned int)SV_MIN(pages, SV_WITNESS_PAGES);
	struct iovec iov[SV_WITNESS_PAGES];
	int ends[2];

	witness->pipe = -1;
	for (unsigned int i = 0; i < count; i++) {
		witness->pages[i] = (start / page + (i ? (pages - 1) * i / (count - 1) : 0)) * page;
		iov[i] = (struct iovec){ pointer(witness->pages[i]), page };
		/* A page that is still shared would be replaced by the first write to it. */
		if (syscall(SYS_madvise, witness->pages[i], page, POPULATE_WRITE))
			return false;
	}
	if (pipe2(ends, O_CLOEXEC | O_NONBLOCK))
		return false;

	long size = syscall(SYS_vmsplice, ends[1], iov, count, SPLICE_F_NONBLOCK);

	sv_fd_close(&ends[1]);
	if (size <= 0)
		sv_fd_close(&ends[0]);
	witness->pipe = sv_fd_own(ends[0]);
	witness->count = (unsigned int)((size_t)SV_MAX(size, 0) / page);
	return witness->pipe >= 0;
}

void sv_witness_dismiss(struct sv_witness *witness)
{
	sv_fd_close(&witness->pipe);
}

/* A pipe to copy the witness through, and room for its pages and one more. */
struct hearing {
	const struct sv_witness *witness;
	int ends[2];
	size_t page;
	uint8_t *old;
	uint8_t *present;
};

static bool read_old_pages(const struct hearing *hearing)
{
	ssize_t size = (ssize_t)(hearing->witness->count * hearing->page);

	return syscall(SYS_tee, hearing->witness->pipe, hearing->ends[1], size,
		       SPLICE_F_NONBLOCK) == size &&
	       sv_fd_read(hearing->ends[0], hearing->old, (size_t)size) == size;
}

/* Through the kernel: the page holds more than the region, and a sanitizer would object. */
static bool read_present(const struct hearing *hearing, const uint8_t *from, size_t size)
{
	return syscall(SYS_write, hearing->ends[1], from, size) == (long)size &&
	       sv_fd_read(hearing->ends[0], hearing->present, size) == (ssize_t)size;
}

static bool is_replaced(const struct hearing *hearing, unsigned int index)
{
	uint8_t *page = pointer(hearing->witness->pages[index]);
	const uint8_t *old = hearing->old + index * hearing->page;
	unsigned char resident = 0;
	size_t at = 0;

	/* A page that a pipe holds cannot have been swapped out. */
	if (syscall(SYS_mincore, page, hearing->page, &resident) ? errno == ENOMEM
								 : !(resident & 1))
		return true;
	if (!read_present(hearing, page, hearing->page) ||
	    !memcmp(old, hearing->present, hearing->page))
		return false;
	while (old[at] == hearing->present[at])
		at++;

	uint8_t kept = old[at];

	for (int look = 0; look < LOOKS; look++)
		if (!read_old_pages(hearing) || old[at] != kept ||
		    !read_present(hearing, page + at, 1) || *hearing->present == kept)
			return false;
	return true;
}

uintptr_t sv_witness_ask(const struct sv_witness *witness)
{
	struct hearing hearing = { witness, { -1, -1 }, page_size(), NULL, NULL };
	uintptr_t replaced = 0;
	int saved = errno;

	hearing.old = malloc((witness->count + 1) * hearing.page);
	if (hearing.old && pipe2(hearing.ends, O_CLOEXEC | O_NONBLOCK) == 0 &&
	    read_old_pages(&hearing)) {
		hearing.present = hearing.old + witness->count * hearing.page;
		for (unsigned int i = 0; i < witness->count && !replaced; i++)
			replaced = is_replaced(&hearing, i) ? witness->pages[i] : 0;
	}
	sv_fd_close(&hearing.ends[0]);
	sv_fd_close(&hearing.ends[1]);
	free(hearing.old);
	errno = saved;
	return replaced;
}
