/* Counts the heap allocations of the whole process, by standing in front of glibc's allocator. */
#ifndef BENCH_ALLOCATIONS_H
#define BENCH_ALLOCATIONS_H

unsigned long allocations_so_far(void);

#endif
