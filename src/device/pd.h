/* The domains that objects belong to: protection, parent, thread and XRC domains. */
#ifndef SV_DEVICE_PD_H
#define SV_DEVICE_PD_H

#include <infiniband/verbs.h>
#include <stdbool.h>

#include "device/object.h"

/* Its queues get a shard to themselves. They stay safe to share between threads. */
struct sv_td {
	struct ibv_td ibv;
	struct sv_placement placement;
	struct sv_object object;
};

/* A protection domain or a parent domain. The program holds separate ibv_pd views of it. */
struct sv_pd {
	struct sv_object object;
	struct sv_pd *domain; /* What keys are checked against: itself, or a parent's PD. */

	/* Parent domains only. */
	struct sv_td *td;
	struct ibv_pd *view;
	struct ibv_parent_domain_init_attr attr;
};

/* A queue's memory. */
struct sv_buffer {
	void *memory;
	struct sv_slab *slab;	/* NULL unless it is from the arena. */
	struct sv_pd *supplier; /* The parent domain whose allocator gave it, or NULL. */
	uint64_t resource_type;
};

/* Names an XRC domain across processes: a file's identity, or random bits. */
struct sv_xrcd_id {
	uint64_t device;
	uint64_t inode;
};

struct sv_xrcd {
	struct ibv_xrcd ibv;
	struct sv_object object;
	struct sv_xrcd_id id;
	int name_fd;  /* Tells other processes that the domain exists; held by one opening, else -1.
		       */
	int inode_fd; /* Keeps the inode's number from being reused, or -1. */
};

static inline bool sv_xrcd_id_equal(struct sv_xrcd_id a, struct sv_xrcd_id b)
{
	return a.device == b.device && a.inode == b.inode;
}

#endif
