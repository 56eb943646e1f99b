/*
 * Access to application memory that may have been unmapped since it was registered.
 *
 * Registration pins nothing, so every access runs under SIGSEGV and SIGBUS handlers that act only
 * while this thread is inside one of these calls, and otherwise chain to the program's own.
 * Each call returns false if it faulted.
 */
#ifndef SV_BASE_GUARD_H
#define SV_BASE_GUARD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/uio.h>

/* An iov_base that reads as zeroes and discards what is written: the null MR. */
#define SV_IOV_VOID ((void *)UINTPTR_MAX) /* NOLINT(performance-no-int-to-ptr) */

/* Installs the handlers, once per process. */
void sv_guard_install(void);

/* Hides what this thread does from the program's ThreadSanitizer, as DMA is hidden, or stops. */
void sv_guard_hide_accesses(bool hide);

/* Runs `body`, which must hold no resource that a fault would leak. */
bool sv_guard_run(void (*body)(void *argument), void *argument);

bool sv_guard_copy(void *to, const void *from, size_t size);
bool sv_guard_gather(void *to, const struct iovec *from, unsigned int count);
bool sv_guard_gather_one(void *to, struct iovec from);
bool sv_guard_scatter(const struct iovec *to, unsigned int count, const void *from);

/*
 * Copies `size` bytes, of which at least the last `ordered` land last, as ascending release
 * stores of aligned words: programs poll on the end of a WRITE.
 */
bool sv_guard_write(void *to, const void *from, size_t size, size_t ordered);

/* On an aligned word, and atomic against the processor too. Both give the old value. */
bool sv_guard_fetch_add(void *word, uint64_t add, uint64_t *original);
bool sv_guard_compare_swap(void *word, uint64_t compare, uint64_t swap, uint64_t *original);

#endif
