/* An endpoint's life: its QP, the end of its connection, and its release. */
#ifndef SVE_ENDPOINT_H
#define SVE_ENDPOINT_H

#include "objects.h"

/* On success the endpoint owns the id. */
struct sve_endpoint *sv_endpoint_new(struct sve_group *group, struct rdma_cm_id *id,
				     const struct sockaddr_storage *destination);

/* Creates the QP, once the id has a device. */
int sv_endpoint_create_qp(struct sve_endpoint *endpoint);

/* For each endpoint that has ended: tells the peer, flushes, and queues DISCONNECTED. */
void sv_finish_disconnects(struct sve_group *group);

/* sve_close(), with the lock held. */
void sv_endpoint_close(struct sve_endpoint *endpoint);

/* Closes and frees an endpoint that the program has never seen, leaving no event. */
void sv_endpoint_discard(struct sve_endpoint *endpoint);

/* Gives back what a closed endpoint has on the device, just before CLOSED is handed out. */
void sv_endpoint_release(struct sve_endpoint *endpoint);

/* Drops a reference. The last one frees the endpoint. */
void sv_endpoint_put(struct sve_endpoint *endpoint);

#endif
