/* Memory regions that an endpoint or a group owns. */
#ifndef SVE_MEMORY_H
#define SVE_MEMORY_H

#include "objects.h"

/* Releases the endpoint's regions. One that the device will not release passes to the group. */
void sv_endpoint_release_regions(struct sve_endpoint *endpoint);

/* Releases the group's regions. Failures become ERROR events. */
void sv_group_release_regions(struct sve_group *group);

#endif
