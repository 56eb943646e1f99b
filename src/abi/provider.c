/* The public calls that exist for the sake of hardware: fork protection and MAC resolution. */
#include <errno.h>
#include <infiniband/verbs.h>

#include "base/compiler.h"

/* No installed header declares these. */
int ibv_dontfork_range(void *base, size_t size);
int ibv_dofork_range(void *base, size_t size);

/* Memory is reached by virtual address and never pinned, so copy-on-write cannot misdirect it. */
SV_EXPORT enum ibv_fork_status ibv_is_fork_initialized(void)
{
	return IBV_FORK_UNNEEDED;
}

SV_EXPORT int ibv_fork_init(void)
{
	return 0;
}

SV_EXPORT int ibv_dontfork_range(void *base, size_t size)
{
	(void)base;
	(void)size;
	return 0;
}

SV_EXPORT int ibv_dofork_range(void *base, size_t size)
{
	(void)base;
	(void)size;
	return 0;
}

/* The kernel's IP stack frames our packets, so the device never learns a peer's MAC address. */
SV_EXPORT int ibv_resolve_eth_l2_from_gid(struct ibv_context *context, struct ibv_ah_attr *attr,
					  uint8_t eth_mac[ETHERNET_LL_SIZE], uint16_t *vid)
{
	(void)context;
	(void)attr;
	(void)eth_mac;
	(void)vid;
	errno = EOPNOTSUPP;
	return -EOPNOTSUPP;
}
