#include "measure.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

void give_up(const char *condition)
{
	fprintf(stderr, "%s: failed: %s (errno: %s)\n", program_invocation_short_name, condition,
		strerror(errno));
	exit(EXIT_FAILURE);
}

size_t parse_count(const char *text)
{
	char *end;
	size_t count = strtoul(text, &end, 10);

	REQUIRE(end != text && *end == '\0');
	return count;
}

static uint64_t read_clock(clockid_t clock)
{
	struct timespec time;

	clock_gettime(clock, &time);
	return (uint64_t)time.tv_sec * 1000000000 + time.tv_nsec;
}

uint64_t now_ns(void)
{
	return read_clock(CLOCK_MONOTONIC);
}

uint64_t cpu_ns(void)
{
	return read_clock(CLOCK_PROCESS_CPUTIME_ID);
}

/* smaps_rollup counts pages; statm and status only estimate. */
long resident_bytes(void)
{
	FILE *file = fopen("/proc/self/smaps_rollup", "re");
	char line[256];
	long kib = -1;

	REQUIRE(file);
	while (kib < 0 && fgets(line, sizeof(line), file))
		if (strncmp(line, "Rss:", 4) == 0)
			kib = strtol(line + 4, NULL, 10);
	fclose(file);
	REQUIRE(kib >= 0);
	return kib * 1024;
}

long open_descriptors(void)
{
	DIR *directory = opendir("/proc/self/fd");
	long count = 0;

	REQUIRE(directory);
	while (readdir(directory))
		count++;
	closedir(directory);
	return count;
}

void report(const char *name, double value)
{
	printf("%s %.9g\n", name, value);
	fflush(stdout);
}

static int compare_times(const void *left, const void *right)
{
	uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;

	return (a > b) - (a < b);
}

void report_latency(uint64_t *round_trips_ns, size_t count)
{
	size_t median = count / 2, p99 = count * 99 / 100;

	qsort(round_trips_ns, count, sizeof(*round_trips_ns), compare_times);
	report("median_us", (double)round_trips_ns[median] / 2000);
	report("p99_us", (double)round_trips_ns[p99] / 2000);
}
