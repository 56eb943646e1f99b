/* The device's settings, as `softverbs run` passes them to the library in SOFTVERBS_* variables. */
#ifndef SV_CONFIG_CONFIG_H
#define SV_CONFIG_CONFIG_H

#include <infiniband/verbs.h>
#include <limits.h>
#include <net/if.h>
#include <stdbool.h>
#include <stdint.h>

#include "explain/log.h"

/* Ceilings that size arrays. No setting raises a limit above its default. */
#define SV_MAX_SGE 30
#define SV_MAX_INLINE 512
#define SV_MAX_RD_ATOMIC 128
#define SV_MAX_TM_SGE 4
#define SV_MAX_RENDEZVOUS_HEADER 64
#define SV_MAX_GIDS 32

/* Bits of enum ibv_odp_transport_cap_bits that older headers lack. */
#define SV_ODP_SUPPORT_FLUSH (1 << 6)
#define SV_ODP_SUPPORT_ATOMIC_WRITE (1 << 7)

/* The kernel's IB_UVERBS_DEVICE_FLUSH_GLOBAL and IB_UVERBS_DEVICE_ATOMIC_WRITE. */
#define SV_EXTENDED_CAPS (UINT64_C(1) << 38 | UINT64_C(1) << 40)

struct sv_config {
	char name[IBV_SYSFS_NAME_MAX];

	enum sv_log_level log_level;
	char log_file[PATH_MAX]; /* Absolute, or empty for stderr. */

	bool network; /* One of the next three was given, so the UDP link is on. */
	char netdev[IF_NAMESIZE];
	bool has_addr;
	bool no_shm;
	union ibv_gid addr; /* IPv4 as a mapped address. */

	bool check;
	char pcap[PATH_MAX]; /* Absolute, or empty. */
	char faults[4096];   /* Rules, separated by semicolons. */
	bool has_seed;
	uint64_t seed;

	/*
	 * What the device advertises and enforces. A GUID of zero stands for the port's. The port's
	 * state and active MTU are in host/port.h; port.active_mtu here is only their upper bound.
	 */
	struct ibv_device_attr_ex device;
	struct ibv_port_attr port;
	uint32_t max_inline_data;
	uint32_t num_comp_vectors;
	char board_id[64];
};

/* Fills in why a setting is wrong, and returns false. */
#define sv_misconfigured(reason, ...) sv_because(reason, SV_CAUSE_BAD_CONFIGURATION, __VA_ARGS__)

/* The settings of a plain `softverbs run`. */
void sv_config_defaults(struct sv_config *config);

/* The defaults overridden by the environment. False if a variable is wrong, with the reason. */
bool sv_config_from_environment(struct sv_config *config, struct sv_reason *reason);

#endif
