/*
 * How large payloads are written to a ring: through the cache, or past it.
 *
 * Cores that share no cache, as on processors made of several chips, hand lines to each other at
 * half the speed of memory. Which cores a program and its peer have can change at any time, and a
 * guest is not told. So a writer times a few payloads each way now and then, and keeps the better.
 */
#ifndef SV_LINK_BULK_H
#define SV_LINK_BULK_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/uio.h>

#define SV_BULK_FROM (16 * 1024)

/* All zeroes is a writer that uses the cache. */
struct sv_bulk_writer {
	uint32_t count;
	bool bypasses;
	uint32_t least_cost[2]; /* In the current trial, by way: nanoseconds for SV_BULK_FROM bytes.
				 */
};

/* Copies the program's memory to the start of a cache line. False if it faulted. */
bool sv_bulk_write(struct sv_bulk_writer *writer, uint8_t *to, const struct iovec *from);

#endif
