/* The listeners and connections of a process, for a status report. */
#ifndef SV_UCMA_LISTING_H
#define SV_UCMA_LISTING_H

#include "engine/engine.h"

/* The strings last only for the visit. */
struct sv_ucma_entry {
	uint32_t handle;
	bool is_listener;
	const char *state;	/* Such as "LISTENING", "BOUND", "REQ_SENT" or "ESTABLISHED". */
	const char *port_space; /* "tcp", "udp", "ib" or "ipoib". */
	const char *address;	/* Such as "10.0.0.1:7471" or "[::]:7471". */
	const char *peer;	/* NULL if it has none. */
	uint32_t qp_number;	/* These two are 0 until they are known. */
	uint32_t peer_qp_number;
	uint32_t unread_events; /* A listener's are its waiting requests. */
};

/* Visits every id that has an address. Needs the lock. */
void sv_ucma_list(const struct sv_process *process,
		  void (*visit)(const struct sv_ucma_entry *entry, void *context), void *context);

#endif
