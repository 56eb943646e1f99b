#include "engine/thread.h"

#include <poll.h>
#include <sched.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>

#include "base/descriptor.h"
#include "base/signals.h"
#include "engine/network.h"
#include "engine/receive.h"

#define FULL_SOCKET_RETRY (100 * SV_MICROSECOND)
/* Longer than a wake-up costs, and short enough to matter little when it was in vain. */
#define LINGER (40 * SV_MICROSECOND)
/* How long one-sided traffic from the network keeps the thread waiting on the socket. */
#define NETWORK_SERVICE (100 * SV_MILLISECOND)
#define TIMER_SLACK (5 * SV_MICROSECOND)

enum {
	STACK_SIZE = 512 * 1024,
	MAX_LINGER_BACKOFF = 64,
	GIVE_WAY_SPINS = 2000
};

enum {
	KICK,
	WATCHES,
	NETWORK,
	SOURCE_COUNT
};

static void kick(struct sv_thread *thread)
{
	const uint64_t one = 1;

	if (atomic_exchange(&thread->wake_at, 0))
		sv_fd_write(thread->kick_fd, &one, sizeof(one));
}

void sv_engine_wake(struct sv_engine *engine)
{
	kick(&engine->thread);
}

void sv_engine_wake_by(struct sv_engine *engine, uint64_t deadline)
{
	if (deadline < engine->thread.due_at)
		engine->thread.due_at = deadline;
	if (deadline < engine->thread.wake_at)
		kick(&engine->thread);
}

void sv_engine_hand_over(struct sv_engine *engine)
{
	if (!engine->thread.ticking)
		kick(&engine->thread);
}

static void set_doorbells_for_thread(struct sv_engine *engine)
{
	sv_shm_set_doorbells(&engine->shm, engine->thread.doorbell);
	sv_engine_receive_rings(engine);
	if (sv_shm_any_input(&engine->shm, false))
		kick(&engine->thread);
}

void sv_engine_restore_doorbells(struct sv_engine *engine)
{
	if (engine->thread.wake_at)
		set_doorbells_for_thread(engine);
}

/* Changes what senders tell a sleeping thread. An awake one decides for itself before it sleeps. */
static void raise_doorbell(struct sv_engine *engine, enum sv_doorbell state)
{
	struct sv_thread *thread = &engine->thread;

	if (!thread->wake_at)
		return;
	if (engine->network && !thread->watches_network) {
		kick(thread);
	} else if (thread->doorbell < state) {
		thread->doorbell = state;
		set_doorbells_for_thread(engine);
	}
}

void sv_engine_listen(struct sv_engine *engine)
{
	raise_doorbell(engine, SV_DOORBELL_ASLEEP);
}

void sv_engine_stop_relying_on_polls(struct sv_engine *engine)
{
	engine->thread.one_sided_seen = engine->one_sided;
	raise_doorbell(engine, SV_DOORBELL_POLLED);
}

static uint32_t polls(const struct sv_engine *engine)
{
	return atomic_load_explicit(&engine->polling.count, memory_order_relaxed);
}

void sv_engine_give_way(struct sv_engine *engine)
{
	sv_engine_finish(engine);
	for (int i = 0; i < GIVE_WAY_SPINS && sv_lock_is_wanted(sv_engine_guard(engine)); i++)
		sv_cpu_relax();
}

/* Spins without the lock until there may be work. False at the deadline, or if the program polls.
 */
static bool await_work(struct sv_engine *engine, uint64_t deadline)
{
	uint32_t polls_before = engine->thread.polls_seen;
	bool found = false;

	sv_engine_give_way(engine);
	for (unsigned int spins = 0; polls(engine) == polls_before; spins++) {
		found = sv_shm_any_input(&engine->shm, false) || sv_engine_left(engine);
		if (found || (spins % 16 == 15 && sv_now() >= deadline))
			break;
		sv_cpu_relax();
	}
	sv_engine_lock(engine);
	return found;
}

/*
 * A wake-up costs microseconds, so keep serving while work keeps coming. With no core to spare
 * nothing comes, since we are in its sender's way: then try less and less often.
 * True if it stopped only to look at the descriptors and timers.
 */
static bool linger(struct sv_engine *engine, uint64_t now)
{
	struct sv_thread *thread = &engine->thread;
	uint64_t end = SV_MIN(now + SV_TICK, sv_timers_deadline(&engine->shard.timers));
	uint64_t deadline = now + LINGER;
	bool fruitful = false;

	if (!sv_backoff_take_chance(&thread->linger))
		return false;
	while (now < deadline && await_work(engine, deadline)) {
		bool worked = sv_engine_progress(engine);

		now = sv_now();
		if (worked)
			deadline = now + LINGER;
		fruitful |= worked;
		if (now >= end && worked) {
			thread->linger = (struct sv_backoff){ 0 };
			return true;
		}
	}
	if (fruitful)
		thread->linger = (struct sv_backoff){ 0 };
	else
		sv_backoff_lose(&thread->linger, MAX_LINGER_BACKOFF);
	return false;
}

/* The socket cannot tell which packets a poll would take, so guess from the recent ones. */
static bool choose_to_watch_network(struct sv_engine *engine, const struct sv_look *look)
{
	struct sv_thread *thread = &engine->thread;

	if (!thread->network_used && !look->woken)
		sv_engine_set_left(engine, SV_LEFT_NETWORK, false);
	thread->network_used = false;
	if (look->served)
		thread->serves_network_until = look->now + NETWORK_SERVICE;
	return thread->doorbell == SV_DOORBELL_ASLEEP ||
	       !(sv_engine_left(engine) & SV_LEFT_NETWORK) ||
	       (thread->doorbell == SV_DOORBELL_POLLED && look->now < thread->serves_network_until);
}

static bool has_armed_cqs(const struct sv_engine *engine)
{
	sv_for_each_engine_in(other, engine->process, engine->ties | engine->bit)
		if (other->shard.armed_cqs)
			return true;
	return false;
}

/* With the doorbells set. True if there is work to do before sleeping. */
static bool recheck_rings(struct sv_engine *engine, struct sv_nap nap)
{
	if (nap.rings == SV_RINGS_RESTART)
		return sv_shm_any_input(&engine->shm, true) ||
		       (sv_engine_left(engine) & SV_LEFT_READY);
	if (nap.rings == SV_RINGS_LEAVE || !sv_engine_receive_rings(engine))
		return false;
	return sv_shm_any_input(&engine->shm, false) && polls(engine) == engine->thread.polls_seen;
}

/* Sets the doorbells and the time to wake. False if there is work to do first. */
static bool prepare_to_sleep(struct sv_engine *engine, struct sv_look *look)
{
	struct sv_thread *thread = &engine->thread;

	look->armed = has_armed_cqs(engine);
	look->has_ready_qps = sv_engine_left(engine) & SV_LEFT_READY;

	struct sv_nap nap = sv_wait_plan(look);

	thread->doorbell = nap.doorbell;
	sv_shm_set_doorbells(&engine->shm, nap.doorbell);
	if (recheck_rings(engine, nap))
		return false;
	sv_path_plan_sweep(engine);
	sv_engine_flush(engine);
	thread->watches_network = engine->network && choose_to_watch_network(engine, look);
	thread->ticking = nap.ticking || (sv_engine_left(engine) & SV_LEFT_READY);
	look->due_at = sv_timers_deadline(&engine->shard.timers);
	if (sv_list_is_linked(&engine->network_path.stalled_node))
		look->due_at = SV_MIN(look->due_at, look->now + FULL_SOCKET_RETRY);
	thread->due_at = look->due_at;
	thread->wake_at = sv_wait_until(look, thread->ticking);
	return true;
}

/* A tick that finds a polling program at work in the engine would only fight it for the lock. */
static bool skip_tick(struct sv_engine *engine, uint64_t *wake_at)
{
	struct sv_thread *thread = &engine->thread;
	uint64_t next = sv_now() + SV_TICK;

	if (!*wake_at || polls(engine) == thread->polls_seen ||
	    !sv_lock_is_held(sv_engine_guard(engine)) ||
	    !atomic_compare_exchange_strong(&thread->wake_at, wake_at, next) ||
	    thread->due_at < next)
		return false;
	thread->polls_seen = polls(engine);
	*wake_at = next;
	return true;
}

static int wait_until(struct pollfd *sources, uint64_t wake_at)
{
	uint64_t now = sv_now();
	struct timespec timeout = sv_timespec(wake_at - SV_MIN(wake_at, now));

	return ppoll(sources, SOURCE_COUNT, wake_at == SV_NEVER ? NULL : &timeout, NULL);
}

/* Releases the lock, waits if `sleeps`, and serves the descriptors. True if any was ready. */
static bool wait_for_events(struct sv_engine *engine, bool sleeps)
{
	struct sv_thread *thread = &engine->thread;
	struct pollfd sources[SOURCE_COUNT] = {
		[KICK] = { thread->kick_fd, POLLIN, 0 },
		[WATCHES] = { engine->watcher.fd, POLLIN, 0 },
		[NETWORK] = { thread->watches_network && engine->network ? sv_network_fd(engine)
									 : -1,
			      POLLIN, 0 },
	};
	uint64_t wake_at = sleeps ? thread->wake_at : 0;
	uint64_t count;
	int ready;

	sv_engine_give_way(engine);
	do
		ready = wait_until(sources, wake_at);
	while (!ready && skip_tick(engine, &wake_at));
	/* The program has closed our descriptors: carry on by the clock, and do not spin. */
	if ((sources[KICK].revents | sources[WATCHES].revents | sources[NETWORK].revents) &
	    POLLNVAL)
		sv_sleep(SV_TICK);
	sv_engine_lock(engine);
	if (sleeps && !thread->wake_at)
		sv_fd_read(thread->kick_fd, &count, sizeof(count));
	thread->wake_at = 0;
	if (sources[WATCHES].revents & POLLIN)
		sv_watcher_dispatch(&engine->watcher);
	return ready || !sleeps;
}

/* Does the work that is due. True if the thread may sleep afterwards. */
static bool take_a_look(struct sv_engine *engine, bool woken)
{
	struct sv_thread *thread = &engine->thread;
	struct sv_look look = {
		.now = sv_now(),
		.due_at = sv_timers_deadline(&engine->shard.timers),
		.doorbell = thread->doorbell,
		.woken = woken,
		.polled = polls(engine) != thread->polls_seen,
		.armed = has_armed_cqs(engine),
		.polls_serve = engine->one_sided != thread->one_sided_seen,
		.network_used = thread->network_used,
	};
	uint32_t one_sided = engine->one_sided;
	bool reply_due = engine->reply_wait.due;
	bool worked = false;

	thread->polls_seen = polls(engine);
	if (sv_wait_receives(&look))
		worked = sv_engine_progress(engine);
	sv_timers_expire(&engine->shard.timers, look.now);
	sv_engine_flush(engine);
	look.served = engine->one_sided != one_sided;
	if (look.served && sv_look_finds_polling(&look) && reply_due)
		sv_reply_wait_learn(&engine->reply_wait);
	look.streaming = thread->lingering ||
			 (worked && (sv_engine_left(engine) & (SV_LEFT_READY | SV_LEFT_STALLED)));

	bool busy = sv_wait_spins(&look) && linger(engine, look.now);

	thread->one_sided_seen = engine->one_sided;
	thread->lingering = busy;
	return !busy && prepare_to_sleep(engine, &look);
}

/* A question is about the whole process. */
static void answer_requests(struct sv_engine *engine)
{
	struct sv_process *process = engine->process;
	int file;
	int connection;

	if (engine != process->engines[0] ||
	    (sv_list_is_empty(&engine->shm.requests) && !process->following.has_news))
		return;
	sv_engine_finish(engine);
	sv_process_lock(process);
	/* Even a question that was withdrawn while we were stopped may have come with a board. */
	sv_rules_follow_board(process, false);
	while (sv_shm_take_request(&engine->shm, &file, &connection)) {
		process->serve_request(process, file);
		sv_fd_close(&file);
		sv_fd_close(&connection);
	}
	sv_process_unlock(process);
	sv_engine_lock(engine);
}

static void *run(void *argument)
{
	struct sv_engine *engine = argument;
	bool woken = true;

	prctl(PR_SET_NAME, "softverbs");
	prctl(PR_SET_TIMERSLACK, (unsigned long)TIMER_SLACK);
	engine->process->thread_count++;
	engine->thread.started = true;
	sv_engine_lock(engine);
	while (!engine->thread.stopping) {
		bool sleeps = take_a_look(engine, woken);

		woken = wait_for_events(engine, sleeps && !engine->thread.stopping);
		answer_requests(engine);
	}
	engine->process->thread_count--;
	sv_unlock(sv_engine_guard(engine));
	return NULL;
}

/* A real-time caller that spins would never let a thread of its own rank and processor run. */
static void stand_apart_from_real_time(pthread_attr_t *attributes)
{
	int policy = sched_getscheduler(0) & ~SCHED_RESET_ON_FORK;
	cpu_set_t all;

	if (policy != SCHED_FIFO && policy != SCHED_RR)
		return;
	memset(&all, 0xff, sizeof(all));
	pthread_attr_setaffinity_np(attributes, sizeof(all), &all);
	pthread_attr_setinheritsched(attributes, PTHREAD_EXPLICIT_SCHED);
	pthread_attr_setschedpolicy(attributes, SCHED_OTHER);
	pthread_attr_setschedparam(attributes, &(struct sched_param){ 0 });
}

/* The thread takes none of the program's signals. */
static int create_thread(struct sv_engine *engine)
{
	pthread_attr_t attributes;
	sigset_t saved;

	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, STACK_SIZE);
	stand_apart_from_real_time(&attributes);
	sv_signals_hold(&saved);

	int error = pthread_create(&engine->thread.id, &attributes, run, engine);

	/* The program's thread-local data may not fit our small stack. */
	if (error == EINVAL)
		error = pthread_create(&engine->thread.id, NULL, run, engine);
	sv_signals_release(&saved);
	pthread_attr_destroy(&attributes);
	return error;
}

int sv_thread_start(struct sv_engine *engine)
{
	struct sv_thread *thread = &engine->thread;

	thread->kick_fd = sv_fd_own(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));

	int error = thread->kick_fd < 0 ? errno : create_thread(engine);

	/* A thread that starts holds a sanitizer's locks, which a fork would leave held for ever.
	 */
	while (!error && !thread->started)
		sv_sleep(SV_MICROSECOND);
	return error;
}

void sv_thread_ask_to_stop(struct sv_engine *engine)
{
	engine->thread.stopping = true;
	kick(&engine->thread);
}

void sv_thread_forget(struct sv_thread *thread)
{
	sv_fd_close(&thread->kick_fd);
	*thread = (struct sv_thread){ .kick_fd = -1 };
}
