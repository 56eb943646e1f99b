#include "queue.h"

#include "error.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>

int sv_queue_init(struct sv_queue *queue, uint32_t size, uint64_t *next_wr_id)
{
	*queue = (struct sv_queue){ .first_wr_id = *next_wr_id };
	TAILQ_INIT(&queue->free);
	TAILQ_INIT(&queue->pending);
	if (!size)
		return 0;

	queue->records = calloc(size, sizeof(*queue->records));
	if (!queue->records)
		return sv_fail(ENOMEM, "no memory for a queue of %u requests", size);
	for (uint32_t i = 0; i < size; i++) {
		queue->records[i].queue = queue;
		TAILQ_INSERT_TAIL(&queue->free, &queue->records[i], link);
	}
	queue->size = size;
	*next_wr_id += size;
	return 0;
}

void sv_queue_destroy(struct sv_queue *queue)
{
	free(queue->records);
}

bool sv_queue_context_of(void *queue, uint64_t wr_id, void **context)
{
	const struct sv_queue *records = queue;
	uint64_t index = wr_id - records->first_wr_id;

	if (index >= records->size)
		return false;
	*context = records->records[index].event.context;
	return true;
}

void sv_name_requests(struct ibv_qp *qp, struct ibv_srq *srq,
		      bool (*context_of)(void *owner, uint64_t wr_id, void **context), void *owner)
{
	__typeof__(sv_name_requests) *tell = dlsym(RTLD_DEFAULT, "softverbs_name_requests");

	if (tell)
		tell(qp, srq, context_of, owner);
}
