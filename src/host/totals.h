/*
 * The counters of a whole host, as sysfs shows them: the sum over all its processes, past and
 * present.
 *
 * A process counts in private, and adds what is new to a shared file when it stops using the device
 * and whenever a reader asks. So the totals never fall, and counting costs no atomic operation.
 */
#ifndef SV_HOST_TOTALS_H
#define SV_HOST_TOTALS_H

#include "config/config.h"
#include "explain/counter.h"

#define SV_TOTALS_NAME_SIZE 32

/* Names the device, by its address or else its index, in one network namespace and one boot. */
void sv_totals_name(const struct sv_config *config, char name[SV_TOTALS_NAME_SIZE]);

/* Opens the device's file, or gives -1. `flags` may be O_CREAT. */
int sv_totals_open(const struct sv_config *config, int flags);

/* Adds what `counters` has gained on `published`, and brings that up to date. */
void sv_totals_publish(const struct sv_config *config, const uint64_t counters[SV_COUNTER_COUNT],
		       uint64_t published[SV_COUNTER_COUNT]);

/* Asks every process of the host to publish, waits briefly, and reads the totals. */
void sv_totals_collect(const struct sv_config *config, uint64_t totals[SV_COUNTER_COUNT]);

#endif
