/*
 * The data path is written once and compiled several times. Its functions take an instance as a
 * constant argument, and the compiler drops what that rules out.
 *
 * The general instance takes nothing for granted. A short one serves a message that is one packet
 * with a known opcode, on an RC or UD QP, through a ring, with no hook on. A caller first checks
 * that all this is so, and otherwise uses the general one. Both give the same result.
 */
#ifndef SV_PACKET_INSTANCE_H
#define SV_PACKET_INSTANCE_H

#include "base/compiler.h"
#include "packet/opcode.h"

/* A short instance has the value of its opcode. */
enum sv_instance {
	SV_GENERAL = -1,
	SV_SHORT_SEND = SV_SERVICE_RC | SV_OP_SEND_ONLY,
	SV_SHORT_SEND_IMM = SV_SERVICE_RC | SV_OP_SEND_ONLY_IMM,
	SV_SHORT_WRITE = SV_SERVICE_RC | SV_OP_WRITE_ONLY,
	SV_SHORT_WRITE_IMM = SV_SERVICE_RC | SV_OP_WRITE_ONLY_IMM,
	SV_SHORT_READ = SV_SERVICE_RC | SV_OP_READ_REQUEST,
	SV_SHORT_DATAGRAM = SV_SERVICE_UD | SV_OP_SEND_ONLY,
	/* These two are not requests. */
	SV_SHORT_READ_RESPONSE = SV_SERVICE_RC | SV_OP_READ_RESPONSE_ONLY,
	SV_SHORT_ACK = SV_SERVICE_RC | SV_OP_ACK,
};

static SV_INLINE bool sv_is_short(enum sv_instance in)
{
	return in != SV_GENERAL;
}

#endif
