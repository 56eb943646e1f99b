/*
 * How the processes of one user find each other: names in the abstract unix socket namespace.
 *
 * Binding a name is atomic, is private to the network namespace, and is undone by death. A shard
 * leases a slot (packet/slot.h) by listening on "block/N". Any user can bind or reach any name, so
 * every connection is checked at both ends.
 *
 * Calls that return a descriptor return -1 and set errno on failure. Descriptors are non-blocking
 * and close on exec.
 */
#ifndef SV_HOST_REGISTRY_H
#define SV_HOST_REGISTRY_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "config/config.h"
#include "packet/slot.h"

#define SV_SLOT_NAME "block/%u"

/* Raised whenever the greeting, the ring or a control message changes. */
#define SV_PROTOCOL_VERSION 2
#define SV_PROTOCOL_MAGIC 0x73767262

struct sv_registry {
	/* "softverbs/UID/ADDR/", where ADDR is "host", or the --addr address in hexadecimal. */
	char prefix[56];
	struct sv_users users;
};

/* What a connection to a slot is for. */
enum sv_purpose {
	SV_PURPOSE_RING = 1, /* The greeting carries the memfd of a ring. */
	SV_PURPOSE_REQUEST,  /* The command line asks something: status, inject. */
};

/* The first message on a connection to a slot. */
struct sv_greeting {
	uint32_t magic;
	uint32_t version;
	uint32_t purpose;
	uint16_t slot;	  /* The caller's, or 0. */
	uint16_t target;  /* The slot that was called. */
	uint64_t capture; /* Identifies the file that the caller captures to, or 0. */
};

void sv_registry_init(struct sv_registry *registry, const struct sv_config *config);

/* Holds a name, of up to 50 bytes, as a datagram socket. EADDRINUSE if somebody else does. */
SV_PRINTF(2) int sv_registry_hold(const struct sv_registry *registry, const char *format, ...);
/* Whether somebody holds a name from sv_registry_hold(): 1, 0, or -1 with errno. */
SV_PRINTF(2) int sv_registry_is_held(const struct sv_registry *registry, const char *format, ...);
/* The first N below `limit` for which "FAMILY/N" is held, else `limit`; or -1 with errno. */
int sv_registry_find(const struct sv_registry *registry, const char *family, unsigned int limit);
/* Some slot N for which "FAMILY/N" is held, or 0. */
uint16_t sv_registry_find_slot(const struct sv_registry *registry, const char *family);
/*
 * Finds the slots N for which "FAMILY/N" is held. With `poke`, also sends each an empty datagram.
 * Returns their count, or -1 with errno.
 */
int sv_registry_scan(const struct sv_registry *registry, const char *family, bool poke,
		     struct sv_slot_set *found);

/* Listens on a name with a SOCK_SEQPACKET socket. */
SV_PRINTF(2) int sv_registry_listen(const struct sv_registry *registry, const char *format, ...);
/* Connects to a listening name. ECONNREFUSED if there is none; EACCES if it is another user's. */
SV_PRINTF(2) int sv_registry_connect(const struct sv_registry *registry, const char *format, ...);
/* Accepts a connection. EACCES if it was another user's, and is now closed. */
int sv_registry_accept(const struct sv_registry *registry, int listener);
/* The pid at the other end of a connection, or 0 if it is in another PID namespace. */
pid_t sv_registry_peer_pid(int connection);

/*
 * For a process that has changed its user: holds a name by which its owner's other processes know
 * it for one of theirs. It lasts while *voucher, which is -1 at first, stays open.
 */
void sv_registry_vouch(const struct sv_registry *registry, int *voucher);

/* Listens on a free slot, chosen by `random`. EADDRINUSE if all are taken. */
int sv_registry_take_slot(const struct sv_registry *registry, bool speaks_udp, uint32_t random,
			  uint16_t *slot);
/* The same for a shard that has the slot `first`. Both then belong to one UDP socket. */
int sv_registry_take_further_slot(const struct sv_registry *registry, uint16_t first,
				  uint16_t *slot);
/* Whether a process of an earlier protocol version has the QP numbers of a row. */
bool sv_registry_has_older_process(const struct sv_registry *registry, unsigned int row);
/* Listens on the one name at which a process answers its owner's command line. */
int sv_registry_listen_for_requests(const struct sv_users *users, uint64_t random);
/* Whether a listening name, without its prefix, is one at which a process answers requests. */
bool sv_registry_names_a_process(const char *name);
/* Sends the first message on a connection, with `fd` unless that is -1, and magic and version. */
bool sv_registry_greet(int connection, struct sv_greeting greeting, int fd);
/*
 * Reads a greeting and its descriptor (or -1). Returns 0; EAGAIN if it has not come; EMFILE if it
 * must be read again later; EPROTO for another version or nonsense; ECONNRESET after a hang-up.
 */
int sv_registry_read_greeting(int connection, struct sv_greeting *greeting, int *fd);

#endif
