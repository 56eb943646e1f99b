/* What each transport opcode means and which headers it carries. */
#ifndef SV_PACKET_OPCODE_H
#define SV_PACKET_OPCODE_H

#include <stdbool.h>
#include <stdint.h>

/* The top three bits of an opcode. */
enum sv_service {
	SV_SERVICE_RC = 0x00,
	SV_SERVICE_UC = 0x20,
	SV_SERVICE_UD = 0x60,
	SV_SERVICE_XRC = 0xa0,
	SV_SERVICE_CONTROL = 0xe0,
};

#define SV_SERVICE_MASK 0xe0

/* The low five bits. */
enum sv_opcode {
	SV_OP_SEND_FIRST = 0x00,
	SV_OP_SEND_MIDDLE,
	SV_OP_SEND_LAST,
	SV_OP_SEND_LAST_IMM,
	SV_OP_SEND_ONLY,
	SV_OP_SEND_ONLY_IMM,
	SV_OP_WRITE_FIRST,
	SV_OP_WRITE_MIDDLE,
	SV_OP_WRITE_LAST,
	SV_OP_WRITE_LAST_IMM,
	SV_OP_WRITE_ONLY,
	SV_OP_WRITE_ONLY_IMM,
	SV_OP_READ_REQUEST,
	SV_OP_READ_RESPONSE_FIRST,
	SV_OP_READ_RESPONSE_MIDDLE,
	SV_OP_READ_RESPONSE_LAST,
	SV_OP_READ_RESPONSE_ONLY,
	SV_OP_ACK,
	SV_OP_ATOMIC_ACK,
	SV_OP_COMPARE_SWAP,
	SV_OP_FETCH_ADD,
	SV_OP_SEND_LAST_INV = 0x16,
	SV_OP_SEND_ONLY_INV,
	SV_OP_FLUSH = 0x1c,
	SV_OP_ATOMIC_WRITE,
};

/* RoCEv2's congestion notification packet, which belongs to no service. */
#define SV_OP_CNP 0x81

/*
 * Messages between the processes of one host, in the range that InfiniBand leaves to
 * manufacturers. Each is a BTH and a payload. They travel only in shared memory, are never
 * captured or faulted, and must be refused from the network.
 */
enum sv_control_opcode {
	SV_OP_PROBE = SV_SERVICE_CONTROL,
	SV_OP_PROBE_ANSWER,
	SV_OP_EXPLANATION,
	SV_OP_XRC_FORWARD,
	SV_OP_XRC_VERDICT,
	SV_OP_XRC_ABORT,
	SV_OP_XRC_CALL,
	SV_OP_XRC_RETURN,
	SV_OP_XRC_CHECKPOINT,
	SV_OP_XRC_EVENT,
	SV_OP_STRAY,	  /* A UDP packet that arrived at the wrong process. */
	SV_OP_CM_CONTROL, /* Between connection managers. */
	SV_OP_CORRUPT,	  /* Stands for a packet that a fault has spoiled. */
};

enum sv_operation {
	SV_OPERATION_INVALID,
	SV_OPERATION_SEND,
	SV_OPERATION_WRITE,
	SV_OPERATION_READ,
	SV_OPERATION_COMPARE_SWAP,
	SV_OPERATION_FETCH_ADD,
	SV_OPERATION_FLUSH,
	SV_OPERATION_ATOMIC_WRITE,
	SV_OPERATION_ACK,
	SV_OPERATION_READ_RESPONSE,
	SV_OPERATION_ATOMIC_ACK,
	SV_OPERATION_CNP,
	SV_OPERATION_CONTROL,
};

/* Extension headers, in the order in which they follow the BTH; then properties. */
enum sv_opcode_flags {
	SV_HAS_DETH = 1 << 0,
	SV_HAS_XRCETH = 1 << 1,
	SV_HAS_FETH = 1 << 2,
	SV_HAS_RETH = 1 << 3,
	SV_HAS_ATOMICETH = 1 << 4,
	SV_HAS_AETH = 1 << 5,
	SV_HAS_ATOMICACKETH = 1 << 6,
	SV_HAS_IMM = 1 << 7,
	SV_HAS_IETH = 1 << 8,
	SV_HAS_RESERVED = 1 << 9, /* A CNP's 16 bytes. */
	SV_HAS_EXTENSION = (1 << 10) - 1,
	SV_HAS_PAYLOAD = 1 << 10,
	SV_IS_FIRST = 1 << 11,
	SV_IS_LAST = 1 << 12,
	SV_IS_RESPONSE = 1 << 13,
	SV_IS_ONE_SIDED = 1 << 14, /* The receiver may not be polling for it. */
};

struct sv_opcode_info {
	uint16_t flags;
	uint8_t operation;
	uint8_t header_size; /* The BTH and its extensions. */
};

extern const struct sv_opcode_info sv_opcodes[256];

/* The kinds of message that can span packets. */
enum sv_message {
	SV_MESSAGE_SEND,
	SV_MESSAGE_SEND_IMM,
	SV_MESSAGE_SEND_INV,
	SV_MESSAGE_WRITE,
	SV_MESSAGE_WRITE_IMM,
	SV_MESSAGE_READ_RESPONSE,
	SV_MESSAGE_COUNT,
};

/* By message, then by whether the packet is its first, then its last. Without the service. */
extern const uint8_t sv_message_opcodes[SV_MESSAGE_COUNT][2][2];

static inline enum sv_service sv_opcode_service(uint8_t opcode)
{
	return (enum sv_service)(opcode & SV_SERVICE_MASK);
}

/* The opcode's name without its service, such as "WRITE_FIRST"; "?" if it has none. */
const char *sv_opcode_name(uint8_t opcode);
/* Such as "WRITE". */
const char *sv_operation_name(enum sv_operation operation);

#endif
