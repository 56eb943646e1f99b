/*
 * Notices that memory is no longer the pages that it was, as after munmap(), MADV_DONTNEED or a
 * free() that trims the heap, with no hook and no privilege.
 *
 * vmsplice() puts a reference to a page into a pipe, as a NIC's pinning keeps one. While the
 * mapping still has that page, the two read the same. A witness has a sample of its range's pages,
 * and is one descriptor. It may miss a change, and never imagines one, unless the process forks:
 * the parent must then take its witnesses anew.
 */
#ifndef SV_BASE_WITNESS_H
#define SV_BASE_WITNESS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SV_WITNESS_PAGES 16

struct sv_witness {
	int pipe; /* Or -1. */
	unsigned int count;
	uintptr_t pages[SV_WITNESS_PAGES];
};

/* False, with errno, if the memory is not writable or the system forbids it. */
bool sv_witness_take(struct sv_witness *witness, uintptr_t start, size_t length);
void sv_witness_dismiss(struct sv_witness *witness);
/* The address of a page that has been replaced, or 0. The guard must be installed. */
uintptr_t sv_witness_ask(const struct sv_witness *witness);

#endif
