/* The device's settings, as `softverbs run` passes them to the library in SOFTVERBS_* variables. */
#ifndef SV_CONFIG_CONFIG_H
#define SV_CONFIG_CONFIG_H

#include <infiniband/verbs.h>
#include <limits.h>
#include <net/if.h>
#include <stdbool.h>
#include <stdint.h>

#include "config/allowance.h"
#include "config/quirk.h"
#include "config/users.h"
#include "explain/log.h"

/* Ceilings that size arrays. No setting raises a limit above its default. */
#define SV_MAX_SGE 30
#define SV_MAX_INLINE 512
#define SV_MAX_RD_ATOMIC 128
#define SV_MAX_TM_SGE 4
#define SV_MAX_RENDEZVOUS_HEADER 64
#define SV_MAX_GIDS 32
#define SV_MAX_DEVICES 16

/* Bits of enum ibv_odp_transport_cap_bits that older headers lack. */
#define SV_ODP_SUPPORT_FLUSH (1 << 6)
#define SV_ODP_SUPPORT_ATOMIC_WRITE (1 << 7)

/* The kernel's IB_UVERBS_DEVICE_FLUSH_GLOBAL and IB_UVERBS_DEVICE_ATOMIC_WRITE. */
#define SV_EXTENDED_CAPS (UINT64_C(1) << 38 | UINT64_C(1) << 40)

enum sv_gid_layout {
	SV_GID_LAYOUT_PLAIN, /* Each address once, IPv4 first. */
	SV_GID_LAYOUT_MLX5,  /* Each as RoCE v1 and then v2, a link-local one first. */
};

/* What tells a device from the others of its process. The fields are those of struct sv_config. */
struct sv_identity {
	char name[IBV_SYSFS_NAME_MAX];
	char netdev[IF_NAMESIZE];
	bool has_addr;
	union ibv_gid addr;
};

/* The settings of one device. */
struct sv_config {
	char name[IBV_SYSFS_NAME_MAX];
	unsigned int index;
	unsigned int device_count;
	unsigned int described_count;		       /* The items of --device. */
	struct sv_identity identities[SV_MAX_DEVICES]; /* Of all the devices, by index. */

	enum sv_log_level log_level;
	char log_file[PATH_MAX]; /* Absolute, or empty for stderr. */

	bool network; /* Some device was given one of the next three, so all speak UDP. */
	char netdev[IF_NAMESIZE];
	bool has_addr;
	bool no_shm;
	union ibv_gid addr; /* IPv4 as a mapped address. */

	struct sv_users users;

	bool mount;
	bool check;
	struct sv_allowances allowances;
	char pcap[PATH_MAX];	 /* Absolute, or empty. */
	char timeline[PATH_MAX]; /* The same. */
	char faults[4096];	 /* Rules, separated by semicolons. */
	bool has_seed;
	uint64_t seed;
	bool strict;
	uint64_t quirks; /* SV_QUIRK_BIT() of those that are on. */

	/*
	 * What the device advertises and enforces. A GUID of zero stands for the port's. The port's
	 * state and active MTU are in host/port.h; port.active_mtu here is only their upper bound.
	 */
	struct ibv_device_attr_ex device;
	struct ibv_port_attr port;
	uint32_t max_inline_data;
	uint32_t num_comp_vectors;
	char board_id[64];
	enum sv_gid_layout gid_layout;
};

static inline bool sv_has_quirk(const struct sv_config *config, enum sv_quirk_id id)
{
	return sv_unlikely(config->quirks & SV_QUIRK_BIT(id));
}

/* Fills in why a setting is wrong, and returns false. */
#define sv_misconfigured(reason, ...) sv_because(reason, SV_CAUSE_BAD_CONFIGURATION, __VA_ARGS__)

/* The settings of a plain `softverbs run`. */
void sv_config_defaults(struct sv_config *config);

/*
 * The first device's settings: the defaults overridden by the environment. False, with the reason,
 * if a variable is wrong for any device.
 */
bool sv_config_from_environment(struct sv_config *config, struct sv_reason *reason);

/* The settings of device `index`, below `device_count`, from those of `any`, which may be `config`.
 */
void sv_config_for_device(struct sv_config *config, const struct sv_config *any,
			  unsigned int index);

/* The address of a device that was given no place: 127.0.0.1, and then 127.115.118.INDEX. */
union ibv_gid sv_loopback_of_device(unsigned int index);
/* The reverse: the index in a further device's loopback address, and 0 for any other GID. */
unsigned int sv_device_of_loopback(const union ibv_gid *gid);

#endif
