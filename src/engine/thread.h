/* The engine's thread: it serves whatever no calling thread does, and otherwise sleeps. */
#ifndef SV_ENGINE_THREAD_H
#define SV_ENGINE_THREAD_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/backoff.h"
#include "engine/wait.h"

struct sv_engine;

/* Written by polls without the lock. */
struct sv_polling {
	_Atomic uint32_t count; /* Of the polls that looked at the links. */
	_Atomic uint32_t idle;	/* How many of the last found nothing. */
};

/* Under the engine's lock. */
struct sv_thread {
	pthread_t id;
	int kick_fd;
	_Atomic bool started;
	bool stopping;
	bool ticking; /* It will look at everything within a tick, without being woken. */
	bool watches_network;
	bool network_used; /* Since its last look. */
	/* It also uses these two without the lock, to sleep on. */
	_Atomic uint64_t wake_at; /* 0 while it is awake or has been woken. */
	_Atomic uint64_t due_at;  /* The latest that it may wake, ticks apart. */
	enum sv_doorbell doorbell;
	uint32_t one_sided_seen;

	/* The thread's own. */
	bool lingering;
	uint32_t polls_seen;
	struct sv_backoff linger;
	uint64_t serves_network_until;
};

/* Returns 0 or an errno. */
int sv_thread_start(struct sv_engine *engine);
/* The caller then releases the lock, and joins the thread. */
void sv_thread_ask_to_stop(struct sv_engine *engine);
/* In a forked child, or after the thread has ended. */
void sv_thread_forget(struct sv_thread *thread);

/* Releases the lock, and lets waiting callers have it first. */
void sv_engine_give_way(struct sv_engine *engine);
/* Has the thread look again, if it sleeps. */
void sv_engine_wake(struct sv_engine *engine);
/* Makes sure that the thread runs by a deadline. */
void sv_engine_wake_by(struct sv_engine *engine, uint64_t deadline);
/* Work is left over: unless a poll takes it up, the thread will. */
void sv_engine_hand_over(struct sv_engine *engine);
/* The program may go to sleep: from now on, every packet wakes the thread. */
void sv_engine_listen(struct sv_engine *engine);
/* A caller that has stood in for the thread, with the doorbells at DRAINING, no longer does. */
void sv_engine_restore_doorbells(struct sv_engine *engine);
/* Polls have been taking one-sided packets, and the next one must wake the thread again. */
void sv_engine_stop_relying_on_polls(struct sv_engine *engine);

#endif
