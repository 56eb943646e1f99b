/* The misuse checker's watch on send queues and the buffers that their requests read. */
#ifndef SV_CHECK_SENDS_H
#define SV_CHECK_SENDS_H

#include "device/qp.h"

/* After requests are queued, before any is transmitted. */
void sv_check_posted(struct sv_qp *qp);
/* After the program has taken one of the QP's completions. */
void sv_check_polled_sends(struct sv_qp *qp, bool is_receive);
/* Before a packet is delivered to the QP. */
void sv_check_news(struct sv_qp *qp, const struct sv_packet *packet);
/* When a QP is reset or destroyed. */
void sv_check_forget(struct sv_qp *qp);

/* Finds a request that uses the lkey, and that the program cannot know to have ended. */
bool sv_check_find_send_using(const struct sv_qp *qp, uint32_t key, uint32_t *found);
/* Where the request at an index of the send queue was posted. It has no stack if that is unknown.
 */
struct sv_origin sv_check_origin_of_send(const struct sv_qp *qp, uint32_t index);

static inline bool sv_sges_use_key(const struct ibv_sge *sge, uint32_t count, uint32_t key)
{
	for (uint32_t i = 0; i < count; i++)
		if (sge[i].lkey == key && sge[i].length)
			return true;
	return false;
}

#endif
