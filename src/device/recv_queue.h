/* A queue of posted receives: a QP's own, or an SRQ's. */
#ifndef SV_DEVICE_RECV_QUEUE_H
#define SV_DEVICE_RECV_QUEUE_H

#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdint.h>

#include "config/config.h"

struct sv_recv_wqe {
	uint64_t wr_id;
	uint32_t length; /* Of all its buffers, saturating. */
	uint32_t sge_count;
	struct ibv_sge sge[];
};

struct sv_recv_queue {
	uint8_t *wqes;
	uint32_t mask;
	uint32_t stride;
	uint32_t posted; /* These two count for ever. */
	uint32_t taken;
	uint32_t in_use; /* Posted, and its completion not yet polled. */
	uint32_t max_wr;
	uint32_t max_sge;
};

/* Of a list that has not been checked yet. */
static inline uint64_t sv_sge_length(const struct ibv_sge *list, int count)
{
	uint64_t length = 0;

	for (int i = 0; list && i < SV_MIN(count, SV_MAX_SGE); i++)
		length += list[i].length;
	return length;
}

static inline uint32_t sv_recv_wqe_size(uint32_t sge_count)
{
	return (uint32_t)(sizeof(struct sv_recv_wqe) + sge_count * sizeof(struct ibv_sge));
}

static inline struct sv_recv_wqe *sv_recv_queue_at(const struct sv_recv_queue *queue,
						   uint32_t index)
{
	return (void *)(queue->wqes + (size_t)(index & queue->mask) * queue->stride);
}

static inline uint32_t sv_recv_queue_depth(const struct sv_recv_queue *queue)
{
	return queue->posted - queue->taken;
}

static SV_INLINE void sv_recv_wqe_fill(struct sv_recv_wqe *wqe, uint64_t wr_id,
				       const struct ibv_sge *sge, uint32_t sge_count)
{
	uint64_t length = 0;

	for (uint32_t i = 0; i < sge_count; i++) {
		wqe->sge[i] = sge[i];
		length += sge[i].length;
	}
	wqe->wr_id = wr_id;
	wqe->length = (uint32_t)SV_MIN(length, UINT32_MAX);
	wqe->sge_count = sge_count;
}

#endif
