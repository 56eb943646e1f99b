/* The environment that makes a program load the library. Each call complains if it fails. */
#ifndef SV_CLI_ENVIRONMENT_H
#define SV_CLI_ENVIRONMENT_H

#include <limits.h>
#include <stdbool.h>

/* The real path of this program. */
bool sv_own_path(char path[PATH_MAX]);

bool sv_environment_set(const char *variable, const char *value);
/* Adds an item to the end of a list, which may be empty or unset. */
bool sv_environment_append(const char *variable, const char *separator, const char *item);

/* Adds the library to LD_PRELOAD, and sets what AddressSanitizer and UCX need with it. */
bool sv_environment_preload(void);

#endif
