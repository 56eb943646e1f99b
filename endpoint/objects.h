/*
 * The structures behind the public handles.
 *
 * A group's lock guards the group and everything made from it. Functions named sv_* expect it to
 * be held. It is never held while the handler runs or while sleeping for an event.
 */
#ifndef SVE_OBJECTS_H
#define SVE_OBJECTS_H

#include "error.h"
#include "queue.h"

#include <pthread.h>
#include <stdatomic.h>
#include <time.h>

/*
 * A send queue has this many entries beyond the configured size. All but one hold a run of
 * unsignaled requests, which only a later completion can free; the last is for the drain marker.
 */
#define SV_SEND_QUEUE_EXTRA 16

LIST_HEAD(sv_regions, sv_region);
LIST_HEAD(sv_calls, sve_call);
LIST_HEAD(sv_endpoints, sve_endpoint);

/* What an rdma_cm_id's context points to. Exactly one member is set. */
struct sv_id_owner {
	struct sve_listener *listener;
	struct sve_endpoint *endpoint;
};

struct sv_cq {
	SLIST_ENTRY(sv_cq) link;
	struct ibv_cq *cq;
	struct sv_device *device;
	uint32_t room; /* how many more endpoints it can hold without risking an overrun */
	bool armed;
	unsigned int unacked_events;
	unsigned int hash_shift;
	struct sv_endpoints by_qp_num[];
};

struct sv_device {
	SLIST_ENTRY(sv_device) link;
	struct sve_group *group;
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_comp_channel *channel; /* NULL with busy_poll */
	struct ibv_srq *srq;
	struct sv_queue shared_receives;
	uint32_t cq_size;
};

struct sve_group {
	struct sve_group_config config; /* with the defaults filled in; never changes */

	pthread_mutex_t lock;	      /* taken only in an active group */
	atomic_uint lock_waiters;     /* a spinning thread stands back for them */
	pthread_cond_t state_changed; /* of any endpoint */
	pthread_t thread;
	bool closing;

	struct sv_records ready;       /* events to hand out, in order */
	struct sve_endpoint *released; /* its CLOSED event is out; the next poll frees it */
	struct sv_record error_record;
	struct sv_failure error;	/* error_record's, while that is ready */
	struct sv_failure error_handed; /* the copy that the program is reading */

	struct rdma_event_channel *cm_channel;
	int epoll_fd; /* the next two, the CM channel and the completion channels */
	int timer_fd;
	int wake_fd;
	bool watched;		  /* somebody may be sleeping on epoll_fd */
	bool woken;		  /* wake_fd is readable */
	uint64_t timer_deadline;  /* what timer_fd is set to; 0 if nothing */
	unsigned int empty_polls; /* in a row */
	unsigned int full_polls;
	struct timespec last_tick; /* the coarse clock, when it last prompted a look at epoll_fd */

	SLIST_HEAD(, sv_device) devices;
	SLIST_HEAD(, sv_cq) cqs;
	LIST_HEAD(, sve_listener) listeners;
	struct sv_endpoints endpoints;		   /* all that are not closed */
	STAILQ_HEAD(, sve_endpoint) disconnecting; /* see sv_endpoint_end() */
	struct sv_regions regions;
	struct sv_calls calls;
	uint64_t next_wr_id;
};

struct sve_listener {
	LIST_ENTRY(sve_listener) link;
	struct sve_group *group;
	struct sv_id_owner owner;
	struct rdma_cm_id *id;
	void *context;
	struct sockaddr_storage address;
};

struct sve_endpoint {
	struct sve_group *group;
	enum sve_state state; /* RESOLVED without a QP while sve_resolve() is waiting */
	struct ibv_qp *qp;
	uint32_t qp_num;
	uint32_t unsignaled_run; /* sends since the last signaled one */
	LIST_ENTRY(sve_endpoint) cq_link;
	struct sv_queue sends;
	struct sv_queue receives;

	LIST_ENTRY(sve_endpoint) link;
	STAILQ_ENTRY(sve_endpoint) disconnecting_link;
	struct sv_id_owner owner;
	struct rdma_cm_id *id;
	struct sv_cq *cq;
	struct sve_listener *listener; /* until its CONNECT_REQUEST is handed out */
	bool incoming;
	bool awaited;		 /* a blocked call returns the outcome, so no event reports it */
	unsigned int references; /* the group's, and a blocked call's */
	uint64_t deadline;	 /* of resolving or connecting; 0 if none */
	int timeout_ms;
	uint64_t marker_wr_id;
	bool marker_pending;
	enum sve_state ended_in;
	struct sv_failure reason; /* why it ended; error is 0 if the program asked */

	/* An endpoint has each of these events at most once. */
	struct sv_record request_record;
	struct sv_record connected_record;
	struct sv_record disconnected_record;
	struct sv_record closed_record;

	struct sv_regions regions;
	struct sv_calls calls;
	void *data;
	struct sockaddr_storage source;
	struct sockaddr_storage destination;
	char peer[SVE_ADDRESS_SIZE]; /* the destination, for messages */
	uint8_t private_data_length;
	_Alignas(uint64_t) uint8_t private_data[UINT8_MAX];
};

static inline void sv_lock(struct sve_group *group)
{
	if (!group->config.active || !pthread_mutex_trylock(&group->lock))
		return;
	atomic_fetch_add_explicit(&group->lock_waiters, 1, memory_order_relaxed);
	pthread_mutex_lock(&group->lock);
	atomic_fetch_sub_explicit(&group->lock_waiters, 1, memory_order_relaxed);
}

static inline void sv_unlock(struct sve_group *group)
{
	if (group->config.active)
		pthread_mutex_unlock(&group->lock);
}

#endif
