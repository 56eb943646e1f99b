#include "packet/mad.h"

#include "base/compiler.h"
#include "packet/bytes.h"
#include "packet/route.h"

/* Offsets in the header that all management datagrams share. */
enum {
	TRANSACTION = 8,
	ATTRIBUTE = 16,
	MODIFIER = 20,
	HEADER_SIZE = 24,
};

/* Base version 1, the CM class, class version 2, the Send method. */
static const uint8_t preamble[] = { 1, 0x07, 2, 0x03 };

/* Where a member of struct sv_mad lies after the header, in bits from the most significant. */
struct field {
	uint16_t start;
	uint16_t width;
	uint16_t member;
	uint8_t size;
	uint8_t shift; /* For a member that the datagram scatters over several fields. */
};

#define PART(name, byte, bit, bits, from)                                \
	{                                                                \
		(byte) * 8 + (bit), bits, offsetof(struct sv_mad, name), \
			sizeof(((struct sv_mad *)0)->name), from         \
	}
#define FIELD(name, byte, bit, bits) PART(name, byte, bit, bits, 0)
#define IDS FIELD(local_id, 0, 0, 32), FIELD(remote_id, 4, 0, 32)

/* clang-format off */
static const struct field req[] = {
	FIELD(local_id, 0, 0, 32),
	FIELD(vendor_id, 5, 0, 24),
	FIELD(service_id, 8, 0, 64),
	FIELD(guid, 16, 0, 64),
	FIELD(qkey, 28, 0, 32),
	FIELD(qp_number, 32, 0, 24),
	FIELD(responder_resources, 35, 0, 8),
	FIELD(eec_number, 36, 0, 24),
	FIELD(initiator_depth, 39, 0, 8),
	FIELD(remote_timeout, 43, 0, 5),
	FIELD(transport, 43, 5, 2),
	FIELD(flow_control, 43, 7, 1),
	FIELD(psn, 44, 0, 24),
	FIELD(local_timeout, 47, 0, 5),
	FIELD(retry_count, 47, 5, 3),
	FIELD(pkey, 48, 0, 16),
	FIELD(mtu, 50, 0, 4),
	FIELD(rnr_retry_count, 50, 5, 3),
	FIELD(max_retries, 51, 0, 4),
	FIELD(srq, 51, 4, 1),
	FIELD(extended_transport, 51, 5, 3),
	FIELD(local_lid, 52, 0, 16),
	FIELD(remote_lid, 54, 0, 16),
	FIELD(local_gid, 56, 0, 128),
	FIELD(remote_gid, 72, 0, 128),
	FIELD(flow_label, 88, 0, 20),
	FIELD(rate, 91, 2, 6),
	FIELD(traffic_class, 92, 0, 8),
	FIELD(hop_limit, 93, 0, 8),
	FIELD(sl, 94, 0, 4),
	FIELD(subnet_local, 94, 4, 1),
	FIELD(ack_timeout, 95, 0, 5),
};

static const struct field mra[] = {
	IDS,
	FIELD(subject, 8, 0, 2),
	FIELD(service_timeout, 9, 0, 5),
};

static const struct field rej[] = {
	IDS,
	FIELD(subject, 8, 0, 2),
	FIELD(info_length, 9, 0, 7),
	FIELD(status, 10, 0, 16),
	FIELD(info, 12, 0, 8 * SV_MAD_INFO_SIZE),
};

static const struct field rep[] = {
	IDS,
	FIELD(qkey, 8, 0, 32),
	FIELD(qp_number, 12, 0, 24),
	PART(vendor_id, 15, 0, 8, 16),
	FIELD(eec_number, 16, 0, 24),
	PART(vendor_id, 19, 0, 8, 8),
	FIELD(psn, 20, 0, 24),
	PART(vendor_id, 23, 0, 8, 0),
	FIELD(responder_resources, 24, 0, 8),
	FIELD(initiator_depth, 25, 0, 8),
	FIELD(ack_delay, 26, 0, 5),
	FIELD(flow_control, 26, 7, 1),
	FIELD(rnr_retry_count, 27, 0, 3),
	FIELD(srq, 27, 3, 1),
	FIELD(guid, 28, 0, 64),
};

static const struct field ids_only[] = {
	IDS,
};

static const struct field dreq[] = {
	IDS,
	FIELD(qp_number, 8, 0, 24),
};

static const struct field sidr_req[] = {
	FIELD(local_id, 0, 0, 32),
	FIELD(pkey, 4, 0, 16),
	FIELD(service_id, 8, 0, 64),
};

static const struct field sidr_rep[] = {
	FIELD(remote_id, 0, 0, 32),
	FIELD(status, 4, 0, 8),
	FIELD(info_length, 5, 0, 8),
	PART(vendor_id, 6, 0, 16, 8),
	FIELD(qp_number, 8, 0, 24),
	PART(vendor_id, 11, 0, 8, 0),
	FIELD(service_id, 12, 0, 64),
	FIELD(qkey, 20, 0, 32),
	FIELD(info, 24, 0, 8 * SV_MAD_INFO_SIZE),
};
/* clang-format on */

#define LAYOUT(kind, fields, private_size) \
	[SV_MAD_##kind] = { #kind, fields, SV_COUNT_OF(fields), private_size }

/* Private data always ends the datagram. */
static const struct layout {
	const char *name;
	const struct field *fields;
	size_t count;
	size_t private_size;
} layouts[] = {
	LAYOUT(REQ, req, 92),
	LAYOUT(MRA, mra, 222),
	LAYOUT(REJ, rej, 148),
	LAYOUT(REP, rep, 196),
	LAYOUT(RTU, ids_only, 224),
	LAYOUT(DREQ, dreq, 220),
	LAYOUT(DREP, ids_only, 224),
	LAYOUT(SIDR_REQ, sidr_req, 216),
	LAYOUT(SIDR_REP, sidr_rep, 136),
};

/* A narrow field is reached through the eight bytes that begin with its first. */
static unsigned int bits_after(const struct field *field)
{
	return 64 - field->start % 8 - field->width;
}

static uint32_t mask_of(const struct field *field)
{
	return UINT32_MAX >> (32 - field->width);
}

static void encode_field(const struct field *field, const struct sv_mad *mad, uint8_t *body)
{
	const void *member = (const char *)mad + field->member;
	uint8_t *at = body + field->start / 8;

	if (field->size == sizeof(uint32_t)) {
		uint64_t value = *(const uint32_t *)member >> field->shift & mask_of(field);

		sv_put64(at, sv_get64(at) | value << bits_after(field));
	} else if (field->size == sizeof(uint64_t)) {
		sv_put64(at, *(const uint64_t *)member);
	} else {
		memcpy(at, member, field->size);
	}
}

static void decode_field(const struct field *field, struct sv_mad *mad, const uint8_t *body)
{
	void *member = (char *)mad + field->member;
	const uint8_t *at = body + field->start / 8;

	if (field->size == sizeof(uint32_t)) {
		uint32_t value = (uint32_t)(sv_get64(at) >> bits_after(field)) & mask_of(field);

		*(uint32_t *)member |= value << field->shift;
	} else if (field->size == sizeof(uint64_t)) {
		*(uint64_t *)member = sv_get64(at);
	} else {
		memcpy(member, at, field->size);
	}
}

void sv_mad_encode(const struct sv_mad *mad, uint8_t to[SV_MAD_SIZE])
{
	const struct layout *layout = &layouts[mad->kind];

	memset(to, 0, SV_MAD_SIZE);
	memcpy(to, preamble, sizeof(preamble));
	sv_put64(to + TRANSACTION, mad->transaction);
	sv_put16(to + ATTRIBUTE, (uint16_t)mad->kind);
	sv_put32(to + MODIFIER, mad->vendor_options);
	for (size_t i = 0; i < layout->count; i++)
		encode_field(&layout->fields[i], mad, to + HEADER_SIZE);
	memcpy(to + SV_MAD_SIZE - layout->private_size, mad->private_data, layout->private_size);
}

bool sv_mad_decode(struct sv_mad *mad, const uint8_t *from, size_t size)
{
	if (size != SV_MAD_SIZE || memcmp(from, preamble, sizeof(preamble)) != 0)
		return false;

	uint16_t kind = sv_get16(from + ATTRIBUTE);

	if (kind >= SV_COUNT_OF(layouts) || !layouts[kind].name)
		return false;

	const struct layout *layout = &layouts[kind];

	*mad = (struct sv_mad){
		.kind = kind,
		.transaction = sv_get64(from + TRANSACTION),
		.vendor_options = sv_get32(from + MODIFIER),
	};
	for (size_t i = 0; i < layout->count; i++)
		decode_field(&layout->fields[i], mad, from + HEADER_SIZE);
	memcpy(mad->private_data, from + SV_MAD_SIZE - layout->private_size, layout->private_size);
	return true;
}

const char *sv_mad_name(enum sv_mad_kind kind)
{
	return layouts[kind].name;
}

size_t sv_mad_private_size(enum sv_mad_kind kind)
{
	return layouts[kind].private_size;
}

/* Offsets in the IP header. An IPv4 address is the last four bytes of its field. */
enum {
	IP_VERSION = 1,
	IP_SOURCE_PORT = 2,
	IP_SOURCE = 4,
	IP_DESTINATION = 20,
	IPV4_PREFIX_SIZE = 12,
};

void sv_ip_header_encode(const struct sv_ip_header *header, uint8_t to[SV_IP_HEADER_SIZE])
{
	bool ipv4 = sv_gid_is_ipv4(&header->destination);
	size_t skip = ipv4 ? IPV4_PREFIX_SIZE : 0;

	memset(to, 0, SV_IP_HEADER_SIZE);
	to[IP_VERSION] = (ipv4 ? 4 : 6) << 4;
	sv_put16(to + IP_SOURCE_PORT, header->source_port);
	memcpy(to + IP_SOURCE + skip, header->source.raw + skip, sizeof(union ibv_gid) - skip);
	memcpy(to + IP_DESTINATION + skip, header->destination.raw + skip,
	       sizeof(union ibv_gid) - skip);
}

bool sv_ip_header_decode(struct sv_ip_header *header, const uint8_t from[SV_IP_HEADER_SIZE])
{
	static const union ibv_gid mapped = { .raw = { [10] = 0xff, [11] = 0xff } };
	unsigned int version = from[IP_VERSION] >> 4;
	size_t skip = version == 4 ? IPV4_PREFIX_SIZE : 0;

	if (from[0] != 0 || (version != 4 && version != 6))
		return false;
	*header = (struct sv_ip_header){ mapped, mapped, sv_get16(from + IP_SOURCE_PORT) };
	memcpy(header->source.raw + skip, from + IP_SOURCE + skip, sizeof(union ibv_gid) - skip);
	memcpy(header->destination.raw + skip, from + IP_DESTINATION + skip,
	       sizeof(union ibv_gid) - skip);
	return true;
}
