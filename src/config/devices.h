/* Several devices: what --devices and --device say of each, and what each gets otherwise. */
#ifndef SV_CONFIG_DEVICES_H
#define SV_CONFIG_DEVICES_H

#include "config/config.h"

/* Each reads the value of one option into `config`. */
bool sv_devices_apply_count(struct sv_config *config, const char *value, struct sv_reason *reason);
bool sv_devices_apply_list(struct sv_config *config, const char *value, struct sv_reason *reason);
bool sv_devices_apply_name(struct sv_config *config, const char *value, struct sv_reason *reason);
bool sv_devices_apply_netdev(struct sv_config *config, const char *value, struct sv_reason *reason);
bool sv_devices_apply_addr(struct sv_config *config, const char *value, struct sv_reason *reason);

/*
 * Once all options are read: completes `identities`, and makes `config` the first device's. False
 * if two devices would have one name or address.
 */
bool sv_devices_settle(struct sv_config *config, struct sv_reason *reason);

#endif
