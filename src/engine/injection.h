/* Failed calls and completions. Needs all the locks, which a fault makes one. */
#ifndef SV_ENGINE_INJECTION_H
#define SV_ENGINE_INJECTION_H

#include "tap/faults.h"

struct sv_device;
struct sv_process;

void sv_injection_init(struct sv_process *process);

/* Returns the errno with which a call on a device must fail, explained; or 0. */
int sv_injection_strike_call(struct sv_device *device, const char *name);
/* The same for a call that concerns no device in particular. */
int sv_injection_strike_common_call(struct sv_process *process, const char *name);

/* "by the fault RULE" */
struct sv_reason sv_injection_reason(const struct sv_rule *rule);

#endif
