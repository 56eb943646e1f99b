/* A send queue, and the one form that a send request takes whichever API posted it. */
#ifndef SV_DEVICE_SEND_QUEUE_H
#define SV_DEVICE_SEND_QUEUE_H

#include <infiniband/verbs.h>
#include <stdint.h>

#include "device/key.h"
#include "packet/packet.h"

/* Beside enum ibv_send_flags: the device's own request, which the program never sees. */
#define SV_SEND_INTERNAL 0x80
/* Room that a tag-matching QP keeps for those. */
#define SV_INTERNAL_WQES 64

struct sv_send_wqe {
	uint64_t wr_id;
	uint32_t length; /* Saturating. */
	uint8_t opcode;	 /* enum ibv_wr_opcode */
	uint8_t flags;
	uint8_t sge_count;
	union {
		uint8_t flush;	    /* As in the FETH. */
		uint8_t read_shift; /* See sv_read_span(). */
	};
	uint32_t psn; /* These two are set when the requester starts on it. */
	uint32_t packets;
	uint32_t immediate; /* In host order; or the key to invalidate. */
	uint32_t srq_number;
	union {
		struct {
			uint64_t address;
			uint64_t compare;
			uint64_t swap_add;
			uint32_t rkey;
		} remote;
		struct {
			struct sv_route route;
			uint32_t qp_number;
			uint32_t qkey;
		} ud;
		struct sv_bind bind;
	};
	struct ibv_sge sge[]; /* Or the bytes of an inline request. */
};

enum sv_wr_traits {
	SV_WR_GATHERS = 1 << 0,		/* Sends local data, which may be inline. */
	SV_WR_AWAITS_RESPONSE = 1 << 1, /* Counts against max_rd_atomic; no ACK completes it. */
	SV_WR_IS_LOCAL = 1 << 2,	/* Sends nothing. */
	SV_WR_IS_ATOMIC = 1 << 3,
	SV_WR_HAS_TARGET = 1 << 4, /* Names remote memory. */
	SV_WR_MAY_SOLICIT = 1 << 5,
};

struct sv_wr_info {
	uint16_t qp_types; /* Bit N allows enum ibv_qp_type N. Zero if the opcode is unknown. */
	uint8_t traits;
	uint8_t wc_opcode;
	uint8_t wire;	  /* enum sv_message for SEND and WRITE, else enum sv_opcode. */
	uint8_t wc_flags; /* Of the sender's completion. */
	uint16_t send_ops_flag;
};

#define SV_WR_OPCODE_LIMIT 16
extern const struct sv_wr_info sv_wr_infos[SV_WR_OPCODE_LIMIT];

static inline bool sv_wr_opcode_is_allowed(const struct sv_device *device, enum ibv_qp_type type,
					   unsigned int opcode)
{
	return opcode < SV_WR_OPCODE_LIMIT && (sv_wr_infos[opcode].qp_types >> type & 1) &&
	       (!(sv_wr_infos[opcode].traits & SV_WR_IS_ATOMIC) ||
		device->config.device.orig_attr.atomic_cap != IBV_ATOMIC_NONE);
}

/* The indices count for ever; done <= next <= started <= posted. */
struct sv_send_queue {
	uint8_t *wqes;
	uint32_t mask;
	uint32_t stride;
	uint32_t done;	  /* The oldest that has not completed. */
	uint32_t next;	  /* The one to transmit from; a retry moves it back. */
	uint32_t started; /* The oldest that has no PSN. */
	uint32_t posted;
	uint32_t in_use;     /* The program's requests that no polled completion has covered. */
	uint32_t unreported; /* Those that completed unsignaled since the last completion. */
	uint32_t internal;
};

static inline struct sv_send_wqe *sv_send_queue_at(const struct sv_send_queue *queue,
						   uint32_t index)
{
	return (void *)(queue->wqes + (size_t)(index & queue->mask) * queue->stride);
}

/* The instance that would serve a request, were it short. `type` is a QP's `short_type`. */
static SV_INLINE enum sv_instance sv_request_instance(unsigned int type, unsigned int opcode)
{
	if (sv_likely(type == IBV_QPT_RC && opcode == IBV_WR_SEND))
		return SV_SHORT_SEND;
	if (type != IBV_QPT_RC)
		return type == IBV_QPT_UD && opcode == IBV_WR_SEND ? SV_SHORT_DATAGRAM : SV_GENERAL;
	return opcode == IBV_WR_RDMA_WRITE	      ? SV_SHORT_WRITE
	       : opcode == IBV_WR_RDMA_READ	      ? SV_SHORT_READ
	       : opcode == IBV_WR_RDMA_WRITE_WITH_IMM ? SV_SHORT_WRITE_IMM
	       : opcode == IBV_WR_SEND_WITH_IMM	      ? SV_SHORT_SEND_IMM
						      : SV_GENERAL;
}

/* A request's opcode, which a short instance knows without looking. */
static SV_INLINE unsigned int sv_wr_opcode_in(enum sv_instance in, unsigned int opcode)
{
	switch (in) {
	case SV_SHORT_SEND:
	case SV_SHORT_DATAGRAM:
		return IBV_WR_SEND;
	case SV_SHORT_SEND_IMM:
		return IBV_WR_SEND_WITH_IMM;
	case SV_SHORT_WRITE:
		return IBV_WR_RDMA_WRITE;
	case SV_SHORT_WRITE_IMM:
		return IBV_WR_RDMA_WRITE_WITH_IMM;
	case SV_SHORT_READ:
		return IBV_WR_RDMA_READ;
	default:
		return opcode;
	}
}

static SV_INLINE const struct sv_wr_info *sv_wqe_info_in(enum sv_instance in,
							 const struct sv_send_wqe *wqe)
{
	return &sv_wr_infos[sv_wr_opcode_in(in, wqe->opcode)];
}

static inline unsigned int sv_wqe_traits(const struct sv_send_wqe *wqe)
{
	return sv_wr_infos[wqe->opcode].traits;
}

#endif
