/*
 * Keeps our descriptors open when the program closes all that it does not know. Otherwise it would
 * get their numbers again, and our threads would go on using them.
 */
#ifndef SV_SHIM_DESCRIPTORS_H
#define SV_SHIM_DESCRIPTORS_H

#include <stdbool.h>

/* Linux's default ceiling on descriptor numbers. A table's untouched pages cost nothing. */
#define SV_DESCRIPTOR_LIMIT (1 << 20)

/* Async-signal-safe, and keeps errno. */
bool sv_fd_is_protected(int fd);

#endif
