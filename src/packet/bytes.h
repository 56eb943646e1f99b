/* Big-endian fields at any alignment. */
#ifndef SV_PACKET_BYTES_H
#define SV_PACKET_BYTES_H

#include <endian.h>
#include <stdint.h>
#include <string.h>

#define SV_DEFINE_FIELD(bits)                                              \
	static inline uint##bits##_t sv_get##bits(const uint8_t *at)       \
	{                                                                  \
		uint##bits##_t value;                                      \
		memcpy(&value, at, sizeof(value));                         \
		return be##bits##toh(value);                               \
	}                                                                  \
	static inline void sv_put##bits(uint8_t *at, uint##bits##_t value) \
	{                                                                  \
		value = htobe##bits(value);                                \
		memcpy(at, &value, sizeof(value));                         \
	}

SV_DEFINE_FIELD(16)
SV_DEFINE_FIELD(32)
SV_DEFINE_FIELD(64)
#undef SV_DEFINE_FIELD

#endif
