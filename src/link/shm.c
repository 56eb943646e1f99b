#include "link/shm.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/descriptor.h"

#define ACCEPT_PAUSE (50 * SV_MILLISECOND)
/* With the network off, all devices have their slots among the same names. These tell which. */
#define DEVICE_NAMES SV_SLOT_NAME "/device"
#define GREETING_PAUSE (2 * SV_MILLISECOND)

struct caller {
	struct sv_list node;
	struct sv_watch watch;
	struct sv_shm *shm;
	int file; /* With its question, or -1. */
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
	inbox->rank = (uint16_t)rank;
	atomic_store_explicit(&inbox->shm->polled[rank], inbox, memory_order_release);
}

static bool is_open(const struct sv_inbox *inbox)
{
	return inbox->rank < sv_shm_inbox_count(inbox->shm);
}

static void close_inbox(struct sv_inbox *inbox)
{
	struct sv_shm *shm = inbox->shm;
	uint32_t last = sv_shm_inbox_count(shm) - 1;

	if (!is_open(inbox))
		return;
	set_rank(sv_shm_inbox(shm, last), inbox->rank);
	set_rank(inbox, last);
	atomic_store_explicit(&shm->polled_count, last, memory_order_release);
	sv_watcher_close_watch(shm->watcher, &inbox->watch);
	sv_ring_vacate(inbox->reader.ring);
}

static void retire_inbox(struct sv_inbox *inbox)
{
	inbox->shm->events->drain(inbox->shm, inbox);
	close_inbox(inbox);
}

static void on_inbox(struct sv_watch *watch)
{
	if (!is_alive(watch->fd))
		retire_inbox(sv_container_of(watch, struct sv_inbox, watch));
}

/* With `target` 0, to any of our slots. */
static struct sv_inbox *find_inbox(const struct sv_shm *shm, uint16_t slot, uint16_t target)
{
	for (uint32_t rank = 0; rank < sv_shm_inbox_count(shm); rank++) {
		struct sv_inbox *inbox = sv_shm_inbox(shm, rank);

		if (inbox->slot == slot && (!target || inbox->reader.slot == target))
			return inbox;
	}
	return NULL;
}

const struct sv_inbox *sv_shm_find_inbox(const struct sv_shm *shm, uint16_t slot)
{
	return find_inbox(shm, slot, 0);
}

/* The first closed inbox. NULL if memory is short. */
static struct sv_inbox *spare_inbox(struct sv_shm *shm)
{
	if (sv_shm_inbox_count(shm) < shm->inbox_count)
		return sv_shm_inbox(shm, sv_shm_inbox_count(shm));

	struct sv_inbox *inbox =
		shm->inbox_count < SV_COUNT_OF(shm->polled) ? calloc(1, sizeof(*inbox)) : NULL;

	if (inbox) {
		inbox->shm = shm;
		set_rank(inbox, shm->inbox_count++);
	}
	return inbox;
}

/* `connection` is -1 for our own loop. It belongs to the inbox on success. */
static int open_inbox(struct sv_shm *shm, const struct sv_greeting *greeting, int ring_fd,
		      int connection)
{
	struct sv_inbox *inbox = find_inbox(shm, greeting->slot, greeting->target);

	/* A new ring from a slot means that its former owner is gone. */
	if (inbox)
		retire_inbox(inbox);
	if (!(inbox = spare_inbox(shm)))
		return ENOMEM;

	struct sv_ring *ring = sv_ring_map(ring_fd, inbox->reader.ring);

	if (!ring)
		return errno;
	sv_ring_start_reading(&inbox->reader, ring);
	inbox->reader.slot = greeting->target;
	inbox->slot = greeting->slot;
	inbox->pid = connection < 0 ? getpid() : sv_registry_peer_pid(connection);
	inbox->capture = greeting->capture;
	inbox->watch = (struct sv_watch){ .fd = connection, .ready = on_inbox };

	int error = connection < 0 ? 0 : sv_watcher_add(shm->watcher, &inbox->watch);

	if (error) {
		sv_ring_vacate(ring);
		return error;
	}
	if (connection < 0)
		shm->loops[shm->loop_count++] = inbox;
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
	sv_fd_close(&caller->file);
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

	if (greeting->purpose == SV_PURPOSE_RING && shm->shard->slot &&
	    sv_shard_has_slot(shm->shard, greeting->target) && sv_slot_is_valid(greeting->slot) &&
	    !sv_shard_has_slot(shm->shard, greeting->slot))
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
		caller->file = ring_fd;
		sv_list_remove(&caller->node);
		sv_list_append(&shm->requests, &caller->node);
		shm->events->request(shm);
		return;
	} else if (!error) {
		take_ring(caller, &greeting, ring_fd);
	}
	sv_fd_close(&ring_fd);
	dismiss(caller);
}

bool sv_shm_take_request(struct sv_shm *shm, int *file, int *connection)
{
	if (sv_list_is_empty(&shm->requests))
		return false;

	struct caller *caller = sv_container_of(sv_list_pop(&shm->requests), struct caller, node);

	*file = caller->file;
	*connection = caller->watch.fd;
	free(caller);
	return true;
}

static void admit(struct sv_shm *shm, int connection)
{
	struct caller *caller = malloc(sizeof(*caller));

	if (!caller) {
		sv_fd_close(&connection);
		return;
	}
	*caller = (struct caller){ .watch = { connection, on_greeting }, .shm = shm, .file = -1 };
	sv_list_append(&shm->callers, &caller->node);
	if (sv_watcher_add(shm->watcher, &caller->watch))
		dismiss(caller);
	else
		on_greeting(&caller->watch);
}

static void on_listener(struct sv_watch *watch)
{
	struct sv_shm *shm = sv_container_of(watch, struct sv_listener, watch)->shm;

	for (unsigned int i = 0; i < SV_SLOT_LIMIT; i++) {
		int connection = sv_registry_accept(shm->registry, watch->fd);

		if (connection >= 0) {
			admit(shm, connection);
		} else if (errno == EACCES) {
			sv_count(shm->shard, SV_COUNTER_REFUSED_PEERS);
			sv_explain(&shm->device->log, SV_LOG_WARN, SV_CAUSE_PEER_REFUSED,
				   "refused a process of another user; to let it in, run both with "
				   "--share-with");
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
	for (size_t i = 0; i < SV_COUNT_OF(shm->listeners); i++) {
		struct sv_watch *watch = &shm->listeners[i].watch;

		if (watch->fd >= 0 && !watch->id && sv_watcher_add(shm->watcher, watch))
			sv_timer_start(&shm->shard->timers, &shm->pause, ACCEPT_PAUSE);
	}
}

static void close_listener(struct sv_listener *listener)
{
	sv_watcher_close_watch(listener->shm->watcher, &listener->watch);
	sv_fd_close(&listener->device_name);
}

/* Takes over `fd`, which may be -1 with errno. */
static int listen_on(struct sv_listener *listener, int fd)
{
	int error = fd < 0 ? errno : 0;

	listener->watch.fd = fd;
	return error ? error : sv_watcher_add(listener->shm->watcher, &listener->watch);
}

/*
 * A user may have only as many descriptors in flight as one of its processes may open. Past that
 * the ring fills all the same, and is passed later. Returns 0 or an errno.
 */
static int greet(struct sv_outbox *outbox)
{
	struct sv_shm *shm = outbox->shm;
	const struct sv_greeting greeting = {
		.purpose = SV_PURPOSE_RING,
		.slot = shm->shard->slot,
		.target = outbox->slot,
		.capture = shm->capture,
	};
	int error;

	if (outbox->is_loop)
		error = open_inbox(shm, &greeting, outbox->ring_fd, -1);
	else
		error = sv_registry_greet(outbox->watch.fd, greeting, outbox->ring_fd) ? 0 : errno;
	if (error == ETOOMANYREFS) {
		if (!sv_list_is_linked(&outbox->node))
			sv_list_append(&shm->ungreeted, &outbox->node);
		if (!shm->greeting_pause.running)
			sv_timer_start(&shm->shard->timers, &shm->greeting_pause, GREETING_PAUSE);
		return 0;
	}
	sv_list_remove(&outbox->node);
	sv_fd_close(&outbox->ring_fd);
	return error;
}

static void resume_greeting(struct sv_timer *timer)
{
	struct sv_shm *shm = sv_container_of(timer, struct sv_shm, greeting_pause);

	sv_list_for_each_safe(outbox, &shm->ungreeted, struct sv_outbox, node) {
		if (greet(outbox))
			shm->events->gone(shm, outbox);
		else if (outbox->ring_fd >= 0)
			return;
	}
}

void sv_shm_init(struct sv_shm *shm)
{
	sv_list_init(&shm->callers);
	sv_list_init(&shm->requests);
	sv_list_init(&shm->ungreeted);
	sv_timer_init(&shm->pause, resume_accepting);
	sv_timer_init(&shm->greeting_pause, resume_greeting);
	atomic_store(&shm->cold_turn, SV_SHM_HOT);
	for (size_t i = 0; i < SV_COUNT_OF(shm->listeners); i++)
		shm->listeners[i] =
			(struct sv_listener){ { .fd = -1, .ready = on_listener }, shm, -1 };
}

int sv_shm_listen_for_requests(struct sv_shm *shm)
{
	struct sv_random *random = &shm->shard->random;
	uint64_t name = (uint64_t)sv_random_next(random) << 32 | sv_random_next(random);

	return listen_on(&shm->listeners[SV_MAX_LEASES],
			 sv_registry_listen_for_requests(&shm->registry->users, name));
}

/* Returns 0 or an errno. */
static int lease(struct sv_shm *shm, int fd, uint16_t slot)
{
	const struct sv_config *config = &shm->device->config;
	struct sv_shard *shard = shm->shard;
	struct sv_listener *listener = &shm->listeners[shard->lease_count];
	int error = listen_on(listener, fd);

	if (!error && config->index && !config->network) {
		listener->device_name =
			sv_registry_hold(shm->registry, DEVICE_NAMES "/%u", slot, config->index);
		error = listener->device_name < 0 ? errno : 0;
	}
	if (error) {
		close_listener(listener);
		return error;
	}
	shard->leases[shard->lease_count++] = slot;
	shard->slot = shard->leases[0];
	return 0;
}

static int lease_any(struct sv_shm *shm)
{
	struct sv_shard *shard = shm->shard;
	uint16_t slot = 0;
	int fd = shard->slot ? sv_registry_take_further_slot(shm->registry, shard->slot, &slot)
			     : sv_registry_take_slot(shm->registry, shm->device->config.network,
						     sv_random_next(&shard->random), &slot);

	return lease(shm, fd, slot);
}

bool sv_shm_take_over_slot(struct sv_shm *shm, uint16_t slot)
{
	return shm->shard->lease_count < SV_MAX_LEASES &&
	       !lease(shm, sv_registry_listen(shm->registry, SV_SLOT_NAME, slot), slot);
}

int sv_shm_take_slot(struct sv_shm *shm)
{
	struct sv_device *device = shm->device;
	int error = shm->shard->lease_count < SV_MAX_LEASES ? lease_any(shm) : EADDRINUSE;

	if (error == EADDRINUSE)
		return sv_refuse_loudly(&device->log, SV_CAUSE_NO_SLOT,
					"all the blocks of QP numbers%s are taken",
					device->config.network ? " on the network" : "");
	return error ? sv_refuse_errno(&device->log, error, "register this process") : 0;
}

void sv_shm_close(struct sv_shm *shm)
{
	for (uint32_t rank = 0; rank < shm->inbox_count; rank++) {
		struct sv_inbox *inbox = sv_shm_inbox(shm, rank);

		if (is_open(inbox))
			sv_watcher_close_watch(shm->watcher, &inbox->watch);
		if (inbox->reader.ring)
			sv_ring_unmap(inbox->reader.ring);
		free(inbox);
	}
	atomic_store(&shm->polled_count, 0);
	shm->inbox_count = 0;
	shm->loop_count = 0;
	sv_list_splice(&shm->callers, &shm->requests);
	sv_list_for_each_safe(caller, &shm->callers, struct caller, node)
		dismiss(caller);
	for (size_t i = 0; i < SV_COUNT_OF(shm->listeners); i++)
		close_listener(&shm->listeners[i]);
	sv_timer_stop(&shm->shard->timers, &shm->pause);
	sv_timer_stop(&shm->shard->timers, &shm->greeting_pause);
	shm->shard->slot = 0;
	shm->shard->lease_count = 0;
}

void sv_shm_accept(struct sv_shm *shm)
{
	int saved = errno;
	int cancel_state;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	for (unsigned int i = 0; i < shm->shard->lease_count; i++)
		on_listener(&shm->listeners[i].watch);
	sv_list_for_each_safe(caller, &shm->callers, struct caller, node)
		on_greeting(&caller->watch);
	pthread_setcancelstate(cancel_state, NULL);
	errno = saved;
}

/* Draining changes the ranks, so each search starts again. */
static void drain_process(struct sv_shm *shm, pid_t pid)
{
	uint64_t before = shm->uses;

	for (uint32_t rank = 0; rank < sv_shm_inbox_count(shm); rank++) {
		struct sv_inbox *inbox = sv_shm_inbox(shm, rank);

		if (inbox->pid == pid && inbox->last_use <= before) {
			inbox->last_use = ++shm->uses;
			shm->events->drain(shm, inbox);
			rank = UINT32_MAX;
		}
	}
}

static void on_outbox(struct sv_watch *watch)
{
	struct sv_outbox *outbox = sv_container_of(watch, struct sv_outbox, watch);
	struct sv_shm *shm = outbox->shm;

	if (is_alive(watch->fd))
		return;
	sv_shm_accept(shm);
	drain_process(shm, sv_registry_peer_pid(watch->fd));
	shm->events->gone(shm, outbox);
}

static int connect_outbox(struct sv_outbox *outbox)
{
	struct sv_shm *shm = outbox->shm;

	if (!outbox->is_loop) {
		outbox->watch.fd = sv_registry_connect(shm->registry, SV_SLOT_NAME, outbox->slot);

		int error =
			outbox->watch.fd < 0 ? errno : sv_watcher_add(shm->watcher, &outbox->watch);

		if (error)
			return error;
	}

	char family[32];

	(void)snprintf(family, sizeof(family), DEVICE_NAMES, outbox->slot);

	int device = sv_registry_find(shm->registry, family, SV_MAX_DEVICES);

	if (device < 0)
		return errno;
	outbox->device = (uint8_t)(device % SV_MAX_DEVICES);
	outbox->ring_fd = sv_ring_create();

	struct sv_ring *ring = outbox->ring_fd < 0 ? NULL : sv_ring_map(outbox->ring_fd, NULL);

	if (!ring)
		return errno;
	sv_ring_start_writing(&outbox->writer, ring, shm->budget);
	return greet(outbox);
}

int sv_outbox_open(struct sv_outbox *outbox, struct sv_shm *shm, uint16_t slot, bool is_at_home)
{
	*outbox = (struct sv_outbox){
		.slot = slot,
		.is_loop = sv_shard_has_slot(shm->shard, slot),
		.is_at_home = is_at_home,
		.ring_fd = -1,
		.watch = { -1, on_outbox },
		.shm = shm,
	};
	sv_list_init(&outbox->node);

	int error = connect_outbox(outbox);

	if (error)
		sv_outbox_close(outbox);
	return error;
}

void sv_outbox_close(struct sv_outbox *outbox)
{
	sv_watcher_close_watch(outbox->shm->watcher, &outbox->watch);
	sv_list_remove(&outbox->node);
	sv_fd_close(&outbox->ring_fd);
	if (!outbox->writer.ring)
		return;
	sv_ring_stop_writing(&outbox->writer);
	sv_ring_unmap(outbox->writer.ring);
	outbox->writer.ring = NULL;
}

SV_NOINLINE void sv_outbox_wake_reader(struct sv_outbox *outbox, bool one_sided, bool is_last)
{
	if (outbox->is_at_home)
		return;
	/* Orders the record before the doorbell's load; the reader fences the other way round. */
	if (is_last && sv_outbox_doorbell(outbox) == SV_DOORBELL_DRAINING)
		atomic_thread_fence(memory_order_seq_cst);

	if (!sv_doorbell_rings(sv_outbox_doorbell(outbox), one_sided))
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
