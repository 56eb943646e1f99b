/* The faults that are events of a QP, a port or a device. Needs all the locks. */
#ifndef SV_ENGINE_OUTAGE_H
#define SV_ENGINE_OUTAGE_H

#include "base/timer.h"
#include "host/condition.h"

struct sv_device;
struct sv_process;

/* What the connection manager tells the ids that are bound to a device. */
enum sv_device_news {
	SV_DEVICE_REMOVED,
	SV_DEVICE_READDRESSED,
};

struct sv_outages {
	struct sv_timer next_change;
	uint64_t due;	      /* Of that timer. */
	bool all_have_failed; /* By a rule that names no device. */
	struct sv_notice notices[SV_MAX_DEVICES];
};

void sv_outage_init(struct sv_process *process);

/*
 * Brings about the events that are due. One that finds nothing to strike waits for something, so
 * this follows every verb.
 */
void sv_outage_catch_up(struct sv_process *process);
/* The same, and heals what a rule that is gone had done. */
void sv_outage_settle(struct sv_process *process);

/* Follows a change of the port's state: shows it to the host, and counts it. */
void sv_outage_publish(struct sv_device *device);
/* When the process stops using its devices, or in a forked child. */
void sv_outage_withdraw(struct sv_process *process);

#endif
