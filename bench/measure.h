/* Clocks, percentiles and a process's own resource use, for the benchmark programs. */
#ifndef BENCH_MEASURE_H
#define BENCH_MEASURE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Ends the program, naming the condition and errno, unless the condition holds. */
#define REQUIRE(condition) ((condition) ? (void)0 : give_up(#condition))

_Noreturn void give_up(const char *condition);

/* A decimal argument; anything else ends the program. */
size_t parse_count(const char *text);

uint64_t now_ns(void);
uint64_t cpu_ns(void);
long resident_bytes(void);
long open_descriptors(void);

/* Prints the line "NAME VALUE", which is what bench/run reads. */
void report(const char *name, double value);

/* Sorts the round trips and reports half of them as median_us and p99_us. */
void report_latency(uint64_t *round_trips_ns, size_t count);

#endif
