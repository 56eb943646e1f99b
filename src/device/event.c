#include "device/event.h"

#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/uio.h>

#include "base/compiler.h"
#include "base/descriptor.h"

static int open_semaphore(void)
{
	return sv_fd_own(eventfd(0, EFD_CLOEXEC | EFD_SEMAPHORE));
}

int sv_event_queue_open(struct sv_event_queue *queue)
{
	*queue = (struct sv_event_queue){ .fd = open_semaphore() };
	return queue->fd < 0 ? errno : 0;
}

void sv_event_queue_close(struct sv_event_queue *queue)
{
	sv_fd_close(&queue->fd);
	free(queue->events);
	*queue = (struct sv_event_queue){ .fd = -1 };
}

void sv_event_queue_unshare(struct sv_event_queue *queue)
{
	int fresh = open_semaphore();

	queue->count = 0;
	if (fresh >= 0) {
		fcntl(fresh, F_SETFL, fcntl(queue->fd, F_GETFL));
		syscall(SYS_dup3, fresh, queue->fd, O_CLOEXEC);
		sv_fd_close(&fresh);
	} else {
		sv_fd_close(&queue->fd);
	}
}

static struct sv_event *event_at(const struct sv_event_queue *queue, uint32_t index)
{
	return &queue->events[(queue->first + index) % queue->size];
}

int sv_event_queue_reserve(struct sv_event_queue *queue, uint32_t more)
{
	if (queue->count + more <= queue->size)
		return 0;

	uint32_t size = SV_MAX(2 * (queue->count + more), 8);
	struct sv_event *events = malloc(size * sizeof(*events));

	if (!events)
		return ENOMEM;
	for (uint32_t i = 0; i < queue->count; i++)
		events[i] = *event_at(queue, i);
	free(queue->events);
	queue->events = events;
	queue->size = size;
	queue->first = 0;
	return 0;
}

void sv_event_queue_push(struct sv_event_queue *queue, struct sv_event event)
{
	const uint64_t token = 1;

	sv_lock(&queue->lock);

	bool fits = !sv_event_queue_reserve(queue, 1);

	if (fits)
		*event_at(queue, queue->count++) = event;
	sv_unlock(&queue->lock);
	if (fits)
		sv_fd_write(queue->fd, &token, sizeof(token));
}

/* If a reader has taken the token, or the kernel is too old for this, a pop comes up empty. */
static void take_back_token(int fd)
{
	uint64_t token;
	struct iovec buffer = { &token, sizeof(token) };

	syscall(SYS_preadv2, fd, &buffer, 1, -1L, -1L, RWF_NOWAIT);
}

void sv_event_queue_purge(struct sv_event_queue *queue, const uint32_t *reported)
{
	uint32_t kept = 0;

	for (uint32_t i = 0; i < queue->count; i++) {
		if (event_at(queue, i)->reported == reported)
			take_back_token(queue->fd);
		else
			*event_at(queue, kept++) = *event_at(queue, i);
	}
	queue->count = kept;
}

int sv_event_queue_wait(int fd)
{
	uint64_t token;

	return read(fd, &token, sizeof(token)) < 0 ? errno : 0;
}

bool sv_event_queue_pop(struct sv_event_queue *queue, struct ibv_async_event *event)
{
	sv_lock(&queue->lock);

	bool found = queue->count;

	if (found) {
		const struct sv_event *first = event_at(queue, 0);

		*event = first->event;
		if (first->reported)
			++*first->reported;
		queue->first = (queue->first + 1) % queue->size;
		queue->count--;
	}
	sv_unlock(&queue->lock);
	return found;
}
