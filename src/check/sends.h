/* The misuse checker's watch on send queues and the buffers that their requests read. */
#ifndef SV_CHECK_SENDS_H
#define SV_CHECK_SENDS_H

#include "device/qp.h"

/* After requests are queued, before any is transmitted. */
void sv_check_posted(struct sv_qp *qp);
/* After the program has taken a completion. */
void sv_check_polled(struct sv_shard *shard, const struct ibv_wc *wc);
/* Before a packet is delivered. */
void sv_check_arrival(struct sv_shard *shard, const struct sv_incoming *incoming);
/* When a QP is reset or destroyed. */
void sv_check_forget(struct sv_qp *qp);

/* A request that uses the key, and that the program cannot know to have ended; or NULL. */
const struct sv_send_wqe *sv_check_send_using(const struct sv_qp *qp, uint32_t key);

static inline bool sv_sges_use_key(const struct ibv_sge *sge, uint32_t count, uint32_t key)
{
	for (uint32_t i = 0; i < count; i++)
		if (sge[i].lkey == key && sge[i].length)
			return true;
	return false;
}

#endif
