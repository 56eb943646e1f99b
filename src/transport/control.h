/* The bodies of the transport's messages between the processes of one host. */
#ifndef SV_TRANSPORT_CONTROL_H
#define SV_TRANSPORT_CONTROL_H

#include <stdint.h>
#include <string.h>

#include "device/shard.h"
#include "transport/execute.h"

/* SV_OP_PROBE: "do you owe me an acknowledgement?" */
struct sv_probe {
	uint32_t target;
	uint32_t source;
	uint32_t token;
	uint32_t service;
	uint32_t unacked;
	uint32_t fresh;
};

/* SV_OP_PROBE_ANSWER; and SV_OP_EXPLANATION, which goes ahead of a NAK that ends a connection. */
struct sv_explanation {
	uint32_t target;
	uint32_t source;
	uint32_t token;
	uint32_t owes;
	struct sv_reason reason;
};

/* What the probed QP was told of the connection, after an SV_OP_PROBE_ANSWER's explanation. */
struct sv_probe_settings {
	uint32_t path_mtu; /* enum ibv_mtu; 0 unless the QP is connected to the one that asks. */
	uint32_t max_dest_rd_atomic;
	uint32_t expected_psn;
};

struct sv_probe_answer {
	struct sv_explanation explanation;
	struct sv_probe_settings settings;
};

/* SV_OP_XRC_FORWARD, followed by the packet's payload. */
struct sv_xrc_request {
	struct sv_xrcd_id xrcd;
	uint32_t qp_number;
	uint32_t token;
	uint32_t wants_data; /* For a READ: answer with its first bytes. */
	struct sv_packet packet;
};

/* SV_OP_XRC_VERDICT, followed by any data. */
struct sv_xrc_verdict {
	uint32_t qp_number;
	uint32_t token;
	struct sv_verdict verdict;
};

/* SV_OP_XRC_ABORT: the message that a QP had begun will not be finished. */
struct sv_xrc_abort {
	uint32_t qp_number;
	uint32_t srq_number;
};

/* Copies a message's body out of shared memory; counts it and returns false if it is short. */
static inline bool sv_control_read(struct sv_shard *shard, const struct sv_incoming *incoming,
				   void *body, size_t size)
{
	if (incoming->packet.length < size) {
		sv_count(shard, SV_COUNTER_MALFORMED);
		return false;
	}
	memcpy(body, incoming->payload, size);
	return true;
}

static inline bool sv_control_send(struct sv_shard *shard, uint16_t slot,
				   enum sv_control_opcode opcode, void *body, size_t size)
{
	return shard->messenger->tell(shard, slot, opcode, &(struct iovec){ body, size }, 1);
}

#endif
