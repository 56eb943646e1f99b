#include "device/tag_list.h"

#include <errno.h>
#include <stdlib.h>

struct sv_tag_mask {
	struct sv_list node;
	uint64_t bits;
	uint32_t users;
};

int sv_tag_list_init(struct sv_tag_list *list, uint32_t max_tags)
{
	*list = (struct sv_tag_list){ .bucket_bits = 1 };
	sv_list_init(&list->masks);
	while (1U << list->bucket_bits < max_tags)
		list->bucket_bits++;
	list->buckets = calloc((size_t)1 << list->bucket_bits, sizeof(*list->buckets));
	return list->buckets ? 0 : ENOMEM;
}

void sv_tag_list_free(struct sv_tag_list *list)
{
	sv_table_for_each(tag, &list->handles, struct sv_tag)
		sv_tag_list_remove(list, tag);
	sv_table_free(&list->handles);
	free(list->buckets);
}

static struct sv_list *bucket_of(const struct sv_tag_list *list, uint64_t value, uint64_t mask)
{
	const uint64_t golden_ratio = UINT64_C(0x9e3779b97f4a7c15);

	return &list->buckets[(value + mask * golden_ratio) * golden_ratio >>
			      (64 - list->bucket_bits)];
}

static struct sv_tag_mask *use_mask(struct sv_tag_list *list, uint64_t bits)
{
	sv_list_for_each(known, &list->masks, struct sv_tag_mask, node) {
		if (known->bits == bits) {
			known->users++;
			return known;
		}
	}

	struct sv_tag_mask *mask = malloc(sizeof(*mask));

	if (mask) {
		*mask = (struct sv_tag_mask){ .bits = bits, .users = 1 };
		sv_list_append(&list->masks, &mask->node);
	}
	return mask;
}

int sv_tag_list_add(struct sv_tag_list *list, struct ibv_ops_wr *wr)
{
	uint32_t sge_count = (uint32_t)wr->tm.add.num_sge;
	struct sv_tag *tag = malloc(sizeof(*tag) + sv_recv_wqe_size(sge_count));

	if (!tag || sv_table_reserve(&list->handles) ||
	    !(tag->mask = use_mask(list, wr->tm.add.mask))) {
		free(tag);
		return ENOMEM;
	}
	tag->value = wr->tm.add.tag & wr->tm.add.mask;
	tag->order = list->added++;
	tag->wqe = (void *)(tag + 1);
	sv_recv_wqe_fill(tag->wqe, wr->tm.add.recv_wr_id, wr->tm.add.sg_list, sge_count);
	do
		tag->handle = ++list->last_handle;
	while (!sv_table_insert(&list->handles, tag->handle, tag));
	wr->tm.handle = tag->handle;

	struct sv_list *bucket = bucket_of(list, tag->value, tag->mask->bits);

	if (!bucket->next)
		sv_list_init(bucket);
	sv_list_append(bucket, &tag->node);
	return 0;
}

void sv_tag_list_remove(struct sv_tag_list *list, struct sv_tag *tag)
{
	if (!--tag->mask->users) {
		sv_list_remove(&tag->mask->node);
		free(tag->mask);
	}
	sv_table_remove(&list->handles, tag->handle);
	sv_list_remove(&tag->node);
	free(tag);
}

bool sv_tag_list_synchronize(struct sv_tag_list *list, const struct ibv_ops_wr *wr)
{
	if (wr->flags & IBV_OPS_TM_SYNC)
		list->handled = wr->tm.unexpected_cnt;
	if (list->handled == list->unexpected)
		list->synchronized = list->added;
	return list->handled == list->unexpected;
}

static struct sv_tag *oldest_under_mask(const struct sv_tag_list *list, uint64_t value,
					const struct sv_tag_mask *mask)
{
	struct sv_list *bucket = bucket_of(list, value & mask->bits, mask->bits);

	if (!bucket->next)
		return NULL;
	sv_list_for_each(tag, bucket, struct sv_tag, node)
		if (tag->mask == mask && tag->value == (value & mask->bits))
			return tag;
	return NULL;
}

struct sv_tag *sv_tag_list_match(const struct sv_tag_list *list, uint64_t value)
{
	struct sv_tag *oldest = NULL;

	sv_list_for_each(mask, &list->masks, struct sv_tag_mask, node) {
		struct sv_tag *tag = oldest_under_mask(list, value, mask);

		if (tag && (!oldest || tag->order < oldest->order))
			oldest = tag;
	}
	return oldest && oldest->order < list->synchronized ? oldest : NULL;
}
