/*
 * Memory for queues: whole pages, untouched until they are used, and given back when they are
 * freed.
 *
 * A mapping for each queue would run into the kernel's limit on mappings once every other one was
 * freed. So queues of like size share a mapping, which goes with the last of them.
 */
#ifndef SV_DEVICE_ARENA_H
#define SV_DEVICE_ARENA_H

#include <stddef.h>

#include "base/list.h"

#define SV_ARENA_CLASSES 48

struct sv_arena {
	struct sv_list
		slabs[SV_ARENA_CLASSES]; /* Those with room, by the logarithm of a block's size. */
};

struct sv_slab;

void sv_arena_init(struct sv_arena *arena);
/* NULL if memory is short. */
void *sv_arena_alloc(struct sv_arena *arena, size_t size, struct sv_slab **slab);
/* `memory` may point anywhere into the block. */
void sv_arena_free(struct sv_arena *arena, struct sv_slab *slab, void *memory);

#endif
