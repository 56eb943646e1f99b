/* What faults have done to the devices, as sysfs and RDMA netlink show it to this process. */
#ifndef SV_SHIM_CONDITIONS_H
#define SV_SHIM_CONDITIONS_H

#include "host/condition.h"

/*
 * A process that uses the devices sees what its verbs do. Any other sees what some process of the
 * host does, and what its own rules would do at once. `config` is any device's, before and after.
 */
struct sv_conditions sv_conditions_here(struct sv_config *config);

#endif
