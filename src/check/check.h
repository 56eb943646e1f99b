/*
 * The misuse checker: finds mistakes that a NIC hides, or punishes only sometimes.
 *
 * The verbs tell it what the program does, under the process's lock and only while device->checker
 * is set. It changes nothing that the program can see but the log and the exit status.
 */
#ifndef SV_CHECK_CHECK_H
#define SV_CHECK_CHECK_H

#include "check/report.h"
#include "device/observer.h"

/* Replaces an exit status of 0 after an error. */
#define SV_CHECK_EXIT_STATUS 99

/* One for the process. */
struct sv_checker {
	struct sv_reporter reporter;
	bool forked;		  /* A child may lack memory that its parent registered. */
	struct sv_list witnessed; /* The regions that have witnesses, oldest first. */
	unsigned int witnessed_count;
	struct sv_list landings; /* Oldest first. */
	unsigned int landing_count;
	struct sv_list unnoticed; /* struct sv_cq_watch */
	void *srq_uses;		  /* A tree of tsearch(); see cq_size.c. */
};

/* Where the receives of a queue were posted, by their index. */
struct sv_receive_origins {
	uint32_t mask;
	struct sv_origin *list; /* NULL until the first is. */
};

/* From a library that makes up its own wr_ids: whether it did this one, and its caller's context.
 */
typedef bool sv_request_context_fn(void *library_queue, uint64_t wr_id, void **context);

/* What the checker keeps for a QP or an SRQ, as its object's `watch`. */
struct sv_queue_watch {
	struct sv_receive_origins receives;
	bool is_counted;		   /* In the demand on its CQs. */
	uint32_t counted_receives;	   /* An SRQ's. */
	sv_request_context_fn *context_of; /* Or NULL. */
	void *library_queue;

	struct sv_origin receiving; /* Of the receive that is being filled. */
	struct sv_origin connected;
	bool was_connected;
	bool has_early_packet;
	bool has_early_message;
	/* What the peer has said of its own settings. */
	uint32_t questions_asked;
	uint32_t first_psn;
	bool has_answer;
	uint32_t peer_read_depth;
	struct sv_origin first_read;
};

/* The same for a CQ. */
struct sv_cq_watch {
	struct sv_cq *cq;
	uint64_t demand;
	bool found_small;
	struct sv_origin armed;
	uintptr_t thread; /* That armed it. */
	struct sv_list node;
	struct sv_timer unnoticed; /* Runs while it holds an entry that no event will announce. */
};

/* For a use of an object that is `destroyed`. Returns EINVAL. */
int sv_check_refuse_destroyed(struct sv_device *device, const struct sv_object *object);

/* Gives them one checker. It loads a library, so no lock may be held. Returns 0 or ENOMEM. */
int sv_check_start(struct sv_device *const *devices, unsigned int count);
void sv_check_forked(struct sv_checker *checker);

/* The program's calls that led here. */
struct sv_origin sv_check_caller(const struct sv_device *device);

struct sv_request_name {
	char text[32];
};

/* Has the requests of a QP or an SRQ named by their contexts. Returns 0. */
int sv_check_name_requests(struct sv_object *queue, sv_request_context_fn *context_of,
			   void *library_queue);
/* Such as "wr 7", or "request 0x5581f0". This needs no checker. */
const char *sv_request_name(const struct sv_object *queue, uint64_t wr_id,
			    struct sv_request_name *name);
#define SV_REQUEST_NAME(queue, wr_id) sv_request_name(queue, wr_id, &(struct sv_request_name){ "" })

/* For `softverbs test --fail-calls`. */
bool sv_check_fails_call(struct sv_device *device, const char *name);

/* Before the last context of a file destroys what is left in it. */
void sv_check_close(const struct sv_file *file);
/* Returns whether the process had an error. */
bool sv_check_exit(struct sv_device *device);

#endif
