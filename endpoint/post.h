/* Records requests and hands them to the device. */
#ifndef SVE_POST_H
#define SVE_POST_H

#include "objects.h"
#include "work.h"

/*
 * Each posts an array of work for one queue, linked in order, and returns how many the device took.
 * If that is less than count, the thread's failure says why.
 */
size_t sv_post_to_endpoint(struct sve_endpoint *endpoint, struct sv_work *list, size_t count);
size_t sv_post_to_srq(struct sv_device *device, struct sv_work *list, size_t count);

/* Fails unless the group's receives go to an SRQ, if shared, or to each endpoint, if not. */
int sv_check_receive_queue(const struct sve_group_config *config, bool shared);

#endif
