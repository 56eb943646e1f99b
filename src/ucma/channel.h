/*
 * An event channel: one opening of the device file, with its ids and its queue of events.
 *
 * The program holds one end of a socket pair and we hold the other. Its end is readable exactly
 * while events wait, and ours hangs up when the last copy of its end is closed, in whatever way.
 */
#ifndef SV_UCMA_CHANNEL_H
#define SV_UCMA_CHANNEL_H

#include "link/watch.h"
#include "ucma/abi.h"
#include "ucma/ucma.h"

struct sv_ucma_id;
struct sv_membership;

/* Names a channel without a pointer, for use outside the lock. */
struct sv_ucma_key {
	uint32_t number;
	uint32_t inode; /* Of the program's end. Never zero. */
};

struct sv_ucma_event {
	struct sv_list node;
	struct sv_ucma_id *id;		  /* The one that it counts against. */
	struct sv_ucma_id *child;	  /* For a connect request. */
	struct sv_membership *membership; /* For a join. */
	struct rdma_ucm_event_resp response;
};

struct sv_ucma_channel {
	struct sv_ucma *ucma;
	struct sv_ucma_key key;
	struct sv_socket our_end;
	struct sv_watch watch;
	struct sv_list ids;
	struct sv_list events;
	/* The thread that took the last event and has not asked for another, or 0; and when. */
	pid_t reader;
	uint64_t read_at;
	pid_t waiter;	    /* The thread that waits for an event, or 0. */
	pid_t event_thread; /* The last that waited while another thread gave commands, or 0. */
};

/* Gives the program's end. `flags` are open()'s. Returns 0, or refuses the verb. */
int sv_ucma_channel_open(struct sv_engine *engine, int flags, struct sv_ucma_key *key, int *fd);
/* NULL if it has closed, or belongs to the process that we were forked from. */
struct sv_ucma_channel *sv_ucma_channel_find(const struct sv_engine *engine,
					     struct sv_ucma_key key);
/* Closes it if the program has no copy of its end left. */
void sv_ucma_channel_check(struct sv_ucma_channel *channel);
/* Destroys its ids, as closing the kernel's file does. */
void sv_ucma_channel_close(struct sv_ucma_channel *channel);

/* Queues an event for the caller to complete. With no memory it is lost, and this gives NULL. */
struct sv_ucma_event *sv_ucma_post(struct sv_ucma_id *id, enum sv_ucma_event_type type, int status);
/* Moves an event that is on another queue, or on none, to the end of this one. */
void sv_ucma_channel_enqueue(struct sv_ucma_channel *channel, struct sv_ucma_event *event);
/* Follows whatever may have emptied the queue. `fd` is the program's end. */
void sv_ucma_channel_settle(const struct sv_ucma_channel *channel, int fd);

/* Comes before each command but a request for an event. */
void sv_ucma_channel_note_command(struct sv_ucma_channel *channel);
/* Whether another thread has just taken an event, and may be about to ask for the next. */
bool sv_ucma_channel_expects_reader(const struct sv_ucma_channel *channel);

/*
 * Waits, without the lock, until the program's end is readable. Like the kernel's wait, it honours
 * SA_RESTART, can be cancelled, and outlasts a close by another thread. Returns 0 or an errno.
 */
int sv_ucma_channel_wait(int fd);

#endif
