/* Tells, before a program starts, that the dynamic loader will not preload the device into it. */
#ifndef SV_CLI_PRELOADABLE_H
#define SV_CLI_PRELOADABLE_H

#include "explain/log.h"

/* Finds `command` as execvp() does, and follows a script to its interpreter. */
void sv_warn_unless_preloadable(const char *command, const struct sv_log *log);

#endif
