/* Writes netlink messages and their attributes. */
#ifndef SV_HOST_NLDEV_REPLY_H
#define SV_HOST_NLDEV_REPLY_H

#include <linux/netlink.h>
#include <rdma/rdma_netlink.h>
#include <string.h>

#include "config/config.h"

#define SV_NLDEV_PORT 1

/* Messages of less than a page each. All zeroes is an empty one, and its owner frees `bytes`. */
struct sv_nldev_reply {
	uint8_t *bytes;
	size_t size;
	size_t room;
	bool failed; /* For want of memory. */
};

void sv_nldev_append(struct sv_nldev_reply *reply, const void *bytes, size_t size);
void sv_nldev_put(struct sv_nldev_reply *reply, uint16_t type, const void *value, size_t size);

#define SV_PUT(reply, name, type, value) \
	sv_nldev_put(reply, RDMA_NLDEV_ATTR_##name, &(type){ (type)(value) }, sizeof(type))
#define SV_PUT_TEXT(reply, name, text) \
	sv_nldev_put(reply, RDMA_NLDEV_ATTR_##name, text, strlen(text) + 1)

/* Each returns where it starts, for the call that ends it. With a `config` it names that device. */
size_t sv_nldev_begin(struct sv_nldev_reply *reply, const struct sv_config *config);
void sv_nldev_end(struct sv_nldev_reply *reply, size_t start, const struct nlmsghdr *request,
		  uint16_t type);
size_t sv_nldev_begin_nest(struct sv_nldev_reply *reply);
void sv_nldev_end_nest(struct sv_nldev_reply *reply, size_t start, uint16_t type);

#endif
