/*
 * A map from numbers that we hand out (handles, keys, QP numbers) to objects.
 *
 * A lookup is one indexed load: the low bits of the number pick the bucket, and there is no
 * probing, because the issuer simply proposes another number when the bucket is taken.
 */
#ifndef SV_BASE_TABLE_H
#define SV_BASE_TABLE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/compiler.h"

struct sv_table_entry {
	void *object;
	uint32_t id;
};

/* All zeroes is an empty table. */
struct sv_table {
	struct sv_table_entry *entries;
	uint32_t size; /* Zero or a power of two. */
	uint32_t count;
};

/* Declares `item` as a pointer to `type` for each object. The body may remove entries. */
#define sv_table_for_each(item, table, type)                                          \
	for (uint32_t item##_index = 0; item##_index < (table)->size; item##_index++) \
		for (type *item = (table)->entries[item##_index].object; item; item = NULL)

/* Makes sure that at least half of the buckets stay free after one insertion. 0 or ENOMEM. */
int sv_table_reserve(struct sv_table *table);
/* Follows sv_table_reserve(). False if the bucket is taken: propose another number. */
bool sv_table_insert(struct sv_table *table, uint32_t id, void *object);
/* For a number that somebody else chose: grows until its bucket is free. False if it cannot. */
bool sv_table_force(struct sv_table *table, uint32_t id, void *object);
void sv_table_remove(struct sv_table *table, uint32_t id);
void sv_table_free(struct sv_table *table);

/* The only object that can have a number, or NULL: for a caller that compares the number itself. */
static SV_INLINE void *sv_table_bucket(const struct sv_table *table, uint32_t id)
{
	return sv_likely(table->size) ? table->entries[id & (table->size - 1)].object : NULL;
}

static SV_INLINE void *sv_table_find(const struct sv_table *table, uint32_t id)
{
	if (!table->size)
		return NULL;

	const struct sv_table_entry *entry = &table->entries[id & (table->size - 1)];

	return entry->id == id ? entry->object : NULL;
}

#endif
