/*
 * Slots: how a number names the shard that has it.
 *
 * A slot is a block of 4,096 QP numbers and as many SRQ numbers, and the top 12 bits of each. A
 * shard leases one, and more as it fills. The 16 slots with one top byte are a row: the kernel
 * steers UDP by that byte. Rows 0 and 255 hold the special QP numbers, and are never leased.
 */
#ifndef SV_PACKET_SLOT_H
#define SV_PACKET_SLOT_H

#include <stdbool.h>
#include <stdint.h>

#define SV_SLOT_SHIFT 12
#define SV_SLOT_SIZE (1U << SV_SLOT_SHIFT)
#define SV_SLOT_LIMIT 4096U
#define SV_ROW_SIZE 16U
#define SV_ROW_COUNT 254U
#define SV_SLOT_COUNT (SV_ROW_COUNT * SV_ROW_SIZE)
#define SV_MAX_LEASES 64U
/* The rows that have a UDP socket to themselves. Later ones share those, in turn. */
#define SV_UDP_ROWS 63U
#define SV_UDP_POOL_SIZE (SV_UDP_ROWS + 1)

struct sv_slot_set {
	bool has[SV_SLOT_LIMIT];
};

static inline uint16_t sv_slot_of(uint32_t number)
{
	return (number >> SV_SLOT_SHIFT) % SV_SLOT_LIMIT;
}

static inline unsigned int sv_slot_row(uint16_t slot)
{
	return slot / SV_ROW_SIZE;
}

static inline bool sv_slot_is_valid(uint32_t slot)
{
	return slot >= SV_ROW_SIZE && slot < SV_ROW_SIZE + SV_SLOT_COUNT;
}

/* All slots, for `index` below SV_SLOT_COUNT, in the order in which they are likely to be held. */
static inline uint16_t sv_slot_at(unsigned int index)
{
	return (uint16_t)((index % SV_ROW_COUNT + 1) * SV_ROW_SIZE + index / SV_ROW_COUNT);
}

#endif
