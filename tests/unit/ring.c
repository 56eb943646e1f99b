/* A ring's writer and reader in one thread, with payloads that imitate the stamps of later laps. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmocka.h>

#include "link/ring.h"

enum {
	SPENT = 1000,
	PHASES = 3000,
	LARGEST = 40000,
	ALIGNED_PAYLOAD = 256
};

struct ends {
	struct sv_ring_writer writer;
	struct sv_ring_reader reader;
	struct sv_ring_budget budget;
	uint32_t written;
	uint32_t read;
	unsigned short seed[3];
};

static uint32_t pick(struct ends *ends, uint32_t limit)
{
	return (uint32_t)nrand48(ends->seed) % limit;
}

static int open_ends(void **state, bool may_grow)
{
	static struct ends ends;
	int fd = sv_ring_create();
	struct sv_ring *ring = sv_ring_map(fd, NULL);

	close(fd);
	ends = (struct ends){ .seed = { 1, 2, 3 } };
	sv_ring_start_writing(&ends.writer, ring, &ends.budget);
	sv_ring_start_reading(&ends.reader, ring);
	ends.budget.large = ends.budget.medium = may_grow ? 0 : SPENT;
	*state = &ends;
	return !ring;
}

static int open_small(void **state)
{
	return open_ends(state, false);
}

static int open_large(void **state)
{
	return open_ends(state, true);
}

static int close_ends(void **state)
{
	sv_ring_unmap(((struct ends *)*state)->writer.ring);
	return 0;
}

static bool write_packet(struct ends *ends, uint32_t length)
{
	static uint32_t payload[LARGEST / sizeof(uint32_t)];
	uint64_t later = ends->writer.position + (1 + pick(ends, 8)) * (uint64_t)SV_RING_LARGE;
	const struct sv_outgoing outgoing = {
		.packet = { .opcode = SV_OP_SEND_ONLY, .psn = ends->written, .length = length },
		.iov_count = 1,
		.iov = { { payload, length } },
	};

	for (uint32_t at = 0; length >= ALIGNED_PAYLOAD && at < length; at += SV_CACHE_LINE)
		payload[at / sizeof(uint32_t)] = sv_ring_stamp(later + SV_CACHE_LINE + at);
	if (sv_ring_write(SV_GENERAL, &ends->writer, &outgoing, false) != SV_SEND_DONE)
		return false;
	ends->written++;
	return true;
}

static void read_all(struct ends *ends)
{
	const struct sv_record *record;
	struct sv_incoming incoming;

	while (sv_ring_peek(&ends->reader, &record)) {
		assert_true(sv_ring_position(&ends->reader) < ends->writer.position);

		enum sv_read_result result =
			sv_ring_read(SV_GENERAL, &ends->reader, record, &incoming);

		assert_int_not_equal(result, SV_RING_GARBAGE);
		if (result == SV_RING_PACKET)
			assert_int_equal(incoming.packet.psn, ends->read++);
		sv_ring_advance(&ends->reader);
	}
	sv_ring_publish_position(&ends->reader);
	assert_int_equal(ends->read, ends->written);
}

static void the_reader_finds_each_record_once_and_no_other(void **state)
{
	static const uint32_t limits[] = { 8, 8, 1000, LARGEST };
	struct ends *ends = *state;

	for (int phase = 0; phase < PHASES; phase++) {
		uint32_t limit = limits[pick(ends, SV_COUNT_OF(limits))];
		uint32_t lag = pick(ends, 4) ? 1 : 1000;

		for (uint32_t sweeps = pick(ends, 50) ? 0 : 2; sweeps; sweeps--)
			sv_ring_sweep(&ends->writer);

		for (uint32_t left = pick(ends, limit == LARGEST ? 20 : 2000); left; left--) {
			if (!write_packet(ends, pick(ends, limit))) {
				assert_int_not_equal(ends->read, ends->written);
				read_all(ends);
			} else if (!pick(ends, lag)) {
				read_all(ends);
			}
		}
	}
	read_all(ends);
}

static void small_records_that_are_read_at_once_stay_in_a_few_pages(void **state)
{
	struct ends *ends = *state;

	for (int i = 0; i < 20000; i++) {
		assert_true(write_packet(ends, 8));
		assert_in_range(ends->writer.position & SV_RING_MASK, 0, 32 * 1024);
		read_all(ends);
	}
}

static size_t resident_bytes(const struct sv_ring *ring)
{
	static unsigned char pages[sizeof(*ring) / 4096 + 1];
	size_t page = (size_t)sysconf(_SC_PAGESIZE);
	size_t bytes = 0;

	assert_int_equal(mincore((void *)ring, sizeof(*ring), pages), 0);
	for (size_t i = 0; i * page < sizeof(*ring); i++)
		bytes += (pages[i] & 1) * page;
	return bytes;
}

static void stream(struct ends *ends, int count)
{
	while (count--) {
		assert_true(write_packet(ends, LARGEST));
		read_all(ends);
	}
}

static void a_ring_grows_only_for_a_stream_and_within_the_budget(void **state)
{
	struct ends *ends = *state;
	bool may_grow = !ends->budget.large;

	stream(ends, 20);
	assert_in_range(resident_bytes(ends->writer.ring), LARGEST, 128 * 1024);
	stream(ends, 200);
	assert_in_range(resident_bytes(ends->writer.ring), may_grow ? SV_RING_LARGE : LARGEST,
			may_grow ? sizeof(struct sv_ring) + 4096 : 128 * 1024);
	assert_int_equal(ends->budget.large, may_grow ? 1 : SPENT);
}

static void an_idle_ring_gives_its_memory_back_once_it_has_been_read(void **state)
{
	struct ends *ends = *state;
	uint32_t large_rings = ends->budget.large;

	stream(ends, 200);
	assert_true(write_packet(ends, LARGEST));
	assert_true(sv_ring_sweep(&ends->writer));
	assert_true(sv_ring_sweep(&ends->writer));
	read_all(ends);
	assert_false(sv_ring_sweep(&ends->writer));
	assert_in_range(resident_bytes(ends->writer.ring), 0, 2 * (size_t)sysconf(_SC_PAGESIZE));
	assert_int_equal(ends->budget.large, large_rings);
	stream(ends, 200);
}

/* clang-format off */
#define ON_BOTH_SIZES(test) \
	{ #test " (small)", test, open_small, close_ends, NULL }, \
	{ #test " (large)", test, open_large, close_ends, NULL }
/* clang-format on */

int main(void)
{
	const struct CMUnitTest tests[] = {
		ON_BOTH_SIZES(the_reader_finds_each_record_once_and_no_other),
		ON_BOTH_SIZES(small_records_that_are_read_at_once_stay_in_a_few_pages),
		ON_BOTH_SIZES(a_ring_grows_only_for_a_stream_and_within_the_budget),
		ON_BOTH_SIZES(an_idle_ring_gives_its_memory_back_once_it_has_been_read),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
