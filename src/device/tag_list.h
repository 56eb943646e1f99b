/*
 * The tagged buffers of a tag-matching SRQ.
 *
 * Tags are hashed under their mask, so a match costs one lookup for each distinct mask in use,
 * however many tags are posted. Among the candidates, the one posted first wins.
 */
#ifndef SV_DEVICE_TAG_LIST_H
#define SV_DEVICE_TAG_LIST_H

#include <stdint.h>

#include "base/list.h"
#include "base/table.h"
#include "device/recv_queue.h"

struct sv_tag {
	struct sv_list node; /* In its bucket, oldest first. */
	struct sv_tag_mask *mask;
	uint64_t value; /* Masked. */
	uint64_t order;
	uint32_t handle;
	struct sv_recv_wqe *wqe; /* In the same allocation. */
};

struct sv_tag_list {
	struct sv_list *buckets; /* A bucket of zeroes is empty. */
	uint32_t bucket_bits;
	struct sv_list masks;
	struct sv_table handles;
	uint64_t added;
	/* Tags from this order on were posted while software was behind, and cannot match yet. */
	uint64_t synchronized;
	uint32_t unexpected; /* Messages delivered as unexpected, ever. */
	uint32_t handled;    /* Software's count of those, as it last told it. */
	uint32_t last_handle;
};

/* These two return 0 or ENOMEM. */
int sv_tag_list_init(struct sv_tag_list *list, uint32_t max_tags);
int sv_tag_list_add(struct sv_tag_list *list, struct ibv_ops_wr *wr);
void sv_tag_list_free(struct sv_tag_list *list);

/* Ends an operation, which may bring software's count. True if that count is up to date. */
bool sv_tag_list_synchronize(struct sv_tag_list *list, const struct ibv_ops_wr *wr);
struct sv_tag *sv_tag_list_match(const struct sv_tag_list *list, uint64_t value);
/* Frees the tag. */
void sv_tag_list_remove(struct sv_tag_list *list, struct sv_tag *tag);

#endif
