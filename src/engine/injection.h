/* The faults that are not of packets: failed calls and completions, and events. */
#ifndef SV_ENGINE_INJECTION_H
#define SV_ENGINE_INJECTION_H

#include "base/timer.h"
#include "tap/faults.h"

struct sv_device;
struct sv_process;

struct sv_injection {
	struct sv_timer next_event;
	uint64_t due; /* Of that timer. */
	struct sv_tally calls;
	bool device_failed;
};

void sv_injection_init(struct sv_process *process);

/*
 * Brings about the events that are due. One that finds nothing to strike waits for something, so
 * this follows every verb.
 */
void sv_injection_catch_up(struct sv_process *process);

/* Returns the errno with which a call must fail, explained; or 0. */
int sv_injection_strike_call(struct sv_device *device, const char *name);

#endif
