/* Whether a range of this process's memory could be pinned. Neither call needs the lock. */
#ifndef SV_VERBS_RANGE_H
#define SV_VERBS_RANGE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "explain/log.h"

bool sv_range_check(uintptr_t address, size_t length, bool writable, struct sv_reason *reason);
/* Faults the pages in, as far as the kernel can be asked to. */
bool sv_range_prefetch(uintptr_t address, size_t length, bool writable, struct sv_reason *reason);

#endif
