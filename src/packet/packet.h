/*
 * A transport packet with its headers decoded, and the wire form of those headers.
 *
 * The transport deals in bursts: one sv_packet that stands for a run of packets of one message,
 * each full but the last. Its opcode says whether the run begins or ends the message. Shared memory
 * carries a burst whole; anything that needs real packets cuts them with sv_packet_slice().
 */
#ifndef SV_PACKET_PACKET_H
#define SV_PACKET_PACKET_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/uio.h>

#include "config/config.h"
#include "packet/instance.h"
#include "packet/route.h"

#define SV_BTH_SIZE 12
#define SV_ICRC_SIZE 4
#define SV_MAX_HEADER_SIZE 44
#define SV_MAX_MTU 4096

#define SV_PSN_MASK 0xffffffU
#define SV_QPN_MASK 0xffffffU
#define SV_DEFAULT_PKEY 0xffff
#define SV_GSI_QPN 1
#define SV_GSI_QKEY 0x80010000U
#define SV_MULTICAST_QPN 0xffffffU

/* Bits of the BTH's second byte, and of its ninth shifted to fit beside them. */
enum sv_packet_flags {
	SV_PACKET_SOLICITED = 0x80,
	SV_PACKET_MIGRATED = 0x40,
	SV_PACKET_ACK_REQUEST = 0x01,
	SV_PACKET_CORRUPT = 0x02, /* In no header: a fault has the link spoil the ICRC. */
};

/* AETH syndromes. An RNR NAK carries its timer in the low five bits. */
enum sv_syndrome {
	SV_SYNDROME_ACK = 0x1f, /* With no credit count. */
	SV_SYNDROME_RNR = 0x20,
	SV_SYNDROME_SEQUENCE = 0x60,
	SV_SYNDROME_INVALID_REQUEST = 0x61,
	SV_SYNDROME_ACCESS = 0x62,
	SV_SYNDROME_OPERATION = 0x63,
};

#define SV_SYNDROME_TYPE_MASK 0xe0

/* Only the fields of the headers that the opcode carries are defined. */
struct sv_packet {
	uint8_t opcode;
	uint8_t flags;
	uint8_t mtu_shift; /* log2 of the sender's path MTU in a burst; 0 in a single packet. */
	uint8_t syndrome;  /* AETH */
	uint16_t pkey;
	uint32_t dest_qp;
	uint32_t psn;
	uint32_t length;     /* Of the payload, without padding. */
	uint32_t msn;	     /* AETH */
	uint32_t qkey;	     /* DETH */
	uint32_t src_qp;     /* DETH */
	uint32_t srq_number; /* XRCETH */
	uint32_t flush;	     /* FETH: selectivity level << 4 | placement types. */
	uint32_t immediate;  /* ImmDt or IETH, in host order. */
	uint32_t rkey;	     /* RETH, AtomicETH */
	uint32_t dma_length; /* RETH */
	uint64_t va;	     /* RETH, AtomicETH */
	uint64_t swap_add;   /* AtomicETH; the original value in AtomicAckETH. */
	uint64_t compare;    /* AtomicETH */
};

/* A packet as a link delivers it. Everything is valid only during the delivery. */
struct sv_incoming {
	struct sv_packet packet;
	/* Shared memory that the sender can still change: copy before checking. */
	const uint8_t *payload;
	/* Always given for UD and for the network; NULL for other packets in shared memory. */
	const struct sv_route *route;
	uint16_t slot; /* The sender's, if it came through shared memory; else 0. */
};

/* A packet as a link is handed it. The iovec is application memory: see base/guard.h. */
struct sv_outgoing {
	struct sv_packet packet;
	const struct sv_route *route; /* NULL only for control messages. */
	uint32_t src_qp;	      /* The sending QP, whether or not the headers name it. */
	bool may_fault;		      /* False if the iovec is our own memory. */
	unsigned int iov_count;
	struct iovec iov[SV_MAX_SGE];
};

static inline unsigned int sv_packet_flags(const struct sv_packet *packet)
{
	return sv_opcodes[packet->opcode].flags;
}

static inline enum sv_operation sv_packet_operation(const struct sv_packet *packet)
{
	return (enum sv_operation)sv_opcodes[packet->opcode].operation;
}

/* The same two, which a short instance knows without looking. */

static SV_INLINE unsigned int sv_flags_in(enum sv_instance in, const struct sv_packet *packet)
{
	return sv_opcodes[sv_is_short(in) ? (uint8_t)in : packet->opcode].flags;
}

static SV_INLINE enum sv_operation sv_operation_in(enum sv_instance in,
						   const struct sv_packet *packet)
{
	return (enum sv_operation)sv_opcodes[sv_is_short(in) ? (uint8_t)in : packet->opcode]
		.operation;
}

static inline uint32_t sv_packet_padding(const struct sv_packet *packet)
{
	return -packet->length & 3;
}

/* The bytes of a single packet from its BTH to its ICRC. */
static inline uint32_t sv_packet_wire_size(const struct sv_packet *packet)
{
	return sv_opcodes[packet->opcode].header_size + packet->length + sv_packet_padding(packet) +
	       SV_ICRC_SIZE;
}

/* A NIC that has no alternate path sets MigReq in everything but a CNP. */
static inline uint8_t sv_packet_migration_flag(const struct sv_packet *packet)
{
	return packet->opcode == SV_OP_CNP ? 0 : SV_PACKET_MIGRATED;
}

/* How many packets a message takes; an empty one takes one. */
static inline uint32_t sv_packets_for(uint32_t length, unsigned int mtu_shift)
{
	return length ? ((length - 1) >> mtu_shift) + 1 : 1;
}

/* How many packets a burst stands for. */
static inline uint32_t sv_packet_count(const struct sv_packet *packet)
{
	return packet->mtu_shift ? sv_packets_for(packet->length, packet->mtu_shift) : 1;
}

static inline uint32_t sv_psn_add(uint32_t psn, uint32_t count)
{
	return (psn + count) & SV_PSN_MASK;
}

/* How far `to` is ahead of `from`, going forward. */
static inline uint32_t sv_psn_span(uint32_t from, uint32_t to)
{
	return (to - from) & SV_PSN_MASK;
}

/* Writes the BTH and its extensions, at most SV_MAX_HEADER_SIZE bytes, and returns their size. */
size_t sv_packet_write_headers(const struct sv_packet *packet, uint8_t *to);

/*
 * Reads the headers, each byte once, and returns their size; 0 if the opcode or version is unknown
 * or they need more than `size` bytes. Leaves `length` and `mtu_shift` alone.
 */
size_t sv_packet_read_headers(struct sv_packet *packet, const uint8_t *from, size_t size);
/* The same, for a caller that has read the opcode. */
size_t sv_packet_read_headers_of(uint8_t opcode, struct sv_packet *packet, const uint8_t *from,
				 size_t size);

/*
 * Decodes a packet from the network: `size` bytes from the BTH up to, but without, the ICRC.
 * Returns its payload, or NULL if it is malformed or a control message.
 */
const uint8_t *sv_packet_decode(struct sv_packet *packet, const uint8_t *from, size_t size);

/*
 * The run of `count` packets from index `first` of a burst. Its payload begins at
 * first << burst->mtu_shift.
 */
struct sv_packet sv_packet_slice(const struct sv_packet *burst, uint32_t first, uint32_t count);

#endif
