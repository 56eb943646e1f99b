#include "queue.h"

#include "error.h"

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
