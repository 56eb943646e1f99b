#include "packet/icrc.h"

#include <isa-l/crc.h>
#include <netinet/in.h>

#include "base/compiler.h"
#include "packet/bytes.h"

/* Polynomials are bit-reversed, as in the CRC's register: the top bit is x^0. */
#define POLYNOMIAL 0xedb88320U
#define ONE 0x80000000U

enum {
	LRH_SIZE = 8, /* InfiniBand's local route header, of which RoCE keeps only a run of ones. */
	IPV4_SIZE = 20,
	IPV6_SIZE = 40,
	UDP_SIZE = 8,
	IPV4_ID_OFFSET = 4,
	BTH_VARIANT_BYTE = 4, /* Congestion marks. */
};

static uint8_t *mask_ipv4(uint8_t *at, const struct sv_envelope *envelope, uint16_t udp_length)
{
	at[0] = 0x45;
	sv_put16(at + 2, IPV4_SIZE + udp_length);
	sv_put16(at + IPV4_ID_OFFSET, envelope->id);
	sv_put16(at + 6, 0x4000);
	at[9] = IPPROTO_UDP;
	memcpy(at + 12, envelope->route->sgid.raw + 12, 4);
	memcpy(at + 16, envelope->route->dgid.raw + 12, 4);
	return at + IPV4_SIZE;
}

static uint8_t *mask_ipv6(uint8_t *at, const struct sv_envelope *envelope, uint16_t udp_length)
{
	at[0] = 0x6f;
	sv_put16(at + 4, udp_length);
	at[6] = IPPROTO_UDP;
	memcpy(at + 8, envelope->route->sgid.raw, 16);
	memcpy(at + 24, envelope->route->dgid.raw, 16);
	return at + IPV6_SIZE;
}

/* Fields that a router may change count as all ones, so they are the ones left unwritten. */
static uint32_t compute(const struct sv_envelope *envelope, const uint8_t *packet, size_t size)
{
	uint8_t headers[LRH_SIZE + IPV6_SIZE + UDP_SIZE + SV_BTH_SIZE];
	uint16_t udp_length = (uint16_t)(UDP_SIZE + size + SV_ICRC_SIZE);

	memset(headers, 0xff, sizeof(headers));

	uint8_t *udp = sv_route_is_ipv4(envelope->route)
			       ? mask_ipv4(headers + LRH_SIZE, envelope, udp_length)
			       : mask_ipv6(headers + LRH_SIZE, envelope, udp_length);
	uint8_t *bth = udp + UDP_SIZE;

	sv_put16(udp, envelope->source_port);
	sv_put16(udp + 2, SV_ROCE_PORT);
	sv_put16(udp + 4, udp_length);
	memcpy(bth, packet, SV_BTH_SIZE);
	bth[BTH_VARIANT_BYTE] = 0xff;

	uint32_t crc = crc32_gzip_refl(0, headers, (uint64_t)(bth + SV_BTH_SIZE - headers));

	return crc32_gzip_refl(crc, packet + SV_BTH_SIZE, size - SV_BTH_SIZE);
}

void sv_icrc_seal(const struct sv_envelope *envelope, uint8_t *packet, size_t size)
{
	uint32_t icrc = htole32(compute(envelope, packet, size));

	memcpy(packet + size, &icrc, sizeof(icrc));
}

static uint32_t multiply(uint32_t a, uint32_t b)
{
	uint32_t product = 0;

	for (; a; a <<= 1) {
		product ^= b & -(a >> 31);
		b = b >> 1 ^ (POLYNOMIAL & -(b & 1));
	}
	return product;
}

/* Divides by x once for each bit of `bytes`. */
static uint32_t rewind_by(uint32_t value, unsigned int bytes)
{
	for (unsigned int bit = 0; bit < 8 * bytes; bit++)
		value = value & ONE ? (value ^ POLYNOMIAL) << 1 | 1 : value << 1;
	return value;
}

void sv_icrc_solver_init(struct sv_icrc_solver *solver)
{
	solver->rewind[0] = rewind_by(ONE, IPV4_SIZE - IPV4_ID_OFFSET + UDP_SIZE);
	for (size_t i = 1; i < SV_COUNT_OF(solver->rewind); i++)
		solver->rewind[i] = rewind_by(solver->rewind[i - 1], 4);
}

bool sv_icrc_check(const struct sv_icrc_solver *solver, struct sv_envelope *envelope,
		   const uint8_t *packet, size_t size)
{
	uint32_t received;

	if (size < SV_BTH_SIZE || size % 4 || size / 4 >= SV_COUNT_OF(solver->rewind))
		return false;
	memcpy(&received, packet + size, sizeof(received));

	uint32_t difference = compute(envelope, packet, size) ^ le32toh(received);

	if (!difference)
		return true;
	if (!sv_route_is_ipv4(envelope->route))
		return false;

	/* A CRC is linear: rewound, the difference is that of the word holding the ID and flags. */
	uint32_t word = multiply(difference, solver->rewind[size / 4]);

	if (word >> 16)
		return false;
	envelope->id ^= __builtin_bswap16((uint16_t)word);
	return true;
}
