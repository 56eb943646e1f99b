/* What every verbs object has: a handle, an owner and a count of the objects that depend on it. */
#ifndef SV_DEVICE_OBJECT_H
#define SV_DEVICE_OBJECT_H

#include <stdint.h>
#include <sys/types.h>

#include "base/list.h"
#include "device/event.h"

struct sv_device;
struct sv_shard;

/* Each depends only on later ones, so a closing context destroys them in this order. */
enum sv_object_type {
	SV_OBJECT_AH,
	SV_OBJECT_QP,
	SV_OBJECT_MW,
	SV_OBJECT_SRQ,
	SV_OBJECT_MR,
	SV_OBJECT_CQ,
	SV_OBJECT_CHANNEL,
	SV_OBJECT_DM,
	SV_OBJECT_XRCD,
	SV_OBJECT_PARENT_DOMAIN,
	SV_OBJECT_TD,
	SV_OBJECT_PD,
	SV_OBJECT_TYPE_COUNT,
};

/* One opening of the device, shared by the contexts imported from it: the scope of handles. */
struct sv_file {
	struct sv_list node;
	struct sv_device *device;
	struct sv_list objects[SV_OBJECT_TYPE_COUNT];
	struct sv_event_queue events;
	unsigned int contexts;
	bool closing;		 /* Its objects go without waiting for acknowledgements. */
	dev_t descriptor_device; /* These two identify cmd_fd and its duplicates. */
	ino_t descriptor_inode;
};

/* The program's calls that led to a verb. Equal calls have one stack, which lasts for good. */
struct sv_origin {
	const struct sv_stack *stack; /* NULL if they are unknown, as without --check. */
};

struct sv_object {
	struct sv_list node;
	struct sv_file *file;
	uint32_t handle;
	uint32_t users;
	enum sv_object_type type;
	bool defunct;	/* It has gone, but its memory has not; see sv_object_free(). */
	bool destroyed; /* By the program, and not by the closing of its context. */
	struct sv_origin origin;
	void *watch; /* What the misuse checker keeps for an object of this type, or NULL. */
};

/*
 * Which shard a CQ or an SRQ belongs to, or a channel's or a thread domain's queues. Until a QP
 * settles that, it is the device's first, so whoever has waited for its lock must look again.
 */
struct sv_placement {
	_Atomic(struct sv_shard *) shard;
	bool settled;
};

/* Such as "QP". */
const char *sv_object_type_name(enum sv_object_type type);

/* Gives an object its handle, or refuses the verb: over the device's limit, or out of memory. */
int sv_object_add(struct sv_file *file, struct sv_object *object, enum sv_object_type type);
void sv_object_remove(struct sv_object *object);
/*
 * Frees `memory`, which holds a removed object and the struct that the program was given. If the
 * context is closing, the program still has that pointer, so the memory stays for good, as it does
 * in libibverbs. The caller leaves it in a state in which the data path takes its cold branches.
 * Under the checker, what the data path uses always stays for a while.
 */
void sv_object_free(struct sv_object *object, void *memory);
/* As free(), but under the checker only once many more have followed. */
void sv_free_later(struct sv_device *device, void *memory);

/* NULL unless the file has an object of that type under the handle. */
struct sv_object *sv_object_find(const struct sv_file *file, enum sv_object_type type,
				 uint32_t handle);

#endif
