#include "link/shm.h"

#include <stdlib.h>

#include "base/descriptor.h"

#define ACCEPT_PAUSE (50 * SV_MILLISECOND)
/* Bounds a process's memory. Many small rings outlast a cache as one large ring does. */
#define MAX_LARGE_RINGS 4

struct caller {
	struct sv_list node;
	struct sv_watch watch;
	struct sv_shm *shm;
};

/* Reads the wake-ups off a connection. False once it has hung up. */
static bool is_alive(int connection)
{
	char byte;
	ssize_t size = 0;

	for (int i = 0; i < 16 && (size = sv_fd_receive(connection, &byte, 1)) > 0; i++)
		;
	return size > 0 || (size < 0 && errno == EAGAIN);
}

static void wake(int connection)
{
	int saved = errno;

	/* If the socket is full, the peer has wake-ups enough. */
	if (connection >= 0)
		sv_fd_send(connection, "", 1);
	errno = saved;
}

static void set_rank(struct sv_inbox *inbox, uint32_t rank)
{
	inbox->rank = (uint8_t)rank;
	atomic_store_explicit(&inbox->shm->polled[rank], inbox, memory_order_release);
}

static void close_inbox(struct sv_inbox *inbox)
{
	struct sv_shm *shm = inbox->shm;
	uint32_t last = sv_shm_inbox_count(shm) - 1;

	if (!inbox->open)
		return;
	inbox->open = false;
	set_rank(sv_shm_inbox(shm, last), inbox->rank);
	atomic_store_explicit(&shm->polled_count, last, memory_order_release);
	sv_watcher_close_watch(shm->watcher, &inbox->watch);
	sv_ring_vacate(inbox->reader.ring);
}

static void retire_inbox(struct sv_inbox *inbox)
{
	if (inbox && inbox->open) {
		inbox->shm->events->drain(inbox->shm, inbox);
		close_inbox(inbox);
	}
}

static void on_inbox(struct sv_watch *watch)
{
	if (!is_alive(watch->fd))
		retire_inbox(sv_container_of(watch, struct sv_inbox, watch));
}

/* `connection` is -1 for our own loop. It belongs to the inbox on success. */
static int open_inbox(struct sv_shm *shm, const struct sv_greeting *greeting, int ring_fd,
		      int connection)
{
	struct sv_inbox *inbox = shm->inboxes[greeting->slot];

	/* A new ring from a slot means that its former owner is gone. */
	retire_inbox(inbox);
	if (!inbox && !(inbox = shm->inboxes[greeting->slot] = calloc(1, sizeof(*inbox))))
		return ENOMEM;

	struct sv_ring *ring = sv_ring_map(ring_fd, inbox->reader.ring);

	if (!ring)
		return errno;
	sv_ring_start_reading(&inbox->reader, ring, greeting->large_ring);
	inbox->reader.slot = shm->shard->slot;
	inbox->slot = (uint8_t)greeting->slot;
	inbox->capture = greeting->capture;
	inbox->shm = shm;
	inbox->watch = (struct sv_watch){ .fd = connection, .ready = on_inbox };

	int error = connection < 0 ? 0 : sv_watcher_add(shm->watcher, &inbox->watch);

	if (error) {
		sv_ring_vacate(ring);
		return error;
	}
	inbox->open = true;
	set_rank(inbox, sv_shm_inbox_count(shm));
	atomic_store_explicit(&shm->polled_count, inbox->rank + 1U, memory_order_release);
	return 0;
}

static void explain_refusal(struct sv_shm *shm, int connection, const char *why)
{
	sv_count(shm->shard, SV_COUNTER_REFUSED_PEERS);
	sv_explain(&shm->device->log, SV_LOG_WARN, SV_CAUSE_PEER_REFUSED, "refused pid %d: %s",
		   sv_registry_peer_pid(connection), why);
}

SV_COLD void sv_inbox_refuse(struct sv_inbox *inbox)
{
	sv_count(inbox->shm->shard, SV_COUNTER_MALFORMED);
	explain_refusal(inbox->shm, inbox->watch.fd, "its ring holds garbage");
	close_inbox(inbox);
}

SV_NOINLINE void sv_inbox_wake_writer(struct sv_inbox *inbox)
{
	if (atomic_exchange(&inbox->reader.ring->wants_room, 0))
		wake(inbox->watch.fd);
}

SV_NOINLINE void sv_inbox_promote(struct sv_inbox *inbox)
{
	struct sv_inbox *idlest = sv_shm_inbox(inbox->shm, 0);

	for (uint32_t rank = 1; rank < SV_SHM_HOT; rank++)
		if (sv_shm_inbox(inbox->shm, rank)->last_use < idlest->last_use)
			idlest = sv_shm_inbox(inbox->shm, rank);

	uint32_t rank = idlest->rank;

	set_rank(idlest, inbox->rank);
	set_rank(inbox, rank);
}

static void dismiss(struct caller *caller)
{
	sv_watcher_close_watch(caller->shm->watcher, &caller->watch);
	sv_list_remove(&caller->node);
	free(caller);
}

/* A descriptor that stays ready would keep the thread spinning, so stop watching for a while. */
static void pause_accepting(struct sv_shm *shm, struct sv_watch *watch, int error)
{
	sv_explain(&shm->device->log, SV_LOG_WARN, SV_CAUSE_SYSTEM,
		   "another process has to wait for its connection: %s",
		   error == EMFILE ? "this one is out of descriptors; raise ulimit -n"
				   : "the system is out of descriptors or memory");
	sv_watcher_remove(shm->watcher, watch);
	sv_timer_start(&shm->shard->timers, &shm->pause, ACCEPT_PAUSE);
}

static void take_ring(struct caller *caller, const struct sv_greeting *greeting, int ring_fd)
{
	struct sv_shm *shm = caller->shm;
	int error = EPROTO;

	if (greeting->purpose == SV_PURPOSE_RING && shm->shard->slot && greeting->slot &&
	    greeting->slot < SV_SLOT_LIMIT && greeting->slot != shm->shard->slot)
		error = open_inbox(shm, greeting, ring_fd, caller->watch.fd);
	if (error)
		explain_refusal(shm, caller->watch.fd,
				error == ENOMEM ? "there is no memory for its ring"
						: "it sent no valid ring");
	else
		caller->watch.fd = -1;
}

static void on_greeting(struct sv_watch *watch)
{
	struct caller *caller = sv_container_of(watch, struct caller, watch);
	struct sv_shm *shm = caller->shm;
	struct sv_greeting greeting;
	int ring_fd;
	int error = sv_registry_read_greeting(watch->fd, &greeting, &ring_fd);

	if (error == EMFILE)
		pause_accepting(shm, watch, error);
	if (error == EAGAIN || error == EMFILE)
		return;
	sv_watcher_remove(shm->watcher, watch);
	if (error == EPROTO) {
		explain_refusal(shm, watch->fd,
				"it speaks another protocol version; use one release of softverbs");
	} else if (!error && greeting.purpose == SV_PURPOSE_REQUEST) {
		shm->events->request(shm, ring_fd);
	} else if (!error) {
		take_ring(caller, &greeting, ring_fd);
	}
	sv_fd_close(&ring_fd);
	dismiss(caller);
}

static void admit(struct sv_shm *shm, int connection)
{
	struct caller *caller = malloc(sizeof(*caller));

	if (!caller) {
		sv_fd_close(&connection);
		return;
	}
	*caller = (struct caller){ .watch = { connection, on_greeting }, .shm = shm };
	sv_list_append(&shm->callers, &caller->node);
	if (sv_watcher_add(shm->watcher, &caller->watch))
		dismiss(caller);
	else
		on_greeting(&caller->watch);
}

static void on_listener(struct sv_watch *watch)
{
	struct sv_shm *shm = sv_container_of(watch, struct sv_shm, listener);

	for (int i = 0; i < SV_SLOT_LIMIT; i++) {
		int connection = sv_registry_accept(watch->fd);

		if (connection >= 0) {
			admit(shm, connection);
		} else if (errno == EACCES) {
			sv_count(shm->shard, SV_COUNTER_REFUSED_PEERS);
			sv_explain(&shm->device->log, SV_LOG_WARN, SV_CAUSE_PEER_REFUSED,
				   "refused a process of another user");
		} else {
			if (errno != EAGAIN && errno != ECONNABORTED)
				pause_accepting(shm, watch, errno);
			return;
		}
	}
}

static void resume_accepting(struct sv_timer *timer)
{
	struct sv_shm *shm = sv_container_of(timer, struct sv_shm, pause);

	sv_list_for_each_safe(caller, &shm->callers, struct caller, node)
		if (!caller->watch.id && sv_watcher_add(shm->watcher, &caller->watch))
			dismiss(caller);
	if (!shm->listener.id && sv_watcher_add(shm->watcher, &shm->listener))
		sv_timer_start(&shm->shard->timers, &shm->pause, ACCEPT_PAUSE);
}

/* Takes over `fd`, which may be -1 with errno. */
static int listen_on(struct sv_shm *shm, int fd)
{
	if (fd < 0)
		return errno;
	sv_watcher_close_watch(shm->watcher, &shm->listener);
	shm->listener.fd = fd;
	return sv_watcher_add(shm->watcher, &shm->listener);
}

int sv_shm_open(struct sv_shm *shm)
{
	struct sv_random *random = &shm->shard->random;

	sv_list_init(&shm->callers);
	sv_timer_init(&shm->pause, resume_accepting);
	atomic_store(&shm->cold_turn, SV_SHM_HOT);
	shm->listener = (struct sv_watch){ .fd = -1, .ready = on_listener };
	return listen_on(shm, sv_registry_listen(shm->registry, "idle/%08x%08x",
						 sv_random_next(random), sv_random_next(random)));
}

int sv_shm_take_slot(struct sv_shm *shm)
{
	struct sv_device *device = shm->device;
	unsigned int limit = device->config.network ? SV_UDP_SLOT_LIMIT : SV_SLOT_LIMIT;
	uint8_t slot;
	int error =
		listen_on(shm, sv_registry_take_slot(shm->registry, limit,
						     sv_random_next(&shm->shard->random), &slot));

	if (error == EADDRINUSE)
		return sv_refuse_loudly(&device->log, SV_CAUSE_NO_SLOT,
					"all %u slots for processes%s are taken", limit - 1,
					device->config.network ? " on the network" : "");
	if (error)
		return sv_refuse_errno(&device->log, error, "register this process");
	shm->shard->slot = slot;
	return 0;
}

void sv_shm_close(struct sv_shm *shm)
{
	atomic_store(&shm->polled_count, 0);
	for (unsigned int slot = 0; slot < SV_SLOT_LIMIT; slot++) {
		struct sv_inbox *inbox = shm->inboxes[slot];

		if (inbox && inbox->open)
			sv_watcher_close_watch(shm->watcher, &inbox->watch);
		if (inbox && inbox->reader.ring)
			sv_ring_unmap(inbox->reader.ring);
		free(inbox);
		shm->inboxes[slot] = NULL;
	}
	sv_list_for_each_safe(caller, &shm->callers, struct caller, node)
		dismiss(caller);
	sv_watcher_close_watch(shm->watcher, &shm->listener);
	sv_timer_stop(&shm->shard->timers, &shm->pause);
}

void sv_shm_catch_up(struct sv_shm *shm, uint8_t slot)
{
	on_listener(&shm->listener);
	sv_list_for_each_safe(caller, &shm->callers, struct caller, node)
		on_greeting(&caller->watch);

	struct sv_inbox *inbox = shm->inboxes[slot];

	if (inbox && inbox->open)
		shm->events->drain(shm, inbox);
}

static void on_outbox(struct sv_watch *watch)
{
	struct sv_outbox *outbox = sv_container_of(watch, struct sv_outbox, watch);
	struct sv_shm *shm = outbox->shm;

	if (is_alive(watch->fd))
		return;
	sv_shm_catch_up(shm, outbox->slot);
	shm->events->gone(shm, outbox);
}

static int connect_outbox(struct sv_outbox *outbox, int ring_fd)
{
	struct sv_shm *shm = outbox->shm;
	const struct sv_greeting greeting = {
		.purpose = SV_PURPOSE_RING,
		.slot = shm->shard->slot,
		.large_ring = outbox->is_large,
		.capture = shm->capture,
	};
	struct sv_ring *ring = sv_ring_map(ring_fd, NULL);

	if (!ring)
		return errno;
	sv_ring_start_writing(&outbox->writer, ring, outbox->is_large);
	if (outbox->is_loop)
		return open_inbox(shm, &greeting, ring_fd, -1);
	outbox->watch.fd = sv_registry_call(shm->registry, outbox->slot, greeting, ring_fd);
	return outbox->watch.fd < 0 ? errno : sv_watcher_add(shm->watcher, &outbox->watch);
}

int sv_outbox_open(struct sv_outbox *outbox, struct sv_shm *shm, uint8_t slot)
{
	*outbox = (struct sv_outbox){
		.slot = slot,
		.is_loop = slot == shm->shard->slot,
		.watch = { -1, on_outbox },
		.shm = shm,
	};
	outbox->is_large = !outbox->is_loop && shm->large_rings < MAX_LARGE_RINGS;
	shm->large_rings += outbox->is_large;

	int ring_fd = sv_ring_create();
	int error = ring_fd < 0 ? errno : connect_outbox(outbox, ring_fd);

	sv_fd_close(&ring_fd);
	if (error)
		sv_outbox_close(outbox);
	return error;
}

void sv_outbox_close(struct sv_outbox *outbox)
{
	sv_watcher_close_watch(outbox->shm->watcher, &outbox->watch);
	if (outbox->writer.ring)
		sv_ring_unmap(outbox->writer.ring);
	outbox->writer.ring = NULL;
	outbox->shm->large_rings -= outbox->is_large;
	outbox->is_large = false;
}

SV_NOINLINE void sv_outbox_wake_reader(struct sv_outbox *outbox, bool one_sided)
{
	if (outbox->is_loop)
		return;
	/* Orders the record before the doorbell's load; the reader fences the other way round. */
	if (sv_outbox_doorbell(outbox) == SV_DOORBELL_DRAINING)
		atomic_thread_fence(memory_order_seq_cst);

	enum sv_doorbell state = sv_outbox_doorbell(outbox);

	if (state == SV_DOORBELL_DRAINING || (state == SV_DOORBELL_POLLED && !one_sided))
		return;
	atomic_store(&outbox->writer.ring->doorbell, SV_DOORBELL_DRAINING);
	wake(outbox->watch.fd);
}

void sv_shm_set_doorbells(struct sv_shm *shm, enum sv_doorbell state)
{
	for (uint32_t rank = 0; rank < sv_shm_inbox_count(shm); rank++) {
		_Atomic uint32_t *doorbell = &sv_shm_inbox(shm, rank)->reader.ring->doorbell;

		/* A store that changes nothing would still take the line from the writer. */
		if (atomic_load_explicit(doorbell, memory_order_relaxed) != state)
			atomic_store_explicit(doorbell, state, memory_order_relaxed);
	}
	/* Orders the doorbells before the caller's look at the rings. */
	atomic_thread_fence(memory_order_seq_cst);
}

bool sv_shm_any_input(const struct sv_shm *shm, bool acks)
{
	for (uint32_t rank = 0; rank < sv_shm_inbox_count(shm); rank++) {
		const struct sv_ring_reader *reader = &sv_shm_inbox(shm, rank)->reader;

		if (sv_ring_has_record(reader) || (acks && sv_ring_holds_ack(reader)))
			return true;
	}
	return false;
}
