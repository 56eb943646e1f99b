/* What the device and its port say about themselves. */
#ifndef SV_VERBS_QUERY_H
#define SV_VERBS_QUERY_H

#include "verbs/context.h"

/* These two take the size of the caller's struct, which differs between releases of rdma-core. */
int sv_query_device(struct sv_device *device, void *attr, size_t size);
/* In units of 100 Mb/s. */
int sv_query_port_speed(struct sv_device *device, uint32_t port, uint64_t *speed);
int sv_query_port(struct sv_device *device, uint32_t port, void *attr, size_t size);

/* ENODATA for an empty entry, which is then all zeroes. */
int sv_query_gid(struct sv_device *device, uint32_t port, uint32_t index,
		 struct ibv_gid_entry *entry);
/* The same, but an empty entry is no error. */
int sv_peek_gid(struct sv_device *device, uint32_t port, uint32_t index,
		struct ibv_gid_entry *entry);
int sv_query_gid_table(struct sv_device *device, struct ibv_gid_entry *entries, size_t room,
		       size_t entry_size, size_t *count);

int sv_query_pkey(struct sv_device *device, uint32_t port, int index, __be16 *pkey);
/* The table's only entry is at index 0. */
int sv_find_pkey(struct sv_device *device, uint32_t port, __be16 pkey);
int sv_query_clock(struct sv_device *device, struct ibv_values_ex *values);

#endif
