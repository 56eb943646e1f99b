/* What `rdma resource` asks: the objects that all the user's processes have on a device. */
#ifndef SV_HOST_NLDEV_RESOURCE_H
#define SV_HOST_NLDEV_RESOURCE_H

#include "host/nldev_reply.h"

/* Returns 0 or an errno: EOPNOTSUPP for any other request. */
int sv_nldev_describe_resources(const struct nlmsghdr *request, const struct sv_config *config,
				struct sv_nldev_reply *reply);

#endif
