/*
 * --mount: puts the sysfs view at its real paths, in a mount namespace, for programs that make
 * their own system calls. These files show the devices as they were at the start.
 */
#ifndef SV_CLI_MOUNT_H
#define SV_CLI_MOUNT_H

#include "config/config.h"

/* Does nothing without the option. For this process and its children; false after a complaint. */
bool sv_mount_view(const struct sv_config *config);

#endif
