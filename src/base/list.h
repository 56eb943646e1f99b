/* An intrusive, circular, doubly linked list. A node that is on no list points at itself. */
#ifndef SV_BASE_LIST_H
#define SV_BASE_LIST_H

#include <stdbool.h>

#include "base/compiler.h"

struct sv_list {
	struct sv_list *next;
	struct sv_list *prev;
};

#define sv_list_first(head, type, member) sv_container_of((head)->next, type, member)

/* Declares `item` as a pointer to `type` for each element. The body must not unlink it. */
#define sv_list_for_each(item, head, type, member)                                    \
	for (type *item = sv_list_first(head, type, member); &item->member != (head); \
	     item = sv_list_first(&item->member, type, member))

/* The same, but the body may unlink and free `item` (and no other element). */
#define sv_list_for_each_safe(item, head, type, member)                        \
	for (type *item = sv_list_first(head, type, member), *item##_next;     \
	     &item->member != (head) &&                                        \
	     (item##_next = sv_list_first(&item->member, type, member), true); \
	     item = item##_next)

static inline void sv_list_init(struct sv_list *node)
{
	node->next = node;
	node->prev = node;
}

static inline bool sv_list_is_empty(const struct sv_list *head)
{
	return head->next == head;
}

static inline bool sv_list_is_linked(const struct sv_list *node)
{
	return node->next != node;
}

static inline void sv_list_append(struct sv_list *head, struct sv_list *node)
{
	node->next = head;
	node->prev = head->prev;
	head->prev->next = node;
	head->prev = node;
}

static inline void sv_list_prepend(struct sv_list *head, struct sv_list *node)
{
	sv_list_append(head->next, node);
}

/* Harmless on a node that is on no list. */
static inline void sv_list_remove(struct sv_list *node)
{
	node->prev->next = node->next;
	node->next->prev = node->prev;
	sv_list_init(node);
}

/* Unlinks and returns the first node of a list that is not empty. */
static inline struct sv_list *sv_list_pop(struct sv_list *head)
{
	struct sv_list *node = head->next;

	head->next = node->next;
	node->next->prev = head;
	sv_list_init(node);
	return node;
}

/* Moves every element of `from` to the end of `to`. */
static inline void sv_list_splice(struct sv_list *to, struct sv_list *from)
{
	if (sv_list_is_empty(from))
		return;
	from->next->prev = to->prev;
	to->prev->next = from->next;
	from->prev->next = to;
	to->prev = from->prev;
	sv_list_init(from);
}

#endif
