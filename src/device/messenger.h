/*
 * How the device and the transport, which do no I/O, get a word to other processes of this host,
 * and learn the time. The engine provides it; a simulation provides its own. Nothing is delivered
 * during a call.
 */
#ifndef SV_DEVICE_MESSENGER_H
#define SV_DEVICE_MESSENGER_H

#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/uio.h>

#include "explain/log.h"
#include "packet/opcode.h"

struct sv_shard;
struct sv_qp;

struct sv_messenger {
	/* Sends a control message, behind all that was sent before. False if nobody is there. */
	bool (*tell)(struct sv_shard *shard, uint16_t slot, enum sv_control_opcode opcode,
		     const struct iovec *parts, unsigned int count);
	/* Whether shared memory reaches the process that a connected QP talks to. */
	bool (*reach)(struct sv_qp *qp, struct sv_reason *reason);
	/* Passes an event of an XRC receive QP to all who have it open. */
	void (*tell_holders)(struct sv_qp *qp, enum ibv_event_type type);
	/* On the clock of the shard's timers. Only QPs on the network ask. */
	uint64_t (*now)(struct sv_shard *shard);
};

#endif
