#include "packet/opcode.h"

#include "base/compiler.h"

#define FIRST (SV_IS_FIRST | SV_HAS_PAYLOAD)
#define MIDDLE SV_HAS_PAYLOAD
#define LAST (SV_IS_LAST | SV_HAS_PAYLOAD)
#define ONLY (FIRST | LAST)
#define BARE (SV_IS_FIRST | SV_IS_LAST)
#define ONE_SIDED SV_IS_ONE_SIDED

/* clang-format off */
#define UD_OPCODES(ROW, service, extra) \
	ROW(service, SEND_ONLY, SEND, (extra) | ONLY) \
	ROW(service, SEND_ONLY_IMM, SEND, (extra) | ONLY | SV_HAS_IMM)

#define UC_OPCODES(ROW, service, extra) \
	UD_OPCODES(ROW, service, extra) \
	ROW(service, SEND_FIRST, SEND, (extra) | FIRST) \
	ROW(service, SEND_MIDDLE, SEND, (extra) | MIDDLE) \
	ROW(service, SEND_LAST, SEND, (extra) | LAST) \
	ROW(service, SEND_LAST_IMM, SEND, (extra) | LAST | SV_HAS_IMM) \
	ROW(service, WRITE_FIRST, WRITE, (extra) | ONE_SIDED | FIRST | SV_HAS_RETH) \
	ROW(service, WRITE_MIDDLE, WRITE, (extra) | ONE_SIDED | MIDDLE) \
	ROW(service, WRITE_LAST, WRITE, (extra) | ONE_SIDED | LAST) \
	ROW(service, WRITE_LAST_IMM, WRITE, (extra) | LAST | SV_HAS_IMM) \
	ROW(service, WRITE_ONLY, WRITE, (extra) | ONE_SIDED | ONLY | SV_HAS_RETH) \
	ROW(service, WRITE_ONLY_IMM, WRITE, (extra) | ONLY | SV_HAS_RETH | SV_HAS_IMM)

#define RC_OPCODES(ROW, service, extra) \
	UC_OPCODES(ROW, service, extra) \
	ROW(service, SEND_LAST_INV, SEND, (extra) | LAST | SV_HAS_IETH) \
	ROW(service, SEND_ONLY_INV, SEND, (extra) | ONLY | SV_HAS_IETH) \
	ROW(service, READ_REQUEST, READ, (extra) | ONE_SIDED | BARE | SV_HAS_RETH) \
	ROW(service, COMPARE_SWAP, COMPARE_SWAP, (extra) | ONE_SIDED | BARE | SV_HAS_ATOMICETH) \
	ROW(service, FETCH_ADD, FETCH_ADD, (extra) | ONE_SIDED | BARE | SV_HAS_ATOMICETH) \
	ROW(service, FLUSH, FLUSH, (extra) | ONE_SIDED | BARE | SV_HAS_FETH | SV_HAS_RETH) \
	ROW(service, ATOMIC_WRITE, ATOMIC_WRITE, (extra) | ONE_SIDED | ONLY | SV_HAS_RETH) \
	ROW(service, READ_RESPONSE_FIRST, READ_RESPONSE, SV_IS_RESPONSE | FIRST | SV_HAS_AETH) \
	ROW(service, READ_RESPONSE_MIDDLE, READ_RESPONSE, SV_IS_RESPONSE | MIDDLE) \
	ROW(service, READ_RESPONSE_LAST, READ_RESPONSE, SV_IS_RESPONSE | LAST | SV_HAS_AETH) \
	ROW(service, READ_RESPONSE_ONLY, READ_RESPONSE, SV_IS_RESPONSE | ONLY | SV_HAS_AETH) \
	ROW(service, ACK, ACK, SV_IS_RESPONSE | BARE | SV_HAS_AETH) \
	ROW(service, ATOMIC_ACK, ATOMIC_ACK, \
	    SV_IS_RESPONSE | BARE | SV_HAS_AETH | SV_HAS_ATOMICACKETH)

#define SIZE_IF(flags, header, size) ((flags) & (header) ? (size) : 0)
#define HEADER_SIZE(flags) \
	(12 + SIZE_IF(flags, SV_HAS_DETH, 8) + SIZE_IF(flags, SV_HAS_XRCETH, 4) + \
	 SIZE_IF(flags, SV_HAS_FETH, 4) + SIZE_IF(flags, SV_HAS_RETH, 16) + \
	 SIZE_IF(flags, SV_HAS_ATOMICETH, 28) + SIZE_IF(flags, SV_HAS_AETH, 4) + \
	 SIZE_IF(flags, SV_HAS_ATOMICACKETH, 8) + SIZE_IF(flags, SV_HAS_IMM | SV_HAS_IETH, 4))

#define INFO(service, opcode, operation, flags) \
	[(service) | SV_OP_##opcode] = { flags, SV_OPERATION_##operation, HEADER_SIZE(flags) },
#define CONTROL(opcode) INFO(0, opcode, CONTROL, ONE_SIDED | ONLY)

const struct sv_opcode_info sv_opcodes[256] = {
	RC_OPCODES(INFO, SV_SERVICE_RC, 0)
	UC_OPCODES(INFO, SV_SERVICE_UC, 0)
	UD_OPCODES(INFO, SV_SERVICE_UD, SV_HAS_DETH)
	RC_OPCODES(INFO, SV_SERVICE_XRC, SV_HAS_XRCETH)
	[SV_OP_CNP] = { BARE | SV_HAS_RESERVED, SV_OPERATION_CNP, 12 + 16 },
	CONTROL(PROBE) CONTROL(PROBE_ANSWER) CONTROL(EXPLANATION)
	CONTROL(XRC_FORWARD) CONTROL(XRC_VERDICT) CONTROL(XRC_ABORT)
	CONTROL(XRC_CALL) CONTROL(XRC_RETURN) CONTROL(XRC_CHECKPOINT) CONTROL(XRC_EVENT)
	CONTROL(STRAY) CONTROL(CM_CONTROL) CONTROL(CORRUPT)
};

#define POSITIONS(kind, ending) { \
	{ SV_OP_##kind##_MIDDLE, SV_OP_##kind##_LAST##ending }, \
	{ SV_OP_##kind##_FIRST, SV_OP_##kind##_ONLY##ending } }

const uint8_t sv_message_opcodes[SV_MESSAGE_COUNT][2][2] = {
	[SV_MESSAGE_SEND] = POSITIONS(SEND, ),
	[SV_MESSAGE_SEND_IMM] = POSITIONS(SEND, _IMM),
	[SV_MESSAGE_SEND_INV] = POSITIONS(SEND, _INV),
	[SV_MESSAGE_WRITE] = POSITIONS(WRITE, ),
	[SV_MESSAGE_WRITE_IMM] = POSITIONS(WRITE, _IMM),
	[SV_MESSAGE_READ_RESPONSE] = POSITIONS(READ_RESPONSE, ),
};

#define NAME(service, opcode, operation, flags) [SV_OP_##opcode] = #opcode,
static const char *const opcode_names[32] = { RC_OPCODES(NAME, 0, 0) };
/* clang-format on */

const char *sv_opcode_name(uint8_t opcode)
{
	enum sv_operation operation = sv_opcodes[opcode].operation;

	if (operation == SV_OPERATION_INVALID || operation == SV_OPERATION_CONTROL)
		return "?";
	return opcode == SV_OP_CNP ? "CNP" : opcode_names[opcode & ~SV_SERVICE_MASK];
}

const char *sv_operation_name(enum sv_operation operation)
{
	static const char *const names[] = {
		"an invalid opcode",
		"SEND",
		"WRITE",
		"READ",
		"CMP_AND_SWP",
		"FETCH_AND_ADD",
		"FLUSH",
		"ATOMIC_WRITE",
		"ACK",
		"a READ response",
		"an atomic response",
		"CNP",
		"a control message",
	};

	return names[operation < SV_COUNT_OF(names) ? operation : SV_OPERATION_INVALID];
}
