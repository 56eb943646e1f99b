/* The kernel's answers on RDMA netlink, as far as `rdma dev` and `rdma link` ask. */
#ifndef SV_HOST_NLDEV_H
#define SV_HOST_NLDEV_H

#include <linux/netlink.h>

#include "host/port.h"

/* One datagram of messages. A device's longest has a name, a version and a dozen numbers. */
struct sv_nldev_reply {
	_Alignas(struct nlmsghdr) uint8_t bytes[(SV_MAX_DEVICES + 1) * 256];
	size_t size;
};

/*
 * `request` holds as many bytes as its header says. Other requests get EOPNOTSUPP. `config` is any
 * device's, before and after.
 */
void sv_nldev_answer(const struct nlmsghdr *request, struct sv_config *config,
		     struct sv_nldev_reply *reply);

#endif
