/*
 * The record of each request in a work queue, from its post until its event is handed out.
 *
 * The record is also the storage for that event, so completing never allocates, and a request that
 * the device never reports can still be flushed.
 */
#ifndef SVE_QUEUE_H
#define SVE_QUEUE_H

#include <softverbs/endpoint.h>
#include <sys/queue.h>

/* The library's wr_ids start here. Lower ones were posted by the program itself. */
#define SV_FIRST_WR_ID (UINT64_C(1) << 63)

/* An event before it is handed out. */
struct sv_record {
	TAILQ_ENTRY(sv_record) link; /* in its queue's lists, or the group's ready list */
	struct sv_queue *queue;	     /* NULL unless it is a request of the library's */
	bool pending;		     /* the device has the request */
	bool signaled;		     /* the device will report a success */
	bool quiet;		     /* the program does not want to hear of a success */
	struct sve_event event;
};

TAILQ_HEAD(sv_records, sv_record);

struct sv_queue {
	struct sv_records free;
	struct sv_records pending; /* in the order of posting */
	struct sv_record *records;
	uint64_t first_wr_id;
	uint32_t size;
	uint32_t used; /* pending, or waiting to be handed out */
};

/* Takes its wr_ids from the group's counter, so a stale completion matches no later queue. */
int sv_queue_init(struct sv_queue *queue, uint32_t size, uint64_t *next_wr_id);
void sv_queue_destroy(struct sv_queue *queue);

/* Whether this wr_id is one of the queue's, and then the context of its latest request. */
bool sv_queue_context_of(void *queue, uint64_t wr_id, void **context);
/* Under softverbs, has findings about the QP or else the SRQ give what `context_of` finds. */
void sv_name_requests(struct ibv_qp *qp, struct ibv_srq *srq,
		      bool (*context_of)(void *owner, uint64_t wr_id, void **context), void *owner);

/* The queue must have room. */
static inline struct sv_record *sv_queue_take(struct sv_queue *queue)
{
	struct sv_record *record = TAILQ_FIRST(&queue->free);

	TAILQ_REMOVE(&queue->free, record, link);
	TAILQ_INSERT_TAIL(&queue->pending, record, link);
	record->pending = true;
	queue->used++;
	return record;
}

static inline uint64_t sv_record_wr_id(const struct sv_record *record)
{
	return record->queue->first_wr_id + (uint64_t)(record - record->queue->records);
}

/* The pending request with this wr_id, if it is in this queue. */
static inline struct sv_record *sv_queue_find(const struct sv_queue *queue, uint64_t wr_id)
{
	uint64_t index = wr_id - queue->first_wr_id;

	return index < queue->size && queue->records[index].pending ? &queue->records[index] : NULL;
}

/* The device is done with the request. */
static inline void sv_record_finish(struct sv_record *record)
{
	TAILQ_REMOVE(&record->queue->pending, record, link);
	record->pending = false;
}

/* Makes a finished record free. The latest is reused first, while it is in the cache. */
static inline void sv_record_recycle(struct sv_record *record)
{
	TAILQ_INSERT_HEAD(&record->queue->free, record, link);
	record->queue->used--;
}

#endif
