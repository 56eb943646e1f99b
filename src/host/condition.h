/*
 * How a process tells the host's others that a device's port is down, or the device removed.
 *
 * It holds locks on the device's file of totals, so what it said ends with it.
 */
#ifndef SV_HOST_CONDITION_H
#define SV_HOST_CONDITION_H

#include "config/config.h"

/* Bit N stands for device N. */
struct sv_conditions {
	uint32_t down;
	uint32_t removed;
};

/* All zeroes says nothing. */
struct sv_notice {
	int fd; /* 0 unless one of the others is set. */
	bool is_down;
	bool is_removed;
};

/* Changes what it says. True if the port has gone down, and no other process has counted that. */
bool sv_notice_set(struct sv_notice *notice, const struct sv_config *config, bool is_down,
		   bool is_removed);
/* A forked child may do this with its copy. */
void sv_notice_withdraw(struct sv_notice *notice);

/* What any process says. `config` is any device's, before and after. */
struct sv_conditions sv_conditions_of_host(struct sv_config *config);

#endif
