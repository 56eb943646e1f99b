#include "packet/packet.h"

#include "base/compiler.h"
#include "packet/bytes.h"

enum {
	BTH_FLAG_BITS = SV_PACKET_SOLICITED | SV_PACKET_MIGRATED,
	BTH_PADDING_SHIFT = 4,
	BTH_VERSION_MASK = 0x0f,
	BTH_MARKS_OFFSET = 4,
	BTH_BECN = 0x40,
	FETH_MASK = 0x3f,
};

static void write_extensions(const struct sv_packet *packet, unsigned int flags, uint8_t *at)
{
	if (flags & SV_HAS_DETH) {
		sv_put32(at, packet->qkey);
		sv_put32(at + 4, packet->src_qp & SV_QPN_MASK);
		at += 8;
	}
	if (flags & SV_HAS_XRCETH) {
		sv_put32(at, packet->srq_number & SV_QPN_MASK);
		at += 4;
	}
	if (flags & SV_HAS_FETH) {
		sv_put32(at, packet->flush & FETH_MASK);
		at += 4;
	}
	if (flags & (SV_HAS_RETH | SV_HAS_ATOMICETH)) {
		sv_put64(at, packet->va);
		sv_put32(at + 8, packet->rkey);
		at += 12;
	}
	if (flags & SV_HAS_RETH) {
		sv_put32(at, packet->dma_length);
		at += 4;
	}
	if (flags & SV_HAS_ATOMICETH) {
		sv_put64(at, packet->swap_add);
		sv_put64(at + 8, packet->compare);
	}
	if (flags & SV_HAS_AETH) {
		sv_put32(at, (uint32_t)packet->syndrome << 24 | (packet->msn & SV_PSN_MASK));
		at += 4;
	}
	if (flags & SV_HAS_ATOMICACKETH)
		sv_put64(at, packet->swap_add);
	if (flags & (SV_HAS_IMM | SV_HAS_IETH))
		sv_put32(at, packet->immediate);
	if (flags & SV_HAS_RESERVED) {
		at[BTH_MARKS_OFFSET - SV_BTH_SIZE] = BTH_BECN;
		memset(at, 0, 16);
	}
}

size_t sv_packet_write_headers(const struct sv_packet *packet, uint8_t *to)
{
	const struct sv_opcode_info *info = &sv_opcodes[packet->opcode];
	uint32_t second = (packet->flags & BTH_FLAG_BITS) | sv_packet_padding(packet)
								    << BTH_PADDING_SHIFT;

	sv_put32(to, (uint32_t)packet->opcode << 24 | second << 16 | packet->pkey);
	sv_put32(to + 4, packet->dest_qp & SV_QPN_MASK);
	sv_put32(to + 8, (uint32_t)(packet->flags & SV_PACKET_ACK_REQUEST) << 31 |
				 (packet->psn & SV_PSN_MASK));
	if (info->flags & SV_HAS_EXTENSION)
		write_extensions(packet, info->flags, to + SV_BTH_SIZE);
	return info->header_size;
}

static void read_extensions(struct sv_packet *packet, unsigned int flags, const uint8_t *at)
{
	if (flags & SV_HAS_DETH) {
		packet->qkey = sv_get32(at);
		packet->src_qp = sv_get32(at + 4) & SV_QPN_MASK;
		at += 8;
	}
	if (flags & SV_HAS_XRCETH) {
		packet->srq_number = sv_get32(at) & SV_QPN_MASK;
		at += 4;
	}
	if (flags & SV_HAS_FETH) {
		packet->flush = sv_get32(at) & FETH_MASK;
		at += 4;
	}
	if (flags & (SV_HAS_RETH | SV_HAS_ATOMICETH)) {
		packet->va = sv_get64(at);
		packet->rkey = sv_get32(at + 8);
		at += 12;
	}
	if (flags & SV_HAS_RETH) {
		packet->dma_length = sv_get32(at);
		at += 4;
	}
	if (flags & SV_HAS_ATOMICETH) {
		packet->swap_add = sv_get64(at);
		packet->compare = sv_get64(at + 8);
	}
	if (flags & SV_HAS_AETH) {
		uint32_t aeth = sv_get32(at);

		packet->syndrome = (uint8_t)(aeth >> 24);
		packet->msn = aeth & SV_PSN_MASK;
		at += 4;
	}
	if (flags & SV_HAS_ATOMICACKETH)
		packet->swap_add = sv_get64(at);
	if (flags & (SV_HAS_IMM | SV_HAS_IETH))
		packet->immediate = sv_get32(at);
}

size_t sv_packet_read_headers_of(uint8_t opcode, struct sv_packet *packet, const uint8_t *from,
				 size_t size)
{
	const struct sv_opcode_info *info = &sv_opcodes[opcode];

	if (info->operation == SV_OPERATION_INVALID || info->header_size > size)
		return 0;

	uint32_t first = sv_get32(from);
	uint32_t last = sv_get32(from + 8);

	if (first >> 16 & BTH_VERSION_MASK)
		return 0;
	packet->opcode = opcode;
	packet->flags = (uint8_t)((first >> 16 & BTH_FLAG_BITS) | last >> 31);
	packet->pkey = (uint16_t)first;
	packet->dest_qp = sv_get32(from + 4) & SV_QPN_MASK;
	packet->psn = last & SV_PSN_MASK;
	if (info->flags & SV_HAS_EXTENSION)
		read_extensions(packet, info->flags, from + SV_BTH_SIZE);
	return info->header_size;
}

size_t sv_packet_read_headers(struct sv_packet *packet, const uint8_t *from, size_t size)
{
	return size ? sv_packet_read_headers_of(from[0], packet, from, size) : 0;
}

const uint8_t *sv_packet_decode(struct sv_packet *packet, const uint8_t *from, size_t size)
{
	size_t header_size = sv_packet_read_headers(packet, from, size);

	if (!header_size || sv_packet_operation(packet) == SV_OPERATION_CONTROL)
		return NULL;

	size_t padded = size - header_size;
	size_t padding = from[1] >> BTH_PADDING_SHIFT & 3;

	if (padded % 4 || padding > padded || padded > SV_MAX_MTU ||
	    (padded && !(sv_packet_flags(packet) & SV_HAS_PAYLOAD)))
		return NULL;
	packet->length = (uint32_t)(padded - padding);
	packet->mtu_shift = 0;
	return from + header_size;
}

static enum sv_message message_of(const struct sv_packet *packet)
{
	unsigned int flags = sv_packet_flags(packet);

	switch (sv_packet_operation(packet)) {
	case SV_OPERATION_SEND:
		if (flags & SV_HAS_IETH)
			return SV_MESSAGE_SEND_INV;
		return flags & SV_HAS_IMM ? SV_MESSAGE_SEND_IMM : SV_MESSAGE_SEND;
	case SV_OPERATION_WRITE:
		return flags & SV_HAS_IMM ? SV_MESSAGE_WRITE_IMM : SV_MESSAGE_WRITE;
	default:
		return SV_MESSAGE_READ_RESPONSE;
	}
}

struct sv_packet sv_packet_slice(const struct sv_packet *burst, uint32_t first, uint32_t count)
{
	struct sv_packet slice = *burst;
	uint32_t total = sv_packet_count(burst);

	if (count == total)
		return slice;

	unsigned int flags = sv_packet_flags(burst);
	bool at_end = first + count == total;
	bool begins = first == 0 && (flags & SV_IS_FIRST);
	bool ends = at_end && (flags & SV_IS_LAST);

	slice.opcode = (uint8_t)(sv_opcode_service(burst->opcode) |
				 sv_message_opcodes[message_of(burst)][begins][ends]);
	slice.psn = sv_psn_add(burst->psn, first);
	slice.length =
		at_end ? burst->length - (first << burst->mtu_shift) : count << burst->mtu_shift;
	if (!at_end)
		slice.flags &= (uint8_t) ~(SV_PACKET_SOLICITED | SV_PACKET_ACK_REQUEST);
	return slice;
}
