/*
 * How the processes of one user find each other: names in the abstract unix socket namespace.
 *
 * Binding a name is atomic, is private to the network namespace, and is undone by death. A process
 * takes a slot by binding "slot/N"; the slot is the top byte of its QP numbers, SRQ numbers and
 * CM ids. Any user can bind or reach any name, so every connection is checked at both ends.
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

#define SV_SLOT_LIMIT 255    /* Slots are 1 to 254. */
#define SV_UDP_SLOT_LIMIT 64 /* Those that speak UDP are 1 to 63. */
#define SV_SLOT_SHIFT 16

/* Raised whenever the greeting, the ring or a control message changes. */
#define SV_PROTOCOL_VERSION 1
#define SV_PROTOCOL_MAGIC 0x73767262

struct sv_registry {
	/* "softverbs/UID/ADDR/", where ADDR is "host", or the --addr address in hexadecimal. */
	char prefix[56];
};

struct sv_slot_set {
	bool has[SV_SLOT_LIMIT];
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
	uint16_t slot;	     /* The caller's, or 0. */
	uint16_t large_ring; /* Not 0 if the ring that it passes is a large one. */
	uint64_t capture;    /* Identifies the file that the caller captures to, or 0. */
};

static inline uint8_t sv_slot_of(uint32_t number)
{
	return (uint8_t)(number >> SV_SLOT_SHIFT);
}

void sv_registry_init(struct sv_registry *registry, const struct sv_config *config);

/* Holds a name, of up to 50 bytes, as a datagram socket. EADDRINUSE if somebody else does. */
SV_PRINTF(2) int sv_registry_hold(const struct sv_registry *registry, const char *format, ...);
/* Whether somebody holds a name from sv_registry_hold(): 1, 0, or -1 with errno. */
SV_PRINTF(2) int sv_registry_is_held(const struct sv_registry *registry, const char *format, ...);
/* The same for any of "FAMILY/0" to "FAMILY/LIMIT-1". */
int sv_registry_is_any_held(const struct sv_registry *registry, const char *family,
			    unsigned int limit);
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
int sv_registry_accept(int listener);
/* The pid at the other end of a connection, or 0 if it is in another PID namespace. */
pid_t sv_registry_peer_pid(int connection);

/* Listens on a free slot below `limit`, trying from `start`. EADDRINUSE if all are taken. */
int sv_registry_take_slot(const struct sv_registry *registry, unsigned int limit, uint32_t start,
			  uint8_t *slot);
/* Whether a listening name, without its prefix, is one at which a process answers requests. */
bool sv_registry_names_a_process(const char *name);
/* Sends the first message on a connection, as sv_registry_call() does. */
bool sv_registry_greet(int connection, struct sv_greeting greeting, int fd);
/* Connects to a slot and greets it, passing `fd` unless that is -1. Fills in magic and version. */
int sv_registry_call(const struct sv_registry *registry, uint8_t slot, struct sv_greeting greeting,
		     int fd);
/*
 * Reads a greeting and its descriptor (or -1). Returns 0; EAGAIN if it has not come; EMFILE if it
 * must be read again later; EPROTO for another version or nonsense; ECONNRESET after a hang-up.
 */
int sv_registry_read_greeting(int connection, struct sv_greeting *greeting, int *fd);

#endif
