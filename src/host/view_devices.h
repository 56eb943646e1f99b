/* What the sysfs view says of the RDMA devices, in the formats of Linux. */
#ifndef SV_HOST_VIEW_DEVICES_H
#define SV_HOST_VIEW_DEVICES_H

#include "host/condition.h"
#include "host/view.h"

/*
 * Describes every device as the host is now, but one that is removed or whose interface has gone.
 * `config` is any device's, before and after. False if memory ran out.
 */
bool sv_view_describe(struct sv_view *view, struct sv_config *config,
		      struct sv_conditions conditions);

/* The value of an SV_NODE_COUNTER, over all the processes of the host. `config` is as above. */
uint64_t sv_view_read_counter(const struct sv_node *node, struct sv_config *config);
/* The same, from its device's totals. */
uint64_t sv_view_counter_from(const struct sv_node *node, const uint64_t *totals);

#endif
