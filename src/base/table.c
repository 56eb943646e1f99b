#include "base/table.h"

#include <errno.h>
#include <stdlib.h>

enum {
	FIRST_SIZE = 16,
	LARGEST_FOR_COLLISIONS = 1 << 20,
};

static int grow(struct sv_table *table)
{
	uint32_t size = table->size ? table->size * 2 : FIRST_SIZE;
	struct sv_table_entry *entries = calloc(size, sizeof(*entries));

	if (!entries)
		return ENOMEM;
	/* Numbers that differed in their low bits still do, so nothing collides. */
	for (uint32_t i = 0; i < table->size; i++)
		if (table->entries[i].object)
			entries[table->entries[i].id & (size - 1)] = table->entries[i];
	free(table->entries);
	table->entries = entries;
	table->size = size;
	return 0;
}

int sv_table_reserve(struct sv_table *table)
{
	return table->count < table->size / 2 ? 0 : grow(table);
}

bool sv_table_insert(struct sv_table *table, uint32_t id, void *object)
{
	struct sv_table_entry *entry = &table->entries[id & (table->size - 1)];

	if (entry->object)
		return false;
	*entry = (struct sv_table_entry){ object, id };
	table->count++;
	return true;
}

bool sv_table_force(struct sv_table *table, uint32_t id, void *object)
{
	if (sv_table_reserve(table) || sv_table_find(table, id))
		return false;
	while (!sv_table_insert(table, id, object))
		if (table->size >= LARGEST_FOR_COLLISIONS || grow(table))
			return false;
	return true;
}

void sv_table_remove(struct sv_table *table, uint32_t id)
{
	if (!sv_table_find(table, id))
		return;
	table->entries[id & (table->size - 1)].object = NULL;
	table->count--;
}

void sv_table_free(struct sv_table *table)
{
	free(table->entries);
	*table = (struct sv_table){ 0 };
}
