/* Finds the way to another host before an address is used, as Linux does for RoCE. */
#ifndef SV_VERBS_REACH_H
#define SV_VERBS_REACH_H

#include "verbs/context.h"

/*
 * Returns 0, or the errno of a refusal that has been explained. An address that is on this host, a
 * group's or malformed passes untouched; any other gets its route's `hop_limit`. It pauses the
 * verb, so objects must be found again.
 */
int sv_reach(struct sv_device *device, struct ibv_ah_attr *attr);

#endif
