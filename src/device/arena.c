#include "device/arena.h"

#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
	MOST_BLOCKS = 64,
	SLAB_SHIFT = 22 /* No slab of several blocks is larger than this power of two. */
};

struct sv_slab {
	struct sv_list node;
	uint8_t *memory;
	unsigned int shift;
	uint64_t all; /* A bit for each block. */
	uint64_t free;
};

void sv_arena_init(struct sv_arena *arena)
{
	for (int i = 0; i < SV_ARENA_CLASSES; i++)
		sv_list_init(&arena->slabs[i]);
}

static size_t size_of(const struct sv_slab *slab)
{
	return (size_t)__builtin_popcountll(slab->all) << slab->shift;
}

static bool add_slab(struct sv_arena *arena, unsigned int shift)
{
	unsigned int blocks = SV_MIN(1U << (SLAB_SHIFT - SV_MIN(shift, SLAB_SHIFT)), MOST_BLOCKS);
	struct sv_slab *slab = malloc(sizeof(*slab));

	if (!slab)
		return false;
	*slab = (struct sv_slab){ .shift = shift, .all = UINT64_MAX >> (MOST_BLOCKS - blocks) };
	slab->free = slab->all;
	slab->memory = mmap(NULL, size_of(slab), PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	if (slab->memory == MAP_FAILED) {
		free(slab);
		return false;
	}
	syscall(SYS_madvise, slab->memory, size_of(slab), MADV_NOHUGEPAGE);
	sv_list_append(&arena->slabs[shift], &slab->node);
	return true;
}

void *sv_arena_alloc(struct sv_arena *arena, size_t size, struct sv_slab **slab)
{
	size_t least = SV_MAX(size, (size_t)sysconf(_SC_PAGESIZE));
	unsigned int shift = 64 - (unsigned int)__builtin_clzll(least - 1);

	if (sv_list_is_empty(&arena->slabs[shift]) && !add_slab(arena, shift))
		return NULL;
	*slab = sv_list_first(&arena->slabs[shift], struct sv_slab, node);

	size_t block = (size_t)__builtin_ctzll((*slab)->free);

	(*slab)->free &= (*slab)->free - 1;
	if (!(*slab)->free)
		sv_list_remove(&(*slab)->node);
	return (*slab)->memory + (block << shift);
}

void sv_arena_free(struct sv_arena *arena, struct sv_slab *slab, void *memory)
{
	size_t block = (size_t)((uint8_t *)memory - slab->memory) >> slab->shift;

	if (!slab->free)
		sv_list_append(&arena->slabs[slab->shift], &slab->node);
	slab->free |= UINT64_C(1) << block;
	if (slab->free != slab->all) {
		syscall(SYS_madvise, slab->memory + (block << slab->shift),
			(size_t)1 << slab->shift, MADV_DONTNEED);
		return;
	}
	sv_list_remove(&slab->node);
	munmap(slab->memory, size_of(slab));
	free(slab);
}
