/* Whether a range of this process's memory could be pinned. Neither call needs the lock. */
#ifndef SV_VERBS_RANGE_H
#define SV_VERBS_RANGE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "explain/log.h"

enum sv_range_flaw {
	SV_RANGE_SOUND,
	SV_RANGE_UNMAPPED,
	SV_RANGE_READ_ONLY,
	SV_RANGE_UNREADABLE,
};

/* Each gives the flaw of the first page that has one, and then also a reason. */
enum sv_range_flaw sv_range_check(uintptr_t address, size_t length, bool writable,
				  struct sv_reason *reason);
/* Also faults the pages in, as far as the kernel can be asked to. */
enum sv_range_flaw sv_range_prefetch(uintptr_t address, size_t length, bool writable,
				     struct sv_reason *reason);

#endif
