/* The kernel's answers on RDMA netlink, as far as iproute2's `rdma` asks to be shown things. */
#ifndef SV_HOST_NLDEV_H
#define SV_HOST_NLDEV_H

#include "host/condition.h"
#include "host/nldev_reply.h"

/*
 * Adds to the reply. `request` holds as many bytes as its header says. Other requests get
 * EOPNOTSUPP. `config` is any device's, before and after.
 */
void sv_nldev_answer(const struct nlmsghdr *request, struct sv_config *config,
		     struct sv_conditions conditions, struct sv_nldev_reply *reply);

#endif
