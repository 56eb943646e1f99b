#include "link/bulk.h"

#include "base/clock.h"
#include "base/copy.h"
#include "base/guard.h"

/* In payloads. The first trial waits until all of the ring's pages have been touched. */
enum {
	PERIOD = 1024,
	TRIAL_START = 256,
	TRIAL_LENGTH = 12,
};

struct job {
	uint8_t *to;
	const struct iovec *from;
};

static void write_past_cache(void *argument)
{
	const struct job *job = argument;

	sv_copy_past_cache(job->to, job->from->iov_base, job->from->iov_len);
}

static bool write_one_way(bool bypass, uint8_t *to, const struct iovec *from)
{
	if (bypass)
		return sv_guard_run(write_past_cache, &(struct job){ to, from });
	return sv_guard_copy(to, from->iov_base, from->iov_len);
}

/* The least cost is the one that no interrupt has added to. */
static bool write_timed(struct sv_bulk_writer *writer, bool bypass, uint8_t *to,
			const struct iovec *from)
{
	uint64_t start = sv_now();
	bool written = write_one_way(bypass, to, from);
	uint64_t cost = (sv_now() - start) * SV_BULK_FROM / from->iov_len;

	if (written && cost < writer->least_cost[bypass])
		writer->least_cost[bypass] = (uint32_t)cost;
	return written;
}

SV_NOINLINE bool sv_bulk_write(struct sv_bulk_writer *writer, uint8_t *to, const struct iovec *from)
{
	uint32_t step = (writer->count++ - TRIAL_START) % PERIOD;

	if (step > TRIAL_LENGTH || !sv_copy_may_gain_past_cache())
		return write_one_way(writer->bypasses, to, from);
	if (step == 0)
		writer->least_cost[false] = writer->least_cost[true] = UINT32_MAX;
	if (step < TRIAL_LENGTH)
		return write_timed(writer, step >= TRIAL_LENGTH / 2, to, from);
	/* The reader pays for a bypass too, so it must win by a third. */
	writer->bypasses = writer->least_cost[true] < writer->least_cost[false] / 4 * 3;
	return write_one_way(writer->bypasses, to, from);
}
